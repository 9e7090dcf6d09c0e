"""Lowers a whole graph to one function of the loop IR: its loops, their exits, its branches and errstates."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from frametools import payoff
from frametools.backends.llvm.grouping import is_pure
from frametools.backends.llvm.lowering.expectations import carried_encoding
from frametools.backends.llvm.lowering.nodes import least_plain_time, works_on_arrays
from frametools.backends.llvm.lowering.statements import Balance, Results, StatementLowering, Variables
from frametools.backends.llvm.runtime.resuming import Position
from frametools.graph import Branch, Certainty, Errstate, Graph, Loop, Node, nodes_in
from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import I64, ONE, TRUE, ZERO, Block, IRFunction, Label, Value, constant, known
from frametools.machine.ir.speculating import may_speculate, speculate
from frametools.machine.ir.verifying import verify
from frametools.machine.rules.arrays.base.encodings import ArrayEncoding
from frametools.machine.rules.arrays.base.values import Array
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.numbers.conversions import as_index, truth_of
from frametools.machine.runtime import layout
from frametools.machine.runtime.encodings import Encoding, NumberEncoding, Slot
from frametools.machine.runtime.helpers import helper
from frametools.machine.values import Boxed, Held, Scalar, Unsupported, as_held
from frametools.machine.writer import Checkpoint, CodeWriter

_WORK_A_NODE = 10
_FEW_PASSES = 1 << 12  # An innermost loop on numbers with at most so many passes has no poll.
_ENDLESS = constant(1 << 61)  # The bound of a `while`, and the largest of any loop: a difference of two fits.
_INPUTS = "inputs"  # The root of all arrays that the caller gives, as they may overlap.


@dataclasses.dataclass
class _LoopInProgress:
    end: Label
    carried: list[Variables]
    encodings: list[Encoding | None]  # what the carried values turn out to need


class Lowering(StatementLowering):
    def __init__(
        self,
        graph: Graph,
        is_strict: bool,
        learnt: dict[Node, Encoding],
        on_surprise: Callable[[Node, Any], None],
    ) -> None:
        super().__init__(graph, is_strict, learnt, on_surprise)
        self.end: int | None = None  # the number of the exit that the code takes when it has done everything
        self._carried: dict[Node, list[Encoding | None]] = {}
        self._open: dict[Graph, _LoopInProgress] = {}  # by their bodies

    def run(self, encodings: Sequence[Encoding]) -> tuple[list[IRFunction], list[Slot], dict[Node, Slot]]:
        """Returns the functions, of which the first is the graph, and the slots of its inputs and outputs."""
        w, graph = self.w, self.graph
        for node, encoding in zip(graph.inputs, encodings, strict=True):
            value = w.fetch(node, encoding)
            if isinstance(value, Array):
                value = dataclasses.replace(value, bit=ZERO, root=_INPUTS)
            elif isinstance(value, Boxed):
                value = dataclasses.replace(value, bit=ZERO)
            w.live[node] = value, encoding
        is_whole = self.region(graph, None)
        outputs = w.spill({node: w.live[node] for node in nodes_in(graph.outputs) if is_whole})
        if is_whole:
            w.checkpoint = Checkpoint(None, w.checkpoint.safepoint.live, w.checkpoint.safepoint)
            w.cover(least_plain_time(graph))
            w.tell_covered()
            w.leave()
        self.end = w.checkpoint.number if is_whole else None
        functions = [
            w.function("graph"),
            *w.outlined,
            *self.effects.publishing(),
            *_fingerprinting(encodings),
        ]
        for function in functions:
            verify(function)
        return functions, list(map(w.slot, graph.inputs, encodings)), outputs

    def lower_control(self, node: Node, position: Position) -> Results:
        values: Results = getattr(self, f"_{node.op}")(node, position)
        return values

    def _held(self, arg: Any) -> Held | None:
        if isinstance(arg, Node):
            return self.w.live[arg][0] if arg in self.w.live else None
        return None if arg is Ellipsis else as_held(arg)

    def _raise(self, node: Node, position: Position) -> Results:
        self.w.leave()
        return []

    def _errstate(self, node: Errstate, position: Position) -> Results:
        w = self.w
        if set(node.kwargs.values()) - {"ignore"}:
            raise Unsupported("an errstate that warns or raises")
        w.settle()
        live, modes = w.live, w.modes
        w.live, w.modes = dict(live), node.kwargs
        self.region(node.body, position)
        values = [self._held(output) for output in node.body.outputs]
        w.live, w.modes = live, modes
        return values

    def _branch(self, branch: Branch, position: Position) -> Results:
        w, b = self.w, self.b
        condition = truth_of(w, self._held(branch.args[0]))
        w.settle()
        live, checkpoint, before = w.live, w.checkpoint, dataclasses.replace(self.balance)
        blocks: tuple[Block, Block] = [], []
        encodings: list[Encoding | None] = [None] * len(branch.results)
        ends, costs = [], []
        for arm, block in zip(branch.regions, blocks, strict=True):
            w.live, w.checkpoint, self.balance.spent = dict(live), checkpoint, 0
            with b.inside(block):
                if arm.nodes and arm.nodes[-1].op == "raise":  # Its message is of no use before that.
                    w.begin_statement()
                    w.leave()
                else:
                    self.region(arm, position)
                ends.append([self._held(output) for output in arm.outputs])
                encodings = list(map(self.join, encodings, ends[-1]))
            costs.append(self.balance.spent)
        w.live, w.checkpoint = live, checkpoint
        self.balance.saved = (before.saved + self.balance.saved) / 2
        self.balance.spent = before.spent + min(costs)
        results = [Variables(b, encoding) for encoding in encodings]
        if self.before_loops and is_pure(branch) and all(may_speculate(b, block) for block in blocks):
            speculate(b, condition, blocks[0])
            speculate(b, b.not_(condition), blocks[1])
            for variables, chosen, other in zip(results, *ends, strict=True):
                variables.set(other)
                variables.set(chosen, when=condition)
        else:
            for block, values in zip(blocks, ends, strict=True):
                with b.inside(block):
                    for variables, value in zip(results, values, strict=True):
                        variables.set(value)
            b.emit("if", condition, detail=False, blocks=blocks)
        return [variables.get() for variables in results]

    def _exit(self, node: Node, position: Position) -> Results:
        self.w.settle()
        while position.region not in self._open:
            assert position.outer is not None
            position = position.outer
        loop = self._open[position.region]
        self._carry(loop, [self._held(arg) for arg in node.args], clears=True)
        self.b.break_if(TRUE, loop.end)
        return []

    def _carry(self, loop: _LoopInProgress, values: Results, clears: bool) -> None:
        """A value that doesn't fit its variables is left out, as the loop will be lowered again."""
        loop.encodings = list(map(self.join, loop.encodings, values))
        for variables, encoding, value in zip(loop.carried, loop.encodings, values, strict=True):
            if encoding == variables.encoding and (clears or value is not None):
                variables.set(value)

    def _loop(self, loop: Loop, position: Position) -> Results:
        """Lowers the body again with more general encodings, until those that it carries stop changing."""
        w, b = self.w, self.b
        start, stop, step = (
            _ENDLESS if bound is None else as_index(w, self._held(bound)) for bound in loop.args[:3]
        )
        passes = _count_passes(w, start, stop, step)
        starts = list(map(self._start, loop.args[3:], loop.results))
        guesses = self._carried.get(loop) or map(carried_encoding, loop.body.inputs[1:])
        encodings = list(map(self.join, guesses, starts))
        # What only starts the loop off can be freed during it.
        kept = {*loop.body.uses(), *nodes_in(loop.args[1:3])}
        spent = [node for node in position.statements[position.number].dying if node not in kept]
        outer = {node: held for node, held in w.live.items() if node not in spent}
        before_loops = self.before_loops
        w.spill(outer)
        self.before_loops = before_loops or {loop, *outer}
        nodes = [node for node in loop.body.walk() if not node.is_for_the_watch]
        work = _WORK_A_NODE * (1 + len(nodes))
        is_light = not any(node.op == "loop" or node.is_effect or works_on_arrays(node) for node in nodes)
        is_prepaid = is_light and passes.bounds[1] <= _FEW_PASSES
        if is_prepaid:
            self.prepaid.add(loop.body)
            w.count_work(b.mul(passes, work))
        else:
            self.prepaid.discard(loop.body)
        before, mark, functions, checkpoint = self.balance, b.mark(), len(w.outlined), w.checkpoint
        while True:
            self.balance, w.checkpoint = Balance(instructions=before.instructions), checkpoint
            carried = [Variables(b, encoding) for encoding in encodings]
            for variables, value in zip(carried, starts, strict=True):
                variables.set(value)
            with b.leavable() as end, b.count(start, stop) if step == ONE else b.count(0, passes) as number:
                opened = self._open[loop.body] = _LoopInProgress(end, carried, encodings)
                if not is_prepaid:
                    w.count_work(work)
                w.cover(least_plain_time(loop.body) + payoff.COVERS_A_NUMBER)
                counter = Scalar(int, (number if step == ONE else _counter(b, number, start, stop, step),))
                w.live = outer | {loop.body.inputs[0]: (counter, NumberEncoding((int,)))}
                for node, variables in zip(loop.body.inputs[1:], carried, strict=True):
                    self.bind(node, variables.get())
                self._pass(loop, position, opened)
            if opened.encodings == encodings:
                break
            encodings = self._carried[loop] = opened.encodings
            b.cut(mark)
            del w.outlined[functions:]
        balance, w.live, self.before_loops = self.balance, outer, before_loops
        if balance.saved < balance.spent * payoff.MARGIN:
            called_out = [node for node in loop.body.walk() if node in self.reasons]
            # An inner loop's reason is like ours, so any other comes first.
            called_out.sort(key=lambda node: isinstance(node, Loop))
            why = self.reasons[called_out[0]] if called_out else ""
            raise Unsupported(f"calling out on each pass would cost more than the rest gains ({why})")
        repeats = known(passes) or loop.passes or payoff.USUAL_INNER_PASSES
        saved = before.saved + (balance.saved - balance.spent) * repeats
        self.balance = Balance(saved, before.spent, balance.instructions)
        return [variables.get() for variables in carried]

    def _start(self, arg: Any, result: Node) -> Held | None:
        """If the carried value's type is certain, None says that it hasn't been assigned yet."""
        is_certain = result.info is not None and result.info.certainty > Certainty.NOTHING
        return None if arg is None and is_certain else self._held(arg)

    def _pass(self, loop: Loop, position: Position, opened: _LoopInProgress) -> None:
        debts = self.w.debts
        self.region(loop.body, position)
        if self.w.is_unchecked:  # The next header's poll has to look.
            self.w.make_poll_due()
        if self.w.debts > debts:
            self.w.repay(int(self.balance.saved))
        self._carry(opened, [self._held(output) for output in loop.body.outputs], clears=False)


def _count_passes(w: ArrayWriter, start: Value, stop: Value, step: Value) -> Value:
    b, limit = w.b, _ENDLESS.value
    w.require(b.all([b.op("ne", step, 0), *(b.between(-limit, each, limit) for each in (start, stop, step))]))
    is_rising = b.lt(0, step)
    distance = b.select(is_rising, b.sub(stop, start), b.sub(start, stop))
    stride = b.select(is_rising, step, b.sub(0, step))
    return b.op("udiv", b.add(b.op("smax", distance, 0), b.sub(stride, 1)), b.assume(stride, 1, limit))


def _counter(b: Builder, number: Value, start: Value, stop: Value, step: Value) -> Value:
    low = start.bounds[0] if step.bounds[0] > 0 else min(start.bounds[0], stop.bounds[0] + 1)
    high = start.bounds[1] if step.bounds[1] < 0 else max(start.bounds[1], stop.bounds[1] - 1)
    return b.assume(b.add(start, b.mul(number, step)), low, high)


def _fingerprinting(encodings: Sequence[Encoding]) -> list[IRFunction]:
    """A function of the inputs' addresses and shapes, since `resize` may free their memory under the code."""
    w = CodeWriter()
    b, total = w.b, w.b.variable(I64, 0)
    arrays = [
        index for index, each in enumerate(encodings, layout.POOL_SIZE) if isinstance(each, ArrayEncoding)
    ]
    for index in arrays:
        b.set(
            total, b.add(b.get(total), b.call(helper("fingerprint"), b.memory, w.object_at(constant(index))))
        )
    b.return_if(TRUE, b.get(total))
    return [w.function("fingerprint")] if arrays else []
