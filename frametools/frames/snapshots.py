"""Where a frame is, and what it holds."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple

from frametools.bytecode.blocks import ForBlock, blocks_of
from frametools.frames import progress
from frametools.frames.classes import is_a, special_method
from frametools.frames.targets import PROBLEM, require_layout, resolve
from frametools.frames.values import Value
from frametools.frames.values.live import Live, LiveClasses
from frametools.frames.variables import visible_cells, visible_variables
from frametools.frames.views import Scope
from frametools.location import SourceLocation
from frametools.native.layouts import internals
from frametools.native.slots import EMPTY, NULL, RUNNING, SUSPENDED

if TYPE_CHECKING:
    from frametools.frames.targets import Target

if not PROBLEM:
    from frametools.native.slots.reader import Reading

    internals.prepare()  # It imports modules, which is not safe to leave until a program is stuck.

__all__ = ["NULL", "ActiveContext", "ActiveLoop", "Snapshot", "snapshot"]

_record = tuple.__new__  # makes a named tuple in half the time that calling its class takes


class ActiveContext(NamedTuple):
    """A `with` block that has been entered and has not begun to exit. `manager` is None if unknown."""

    manager: Any
    is_async: bool
    location: SourceLocation


class ActiveLoop(NamedTuple):
    """A `for` loop under way. `position` counts the items handed out. What cannot be known is None."""

    position: int | None
    total: int | None
    location: SourceLocation
    remaining: int | None = None


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Snapshot:
    """One frame at one moment. It holds the values, and not the frame."""

    code: CodeType
    function: FunctionType | None
    location: SourceLocation
    locals: dict[str, Any] = field(default_factory=dict)
    cells: dict[str, CellType] = field(default_factory=dict)
    stack: tuple[Any, ...] = ()
    contexts: tuple[ActiveContext, ...] = ()
    loops: tuple[ActiveLoop, ...] = ()
    readable: bool = True
    offset: int = 0  # Of the current instruction in the bytecode.

    def __repr__(self) -> str:
        return f"<Snapshot of {self.code.co_qualname} at {self.location.filename}:{self.location.lineno}>"


class LiveScope(Scope):
    def __init__(self, function: Any, variables: dict[str, Any], classes: LiveClasses) -> None:
        self._function, self._variables, self._classes = function, variables, classes

    def variable(self, name: str) -> Value | None:
        return Live(self._variables[name], self._classes) if name in self._variables else None

    def global_(self, name: str) -> Value | None:
        if not self._function:
            return None
        for scope in (self._function.__globals__, self._function.__builtins__):
            if is_a(scope, dict) and (found := dict.get(scope, name, EMPTY)) is not EMPTY:
                return Live(found, self._classes)
        return None


def snapshot(target: Target = None) -> Snapshot:
    """The state of a frame, generator, coroutine or async generator, or of a traceback's frame.

    None means the caller.
    """
    owner = resolve(target)
    require_layout()
    return take(Reading(owner), target if type(target) is TracebackType else None)[0]


def take(reading: Reading, traceback: TracebackType | None = None) -> tuple[Snapshot, object]:
    """A snapshot, and what the frame is awaiting, if anything."""
    code = reading.code
    blocks = blocks_of(code)
    reading.read_all(blocks.live, blocks.cleanups)
    point = blocks.at(reading.offset)
    if not reading.has_top and point.loops and _lacks_a_safe_iterator(reading, point.loops[-1]):
        reading.read_all(blocks.live, blocks.cleanups, trusted_loop=reading.offset)
        point = blocks.at(reading.offset)
    location = point.location if traceback is None else raised_at(code, traceback)
    function = None if reading.function is EMPTY else reading.function
    variables, cells = visible_variables(reading), visible_cells(reading)
    if reading.state is not RUNNING and reading.state is not SUSPENDED:
        return Snapshot(code, function, location, variables, cells, offset=reading.offset), None
    stack = tuple([NULL if entry is EMPTY else entry for entry in reading.values[reading.table.count :]])
    # An exception pops blocks while the frame still seems to be inside them. A recorded top shows which
    # remain.
    depth = len(stack) if reading.has_top else code.co_stacksize
    contexts: tuple[ActiveContext, ...] = ()
    for held in point.withs:
        if held.entries.start < depth:
            manager = _manager(stack[held.entries], held.is_async)
            contexts += (_record(ActiveContext, (manager, held.is_async, held.location)),)
    loops: tuple[ActiveLoop, ...] = ()
    for block in point.loops:
        if block.entries.start < depth:
            classes = LiveClasses()
            scope = LiveScope(function, variables, classes)
            clues = progress.Clues(block.expression, scope, fetching=block is point.fetching)
            loops += (_loop(block, stack[block.entries], clues, classes),)
    awaited = stack[point.awaited] if point.awaited is not None and point.awaited < len(stack) else None
    taken = Snapshot(code, function, location, variables, cells, stack, contexts, loops, True, reading.offset)
    return taken, awaited


def _lacks_a_safe_iterator(reading: Reading, loop: ForBlock) -> bool:
    """Whether the reader left out the loop's iterator, although that iterator is safe to read.

    An iterator that is fetching an item is left out, because the loop may be freeing it. `enumerate` and
    `zip` free their own memory last, so their reference count shows whether they are alive. They are also the
    only iterators that know their progress at such a moment.
    """
    if reading.state is not RUNNING or len(reading.values) != reading.table.count + loop.entries.start:
        return False
    clues = progress.Clues(
        loop.expression, LiveScope(reading.function, visible_variables(reading), LiveClasses())
    )
    return bool(clues.arguments("enumerate") or clues.arguments("zip"))


def raised_at(code: CodeType, traceback: TracebackType) -> SourceLocation:
    """Where a traceback entry points.

    Extension modules and template engines make up entries whose line is not that of their instruction. The
    line is what counts then.
    """
    location = blocks_of(code).at(traceback.tb_lasti).location
    line = traceback.tb_lineno
    is_made_up = line and line > 0 and line != location.lineno
    return SourceLocation(code.co_filename, line) if is_made_up else location


def _loop(
    block: ForBlock, entries: tuple[Any, ...], clues: progress.Clues, classes: LiveClasses
) -> ActiveLoop:
    if len(entries) != block.entries.stop - block.entries.start:
        return ActiveLoop(None, None, block.location)
    if len(entries) == 2 and type(entries[1]) is int:
        found = progress.of_index(Live(entries[0], classes), entries[1])
    else:
        found = progress.of_iterator(Live(entries[0], classes), clues)
    return _record(ActiveLoop, (found.position, found.total, block.location, found.remaining))


def _manager(entries: tuple[Any, ...], is_async: bool) -> object:
    """The object that a `with` block's exit method was looked up on."""
    if not entries:
        return None
    exit_method, name = entries[0], "__aexit__" if is_async else "__exit__"
    if len(entries) == 2 and entries[1] is not NULL:
        return entries[1] if special_method(entries[1], name) is exit_method else None
    # A class method, or another object's method stored on the class, is bound to something else.
    if type(exit_method) is MethodType:
        manager = exit_method.__self__
        return manager if special_method(manager, name) is exit_method.__func__ else None
    if issubclass(type(exit_method), BuiltinMethodType):
        return exit_method.__self__ if special_method(exit_method.__self__, name) is not None else None
    return None
