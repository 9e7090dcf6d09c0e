/* asyncio's C classes in 3.13. They are in no header: see private.h. */
typedef struct {
    PyObject ob_base;
    PyObject *loop;
    PyObject *callback;
    PyObject *unread_context;
    PyObject *callbacks;
    PyObject *exception;
    void *unread_outcome[5];
    int state;
    int flags;
} future;

typedef struct {
    future ob_base;
    int cancel_requests;
    PyObject *waiter;
    PyObject *coroutine;
    PyObject *name;
    PyObject *unread_context;
} task;
