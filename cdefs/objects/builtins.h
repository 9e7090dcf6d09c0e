/* Builtin objects that every version lays out alike.
 *
 * In this folder, a field whose name starts with `unread` only keeps the later ones in place. A large struct is
 * declared as a union of the few fields that are read, each as AT(offset, declaration). A double underscore in a
 * field's name stands for a dot. A name that starts with a capital or an underscore is CPython's own, and the tests
 * have a C compiler check it against the interpreter's headers.
 */
enum { Py_TPFLAGS_MANAGED_DICT = 0x10, Py_TPFLAGS_IMMUTABLETYPE = 0x100, Py_TPFLAGS_HEAPTYPE = 0x200 };
enum { Py_TPFLAGS_READY = 0x1000, Py_TPFLAGS_TUPLE_SUBCLASS = 0x4000000, Py_TPFLAGS_BYTES_SUBCLASS = 0x8000000 };
enum { Py_TPFLAGS_UNICODE_SUBCLASS = 0x10000000, Py_TPFLAGS_DICT_SUBCLASS = 0x20000000 };
enum { Py_TPFLAGS_TYPE_SUBCLASS = 0x80000000 };

typedef struct {
    char *name;
    int type;
    ssize_t offset;
    int unread_flags;
    char *unread_doc;
} PyMemberDef;

typedef union {
    AT(0, void *previous);
    AT(24, PyObject *data[1]);
} _PyStackChunk;

typedef struct {
    PyObject ob_base;
    double ob_fval;
} PyFloatObject;

typedef struct {
    PyObject ob_base;
    double cval__real;
    double cval__imag;
} PyComplexObject;

typedef struct {
    PyVarObject ob_base;
    ssize_t unread_hash;
    char ob_sval[1];
} PyBytesObject;

typedef struct {
    PyVarObject ob_base;
    ssize_t unread_allocated;
    char *unread_bytes;
    char *ob_start;
} PyByteArrayObject;

typedef struct {
    PyVarObject ob_base;
    PyObject **ob_item;
    ssize_t allocated;
} PyListObject;

typedef struct {
    PyObject ob_base;
    ssize_t ma_used;
    uint64_t unread_version;
    void *ma_keys;
    void *ma_values;
} PyDictObject;

typedef struct {
    ssize_t unread_references;
    uint8_t dk_log2_size;
    uint8_t dk_log2_index_bytes;
    uint8_t dk_kind;
    uint32_t dk_version;
    ssize_t unread_usable;
    ssize_t dk_nentries;
    char dk_indices[1];
} PyDictKeysObject;

typedef struct {
    PyObject ob_base;
    ssize_t unread_fill;
    ssize_t used;
    ssize_t mask;
    void *table;
} PySetObject;

typedef struct {
    PyObject ob_base;
    PyObject *ob_ref;
} PyCellObject;

typedef struct {
    PyObject ob_base;
    PyObject *wr_object;
} PyWeakReference;

typedef struct {
    PyObject ob_base;
    PyObject *unread_dict;
    PyObject *args;
} PyBaseExceptionObject;

typedef struct {
    PyObject ob_base;
    void *m_ml;
    PyObject *m_self;
} PyCFunctionObject;

typedef struct {
    PyObject ob_base;
    PyObject *im_func;
    PyObject *im_self;
} PyMethodObject;

typedef struct {
    PyObject d_common__ob_base;
    void *unread_names[3];
    void *d_method;
} PyMethodDescrObject;

typedef struct {
    char *unread_name;
    void *ml_meth;
} PyMethodDef;

typedef struct {
    PyObject ob_base;
    ssize_t unread_hash;
    char hastzinfo;
    char data[4];
} PyDateTime_Date;

typedef struct {
    PyObject ob_base;
    ssize_t unread_hash;
    char hastzinfo;
    char data[6];
    uint8_t fold;
    PyObject *tzinfo;
} PyDateTime_Time;

typedef struct {
    PyObject ob_base;
    ssize_t unread_hash;
    char hastzinfo;
    char data[10];
    uint8_t fold;
    PyObject *tzinfo;
} PyDateTime_DateTime;
