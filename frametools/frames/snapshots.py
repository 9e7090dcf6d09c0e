"""Where a frame is, and what it holds."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, TracebackType
from typing import TYPE_CHECKING, Any

from frametools.bytecode.blocks import ForBlock, Point, blocks_of
from frametools.bytecode.origins import Origin
from frametools.frames import progress
from frametools.frames.classes import special_method
from frametools.frames.targets import PROBLEM, require_layout, resolve
from frametools.frames.variables import visible_cells, visible_variables
from frametools.location import SourceLocation
from frametools.native.states import NULL, RUNNING, SUSPENDED

if TYPE_CHECKING:
    from frametools.frames.targets import Target

if not PROBLEM:
    from frametools.native.reader import Reading

__all__ = ["NULL", "Context", "Loop", "Snapshot", "snapshot"]


@dataclass(frozen=True, slots=True)
class Context:
    """A `with` block that has been entered and has not begun to exit. `manager` is None if unknown."""

    manager: Any
    is_async: bool
    location: SourceLocation


@dataclass(frozen=True, slots=True)
class Loop:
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
    contexts: tuple[Context, ...] = ()
    loops: tuple[Loop, ...] = ()
    readable: bool = True

    def __repr__(self) -> str:
        return f"<Snapshot of {self.code.co_qualname} at {self.location.filename}:{self.location.lineno}>"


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
    reading.read_all(blocks.live, blocks.reraises)
    point = blocks.at(reading.offset)
    location = point.location if traceback is None else raised_at(code, traceback)
    function = None if reading.function is NULL else reading.function
    variables, cells = visible_variables(reading), visible_cells(reading)
    if reading.state is not RUNNING and reading.state is not SUSPENDED:
        return Snapshot(code, function, location, variables, cells), None
    stack = tuple(reading.values[reading.table.count :])
    lookup = partial(_variable, reading.function, variables)
    contexts = [Context(_manager(*stack[w.entries]), w.is_async, w.location) for w in point.withs]
    loops = [_loop(block, stack[block.entries], lookup) for block in point.loops]
    taken = Snapshot(code, function, location, variables, cells, stack, tuple(contexts), tuple(loops))
    return taken, _awaited(point, stack)


def raised_at(code: CodeType, traceback: TracebackType) -> SourceLocation:
    """Extension modules and template engines make up tracebacks whose line is not their instruction's."""
    location = blocks_of(code).at(traceback.tb_lasti).location
    line = traceback.tb_lineno
    return (
        location
        if not line or line < 0 or line == location.lineno
        else SourceLocation(code.co_filename, line)
    )


def _awaited(point: Point, stack: tuple[Any, ...]) -> object:
    return stack[point.awaited] if point.awaited is not None and point.awaited < len(stack) else None


def _loop(block: ForBlock, entries: tuple[Any, ...], lookup: progress.Lookup) -> Loop:
    if len(entries) != block.entries.stop - block.entries.start:
        return Loop(None, None, block.location)
    if len(entries) == 2 and type(entries[1]) is int:
        position, total, remaining = progress.of_index(*entries)
    else:
        position, total, remaining = progress.of_iterator(entries[0], block.origin, lookup)
    return Loop(position, total, block.location, remaining)


def _variable(function: Any, variables: dict[str, Any], origin: Origin) -> object:
    scopes = [] if origin.kind == "global" else [variables]
    if origin.kind in ("name", "global"):
        scopes += [function.__globals__, function.__builtins__]
    for scope in scopes:
        if issubclass(type(scope), dict) and (value := dict.get(scope, origin.value, NULL)) is not NULL:
            return value
    return None


def _manager(exit_method: Any = NULL, receiver: object = NULL) -> object:
    """The object that a `with` block's exit method was looked up on."""
    if receiver is not NULL:
        return receiver
    # A class method, or another object's method stored on the class, is bound to something else.
    if type(exit_method) is MethodType:
        manager = exit_method.__self__
        exits = (special_method(manager, "__exit__"), special_method(manager, "__aexit__"))
        return manager if exits[0] is exit_method.__func__ or exits[1] is exit_method.__func__ else None
    if issubclass(type(exit_method), BuiltinMethodType):
        return exit_method.__self__ if special_method(exit_method.__self__, "__exit__") is not None else None
    return None
