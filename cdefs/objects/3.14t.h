/* CPython 3.14t: what a reader of its memory needs, beyond the frames. */
#include "../3.14t.h"
#include "builtins.h"
#include "private.h"
#include "futures_3.14.h"

enum { FRAME_COMPLETED = 1, Py_TPFLAGS_INLINE_VALUES = 4, MANAGED_DICT_OFFSET = -8 };

typedef union {
    AT(808, void *interpreters__head);
} _PyRuntimeState;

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
    AT(8, void *next);
    AT(16, void *interp);
    AT(72, void *current_frame);
    AT(152, unsigned long thread_id);
    AT(160, unsigned long native_thread_id);
} PyThreadState;

typedef union {
    AT(880, void *asyncio_tasks_head__next);
} _PyThreadStateImpl;

typedef union {
    AT(0, int enabled);
    AT(16, void *last_holder);
    AT(24, int locked);
} _gil_runtime_state;

typedef union {
    AT(96, void *lines);
    AT(112, void *per_instruction_opcodes);
} _PyCoMonitoringData;

typedef union {
    AT(8, void *executors[1]);
} _PyExecutorArray;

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
    AT(376, PyObject *ht_type__tp_subclasses);
    AT(872, PyObject *ht_name);
    AT(896, void *ht_cached_keys);
} PyHeapTypeObject;

typedef union {
    AT(48, PyObject *ob_item[1]);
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
    AT(72, void *data);
} PyUnicodeObject;

typedef struct {
    uint8_t capacity;
    uint8_t size;
    uint8_t embedded;
    uint8_t valid;
    PyObject *values[1];
} PyDictValues;

typedef union {
    AT(40, uint64_t runtime_state__interpreters_head);
    AT(56, uint64_t interpreter_state__id);
    AT(64, uint64_t interpreter_state__next);
    AT(72, uint64_t interpreter_state__threads_head);
    AT(96, uint64_t interpreter_state__imports_modules);
    AT(104, uint64_t interpreter_state__sysdict);
    AT(120, uint64_t interpreter_state__ceval_gil);
    AT(192, uint64_t thread_state__next);
    AT(200, uint64_t thread_state__interp);
    AT(208, uint64_t thread_state__current_frame);
    AT(216, uint64_t thread_state__thread_id);
    AT(224, uint64_t thread_state__native_thread_id);
    AT(256, uint64_t interpreter_frame__previous);
    AT(264, uint64_t interpreter_frame__executable);
    AT(272, uint64_t interpreter_frame__instr_ptr);
    AT(280, uint64_t interpreter_frame__localsplus);
    AT(288, uint64_t interpreter_frame__owner);
    AT(320, uint64_t code_object__filename);
    AT(336, uint64_t code_object__qualname);
    AT(344, uint64_t code_object__linetable);
    AT(352, uint64_t code_object__firstlineno);
    AT(368, uint64_t code_object__localsplusnames);
    AT(376, uint64_t code_object__localspluskinds);
    AT(384, uint64_t code_object__co_code_adaptive);
    AT(408, uint64_t pyobject__ob_type);
    AT(424, uint64_t type_object__tp_name);
    AT(440, uint64_t type_object__tp_flags);
    AT(456, uint64_t tuple_object__ob_item);
    AT(480, uint64_t list_object__ob_item);
    AT(536, uint64_t dict_object__ma_keys);
    AT(544, uint64_t dict_object__ma_values);
    AT(608, uint64_t bytes_object__ob_sval);
    AT(624, uint64_t unicode_object__state);
    AT(632, uint64_t unicode_object__length);
    AT(680, uint64_t gen_object__gi_iframe);
    AT(688, uint64_t gen_object__gi_frame_state);
} _Py_DebugOffsets;
