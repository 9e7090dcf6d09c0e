/* The object header of a build with the GIL from 3.14, where the count shares its word with flags. */
typedef struct {
    int64_t ob_refcnt_full;
    void *ob_type;
} PyObject;
