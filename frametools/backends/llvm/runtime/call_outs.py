"""A statement that Python runs while machine code waits."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from frametools.arrays.error_state import call_with_errstate
from frametools.backends.llvm.grouping import Statement
from frametools.backends.llvm.runtime.resuming import ResumePoint
from frametools.graph import Graph, Node
from frametools.graph.to_function import to_function
from frametools.guards.interrupts import reraise_interrupt
from frametools.guards.watching import Leave
from frametools.machine.runtime.encodings import NumberEncoding, Slot
from frametools.machine.runtime.memory import CallMemory, PoolIsFull


@dataclass(eq=False)
class CallOut:
    """Runs a statement in Python. It answers 1 if the code has to leave, for where `memory.leaving` says."""

    statement: Statement
    graph: Graph  # the whole one
    before: ResumePoint
    results: list[Slot]
    on_surprise: Callable[[Node, Any], None]  # is told of a result that hasn't the encoding that was expected
    modes: dict[str, str]  # of the graph's own `np.errstate` blocks around it

    @functools.cached_property
    def _prepared(self) -> tuple[Callable[..., tuple[Any, ...]], list[Slot], list[int]]:
        statement = self.statement
        part = Graph(self.graph.name, self.graph.origin, statement.reads, statement.nodes, statement.results)
        slots = [self.before.slots[node] for node in statement.reads]
        # A result may be a view of an operand, and then Python's reference counts must decide its lifetime.
        may_keep = statement.root.aliases or statement.root.regions or statement.root.is_effect
        owners = [slot.at for slot in slots if may_keep and not isinstance(slot.encoding, NumberEncoding)]
        function = to_function(part)
        if self.modes:
            function = functools.partial(call_with_errstate, self.modes, function)
        return function, slots, owners

    @functools.cached_property
    def _after(self) -> ResumePoint:
        return ResumePoint(self.before.position.following, self.before.slots)

    def __call__(self, memory: CallMemory) -> int:
        function, slots, owners = self._prepared
        memory.release()
        for at in owners:
            memory.withhold(memory.words[at])
        try:
            values = function(*[slot.read(memory) for slot in slots])
        except Leave:  # from a store or a check, before it has done anything
            memory.leaving = self.before, {}
            return 1
        except Exception:
            reraise_interrupt()
            if not self.statement.is_pure:
                raise
            # An operation that was deferred past this one may have an error of its own, and that comes first.
            memory.leaving = self.before, {}
            return 1
        try:
            for node, slot, value in zip(self.statement.results, self.results, values, strict=True):
                if not slot.encoding.fits(value):
                    self.on_surprise(node, value)
                    break
                slot.write(memory, value, 0 if type(slot.encoding) is NumberEncoding else memory.hold(value))
            else:
                return 0
        except PoolIsFull:
            pass
        memory.leaving = self._after, dict(zip(self.statement.results, values, strict=True))
        return 1
