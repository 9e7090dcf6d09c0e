"""Tells whether an exception may be unwinding a frame that has not recorded its stack top.

Up to 3.13, a frame that is running, or has called into C, keeps its stack top in a C variable. The bytecode
says how deep the stack is at each instruction, and that is right unless an exception is popping it. Popping
runs finalizers, and so lets other code look at the frame. The frame then still seems to be at the instruction
that raised, and its popped entries still point to the objects that were freed.

An exception gets there in one of three ways, and each leaves a sign:

1. The instruction raised it. CPython adds the frame to the traceback before it pops anything, so a traceback
   refers to the frame object and names the instruction.
2. The instruction raised it again, as a bare `raise` does. That adds no traceback, so the stack is never read
   at such an instruction.
3. A `with` block or an `except` clause let it pass, and CPython moved the frame back to the instruction that
   first raised. The handler may have dropped the traceback, so that can't be relied on. But every such
   handler ends with the same three instructions, which leave a pattern in the stack's memory:

       COPY 3, POP_EXCEPT, RERAISE 1        ... | outer exception | offset | exception | outer exception

   Comparing those words follows no pointer. The pattern is overwritten when the next handler is entered, and
   the only code that can run just then is a `sys.monitoring` callback. So a tool that listens to those events
   counts as a sign too.

From 3.12, code that holds the exception can also replace its traceback between two pops, which erases the
first sign. CPython keeps no other record, so a last check looks for an entry whose reference count is not
that of a live object. Unlike the others, that check can be misled if the freed memory has been used again.

The signs must be looked for in the same atomic step that copies the stack. So each check is a lazy iterator
made of C functions, which the step in `atomic.py` runs. None of them allocates a container.
"""

from __future__ import annotations

import gc
import sys
from _operator import add, and_, attrgetter, call, contains, eq, getitem, is_, lt, not_, rshift, truth
from itertools import chain, compress, repeat
from types import FrameType, TracebackType

from frametools.native.layouts import WORD
from frametools.native.layouts.memory import LAYOUT, words
from frametools.native.slots.frame_objects import frame_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

_LIVE_COUNTS = range(1, 2**32)  # a freed object has 0 there, or a pointer of the allocator's
_TRACEBACK, _CLEANUP, _CERTAIN = "traceback", "cleanup", "certain"


class Examination:
    """The checks for one frame at one instruction.

    The first and third signs each have a quick form that may be a false alarm. After an alarm, `look_closer`
    arranges a search of the heap that settles it.
    """

    def __init__(
        self, target: Any, address: int, offset: int, entries: range, cleanups: Iterable[int]
    ) -> None:
        """`address` is that of the interpreter's frame, and `entries` are the stack's slots to be copied.

        `cleanups` has the stack depth of each handler that could move the frame back to `offset`.
        """
        self._target, self._offset = target, offset
        self._frame_object = (address + LAYOUT.frame_object) // WORD
        first = (address + LAYOUT.slots) // WORD + entries.start
        self._entries = range(first, first + len(entries))
        self._cleanups = [first + depth for depth in cleanups]
        self._searched: set[str] = set()
        self._found: list[str] = []

    def steps(self) -> tuple[Iterator[Any], Iterator[None]]:
        """The searches, to run before the frame is looked at, and an iterator that yields None at a sign.

        The searches come first because they raise audit events, and an audit hook lets other threads run.
        """
        searches: list[Iterator[Any]] = []
        checks = {
            _CLEANUP: self._passed_a_handler(searches),
            _TRACEBACK: self._raised_here(searches),
            _CERTAIN: chain(_tools_watch_handlers(), self._has_a_dead_entry()),
        }
        self._found.clear()
        return chain(*searches), map(self._found.append, compress(checks, map(any, checks.values())))

    def look_closer(self) -> bool:
        """If the last `steps` raised an alarm that a search could dismiss, plans it and returns True."""
        if not self._found or self._found[0] in (_CERTAIN, *self._searched):
            return False
        self._searched.add(self._found[0])
        return True

    def _raised_here(self, searches: list[Iterator[Any]]) -> Iterator[bool]:
        is_frame = type(self._target) is FrameType
        if _TRACEBACK not in self._searched:
            known = 3 if is_frame else 1  # the interpreter's reference, the Reading's and ours
            return map(lt, repeat(known), _reference_counts([self._frame_object]))
        referrers: list[Any] = []
        frame = self._target if is_frame else frame_of(self._target) or object()
        searches.append(map(referrers.extend, map(gc.get_referrers, [frame])))
        # `isinstance` would run the program's code.
        are_tracebacks = map(is_, map(type, referrers), repeat(TracebackType))
        return map(eq, map(attrgetter("tb_lasti"), compress(referrers, are_tracebacks)), repeat(self._offset))

    def _passed_a_handler(self, searches: list[Iterator[Any]]) -> Iterator[bool]:
        def column(distance: int) -> Iterator[int]:
            return _words_at(map(add, self._cleanups, repeat(distance)))

        has_pattern = map(and_, map(eq, column(-1), column(2)), map(truth, column(2)))
        if _CLEANUP not in self._searched:
            return has_pattern
        # Two words can be equal by chance. In the real pattern, the word before the second is an exception.
        heap: list[Any] = []
        addresses: list[int] = []
        exceptions = compress(heap, map(issubclass, map(type, heap), repeat(BaseException)))
        searches += [
            map(heap.extend, map(call, [gc.get_objects])),
            map(addresses.extend, [map(id, exceptions)]),
            map(call, [heap.clear]),  # other threads must not find their half-built objects shared
        ]
        return map(contains, repeat(addresses), compress(column(1), has_pattern))

    def _has_a_dead_entry(self) -> Iterator[bool]:
        return map(not_, map(contains, repeat(_LIVE_COUNTS), _reference_counts(self._entries)))


def _words_at(indices: Iterable[int]) -> Iterator[int]:
    return map(getitem, repeat(words), indices)


def _reference_counts(indices: Iterable[int]) -> Iterator[int]:
    """The reference count of each object that one of these words points to."""
    return _words_at(map(rshift, filter(None, _words_at(indices)), repeat(3)))


def _tools_watch_handlers() -> Iterator[Any]:
    if sys.version_info >= (3, 12):
        events = sys.monitoring.events.RERAISE | sys.monitoring.events.EXCEPTION_HANDLED
        return map(and_, map(sys.monitoring.get_events, range(6)), repeat(events))
    return iter(())
