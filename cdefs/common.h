/* What every version lays out alike. A struct in this folder may stop at the last field that is read. */
typedef struct {
    PyObject ob_base;
    ssize_t ob_size;
} PyVarObject;

typedef struct {
    PyObject *exc_value;
    void *previous_item;
} _PyErr_StackItem;

typedef struct {
    PyObject ob_base;
    PyObject *func_globals;
    PyObject *func_builtins;
    PyObject *func_name;
    PyObject *func_qualname;
    PyObject *func_code;
    PyObject *func_defaults;
    PyObject *func_kwdefaults;
    PyObject *func_closure;
} PyFunctionObject;

enum { FRAME_OWNED_BY_THREAD = 0, FRAME_OWNED_BY_GENERATOR = 1, FRAME_OWNED_BY_FRAME_OBJECT = 2 };
enum { CO_FAST_LOCAL = 0x20, CO_FAST_CELL = 0x40, CO_FAST_FREE = 0x80 };
