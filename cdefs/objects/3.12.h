/* CPython 3.12: what a reader of its memory needs, beyond the frames. */
#include "../3.12.h"
#include "builtins.h"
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
} PyThreadState;

typedef union {
    AT(0, void *current_frame);
} _PyCFrame;

typedef union {
    AT(8, void *last_holder);
    AT(16, int locked);
} _gil_runtime_state;

typedef union {
    AT(40, void *lines);
    AT(56, void *per_instruction_opcodes);
} _PyCoMonitoringData;

typedef union {
    AT(24, char *tp_name);
    AT(32, ssize_t tp_basicsize);
    AT(40, ssize_t tp_itemsize);
    AT(168, unsigned long tp_flags);
    AT(240, void *tp_members);
    AT(264, PyObject *tp_dict);
    AT(288, ssize_t tp_dictoffset);
    AT(344, PyObject *tp_mro);
} PyTypeObject;

typedef union {
    AT(360, PyObject *ht_type__tp_subclasses);
    AT(856, PyObject *ht_name);
    AT(880, void *ht_cached_keys);
} PyHeapTypeObject;

typedef union {
    AT(24, PyObject *ob_item[1]);
} PyTupleObject;

typedef struct {
    PyObject ob_base;
    uintptr_t long_value__lv_tag;
    uint32_t long_value__ob_digit[1];
} PyLongObject;

typedef struct {
    PyObject ob_base;
    ssize_t length;
    ssize_t unread_hash;
    uint32_t state;
} PyASCIIObject;

typedef union {
    AT(56, void *data);
} PyUnicodeObject;
