"""One name for each array operation, however the program spelled it.

`a + b`, `a += b`, `a.__add__(b)` and `np.add(a, b)` are all the ufunc `add`, and `np.sum(a)` is `a.sum()`.
"""

from __future__ import annotations

import operator
import re
from typing import Any

import numpy as np

from frametools.graph import Node
from frametools.graph.operators import BINARY, INPLACE

_UFUNC_NAMES = (  # each after the name of its operator
    "add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide mod:remainder pow:power "
    "lshift:left_shift rshift:right_shift and_:bitwise_and or_:bitwise_or xor:bitwise_xor neg:negative "
    "pos:positive invert:invert abs:absolute lt:less le:less_equal eq:equal ne:not_equal gt:greater "
    "ge:greater_equal"
)
# The ufunc behind each operator. `array ** number` sometimes takes a short cut to another one.
UFUNCS: dict[Any, Any] = {abs: np.absolute} | {
    getattr(operator, name): getattr(np, ufunc) for name, ufunc in re.findall(r"(\w+):(\w+)", _UFUNC_NAMES)
}
NOT_IN_PLACE = {f: plain for f in INPLACE for plain in BINARY if INPLACE[f] is BINARY[plain]}
REDUCTIONS = ("sum", "prod", "mean", "var", "std", "max", "min", "any", "all")
_METHODS: dict[Any, str] = {
    getattr(np, name): name
    for name in (*REDUCTIONS, "argmin", "argmax", "clip", "dot", "cumsum", "searchsorted")
}
_METHODS |= {np.amax: "max", np.amin: "min"}


def method_name(node: Node) -> str | None:
    """The method of an array that the node calls, directly or through NumPy's function of the same name."""
    if node.op == "call":
        return _METHODS.get(node.target)
    return node.target if node.op == "method" else None


def loop_dtypes(ufunc: Any, operands: list[Any]) -> tuple[Any, ...]:
    """The dtypes that a ufunc computes in, and then the one that it gives. With no loop, it is a TypeError.

    An operand is a dtype, or the type of a number. Python's own numbers adapt to the other operands.
    """
    given = [each if is_weak(each) else np.dtype(each) for each in operands]
    dtypes: tuple[Any, ...] = ufunc.resolve_dtypes((*given, None))
    return dtypes


def is_weak(kind: Any) -> bool:
    return kind is int or kind is float or kind is complex
