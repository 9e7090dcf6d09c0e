/* CPython 3.12: what a reader of its memory needs, beyond the frames. */
#include "../3.12.h"
#include "builtins.h"
#include "since_3.12.h"
#include "with_gil.h"
#include "with_gil_since_3.12.h"
#include "private.h"
#include "futures_3.11.h"

enum { FRAME_COMPLETED = 1 };

typedef union {
    AT(40, void *interpreters__head);
} _PyRuntimeState;

typedef union {
    AT(0, void *next);
    AT(8, int64_t id);
    AT(72, void *threads__head);
    AT(352, PyObject *sysdict);
    AT(384, void *ceval__gil);
    AT(944, PyObject *imports__modules);
} PyInterpreterState;

typedef union {
    AT(8, void *next);
    AT(16, void *interp);
    AT(56, void *cframe);
    AT(136, unsigned long thread_id);
    AT(144, unsigned long native_thread_id);
    AT(232, void *datastack_chunk);
    AT(240, void *datastack_top);
    AT(28, int py_recursion_remaining);
    AT(104, void *exc_info);
} PyThreadState;

typedef union {
    AT(0, void *current_frame);
} _PyCFrame;

typedef union {
    AT(40, void *lines);
    AT(56, void *per_instruction_opcodes);
} _PyCoMonitoringData;

typedef union {
    AT(120, void *ht_type__tp_hash);
    AT(200, void *ht_type__tp_richcompare);
    AT(360, PyObject *ht_type__tp_subclasses);
    AT(384, unsigned int ht_type__tp_version_tag);
    AT(856, PyObject *ht_name);
    AT(880, void *ht_cached_keys);
} PyHeapTypeObject;

typedef union {
    AT(24, PyObject *ob_item[1]);
} PyTupleObject;
