"""A target as a whole, behind the interface that reports use for a program."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import (
    GENERATORS,
    WRAPPERS,
    Frame,
    OpenFile,
    Program,
    Routine,
    Thread,
    has_changed,
    never,
)
from frametools.outside import greenlets, searching, tasks
from frametools.outside.builds import identify, unknown_build
from frametools.outside.frames import Frames, GeneratorFrame, RemoteFrame
from frametools.outside.images import THREAD_POINTER, Image
from frametools.outside.objects.remote import Heap
from frametools.outside.reader import HasRun, Reader, Seen
from frametools.outside.symbols import Runtime
from frametools.outside.threads import (
    FrameChain,
    bottom_frame,
    gil_holder,
    gil_of,
    interpreters,
    thread_states,
    top_frame,
)

if TYPE_CHECKING:
    from frametools.outside.images.paused import Pages

T = TypeVar("T")
Item = TypeVar("Item")

_LONGEST_CHAIN = 2000
_MOST_OF_A_BUSY_TASK = 32  # Frames. Each one more means that all of them are confirmed again.
_LONGEST_LINE = _MOST_LINES = 2**16
_SEARCHED_FOR_TASKS = 2**29  # Bytes. Every report on an asyncio program pays for this search.


class OutsideProgram(Program):
    def __init__(self, image: Image, runtime: Runtime) -> None:
        build = identify(image, runtime)
        self.image, self.pid, self.can_move = image, image.pid, image.can_move
        self.python, self.runtime = build.release.name, runtime.address
        self._reader = Reader(image, build)
        self.heap = Heap(self._reader)
        self._frames = Frames(self.heap)
        self._stacks: list[FrameChain] = []
        # By ident: the kernel's id, and a thread state and frames for each interpreter that it is in.
        self._running: dict[int, tuple[int, list[tuple[int, FrameChain]]]] = {}
        self._notes: list[str] = []
        self._tasks: list[int] = []  # The addresses of those that asyncio last listed.
        self._instances: dict[int, list[int]] = {}  # By the address of a class, what the last search found.
        try:
            main = interpreters(self._reader)[0]
            system = self.heap.at(self._reader.get(main, "PyInterpreterState", "sysdict"))
            folder = system.lookup("_stdlib_dir")
            self.standard_library = folder.as_a(str) if folder and folder.cls.key == "str" else ""
            self._modules(main)  # This refuses a build in which they are not where they should be.
        except (Unreadable, IndexError):
            raise unknown_build(image, build.release.name) from None

    def threads(self) -> list[Thread]:
        self._stacks, self._running, self._notes = [], {}, []
        found: list[Thread] = []
        for interpreter in self._interpreters():
            with self._noting("Some threads could not be read."):
                found += self._threads_of(interpreter)
        return found

    def asyncio_tasks(self) -> Iterable[Value]:
        addresses: list[int] = []
        for interpreter in self._interpreters():
            with self._noting("Some tasks could not be listed."):
                if module := self._modules(interpreter).lookup("asyncio.tasks"):
                    addresses += tasks.registered_tasks(self.heap, module)
                    addresses += tasks.listed_tasks(self.heap, interpreter, "PyInterpreterState")
                    for state in thread_states(self._reader, interpreter)[0]:
                        with contextlib.suppress(Unreadable):  # The thread has just ended.
                            addresses += tasks.listed_tasks(self.heap, state, "_PyThreadStateImpl")
        # In this order, each page of memory is needed for a short while only.
        self._tasks = sorted(set(addresses))
        return self._values_at(self._tasks)

    def other_tasks(self, known: Container[int]) -> Iterable[Value]:
        addresses = self._tasks
        if self._reader.structs.has("task", "next_task"):  # From 3.14 asyncio forgets a task as it ends.
            module = self.module_tables()[0].lookup("_asyncio")
            addresses = self._search(module.at("Task"), _SEARCHED_FOR_TASKS) if module else []
        return self._values_at([each for each in addresses if each not in known])

    def instances(self, cls: Value) -> Iterable[Value]:
        return self._values_at(self._search(cls))

    def greenlets(self) -> Iterator[tuple[Value, list[Frame]]]:
        with self._noting("Some greenlets could not be listed."):
            if module := self._modules(interpreters(self._reader)[0]).lookup("greenlet"):
                is_linked = not greenlets.unlinks_frames(self.heap, module)
                for greenlet in greenlets.suspended_greenlets(self.heap, module):
                    self._notes += [] if is_linked else [greenlets.UNLINKED]
                    yield greenlet, self.frames_of_greenlet(greenlet, is_linked)

    def frames_of_greenlet(self, greenlet: Value, is_linked: bool = True) -> list[Frame]:
        top = functools.partial(greenlets.top_of_greenlet, self.heap, greenlet)
        return list(FrameChain(self._frames, top, is_linked=is_linked).frames)

    def running_greenlet(self, other: Value) -> Value | None:
        return greenlets.running_beside(self.heap, other)

    def frame_of(self, generator: Value) -> Frame | None:
        return self._frames.of_generator(generator)

    def awaits(self, coroutine: Value) -> list[Frame]:
        # A task may end, and a new one put its coroutine at the same address, at the same instruction.
        owner = self._reader.so_far()

        def outermost(count: int) -> list[Frame]:
            return self._reader.confirmed(lambda: self._awaits(coroutine, owner, count))

        try:
            return outermost(_LONGEST_CHAIN)
        except Unreadable:
            if self.is_still:
                raise
        # The inner frames of a busy task come and go, and its outer ones stay.
        frames = outermost(1)
        while len(frames) < _MOST_OF_A_BUSY_TASK:
            if len(more := attempt(outermost, len(frames) + 1) or []) <= len(frames):
                break
            frames = more
        return frames

    def routine_of(self, function: Value) -> Routine:
        return self._frames.routine((function.get("__code__") or function).address)

    def source(self, filename: str) -> Sequence[str]:
        if not (contents := self.image.file_contents(filename)):
            return attempt(self.confirmed, functools.partial(self._cached_source, filename)) or []
        try:
            return importlib.util.decode_source(contents).split("\n")
        except (SyntaxError, ValueError, LookupError):
            return []

    def open_file(self, descriptor: int) -> OpenFile:
        return self.image.open_file(descriptor)

    def module_tables(self) -> list[Value]:
        return [self._modules(each) for each in interpreters(self._reader)]

    def signal_handlers(self) -> dict[int, Value]:
        from frametools.outside.handlers import signal_handlers  # Only a program that is stuck needs it.

        with contextlib.suppress(Unreadable):
            if module := self.module_tables()[0].lookup("_signal"):
                return signal_handlers(self.heap, module)
        return {}

    def first_environment(self) -> bytes:
        return self.image.first_environment()

    def confirmed(self, read: Callable[[], T]) -> T:
        return self._reader.confirmed(read)

    def each_confirmed(
        self, read: Callable[[Item], T], items: Iterable[Item]
    ) -> Iterator[tuple[Item, T | None]]:
        return self._reader.each_confirmed(read, items)

    def read_together(self, read: Callable[[Item], T], items: Sequence[Item]) -> dict[int, T]:
        return {} if self._reader.is_still else self._reader.read_together(read, items)

    @property
    def is_still(self) -> bool:
        return self._reader.decoded is not None

    def steadily(self, read: Callable[[], T]) -> T:
        """Often no thread of a stuck program runs at all. Then nothing needs confirming, which is quicker."""
        reader = self._reader
        if reader.is_still:
            return read()
        self.heap.forget()
        try:
            with reader.assuming_still():
                return read()
        except HasRun:
            pass
        self.heap.forget()
        return read()

    def rehearse(self, pages: Pages, read: Callable[[], T]) -> T:
        """The result of `read`, during which `pages` learns what to copy."""
        self._reader.read_bytes = pages.rehearse
        try:
            return read()
        finally:
            self._reader.read_bytes = self.image.read

    def paused(self, pages: Pages, read: Callable[[], T]) -> T:
        """The result of `read`, which sees the memory as it is during a pause."""
        reader = self._reader
        with pages.pause():
            reader.read_bytes, reader.pages = pages.read, pages
            reader.is_still, self.can_move = True, False
            try:
                return read()
            finally:
                reader.read_bytes, reader.pages = self.image.read, None
                reader.is_still, self.can_move = False, True

    def idents_by_kernel_id(self, threads: Iterable[int]) -> dict[int, int]:
        """For those of the kernel's threads that had Python frames when the threads were last listed."""
        if saved := self.image.registers:  # A debugger's core may have the ids of another pid namespace.
            found = {each: int.from_bytes(saved[each][THREAD_POINTER], "little") for each in threads}
            if found := {each: ident for each, ident in found.items() if ident in self._running}:
                return found
        found = {native_id: ident for ident, (native_id, _) in self._running.items()}
        first, *_ = threads = [*threads] or [0]
        # Some releases leave a forked child with its parent's id for the thread that is now its first.
        if found and first not in found and (main := next(iter(found))) not in threads:
            found[first] = found.pop(main)
        return found

    def entries_from_c(self, ident: int, read: Callable[[int, int], bytes]) -> tuple[int, dict[int, int]]:
        """How many frames a thread had when it was last listed, and as `FrameChain.entries_from_c`."""
        count, entries = 0, dict[int, int]()
        self._reader.read_bytes = read
        try:
            for state, stack in self._running[ident][1]:
                entries |= {at: count + outside for at, outside in stack.entries_from_c(state).items()}
                count += len(stack.frames)
        finally:
            self._reader.read_bytes = self.image.read
        return count, entries

    def notes(self) -> list[str]:
        return list(dict.fromkeys(self._notes))

    def _values_at(self, addresses: list[int]) -> Iterable[Value]:
        return filter(None, (value for _, value in self.each_confirmed(self.heap.at, addresses)))

    def _search(self, cls: Value, most_bytes: float = math.inf) -> list[int]:
        """A pause has to be short, so it makes do with what its rehearsal found."""
        if self._reader.pages is None:
            self._instances[cls.address] = [*searching.candidates(self.heap, cls.address, most_bytes)]
        return self._instances.get(cls.address, [])

    def _cached_source(self, filename: str) -> list[str]:
        """Code that has no file, such as a notebook's cell, leaves its lines with `linecache`."""
        module = self.module_tables()[0].lookup("linecache")
        entry = module.at("cache").lookup(filename) if module else None
        lines = entry.items(1, 2) if entry else []
        return [
            line.plain(_LONGEST_LINE)
            for each in lines
            for line in each.items(_MOST_LINES)
            if line.is_a("str")
        ]

    def _interpreters(self) -> list[int]:
        with self._noting("The list of interpreters could not be read."):
            return interpreters(self._reader)
        return []

    def _modules(self, interpreter: int) -> Value:
        modules = self._reader.get(interpreter, "PyInterpreterState", "imports__modules")
        self.heap.builtins.require(modules, "DICT")
        return self.heap.at(modules)

    def _threads_of(self, interpreter: int) -> Iterator[Thread]:
        reader = self._reader
        modules, number = self._modules(interpreter), reader.get(interpreter, "PyInterpreterState", "id")
        states, are_all = thread_states(reader, interpreter)
        holder, gil = gil_holder(reader, interpreter), gil_of(reader, interpreter)
        for address, state in states.items():
            ident, native_id = state["thread_id"], state["native_thread_id"]
            activity = functools.partial(self.image.activity, native_id)
            before = activity() if self.can_move else None
            has_run = functools.partial(has_changed, activity, before) if self.can_move else never
            top = functools.partial(top_frame, reader, address, native_id)
            stack = FrameChain(self._frames, top, functools.partial(bottom_frame, reader, address))
            self._stacks.append(stack)
            if stack.frames:
                self._running.setdefault(ident, (native_id, []))[1].append((address, stack))
            yield Thread(
                ident,
                list(stack.frames),
                modules,
                native_id,
                number,
                # It may have let go before `activity` was asked.
                holds_gil=address == holder and gil_holder(reader, interpreter) == holder,
                gil=gil,
                is_main=not number and address == next(iter(states)),
                has_run=has_run,
                has_moved=functools.partial(self._has_moved, stack, has_run),
                activity=before,
            )
        if not are_all:
            raise Unreadable("the list of threads keeps changing")

    def _has_moved(self, stack: FrameChain, has_run: Callable[[], bool]) -> bool:
        return (has_run() or self._reader.pages is not None) and stack.has_changed()

    def _awaits(self, awaited: Value | int | None, owner: Iterable[Seen], most: int) -> list[Frame]:
        frames: list[Frame] = []
        frame: GeneratorFrame | None = None
        first = 0  # The address of what that frame awaits, which may be a wrapper.
        for _ in range(_LONGEST_CHAIN):
            if not isinstance(awaited, Value):
                break
            first = first or awaited.address
            if awaited.cls.key in WRAPPERS:
                held = awaited.held()
                awaited = held[0] if held else None
                continue
            if awaited.cls.key not in GENERATORS:
                break
            if frame:
                frame.awaited = first
            if (frame := self._frames.of_generator(awaited, frame)) is None:
                break
            frame.found_by = owner
            frames.append(frame)
            if running := self._called_from(frame):
                # It is shown where the thread had it, but its values can still be read once it has given way.
                frame.link, frame.offset = running[0].link, running[0].offset
                return [*frames, *running[1:]]
            if len(frames) == most:
                frame.has_unread_callees = most < _LONGEST_CHAIN
                break
            awaited, first = frame.delegate(), 0
        return frames

    def _called_from(self, frame: RemoteFrame) -> list[RemoteFrame]:
        """If a thread was running the frame when the threads were listed: the frame, and those above it."""
        if frame.link.previous:
            for stack in self._stacks:
                for depth, each in enumerate(stack.frames):
                    if each.link.is_same_call(frame.link):
                        return stack.frames[depth:]
        return []

    @contextlib.contextmanager
    def _noting(self, note: str) -> Iterator[None]:
        try:
            yield
        except Unreadable:
            self._notes.append(note)
