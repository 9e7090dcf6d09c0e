"""The pure operations: their types, and what can be worked out about their results in advance.

Floating-point operations are never folded here, and the only ones are those whose result IEEE 754 fixes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from frametools.machine.ir.model import BOOL, FALSE, TRUE, Constant, Type, Value, constant, known

Bounds = tuple[int, int]

INTEGER = frozenset(["add", "sub", "mul", "sdiv", "udiv", "srem", "urem", "smin", "smax", "umin", "umax"])
INTEGER |= {"and", "or", "xor", "shl", "lshr", "ashr", "leading_zeros"}
FLOAT = dict.fromkeys(["fadd", "fsub", "fmul", "fdiv", "copysign"], 2) | {"fma": 3}  # and how many operands
FLOAT |= dict.fromkeys(["fneg", "fabs", "sqrt", "floor", "ceil", "ftrunc", "rint"], 1)
INTEGER_TESTS = frozenset(["eq", "ne", "slt", "sle", "ult", "ule"])
FLOAT_TESTS = frozenset(["oeq", "une", "olt", "ole", "uno"])
OVERFLOWS = frozenset(f"{sign}{name}_overflows" for sign in "su" for name in ("add", "sub", "mul"))
CONVERSIONS = frozenset(
    ["zext", "sext", "trunc", "sitofp", "uitofp", "fptosi", "fptoui", "fpext", "fptrunc", "bitcast"]
)
TESTS = INTEGER_TESTS | FLOAT_TESTS | OVERFLOWS
PURE = INTEGER | FLOAT.keys() | TESTS | CONVERSIONS | {"select"}

_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_ON_CONSTANTS = _ARITHMETIC | {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
# Their results are least and greatest where their operands are.
_MONOTONIC: dict[str, Callable[[Any, Any], int]] = {**_ARITHMETIC, "smin": min, "smax": max}
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "or": 0, "xor": 0, "sdiv": 1, "udiv": 1, "shl": 0, "ashr": 0}
_COMMUTATIVE = frozenset(["add", "mul", "and", "or", "xor", "eq", "ne", "smin", "smax"])


def in_standard_order(name: str, args: tuple[Value, ...]) -> tuple[Value, ...]:
    """Puts a constant last, so that equal operations look equal."""
    return args[::-1] if name in _COMMUTATIVE and isinstance(args[0], Constant) else args


def simplified(name: str, args: tuple[Value, ...], kind: Type) -> Value | None:
    """A value at hand that equals the operation's result, if there is one."""
    first, last = args[0], args[-1]
    if name == "select":
        if first == TRUE or args[1] == last:
            return args[1]
        return last if first == FALSE else None
    if isinstance(first, Constant) and name in ("zext", "sext", "trunc"):
        return constant(first.value % (1 << first.type.bits) if name == "zext" else first.value, kind)
    if name in INTEGER_TESTS or name in OVERFLOWS:
        truth = _truth(name, first, last)
        return None if truth is None else constant(truth, BOOL)
    if name not in INTEGER:
        return None
    if isinstance(first, Constant) and isinstance(last, Constant) and name in _ON_CONSTANTS:
        return constant(_ON_CONSTANTS[name](first.value, last.value), kind)
    if (name in _NEUTRAL and known(last) == _NEUTRAL[name]) or (name == "and" and last == TRUE):
        return first
    if (name in ("mul", "and") and known(last) == 0) or (name == "or" and last == TRUE):
        return last
    if name == "sub" and first is last:
        return constant(0, kind)
    if name in ("smin", "smax"):
        for small, large in (first, last), (last, first):
            if _truth("sle", small, large):
                return small if name == "smin" else large
    return None


def bounds_of(name: str, args: tuple[Value, ...], kind: Type) -> Bounds:
    least, greatest = kind.limits
    exact = None if kind.is_float or kind is BOOL else _exact_bounds(name, args)
    return exact if exact and least <= exact[0] and exact[1] <= greatest else (least, greatest)


def cannot_wrap(name: str, args: tuple[Value, ...]) -> bool:
    return _truth(f"s{name}_overflows", *args) is False


def _exact_bounds(name: str, args: tuple[Value, ...]) -> Bounds | None:
    """The bounds that the result would have if it couldn't wrap round."""
    (a, b), (c, d) = args[0].bounds, args[-1].bounds
    if name in _MONOTONIC:
        corners = [_MONOTONIC[name](x, y) for x in (a, b) for y in (c, d)]
        return min(corners), max(corners)
    if name == "select":
        return min(args[1].bounds[0], c), max(args[1].bounds[1], d)
    if name == "sext" or name == "trunc":
        return a, b
    if name == "zext":
        return (a, b) if a >= 0 else (0, (1 << args[0].type.bits) - 1)
    if name == "and" and max(a, c) >= 0:
        return 0, min(high for low, high in ((a, b), (c, d)) if low >= 0)
    if name in ("or", "xor") and min(a, c) >= 0:
        return 0, (1 << max(b, d).bit_length()) - 1
    if name in ("sdiv", "udiv") and a >= 0 and c > 0:
        return a // d, b // c
    if name == "ashr" and 0 <= c == d < args[0].type.bits:
        return a >> c, b >> c
    if name in ("srem", "urem") and a >= 0 and c > 0:
        return 0, d - 1
    return None


def _truth(name: str, left: Value, right: Value) -> bool | None:
    """The outcome of a test, if the bounds decide it."""
    (a, b), (c, d) = left.bounds, right.bounds
    if name in OVERFLOWS:
        plain_name = name[1:].removesuffix("_overflows")
        exact, (least, greatest) = _exact_bounds(plain_name, (left, right)), left.type.limits
        if name[0] == "u":
            least = 0
        is_safe = exact is not None and least <= min(exact[0], a, c) and exact[1] <= greatest
        return False if is_safe else None
    if left == right:
        return name in ("eq", "sle", "ule")
    if name in ("eq", "ne"):
        return name == "ne" if b < c or d < a else None
    if left.type is BOOL or (name[0] == "u" and min(a, c) < 0):
        return None
    always, never = (b < c, a >= d) if name.endswith("lt") else (b <= c, a > d)
    return always if always or never else None
