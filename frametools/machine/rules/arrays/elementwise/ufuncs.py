"""Ufuncs, `where`, `clip` and `astype`. On arrays they give lazy results, and on scalars scalars."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from frametools.arrays.canonical import is_weak, loop_dtypes
from frametools.machine.ir.model import ONE, known
from frametools.machine.rules.arrays.base import probes
from frametools.machine.rules.arrays.base.table import Laziness, array_of, as_dtype, rule
from frametools.machine.rules.arrays.base.values import (
    INDEX,
    Array,
    Dtype,
    Lazy,
    Operand,
    Order,
    Shape,
    c_order,
    dtype_of,
    long_axes,
    machine_types,
)
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.elementwise.casts import cast, convert
from frametools.machine.rules.arrays.elementwise.elements import HAS_CHECKS, Element, float_event, inline
from frametools.machine.rules.arrays.loops.inner_loops import inner_loop
from frametools.machine.rules.arrays.loops.nests import byte_of, call_on_scalars, materialised
from frametools.machine.rules.numbers.mixed import by_cases, to_scalar
from frametools.machine.values import Number, Parts, Scalar, Unsupported, as_number, members_of

BOOLEAN = np.dtype(bool)
_MANY = 256  # elements
# From this many bytes, NumPy's operators put their result in a temporary operand.
_SMALLEST_ELIDED = 256 * 1024
COMPARISONS = frozenset({np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal})
Given = Array | Lazy | Number


def given(operand: Any) -> Given:
    return operand if isinstance(operand, Array | Lazy) else as_number(operand)


def has_arrays(operands: Sequence[Any]) -> bool:
    return any(isinstance(each, Array | Lazy) for each in operands)


def _kinds(operand: Given) -> list[Any]:
    """What it may be to `loop_dtypes`."""
    if isinstance(operand, Array | Lazy):
        return [operand.dtype]
    return [member.kind for member in members_of(operand)]


def agreed(resolve: Callable[..., Sequence[Dtype]], operands: Sequence[Given]) -> tuple[Dtype, ...]:
    """The dtypes that `resolve` gives for the operands' kinds. Mixed numbers must make no difference."""
    try:
        answers = [tuple(resolve(*kinds)) for kinds in itertools.product(*map(_kinds, operands))]
    except (TypeError, ValueError):
        raise Unsupported("NumPy has no loop for these dtypes") from None
    if len({"".join(dtype.char for dtype in answer) for answer in answers}) > 1:
        raise Unsupported("its dtype is known only at run time")
    for dtype in answers[0]:
        machine_types(dtype)
    return answers[0]


def converted(w: ArrayWriter, operand: Given, dtype: Dtype) -> Operand:
    if isinstance(operand, Number):
        return to_scalar(w, lambda scalar: convert(w, scalar, dtype), operand)
    return cast(w, operand, dtype)


# Broadcasting


def broadcast_shape(w: ArrayWriter, shapes: Sequence[Shape]) -> Shape:
    """An axis is stretched only if it is known to have one element. Any other mismatch is left to NumPy."""
    result = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=ONE):
        sizes = [size for size in column if size != ONE] or [ONE]
        result.append(next((size for size in sizes if known(size) is not None), sizes[0]))
        w.prefer(w.b.all(w.b.eq(size, result[-1]) for size in sizes), "the shapes differ")
    return tuple(result[::-1])


def _axes_in(array: Array | Lazy, ndim: int) -> list[int]:
    return [axis + ndim - len(array.shape) for axis in long_axes(array)]


def _layout(w: ArrayWriter, arrays: Sequence[Array | Lazy], shape: Shape) -> Order:
    """The order that NumPy gives a result. An axis moves inwards past another only if no operand objects."""
    orders = [_axes_in(array, len(shape)) for array in arrays]
    inner_first: list[int] = []
    for axis in reversed(range(len(shape))):
        position = len(inner_first)
        for index, other in reversed(list(enumerate(inner_first))):
            votes = [
                order.index(axis) > order.index(other) for order in orders if axis in order and other in order
            ]
            if votes and not all(votes):
                break
            if votes:
                position = index
        inner_first.insert(position, axis)
    # An axis of one element has no vote.
    if len(shape) > 2 and any(order != sorted(order) for order in orders):
        w.prefer(w.b.all(w.b.op("ne", size, 1) for size in shape if size != ONE))
    return tuple(inner_first[::-1])


def is_stretched(operand: Array | Lazy, shape: Shape) -> bool:
    return len(long_axes(operand)) < len(shape) - shape.count(ONE)


def stretched(w: ArrayWriter, operand: Operand, shape: Shape) -> Operand:
    """A lazy operand that is broadcast is computed first, so that no element is computed twice."""
    return materialised(w, operand) if isinstance(operand, Lazy) and is_stretched(operand, shape) else operand


def combine(
    w: ArrayWriter, dtype: Dtype, operands: Sequence[Operand], compute: Callable[..., Parts] | None
) -> Lazy:
    arrays = [each for each in operands if isinstance(each, Array | Lazy)]
    shape = broadcast_shape(w, [array.shape for array in arrays])
    order = _layout(w, arrays, shape)
    return Lazy(dtype, shape, order, tuple(stretched(w, each, shape) for each in operands), compute)


def check_elision(w: ArrayWriter, result: Lazy, operands: Sequence[Any], ufunc: Any) -> None:
    """Leaves a large operation to NumPy where its reuse of a temporary operand would show.

    The result then has that operand's layout. If it is the second, the two are also swapped, which changes
    the last bit of a complex product.
    """
    order = long_axes(result)
    temporaries = [
        each for each in operands if isinstance(each, Lazy) or any(each is spare for spare in w.spare)
    ]
    temporaries = [each for each in temporaries if not is_stretched(each, result.shape)]
    is_swapped = ufunc is np.multiply and result.dtype.kind == "c" and w.is_temporary(w.node.args[-1])
    if is_swapped or any(_axes_in(each, len(result.shape)) != order for each in temporaries):
        size = w.b.mul(w.b.product(result.shape), result.dtype.itemsize)
        w.prefer(
            w.b.lt(size, _SMALLEST_ELIDED), "NumPy reuses a temporary here, and that shows in the result"
        )


# Ufuncs


def ufunc_dtypes(ufunc: Any, *kinds: Any) -> tuple[Dtype, ...]:
    # NumPy compares integers by their values.
    if ufunc in COMPARISONS and any(kind is int for kind in kinds):
        other = np.dtype(next((kind for kind in kinds if kind is not int), INDEX))
        if other.kind in "iu":
            return other, other, BOOLEAN
    return loop_dtypes(ufunc, list(kinds))


def apply(w: ArrayWriter, ufunc: Any, operands: Sequence[Any], function: Any = None) -> Lazy | Number:
    """`function` is the one of NumPy's that calls the ufunc, if any does. Warnings come from its line."""
    if ufunc.nout != 1 or ufunc.signature is not None or len(operands) != ufunc.nin:
        raise Unsupported(f"{ufunc.__name__} has no lowering")
    if not has_arrays(operands):
        return by_cases(w, lambda *scalars: on_scalars(w, ufunc, scalars), operands)
    values = list(map(given, operands))
    dtypes = agreed(lambda *kinds: ufunc_dtypes(ufunc, *kinds), values)
    result = combine(w, dtypes[-1], [converted(w, *pair) for pair in zip(values, dtypes, strict=False)], None)
    event = float_event(w, function or ufunc, dtypes[0], lambda *pair: pair[-ufunc.nin :])
    is_backwards = any(isinstance(each, Array) and each.backwards for each in values)
    # Our own loops take complex numbers one at a time, and NumPy's take several.
    is_complex_sum = dtypes[0].kind == "c" and ufunc in (np.add, np.subtract)
    suits_numpy = is_complex_sum and w.expected_size >= _MANY and not is_backwards
    if not suits_numpy and (compute := inline(Element(w, dtypes[0], event), ufunc, dtypes)):
        second = result.operands[-1]
        is_safe = isinstance(second, Scalar) and (known(second.value) or 0) > 0
        return replace(result, compute=compute, may_leave=ufunc in HAS_CHECKS and not is_safe)
    if is_backwards:
        raise Unsupported("NumPy rounds differently where a stride is negative")
    exponent = values[-1]
    if ufunc is np.power and isinstance(exponent, Array | Lazy):
        # The loop takes short cuts for an exponent that has no stride, and NumPy gives one element no stride.
        if is_stretched(exponent, result.shape):
            raise Unsupported("an exponent that is broadcast")
        w.prefer(w.b.op("ne", w.b.product(result.shape), 1))
    is_scalar = [isinstance(each, Scalar) for each in result.operands]
    event = w.event(
        function or ufunc,
        lambda *each: [a[0] if s else a for a, s in zip(each, is_scalar, strict=True)],
        dtypes[:-1],
    )
    return replace(result, loop=_loop(w, ufunc, dtypes)._replace(event=event))


def _loop(w: ArrayWriter, ufunc: Any, dtypes: tuple[Dtype, ...]) -> Any:
    if all(dtype.kind in "biu" for dtype in dtypes[:-1]) and getattr(np, ufunc.__name__, None) is not ufunc:
        raise Unsupported("a loop on integers may raise an exception")
    return inner_loop(w, ufunc, dtypes)


def on_scalars(w: ArrayWriter, ufunc: Any, scalars: Sequence[Scalar], function: Any = None) -> Scalar:
    """`function` is the operator that the program used, if it did. Its warnings have other words."""
    dtypes = agreed(lambda *kinds: ufunc_dtypes(ufunc, *kinds), scalars)
    if ufunc in COMPARISONS and dtypes[0].kind in "iu" and dtypes[0].itemsize < INDEX.itemsize:
        dtypes = INDEX, INDEX, BOOLEAN
    operands = [convert(w, *pair).parts for pair in zip(scalars, dtypes, strict=False)]
    event = float_event(
        w, function or ufunc, dtypes[0], lambda *pair: [each[0] for each in pair[-ufunc.nin :]]
    )
    if compute := inline(Element(w, dtypes[0], event), ufunc, dtypes):
        return Scalar(dtypes[-1].type, compute(*operands))
    event = w.event(function or ufunc, lambda *arrays: [each[0] for each in arrays], dtypes[:-1])
    return Scalar(
        dtypes[-1].type, call_on_scalars(w, _loop(w, ufunc, dtypes)._replace(event=event), operands)
    )


# Functions that are no ufuncs


def _sample(kind: Any) -> Any:
    return kind(1) if isinstance(kind, type) else np.ones(1, kind)


@rule(Laziness.LAZY, np.where)
def _where(w: ArrayWriter, condition: Any, x: Any, y: Any, /) -> Lazy:
    test, *choices = map(given, (condition, x, y))
    if not has_arrays([test, *choices]):
        raise Unsupported("an array with no axes")
    (dtype,) = agreed(lambda *kinds: [np.where([True], *map(_sample, kinds)).dtype], choices)
    operands = [converted(w, test, BOOLEAN), *(converted(w, each, dtype) for each in choices)]

    def compute(test: Parts, first: Parts, second: Parts) -> Parts:
        if dtype.kind == "b":
            byte = w.b.select(test[0], byte_of(w.b, first), byte_of(w.b, second))
            return w.b.select(test[0], first[0], second[0]), byte
        return tuple(w.b.select(test[0], *pair) for pair in zip(first, second, strict=True))

    return combine(w, dtype, operands, compute)


@rule(Laziness.LAZY, "clip")
def _clip(w: ArrayWriter, a: Any, a_min: Any, a_max: Any) -> Lazy | Number:
    b = w.b
    if not has_arrays([a]):  # NumPy makes an array of it first, so that it doesn't adapt to the bounds.
        a = by_cases(w, lambda scalar: Scalar(dtype_of(scalar).type, scalar.parts), [a])
    if a_min is None or a_max is None:
        return apply(w, np.minimum, [a, a_max]) if a_min is None else apply(w, np.maximum, [a, a_min])
    values = list(map(given, (a, a_min, a_max)))
    (dtype,) = agreed(lambda *kinds: [np.clip(*map(_sample, kinds)).dtype], values)
    operands = [converted(w, each, dtype) for each in values]
    if dtype.kind == "f":
        bound_wins = probes.bound_wins_a_tie(dtype)
        if bound_wins is None or has_arrays(values[1:]):
            raise Unsupported("how NumPy clips -0.0 depends on the bounds' strides")
        w.prefer(b.not_(b.op("uno", *(each.value for each in operands[1:] if isinstance(each, Scalar)))))
    elif dtype.kind not in "iu":
        raise Unsupported(f"clipping {dtype}")

    def compute(*parts: Parts) -> Parts:
        (x,), (low,), (high,) = parts
        if dtype.kind != "f":
            sign = "s" if dtype.kind == "i" else "u"
            return (b.op(f"{sign}min", b.op(f"{sign}max", x, low), high),)
        test = "ole" if bound_wins else "olt"
        raised = b.select(b.op(test, x, low), low, x)
        return (b.select(b.op(test, high, raised), high, raised),)

    if has_arrays(values):
        return combine(w, dtype, operands, compute)
    return Scalar(dtype.type, compute(*(each.parts for each in operands if isinstance(each, Scalar))))


def copied(source: Operand, order: Order | None = None) -> Lazy:
    array = array_of(source)
    return Lazy(array.dtype, array.shape, order or array.order, (array,), lambda parts: parts)


@rule(Laziness.LAZY, "astype", np.astype)
def _astype(w: ArrayWriter, x: Any, dtype: Any) -> Lazy:
    return copied(cast(w, array_of(x), as_dtype(dtype)))


@rule(Laziness.LAZY, "copy")
def _copy(w: ArrayWriter, a: Any, /) -> Lazy:
    return copied(a, c_order(array_of(a).shape))


@rule(Laziness.LAZY, np.copy)
def _copy_in_any_order(w: ArrayWriter, a: Any) -> Lazy:
    return copied(a)


@rule(Laziness.LAZY, "conj", "conjugate")
def _conjugate(w: ArrayWriter, a: Any, /) -> Lazy | Number:
    is_numpys = isinstance(a, Array | Lazy) or (isinstance(a, Scalar) and not is_weak(a.kind))
    if not is_numpys or dtype_of(a).kind != "c":
        raise Unsupported("the conjugate of a real number")
    return apply(w, np.conjugate, [a])
