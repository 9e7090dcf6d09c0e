"""Nests of loops over arrays. This is where lazy operands are finally computed, all in the same loop."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from frametools import payoff
from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import BOOL, I8, ONE, TRUE, ZERO, Value, constant, known
from frametools.machine.llvm.jit import vector_bytes
from frametools.machine.rules.arrays.base.values import (
    Addresses,
    Array,
    Dtype,
    Lazy,
    Operand,
    Order,
    Shape,
    are_joined,
    dtype_of,
    gathered,
    is_dense,
    leaves,
    long_axes,
    machine_types,
    padded,
    walk,
)
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.loops.inner_loops import InnerLoop
from frametools.machine.values import Parts, Scalar

_MAY_GROW_LARGE = payoff.WORK_FOR_THREADS // 100  # elements, when it was traced
_BLOCK = 512  # elements that NumPy's loops are given at a time, few enough to stay in the nearest cache
_WORK_OF_A_LOOP = 15  # for each element, where an inline operation counts as one and an array as two


def load(b: Builder, dtype: Dtype, base: Value, index: Value = ZERO, step: Value = ZERO) -> Parts:
    if dtype.kind == "b":
        return (b.op("ne", b.load(I8, base, index, step), 0),)
    kinds = machine_types(dtype)
    return tuple(
        b.load(kind, b.add(base, part * kind.bits // 8), index, step) for part, kind in enumerate(kinds)
    )


def load_to_copy(b: Builder, dtype: Dtype, base: Value, index: Value = ZERO, step: Value = ZERO) -> Parts:
    """A truth value comes with its byte as a second part, as NumPy's copies keep one that isn't 0 or 1.

    `store` writes that byte. Whatever computes with the value takes only the first part.
    """
    if dtype.kind != "b":
        return load(b, dtype, base, index, step)
    byte = b.load(I8, base, index, step)
    return b.op("ne", byte, 0), byte


def byte_of(b: Builder, truth: Parts) -> Value:
    return truth[1] if len(truth) > 1 else b.op("zext", truth[0], to=I8)


def store(
    b: Builder, parts: Parts, base: Value, index: Value = ZERO, step: Value = ZERO, when: Value = TRUE
) -> None:
    if parts and parts[0].type is BOOL:  # `None` has no parts.
        parts = (byte_of(b, parts),)
    for part, value in enumerate(parts):
        b.store(value, b.add(base, part * value.type.bits // 8), index, step, when)


@dataclass
class NestRow:
    """The innermost loop of a nest: where each operand's elements start, and how far apart they are."""

    addressing: dict[Operand, tuple[Value, Value]]
    low: Value
    high: Value

    def addressing_from(self, b: Builder, index: Value) -> dict[Operand, tuple[Value, Value]]:
        items = self.addressing.items()
        return {each: (b.add(base, b.mul(index, step)), step) for each, (base, step) in items}


class Cursor:
    """One pass of the innermost loop."""

    def __init__(self, b: Builder, row: NestRow, index: Value) -> None:
        self._b, self._addressing, self.index = b, row.addressing, index
        self._computed: dict[Operand, Parts] = {}

    def get(self, operand: Operand) -> Parts:
        if operand not in self._computed:
            self._computed[operand] = self._compute(operand)
        return self._computed[operand]

    def _compute(self, operand: Operand) -> Parts:
        b = self._b
        if isinstance(operand, Scalar):
            return operand.parts
        if operand in self._addressing:
            base, step = self._addressing[operand]
            if isinstance(operand, Addresses):
                return (b.add(base, b.mul(self.index, step)),)
            return load_to_copy(b, operand.dtype, base, ZERO if step == ZERO else self.index, step)
        assert isinstance(operand, Lazy) and operand.compute is not None
        return operand.compute(*map(self.get, operand.operands))

    def put(self, array: Operand, parts: Parts, when: Value = TRUE) -> None:
        base, step = self._addressing[array]
        store(self._b, parts, base, self.index, step, when)


def work_of(*operands: Operand) -> int:
    """For each element."""
    costs = {Scalar: 0, Array: 2, Addresses: 1, Lazy: 1}
    return sum(
        _WORK_OF_A_LOOP if getattr(each, "loop", None) else costs[type(each)] for each in walk(*operands)
    )


def may_leave(operand: Operand) -> bool:
    return any(isinstance(each, Lazy) and each.may_leave for each in walk(operand))


@contextlib.contextmanager
def rows(
    w: ArrayWriter,
    shape: Shape,
    order: Order,
    arrays: Sequence[Array],
    work: Value | None,
    is_independent: bool,
) -> Iterator[NestRow]:
    """All loops of a nest but the innermost. Axes that every array steps through as one become one loop.

    `work` is that for each element. It is None for a nest inside another, which has accounted for it.
    """
    b = w.b
    views = [_stretched(array, shape) for array in arrays]
    groups: list[list[int]] = []
    for axis in (axis for axis in order if known(shape[axis]) != 1):
        if groups and all(are_joined(b, view, [groups[-1][-1], axis]) for view in views):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    sizes = [b.product(shape[axis] for axis in group) for group in groups] or [ONE]
    steps = [[view.strides[group[-1]] for view in views] for group in groups] or [[ZERO] * len(views)]
    bounds = [(ZERO, size) for size in sizes]
    with contextlib.ExitStack() as nest:
        if work is not None:
            total = b.mul(b.product(sizes), work)
            w.charge(total)
            if is_independent and _may_be_large(w, total):
                bounds[0] = nest.enter_context(w.shared(sizes[0], total))
        bases = [view.data for view in views]
        for (low, high), strides in zip(bounds[:-1], steps, strict=False):
            index = nest.enter_context(b.count(low, high))
            bases = [b.add(base, b.mul(index, stride)) for base, stride in zip(bases, strides, strict=True)]
        yield NestRow(dict(zip(arrays, zip(bases, steps[-1], strict=True), strict=True)), *bounds[-1])


def _stretched(array: Array, shape: Shape) -> Array:
    """With a stride of zero on each axis that is broadcast."""
    array = padded(array, len(shape))
    strides = tuple(
        ZERO if size == ONE else stride for size, stride in zip(array.shape, array.strides, strict=True)
    )
    return replace(array, strides=strides)


def _may_be_large(w: ArrayWriter, work: Value) -> bool:
    """Threads need the loop in a function of its own. A short loop in another would feel that call."""
    if work.bounds[1] < payoff.WORK_FOR_THREADS or not w.has_soft_checks or w.follows_blas:
        return False
    return known(work) is not None or not w.is_in_loop or w.expected_size > _MAY_GROW_LARGE


def for_each(
    w: ArrayWriter,
    shape: Shape,
    order: Order,
    operands: Sequence[Operand],
    visit: Callable[[Cursor], None],
    *,
    is_independent: bool = True,
    is_shareable: bool = True,
    is_inner: bool = False,
    fresh: Array | None = None,
) -> None:
    """Calls `visit` for the body of the innermost loop.

    `fresh` is a new array to which `visit` only copies the last operand. NumPy's loop may then write it
    instead.

    If the elements of a row are independent, it is vectorised. If the rows are too, they may go to threads.
    """
    parts = list(walk(*operands))
    widest = max((each.dtype.itemsize for each in parts if not isinstance(each, Scalar)), default=8)
    most_lanes = vector_bytes() // widest
    lanes = most_lanes if is_independent else 1
    staged = [each for each in parts if isinstance(each, Lazy) and each.loop is not None]
    work = None if is_inner else constant(work_of(*operands))
    with rows(w, shape, order, leaves(*operands), work, is_independent and is_shareable) as whole:
        if not staged:
            _run(w.b, whole, lanes, visit)
            return
        with w.b.in_blocks(whole.low, whole.high, _BLOCK) as (start, length):
            row = NestRow(whole.addressing_from(w.b, start), ZERO, length)
            *earlier, last = staged
            is_adjacent = fresh is not None and known(row.addressing[fresh][1]) == fresh.dtype.itemsize
            is_direct = is_adjacent and last is operands[-1]
            for lazy in earlier:
                _stage(w, lazy, row, most_lanes, None)
            _stage(w, last, row, most_lanes, fresh if is_direct else None)
            if not is_direct:
                _run(w.b, row, lanes, visit)


def _run(b: Builder, row: NestRow, lanes: int, visit: Callable[[Cursor], None]) -> None:
    with b.count(row.low, row.high, lanes if row.high.bounds[1] >= lanes else 1) as index:
        visit(Cursor(b, row, index))


def _stage(w: ArrayWriter, lazy: Lazy, row: NestRow, lanes: int, target: Array | None) -> None:
    """Has NumPy's loop compute a block of the lazy array, into the target or else into scratch memory."""
    b, arguments = w.b, []
    for operand in lazy.operands:
        itemsize = dtype_of(operand).itemsize
        step = constant(itemsize)
        if isinstance(operand, Scalar):
            cell = w.scratch(itemsize)
            store(b, operand.parts, cell)
            arguments.append((cell, ZERO))
        elif operand in row.addressing and row.addressing[operand][1] == step:
            arguments.append(row.addressing[operand])
        else:
            buffer = w.scratch(_BLOCK * itemsize)
            _run(b, row, lanes, lambda at: store(b, at.get(operand), buffer, at.index, step))  # noqa: B023
            arguments.append((buffer, step))
            row.addressing[operand] = arguments[-1]
    size = lazy.dtype.itemsize
    arguments.append(row.addressing[target] if target else (w.scratch(_BLOCK * size), constant(size)))
    lazy.loop.call_checked(w, [base for base, _ in arguments], row.high, [step for _, step in arguments])
    row.addressing[lazy] = arguments[-1]


def call_on_scalars(w: ArrayWriter, loop: InnerLoop, operands: Sequence[Parts]) -> Parts:
    cells = [w.scratch(dtype.itemsize) for dtype in loop.dtypes]
    for parts, cell in zip(operands, cells, strict=False):
        store(w.b, parts, cell)
    loop.call_checked(w, cells, 1, [*[0] * len(operands), loop.dtypes[-1].itemsize])
    return load(w.b, loop.dtypes[-1], cells[-1])


def only_element(w: ArrayWriter, source: Operand) -> Scalar:
    """Of an operand with no axes."""
    computed: dict[Operand, Parts] = {}
    for each in walk(source):
        if isinstance(each, Lazy):
            operands = [computed[operand] for operand in each.operands]
            computed[each] = (
                each.compute(*operands) if each.compute else call_on_scalars(w, each.loop, operands)
            )
        elif isinstance(each, Array):
            computed[each] = (each.data,) if isinstance(each, Addresses) else load(w.b, each.dtype, each.data)
        else:
            computed[each] = each.parts
    dtype = dtype_of(source)
    return Scalar(dtype.type, computed[source][: len(machine_types(dtype))])


def fill(
    w: ArrayWriter, target: Array, source: Operand, is_inner: bool = False, is_fresh: bool = False
) -> None:
    """The source has the target's dtype. Where they share memory, they do so element for element."""

    def visit(at: Cursor) -> None:
        at.put(target, at.get(source))

    if type(source) is Array and (source.shape, source.order) == (target.shape, target.order):
        target_reals, source_reals = target.as_reals(w.b), source.as_reals(w.b)
        if target_reals and source_reals:
            target, source = target_reals, source_reals
    fresh = target if is_fresh else None
    for_each(w, target.shape, target.order, [target, source], visit, is_inner=is_inner, fresh=fresh)


def materialised(w: ArrayWriter, source: Array | Lazy, is_result: bool = False) -> Array:
    if isinstance(source, Array):
        return source
    spare = _spare_for(w, source) if is_result and not may_leave(source) else None
    target = spare or w.allocate(source.dtype, source.shape, source.order, is_result=is_result)
    fill(w, target, source, is_fresh=spare is None)
    return target


def _spare_for(w: ArrayWriter, source: Lazy) -> Array | None:
    """A temporary that the result can overwrite, as it would in NumPy."""
    read = leaves(source) + gathered(source)
    for array in w.spare:
        is_alike = (array.dtype.char, array.shape) == (source.dtype.char, source.shape) and array.is_writeable
        is_unshared = [each for each in read if each.root in (array.root, None)] == [array]
        is_own = is_unshared and not isinstance(array, Addresses) and array.root is not None
        if is_alike and is_own and long_axes(array) == long_axes(source) and is_dense(w.b, array):
            return array
    return None
