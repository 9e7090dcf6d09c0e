"""Words the findings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from frametools.report.findings.scene import Scene, Wait, place
from frametools.report.listing import StackView
from frametools.report.model import Finding
from frametools.report.wording import census, counted, some_of

_MOST_ROWS = 8
_MOST_CROWDS = 3
_LOOP = "its event loop"


class Messages:
    def __init__(self, scene: Scene, waits: Mapping[int, Wait]) -> None:
        self._scene, self._waits, self._stacks = scene, waits, scene.stacks
        self._holders: dict[int, str] = {}

    def waiting_for(self, wait: Wait) -> str:
        timed = " (with a timeout)" * (wait.is_timed and wait.is_internal)
        if wait.lock is None:
            return wait.what + timed
        if wait.lock not in self._holders:
            names = sorted(
                self._stacks[each].name for group in wait.needs for each in group if each in self._stacks
            )
            gone = "whose owner has exited" if wait.needs == [frozenset()] else "whose holder is unknown"
            self._holders[wait.lock] = f"held by {some_of(names)}" if names else gone
        return f"{wait.what}{timed}, {self._holders[wait.lock]}"

    def deadlock(self, cycle: list[int], crowd: list[int], waits_for_loop: set[int]) -> Finding:
        members = [self._stacks[each] for each in cycle]
        if len(members) == 1:
            headline = f"Deadlock: {members[0].kind} {members[0].name} waits for itself."
        else:
            headline = f"Deadlock: {census(each.kind for each in members)} wait for each other."
        held = self._held(cycle)
        rows = []
        for each in members[:_MOST_ROWS]:
            what = _LOOP if each.id in waits_for_loop else self._waits[each.id].what
            waits = f"{'and ' * (each.id in held)}waits for {what} ({self._scene.where(each)})"
            rows.append([each.name, held.get(each.id, ""), waits])
        lines = _table(rows) + [f"... and {len(members) - _MOST_ROWS:,} more in the cycle."] * (
            len(members) > _MOST_ROWS
        )
        return Finding(
            "deadlock", _message(headline, lines + self._crowd(crowd, waits_for_loop, "more ")), cycle
        )

    def blocked(self, holder: StackView, waiters: list[int]) -> Finding:
        own = self._waits.get(holder.id)
        doing = f"waits for {self.waiting_for(own)}" if own else "is running"
        held = self._held(waiters).get(holder.id)
        row = f"{holder.name} {f'{held} and ' if held else ''}{doing} ({self._scene.where(holder)})"
        headline = f"Blocked: {self._who_wait(waiters)} for {holder.kind} {holder.name}."
        return Finding("blocked", _message(headline, [row, *self._crowd(waiters)]), [holder.id])

    def unknown_holder(self, waiters: list[int]) -> Finding:
        headline = (
            f"Blocked: {self._who_wait(waiters)} for {self._waits[waiters[0]].what}, whose holder is unknown."
        )
        return Finding("blocked", _message(headline, self._places(waiters)), [])

    def abandoned(self, waiters: list[int]) -> Finding:
        wait = self._waits[waiters[0]]
        why = "whose owner has exited" if wait.needs else "and no thread is left that could release it"
        headline = f"Abandoned: {self._who_wait(waiters)} for {wait.what}, {why}."
        return Finding("abandoned", _message(headline, self._places(waiters)), waiters)

    def event_loop_blocked(self, thread: StackView, task: StackView | None) -> Finding:
        culprit = f"task {task.name}" if task else "a callback"
        headline = f"Event loop blocked: {culprit} is in a blocking call, in thread {thread.name}."
        row = f"It waits for {self.waiting_for(self._waits[thread.id])} ({self._scene.where(thread)})"
        return Finding(
            "event-loop-blocked", _message(headline, [row]), [each.id for each in (task, thread) if each]
        )

    def _held(self, waiters: list[int]) -> dict[int, str]:
        """By a holder's id, what it has that one of the waiters wants."""
        held: dict[int, str] = {}
        for wait in {
            wait.lock: wait for wait in filter(None, map(self._waits.get, waiters)) if wait.lock
        }.values():
            held |= {
                holder: f"holds {wait.what}" for group in wait.needs for holder in group if holder not in held
            }
            held |= {claim.stack.id: f"holds {wait.what} ({place(claim.location)})" for claim in wait.claims}
        return held

    def _who_wait(self, waiters: list[int]) -> str:
        first = self._stacks[waiters[0]]
        return (
            f"{first.kind} {first.name} waits"
            if len(waiters) == 1
            else f"{census(self._stacks[each].kind for each in waiters)} wait"
        )

    def _places(self, waiters: list[int]) -> list[str]:
        names: dict[str, list[str]] = {}
        for stack in map(self._stacks.__getitem__, waiters):
            names.setdefault(self._scene.where(stack), []).append(stack.name)
        return [f"{some_of(each)} ({where})" for where, each in names.items()][:_MOST_CROWDS]

    def _crowd(self, waiters: list[int], waits_for_loop: set[int] | None = None, more: str = "") -> list[str]:
        crowds: dict[tuple[str, str], list[StackView]] = {}
        for stack in map(self._stacks.__getitem__, waiters):
            what = "the event loop" if stack.id in (waits_for_loop or ()) else self._waits[stack.id].what
            crowds.setdefault((stack.kind, what), []).append(stack)
        largest = Counter({key: len(each) for key, each in crowds.items()}).most_common(_MOST_CROWDS)
        lines = [
            f"{crowds[kind, what][0].name} waits for {what} ({self._scene.where(crowds[kind, what][0])})."
            if count == 1
            else f"{counted(count, more + kind)} wait for {what}."
            for (kind, what), count in largest
        ]
        rest = len(waiters) - sum(count for _, count in largest)
        return lines + [f"{rest:,} more wait{'s' * (rest == 1)} behind these."] * bool(rest)


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width).rstrip()
        for row in rows
    ]


def _message(headline: str, lines: list[str]) -> str:
    return "\n  ".join([headline, *lines])
