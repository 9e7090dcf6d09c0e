/* asyncio's C classes in 3.13. They are in no header: see private.h. */
typedef struct {
    PyObject ob_base;
    PyObject *loop;
    PyObject *callback;
    PyObject *unread_context;
    PyObject *callbacks;
    void *unread_outcome[6];
    int state;
} future;

typedef struct {
    future ob_base;
    int unread_flags[2];
    PyObject *waiter;
    PyObject *coroutine;
    PyObject *name;
    PyObject *unread_context;
} task;
