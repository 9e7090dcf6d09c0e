"""Python that is compiled in the place of some builtins, so that a generator can be inlined into them.

It is inlined as the user's code is. So if a guard fails half way, real bytecode finishes these very
functions. They delete an item where the builtin would drop it, as it may have a finalizer.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from frametools.guards.writer import GENUINE_BUILTINS
from frametools.native.layouts.objects import COMPENSATES_INTEGERS, COMPENSATES_SUMS

# The functions below have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

# By an operator's symbol, the names of its method and of the reflected one. `+=` and the like aren't here.
BINARY_METHODS = {"<": ("lt", "gt"), ">": ("gt", "lt"), "<=": ("le", "ge"), ">=": ("ge", "le")}
BINARY_METHODS |= {"==": ("eq", "eq"), "!=": ("ne", "ne")}
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor"
for _symbol, _name in zip(
    ["+", "-", "*", "/", "//", "%", "**", "@", "<<", ">>", "&", "|", "^"], _ARITHMETIC.split(), strict=True
):
    BINARY_METHODS[_symbol] = _name, f"r{_name}"
_WORDS = range(-(1 << 63), 1 << 63)


def let_python_run() -> object:
    """Entering it runs handlers and other threads.

    In 3.11, making a set starts a collection if one is due.
    """
    return {None}


def leave_block(leave: Any, error: BaseException) -> bool:
    """Calls a bound `__exit__`. This isn't inlined."""
    return True if leave(type(error), error, error.__traceback__) else False  # noqa: SIM210


def any_of(items: Iterator[Any]) -> bool:
    for item in items:
        if item:
            del item
            return True
        del item
    return False


def all_of(items: Iterator[Any]) -> bool:
    for item in items:
        if not item:
            del item
            return False
        del item
    return True


def next_of(items: Iterator[Any], *default: Any) -> Any:
    for item in items:
        return item
    return default[0] if default else of_nothing(next)


def list_of(items: Iterator[Any]) -> list[Any]:
    found = []
    for item in items:
        found.append(item)
    return found


def tuple_of(items: Iterator[Any]) -> tuple[Any, ...]:
    return tuple(list_of(items))


def joined_by(separator: str, items: Iterator[str]) -> str:
    return str.join(separator, list_of(items))


def set_of(items: Iterator[Any]) -> set[Any]:
    found = set()
    for item in items:
        found.add(item)
        del item
    return found


def extended(found: list[Any], items: Iterator[Any]) -> None:
    for item in items:
        found.append(item)


def least_of(items: Iterable[Any], key: Any, *default: Any) -> Any:
    has_any = False
    for item in items:
        rank = item if key is None else key(item)
        if not has_any or rank < lowest:  # type: ignore[has-type] # noqa: F821
            lowest, best, has_any = rank, item, True  # noqa: F841
        del item, rank
    return best if has_any else default[0] if default else of_nothing(min)


def greatest_of(items: Iterable[Any], key: Any, *default: Any) -> Any:
    has_any = False
    for item in items:
        rank = item if key is None else key(item)
        if not has_any or rank > highest:  # type: ignore[has-type] # noqa: F821
            highest, best, has_any = rank, item, True  # noqa: F841
        del item, rank
    return best if has_any else default[0] if default else of_nothing(max)


def of_nothing(builtin: Any) -> Any:
    """Lets the builtin raise its own error. This is never machine code."""
    return builtin(iter(()))


def truth_of_object(item: Any) -> bool:
    return True if item else False  # noqa: SIM210


def sum_of(items: Iterator[Any], total: Any = 0) -> Any:
    """It adds as `sum` does, which from 3.12 keeps what adding floats has lost, and adds that last."""
    lost = 0.0
    for given in items:
        item = addend(total, given)
        if item is None:
            return rest_of_sum(total, lost, given, items)
        if COMPENSATES_SUMS and type(total) is float and (COMPENSATES_INTEGERS or type(item) is float):
            item = float(item)
            rounded = total + item
            lost += total - rounded + item if abs(total) >= abs(item) else item - rounded + total
            total = rounded
        else:
            total += item
    return total + lost if type(total) is float and lost and math.isfinite(lost) else total


def addend(total: Any, item: Any) -> Any:
    """The item as a plain number if `sum` would add it in one of its own loops, or else None."""
    if type(item) is float:
        return item
    if type(total) is float and issubclass(type(item), int):
        number = int.__int__(item)
        return number if COMPENSATES_INTEGERS or number in _WORDS else None
    return item if type(item) in (int, bool) and item in _WORDS and total + item in _WORDS else None


def rest_of_sum(total: Any, lost: float, item: Any, items: Iterator[Any]) -> Any:
    if type(total) is int:
        return sum(itertools.chain([item], items), total)
    total = (total + lost if lost and math.isfinite(lost) else total) + item
    if type(total) is complex:
        return sum(items, total)
    for item in items:
        total = total + item
    return total
