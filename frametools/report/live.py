"""This process, behind the interface that reports use for a program.

Frames are read as snapshots. Those leave out what is unsafe to touch: the operands of a running instruction,
such as the lock that a thread is waiting for, and without the GIL all of another thread's values. On Linux,
the *twin* fills these in. It is this same process, read as if from outside.
"""

from __future__ import annotations

import functools
import gc
import linecache
import os
import signal
import stat
import sys
import sysconfig
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from inspect import CO_OPTIMIZED
from types import CodeType
from typing import Any, TypeVar

from frametools.bytecode.blocks import Blocks, ForBlock, WithBlock, blocks_of
from frametools.bytecode.code import nested_code
from frametools.errors import FrameBusyError
from frametools.frames.classes import exact_str, is_a
from frametools.frames.instances import instances_of
from frametools.frames.snapshots import NULL, LiveScope, Snapshot, snapshot
from frametools.frames.values import Unreadable, Value
from frametools.frames.values.live import Live, LiveClasses
from frametools.frames.views import GENERATORS, Frame, OpenFile, Program, Routine, Thread, never
from frametools.frames.walking import walk, walk_threads
from frametools.location import SourceLocation
from frametools.native.layouts import FREE_THREADED
from frametools.native.slots.frame_objects import own_ident
from frametools.outside.kernel import files
from frametools.outside.program import OutsideProgram
from frametools.outside.twin import this_process
from frametools.report.listing import cut_short

T = TypeVar("T")


class LiveRoutine:
    def __init__(self, code: CodeType) -> None:
        self._code, self.address = code, id(code)
        self.name, self.filename = exact_str(code.co_qualname), exact_str(code.co_filename)
        self.is_function = bool(code.co_flags & CO_OPTIMIZED)

    @property
    def blocks(self) -> Blocks:
        return blocks_of(self._code)

    def nested(self) -> list[Routine]:
        return [LiveRoutine(each) for each in nested_code(self._code)]


class LiveFrame(LiveScope, Frame):
    def __init__(self, taken: Snapshot, program: LiveProgram, twin: Callable[[], Frame | None]) -> None:
        self.routine, self.offset, self.readable = LiveRoutine(taken.code), taken.offset, taken.readable
        self._taken, self._program, self._find_twin = taken, program, twin
        super().__init__(taken.function, taken.locals, program.classes)

    @property
    def location(self) -> SourceLocation:
        return self._taken.location

    def names(self) -> list[str]:
        return [name for name in self._taken.locals if type(name) is str]

    def globals(self) -> Value | None:
        return self._program.look_at(self._taken.function.__globals__) if self._taken.function else None

    def withs(self) -> Sequence[WithBlock]:
        """A frame that an exception has left is inside no block any more."""
        return self.point.withs[: len(self._taken.contexts)] if self.readable else self.point.withs

    def loops(self) -> Sequence[ForBlock]:
        return self.point.loops[: len(self._taken.loops)]

    def entry(self, index: int) -> Value | int | None:
        if index >= len(self._taken.stack):
            return self._twin().entry(index)
        held = self._taken.stack[index]
        if type(held) is int:  # Above a sequence that is being iterated, it is the next item's index.
            spans = [*(loop.entries for loop in self.point.loops), self.point.delegate]
            if any(span and span.start < index < span.stop for span in spans):
                return held
        return None if held is NULL else self._program.look_at(held)

    def manager(self, block: WithBlock) -> Value | None:
        if block.entries.stop > len(self._taken.stack):
            return self._twin().manager(block)
        manager = self._taken.contexts[self.point.withs.index(block)].manager
        return None if manager is None else self._program.look_at(manager)

    def is_unmoved(self) -> bool:
        """A snapshot never changes, so only a twin can tell."""
        twin = self._find_twin()
        return twin is None or (twin.offset == self.offset and twin.is_unmoved())

    def confirmed(self, read: Callable[[], T], block: WithBlock | ForBlock | None = None) -> T:
        return self._program.confirmed(read)

    def _twin(self) -> Frame:
        self._program.has_used_twin = True
        twin = self._find_twin()
        is_this = twin and (twin.routine.address, twin.offset) == (self.routine.address, self.offset)
        if not (twin and is_this and twin.is_unmoved()):
            raise Unreadable("the frame has moved on")
        return twin


class LiveProgram(Program):
    python = sys.version.split()[0]
    standard_library = sysconfig.get_path("stdlib")

    def __init__(self) -> None:
        self.pid, self.classes, self.has_used_twin = os.getpid(), LiveClasses(), False
        self._loops: list[object] = []

    @functools.cached_property
    def _twin(self) -> OutsideProgram | None:
        return this_process()

    def look_at(self, value: object) -> Value:
        return Live(value, self.classes)

    def frames(self, snapshots: Sequence[Snapshot], twins: Sequence[Frame] = ()) -> list[Frame]:
        """`twins` are the same frames as the twin sees them. They take over if the snapshots lack values."""
        if twins and not (snapshots and all(each.readable for each in snapshots)):
            return list(twins)

        def twin_at(depth: int) -> Frame | None:
            return twins[depth] if depth < len(twins) else None

        return [LiveFrame(each, self, functools.partial(twin_at, n)) for n, each in enumerate(snapshots)]

    def threads(self) -> list[Thread]:
        # The twin goes first, because whether a thread has run is counted from when the twin lists it.
        seen = self._twin.threads() if self._twin else []
        modules, own = self.look_at(sys.modules), own_ident()
        ours = {each.ident: each for each in seen if each.modules and each.modules.address == modules.address}
        found = [each for each in seen if ours.get(each.ident) is not each]  # Those of other interpreters.
        for ident, snapshots in _snapshots_beside(ours).items():
            if ident not in ours and any(each.ident == ident for each in found):
                continue
            thread = ours.get(ident) or Thread(ident, [], modules, is_main=not (seen or found))
            # Our own frames refer to this report. Keeping them would make a cycle, and the program's
            # values would live on in it until the next collection.
            cut_short(thread, self.frames(snapshots, thread.frames))
            if snapshots and all(each.readable for each in snapshots):
                thread.has_moved = never  # A snapshot is of one moment.
            if ident == own:
                thread.is_reporting, thread.has_run = True, never
            thread.modules = modules
            self._loops += [
                each.locals.get("self") for each in snapshots if each.code.co_name == "run_forever"
            ]
            found.append(thread)
        for thread in found:
            thread.holds_gil = None  # We have it ourselves, which says nothing about the program.
        return sorted(found, key=lambda thread: thread.interpreter)

    def asyncio_tasks(self) -> Iterable[Value]:
        asyncio = sys.modules.get("asyncio")
        if asyncio is None or not hasattr(asyncio, "all_tasks"):  # It isn't used, or is still being imported.
            return []
        # asyncio keeps no list of its loops, but an instance refers to its class. The collector doesn't
        # search what `gc.freeze` has set aside, hence the loops that were seen in frames.
        base = asyncio.AbstractEventLoop
        candidates = [*self._loops, *gc.get_referrers(*_subclasses(base))]
        loops = {id(each): each for each in candidates if is_a(each, base)}
        return [self.look_at(task) for loop in loops.values() for task in asyncio.all_tasks(loop)]

    def greenlets(self) -> Iterator[tuple[Value, list[Frame]]]:
        base = getattr(sys.modules.get("greenlet"), "greenlet", None)
        if type(base) is not type:
            return
        for greenlet in map(self.look_at, instances_of(base)):
            if isinstance(top := greenlet.get("gr_frame"), Live):
                twins = self._from_twin(OutsideProgram.frames_of_greenlet, greenlet)
                yield greenlet, self.frames(walk(top.object), twins)

    def running_greenlet(self, other: Value) -> Value | None:
        return self._twin.running_greenlet(self._twin.heap.at(other.address)) if self._twin else None

    def instances(self, cls: Value) -> Iterable[Value]:
        if not (isinstance(cls, Live) and cls.is_a("type")):
            raise Unreadable("it is no class")
        return map(self.look_at, instances_of(cls.object))

    def other_tasks(self, known: Container[int]) -> Iterable[Value]:
        base = getattr(sys.modules.get("_asyncio"), "Task", None)
        tasks = instances_of(base) if type(base) is type else []
        return [self.look_at(each) for each in tasks if id(each) not in known]

    def frame_of(self, generator: Value) -> Frame | None:
        def twin() -> Frame | None:
            self.has_used_twin = True
            return self._twin.frame_of(self._twin.heap.at(generator.address)) if self._twin else None

        if not isinstance(generator, Live):
            return twin()
        try:
            taken = snapshot(generator.object)
        except FrameBusyError:
            return twin()
        return None if taken.function is None else LiveFrame(taken, self, twin)

    def awaits(self, coroutine: Value) -> list[Frame]:
        is_own = isinstance(coroutine, Live) and coroutine.is_a(*GENERATORS)
        snapshots = walk(coroutine.object) if is_own and isinstance(coroutine, Live) else []
        is_suspended = coroutine.is_a("coroutine") and not coroutine.as_a(bool, "cr_running")
        if is_own and is_suspended and all(each.readable for each in snapshots):
            return self.frames(snapshots)
        return self.frames(snapshots, self._from_twin(OutsideProgram.awaits, coroutine))

    def routine_of(self, function: Value) -> Routine:
        code = function.get("__code__") or function
        if isinstance(code, Live):
            return LiveRoutine(code.object)
        assert self._twin is not None
        return self._twin.routine_of(function)

    def source(self, filename: str) -> Sequence[str]:
        linecache.checkcache(filename)
        return linecache.getlines(filename)

    def open_file(self, descriptor: int) -> OpenFile:
        try:
            if stat.S_ISREG((found := os.fstat(descriptor)).st_mode):
                return OpenFile(os.lseek(descriptor, 0, os.SEEK_CUR), found.st_size)
        except OSError:
            pass
        raise Unreadable("only an open regular file has a position")

    def module_tables(self) -> list[Value]:
        return [self.look_at(sys.modules)]

    def signal_handlers(self) -> dict[int, Value]:
        handlers = ((int(number), signal.getsignal(number)) for number in signal.valid_signals())
        return {number: self.look_at(handler) for number, handler in handlers if handler is not None}

    def first_environment(self) -> bytes:
        return files.contents("/proc/self/environ")

    def confirmed(self, read: Callable[[], T]) -> T:
        """What was read directly needs no confirming. If the twin had a part in it, it is all read again."""
        outer, self.has_used_twin = self.has_used_twin, False
        try:
            result = read()
            return self._twin.confirmed(read) if self.has_used_twin and self._twin else result
        finally:
            self.has_used_twin = outer

    def _from_twin(self, read: Callable[[OutsideProgram, Value], list[Frame]], value: Value) -> list[Frame]:
        try:
            return read(self._twin, self._twin.heap.at(value.address)) if self._twin else []
        except Unreadable:
            return []


def _snapshots_beside(twins: dict[int, Thread]) -> dict[int, list[Snapshot]]:
    """Every thread's, by its ident. Without the GIL, another thread has none if the twin can stand in.

    They would have no values, and they need frame objects. Only the thread that made such an object can free
    it, so a function's values would outlive its return for as long as the reporting thread slept.
    """
    if FREE_THREADED:
        own, idents = own_ident(), list(sys._current_exceptions())
        if all(ident == own or (ident in twins and twins[ident].frames) for ident in idents):
            return {ident: [] for ident in idents} | {own: walk()}
    return walk_threads()


def _subclasses(cls: Any) -> Iterator[type]:
    for subclass in type.__subclasses__(cls):
        yield subclass
        yield from _subclasses(subclass)
