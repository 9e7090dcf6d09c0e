/* CPython 3.14t: what a reader of its memory needs, beyond the frames. */
#include "../3.14t.h"
#include "builtins.h"
#include "since_3.12.h"
#include "since_3.13.h"
#include "both_3.14.h"
#include "private.h"
#include "futures_3.14.h"

enum { FRAME_COMPLETED = 1, Py_TPFLAGS_INLINE_VALUES = 4, MANAGED_DICT_OFFSET = -8 };

typedef union {
    AT(16, void *ceval__gil);
    AT(7272, void *next);
    AT(7280, int64_t id);
    AT(7344, void *threads__head);
    AT(7696, PyObject *sysdict);
    AT(7712, PyObject *imports__modules);
    AT(17632, void *asyncio_tasks_head__next);
} PyInterpreterState;

typedef union {
    AT(0, int enabled);
    AT(16, void *last_holder);
    AT(24, int locked);
} _gil_runtime_state;

typedef union {
    AT(48, uint8_t vm_data__opcode);
    AT(49, uint8_t vm_data__oparg);
} _PyExecutorObject;

typedef union {
    AT(40, char *tp_name);
    AT(48, ssize_t tp_basicsize);
    AT(56, ssize_t tp_itemsize);
    AT(184, unsigned long tp_flags);
    AT(256, void *tp_members);
    AT(280, PyObject *tp_dict);
    AT(304, ssize_t tp_dictoffset);
    AT(360, PyObject *tp_mro);
} PyTypeObject;

typedef union {
    AT(136, void *ht_type__tp_hash);
    AT(216, void *ht_type__tp_richcompare);
    AT(376, PyObject *ht_type__tp_subclasses);
    AT(400, unsigned int ht_type__tp_version_tag);
    AT(872, PyObject *ht_name);
    AT(896, void *ht_cached_keys);
} PyHeapTypeObject;

typedef union {
    AT(48, PyObject *ob_item[1]);
} PyTupleObject;

typedef union {
    AT(72, void *data);
} PyUnicodeObject;
