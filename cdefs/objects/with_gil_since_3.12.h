/* What builds with the GIL lay out alike from 3.12 on. */
typedef union {
    AT(8, void *last_holder);
    AT(16, int locked);
} _gil_runtime_state;

typedef union {
    AT(56, void *data);
} PyUnicodeObject;
