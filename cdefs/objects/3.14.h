/* CPython 3.14: what a reader of its memory needs, beyond the frames. */
#include "../3.14.h"
#include "builtins.h"
#include "since_3.12.h"
#include "since_3.13.h"
#include "with_gil.h"
#include "with_gil_since_3.12.h"
#include "both_3.14.h"
#include "private.h"
#include "futures_3.14.h"

enum { FRAME_COMPLETED = 1, Py_TPFLAGS_INLINE_VALUES = 4, MANAGED_DICT_OFFSET = -24 };

typedef union {
    AT(16, void *ceval__gil);
    AT(7272, void *next);
    AT(7280, int64_t id);
    AT(7344, void *threads__head);
    AT(7672, PyObject *sysdict);
    AT(7688, PyObject *imports__modules);
    AT(10880, void *asyncio_tasks_head__next);
} PyInterpreterState;

typedef union {
    AT(32, uint8_t vm_data__opcode);
    AT(33, uint8_t vm_data__oparg);
} _PyExecutorObject;

typedef union {
    AT(120, void *ht_type__tp_hash);
    AT(200, void *ht_type__tp_richcompare);
    AT(360, PyObject *ht_type__tp_subclasses);
    AT(384, unsigned int ht_type__tp_version_tag);
    AT(856, PyObject *ht_name);
    AT(880, void *ht_cached_keys);
} PyHeapTypeObject;

typedef union {
    AT(32, PyObject *ob_item[1]);
} PyTupleObject;
