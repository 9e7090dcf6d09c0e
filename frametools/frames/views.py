"""One way to look at a program's threads and frames, whether it is this process or another.

`frametools.report.live` implements it for this process, and `frametools.outside` for the rest.
"""

from __future__ import annotations

import abc
import os
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from frametools.bytecode.blocks import Blocks, ForBlock, Point, WithBlock
from frametools.bytecode.expressions import Expression
from frametools.frames.values import Unreadable, Value, attempt
from frametools.location import SourceLocation

T = TypeVar("T")
Item = TypeVar("Item")

GENERATORS = ("generator", "coroutine", "async_generator")
# CPython wraps one of those in these. No attribute leads to it, but it is the first thing that they refer to.
WRAPPERS = ("coroutine_wrapper", "async_generator_asend", "async_generator_athrow", "anext_awaitable")


class Scope(abc.ABC):
    """Where the names in a piece of code are looked up."""

    __slots__ = ()

    @abc.abstractmethod
    def variable(self, name: str) -> Value | None:
        """One of the frame's own variables, unless it is unbound."""

    @abc.abstractmethod
    def global_(self, name: str) -> Value | None:
        """A global, or else a builtin."""


class Routine(Protocol):
    """A code object."""

    address: int
    name: str  # The qualified one.
    filename: str
    is_function: bool  # It is neither a module's code nor a class body.

    @property
    def blocks(self) -> Blocks: ...

    def nested(self) -> list[Routine]:
        """The code of the functions, lambdas and classes that it defines."""


class Frame(Scope):
    __slots__ = ()
    routine: Routine
    offset: int
    readable = True
    can_tear = False  # Whether a struct may change in the middle of being copied.
    has_unread_callees = False  # It is a coroutine's, and those that it awaits came and went too quickly.

    @property
    def point(self) -> Point:
        return self.routine.blocks.at(self.offset)

    @property
    def location(self) -> SourceLocation:
        return self.point.location

    @abc.abstractmethod
    def names(self) -> list[str]:
        """Those of the bound variables, in the order of `get_locals`."""

    @abc.abstractmethod
    def globals(self) -> Value | None:
        """The dict itself."""

    @abc.abstractmethod
    def entry(self, index: int) -> Value | int | None:
        """An entry of the value stack: an object, a bare number that the interpreter keeps there, or NULL."""

    @abc.abstractmethod
    def manager(self, block: WithBlock) -> Value | None:
        """The object that a `with` statement entered, if that can be told."""

    def entries(self, span: slice) -> list[Value | int | None]:
        return [self.entry(index) for index in range(span.start, span.stop)]

    def module(self) -> str:
        """The name of the module that the code runs in, or "" if it has none."""
        name = self.global_("__name__")
        return name.as_a(str) if name and name.cls.key == "str" else ""

    def runs(self, module: str, name: str) -> bool:
        """Whether the frame is that of the module's function with that qualified name."""
        return self.routine.name == name and self.module() == module

    def paths_on_line(self) -> list[Expression]:
        """The variables and attributes that the current line names, such as `self.total`."""
        return self.routine.blocks.uses.paths_on(self.location._shown_lines())

    def needed(self, name: str) -> Value:
        """A variable that has to be bound."""
        if (found := self.variable(name)) is None:
            raise Unreadable(f"{name} is unbound")
        return found

    def withs(self) -> Sequence[WithBlock]:
        return self.point.withs

    def loops(self) -> Sequence[ForBlock]:
        return self.point.loops

    def is_unmoved(self) -> bool:
        """False if the frame is known to have left the instruction that it was at."""
        return True

    def is_fetching(self, loop: ForBlock) -> bool:
        """Whether the frame is now asking that loop's iterator for an item."""
        return self.point.fetching == loop

    def confirmed(self, read: Callable[[], T], block: WithBlock | ForBlock | None = None) -> T:
        """The result of `read`, once it is sure that the frame held, all at once, what `read` looked at.

        If a block is given, the frame must have been inside it. Otherwise this raises `Unreadable`.
        """
        return read()


def never() -> bool:
    """Says that a stack has not run, or not moved, where it can't have."""
    return False


def has_changed(activity: Callable[[], Hashable], before: Hashable) -> bool:
    """Says whether a thread has run, from the system's account of it. That is None while it runs."""
    return before is None or activity() != before


@dataclass(slots=True, eq=False, repr=False)
class Thread:
    ident: int
    frames: list[Frame]  # Outermost first.
    modules: Value | None  # The `sys.modules` of its interpreter.
    native_id: int | None = None
    interpreter: int = 0
    holds_gil: bool | None = None
    is_main: bool = False  # It is the one that runs signal handlers.
    is_reporting: bool = False  # It is the very thread that is making the report.
    is_interrupted: bool = False  # It is running code of frametools' own, which its frames leave out.
    gil: range = range(0)  # The addresses of its interpreter's GIL.
    # Whether the thread has run since it was listed, and whether that changed anything that was read.
    has_run: Callable[[], bool] = never
    has_moved: Callable[[], bool] = never
    activity: Hashable = None  # It is equal in two listings only if the thread has not run between them.


class OpenFile(NamedTuple):
    position: int
    size: int | None  # None unless it is a regular file.


def is_installed(filename: str) -> bool:
    return f"{os.sep}site-packages{os.sep}" in filename or f"{os.sep}dist-packages{os.sep}" in filename


def is_standard(filename: str, standard_library: str) -> bool:
    """Whether the file is part of the standard library that is in that folder."""
    is_below = bool(standard_library) and filename.startswith(standard_library + os.sep)
    return filename.startswith("<frozen ") or (is_below and not is_installed(filename))


class Program(abc.ABC):
    """One look at a whole program."""

    pid: int
    python: str
    standard_library: str
    can_move = True  # A core file can't.

    @property
    def is_still(self) -> bool:
        """Whether all that is being read now is known to be of one moment."""
        return False

    @abc.abstractmethod
    def threads(self) -> list[Thread]: ...

    @abc.abstractmethod
    def asyncio_tasks(self) -> Iterable[Value]:
        """The unfinished tasks of every event loop."""

    @abc.abstractmethod
    def greenlets(self) -> Iterable[tuple[Value, list[Frame]]]:
        """Each suspended greenlet, with its frames."""

    @abc.abstractmethod
    def running_greenlet(self, other: Value) -> Value | None:
        """The one that is running in the thread of a suspended greenlet, which isn't that thread's first."""

    @abc.abstractmethod
    def instances(self, cls: Value) -> Iterable[Value]:
        """Those of the class and its subclasses. This searches the heap."""

    @abc.abstractmethod
    def other_tasks(self, known: Container[int]) -> Iterable[Value]:
        """The asyncio tasks that still exist, finished or not, except for those at the known addresses."""

    @abc.abstractmethod
    def frame_of(self, generator: Value) -> Frame | None:
        """The frame of a generator or coroutine that has not finished."""

    @abc.abstractmethod
    def awaits(self, coroutine: Value) -> list[Frame]:
        """The frames of a coroutine and of those that it awaits, or if it is running, that it has called."""

    @abc.abstractmethod
    def routine_of(self, function: Value) -> Routine:
        """It may also be given the code object itself."""

    @abc.abstractmethod
    def source(self, filename: str) -> Sequence[str]:
        """The lines that the file has now, or none."""

    @abc.abstractmethod
    def open_file(self, descriptor: int) -> OpenFile: ...

    @abc.abstractmethod
    def module_tables(self) -> list[Value]:
        """The `sys.modules` of each interpreter."""

    @abc.abstractmethod
    def signal_handlers(self) -> dict[int, Value]:
        """By signal, what `signal.getsignal` would give."""

    @abc.abstractmethod
    def first_environment(self) -> bytes:
        """The `NAME=value` entries that the process started with, with a NUL after each, or none."""

    def confirmed(self, read: Callable[[], T]) -> T:
        """As `Frame.confirmed`, for what belongs to no frame."""
        return read()

    def each_confirmed(
        self, read: Callable[[Item], T], items: Iterable[Item]
    ) -> Iterator[tuple[Item, T | None]]:
        """Each item with the confirmed result of `read`, or None. For many items it may be far quicker."""
        return ((each, attempt(self.confirmed, partial(read, each))) for each in items)

    def read_together(self, read: Callable[[Item], T], items: Sequence[Item]) -> dict[int, T]:
        """By an item's index, the results of `read` that can be confirmed at once, if that is any quicker."""
        return {}

    def steadily(self, read: Callable[[], T]) -> T:
        """The result of `read`, which looks at the whole program. It may be called twice."""
        return read()

    def is_standard(self, filename: str) -> bool:
        return is_standard(filename, self.standard_library)

    def notes(self) -> list[str]:
        """What a reader should know about how the report was made."""
        return []
