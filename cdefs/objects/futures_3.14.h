/* asyncio's C classes from 3.14. They are in no header: see private.h. */
typedef struct {
    PyObject ob_base;
    PyObject *loop;
    PyObject *callback;
    PyObject *unread_context;
    PyObject *callbacks;
    PyObject *exception;
    void *unread_outcome[6];
    int state;
    uint16_t unread_kind;
    uint16_t flags;
} future;

typedef struct {
    future ob_base;
    int cancel_requests;
    PyObject *waiter;
    PyObject *coroutine;
    PyObject *name;
    PyObject *unread_context;
    void *next_task;
    void *unread_previous;
} task;

typedef struct {
    future ob_base;
    int cancel_requests;
    PyObject *waiter;
    PyObject *coroutine;
    PyObject *name;
    PyObject *unread_context;
    void *next_task;
    void *unread[2];
} task__free_threaded;
