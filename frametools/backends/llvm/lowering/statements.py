"""Lowers a graph's statements to the loop IR, or else calls them out. regions.py adds loops and branches."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from frametools import payoff
from frametools.backends.llvm.grouping import Statement, may_exit, statements_of
from frametools.backends.llvm.lowering.aliasing import escaping
from frametools.backends.llvm.lowering.effects import EffectLowering
from frametools.backends.llvm.lowering.expectations import expected_encoding
from frametools.backends.llvm.lowering.nodes import (
    is_slow,
    lower_operation,
    may_defer,
    wakes_blas_threads,
    works_on_arrays,
)
from frametools.backends.llvm.runtime.call_outs import CallOut
from frametools.backends.llvm.runtime.resuming import Position, ResumePoint
from frametools.graph import Certainty, Graph, Loop, Node, map_nodes, nodes_in
from frametools.graph.nodes import carries_on
from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import TRUE, Value, walk
from frametools.machine.rules.arrays.base.encodings import encoding_of
from frametools.machine.rules.arrays.base.values import Array, Lazy
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.loops.nests import materialised
from frametools.machine.runtime.encodings import BOXED, Encoding, HandleEncoding, NumberEncoding
from frametools.machine.values import Handle, Held, Scalar, Unsupported
from frametools.machine.writer import UNKNOWN, Checkpoint, LastSafepoint, NeedsFallback

_MOST_INSTRUCTIONS = 12_000  # Later statements are left to Python, so that compiling takes seconds at most.
Results = Sequence[Held | None]  # None is a variable that the program hasn't assigned on this path.


class Variables:
    """Carries a value out of a block, or round a loop."""

    def __init__(self, b: Builder, encoding: Encoding | None) -> None:
        self.b, self.encoding = b, encoding
        self._variables = [b.variable(kind) for kind in encoding.types] if encoding else []

    def set(self, value: Held | None, when: Value = TRUE) -> None:
        words: Sequence[Value | int | None] = [0] * len(self._variables)  # for one that hasn't been assigned
        if self.encoding is not None and value is not None:
            words = self.encoding.flatten(self.b, value)
        for variable, word in zip(self._variables, words, strict=True):
            if word is not None:
                chosen = word if when == TRUE else self.b.select(when, word, self.b.get(variable))
                self.b.set(variable, chosen)

    def get(self) -> Held | None:
        words = [self.b.get(each) for each in self._variables]
        return self.encoding.build(self.b, words) if self.encoding else None


@dataclasses.dataclass
class Balance:
    """What has been lowered so far. It is put back when an attempt is given up."""

    saved: float = 0  # nanoseconds, compared with plain Python
    spent: float = 0  # on the call-outs that are always made
    instructions: int = 0


class StatementLowering:
    def __init__(
        self,
        graph: Graph,
        is_strict: bool,
        learnt: dict[Node, Encoding],
        on_surprise: Callable[[Node, Any], None],
    ) -> None:
        self.graph, self._learnt, self._on_surprise = graph, learnt, on_surprise
        self.w = ArrayWriter(is_strict, self._is_temporary, any(map(wakes_blas_threads, graph.walk())))
        self.b = self.w.b
        self.w.checkpoint = Checkpoint(None, {})
        self.reasons: dict[Node, str] = {}  # for each node that is called out, why
        self.balance = Balance()
        self._uses = collections.Counter(graph.uses())
        # A safepoint's use of a value doesn't make it any less of a temporary to NumPy.
        self._watched = collections.Counter(
            each for node in graph.walk() if node.is_for_the_watch for each in node.operands
        )
        returned = collections.Counter(nodes_in(graph.outputs))
        self._only_boxed = {node for node, count in returned.items() if count == self._real_uses(node)}
        # A generator that the graph makes needs no lock, unless it is stored where another thread can get it.
        stored = (each for node in graph.walk() if node.is_effect for each in node.operands)
        self._only_boxed |= {each for each in stored if isinstance(expected_encoding(each), HandleEncoding)}
        self._escaping = escaping(graph, self._is_temporary)
        self.effects = EffectLowering(self.w, graph)
        # In a loop, these are the nodes that were computed before the outermost one began.
        self.before_loops: set[Node] = set()
        self._has_called_out = self._may_have_let_go = False  # in the latest statement
        self.prepaid: set[Graph] = set()  # the bodies of the loops that are too short to poll
        self._statements: dict[Graph, list[Statement]] = {}

    def lower_control(self, node: Node, position: Position) -> Results:
        """For a node that has regions, or that ends one. Returns the values of all its results."""
        raise NotImplementedError

    def _real_uses(self, node: Node) -> int:
        return self._uses[node] - self._watched[node]

    def _is_temporary(self, node: Any) -> bool:
        if not isinstance(node, Node) or node.info is None or not node.info.is_array:
            return False
        return (
            self._real_uses(node) == 1 and node.op in ("call", "method") and not (node.name or node.aliases)
        )

    def bind(self, node: Node, value: Held | None) -> None:
        if value is not None and self._uses[node]:
            self.w.live[node] = value, encoding_of(self.b, value)

    def join(self, encoding: Encoding | None, value: Held | None) -> Encoding | None:
        if value is None:
            return encoding
        own = encoding_of(self.b, value)
        return own if encoding is None else encoding.join(own)

    def _mark_checkpoint(
        self, position: Position, is_needed: bool = False, last: LastSafepoint | None = None
    ) -> None:
        """`is_needed` says that something may have been written, which rules out the last checkpoint."""
        w, last = self.w, last or self.w.checkpoint.safepoint
        if not is_needed:
            w.settle()
        self.b.inspect()
        w.checkpoint = Checkpoint(position, last.live | w.live, last)

    def region(self, region: Graph, outer: Position | None) -> bool:
        """Returns False if it leaves the last statements to Python."""
        w = self.w
        if region not in self._statements:
            counter = [] if outer is None else region.inputs[:1]  # Going on in Python needs a loop's.
            self._statements[region] = statements_of(region, may_defer, is_slow, kept=counter)
        position = Position(region, self._statements[region], 0, outer)
        w.begin_statement()
        if outer is None:
            self._mark_checkpoint(position, is_needed=True)
        elif region.inputs:
            self._begin_pass(position)
        for statement in position.statements:
            w.begin_statement()
            try:
                if self.balance.instructions > _MOST_INSTRUCTIONS:
                    raise Unsupported("the graph is too long")
                self._advance(statement, position)
            except Unsupported as refusal:
                if outer is not None:
                    raise
                self._leave_the_rest(position, str(refusal))
                return False
            position = position.following
        w.begin_statement()
        w.settle()
        return True

    def _begin_pass(self, position: Position) -> None:
        """A loop that has no safepoint or poll of its own still has to let handlers and threads run."""
        body, last = position.region, self.w.checkpoint.safepoint
        if any(node.is_irreversible for node in body.walk()) and body.nodes[0].op != "safepoint":
            last = last._replace(is_current=False)
        self._mark_checkpoint(position, is_needed=True, last=last)
        if body not in self.prepaid and not any(node.op == "poll" and node.target for node in body.nodes):
            self.w.poll()

    def _leave_the_rest(self, position: Position, reason: str) -> None:
        first, *others = position.statements[position.number :]
        later = reason if not first.root.regions else "it comes after a part that runs in Python"
        self.reasons |= dict.fromkeys(first.nodes, reason) | {
            node: later for each in others for node in each.nodes
        }
        self._mark_checkpoint(position)
        self.w.tell_covered()
        self.w.leave()

    def _advance(self, statement: Statement, position: Position) -> None:
        """Writes a statement, and the checkpoints and the poll that go with it."""
        w, root = self.w, statement.root
        if root.op in ("safepoint", "poll", "pause"):
            return self._for_the_watch(statement, position)
        # With an older checkpoint, dead arrays would have to be kept for it.
        is_large = _size_of(statement) is not None or isinstance(root, Loop)
        if is_large:
            self._mark_checkpoint(position)
        before, start, functions = self.balance.instructions, len(self.b.block), len(w.outlined)
        last = w.checkpoint.safepoint
        results = self._statement(statement, position)
        written = [self.b.block[start:], *(each.body for each in w.outlined[functions:])]
        self.balance.instructions = before + sum(1 for block in written for _ in walk(block))
        for node in statement.dying:
            w.live.pop(node, None)
        for node, value in zip(statement.results, results, strict=True):
            self.bind(node, value)
        inside = [root, *carries_on(root)]
        has_safepoints = any(node.op == "safepoint" for node in inside)
        if root.op == "errstate":  # It runs once, so its last safepoint is known.
            last = w.checkpoint.safepoint
        elif has_safepoints:
            last = UNKNOWN
        elif any(node.is_irreversible for node in inside):
            last = last._replace(is_current=False)
        if is_large or has_safepoints or not statement.is_pure or _has_large_work(root):
            self._mark_checkpoint(position.following, is_needed=True, last=last)
        if self._has_called_out and not root.regions:
            w.heed_changes()
        if self._may_have_let_go and not root.regions:
            w.poll()

    def _for_the_watch(self, statement: Statement, position: Position) -> None:
        """A poll that isn't a loop's is needless, as the code has one after each large operation."""
        w, root = self.w, statement.root
        values = {node: w.live[node] for node in root.operands[1:] if node in w.live}
        if root.op == "safepoint":
            w.settle()
        for node in statement.dying:
            w.live.pop(node, None)
        if root.op == "safepoint":
            last = LastSafepoint(root, values, root.target.may_go_back)
            self._mark_checkpoint(position.following, is_needed=True, last=last)
            if w.is_unchecked:
                w.heed_changes()
        elif root.op == "pause" and not root.target:
            w.poll_now()
        elif root.target and position.region not in self.prepaid:
            # A signal is more likely to have come inside a block, so the block's own poll gets it.
            w.poll(
                is_patient=root.op == "poll" and any(node.op == "pause" for node in position.region.walk())
            )

    def _statement(self, statement: Statement, position: Position) -> Results:
        w, b = self.w, self.b
        mark, watched, functions = b.mark(), b.watched(), len(w.outlined)
        live, checkpoint, modes = dict(w.live), w.checkpoint, w.modes
        before_loops, balance = self.before_loops, dataclasses.replace(self.balance)
        for lower in (self._lower, self._lower_with_fallback):
            self._has_called_out = self._may_have_let_go = False
            try:
                return lower(statement, position)
            except NeedsFallback:
                reason = ""
            except Unsupported as refusal:
                reason = str(refusal)
            b.cut(mark)
            b.restore_watched(watched)
            w.live, w.checkpoint, w.modes = dict(live), checkpoint, modes
            self.before_loops, self.balance = before_loops, dataclasses.replace(balance)
            del w.outlined[functions:]
            w.begin_statement()
            if reason:
                break
        # Python can't come back into compiled code from an exit, or with a safepoint of its own.
        inside = (node for region in statement.root.regions for node in region.walk())
        if may_exit(statement.root) or any(node.op in ("safepoint", "loop") for node in inside):
            raise Unsupported(reason)
        self.reasons |= dict.fromkeys(statement.nodes, reason)
        encodings = [
            BOXED if node in self._only_boxed else self._learnt.get(node) or expected_encoding(node)
            for node in statement.results
        ]
        self.balance.spent += self._cost_of(statement, encodings)
        return [_rooted(value, statement) for value in self._call_out(statement, position, encodings)]

    def _cost_of(self, statement: Statement, encodings: list[Encoding]) -> int:
        crossing = [*encodings, *(self.w.live[node][1] for node in statement.reads if node in self.w.live)]
        numbers = sum(1 for each in crossing if isinstance(each, NumberEncoding))
        arrays = len(crossing) - numbers
        return payoff.CALLING_OUT + numbers * payoff.PASSING_A_NUMBER + arrays * payoff.PASSING_AN_ARRAY

    def _lower(self, statement: Statement, position: Position) -> Results:
        w, root = self.w, statement.root
        for node in statement.nodes:
            self.reasons.pop(node, None)
        if root.regions or root.op in ("exit", "raise"):
            w.node = root
            values = self.lower_control(root, position)
            by_result = dict(zip(getattr(root, "results", ()), values, strict=True))
            return [by_result[node] for node in statement.results]
        if not all(node in w.live for node in statement.reads):
            raise Unsupported("an operand may not have been assigned")
        size = _size_of(statement)
        # Without arrays, a call-out beside the statement would take longer to compile than it saves.
        w.has_soft_checks = has_arrays = size is not None
        w.expected_size, w.is_in_loop = size or 0, bool(self.before_loops)
        w.is_escaping = root in self._escaping
        if has_arrays and not w.is_strict:
            spare = [
                w.live[node][0]
                for node in statement.dying
                if self._is_temporary(node) and not self._watched[node]
            ]
            w.spare = [value for value in spare if isinstance(value, Array)]
        lowered: dict[Node, Any] = {}
        for node in statement.nodes:
            w.node = node
            args, kwargs = map_nodes(
                lambda n: lowered[n] if n in lowered else w.live[n][0], (node.args, node.kwargs)
            )
            if node.is_effect:
                self.effects.lower(node, args)
                lowered[node] = None
            elif node.op == "check":  # The item is checked where it is read.
                if not isinstance(args[0], Handle):
                    raise Unsupported("a list of other items")
                lowered[node] = None
            else:
                lowered[node] = _checked(node, lower_operation(w, node, args, kwargs))
            if size is None:
                self.balance.saved += payoff.SAVED_ON_A_NUMBER
            else:
                self.balance.saved += payoff.SAVED_ON_AN_ARRAY + payoff.SAVED_ON_AN_ELEMENT * size
            if isinstance(lazy := lowered[node], Lazy):
                w.cover(self.b.op("udiv", self.b.product(lazy.shape), payoff.ELEMENTS_A_NANOSECOND))
        if isinstance(lowered[root], Lazy):  # Even if nothing uses it, it may warn.
            lowered[root] = materialised(w, lowered[root], is_result=True)
        if not all(isinstance(lowered[node], Held) for node in statement.results):
            raise Unsupported("its result is no array and no number")
        if has_arrays:
            w.settle()
        self._may_have_let_go = w.may_have_let_go
        return [lowered[node] for node in statement.results]

    def _lower_with_fallback(self, statement: Statement, position: Position) -> Results:
        b = self.b
        with b.leavable() as done:
            with b.leavable() as fallback:
                self.w.begin_statement(fallback)
                values = self._lower(statement, position)
                results = [Variables(b, self.join(None, value)) for value in values]
                for variables, value in zip(results, values, strict=True):
                    variables.set(value)
                b.break_if(TRUE, done)
            self.w.begin_statement()
            encodings = [variables.encoding for variables in results if variables.encoding]
            for variables, value in zip(results, self._call_out(statement, position, encodings), strict=True):
                variables.set(value)
        return [_rooted(variables.get(), statement) for variables in results]

    def _call_out(self, statement: Statement, position: Position, encodings: list[Encoding]) -> list[Held]:
        w, b = self.w, self.b
        w.settle()
        if position.outer is not None:
            w.owe(self._cost_of(statement, encodings))
        slots, point = list(map(w.slot, statement.results, encodings)), ResumePoint(position, w.spill(w.live))
        answer = w.request(CallOut(statement, self.graph, point, slots, self._on_surprise, w.modes))
        w.leave_if(b.op("ne", answer, 0))
        self._has_called_out = True
        return list(map(w.fetch, statement.results, encodings))


def _rooted(value: Held | None, statement: Statement) -> Held | None:
    """An array that NumPy has made afresh shares no memory with any other."""
    root = statement.root
    is_new = not root.aliases and not root.regions and statement.results == [root]
    return dataclasses.replace(value, root=object()) if is_new and isinstance(value, Array) else value


def _has_large_work(node: Node) -> bool:
    return any(
        each.op == "loop" or works_on_arrays(each) for region in node.regions for each in region.walk()
    )


def _size_of(statement: Statement) -> int | None:
    """The most elements that it worked on while it was traced, or None for numbers and views."""
    nodes = [node for node in statement.nodes if works_on_arrays(node)]
    infos = [each.info for node in nodes for each in (node, *node.operands) if each.info is not None]
    return max(math.prod(info.shape) for info in infos) if infos else None


def _checked(node: Node, value: Any) -> Any:
    """Refuses a result whose type isn't the one that NumPy gave while the node was traced."""
    info = node.info
    if info is None or info.certainty is Certainty.NOTHING:
        return value
    if isinstance(value, Array | Lazy):
        is_right = info.is_array and value.dtype.char == info.dtype.char
        is_right = is_right and len(value.shape) == len(info.shape)
    else:
        is_right = not isinstance(value, Scalar) or value.kind is info.type
    if not is_right:
        raise Unsupported(f"NumPy gives {info} for these operands")
    return value
