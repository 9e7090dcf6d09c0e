/* CPython 3.15: what a reader of its memory needs, beyond the frames. */
#include "../3.15.h"
#include "builtins.h"
#include "since_3.12.h"
#include "since_3.13.h"
#include "with_gil.h"
#include "with_gil_since_3.12.h"
#include "private.h"
#include "futures_3.14.h"

enum { FRAME_CLEARED = 5, Py_TPFLAGS_INLINE_VALUES = 4, MANAGED_DICT_OFFSET = -24 };

typedef union {
    AT(936, void *interpreters__head);
} _PyRuntimeState;

typedef union {
    AT(16, void *ceval__gil);
    AT(7264, void *next);
    AT(7272, int64_t id);
    AT(7336, void *threads__head);
    AT(7576, PyObject *sysdict);
    AT(7592, PyObject *imports__modules);
    AT(10856, void *asyncio_tasks_head__next);
} PyInterpreterState;

typedef union {
    AT(8, void *next);
    AT(16, void *interp);
    AT(72, void *current_frame);
    AT(176, unsigned long thread_id);
    AT(184, unsigned long native_thread_id);
    AT(256, void *datastack_chunk);
    AT(264, void *datastack_top);
    AT(52, int py_recursion_remaining);
    AT(144, void *exc_info);
} PyThreadState;

typedef union {
    AT(1048, void *asyncio_tasks_head__next);
} _PyThreadStateImpl;

typedef union {
    AT(104, void *lines);
    AT(120, void *per_instruction_opcodes);
} _PyCoMonitoringData;

typedef union {
    AT(32, uint8_t vm_data__opcode);
    AT(33, uint8_t vm_data__oparg);
} _PyExecutorObject;

typedef union {
    AT(120, void *ht_type__tp_hash);
    AT(200, void *ht_type__tp_richcompare);
    AT(360, PyObject *ht_type__tp_subclasses);
    AT(384, unsigned int ht_type__tp_version_tag);
    AT(864, PyObject *ht_name);
    AT(888, void *ht_cached_keys);
} PyHeapTypeObject;

typedef union {
    AT(32, PyObject *ob_item[1]);
} PyTupleObject;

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
    AT(240, uint64_t thread_state__thread_id);
    AT(248, uint64_t thread_state__native_thread_id);
    AT(256, uint64_t thread_state__datastack_chunk);
    AT(320, uint64_t interpreter_frame__previous);
    AT(328, uint64_t interpreter_frame__executable);
    AT(336, uint64_t interpreter_frame__instr_ptr);
    AT(344, uint64_t interpreter_frame__localsplus);
    AT(352, uint64_t interpreter_frame__owner);
    AT(384, uint64_t code_object__filename);
    AT(400, uint64_t code_object__qualname);
    AT(408, uint64_t code_object__linetable);
    AT(416, uint64_t code_object__firstlineno);
    AT(432, uint64_t code_object__localsplusnames);
    AT(440, uint64_t code_object__localspluskinds);
    AT(448, uint64_t code_object__co_code_adaptive);
    AT(472, uint64_t pyobject__ob_type);
    AT(488, uint64_t type_object__tp_name);
    AT(504, uint64_t type_object__tp_flags);
    AT(552, uint64_t tuple_object__ob_item);
    AT(576, uint64_t list_object__ob_item);
    AT(632, uint64_t dict_object__ma_keys);
    AT(640, uint64_t dict_object__ma_values);
    AT(704, uint64_t bytes_object__ob_sval);
    AT(720, uint64_t unicode_object__state);
    AT(728, uint64_t unicode_object__length);
    AT(808, uint64_t gen_object__gi_iframe);
    AT(816, uint64_t gen_object__gi_frame_state);
} _Py_DebugOffsets;
