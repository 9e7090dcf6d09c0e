"""How a state is handed on without giving a signal handler the chance to lose it.

CPython runs handlers, and switches threads, at three points: on entering a function, after calling C code,
and at a jump backwards.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from frametools.bytecode import dialect
from frametools.bytecode.assembly import Assembler
from frametools.bytecode.lowering import lower

F = TypeVar("F", bound=Callable[..., Any])
# With this argument RESUME looks for no signal. The compiler writes it after a `yield from`.
WITHOUT_A_PAUSE = 2

EMPTY = object()  # A state has this for a slot that might have been bound, and turned out not to be.


class Transfer(list[Any]):
    """`[where, state]`. `-transfer` takes the state out, and so hands over the only reference to its values.

    It is an operator and not a method because the interpreter runs signal handlers after each call. If one
    raised just there, the state would be lost.
    """

    __slots__ = ()
    __neg__ = list.pop


def by_subscript(function: Callable[[Any], Any]) -> Any:
    """Subscripting this calls a builtin or a class. Unlike a call, that lets no signal handler run."""
    return type("BySubscript", (), {"__slots__": (), "__getitem__": staticmethod(function)})()


MAKE_TRANSFER = by_subscript(Transfer)


def uninterrupted(function: F) -> F:
    """Keeps handlers from running where the function's own `try` wouldn't cover them.

    That is on entry, and in the gaps that some compilers leave in a `try`, which the lowering closes.
    """
    if not dialect.SUPPORTED:
        return function
    out = Assembler(function.__code__)
    for instruction in lower(function.__code__).instructions.values():
        out.position, out.catch = instruction.position, instruction.handler
        out.label(instruction.offset)
        for name, arg in instruction.raw:
            out.emit(name, WITHOUT_A_PAUSE if name == "RESUME" else arg, instruction.target)
    function.__code__ = out.finish()
    return function
