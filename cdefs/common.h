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

/* NumPy's PyArrayObject and PyUFuncObject, which are the same in every release of NumPy 2. */
typedef struct {
    PyObject ob_base;
    size_t data;
    int nd;
    size_t dimensions;
    size_t strides;
    size_t base;
    size_t descr;
    int flags;
} numpy_array;

typedef struct {
    PyObject ob_base;
    int nin;
    int nout;
    int nargs;
    int identity;
    size_t *functions;
    size_t *data;
    int ntypes;
    int unread;
    void *unread_name;
    signed char *types;
} numpy_ufunc;

/* NumPy's bitgen_t. */
typedef struct {
    void *state;
    void *next_uint64;
    void *next_uint32;
    void *next_double;
    void *next_raw;
} numpy_bit_generator;

/* The RandomObject of the module _random. */
typedef struct {
    PyObject ob_base;
    int index;
    unsigned int state[624];
} random_object;
