"""Lowers a whole graph to one function of the loop IR: its loops, their exits, its branches and errstates."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from frametools.backends.llvm.context import Checkpoint, Context
from frametools.backends.llvm.ir.builder import Builder
from frametools.backends.llvm.ir.model import ONE, TRUE, ZERO, Block, Function, Label, Value, constant, known
from frametools.backends.llvm.ir.speculating import may_speculate, speculate
from frametools.backends.llvm.ir.verifying import verify
from frametools.backends.llvm.lowering import Results, StatementLowering, Tally, Variables
from frametools.backends.llvm.rules.effects import reserve_places
from frametools.backends.llvm.rules.numbers import as_index, truth_of
from frametools.backends.llvm.runtime.forms import Form, NumberForm
from frametools.backends.llvm.runtime.resuming import Position, Slot
from frametools.backends.llvm.statements import is_pure
from frametools.backends.llvm.values import Array, Boxed, Held, Scalar, Unsupported, as_held
from frametools.graph import Branch, Certainty, Errstate, Graph, Loop, Node, nodes_in

_WORK_A_NODE = 10
_FEW_PASSES = 1 << 12  # A loop of at most so many passes pays for them all before it starts.
# Both estimates are rough, so a loop with call-outs has to promise this much more than it costs.
_MARGIN = 1.5
_USUAL_PASSES = 100
_ENDLESS = constant(1 << 61)
_INPUTS = "inputs"  # The root of all arrays that the caller gives, as they may overlap.


@dataclasses.dataclass
class _OpenLoop:
    end: Label
    carried: list[Variables]
    forms: list[Form | None]  # what the carried values turn out to need


class Lowering(StatementLowering):
    def __init__(
        self,
        graph: Graph,
        is_strict: bool,
        learnt: dict[Node, Form],
        on_surprise: Callable[[Node, Any], None],
    ) -> None:
        super().__init__(graph, is_strict, learnt, on_surprise)
        self._carried: dict[Node, list[Form | None]] = {}
        self._open: dict[Graph, _OpenLoop] = {}  # by their bodies

    def run(self, forms: Sequence[Form]) -> tuple[list[Function], list[Slot], dict[Node, Slot]]:
        """Returns the functions, of which the first is the graph, and the slots of its inputs and outputs."""
        cx, graph = self.cx, self.graph
        reserve_places(cx, list(graph.walk()))
        for node, form in zip(graph.inputs, forms, strict=True):
            value = cx.fetch(node, form)
            if isinstance(value, Array | Boxed):
                value = dataclasses.replace(value, bit=ZERO)
            cx.live[node] = (
                dataclasses.replace(value, root=_INPUTS) if isinstance(value, Array) else value,
                form,
            )
        is_whole = self.region(graph, None)
        outputs = cx.spill({node: cx.live[node] for node in nodes_in(graph.outputs) if is_whole})
        functions = [
            Function("graph", [self.b.frame, self.b.scratch_base], self.b.block),
            *cx.module.functions,
        ]
        for function in functions:
            verify(function)
        return functions, list(map(cx.slot, graph.inputs, forms)), outputs

    def lower_control(self, node: Node, position: Position) -> Results:
        values: Results = getattr(self, f"_{node.op}")(node, position)
        return values

    def _held(self, arg: Any) -> Held | None:
        if isinstance(arg, Node):
            return self.cx.live[arg][0] if arg in self.cx.live else None
        return None if arg is Ellipsis else as_held(arg)

    def _raise(self, node: Node, position: Position) -> Results:
        self.cx.leave()
        return []

    def _errstate(self, node: Errstate, position: Position) -> Results:
        cx = self.cx
        if set(node.kwargs.values()) - {"ignore"}:
            raise Unsupported("an errstate that warns or raises")
        cx.settle()
        live, modes = cx.live, cx.modes
        cx.live, cx.modes = dict(live), node.kwargs
        self.region(node.body, position)
        values = [self._held(output) for output in node.body.outputs]
        cx.live, cx.modes = live, modes
        return values

    def _branch(self, branch: Branch, position: Position) -> Results:
        cx, b = self.cx, self.b
        condition = truth_of(cx, self._held(branch.args[0]))
        cx.settle()
        live, checkpoint, before = cx.live, cx.checkpoint, dataclasses.replace(self.tally)
        blocks: tuple[Block, Block] = [], []
        forms: list[Form | None] = [None] * len(branch.results)
        ends, costs = [], []
        for arm, block in zip(branch.regions, blocks, strict=True):
            cx.live, cx.checkpoint, self.tally.spent = dict(live), checkpoint, 0
            with b.inside(block):
                if arm.nodes and arm.nodes[-1].op == "raise":  # Its message is of no use before that.
                    cx.begin_statement()
                    cx.leave()
                else:
                    self.region(arm, position)
                ends.append([self._held(output) for output in arm.outputs])
                forms = list(map(self.join, forms, ends[-1]))
            costs.append(self.tally.spent)
        cx.live, cx.checkpoint = live, checkpoint
        self.tally.saved, self.tally.spent = (before.saved + self.tally.saved) / 2, before.spent + min(costs)
        results = [Variables(b, form) for form in forms]
        if cx.before_loops and is_pure(branch) and all(may_speculate(b, block) for block in blocks):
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
        self.cx.settle()
        while position.region not in self._open:
            assert position.outer is not None
            position = position.outer
        loop = self._open[position.region]
        self._carry(loop, [self._held(arg) for arg in node.args], clears=True)
        self.b.break_if(TRUE, loop.end)
        return []

    def _carry(self, loop: _OpenLoop, values: Results, clears: bool) -> None:
        """A value that doesn't fit its variables is left out, as the loop will be lowered again."""
        loop.forms = list(map(self.join, loop.forms, values))
        for variables, form, value in zip(loop.carried, loop.forms, values, strict=True):
            if form == variables.form and (clears or value is not None):
                variables.set(value)

    def _loop(self, loop: Loop, position: Position) -> Results:
        """Lowers the body again with more general forms, until those of the carried values stop changing."""
        cx, b = self.cx, self.b
        start, stop, step = (
            _ENDLESS if bound is None else as_index(cx, self._held(bound)) for bound in loop.args[:3]
        )
        passes = _count_passes(cx, start, stop, step)
        starts = [
            None
            if arg is None and result.info and result.info.certainty > Certainty.NOTHING
            else self._held(arg)
            for arg, result in zip(loop.args[3:], loop.results, strict=True)
        ]
        forms = list(map(self.join, self._carried.get(loop, [None] * len(starts)), starts))
        # What only starts the loop off can be freed during it.
        kept = {*loop.body.uses(), *nodes_in(loop.args[1:3])}
        spent = [node for node in position.statements[position.number].dying if node not in kept]
        outer, before_loops = (
            {node: held for node, held in cx.live.items() if node not in spent},
            cx.before_loops,
        )
        cx.spill(outer)
        cx.before_loops = before_loops or {loop, *outer}
        work = _WORK_A_NODE * (1 + sum(1 for _ in loop.body.walk()))
        is_prepaid = passes.bounds[1] <= _FEW_PASSES
        if is_prepaid:
            cx.charge(b.mul(passes, work))
        before, mark, functions = self.tally, b.mark(), len(cx.module.functions)
        while True:
            self.tally = Tally(instructions=before.instructions)
            carried = [Variables(b, form) for form in forms]
            for variables, value in zip(carried, starts, strict=True):
                variables.set(value)
            with b.leavable() as end, b.count(start, stop) if step == ONE else b.count(0, passes) as number:
                opened = self._open[loop.body] = _OpenLoop(end, carried, forms)
                if not is_prepaid:
                    cx.charge(constant(work))
                counter = Scalar(int, (number if step == ONE else _counter(b, number, start, stop, step),))
                cx.live = outer | {loop.body.inputs[0]: (counter, NumberForm((int,)))}
                for node, variables in zip(loop.body.inputs[1:], carried, strict=True):
                    self.bind(node, variables.get())
                self._pass(loop, position, opened)
            if opened.forms == forms:
                break
            forms = self._carried[loop] = opened.forms
            b.cut(mark)
            del cx.module.functions[functions:]
        tally, cx.live, cx.before_loops = self.tally, outer, before_loops
        if tally.saved < tally.spent * _MARGIN:
            called_out = [node for node in loop.body.walk() if node in self.reasons]
            called_out.sort(key=lambda node: isinstance(node, Loop))  # An inner loop's reason is like ours.
            why = self.reasons[called_out[0]] if called_out else ""
            raise Unsupported(f"calling out on each pass would cost more than the rest gains ({why})")
        saved = before.saved + (tally.saved - tally.spent) * (known(passes) or loop.passes or _USUAL_PASSES)
        self.tally = Tally(saved, before.spent, tally.instructions)
        results = [variables.get() for variables in carried]
        if not before_loops and any(node.is_effect for node in loop.body.walk()):
            cx.live = outer | {
                node: (value, form)
                for node, value, form in zip(loop.results, results, forms, strict=True)
                if value and form
            }
            # No guard uses this checkpoint, but the last one has registers that are gone.
            cx.checkpoint = Checkpoint(position, {})
            cx.carry_out_effects()
            cx.live = outer
        return results

    def _pass(self, loop: Loop, position: Position, opened: _OpenLoop) -> None:
        debts = self.cx.debts
        self.region(loop.body, position)
        if self.cx.debts > debts:
            self.cx.repay(int(self.tally.saved))
        self._carry(opened, [self._held(output) for output in loop.body.outputs], clears=False)


def _count_passes(cx: Context, start: Value, stop: Value, step: Value) -> Value:
    b, limit = cx.b, _ENDLESS.value
    cx.require(
        b.all([b.op("ne", step, 0), *(b.between(-limit, each, limit) for each in (start, stop, step))])
    )
    is_rising = b.lt(0, step)
    distance, stride = (
        b.select(is_rising, b.sub(stop, start), b.sub(start, stop)),
        b.select(is_rising, step, b.sub(0, step)),
    )
    return b.op("udiv", b.add(b.op("smax", distance, 0), b.sub(stride, 1)), b.assume(stride, 1, limit))


def _counter(b: Builder, number: Value, start: Value, stop: Value, step: Value) -> Value:
    low = start.bounds[0] if step.bounds[0] > 0 else min(start.bounds[0], stop.bounds[0] + 1)
    high = start.bounds[1] if step.bounds[1] < 0 else max(start.bounds[1], stop.bounds[1] - 1)
    return b.assume(b.add(start, b.mul(number, step)), low, high)
