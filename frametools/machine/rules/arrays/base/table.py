"""The table of the rules for arrays, and what they need to read their options.

They are written as those for numbers are, with their parameters named as NumPy names them. Where both tables
have a function, the rule here comes first, and passes on what has no arrays in it.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from frametools.machine.ir.model import known
from frametools.machine.rules.arrays.base.values import Array, Dtype, Lazy, Operand, machine_types
from frametools.machine.values import Held, Scalar, Unsupported

F = TypeVar("F", bound=Callable[..., Any])


class Laziness(enum.Enum):
    VIEW = enum.auto()  # It touches no element.
    LAZY = enum.auto()  # It takes lazy operands, and may give a lazy result.
    CONSUMER = enum.auto()  # It takes lazy operands.
    OTHER = enum.auto()


class ArrayRule(NamedTuple):
    lower: Callable[..., Any]
    laziness: Laziness


ARRAY_RULES: dict[Any, ArrayRule] = {}


def rule(laziness: Laziness, *targets: Any) -> Callable[[F], F]:
    """A target is a function, the name of a method, or a dot and the name of an attribute."""

    def register(lower: F) -> F:
        ARRAY_RULES.update(dict.fromkeys(targets, ArrayRule(lower, laziness)))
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


def as_dtype(option: Any) -> Dtype:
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


def one_axis(option: Any, ndim: int, reason: str) -> int:
    """`reason` says why several are refused."""
    if type(fixed(option)) is not int:
        raise Unsupported(reason)
    return axes_of(option, ndim)[0]
