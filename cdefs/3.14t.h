/* CPython 3.14t. */
#include "object_free_threaded.h"
#include "common.h"

enum { FRAME_EXECUTING = 0, CO_FAST_HIDDEN = 0x10 };

typedef struct {
    uintptr_t bits;
} _PyStackRef;

typedef struct {
    _PyStackRef f_executable;
    void *previous;
    _PyStackRef f_funcobj;
    PyObject *f_globals;
    PyObject *f_builtins;
    PyObject *f_locals;
    PyObject *frame_obj;
    uint16_t *instr_ptr;
    _PyStackRef *stackpointer;
    int32_t tlbc_index;
    uint16_t return_offset;
    char owner;
    _PyStackRef localsplus[1];
} _PyInterpreterFrame;

typedef struct {
    PyObject ob_base;
    PyObject *f_back;
    _PyInterpreterFrame *f_frame;
    PyObject *f_trace;
    int f_lineno;
    char f_trace_lines;
    char f_trace_opcodes;
    PyObject *f_extra_locals;
    PyObject *f_locals_cache;
    PyObject *f_overwritten_fast_locals;
    PyObject *_f_frame_data[1];
} PyFrameObject;

typedef struct {
    PyObject ob_base;
    PyObject *gi_weakreflist;
    PyObject *gi_name;
    PyObject *gi_qualname;
    _PyErr_StackItem gi_exc_state;
    PyObject *gi_origin_or_finalizer;
    char gi_hooks_inited;
    char gi_closed;
    char gi_running_async;
    int8_t gi_frame_state;
    _PyInterpreterFrame gi_iframe;
} PyGenObject;

typedef struct {
    ssize_t size;
    char *entries[1];
} _PyCodeArray;

typedef struct {
    PyVarObject ob_base;
    PyObject *co_consts;
    PyObject *co_names;
    PyObject *co_exceptiontable;
    int co_flags;
    int co_argcount;
    int co_posonlyargcount;
    int co_kwonlyargcount;
    int co_stacksize;
    int co_firstlineno;
    int co_nlocalsplus;
    int co_framesize;
    int co_nlocals;
    int co_ncellvars;
    int co_nfreevars;
    uint32_t co_version;
    PyObject *co_localsplusnames;
    PyObject *co_localspluskinds;
    PyObject *co_filename;
    PyObject *co_name;
    PyObject *co_qualname;
    PyObject *co_linetable;
    PyObject *co_weakreflist;
    void *co_executors;
    void *_co_cached;
    uintptr_t _co_instrumentation_version;
    void *_co_monitoring;
    ssize_t _co_unique_id;
    int _co_firsttraceable;
    void *co_extra;
    _PyCodeArray *co_tlbc;
    char co_code_adaptive[1];
} PyCodeObject;
