"""How a chain runs on arrays of given shapes, dtypes and strides: its blocks, buffers and layout."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from frametools.arrays.error_state import call_with_errstate
from frametools.backends.fused import blockwise
from frametools.backends.fused.blockwise import DTYPES, SCALARS, BlockOperation, StepKind
from frametools.machine.workers.threads import share

BLOCK = 1 << 19  # bytes: few enough to stay in cache, and enough that threads rarely meet at the GIL
_PLENTY = 32  # blocks: with so many to share out, larger ones are faster
_FEWEST_BLOCKS = 4  # for each thread after the second
_CACHE_LINE = 64


class Unsuitable(Exception):
    """Blocks might not give what NumPy gives for these arrays."""


class StepList(NamedTuple):
    """Values are numbered: the operands, then the steps. The steps' `args` are such numbers."""

    steps: list[BlockOperation]
    results: list[int]  # each is an array of its own, though two may hold the same value
    stores: bool  # the last result may be a slice of the program's own array, with any strides
    required: set[int]  # steps that could raise on a scalar that varies


class ValueType(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


class Schedule:
    """Blocks divide one axis, and take one index of each axis before it. Fortran arrays are transposed.

    A block's values live in a list of registers: slices of operands and results, scalars, and buffers.
    """

    def __init__(self, step_list: StepList, operands: Sequence[Any], traps_errors: bool) -> None:
        self._first_step = len(operands)
        steps = dict(enumerate(step_list.steps, len(operands)))
        self._types = _infer(steps, operands)
        first = step_list.steps[0]
        self._shape = self._types[first.args[0] if first.kind is StepKind.ROWS else len(operands)].shape
        self._itemsize = max(value_type.dtype.itemsize for value_type in self._types if value_type.shape)
        self.size = math.prod(self._shape)
        self.results = [self._types[value] for value in step_list.results]
        self.order = _order(steps, operands, self._types, self._shape)
        if self.order == "F":
            self._shape = self._shape[::-1]
            self._types = [ValueType(shape[::-1], dtype) for shape, dtype in self._types]
        self._divide(steps)
        self._assign(_live(steps, step_list, self._types, traps_errors), step_list)

    def _divide(self, steps: dict[int, BlockOperation]) -> None:
        shape, most = self._shape, BLOCK // self._itemsize
        if self.size >= _PLENTY * most:
            most *= 2
        rows = [self._types[step.args[0]].shape[:-1] for step in steps.values() if step.kind is StepKind.ROWS]
        last = min(map(len, [shape, *rows, *(self._types[value].shape for value in steps)])) - 1
        axis = next((axis for axis in range(last) if math.prod(shape[axis + 1 :]) <= most), last)
        self._leading = shape[: axis + 1]
        if self.size == 0 or any(self._types[value].shape[: axis + 1] != self._leading for value in steps):
            raise Unsuitable
        length = shape[axis]
        count = min(length, math.ceil(math.prod(shape[axis:]) / most))
        edges = [length * n // count for n in range(count + 1)]  # evenly, so that no block is a lone element
        self._longest = math.ceil(length / count)
        self.blocks = [
            ((*outer, slice(start, stop)), stop - start)
            for outer in itertools.product(*map(range, shape[:axis]))
            for start, stop in itertools.pairwise(edges)
        ]

    def _assign(self, steps: dict[int, BlockOperation], step_list: StepList) -> None:
        """Gives each value a register, and each step that needs one a buffer that is free by then."""
        types, spare = self._types, itertools.count(len(self._types))
        last_use = {arg: value for value, step in steps.items() for arg in step.args}
        self._sliced: dict[tuple[int, int], int] = {}  # by operand, and the axes that it is broadcast to
        self._buffers: list[tuple[ValueType, list[int]]] = []
        self._result_registers: list[list[int]] = []
        self._code: list[tuple[Callable[..., Any], Callable[[list[Any]], Any], int]] = []
        copies: dict[int, list[int]] = collections.defaultdict(list)
        in_result: dict[int, list[int]] = {}
        for value in step_list.results:
            if steps[value].allocates or value in in_result:
                self._result_registers.append([next(spare)])
                copies[value] += self._result_registers[-1]
            else:
                self._result_registers.append(in_result.setdefault(value, [value]))
        destination = self._result_registers[-1] if step_list.stores else None
        free: dict[ValueType, list[list[int]]] = collections.defaultdict(list)
        held: dict[int, list[int]] = {}

        def release(values: Sequence[int], now: int) -> None:
            for value in values:
                if value in held and last_use.get(value, now) == now:
                    free[types[value]].append(held.pop(value))

        for value, step in steps.items():
            # Only these are sure to take the same loop when they work in place.
            if step.kind is StepKind.EXACT:
                release(step.args, value)
            if value in in_result:
                if free[types[value]] and in_result[value] is not destination:
                    users = free[types[value]].pop()  # until now, the result can serve as that buffer
                    self._buffers.remove((types[value], users))
                    in_result[value] += users
            elif not step.allocates:
                if not free[types[value]]:
                    self._buffers.append((types[value], []))
                    free[types[value]].append(self._buffers[-1][1])
                held[value] = free[types[value]].pop()
                held[value].append(value)
            release((*step.args, value), value)
            registers = list(step.args)
            for position, arg in enumerate(step.args):
                if arg < self._first_step and types[arg].shape:
                    ndim = len(types[arg if step.kind is StepKind.ROWS else value].shape)
                    registers[position] = self._sliced.setdefault((arg, ndim), next(spare))
            self._code.append((step.run, _fetcher(registers), value))
            self._code += [(blockwise.copy, _fetcher([value]), target) for target in copies[value]]
        self._allocating = [value for value, step in steps.items() if step.allocates]
        self._register_count = next(spare)

    def run(
        self, operands: Sequence[Any], results: Sequence[Any], threads: int, must_finish: bool = False
    ) -> None:
        """With `must_finish`, the results are written whole even if a trapped error is then raised."""
        arrays = [(register, self._align(operands[n], ndim)) for (n, ndim), register in self._sliced.items()]
        for users, result in zip(self._result_registers, results, strict=True):
            arrays += [(register, result.T if self.order == "F" else result) for register in users]

        def work(blocks: Iterator[tuple[Any, int]]) -> None:
            buffers = [(self._allocate(value_type), users) for value_type, users in self._buffers]
            registers = [*operands, *[None] * (self._register_count - len(operands))]
            last_length = None
            for index, length in blocks:
                if length != last_length:
                    last_length = length
                    for buffer, users in buffers:
                        for register in users:
                            registers[register] = buffer[:length]
                for register, array in arrays:
                    registers[register] = array[index]
                for run, fetch, target in self._code:
                    registers[target] = run(*fetch(registers), out=registers[target])
                for register in self._allocating:
                    registers[register] = None

        try:
            # Each thread has buffers of its own, so with few blocks each they would save no memory.
            share(work, self.blocks, min(threads, max(2, len(self.blocks) // _FEWEST_BLOCKS)))
        except (FloatingPointError, MemoryError):  # Any other error comes before the first block is stored.
            if must_finish:
                call_with_errstate({"all": "ignore"}, work, iter(self.blocks))
            raise

    def copy(self, result: Any, destination: Any, threads: int) -> None:
        if self.order == "F":
            result, destination = result.T, destination.T

        def work(blocks: Iterator[tuple[Any, int]]) -> None:
            for index, _ in blocks:
                destination[index] = result[index]

        share(work, self.blocks, min(threads, len(self.blocks)))

    def _align(self, array: Any, ndim: int) -> Any:
        """The array with all the axes that blocks index."""
        if array.ndim < ndim:
            array = array[(None,) * (ndim - array.ndim)]
        if self.order == "F":
            array = array.T
        count = len(self._leading)
        if array.shape[:count] != self._leading:
            array = np.broadcast_to(array, self._leading + array.shape[count:])
        return array

    def _allocate(self, value_type: ValueType) -> Any:
        """A buffer on a cache line, where vector stores are faster than at malloc's 16 bytes."""
        shape = (self._longest, *value_type.shape[len(self._leading) :])
        memory = np.empty(math.prod(shape) * value_type.dtype.itemsize + _CACHE_LINE, np.uint8)
        return np.ndarray(
            shape, value_type.dtype, memory, -memory.__array_interface__["data"][0] % _CACHE_LINE
        )


def _fetcher(registers: list[int]) -> Callable[[list[Any]], Any]:
    """Gives a sequence, as `itemgetter` does not for one index."""
    if len(registers) == 1:
        return operator.itemgetter(slice(registers[0], registers[0] + 1))
    return operator.itemgetter(*registers)


def _infer(steps: dict[int, BlockOperation], operands: Sequence[Any]) -> list[ValueType]:
    """The type of every value. NumPy itself tells the dtypes, from a run on single elements."""
    samples, types = [], []
    for operand in operands:
        is_array = type(operand) is np.ndarray
        if not (operand.dtype in DTYPES if is_array else operand is None or type(operand) in SCALARS):
            raise Unsuitable
        samples.append(np.ones((1,) * operand.ndim, operand.dtype) if is_array else operand)
        types.append(ValueType(getattr(operand, "shape", ()), getattr(operand, "dtype", None)))
    for step in steps.values():
        run = functools.partial(step.run, *(samples[arg] for arg in step.args), out=None)
        sample = call_with_errstate({"all": "ignore"}, run)
        samples.append(sample)
        shapes = [types[arg].shape for arg in step.args]
        shape = np.broadcast_shapes(*shapes)
        if step.kind is StepKind.ROWS:
            if shape[-1] < 2:
                raise Unsuitable
            shape = (*shape[:-1], 1) if sample.ndim == len(shape) else shape[:-1]
        types.append(ValueType(shape, sample.dtype))
        if step.in_place and types[-1] != types[step.args[0]]:
            raise Unsuitable
        if step.kind is StepKind.POWER and shapes[1] not in ((), shape):
            raise Unsuitable
    return types


def _order(
    steps: dict[int, BlockOperation], operands: Sequence[Any], types: list[ValueType], shape: Any
) -> Any:
    """The layout that NumPy would give every step. If the operands disagree, that depends on which
    temporaries NumPy reuses, so the chain is left to it."""
    arrays = {n: operand for n, operand in enumerate(operands) if types[n].shape}
    for value, step in steps.items():
        if step.kind is StepKind.CAST and 1 in types[value].shape:
            raise Unsuitable  # astype orders such axes by their strides
        if step.kind is not StepKind.EXACT and any(
            min(arrays[n].strides) < 0 for n in step.args if n in arrays
        ):
            raise Unsuitable
    if not all(array.flags.aligned for array in arrays.values()):
        raise Unsuitable
    if all(map(is_row_major, arrays.values())):
        return "C"
    inherit_layout = all(
        step.kind is not StepKind.ROWS
        and types[value].shape == shape
        and any(types[arg].shape == shape for arg in step.args)
        for value, step in steps.items()
    )
    if inherit_layout and 1 not in shape and all(is_row_major(array.T) for array in arrays.values()):
        return "F"
    raise Unsuitable


def is_row_major(array: Any) -> bool:
    """Whether each axis steps over all of the later ones, so that no two elements share memory either."""
    extent = array.itemsize
    for size, stride in zip(reversed(array.shape), reversed(array.strides), strict=True):
        if size > 1 and abs(stride) < extent:
            return False
        extent += (size - 1) * abs(stride)
    return True


def _live(
    steps: dict[int, BlockOperation], step_list: StepList, types: list[ValueType], traps_errors: bool
) -> dict[int, BlockOperation]:
    """Without the steps that nothing uses and that can't warn."""
    needed = {*step_list.results, *step_list.required}
    for value, step in reversed(steps.items()):
        dtypes = [types[n].dtype for n in (*step.args, value) if types[n].dtype is not None]
        if value in needed or (traps_errors and not blockwise.is_silent(step.run, dtypes)):
            needed.update((value, *step.args))
    return {value: step for value, step in steps.items() if value in needed}
