"""Lowers a graph's statements to the loop IR, or else calls them out. regions.py adds loops and branches."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from frametools.backends.llvm import rules
from frametools.backends.llvm.context import Checkpoint, Context, NeedsFallback
from frametools.backends.llvm.ir.builder import Builder
from frametools.backends.llvm.ir.model import TRUE, Value, walk
from frametools.backends.llvm.rules.nests import materialised
from frametools.backends.llvm.runtime.forms import BOXED, Form, NumberForm, expected_form, form_of, join
from frametools.backends.llvm.runtime.requests import CallOut
from frametools.backends.llvm.runtime.resuming import Point, Position
from frametools.backends.llvm.statements import Statement, escaping, may_exit, statements_of, unshared_items
from frametools.backends.llvm.values import Array, Held, Lazy, Scalar, Unsupported
from frametools.graph import Certainty, Graph, Loop, Node, map_nodes, nodes_in

_MOST_INSTRUCTIONS = 12_000  # Later statements are left to Python, so that compiling takes seconds at most.
# Rough times in nanoseconds. They only decide whether a loop with call-outs is worth compiling.
_SAVED_ON_A_NUMBER, _SAVED_ON_AN_ARRAY, _SAVED_ON_AN_ELEMENT = 40, 500, 0.2
_COST_OF_A_CALL_OUT, _COST_OF_A_NUMBER, _COST_OF_AN_ARRAY = 1200, 500, 1500
Results = Sequence[Held | None]  # None is a variable that the program hasn't assigned on this path.


class Variables:
    """Carries a value out of a block, or round a loop."""

    def __init__(self, b: Builder, form: Form | None) -> None:
        self.b, self.form = b, form
        self._variables = [b.variable(kind) for kind in form.types] if form else []

    def set(self, value: Held | None, when: Value = TRUE) -> None:
        words = self.form.flatten(self.b, value) if self.form and value else [0] * len(self._variables)  # type: ignore[arg-type]
        for variable, word in zip(self._variables, words, strict=True):
            if word is not None:
                self.b.set(
                    variable, word if when == TRUE else self.b.select(when, word, self.b.get(variable))
                )

    def get(self) -> Held | None:
        return self.form.build(self.b, [self.b.get(each) for each in self._variables]) if self.form else None


@dataclasses.dataclass
class Tally:
    """What has been lowered so far. It is put back when an attempt is given up."""

    saved: float = 0  # nanoseconds, compared with plain Python
    spent: float = 0  # on the call-outs that are always made
    instructions: int = 0


class StatementLowering:
    def __init__(
        self,
        graph: Graph,
        is_strict: bool,
        learnt: dict[Node, Form],
        on_surprise: Callable[[Node, Any], None],
    ) -> None:
        self.graph, self._learnt, self._on_surprise = graph, learnt, on_surprise
        self.cx = Context(is_strict, self._is_temporary)
        self.b = self.cx.b
        self.reasons: dict[Node, str] = {}  # why each node that is called out is
        self.tally = Tally()
        self._uses = collections.Counter(graph.uses())
        self._only_returned = {
            node
            for node, count in collections.Counter(nodes_in(graph.outputs)).items()
            if count == self._uses[node]
        }
        self._escaping = escaping(graph, lambda node, user: self._is_temporary(node))
        self.cx.unshared_items = unshared_items(graph, lambda node, user: self._is_temporary(node))
        self.cx.follows_blas = any(map(rules.wakes_blas_threads, graph.walk()))
        self._statements: dict[Graph, list[Statement]] = {}

    def lower_control(self, node: Node, position: Position) -> Results:
        """For a node that has regions, or that ends one. Returns the values of all its results."""
        raise NotImplementedError

    def _is_temporary(self, node: Any) -> bool:
        if not isinstance(node, Node) or node.info is None or not node.info.is_array:
            return False
        return self._uses[node] == 1 and node.op in ("call", "method") and not (node.name or node.aliases)

    def bind(self, node: Node, value: Held | None) -> None:
        if value is not None and self._uses[node]:
            self.cx.live[node] = value, form_of(self.b, value)

    def join(self, form: Form | None, value: Held | None) -> Form | None:
        if value is None:
            return form
        return join(form, form_of(self.b, value)) if form else form_of(self.b, value)

    def _mark_checkpoint(self, position: Position, is_needed: bool = False) -> None:
        """`is_needed` says that something may have been written, which rules out the last checkpoint."""
        if not is_needed:
            self.cx.settle()
        self.b.inspect()
        self.cx.checkpoint = Checkpoint(position, dict(self.cx.live))

    def region(
        self, region: Graph, outer: Position | None, on_entry: Callable[[], None] = lambda: None
    ) -> bool:
        """Returns False if it leaves the last statements to Python."""
        cx = self.cx
        if region not in self._statements:
            counter = [] if outer is None else region.inputs[:1]  # Going on in Python needs a loop's.
            self._statements[region] = statements_of(region, rules.may_defer, kept=counter)
        position = Position(region, self._statements[region], 0, outer)
        cx.begin_statement()
        if outer is None or region.inputs:
            self._mark_checkpoint(position, is_needed=True)
            on_entry()
        for statement in position.statements:
            cx.begin_statement()
            if self.tally.instructions > _MOST_INSTRUCTIONS:
                if outer is not None:
                    raise Unsupported("the graph is too long")
                left = [node for each in position.statements[position.number :] for node in each.nodes]
                self.reasons |= dict.fromkeys(left, "the graph is too long")
                self._mark_checkpoint(position)
                cx.leave()
                return False
            # With an older checkpoint, dead arrays would have to be kept for it.
            is_large = _size_of(statement) is not None or isinstance(statement.root, Loop)
            if is_large:
                self._mark_checkpoint(position)
            before, start, functions = self.tally.instructions, len(self.b.block), len(cx.module.functions)
            results = self._statement(statement, position)
            written = [self.b.block[start:], *(each.body for each in cx.module.functions[functions:])]
            self.tally.instructions = before + sum(1 for block in written for _ in walk(block))
            for node in statement.dying:
                cx.live.pop(node, None)
            for node, value in zip(statement.results, results, strict=True):
                self.bind(node, value)
            position = position.following
            if is_large or not statement.is_pure or _has_large_work(statement.root):
                self._mark_checkpoint(position, is_needed=True)
        cx.begin_statement()
        cx.settle()
        return True

    def _statement(self, statement: Statement, position: Position) -> Results:
        cx, b = self.cx, self.b
        mark, watched, functions = b.mark(), b.watched(), len(cx.module.functions)
        live, checkpoint, modes, before_loops, tally = (
            dict(cx.live),
            cx.checkpoint,
            cx.modes,
            cx.before_loops,
            dataclasses.replace(self.tally),
        )
        for lower in (self._lower, self._lower_with_fallback):
            try:
                return lower(statement, position)
            except NeedsFallback:
                reason = ""
            except Unsupported as refusal:
                # Python can't leave a compiled loop, so all of that is called out.
                if may_exit(statement.root):
                    raise
                reason = str(refusal)
            b.cut(mark)
            b.restore_watched(watched)
            cx.live, cx.checkpoint, cx.modes, cx.before_loops, self.tally = (
                dict(live),
                checkpoint,
                modes,
                before_loops,
                dataclasses.replace(tally),
            )
            del cx.module.functions[functions:]
            cx.begin_statement()
            if reason:
                break
        self.reasons |= dict.fromkeys(statement.nodes, reason)
        forms = [
            BOXED if node in self._only_returned else self._learnt.get(node) or expected_form(node)
            for node in statement.results
        ]
        self.tally.spent += self._cost_of(statement, forms)
        return [_rooted(value, statement) for value in self._call_out(statement, position, forms)]

    def _cost_of(self, statement: Statement, forms: list[Form]) -> int:
        crossing = [*forms, *(self.cx.live[node][1] for node in statement.reads if node in self.cx.live)]
        return _COST_OF_A_CALL_OUT + sum(
            _COST_OF_A_NUMBER if isinstance(each, NumberForm) else _COST_OF_AN_ARRAY for each in crossing
        )

    def _lower(self, statement: Statement, position: Position) -> Results:
        cx, root = self.cx, statement.root
        for node in statement.nodes:
            self.reasons.pop(node, None)
        if root.regions or root.op in ("exit", "raise"):
            cx.node = root
            values = self.lower_control(root, position)
            return [
                value
                for node, value in zip(getattr(root, "results", ()), values, strict=True)
                if node in statement.results
            ]
        if not all(node in cx.live for node in statement.reads):
            raise Unsupported("an operand may not have been assigned")
        size, cx.depth = _size_of(statement), _depth_of(position)
        cx.has_arrays, cx.expected_size = size is not None, size or 0
        cx.is_escaping = root in self._escaping
        spare = [cx.live[node][0] for node in statement.dying if self._is_temporary(node)]
        cx.spare = [
            value for value in spare if isinstance(value, Array) and cx.has_arrays and not cx.is_strict
        ]
        lowered: dict[Node, Any] = {}
        for node in statement.nodes:
            cx.node = node
            args, kwargs = map_nodes(
                lambda n: lowered[n] if n in lowered else cx.live[n][0], (node.args, node.kwargs)
            )
            lowered[node] = _checked(node, rules.lower(cx, node, args, kwargs))
            self.tally.saved += (
                _SAVED_ON_A_NUMBER if size is None else _SAVED_ON_AN_ARRAY + _SAVED_ON_AN_ELEMENT * size
            )
        if isinstance(lowered[root], Lazy):  # Even if nothing uses it, it may warn.
            lowered[root] = materialised(cx, lowered[root], is_result=True)
        if not all(isinstance(lowered[node], Held) for node in statement.results):
            raise Unsupported("its result is no array and no number")
        if cx.has_arrays:
            cx.settle()
        return [lowered[node] for node in statement.results]

    def _lower_with_fallback(self, statement: Statement, position: Position) -> Results:
        b = self.b
        with b.leavable() as done:
            with b.leavable() as fallback:
                self.cx.begin_statement(fallback)
                values = self._lower(statement, position)
                results = [Variables(b, self.join(None, value)) for value in values]
                for variables, value in zip(results, values, strict=True):
                    variables.set(value)
                b.break_if(TRUE, done)
            self.cx.begin_statement()
            forms = [variables.form for variables in results if variables.form]
            for variables, value in zip(results, self._call_out(statement, position, forms), strict=True):
                variables.set(value)
        return [_rooted(variables.get(), statement) for variables in results]

    def _call_out(self, statement: Statement, position: Position, forms: list[Form]) -> list[Held]:
        cx, b = self.cx, self.b
        cx.settle()
        if position.outer is not None:
            cx.owe(self._cost_of(statement, forms))
        slots, point = list(map(cx.slot, statement.results, forms)), Point(position, cx.spill(cx.live))
        answer = cx.request(
            CallOut(statement, self.graph, point, slots, self._on_surprise, cx.modes, cx.module.effects)
        )
        b.return_if(b.op("ne", answer, 0), answer)
        return list(map(cx.fetch, statement.results, forms))


def _rooted(value: Held | None, statement: Statement) -> Held | None:
    """An array that NumPy has made afresh shares no memory with any other."""
    root = statement.root
    is_new = not root.aliases and not root.regions and statement.results == [root]
    return dataclasses.replace(value, root=object()) if is_new and isinstance(value, Array) else value


def _has_large_work(node: Node) -> bool:
    return any(
        each.op == "loop" or rules.works_on_arrays(each) for region in node.regions for each in region.walk()
    )


def _depth_of(position: Position) -> int:
    return 0 if position.outer is None else bool(position.region.inputs) + _depth_of(position.outer)


def _size_of(statement: Statement) -> int | None:
    """The most elements that it worked on while it was traced, or None for numbers and views."""
    nodes = [node for node in statement.nodes if rules.works_on_arrays(node)]
    infos = [each.info for node in nodes for each in (node, *node.operands) if each.info is not None]
    return max(math.prod(info.shape) for info in infos) if infos else None


def _checked(node: Node, value: Any) -> Any:
    """Refuses a result whose type isn't the one that NumPy gave while the node was traced."""
    info = node.info
    if info is None or info.certainty is Certainty.NOTHING:
        return value
    if isinstance(value, Array | Lazy):
        is_right = info.is_array and (value.dtype.char, len(value.shape)) == (
            info.dtype.char,
            len(info.shape),
        )
    else:
        is_right = not isinstance(value, Scalar) or value.kind is info.type
    if not is_right:
        raise Unsupported(f"NumPy gives {info} for these operands")
    return value
