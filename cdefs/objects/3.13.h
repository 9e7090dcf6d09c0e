/* CPython 3.13: what a reader of its memory needs, beyond the frames. */
#include "../3.13.h"
#include "builtins.h"
#include "since_3.12.h"
#include "since_3.13.h"
#include "with_gil.h"
#include "with_gil_since_3.12.h"
#include "private.h"
#include "futures_3.13.h"

enum { FRAME_COMPLETED = 1, Py_TPFLAGS_INLINE_VALUES = 4, MANAGED_DICT_OFFSET = -24 };

typedef union {
    AT(632, void *interpreters__head);
} _PyRuntimeState;

typedef union {
    AT(16, void *ceval__gil);
    AT(7264, void *next);
    AT(7272, int64_t id);
    AT(7344, void *threads__head);
    AT(7640, PyObject *sysdict);
    AT(7656, PyObject *imports__modules);
} PyInterpreterState;

typedef union {
    AT(8, void *next);
    AT(16, void *interp);
    AT(72, void *current_frame);
    AT(152, unsigned long thread_id);
    AT(160, unsigned long native_thread_id);
    AT(232, void *datastack_chunk);
    AT(240, void *datastack_top);
    AT(44, int py_recursion_remaining);
    AT(120, void *exc_info);
} PyThreadState;

typedef union {
    AT(32, void *lines);
    AT(48, void *per_instruction_opcodes);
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
    AT(856, PyObject *ht_name);
    AT(880, void *ht_cached_keys);
} PyHeapTypeObject;

typedef union {
    AT(24, PyObject *ob_item[1]);
} PyTupleObject;

typedef union {
    AT(40, uint64_t runtime_state__interpreters_head);
    AT(56, uint64_t interpreter_state__id);
    AT(64, uint64_t interpreter_state__next);
    AT(72, uint64_t interpreter_state__threads_head);
    AT(88, uint64_t interpreter_state__imports_modules);
    AT(96, uint64_t interpreter_state__sysdict);
    AT(112, uint64_t interpreter_state__ceval_gil);
    AT(168, uint64_t thread_state__next);
    AT(176, uint64_t thread_state__interp);
    AT(184, uint64_t thread_state__current_frame);
    AT(192, uint64_t thread_state__thread_id);
    AT(200, uint64_t thread_state__native_thread_id);
    AT(208, uint64_t thread_state__datastack_chunk);
    AT(232, uint64_t interpreter_frame__previous);
    AT(240, uint64_t interpreter_frame__executable);
    AT(248, uint64_t interpreter_frame__instr_ptr);
    AT(256, uint64_t interpreter_frame__localsplus);
    AT(264, uint64_t interpreter_frame__owner);
    AT(280, uint64_t code_object__filename);
    AT(296, uint64_t code_object__qualname);
    AT(304, uint64_t code_object__linetable);
    AT(312, uint64_t code_object__firstlineno);
    AT(328, uint64_t code_object__localsplusnames);
    AT(336, uint64_t code_object__localspluskinds);
    AT(344, uint64_t code_object__co_code_adaptive);
    AT(360, uint64_t pyobject__ob_type);
    AT(376, uint64_t type_object__tp_name);
    AT(392, uint64_t type_object__tp_flags);
    AT(408, uint64_t tuple_object__ob_item);
    AT(432, uint64_t list_object__ob_item);
    AT(456, uint64_t dict_object__ma_keys);
    AT(464, uint64_t dict_object__ma_values);
    AT(528, uint64_t bytes_object__ob_sval);
    AT(544, uint64_t unicode_object__state);
    AT(552, uint64_t unicode_object__length);
} _Py_DebugOffsets;
