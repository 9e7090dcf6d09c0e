"""A chain as something to call.

A kernel never warns and never raises. It runs with floating-point errors trapped, and if anything is amiss it
gives up, so that the chain's own nodes run and NumPy reports it in its own words, from the user's line.
"""

from __future__ import annotations

import operator
from collections.abc import Container
from typing import Any

import numpy as np

from frametools import payoff
from frametools.arrays.error_state import call_with_errstate, errors_only_warn
from frametools.backends.fused.blockwise import BlockOperation, StepKind, cost_of, dtype_of, is_array, is_view
from frametools.backends.fused.chains import Chain
from frametools.backends.fused.schedules import Schedule, StepList, Unsuitable, is_row_major
from frametools.graph import Graph, Node
from frametools.graph.to_function import to_function
from frametools.guards.interrupts import reraise_interrupt
from frametools.machine.workers.threads import get_threads, without_handlers

_MOST_SCHEDULES = 16
_LONGEST_REST = 64

# What an operation may raise. Anything else is a signal handler's, and not ours to swallow.
FAILURES = (ArithmeticError, ValueError, TypeError, IndexError, MemoryError)


def smallest_size(chain: Chain) -> int:
    """The fewest elements for which a kernel beats the chain's own nodes."""
    cost = sum(map(cost_of, chain.steps.values()))
    if chain.store is not None:
        cost += 1
    arrays = [array for node in chain.steps for array in (node, *node.operands) if is_array(array)]
    itemsize: int = max(dtype_of(array).itemsize for array in arrays)
    return max(payoff.SMALLEST_FUSED, payoff.SMALLEST_FUSED * payoff.LEAST_FUSED_WORK // cost) // itemsize


def traps(modes: Any) -> dict[str, Any]:
    """Arguments for `np.errstate` that raise each error that the program would hear of."""
    return {error: "raise" for error, mode in modes.items() if mode != "ignore"}


def fingerprint(value: Any, transparent: Container[Node]) -> object:
    """Equal only for equal arguments. Views and `transparent` nodes go by how they are made."""
    if isinstance(value, Node):
        if value not in transparent and not is_view(value):
            return value
        return value.op, value.target, fingerprint((value.args, sorted(value.kwargs.items())), transparent)
    if type(value) is slice:
        return slice, fingerprint((value.start, value.stop, value.step), transparent)
    if type(value) in (tuple, list):
        return type(value), *(fingerprint(item, transparent) for item in value)
    if isinstance(value, float | np.generic):
        return type(value), np.asarray(value).tobytes()  # 0.0 == -0.0
    return type(value), value if type(value) in (int, bool, str) else id(value)


class Kernel:
    """Takes the chain's `inputs`, and returns a list of its `outputs`, or None if it gives up."""

    def __init__(self, chain: Chain, inputs: list[Node], outputs: list[Node]) -> None:
        whole = [node for node in chain.nodes if node not in chain.steps and node is not chain.store]
        operands, steps, array_of, value_of = _number(chain, whole)
        arrays = list(dict.fromkeys(array_of[node] for node in outputs if node in chain.steps))
        passed = [node for node in outputs if node not in chain.steps]
        destination, reads = [], []
        if chain.store is not None:
            array, index, value = chain.store.args
            whole.append(Node("call", operator.getitem, (array, index)))
            destination = whole[-1:]
            readers = [node for node in chain.nodes[:-1] if not is_view(node) and node.op != "attribute"]
            reads = [n for node in readers for n in node.operands if is_array(n) and n not in chain.steps]
            # If later steps read it, they would see the destination's strides.
            stored = value_of[array_of[value]]
            self._may_store_directly = not any(stored in step.args for step in steps)
            self._stored_kind = steps[stored - len(operands)].kind
            arrays.append(array_of[value])
        varying = {
            n for n, operand in enumerate(operands) if isinstance(operand, Node) and not is_array(operand)
        }
        required = {n for n, step in enumerate(steps, len(operands)) if varying.intersection(step.args)}
        self._step_list = StepList(steps, [value_of[array] for array in arrays], bool(destination), required)
        self._picks = [
            arrays.index(array_of[node]) if node in chain.steps else len(arrays) + passed.index(node)
            for node in outputs
        ]
        parts = [tuple(operands), tuple(passed), tuple(destination), tuple(reads)]
        self._prepare = to_function(Graph("prepare", chain.first.origin, inputs, whole, parts))
        self._is_single = len(chain.steps) == 1 and bool(outputs)
        self._smallest = smallest_size(chain)
        self._schedules: dict[object, Schedule | None] = {}
        self._rest = self._next_rest = 0  # calls to sit out: now, and after the next failure

    def __call__(self, *inputs: Any) -> list[Any] | None:
        threads = get_threads()
        if self._is_single and threads == 1:
            return None
        if self._rest > 0:
            self._rest -= 1
            return None
        modes = np.geterr()
        try:
            outputs = call_with_errstate(traps(modes), self._run, inputs, threads, modes)
        except FAILURES:
            reraise_interrupt()
            # Data that warn once are likely to again, and every attempt is time lost.
            self._rest, self._next_rest = self._next_rest, min(2 * self._next_rest + 1, _LONGEST_REST)
            return None
        self._next_rest = 0
        return outputs

    def _run(self, inputs: tuple[Any, ...], threads: int, modes: Any) -> list[Any] | None:
        operands, passed, destinations, reads = self._prepare(*inputs)
        schedule = self._schedule(operands, any(mode != "ignore" for mode in modes.values()))
        if schedule is None:
            return None
        is_direct = False
        for destination in destinations:
            if (
                type(destination) is not np.ndarray
                or (destination.shape, destination.dtype) != schedule.results[-1]
            ):
                return None
            in_order = is_row_major(destination.T if schedule.order == "F" else destination)
            if not in_order or not destination.flags.writeable:
                return None
            is_direct = self._can_store_directly(destination, reads, modes)
        result_types = schedule.results[:-1] if is_direct else schedule.results
        results = [np.empty(shape, dtype, schedule.order) for shape, dtype in result_types]
        if is_direct:
            results += destinations
            if not without_handlers(lambda: schedule.run(operands, results, threads, must_finish=True)):
                return None
        else:
            schedule.run(operands, results, threads)
            if destinations and not without_handlers(
                lambda: schedule.copy(results[-1], destination, threads)
            ):
                return None
        results += passed
        return [results[pick] for pick in self._picks] or [None]  # An empty list would mean failure.

    def _can_store_directly(self, destination: Any, reads: tuple[Any, ...], modes: Any) -> bool:
        """Giving up after the store must do no harm: the nodes must then find their operands as they were,
        and be sure to get as far as writing the destination."""
        return (
            self._may_store_directly
            and (self._stored_kind is StepKind.EXACT or destination.strides[-1] == destination.itemsize)
            and not any(np.may_share_memory(destination, array) for array in reads)
            and errors_only_warn(modes)
        )

    def _schedule(self, operands: tuple[Any, ...], traps_errors: bool) -> Schedule | None:
        key = traps_errors, *map(_signature, operands)
        try:
            return self._schedules[key]
        except KeyError:
            pass
        is_full = len(self._schedules) >= _MOST_SCHEDULES
        if (
            is_full
            and max(getattr(each, "size", 1) for each in operands) < payoff.WORTH_A_SCHEDULE * self._smallest
        ):
            return None
        try:
            schedule = Schedule(self._step_list, operands, traps_errors)
        except Unsuitable:
            schedule = None
        if schedule is not None and schedule.size < self._smallest:
            schedule = None
        if not is_full:
            self._schedules[key] = schedule
        return schedule


def _signature(operand: Any) -> object:
    if type(operand) is np.ndarray:
        return operand.shape, operand.strides, operand.dtype.num, operand.dtype, operand.flags.aligned
    return type(operand)


def _number(
    chain: Chain, whole: list[Node]
) -> tuple[list[Any], list[BlockOperation], dict[Node, Node], dict[Node, int]]:
    """Numbers the chain's values, so that work that it repeats is done once.

    Gives the operands, the steps, the node that made each step's array (another, if it worked in place), and
    the value that each such array ends up with.
    """
    transparent = set(whole)
    operands: dict[object, Any] = {}
    for operation in chain.steps.values():
        for arg in operation.args:
            if not (isinstance(arg, Node) and arg in chain.steps):
                operands.setdefault(fingerprint(arg, transparent), arg)
    numbers = {key: number for number, key in enumerate(operands)}
    steps: dict[BlockOperation, int] = {}
    array_of: dict[Node, Node] = {}
    value_of: dict[Node, int] = {}
    for node, operation in chain.steps.items():
        args = tuple(
            value_of[array_of[arg]]
            if isinstance(arg, Node) and arg in chain.steps
            else numbers[fingerprint(arg, transparent)]
            for arg in operation.args
        )
        array_of[node] = array_of[node.args[0]] if operation.in_place else node
        value_of[array_of[node]] = steps.setdefault(operation._replace(args=args), len(numbers) + len(steps))
    return list(operands.values()), list(steps), array_of, value_of
