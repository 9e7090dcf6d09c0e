"""Finishes the calls that were under way when machine code was left.

A caller's real bytecode starts again at the instruction that made the call, with a *stand-in* for its
operands. Whichever of the stand-in's methods CPython then calls runs the rest of the callee. So the result,
or the exception, goes where it would have gone. The file's name hides these frames, as the driver's does.
"""

from __future__ import annotations

import array
import collections
import operator
import os
from collections.abc import Callable
from typing import Any

from frametools.bytecode.transfers import by_subscript, uninterrupted
from frametools.guards.values import message_name
from frametools.guards.writer import GENUINE_BUILTINS
from frametools.specialiser import prelude
from frametools.specialiser.assumptions import ABSENT, found_in
from frametools.specialiser.prelude import BINARY_METHODS
from frametools.specialiser.state import CallEnding

# The functions below have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_REPEATED = (list, tuple, str, bytes, bytearray, collections.deque, array.array)


class StandIn(list[Any]):
    """Its items are what `_finish` needs. It gives them up, so that it keeps nothing alive."""

    __slots__ = ()


class _ForWith(StandIn):
    __slots__ = ()
    __exit__ = property(lambda self: list.__getitem__(self, 0)[2][0])


@uninterrupted
def _finish(stand_in: StandIn, /, *args: Any, **kwargs: Any) -> Any:
    del args, kwargs
    run, ending, items = _TAKE[stand_in]
    return _ENDINGS[ending](run(), *items)


_TAKE = by_subscript(list.pop)
_NAMES = [
    "call",
    "getattribute",
    "setattr",
    "getitem",
    "setitem",
    "delitem",
    "contains",
    "neg",
    "pos",
    "invert",
    "enter",
]
_NAMES += [prefix + name for name, _ in BINARY_METHODS.values() for prefix in ("", "i")]
for _name in _NAMES:
    setattr(StandIn, f"__{_name}__", _finish)
StandIn.__bool__ = uninterrupted(lambda self: not not _finish(self))  # type: ignore[attr-defined] # noqa: SIM208


def stand_in_for(run: Callable[[], Any], ending: CallEnding, items: list[Any]) -> StandIn:
    return (_ForWith if ending is CallEnding.ENTER else StandIn)([(run, ending, items)])


@uninterrupted
def as_a_builtin(run: Callable[[], Any]) -> Any:
    """Finishes a call of the prelude. A builtin has no frame, so a traceback mustn't keep its arguments."""
    try:
        return run()
    except BaseException as error:
        link = error.__traceback__
        while link is not None and (path := link.tb_frame.f_code.co_filename).startswith(_PACKAGE):
            if path == prelude.__file__:
                link.tb_frame.clear()
            link = link.tb_next
        del link
        raise


class _Answering:
    """Lets CPython check a method's result, and complain in its own words."""

    def __init__(self, answer: Any) -> None:
        self.answer = answer

    def __bool__(self) -> Any:
        return self.answer

    def __len__(self) -> Any:
        return self.answer


def _constructed(result: Any, instance: Any) -> Any:
    if result is not None:
        raise TypeError(f"__init__() should return None, not '{type(result).__name__}'")
    return instance


def _blank_for(value: Any) -> Any:
    return type(message_name(type(value)), (), {})()


def _ask(one: Any, name: str, other: Any) -> Any:
    found = found_in(type(one), f"__{name}__")
    repeats = name == "rmul" and getattr(found, "__objclass__", None) in _REPEATED
    if repeats and not hasattr(type(other), "__index__"):  # The operator complains in other words.
        return _blank_for(other) * one
    if found is ABSENT:
        return NotImplemented
    if one is None:  # `__get__` would take it for no instance, and bind nothing.
        return found(one, other)
    bind = found_in(type(found), "__get__")
    return (found if bind is ABSENT else bind(found, one, type(one)))(other)


def _operated(result: Any, left: Any, right: Any, symbol: str, tried: str) -> Any:
    """If the first method has declined, this tries those that CPython would go on to."""
    own, reflected = BINARY_METHODS[symbol if symbol in BINARY_METHODS else symbol[:-1]]
    attempts = [(left, own, right)] if tried == "own in place" else []
    if tried != "reflected" and (type(left) is not type(right) or not reflected.startswith("r")):
        is_first = (
            attempts
            and issubclass(type(right), type(left))
            and getattr(type(right), f"__{reflected}__", None)
            is not getattr(type(left), f"__{reflected}__", None)
        )
        attempts.insert(0 if is_first else len(attempts), (right, reflected, left))
    for attempt in attempts:
        result = _ask(*attempt) if result is NotImplemented else result
    if result is not NotImplemented:
        return result
    if symbol in ("==", "!="):
        return (left is right) == (symbol == "==")
    blanks = map(_blank_for, (left, right))
    return getattr(operator, f"__{'' if symbol in BINARY_METHODS else 'i'}{own}__")(*blanks)


def _cached(result: Any, results: dict[Any, Any], key: Any) -> Any:
    results[key] = result
    return result


def _as_it_is(result: Any, *items: Any) -> Any:
    return result


_ENDINGS: dict[CallEnding, Callable[..., Any]] = dict.fromkeys(CallEnding, uninterrupted(_as_it_is)) | {
    CallEnding.TRUTH: lambda result: bool(_Answering(result)),
    CallEnding.LENGTH: lambda result: len(_Answering(result)),
    CallEnding.CONSTRUCT: _constructed,
    CallEnding.OPERATOR: _operated,
    CallEnding.NEGATED: lambda result, *items: _operated(
        result if result is NotImplemented else not result, *items
    ),
    CallEnding.CACHED: _cached,
}
