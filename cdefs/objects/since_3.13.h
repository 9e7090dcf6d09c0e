/* What is laid out alike from 3.13 on. */
typedef union {
    AT(8, void *executors[1]);
} _PyExecutorArray;

typedef struct {
    uint8_t capacity;
    uint8_t size;
    uint8_t embedded;
    uint8_t valid;
    PyObject *values[1];
} PyDictValues;
