"""Copies a frame's slots in one step that nothing can interrupt.

Between reading a pointer and taking a reference, the object could be freed, or the frame could move, if any
other code ran. With the GIL, other code gets to run in only four ways, and `_SOURCE` shuts each:

1. Threads, signal handlers and (from 3.12) the collector run where the interpreter polls: on entering a
   function, after a call, and on a backward jump. The section has none. Its loop over slots is unrolled,
   and it calls C through `None in lazy_map`, which doesn't poll.
2. On 3.11 the collector runs when a container is allocated. There, the section allocates only integers.
3. A finalizer runs when a last reference goes. The section drops only its own temporaries and `EMPTY`.
4. Trace and monitoring callbacks are suspended around it, with PyThreadState_EnterTracing.

So the frame stands still. What remains is to know which of its words are alive:

- A closed generator leaves dangling slots (3.13.0), so its state is checked, and the stack top too.
- The running instruction may have released its operands. `live` says how much lies below them.
- Up to 3.13 a running frame doesn't record its stack top, and an exception pops the stack, running
  finalizers, while the frame still seems to be at the instruction that raised. By then a traceback refers
  to the frame. So the stack is read only if nothing unknown refers to the frame, or no traceback names its
  instruction. `reraises` lists the instructions that raise without making a traceback.
  One case escapes this: an `__exit__` method that drops the traceback of an exception that it lets pass.
- There too, a loop frees its exhausted iterator before popping it, and finalizers may run even after the
  memory has gone. So at the offsets in `releases` the top entry is left out. At `vouched`, the caller knows
  that the iterator keeps its memory to the last, and then its reference count tells whether it is alive.
- If a trace function raises at a yield, 3.12 and 3.13 run on with the generator marked as suspended and a
  stale stack top. Its link to a caller gives it away.

Without the GIL this holds only for the calling thread's own frames. `reader` deals with the others.
"""

from __future__ import annotations

import sys
from _thread import _local
from itertools import repeat
from types import CodeType, FunctionType

from frametools.native.layout import WORD
from frametools.native.memory import LAYOUT, ctypes, ints, objects, octets, words
from frametools.native.states import CLEARED, EMPTY, RETURNED, RUNNING, SUSPENDED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeAlias

    # The state, the offset, the size copied, whether the stack top was recorded, whether a traceback may be
    # unwinding the stack, and an (index, value) pair for each tagged integer.
    Copied: TypeAlias = tuple[str, int, int, bool, bool, tuple[tuple[int, int], ...]]

# `anchor` is the address of a generator, or of a frame object. `out` receives `count` slots from `first`,
# then the value stack if `stack` is given. `header` receives the frame object, function and namespace.
_SOURCE = """
def copy(anchor, is_generator, code, first, count, stack, out, header):
    if stack:
        live, reraises, releases, vouched, known, search, raised = stack
    state, offset, size, top, doubtful = CLEARED, -1, 0, 0, False
    integers = ()
    None in enter
    try:
        while True:  # left by a break, and never repeated
            if stack:
                None in search
            frame = anchor + {generator_frame} if is_generator else words[anchor + {f_frame} >> 3]
            base = frame >> 3
            owner = octets[frame + {owner}]
            if is_generator or owner == {owned_by_generator}:
                phase = octets[frame - {generator_frame} + {generator_state}]
                if phase > {executing}:
                    break
                doing = RUNNING if phase == {executing} else SUSPENDED
            else:
                doing = RUNNING if owner == {owned_by_thread} else RETURNED
            top = {top}
            if {runs_on}:
                doing, top = RUNNING, -1
            if {recorded}top < first + count:
                break
            state = doing
            size = count
            if stack:
                frame_object = words[base + {frame_object_word}]
                offset = words[base + {instruction_word}] - {bytecode}
                if doing is SUSPENDED:
                    size = top
                elif doing is RUNNING and offset in live:
                    size += live[offset]
                    if size > top >= 0:
                        size = top
                    elif top < 0 and size > count:
                        if offset in reraises:
                            size = count
                        elif frame_object and words[frame_object >> 3] > known and offset in raised:
                            size, doubtful = count, True
                        elif offset in releases:
                            if offset != vouched or not words[words[base + {slots_word} + size - 1] >> 3]:
                                size -= 1
            if header:
                if words[at := base + {frame_object_word}]:
                    header[0] = objects[at]
                scratch[0] = words[base + {function_word}] & -2
                header[1] = scratch_objects[0]
                if words[at := base + {namespace_word}]:
                    header[2] = objects[at]
{copy_slots}
            break
    finally:
        None in leave
    return state, offset, size, top >= 0, doubtful, integers
"""

_PLAIN_SLOTS = """
            at = base + {slots_word} + first{unrolled}"""
_PLAIN_SLOT = """
            if size == {i}:
                break
            if words[at]:
                out[{i}] = objects[at]
            at += 1"""

# From 3.14 a slot's low bits are a tag: 1 for a borrowed or immortal reference or NULL, 3 for an integer.
# The slots are copied to the scratch buffer, and there each is made a plain pointer.
_TAGGED_SLOTS = """
            at = base + {slots_word} + first
            scratch[:size] = words[at : at + size]
            while True:{unrolled}
                break
            out[:size] = scratch_objects[:size]"""
_TAGGED_SLOT = """
                if size == {i}:
                    break
                if odd[low := buffer[{low}]]:
                    if low & 2:
                        integers += (({i}, scratch[{i}] >> 2),)
                        scratch[{i}] = empty
                    elif low == 1 and scratch[{i}] == 1:
                        scratch[{i}] = empty
                    else:
                        buffer[{low}] = low - 1"""

_MAY_RUN_ON = (3, 12) <= sys.version_info < (3, 14)


def _source(capacity: int) -> str:
    if LAYOUT.tagged:
        top = "(words[base + {stack_top_word}] >> 3) - base - {slots_word}"
        slots, slot = _TAGGED_SLOTS, _TAGGED_SLOT
    else:
        top = "ints[frame + {stack_top} >> 2]"
        slots, slot = _PLAIN_SLOTS, _PLAIN_SLOT
    if LAYOUT.bytecodes is None:
        bytecode = f"code - {CodeType.__basicsize__}"
    else:  # each thread runs its own copy
        entries = "words[code + {bytecodes} >> 3] + {bytecode_entries} >> 3"
        bytecode = "words[ints[frame + {bytecode_index} >> 2] + (" + entries + ")]"
    low_byte = 0 if sys.byteorder == "little" else WORD - 1
    unrolled = "".join([slot.format(i=i, low=i * WORD + low_byte) for i in range(capacity)])
    parts = {
        "top": top,
        "runs_on": "doing is SUSPENDED and words[base + {previous_word}]" if _MAY_RUN_ON else "False",
        "recorded": "" if LAYOUT.tagged else "0 <= ",
        "bytecode": bytecode,
        "copy_slots": slots,
    }
    in_words = {f"{name}_word": offset // WORD for name, offset in vars(LAYOUT).items() if offset is not None}
    fields = {"unrolled": unrolled, **vars(LAYOUT), **in_words}
    return _SOURCE.format_map(fields | {name: part.format_map(fields) for name, part in parts.items()})


def capacity_for(size: int) -> int:
    """Compiling a copier is slow, so a few sizes serve all code."""
    return 32 if size <= 32 else 1 << (size - 1).bit_length()


def _api(name: str, result: Any) -> Any:
    function = ctypes.pythonapi[name]  # a private copy, so nobody else's restype changes
    function.restype = result
    return function


_get_thread_state = _api("PyThreadState_Get", ctypes.c_void_p)
_enter_tracing = _api("PyThreadState_EnterTracing", None)
_leave_tracing = _api("PyThreadState_LeaveTracing", None)
_compiled: dict[int, CodeType] = {}


class _Copiers(dict[int, "Callable[..., Copied]"]):
    """One thread's `copy` functions, by capacity."""

    def __init__(self, follow_pointers: bool) -> None:
        self.follow_pointers = follow_pointers

    def __missing__(self, capacity: int) -> Callable[..., Copied]:
        if capacity not in _compiled:
            _compiled[capacity] = compile(_source(capacity), "<frametools reader>", "exec")
        thread = ctypes.c_void_p(_get_thread_state())
        buffer = bytearray(capacity * WORD)
        scratch = memoryview(buffer).cast("q")
        scope: dict[str, Any] = {
            **{state.upper(): state for state in (RUNNING, SUSPENDED, RETURNED, CLEARED)},
            "enter": map(_enter_tracing, repeat(thread)),
            "leave": map(_leave_tracing, repeat(thread)),
            "words": words,
            "ints": ints,
            "octets": octets,
            "buffer": buffer,
            "scratch": scratch,
            "odd": (False, True) * 128,
            "empty": id(EMPTY),
            "objects": words,
            "scratch_objects": scratch,
        }
        if self.follow_pointers:
            scope.update(objects=objects, scratch_objects=(ctypes.py_object * capacity).from_buffer(buffer))
        exec(_compiled[capacity], scope)
        # Each thread needs its own code, or their different globals would undo each other's specialization.
        copy = self[capacity] = FunctionType(scope.pop("copy").__code__.replace(), scope)
        return copy


class _PerThread(_local):
    def __init__(self) -> None:
        self.references = _Copiers(follow_pointers=True)
        self.addresses = _Copiers(follow_pointers=False)


copiers = _PerThread()
