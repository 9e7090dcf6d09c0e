"""Records the calls that a function makes, with their arguments."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType, MethodDescriptorType, MethodType, WrapperDescriptorType
from typing import Any

from frametools.bytecode.call_sites import call_sites
from frametools.bytecode.code import nested_code
from frametools.frames.classes import special_method
from frametools.frames.targets import PROBLEM, require_layout
from frametools.location import SourceLocation
from frametools.native.slots import EMPTY
from frametools.native.slots.hooks import before_instructions

if not PROBLEM:
    from frametools.native.slots.reader import Reading

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>")  # on 3.11, each runs in a frame of its own
_REITERABLE = (tuple, list, str, bytes, range, dict, set, frozenset, deque)
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))


@dataclass(frozen=True, slots=True)
class Call:
    """One call. `args` is None for `f(*items)` if only consuming `items` would tell what they are."""

    callee: Any
    args: tuple[Any, ...] | None
    kwargs: dict[str, Any]
    location: SourceLocation


def watch_calls(fn: Callable[..., Any]) -> AbstractContextManager[list[Call]]:
    """Within the block, appends to a list each call that `fn`'s own code makes, calls into C included."""
    function = fn.__func__ if isinstance(fn, MethodType) else fn
    if not isinstance(function, FunctionType):
        raise TypeError(f"watch_calls needs a Python function or method, not {type(fn).__name__}")
    require_layout()
    return _watch(function)


@contextmanager
def _watch(function: FunctionType) -> Iterator[list[Call]]:
    calls: list[Call] = []
    own_code = function.__code__

    def record(frame: FrameType, offset: int) -> None:
        site = call_sites(frame.f_code)[offset]
        reading = Reading(frame, own=True)
        reading.read_paused(offset, site.depth)
        callee, receiver, args, kwargs = site.operands(reading.values[reading.table.count :], EMPTY)
        while reading.code is not own_code and (caller := reading.target.f_back) is not None:
            reading = Reading(caller, own=True)
            reading.read_slots(0, 0)
        # Several closures can share one code object, so the function itself is compared.
        if reading.function is function and not _is_comprehension(callee):
            callee = _bind(callee, *receiver) if receiver else callee
            calls.append(Call(callee, _spread(args), kwargs, site.location))

    with before_instructions({id(code): (code, call_sites(code)) for code in _codes(own_code)}, record):
        yield calls


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in nested_code(code):
        if inner.co_name in _COMPREHENSIONS:
            yield from _codes(inner)


def _is_comprehension(callee: object) -> bool:
    return type(callee) is FunctionType and callee.__code__.co_name in _COMPREHENSIONS


def _bind(function: Any, receiver: object) -> Any:
    """The method that attribute access would have given."""
    if receiver is None:  # `__get__` would take None to mean that there is no instance
        return getattr(None, function.__name__)
    if type(function) is MethodDescriptorType or type(function) is WrapperDescriptorType:
        return function.__get__(receiver, type(receiver))  # without the class, some C methods crash
    return MethodType(function, receiver)


def _spread(args: Any) -> tuple[Any, ...] | None:
    """The items after a `*`, if reading them has no effect."""
    iterate = special_method(args, "__iter__")
    for base in (*_REITERABLE, *_VIEWS):
        if iterate is vars(base)["__iter__"] and issubclass(type(args), base):
            return tuple(vars(base)["__iter__"](args))
    return None
