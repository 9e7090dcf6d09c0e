/* What is laid out alike from 3.12 on. */
typedef struct {
    PyObject ob_base;
    uintptr_t long_value__lv_tag;
    uint32_t long_value__ob_digit[1];
} PyLongObject;

typedef struct {
    PyObject ob_base;
    ssize_t length;
    ssize_t hash;
    uint32_t state;
} PyASCIIObject;
