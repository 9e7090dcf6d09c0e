/* asyncio's C classes in 3.11 and 3.12. They are in no header: see private.h. */
typedef struct {
    PyObject ob_base;
    PyObject *loop;
    PyObject *callback;
    PyObject *unread_context;
    PyObject *callbacks;
    PyObject *exception;
    void *unread_outcome[4];
    int state;
    int flags;
    void *unread[4];
} future;

typedef struct {
    future ob_base;
    PyObject *waiter;
    PyObject *coroutine;
    PyObject *name;
    PyObject *unread_context;
    int unread_flags[2];
    int cancel_requests;
} task;
