/* The object header up to 3.13. */
typedef struct {
    ssize_t ob_refcnt;
    void *ob_type;
} PyObject;
