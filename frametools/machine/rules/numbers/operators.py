"""Python's operators and builtins on numbers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from frametools.machine.rules.numbers import arithmetic
from frametools.machine.rules.numbers.conversions import (
    as_double,
    as_index,
    real,
    to_integer,
    truth_of,
    widened,
)
from frametools.machine.rules.numbers.mixed import by_cases, choose
from frametools.machine.rules.numbers.table import NUMBER_RULES, number_rule
from frametools.machine.values import Number, Scalar, Unsupported, as_number, cases, members_of
from frametools.machine.writer import CodeWriter

# A kind of number that isn't Python's own brings its arithmetic, for any operation that it is an operand of.
ARITHMETIC: dict[type, Callable[..., Scalar]] = {}
_UNARY = ("neg", "pos", "invert")
_COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")
_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor")


def on_numbers(w: CodeWriter, function: Any, *operands: Any) -> Number:
    def each_case(*scalars: Scalar) -> Scalar:
        for scalar in scalars:
            if scalar.kind in ARITHMETIC:
                return ARITHMETIC[scalar.kind](w, function, *scalars)
        return arithmetic.operate(w, function, *scalars)

    return by_cases(w, each_case, operands)


def _operator(function: Any, count: int) -> Callable[..., Number]:
    def lower(w: CodeWriter, *operands: Any) -> Number:
        if len(operands) != count:
            raise Unsupported("a power with a modulus")
        return on_numbers(w, function, *operands)

    return lower


for _name in (*_UNARY, *_COMPARISONS, *_BINARY):
    _function = getattr(operator, f"__{_name}__")
    number_rule(_function)(_operator(_function, 1 if _name in _UNARY else 2))
for _name in _BINARY:  # A number never changes in place.
    number_rule(getattr(operator, f"__i{_name}__"))(NUMBER_RULES[getattr(operator, f"__{_name}__")])
number_rule(abs, operator.abs)(_operator(abs, 1))
number_rule(pow)(NUMBER_RULES[operator.pow])


@number_rule(divmod)
def _divmod(w: CodeWriter, x: Any, y: Any, /) -> tuple[Number, Number]:
    return on_numbers(w, operator.floordiv, x, y), on_numbers(w, operator.mod, x, y)


@number_rule(bool)
def _bool(w: CodeWriter, x: Any, /) -> Scalar:
    return Scalar(bool, (truth_of(w, x),))


@number_rule(operator.not_)
def _not(w: CodeWriter, x: Any, /) -> Scalar:
    return Scalar(bool, (w.b.not_(truth_of(w, x)),))


@number_rule(operator.is_)
def _is_none(w: CodeWriter, x: Any, none: None, /) -> Scalar:
    choices = cases(w.b, x) if isinstance(x, Number) else []
    return Scalar(bool, (w.b.any(is_real for is_real, scalar in choices if scalar.is_none),))


@number_rule(operator.index)
def _index(w: CodeWriter, x: Any, /) -> Scalar:
    return Scalar(int, (as_index(w, x),))


@number_rule(range)
def _check_step(w: CodeWriter, start: Any, stop: Any, step: Any, /) -> None:
    """A front end makes a range only so that a step of zero raises."""
    w.require(w.b.op("ne", as_index(w, step), 0))


def rounding(name: str | None) -> Callable[..., Number]:
    """A rule that gives a Python integer, after rounding a float by the named instruction."""

    def lower(w: CodeWriter, x: Any, /) -> Number:
        def each_case(scalar: Scalar) -> Scalar:
            if real(scalar).value.type.is_float:
                return to_integer(w, w.b.op(name, scalar.value) if name else scalar.value)
            if name and scalar.kind is not int:
                raise Unsupported(f"rounding a {scalar.kind.__name__}")
            return Scalar(int, (widened(w, scalar),))

        return by_cases(w, each_case, [x])

    return lower


@number_rule(float)
def _float(w: CodeWriter, x: Any, /) -> Number:
    return by_cases(w, lambda scalar: Scalar(float, (as_double(w, scalar),)), [x])


@number_rule(complex)
def _complex(w: CodeWriter, real_part: Any, imaginary_part: Any = 0.0, /) -> Number:
    def lower(*scalars: Scalar) -> Scalar:
        return Scalar(complex, tuple(as_double(w, each) for each in scalars))

    return by_cases(w, lower, [real_part, imaginary_part])


number_rule(int)(rounding(None))
number_rule(round)(rounding("rint"))


def _extreme(beats: Any) -> Callable[..., Number]:
    def lower(w: CodeWriter, *choices: Any) -> Number:
        items = choices[0] if len(choices) == 1 else choices

        def better(best: Number, other: Number) -> Number:
            return choose(w.b, truth_of(w, on_numbers(w, beats, other, best)), other, best)

        if items == ():
            w.leave()  # for Python to raise
            return as_number(0)
        if type(items) not in (tuple, list) or not items:
            raise Unsupported("the extreme of such items")
        return functools.reduce(better, map(as_number, items))

    return lower


number_rule(min)(_extreme(operator.lt))
number_rule(max)(_extreme(operator.gt))


@number_rule(sum)
def _sum(w: CodeWriter, items: Any, /, start: Any = 0) -> Number:
    if type(items) not in (tuple, list):
        raise Unsupported("the sum of such items")
    numbers = list(map(as_number, items))
    if any(each.kind in (float, complex) for number in numbers for each in members_of(number)):
        raise Unsupported("Python may sum its own floats with extra precision")
    return functools.reduce(functools.partial(on_numbers, w, operator.add), numbers, as_number(start))
