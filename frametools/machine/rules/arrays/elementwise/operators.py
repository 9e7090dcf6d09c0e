"""Python's operators and builtins on arrays. On numbers they pass the work to the rules for numbers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from frametools.arrays.canonical import NOT_IN_PLACE, UFUNCS
from frametools.machine.ir.model import known
from frametools.machine.rules.arrays.base import probes
from frametools.machine.rules.arrays.base.table import Laziness, rule
from frametools.machine.rules.arrays.base.values import NUMPY_SCALARS, Array, Lazy, dtype_of
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.elementwise.casts import convert
from frametools.machine.rules.arrays.elementwise.scalars import operate
from frametools.machine.rules.arrays.elementwise.stores import assigned, write_result
from frametools.machine.rules.arrays.elementwise.ufuncs import apply, check_elision, has_arrays
from frametools.machine.rules.arrays.loops.nests import load
from frametools.machine.rules.numbers.conversions import truth_of, widened
from frametools.machine.rules.numbers.mixed import by_cases
from frametools.machine.rules.numbers.operators import ARITHMETIC, on_numbers
from frametools.machine.rules.numbers.table import NUMBER_RULES
from frametools.machine.values import PYTHON_NUMBERS, Number, Scalar, Unsupported, as_number, members_of

_WORK_AN_ITEM = 10
_SHORT_CUTS = (-1, 0, 0.5, 1, 2)  # the exponents for which `**` may call another ufunc than `power`


def _power(w: ArrayWriter, base: Any, exponent: Any) -> Lazy | Number:
    if isinstance(exponent, Scalar) and exponent.kind in (int, float) and known(exponent.value) is not None:
        exponent = known(exponent.value)
    if isinstance(exponent, Number):
        for short_cut in _SHORT_CUTS:
            w.prefer(truth_of(w, on_numbers(w, operator.ne, exponent, short_cut)))
    elif isinstance(base, Array | Lazy) and type(exponent) in PYTHON_NUMBERS:
        ufunc, count = probes.ufunc_behind_power(base.dtype, exponent)
        if count == 1 and type(exponent) is not int and base.dtype.kind not in "fc":
            raise Unsupported("NumPy converts the base first")
        return apply(w, ufunc, [base, exponent][:count])
    elif not isinstance(exponent, Array | Lazy):
        raise Unsupported(f"an exponent of type {type(exponent).__name__}")
    return apply(w, np.power, [base, exponent])


def _on_arrays(w: ArrayWriter, function: Any, operands: tuple[Any, ...]) -> Lazy | Number:
    return _power(w, *operands) if function is operator.pow else apply(w, UFUNCS[function], operands)


def _operator(function: Any) -> Callable[..., Any]:
    def lower(w: ArrayWriter, *operands: Any) -> Any:
        if len(operands) != UFUNCS[function].nin or not has_arrays(operands):
            return NUMBER_RULES[function](w, *operands)
        result = _on_arrays(w, function, operands)
        assert isinstance(result, Lazy)
        check_elision(w, result, operands, UFUNCS[function])
        return result

    return lower


def _in_place(function: Any) -> Callable[..., Any]:
    def lower(w: ArrayWriter, target: Any, operand: Any) -> Any:
        if not isinstance(target, Array | Lazy):
            return _operator(function)(w, target, operand)
        return write_result(w, target, _on_arrays(w, function, (target, operand)))

    return lower


for _function in UFUNCS:
    rule(Laziness.LAZY, _function)(_operator(_function))
for _function, _plain in NOT_IN_PLACE.items():
    if _plain in UFUNCS:
        rule(Laziness.LAZY, _function)(_in_place(_plain))
rule(Laziness.LAZY, pow)(_operator(operator.pow))


@rule(Laziness.OTHER, divmod)
def _divmod(w: ArrayWriter, x: Any, y: Any, /) -> Any:
    kinds = [each.kind for number in (x, y) for each in members_of(as_number(number))]
    is_numpys = any(kind not in PYTHON_NUMBERS for kind in kinds)
    if is_numpys and np.result_type(*(kind(1) for kind in kinds)).kind not in "iu":
        raise Unsupported("NumPy warns of divmod in other words than of // and %")
    return NUMBER_RULES[divmod](w, x, y)


@rule(Laziness.OTHER, "item")
def _item(w: ArrayWriter, x: Any, /) -> Number:
    def lower(scalar: Scalar) -> Scalar:
        kind = type(dtype_of(scalar).type(1).item())
        parts = (widened(w, scalar),) if kind is int else convert(w, scalar, np.dtype(kind)).parts
        if scalar.kind in PYTHON_NUMBERS:
            raise Unsupported("a Python number has no such method")
        return Scalar(kind, parts)

    return by_cases(w, lower, [x])


def _scalar_type(kind: type) -> Callable[..., Any]:
    return lambda w, x, /: assigned(w, as_number(x), np.dtype(kind))


for _kind in NUMPY_SCALARS:
    rule(Laziness.OTHER, _kind)(_scalar_type(_kind))
    ARITHMETIC[_kind] = operate


def _fold(
    w: ArrayWriter, array: Array, step: Callable[[Number, Number], Number], start: Number | None
) -> Scalar:
    """Python's builtins take an array's elements one by one, as NumPy's scalars."""
    b, kind = w.b, array.dtype.type
    if len(array.shape) > 1:
        raise Unsupported("a builtin that goes over rows")
    w.prefer(b.lt(0, array.shape[0]), "the array is empty")
    w.charge(b.mul(array.shape[0], _WORK_AN_ITEM))
    item = Scalar(kind, load(b, array.dtype, array.data))
    first = item if start is None else step(start, item)
    if not isinstance(first, Scalar):
        raise Unsupported("the type of its result is known only at run time")
    variables = [b.variable(part.type, part) for part in first.parts]
    b.inspect()
    with b.count(1, array.shape[0]) as index:
        item = Scalar(kind, load(b, array.dtype, array.data, index, array.strides[0]))
        result = step(Scalar(first.kind, tuple(map(b.get, variables))), item)
        assert isinstance(result, Scalar) and result.kind is first.kind
        for variable, part in zip(variables, result.parts, strict=True):
            b.set(variable, part)
    return Scalar(first.kind, tuple(map(b.get, variables)))


def _extreme(function: Any) -> Callable[..., Any]:
    def lower(w: ArrayWriter, *choices: Any) -> Any:
        if len(choices) == 1 and isinstance(choices[0], Array):
            return _fold(w, choices[0], functools.partial(NUMBER_RULES[function], w), None)
        return NUMBER_RULES[function](w, *choices)

    return lower


rule(Laziness.OTHER, min)(_extreme(min))
rule(Laziness.OTHER, max)(_extreme(max))


@rule(Laziness.OTHER, sum)
def _sum(w: ArrayWriter, items: Any, /, start: Any = 0) -> Any:
    if isinstance(items, Array) and type(start) is int:
        return _fold(w, items, functools.partial(on_numbers, w, operator.add), as_number(start))
    return NUMBER_RULES[sum](w, items, start)
