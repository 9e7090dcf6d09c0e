/* The object header of a free-threaded build. */
typedef struct {
    uintptr_t ob_tid;
    uint16_t ob_flags;
    uint8_t ob_mutex;
    uint8_t ob_gc_bits;
    uint32_t ob_ref_local;
    ssize_t ob_ref_shared;
    void *ob_type;
} PyObject;
