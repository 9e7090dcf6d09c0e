"""Words the findings."""

from __future__ import annotations

from collections.abc import Container, Mapping

from frametools.report.findings.scene import Scene, file_and_line
from frametools.report.findings.wait import Wait
from frametools.report.listing import StackView
from frametools.report.model import Finding
from frametools.report.wording import census, counted, some_of

_MOST_ROWS = 8
_MOST_CROWDS = 3


class Messages:
    def __init__(self, scene: Scene, waits: Mapping[int, Wait]) -> None:
        self._scene, self._waits, self._stacks = scene, waits, scene.stacks
        self._holders: dict[int, str] = {}

    def waiting_for(self, wait: Wait) -> str:
        what = wait.what
        if wait.is_timed and wait.is_internal:
            what += f" (unless {wait.ended_by} ends the wait)" if wait.ended_by else " (with a timeout)"
        if wait.lock is None:
            return what
        if wait.lock not in self._holders:
            self._holders[wait.lock] = self._held_by(wait)
        return f"{what}, {self._holders[wait.lock]}"

    def deadlock(self, cycle: list[int], crowd: list[int], waits_for_loop: set[int]) -> Finding:
        """`waits_for_loop` has the tasks that wait for nothing but their event loop."""
        members, held = [self._stacks[each] for each in cycle], self._held(cycle)
        if len(members) == 1:
            headline = f"Deadlock: {members[0].kind} {members[0].name} waits for itself."
        else:
            headline = f"Deadlock: {census(each.kind for each in members)} wait for each other."
        rows = []
        for each in members[:_MOST_ROWS]:
            what = "its event loop" if each.id in waits_for_loop else self._waits[each.id].what
            waits = f"waits for {what} ({self._scene.where(each)})"
            holds = held.get(each.id, "")
            rows.append([each.name, holds, f"and {waits}" if holds else waits])
        lines = _table(rows)
        if len(members) > _MOST_ROWS:
            lines.append(f"... and {len(members) - _MOST_ROWS:,} more in the cycle.")
        lines += self._crowd(crowd, waits_for_loop, "more ")
        return Finding("deadlock", _message(headline, lines), cycle)

    def blocked(self, holder: StackView, waiters: list[int]) -> Finding:
        own = self._waits.get(holder.id)
        doing = f"waits for {self.waiting_for(own)}" if own else "is running"
        if held := self._held(waiters).get(holder.id):
            doing = f"{held} and {doing}"
        row = f"{holder.name} {doing} ({self._scene.where(holder)})"
        headline = f"Blocked: {self._who_wait(waiters)} for {holder.kind} {holder.name}."
        return Finding("blocked", _message(headline, [row, *self._crowd(waiters)]), [holder.id])

    def unknown_holder(self, waiters: list[int]) -> Finding:
        wait = self._waits[waiters[0]]
        headline = f"Blocked: {self._who_wait(waiters)} for {wait.what}, {self._held_by(wait)}."
        return Finding("blocked", _message(headline, self._whereabouts(waiters)), [])

    def abandoned(self, waiters: list[int]) -> Finding:
        wait = self._waits[waiters[0]]
        why = "whose owner has exited" if wait.needs else "and no thread is left that could release it"
        headline = f"Abandoned: {self._who_wait(waiters)} for {wait.what}, {why}."
        return Finding("abandoned", _message(headline, self._whereabouts(waiters)), waiters)

    def event_loop_blocked(self, thread: StackView, task: StackView | None) -> Finding:
        culprit = f"{task.kind} {task.name}" if task else "a callback"
        headline = f"Event loop blocked: {culprit} is in a blocking call, in thread {thread.name}."
        row = f"It waits for {self.waiting_for(self._waits[thread.id])} ({self._scene.where(thread)})"
        ids = [task.id, thread.id] if task else [thread.id]
        return Finding("event-loop-blocked", _message(headline, [row]), ids)

    def _held_by(self, wait: Wait) -> str:
        holders = [self._stacks[each] for group in wait.needs for each in group if each in self._stacks]
        if holders:
            return f"held by {some_of(sorted(each.name for each in holders))}"
        return "whose owner has exited" if wait.needs == [frozenset()] else "whose holder is unknown"

    def _held(self, waiters: list[int]) -> dict[int, str]:
        """By a holder's id, the words for what it has that one of the waiters wants."""
        waits = (self._waits[each] for each in waiters if each in self._waits)
        held: dict[int, str] = {}
        for wait in {wait.lock: wait for wait in waits if wait.lock}.values():
            for holder in frozenset().union(*wait.needs):
                held.setdefault(holder, f"holds {wait.what}")
            for claim in wait.claims:
                held[claim.stack.id] = f"holds {wait.what} ({file_and_line(claim.location)})"
        return held

    def _who_wait(self, waiters: list[int]) -> str:
        stacks = [self._stacks[each] for each in waiters]
        if len(stacks) == 1:
            return f"{stacks[0].kind} {stacks[0].name} waits"
        return f"{census(each.kind for each in stacks)} wait"

    def _whereabouts(self, waiters: list[int]) -> list[str]:
        names: dict[str, list[str]] = {}
        for stack in map(self._stacks.__getitem__, waiters):
            names.setdefault(self._scene.where(stack), []).append(stack.name)
        return [f"{some_of(each)} ({where})" for where, each in names.items()][:_MOST_CROWDS]

    def _crowd(self, waiters: list[int], waits_for_loop: Container[int] = (), more: str = "") -> list[str]:
        """A line for each of the largest sets of waiters that wait for the same thing."""
        crowds: dict[tuple[str, str], list[StackView]] = {}
        for stack in map(self._stacks.__getitem__, waiters):
            what = "the event loop" if stack.id in waits_for_loop else self._waits[stack.id].what
            crowds.setdefault((stack.kind, what), []).append(stack)
        lines, rest = [], len(waiters)
        for (kind, what), crowd in sorted(crowds.items(), key=lambda each: -len(each[1]))[:_MOST_CROWDS]:
            rest -= len(crowd)
            if len(crowd) == 1:
                lines.append(f"{crowd[0].name} waits for {what} ({self._scene.where(crowd[0])}).")
            else:
                lines.append(f"{counted(len(crowd), more + kind)} wait for {what}.")
        if rest:
            lines.append(f"{rest:,} more {'waits' if rest == 1 else 'wait'} behind these.")
        return lines


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width).rstrip()
        for row in rows
    ]


def _message(headline: str, lines: list[str]) -> str:
    return "\n  ".join([headline, *lines])
