"""The table of lowerings.

A rule takes the context and then the operation's own arguments, named as NumPy names them. A call that
doesn't fit its signature is called out, so a rule lists only the parameters that it handles. Arguments that
the graph computes arrive as the classes of values.py, and constants arrive as they are.
"""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from frametools.backends.llvm.ir.model import known
from frametools.backends.llvm.values import (
    Array,
    Dtype,
    Held,
    Lazy,
    Operand,
    Scalar,
    Unsupported,
    machine_types,
)

F = TypeVar("F", bound=Callable[..., Any])


class Kind(enum.Enum):
    VIEW = enum.auto()  # It touches no element.
    LAZY = enum.auto()  # It takes lazy operands, and may give a lazy result.
    CONSUMER = enum.auto()  # It takes lazy operands.
    OTHER = enum.auto()


class Rule(NamedTuple):
    lower: Callable[..., Any]
    kind: Kind
    signature: inspect.Signature


RULES: dict[Any, Rule] = {}


def rule(kind: Kind, *targets: Any) -> Callable[[F], F]:
    """A target is a function, the name of a method, or a dot and the name of an attribute."""

    def register(lower: F) -> F:
        RULES.update(dict.fromkeys(targets, Rule(lower, kind, inspect.signature(lower))))
        return lower

    return register


def fixed(option: Any) -> Any:
    """An argument that has to be known at compile time."""
    if type(option) in (tuple, list):
        return tuple(map(fixed, option))
    if isinstance(option, Scalar) and option.kind is int and known(option.value) is not None:
        return known(option.value)
    if isinstance(option, Held | Lazy):
        raise Unsupported("an option that is computed at run time")
    return option


def dtype_of(option: Any) -> Dtype:
    dtype: Dtype = np.dtype(fixed(option))
    machine_types(dtype)
    return dtype


def axes_of(option: Any, ndim: int) -> tuple[int, ...]:
    try:
        axes: tuple[int, ...] = np.lib.array_utils.normalize_axis_tuple(fixed(option), ndim)
    except (TypeError, ValueError):
        raise Unsupported("such an axis") from None
    return axes


def array_of(operand: Operand | Any) -> Array | Lazy:
    if not isinstance(operand, Array | Lazy):
        raise Unsupported("an operand that is no array")
    return operand
