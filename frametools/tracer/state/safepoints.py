"""Decides where a graph has safepoints and polls. guards/watching.py says what those are for.

A call leaves a graph at the last safepoint that it has passed. If a guard has failed, real bytecode does
again whatever came after that. If an operation or a signal handler has raised, the exception is raised there.
So there has to be a safepoint:

- at the header of each loop, which may run for any length of time;
- after each write, which must not be done twice;
- wherever the *view* has changed, which is all that a handler of the program's could find;
- after the last call or loop in a `try` or `with` block, for a signal that has come in the meantime.

Where the frames can't be rebuilt, as under a special method, the safepoint is *owed* until they can. Nothing
that could make the call leave may come meanwhile. If it does, that is a hazard, and the code runs in pieces.
That is also how a back end that takes no safepoints is kept right.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from frametools.bytecode.gaps import end_of_block, gap_at, is_a_call, may_leave_unchecked
from frametools.errors import GraphBreak
from frametools.graph import Certainty, Loop, Node, ValueInfo
from frametools.graph.nodes import carries_on
from frametools.guards.watching import Watch
from frametools.tracer.planning.plans import Plan, Request
from frametools.tracer.planning.reasons import Abandon, MayRaiseToAHandler
from frametools.tracer.state.calls import CallStack
from frametools.tracer.state.frame import TracedFrame
from frametools.tracer.state.resumption import Rest, Resumption, describe
from frametools.tracer.state.sharing import Hazards
from frametools.trackers.core import Tracker, Tx
from frametools.trackers.core.mutation import TOP_SCOPE, now

_UNKNOWN = None  # the view after a branch or a loop, which may have passed any of several safepoints
_LETS_GO_OF_THE_GIL = 500  # NumPy does for more elements than this, so a poll after it changes nothing.


@dataclass
class Since:
    """What has happened since the last safepoint."""

    view: tuple[Any, ...] | None = ()  # as it was there
    point: Resumption | None = None  # None for the segment's start
    has_written: bool = False
    made: frozenset[Node] = frozenset()  # the values that share no memory with any older one
    has_worked: bool = False  # An operation that may take long has come since the last poll.
    has_run_in_a_block: bool = False  # An operation has, since the last pause.
    blocks_of_loop: list[object] | None = None  # The innermost loop's own polls come inside these.


class Safepoints:
    def __init__(
        self,
        tx: Tx,
        request: Request,
        plan: Plan,
        calls: CallStack,
        hazards: Hazards,
        add: Callable[[Node], None],
    ) -> None:
        self.watch = Node("input", name="watch", info=ValueInfo(Watch))
        self.since = Since()
        self.rests: dict[Tracker, Rest] = {}  # for each iterator that an open loop takes from
        # How many reads of data came before the first loop or long operation.
        self.reads_before_work: int | None = None
        self._tx, self._plan, self._calls, self._hazards, self._add = tx, plan, calls, hazards, add
        self.are_taken, self.are_cheap = request.has_safepoints, request.watches_loops
        # Safepoints after which nothing is done that can't be done again. An interrupt can wait at these.
        self.idle: set[Resumption | None] = {None}
        self._line: object = None
        self._has_begun = False

    def before_instruction(self) -> None:
        if not self._has_begun:
            self._has_begun, self.since.view = True, self._view()
            self._hazards.starts_in_a_block = bool(self.since.view)
        if not self.are_taken:
            return
        frame = self._calls.frames[-1]
        if not self.are_cheap:
            self._hazards.read_classes(frame)
        if len(self._calls.frames) > 1 and frame.instruction.offset == 0:
            self._calls.frames[-2].checked_at = None  # CPython doesn't look when a Python function returns.
        if not frame.instruction.skippable:
            self._pause_if_last_chance(frame)
            frame.checked_at = frame.instruction if is_a_call(frame.instruction) else None
        since = self.since
        if since.has_written or ((self._plan.follows_handlers or since.view != ()) and self._has_new_view()):
            self._place()
        line = id(frame), frame.instruction.position[0]
        if line != self._line:
            self._line = line
            self.poll_after_work()

    def _has_new_view(self) -> bool:
        """Until an operation has needed more, only leaving the last block counts."""
        view = self._view()
        return view != self.since.view and (self._plan.follows_handlers or not view)

    def _pause_if_last_chance(self, frame: TracedFrame) -> None:
        """A signal that came while the graph was in a block is raised at the block's last call or loop."""
        checked, instruction, stack, since = frame.checked_at, frame.instruction, frame.stack, self.since
        if checked is None or not since.has_run_in_a_block:
            return
        block = checked.handler
        if not may_leave_unchecked(frame.code, instruction.offset, block):
            return
        # The frame may be past its block already, so the exception is raised at an earlier instruction.
        inside = None if block is None else end_of_block(frame.code, block, checked.end)
        if block is not None and inside is None:
            return
        try:
            if block is not None and inside is not None:
                frame.instruction, frame.stack = inside, stack[: block.depth]
            is_placed = self._blocks() not in ([], since.blocks_of_loop) and self._place()
        finally:
            frame.instruction, frame.stack = instruction, stack
        if is_placed:
            assert self.since.point is not None
            self.idle.discard(self.since.point)
            self.since.point.may_go_back, self.since.has_written = False, True
            self.since.has_run_in_a_block = False
            self._add(Node("pause", any(each.open_loop for each in self._calls.frames)))

    def _blocks(self) -> list[object]:
        return [(id(frame), frame.instruction.handler) for frame in self._calls.catching()]

    def poll_after_work(self) -> None:
        if not self.are_taken or not self.since.has_worked or self.since.has_written:
            return
        if not self._is_in_a_gap():
            self._poll()
        elif self._place():
            # The poll has a safepoint to itself, from which an interrupt can wait for the gap's end.
            self.idle.add(self.since.point)
            self._poll()
            self._place()

    def _is_in_a_gap(self) -> bool:
        return any(gap_at(frame.code, frame.instruction.offset) for frame in self._calls.frames)

    def at_header(self) -> None:
        """A pass of a loop that is a region begins."""
        self._hazards.operation()
        self._note_work()
        self.since.blocks_of_loop, self._calls.frames[-1].checked_at = self._blocks(), None
        if not self.are_taken:
            self.before_operation()
        elif self._place(is_header=True):
            self._poll(is_header=True)
        elif len(self._calls.frames) == 1:
            self._hazards.here()
        else:
            self.before_operation()
            self._poll(is_header=True)

    def before_operation(self, is_a_change: bool = False) -> None:
        """It may raise. A change to an object has been counted already, but isn't made if it does."""
        self._hazards.operation()
        if self._calls.may_catch_unseen():
            self._hazards.here()
        elif self.since.view != self._view(changes_to_come=is_a_change):
            if self.are_taken and not self._plan.follows_handlers:
                raise Abandon(MayRaiseToAHandler())
            self._hazards.here(can_start_anew=not self.are_taken)

    def before_check(self) -> None:
        """What follows leaves the graph if it finds that something has changed."""
        if self.since.has_written:
            self._hazards.here()

    def check_item(self, kind: type, items: Node, index: Any) -> None:
        if not self.are_cheap:  # Nothing would notice that the list has changed while a loop reads it.
            return self._hazards.read_in_a_loop()
        self.before_check()
        self._add(Node("check", kind, (items, index)))

    def after(self, node: Node) -> None:
        since = self.since
        if not _can_be_done_again(node):
            self.idle.discard(since.point)
        if not node.quiet and self._calls.frames:
            since.has_run_in_a_block |= bool(self._calls.catching())
        if node.regions:
            frame = self._calls.frames[-1]
            frame.checked_at = frame.instruction if node.op == "loop" else None
            inside = list(carries_on(node))
            points = [each for each in inside if each.op == "safepoint"]
            since.has_written |= bool(points) or any(each.is_irreversible for each in inside)
            since.has_worked |= node.op != "loop" and any(map(may_take_long, inside))
            if points and (since.view or any(each.target.has_handlers for each in points)):
                since.view = _UNKNOWN
            if isinstance(node, Loop) and self.are_taken and node.safepoint is None:
                self._do_without_safepoints(node)
            return
        node.is_repeatable = bool(node.writes) and not node.is_effect and since.made.issuperset(node.writes)
        since.has_written |= node.is_irreversible
        self._hazards.may_have_warned |= not node.quiet and any(map(_is_numpys, node.operands))
        is_new = not node.aliases or since.made.issuperset(node.writes or node.operands)
        if self.are_taken and is_new:
            since.made |= {node}
        if may_take_long(node):
            since.has_worked = True
            self._note_work()

    def _do_without_safepoints(self, loop: Loop) -> None:
        """Its polls go back to the safepoint before it. After a write they can't, so it mustn't need them."""
        if not self.since.has_written:
            return
        needs_them = any(node.op in ("safepoint", "check") or node.is_effect for node in loop.body.walk())
        if needs_them or self._hazards.data_reads != self.reads_before_work:
            self._hazards.here()
        for node in loop, *loop.body.walk():
            for region in node.regions:
                region.nodes[:] = [each for each in region.nodes if each.op != "poll"]

    def _note_work(self) -> None:
        if self.reads_before_work is None:
            self.reads_before_work = self._hazards.data_reads

    def _view(self, changes_to_come: int = 0) -> tuple[Any, ...]:
        """Trackers compare by identity. It is empty if an exception would just pass through."""
        view: list[Any] = []
        for frame in self._calls.catching():
            handler = frame.instruction.handler
            assert handler is not None
            live = [held for slot, held in enumerate(frame.slots) if frame.is_live(handler.target, slot)]
            view += [id(frame), handler, *live, *frame.stack[: handler.depth]]
        if (handled := self._calls.handled_exception()) is not None:
            view.append(handled)  # It would be the new exception's context.
        return (*view, self._tx.side_effects.changes - changes_to_come) if view else ()

    def _place(self, is_header: bool = False) -> bool:
        """Says whether it could."""
        frame = self._calls.frames[-1]
        if self._tx.side_effects.is_pending or frame.instruction.skippable:
            return False
        view = self._view()
        try:
            resumption, values = describe(
                self._tx, self._calls, self.rests, bool(view) or self._is_in_a_gap(), is_header
            )
        except (GraphBreak, NotImplementedError):
            return False
        self._add(Node("safepoint", resumption, (self.watch, *values), location=frame.location))
        self.since = replace(self.since, view=view, point=resumption, has_written=False, made=frozenset())
        if now.scope == TOP_SCOPE:
            self.idle.add(resumption)
        return True

    def _poll(self, is_header: bool = False) -> None:
        self.since.has_worked = False
        self._add(Node("poll", is_header, (self.watch,)))


def _can_be_done_again(node: Node) -> bool:
    """A loop's work comes after its own safepoint."""
    if isinstance(node, Loop):
        return node.safepoint is not None
    inside = [each for region in node.regions for each in region.nodes]
    return not (node.is_irreversible or node.op == "raise") and all(map(_can_be_done_again, inside))


def _is_numpys(node: Node) -> bool:
    return node.info is None or node.info.dtype is not None


def may_take_long(node: Node) -> bool:
    """It goes by the operands, as the node's own result isn't known yet when it is recorded."""
    if node.quiet or node.regions or node.is_effect or node.is_for_the_watch:
        return False
    infos = [each.info for each in node.operands if each.info is not None and each.info.is_array]
    if len(infos) == 1 and node.target in (operator.getitem, operator.setitem):
        return False
    return any(
        info.certainty < Certainty.SHAPE or math.prod(info.shape) > _LETS_GO_OF_THE_GIL for info in infos
    )
