"""Copies a frame's slots in one step that nothing can interrupt.

To read a slot is to read a pointer and then take a reference. If any other code ran between the two, it could
free the object or move the frame. With the GIL, other code can get to run in only four ways, and the function
in `_SOURCE` rules out each, from `None in enter` to `None in leave`:

1. Threads, signal handlers and (from 3.12) the garbage collector run only where the interpreter checks for
   them: on entering a function, after a call, and on a backward jump. The step has none of these. Its loop
   over the slots is unrolled. It calls C functions by writing `None in lazy_map`, which makes the map call
   its function, and is not followed by a check.
2. On 3.11 the collector also runs when a container is allocated. There, the step allocates only integers.
3. A finalizer runs when the last reference to an object goes. The step drops only its own temporaries.
4. Trace and monitoring callbacks can run before any instruction. `PyThreadState_EnterTracing` suspends them.

So the frame stands still. What remains is to know which of its words point to live objects:

- A closed generator may leave dangling slots (3.13.0), so its state and its stack top are checked first.
- The running instruction may have released its operands already. `live` says how many entries lie below them.
- Up to 3.13 a running frame doesn't record its stack top, and an exception may be popping its stack. Such a
  stack is copied only at the offset `examined`, and only if `signs` finds nothing. See `unwinding.py`.
- If a trace function raises at a yield, 3.12 and 3.13 go on running the generator while it is marked as
  suspended and has a stale stack top. Only a running generator has a link to its caller, so that is checked.

Without the GIL all this holds only for the calling thread's own frames. `reader.py` deals with the others.
"""

from __future__ import annotations

import sys
from _thread import _local
from itertools import repeat, starmap
from types import CodeType, FunctionType

from frametools.native.layouts import WORD
from frametools.native.layouts.memory import LAYOUT, ctypes, ints, objects, octets, words
from frametools.native.slots import CLEARED, EMPTY, RETURNED, RUNNING, SUSPENDED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeAlias

    # The state, the offset, the number of slots copied, whether the stack top was recorded, the frame's
    # address if its stack was left out for want of an examination (or else 0), and (index, value) for each
    # tagged integer.
    Copied: TypeAlias = tuple[str, int, int, bool, int, tuple[tuple[int, int], ...]]

# `anchor` is the address of a generator, or of a frame object. `out` receives `count` slots from `first`,
# then the value stack if `stack` is given. `header` receives the frame object, function and namespace.
_SOURCE = """
def copy(anchor, is_generator, code, first, count, stack, out, header):
    if stack:
        live, examined, depth, search, signs = stack
    state, offset, size, top, withheld = CLEARED, -1, 0, 0, 0
    integers = ()
    None in enter
    try:
        while True:  # left by a break, and never repeated
            if stack:
                True in search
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
                        if offset == examined and None not in signs:
                            size = count + depth
                        else:
                            size, withheld = count, frame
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
    return state, offset, size, top >= 0, withheld, integers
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
    else:  # without the GIL, each thread runs its own copy of the bytecode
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
    function = ctypes.pythonapi[name]  # indexing makes a new object, so nobody else's restype changes
    function.restype = result
    return function


_get_thread_state = _api("PyThreadState_Get", ctypes.c_void_p)
_enter_tracing = _api("PyThreadState_EnterTracing", None)
_leave_tracing = _api("PyThreadState_LeaveTracing", None)
_compiled: dict[int, CodeType] = {}


class _Copiers(dict[int, "Callable[..., Copied]"]):
    """One thread's `copy` functions, by capacity. Without `follow_pointers`, they copy addresses."""

    def __init__(self, tracing: tuple[object, object], follow_pointers: bool) -> None:
        self.tracing, self.follow_pointers = tracing, follow_pointers

    def __missing__(self, capacity: int) -> Callable[..., Copied]:
        if capacity not in _compiled:
            _compiled[capacity] = compile(_source(capacity), "<frametools reader>", "exec")
        buffer = bytearray(capacity * WORD)
        scratch = memoryview(buffer).cast("q")
        scope: dict[str, Any] = {
            **{state.upper(): state for state in (RUNNING, SUSPENDED, RETURNED, CLEARED)},
            "enter": self.tracing[0],
            "leave": self.tracing[1],
            "words": words,
            "ints": ints,
            "octets": octets,
            "buffer": buffer,
            "scratch": scratch,
            "odd": (False, True) * 128,  # by a byte's value; the interpreter indexes faster than it masks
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
        thread = repeat((ctypes.c_void_p.from_param(_get_thread_state()),))  # made once, not at each call
        self.tracing = starmap(_enter_tracing, thread), starmap(_leave_tracing, thread)  # `enter` and `leave`
        self.references = _Copiers(self.tracing, follow_pointers=True)
        self.addresses = _Copiers(self.tracing, follow_pointers=False)


copiers = _PerThread()
