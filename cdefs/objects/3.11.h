/* CPython 3.11: what a reader of its memory needs, beyond the frames. */
#include "../3.11.h"
#include "builtins.h"
#include "with_gil.h"
#include "private.h"
#include "futures_3.11.h"

enum { FRAME_COMPLETED = 1, MANAGED_DICT_OFFSET = -24 };

typedef union {
    AT(40, void *interpreters__head);
    AT(360, unsigned long ceval__gil__interval);
    AT(576, void *gilstate__tstate_current);
} _PyRuntimeState;

typedef union {
    AT(0, void *next);
    AT(16, void *threads__head);
    AT(48, int64_t id);
    AT(888, PyObject *modules);
    AT(904, PyObject *sysdict);
} PyInterpreterState;

typedef union {
    AT(8, void *next);
    AT(16, void *interp);
    AT(56, void *cframe);
    AT(152, unsigned long thread_id);
    AT(160, unsigned long native_thread_id);
    AT(296, void *datastack_chunk);
    AT(304, void *datastack_top);
    AT(32, int recursion_remaining);
    AT(120, void *exc_info);
} PyThreadState;

typedef union {
    AT(8, void *current_frame);
} _PyCFrame;

typedef union {
    AT(120, void *ht_type__tp_hash);
    AT(200, void *ht_type__tp_richcompare);
    AT(360, PyObject *ht_type__tp_subclasses);
    AT(384, unsigned int ht_type__tp_version_tag);
    AT(848, PyObject *ht_name);
    AT(872, void *ht_cached_keys);
} PyHeapTypeObject;

typedef union {
    AT(24, PyObject *ob_item[1]);
} PyTupleObject;

typedef struct {
    PyVarObject ob_base;
    uint32_t ob_digit[1];
} PyLongObject;

typedef struct {
    PyObject ob_base;
    ssize_t length;
    ssize_t hash;
    uint32_t state;
    void *unread_wstr;
} PyASCIIObject;

typedef union {
    AT(72, void *data);
} PyUnicodeObject;
