"""Reductions, in NumPy's own order.

NumPy walks an array in the order of its memory. If the innermost axis is one that remains, it adds whole rows
to the result, one after another. Otherwise its loop reduces each row, and for floats that is a pairwise sum.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from frametools.machine.ir.model import FALSE, I64, ONE, TRUE, ZERO, Value, known
from frametools.machine.rules.arrays.base import probes
from frametools.machine.rules.arrays.base.table import Laziness, array_of, axes_of, fixed, one_axis, rule
from frametools.machine.rules.arrays.base.values import (
    INDEX,
    Array,
    Dtype,
    Lazy,
    Operand,
    are_joined,
    c_order,
    dense_strides,
    leaves,
    long_axes,
    machine_types,
    padded,
    reordered,
    with_leaves,
)
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.elementwise.casts import DOUBLE, cast
from frametools.machine.rules.arrays.elementwise.elements import Element, float_event, inline
from frametools.machine.rules.arrays.elementwise.ufuncs import BOOLEAN, apply, copied
from frametools.machine.rules.arrays.loops.inner_loops import inner_loop
from frametools.machine.rules.arrays.loops.nests import (
    Cursor,
    fill,
    for_each,
    load,
    materialised,
    only_element,
    rows,
    store,
    work_of,
)
from frametools.machine.values import Parts, Scalar, Unsupported, as_number

PAIRWISE = 8  # NumPy adds fewer floats than this one by one. A complex number counts as two.
_LARGEST_ROW = 1 << 15  # bytes, for a row to be computed in a thread's scratch memory
_LONGEST_SEARCH = 48  # In longer rows, NumPy's vectorised `argmax` is faster than a plain loop.
_WORK_A_ROW, _WORK_TO_COMPARE = 50, 10
_WHOLE = 1 << 62  # a length of block that no row reaches
_UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "any": np.logical_or,
    "all": np.logical_and,
}


def _spread(result: Array, axes: Sequence[int | None], ndim: int) -> Array:
    """The result with all the source's axes, of which it has these. Each of the others has one element."""
    return result.select_axes([axes.index(axis) if axis in axes else None for axis in range(ndim)])


def _row_of(
    source: Array | Lazy, axes: list[int], starts: dict[Operand, Value] | None = None
) -> Array | Lazy:
    """Only those axes. `starts` has the address in each array, if the row isn't the first."""

    def change(leaf: Array) -> Array:
        moved = replace(leaf, data=starts[leaf]) if starts else leaf
        return padded(moved, len(source.shape)).select_axes(axes)

    return array_of(with_leaves(source, change, tuple(source.shape[axis] for axis in axes), c_order(axes)))


def _reduce_rows(
    w: ArrayWriter,
    source: Array | Lazy,
    axes: list[int],
    spread: Array,
    reduce_row: Callable[[Array | Lazy], Parts],
    work: Value,
    is_independent: bool,
) -> None:
    """Stores what each row along the axes gives. `work` is that for one row."""
    with (
        rows(w, spread.shape, source.order, [spread, *leaves(source)], work, is_independent) as outer,
        w.b.count(outer.low, outer.high) as index,
    ):
        starts = {each: start for each, (start, _) in outer.addressing_from(w.b, index).items()}
        store(w.b, reduce_row(_row_of(source, axes, starts)), starts[spread])


class _Reduction:
    def __init__(self, w: ArrayWriter, ufunc: Any, given: Any, axis: Any, dtype: Dtype | None = None) -> None:
        self.w, self.b, self.ufunc, self.given = w, w.b, ufunc, array_of(given)
        self.shape, every = self.given.shape, range(len(self.given.shape))
        self.axes = tuple(every) if axis is None else axes_of(axis, len(every))
        self.kept = [axis for axis in every if axis not in self.axes]
        self.dtype: Dtype = dtype or ufunc.reduce(np.ones(1, self.given.dtype)).dtype
        self.source = array_of(cast(w, self.given, self.dtype))
        self.count = self.b.product(self.shape[axis] for axis in self.axes)
        # NumPy's Python code calls the ufunc, so the warning names a line that depends on how it was reached.
        spelling = w.node.target if w.node.op == "call" else getattr(np.ndarray, w.node.target, ufunc.reduce)
        event = float_event(w, spelling, self.dtype, lambda x, y: [np.concatenate([x, y])])
        combine = inline(Element(w, self.dtype, event), ufunc, (self.dtype,) * 3)
        if combine is None or not self.axes:
            raise Unsupported(f"this reduction of {self.dtype} has no lowering")
        self.combine = combine
        self.start: Scalar | None = None
        if ufunc.identity is None:
            w.prefer(self.b.op("ne", self.count, 0), "there is nothing to reduce")
        else:
            self.start = self._scalar(ufunc.identity)

    def _scalar(self, number: Any) -> Scalar:
        scalar = as_number(self.dtype.type(number))
        assert isinstance(scalar, Scalar)
        return scalar

    def run(self, keepdims: Any) -> Operand:
        if type(fixed(keepdims)) is not bool:
            raise Unsupported("keepdims is no bool")
        axes: list[int | None] = list(self.kept)
        if keepdims:
            axes = [axis if axis in self.kept else None for axis in range(len(self.shape))]
        self.result_axes = axes
        self.result_shape = tuple(ONE if axis is None else self.shape[axis] for axis in axes)
        self.result_order = reordered(self.given.order, axes)
        long = long_axes(self.given)
        if len(self.axes) == 1 and 0 < (known(self.count) or 0) * len(machine_types(self.dtype)) < PAIRWISE:
            return self._unrolled()
        if self.kept and self.start is None and self.dtype == BOOLEAN:  # NumPy would copy a lone row's bytes.
            self.w.prefer(self.b.op("ne", self.count, 1))
        if self.kept and self.dtype.kind in "fc":  # NumPy would pass over an axis of one element.
            innermost = [axis for axis in long[-1:] if len(long) > 2 or axis in self.kept]
            self.w.prefer(self.b.all(self.b.op("ne", self.shape[axis], 1) for axis in innermost))
        if not long or long[-1] in self.kept:
            return self._by_whole_rows()
        inner = [axis for axis in long if axis in self.axes]
        if long[-len(inner) :] != inner:
            raise Unsupported("an axis that remains lies between two that are reduced")
        return self._each_row(inner)

    def _slice(self, position: int) -> Operand:
        """The source at one position of each reduced axis."""

        def change(leaf: Array) -> Array:
            leaf = padded(leaf, len(self.shape))
            stride = leaf.strides[self.axes[0]] if leaf.shape[self.axes[0]] != ONE else ZERO
            return replace(leaf, data=self.b.add(leaf.data, self.b.mul(stride, position))).select_axes(
                self.result_axes
            )

        return with_leaves(self.source, change, self.result_shape, self.result_order)

    def _unrolled(self) -> Operand:
        terms: list[Any] = [] if self.start is None else [self.start]
        terms += map(self._slice, range(known(self.count)))

        def compute(*parts: Parts) -> Parts:
            return functools.reduce(self.combine, parts)

        total = Lazy(self.dtype, self.result_shape, self.result_order, tuple(terms), compute)
        return total if self.result_shape else only_element(self.w, total)

    def _allocate(self) -> tuple[Array, Array]:
        """The result, and a view of it that has the source's axes."""
        result = self.w.allocate(self.dtype, self.result_shape, self.result_order, is_result=True)
        return result, _spread(result, self.result_axes, len(self.shape))

    def _by_whole_rows(self) -> Operand:
        w, source = self.w, self.source
        if not self.result_shape:
            raise Unsupported("an array of one element")
        result, spread = self._allocate()
        fill(w, result, self.start or self._slice(0))

        def visit(at: Cursor) -> None:
            at.put(spread, self.combine(at.get(spread), at.get(source)))

        is_shareable = not long_axes(source) or long_axes(source)[0] in self.kept
        for_each(w, self.shape, self.given.order, [spread, source], visit, is_shareable=is_shareable)
        return result

    def _each_row(self, inner: list[int]) -> Operand:
        w, b, source = self.w, self.b, self.source
        row_shape, row_order = tuple(self.shape[axis] for axis in inner), c_order(inner)
        is_direct = isinstance(source, Array) and are_joined(b, source, inner)
        is_buffered = source is not self.given or (isinstance(source, Array) and not is_direct)  # by NumPy
        is_exact = self.dtype.kind in "biu"
        if is_buffered and not is_exact:
            if (
                isinstance(self.given, Array)
                and not are_joined(b, self.given, inner)
                and len(inner) < len(long_axes(source))
            ):
                raise Unsupported("the order of this sum depends on NumPy's buffers")
            w.prefer(b.le(self.count, probes.BUFFER), "the order of this sum depends on NumPy's buffers")
        is_inline = is_buffered and is_exact
        if is_inline and self.dtype == BOOLEAN:
            w.prefer(b.le(self.count, probes.BUFFER), "NumPy stops at the first element that decides")
        buffer = None
        fits_scratch = self.count.bounds[1] * self.dtype.itemsize <= _LARGEST_ROW
        if not is_direct and not is_inline and not fits_scratch:
            buffer = w.allocate(self.dtype, row_shape, row_order)

        def reduce_row(row: Array | Lazy, is_inner: bool = True) -> Parts:
            if is_inline:
                return self._accumulate(row, is_inner)
            if not is_direct:
                strides, dense = dense_strides(b, self.dtype, row_shape, row_order), buffer
                if dense is None:
                    data = w.scratch(self.count.bounds[1] * self.dtype.itemsize)
                    dense = Array(self.dtype, data, row_shape, strides, row_order, ZERO, ZERO)
                fill(w, dense, row, is_inner)
                row = dense
            assert isinstance(row, Array)
            return self._call_loop(row.data, row.strides[-1])

        if not self.result_shape:
            w.charge(self.count)
            return Scalar(self.dtype.type, reduce_row(_row_of(source, inner), is_inner=False))
        result, spread = self._allocate()
        work = b.add(b.mul(self.count, work_of(source) + 1), _WORK_A_ROW)
        _reduce_rows(w, source, inner, spread, reduce_row, work, is_independent=buffer is None)
        return result

    def _accumulate(self, row: Array | Lazy, is_inner: bool) -> Parts:
        """For integers, whose order makes no difference."""
        w, b = self.w, self.b
        start = self.start
        if start is None:
            is_bool = self.dtype.kind == "b"
            least, greatest = (0, 1) if is_bool else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
            start = self._scalar(greatest if self.ufunc is np.minimum else least)
        total = b.variable(start.value.type, start.value)
        is_sum = self.ufunc is np.add and self.dtype.kind != "b"

        def visit(at: Cursor) -> None:
            if is_sum:
                b.accumulate(total, at.get(row)[0])
            else:
                b.set(total, self.combine((b.get(total),), at.get(row))[0])

        for_each(
            w,
            row.shape,
            row.order,
            [row],
            visit,
            is_independent=is_sum,
            is_shareable=False,
            is_inner=is_inner,
        )
        return (b.get(total),)

    def _call_loop(self, data: Value, step: Value) -> Parts:
        """NumPy's loop reduces if its first operand is its output, and neither has a stride."""
        w, b, dtype, count = self.w, self.b, self.dtype, self.count
        loop, total = inner_loop(w, self.ufunc, (dtype,) * 3), w.scratch(dtype.itemsize)
        if isinstance(self.start, Scalar):
            store(b, self.start.parts, total)
        else:
            store(b, load(b, dtype, data), total)
            data, count = b.add(data, step), b.sub(count, 1)
        is_sum = self.ufunc is np.add and dtype.kind in "fc"
        if is_sum and probes.sums_by_the_bufferful() is None:
            raise Unsupported("this NumPy sums in an order of its own")
        piece = probes.BUFFER if is_sum and probes.sums_by_the_bufferful() else _WHOLE
        with b.when(b.lt(0, count)), b.in_blocks(ZERO, count, piece) as (first, length):
            loop.call(w, [total, b.add(data, b.mul(first, step)), total], [length], [0, step, 0])
        parts = load(b, dtype, total)
        if dtype.kind in "fc" and self.start is not None:  # Otherwise NumPy may have something to warn of.
            w.prefer(b.all(map(b.is_finite, parts)))
        elif dtype.kind == "f":  # Which zero wins depends on where NumPy's buffers begin and end.
            is_nonzero = b.op("une", parts[0], 0)
            w.prefer(b.op("or", is_nonzero, b.op("and", self._is_one_call(), b.lt(count, probes.BUFFER))))
        return parts

    def _is_one_call(self) -> Value:
        inner = [axis for axis in long_axes(self.given) if axis in self.axes]
        is_whole = isinstance(self.given, Lazy) or (
            are_joined(self.b, self.given, inner) and not self.given.backwards
        )
        return TRUE if is_whole else FALSE


def _by_ufunc(ufunc: Any) -> Callable[..., Operand]:
    def lower(w: ArrayWriter, a: Any, axis: Any = None, *, keepdims: Any = False) -> Operand:
        return _Reduction(w, ufunc, a, axis).run(keepdims)

    return lower


for _name, _ufunc in _UFUNCS.items():
    rule(Laziness.CONSUMER, _name)(_by_ufunc(_ufunc))


@rule(Laziness.CONSUMER, "reduce")
def _reduce(w: ArrayWriter, ufunc: Any, /, array: Any, axis: Any = 0, *, keepdims: Any = False) -> Operand:
    if ufunc not in _UFUNCS.values():
        raise Unsupported(f"{ufunc.__name__}.reduce has no lowering")
    return _Reduction(w, ufunc, array, axis).run(keepdims)


@rule(Laziness.CONSUMER, np.count_nonzero)
def _count_nonzero(w: ArrayWriter, a: Any) -> Scalar:
    total = _Reduction(w, np.add, copied(cast(w, array_of(a), BOOLEAN)), None).run(False)
    assert isinstance(total, Scalar)
    return Scalar(type(np.count_nonzero([1])), total.parts)


def _average(w: ArrayWriter, source: Any, axis: Any, keepdims: Any, ddof: int = 0) -> Operand:
    """The sum is divided by an `intp`, so even that of float32 is divided as a double."""
    dtype = array_of(source).dtype
    if dtype.kind == "c":
        raise Unsupported("the mean of complex numbers has no lowering")
    reduction = _Reduction(w, np.add, source, axis, dtype if dtype.kind == "f" else DOUBLE)
    w.prefer(w.b.lt(ddof, reduction.count), "there is too little to average")
    total, divisor = reduction.run(keepdims), Scalar(np.int64, (w.b.sub(reduction.count, ddof),))
    quotient = apply(w, np.divide, [total, divisor])
    assert isinstance(quotient, Scalar | Lazy)
    return cast(w, quotient, reduction.dtype)


@rule(Laziness.CONSUMER, "mean")
def _mean(w: ArrayWriter, a: Any, axis: Any = None, *, keepdims: Any = False) -> Operand:
    return _average(w, a, axis, keepdims)


@rule(Laziness.CONSUMER, "var")
def _variance(w: ArrayWriter, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Operand:
    if fixed(ddof) not in (0, 1):
        raise Unsupported("such a ddof")
    source = materialised(w, array_of(a))
    with w.silence():
        deviations = apply(w, np.subtract, [source, _average(w, source, axis, True)])
        return finite(w, _average(w, apply(w, np.square, [deviations]), axis, keepdims, int(fixed(ddof))))


def finite(w: ArrayWriter, result: Operand) -> Operand:
    """NumPy warns from its own Python code here, so a result that may come with a warning is left to it."""
    if isinstance(result, Scalar):
        w.prefer(w.b.is_finite(result.value))
        return result

    def check(parts: Parts) -> Parts:
        w.prefer(w.b.is_finite(parts[0]))
        return parts

    return replace(copied(result), compute=check, may_leave=True)


@rule(Laziness.CONSUMER, "std")
def _deviation(w: ArrayWriter, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return apply(w, np.sqrt, [_variance(w, a, axis, ddof=ddof, keepdims=keepdims)])


def _search(ufunc: Any) -> Callable[..., Operand]:
    def lower(w: ArrayWriter, a: Any, axis: Any = None) -> Operand:
        b, source = w.b, array_of(a)
        ndim = len(source.shape)
        if source.dtype.kind == "c" or (axis is None and ndim > 1):
            raise Unsupported("this search has no lowering")
        along = one_axis(axis or 0, ndim, "such an axis")
        w.prefer(b.between(1, source.shape[along], _LONGEST_SEARCH), "NumPy searches a long row faster")
        kept = [each for each in range(ndim) if each != along]
        beats = inline(Element(w, source.dtype, None), ufunc, (source.dtype,) * 2 + (BOOLEAN,))
        assert beats is not None

        def search(row: Array | Lazy) -> Parts:
            best = b.variable(machine_types(source.dtype)[0])
            best_index, position = b.variable(I64), b.variable(I64, 0)

            def visit(at: Cursor) -> None:
                value, so_far, here = at.get(row)[0], b.get(best), b.get(position)
                is_better = beats((value,), (so_far,))[0]
                if value.type.is_float:  # The first NaN wins.
                    is_better = b.op("or", is_better, b.op("and", b.is_nan(value), b.not_(b.is_nan(so_far))))
                is_better = b.op("or", is_better, b.eq(here, 0))
                b.set(best, b.select(is_better, value, so_far))
                b.set(best_index, b.select(is_better, here, b.get(best_index)))
                b.set(position, b.add(here, 1))

            for_each(w, row.shape, (0,), [row], visit, is_independent=False, is_inner=True)
            return (b.get(best_index),)

        if not kept:
            return Scalar(INDEX.type, search(_row_of(source, [along])))
        result = w.allocate(INDEX, tuple(source.shape[each] for each in kept), is_result=True)
        work = b.mul(source.shape[along], work_of(source) + _WORK_TO_COMPARE)
        _reduce_rows(w, source, [along], _spread(result, kept, ndim), search, work, is_independent=True)
        return result

    return lower


rule(Laziness.CONSUMER, "argmax")(_search(np.greater))
rule(Laziness.CONSUMER, "argmin")(_search(np.less))
