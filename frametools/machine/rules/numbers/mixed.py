"""Numbers whose type may be known only at run time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import Value
from frametools.machine.runtime.encodings import NumberEncoding
from frametools.machine.values import Mixed, Number, Scalar, Unsupported, as_number, cases
from frametools.machine.writer import CodeWriter

_MOST_CASES = 16


def choose(b: Builder, condition: Value, chosen: Number, other: Number) -> Number:
    encoding = NumberEncoding.of(chosen).join(NumberEncoding.of(other))
    assert isinstance(encoding, NumberEncoding)
    pairs = zip(encoding.flatten(b, chosen), encoding.flatten(b, other), strict=True)
    words = []
    for pair in pairs:
        used = [word for word in pair if word is not None]
        words.append(b.select(condition, *used) if len(used) == 2 else used[0])
    return encoding.build(b, words)


def by_cases(w: CodeWriter, lower: Callable[..., Number], operands: Sequence[Any]) -> Number:
    """Lowers an operation on scalars once for each combination of types that the operands may have.

    There is no branch. Every case is computed, checks and warnings count only in the real one, and the
    builder merges what they share. So a `float` that may be an `np.float64` costs next to nothing.
    """
    b, outer = w.b, w.active
    choices = [cases(b, as_number(operand)) for operand in operands]
    w.require(b.not_(b.any(is_real for choice in choices for is_real, scalar in choice if scalar.is_none)))
    choices = [[(is_real, each) for is_real, each in choice if not each.is_none] for choice in choices]
    if math.prod(map(len, choices)) > _MOST_CASES:
        raise Unsupported("its operands may have too many types")
    result = None
    try:
        for combination in itertools.product(*choices):
            is_real = b.all(condition for condition, _ in combination)
            w.active = b.op("and", outer, is_real)
            value = lower(*(scalar for _, scalar in combination))
            result = value if result is None else choose(b, is_real, value, result)
    finally:
        w.active = outer
    assert result is not None
    return result


def to_scalar(w: CodeWriter, lower: Callable[[Scalar], Scalar], operand: Any) -> Scalar:
    """For a conversion that gives one type in every case."""
    result = by_cases(w, lower, [operand])
    if isinstance(result, Mixed):
        raise Unsupported("the type of its result is known only at run time")
    return result
