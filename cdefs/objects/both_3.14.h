/* What 3.14 lays out alike with the GIL and without it. */
typedef union {
    AT(808, void *interpreters__head);
} _PyRuntimeState;

typedef union {
    AT(8, void *next);
    AT(16, void *interp);
    AT(72, void *current_frame);
    AT(152, unsigned long thread_id);
    AT(160, unsigned long native_thread_id);
    AT(232, void *datastack_chunk);
    AT(240, void *datastack_top);
    AT(48, int py_recursion_remaining);
    AT(120, void *exc_info);
} PyThreadState;

typedef union {
    AT(880, void *asyncio_tasks_head__next);
} _PyThreadStateImpl;

typedef union {
    AT(96, void *lines);
    AT(112, void *per_instruction_opcodes);
} _PyCoMonitoringData;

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
    AT(232, uint64_t thread_state__datastack_chunk);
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
