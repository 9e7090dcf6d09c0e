/* The object header of a build with the GIL. Every struct in this folder declares its leading fields only. */
typedef struct {
    ssize_t ob_refcnt;
    void *ob_type;
} PyObject;
