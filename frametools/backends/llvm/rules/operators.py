"""Python's operators and builtins, on arrays and on numbers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from frametools.backends.canonical import NOT_IN_PLACE, UFUNCS
from frametools.backends.llvm.context import Context
from frametools.backends.llvm.ir.model import known
from frametools.backends.llvm.rules import probes
from frametools.backends.llvm.rules.casts import convert
from frametools.backends.llvm.rules.elementwise import apply, check_elision, has_arrays
from frametools.backends.llvm.rules.nests import load
from frametools.backends.llvm.rules.numbers import as_index, by_cases, choose, truth_of, widened
from frametools.backends.llvm.rules.numpy_scalars import operate
from frametools.backends.llvm.rules.python_numbers import as_double, to_integer
from frametools.backends.llvm.rules.stores import assigned, call_ufunc, write_result
from frametools.backends.llvm.rules.table import Kind, rule
from frametools.backends.llvm.values import (
    CODES,
    PYTHON_NUMBERS,
    Array,
    Lazy,
    Number,
    Scalar,
    Unsupported,
    as_number,
    cases,
    members_of,
)

rule(Kind.LAZY, np.ufunc)(call_ufunc)
_WORK_AN_ITEM = 10
_SHORT_CUTS = (-1, 0, 0.5, 1, 2)  # the exponents for which `**` may call another ufunc than `power`


def on_numbers(cx: Context, function: Any, *operands: Any) -> Number:
    return by_cases(cx, functools.partial(operate, cx, function), operands)


def _power(cx: Context, base: Any, exponent: Any) -> Lazy | Number:
    if isinstance(exponent, Scalar) and exponent.kind in (int, float) and known(exponent.value) is not None:
        exponent = known(exponent.value)
    if isinstance(exponent, Number):
        for short_cut in _SHORT_CUTS:
            cx.prefer(truth_of(cx, on_numbers(cx, operator.ne, exponent, short_cut)))
    elif isinstance(base, Array | Lazy) and type(exponent) in PYTHON_NUMBERS:
        ufunc, count = probes.ufunc_behind_power(base.dtype, exponent)
        if count == 1 and type(exponent) is not int and base.dtype.kind not in "fc":
            raise Unsupported("NumPy converts the base first")
        return apply(cx, ufunc, [base, exponent][:count])
    elif not isinstance(exponent, Array | Lazy):
        raise Unsupported(f"an exponent of type {type(exponent).__name__}")
    return apply(cx, np.power, [base, exponent])


def _on_arrays(cx: Context, function: Any, operands: tuple[Any, ...]) -> Lazy | Number:
    return _power(cx, *operands) if function is operator.pow else apply(cx, UFUNCS[function], operands)


def _operator(function: Any) -> Callable[..., Any]:
    def lower(cx: Context, *operands: Any) -> Lazy | Number:
        if len(operands) != UFUNCS[function].nin:
            raise Unsupported("a power with a modulus")
        if not has_arrays(operands):
            return on_numbers(cx, function, *operands)
        result = _on_arrays(cx, function, operands)
        assert isinstance(result, Lazy)
        check_elision(cx, result, operands, UFUNCS[function])
        return result

    return lower


def _in_place(function: Any) -> Callable[..., Any]:
    def lower(cx: Context, target: Any, operand: Any) -> Any:
        if not isinstance(target, Array | Lazy):
            return _operator(function)(cx, target, operand)
        return write_result(cx, target, _on_arrays(cx, function, (target, operand)))

    return lower


for _function in UFUNCS:
    rule(Kind.LAZY, _function)(_operator(abs if _function is operator.abs else _function))
for _function, _plain in NOT_IN_PLACE.items():
    if _plain in UFUNCS:
        rule(Kind.LAZY, _function)(_in_place(_plain))
rule(Kind.LAZY, pow)(_operator(operator.pow))


@rule(Kind.OTHER, divmod)
def _divmod(cx: Context, x: Any, y: Any, /) -> tuple[Number, Number]:
    members = [*members_of(as_number(x)), *members_of(as_number(y))]
    if (
        not all(each.kind in PYTHON_NUMBERS for each in members)
        and np.result_type(*(each.kind(1) for each in members)).kind not in "iu"
    ):
        raise Unsupported("NumPy warns of divmod in other words than of // and %")
    return on_numbers(cx, operator.floordiv, x, y), on_numbers(cx, operator.mod, x, y)


@rule(Kind.OTHER, bool)
def _bool(cx: Context, x: Any, /) -> Scalar:
    return Scalar(bool, (truth_of(cx, x),))


@rule(Kind.OTHER, operator.not_)
def _not(cx: Context, x: Any, /) -> Scalar:
    return Scalar(bool, (cx.b.not_(truth_of(cx, x)),))


@rule(Kind.OTHER, operator.is_)
def _is_none(cx: Context, x: Any, none: None, /) -> Scalar:
    choices = cases(cx.b, x) if isinstance(x, Number) else []
    return Scalar(bool, (cx.b.any(is_real for is_real, scalar in choices if not scalar.parts),))


@rule(Kind.OTHER, operator.index)
def _index(cx: Context, x: Any, /) -> Scalar:
    return Scalar(int, (as_index(cx, x),))


@rule(Kind.OTHER, range)
def _check_step(cx: Context, start: Any, stop: Any, step: Any, /) -> None:
    """The graph makes a range only so that a step of zero raises."""
    cx.require(cx.b.op("ne", as_index(cx, step), 0))


def real(scalar: Scalar) -> Scalar:
    if scalar.parts[1:]:
        raise Unsupported("a complex number where a real one is needed")
    return scalar


def rounding(name: str | None) -> Callable[..., Number]:
    """A rule that gives a Python integer, after rounding a float by the named instruction."""

    def lower(cx: Context, x: Any, /) -> Number:
        def each_case(scalar: Scalar) -> Scalar:
            if real(scalar).value.type.is_float:
                return to_integer(cx, cx.b.op(name, scalar.value) if name else scalar.value)
            if name and scalar.kind is not int:
                raise Unsupported(f"rounding a {scalar.kind.__name__}")
            return Scalar(int, (widened(cx, scalar),))

        return by_cases(cx, each_case, [x])

    return lower


rule(Kind.OTHER, int)(rounding(None))
rule(Kind.OTHER, round)(rounding("rint"))


@rule(Kind.OTHER, float)
def _float(cx: Context, x: Any, /) -> Number:
    return by_cases(cx, lambda scalar: Scalar(float, (as_double(cx, real(scalar)),)), [x])


@rule(Kind.OTHER, complex)
def _complex(cx: Context, real_part: Any, imaginary_part: Any = 0.0, /) -> Number:
    def lower(*scalars: Scalar) -> Scalar:
        return Scalar(complex, tuple(as_double(cx, real(each)) for each in scalars))

    return by_cases(cx, lower, [real_part, imaginary_part])


@rule(Kind.OTHER, "item")
def _item(cx: Context, x: Any, /) -> Number:
    def lower(scalar: Scalar) -> Scalar:
        kind = type(scalar.dtype.type(1).item())
        parts = (widened(cx, scalar),) if kind is int else convert(cx, scalar, np.dtype(kind)).parts
        if scalar.kind in PYTHON_NUMBERS:
            raise Unsupported("a Python number has no such method")
        return Scalar(kind, parts)

    return by_cases(cx, lower, [x])


def _scalar_type(kind: type) -> Callable[..., Any]:
    return lambda cx, x, /: assigned(cx, as_number(x), np.dtype(kind))


for _code in CODES:
    rule(Kind.OTHER, np.dtype(_code).type)(_scalar_type(np.dtype(_code).type))


def _fold(
    cx: Context, array: Array, step: Callable[[Number, Number], Number], start: Number | None
) -> Scalar:
    """Python's builtins take an array's elements one by one, as NumPy's scalars."""
    b, kind = cx.b, array.dtype.type
    if array.shape[1:]:
        raise Unsupported("a builtin that goes over rows")
    cx.prefer(b.lt(0, array.shape[0]), "the array is empty")
    cx.charge(b.mul(array.shape[0], _WORK_AN_ITEM))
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


def _choice(beats: Any) -> Callable[..., Number]:
    def lower(cx: Context, *choices: Any) -> Number:
        items = choices[0] if len(choices) == 1 else choices

        def better(best: Number, other: Number) -> Number:
            return choose(cx.b, truth_of(cx, on_numbers(cx, beats, other, best)), other, best)

        if isinstance(items, Array):
            return _fold(cx, items, better, None)
        if items == ():
            cx.leave()  # for Python to raise
            return as_number(0)
        if type(items) not in (tuple, list) or not items:
            raise Unsupported("the extreme of such items")
        return functools.reduce(better, map(as_number, items))

    return lower


rule(Kind.OTHER, min)(_choice(operator.lt))
rule(Kind.OTHER, max)(_choice(operator.gt))


@rule(Kind.OTHER, sum)
def _sum(cx: Context, items: Any, /, start: Any = 0) -> Number:
    if isinstance(items, Array) and type(start) is int:
        return _fold(cx, items, functools.partial(on_numbers, cx, operator.add), as_number(start))
    if type(items) not in (tuple, list):
        raise Unsupported("the sum of such items")
    numbers = list(map(as_number, items))
    if any(each.kind in (float, complex) for number in numbers for each in members_of(number)):
        raise Unsupported("Python may sum its own floats with extra precision")
    return functools.reduce(functools.partial(on_numbers, cx, operator.add), numbers, as_number(start))
