"""Words the findings."""

from __future__ import annotations

import signal
from collections.abc import Container, Iterable

from frametools.report.findings.phrases import Phrases
from frametools.report.findings.scene import file_and_line
from frametools.report.listing import StackView
from frametools.report.model import Finding, FindingKind, StackKey
from frametools.report.wording import counted, some_of

_MOST_ROWS = 8
_MOST_CROWDS = 3
_LOCK_STAYS = "A lock that one of them held stays locked."
_WORK_STOPS = "Their work, such as an executor's, is not done there."
_SIGNALS = {each.value: each.name for each in signal.Signals}


class Messages(Phrases):
    def deadlock(self, cycle: list[int], crowd: list[int], waits_for_loop: set[int]) -> Finding:
        """`waits_for_loop` has the tasks that wait for nothing but their event loop."""
        held, processes = self._held(cycle), set(map(self._family.base_of, cycle))
        if len(cycle) == 1:
            headline = f"Deadlock: {self.full_name(cycle[0])} waits for itself."
        else:
            who = f"{len(processes)} processes" if len(processes) > 1 else self.count(cycle)
            where = f" in {self._process(cycle[0])}" if len(processes) == 1 and processes != {0} else ""
            headline = f"Deadlock: {who}{where} wait for each other."
        rows = []
        # asyncio may have a thread of its own for each child, which only repeats what a task says.
        shown = [each for each in cycle if not self._stacks[each].name.startswith("asyncio-waitpid")]
        shown = shown if processes == set(map(self._family.base_of, shown)) else cycle
        for each in shown[:_MOST_ROWS]:
            what = "its event loop" if each in waits_for_loop else self._waits[each].what
            waits, holds = f"waits for {what}{self.at(each)}", held.get(each, "")
            name = self._row_name(each) if len(processes) > 1 else self._stacks[each].name
            rows.append([name, holds, f"and {waits}" if holds else waits])
        lines = _table(rows)
        if len(shown) > _MOST_ROWS:
            lines.append(f"... and {len(shown) - _MOST_ROWS:,} more in the cycle.")
        lines += self._crowd(crowd, waits_for_loop, "more ")
        return self._finding("deadlock", headline, [*lines, *self._remedy(cycle)], cycle, crowd)

    def blocked(self, holder: int, waiters: list[int]) -> Finding:
        held = self._held(waiters).get(holder)
        row = f"{self.name(holder)} {f'{held} and ' if held else ''}{self.doing(holder)}{self.at(holder)}"
        headline = f"Blocked: {self.who_wait(waiters)} for {self.full_name(holder)}."
        return self._finding(
            "blocked",
            headline,
            [row, *self.trail([holder], set(waiters)), *self._crowd(waiters)],
            [holder],
            waiters,
        )

    def unknown_holder(self, waiters: list[int]) -> Finding:
        wait = self._waits[waiters[0]]
        headline = f"Blocked: {self.who_wait(waiters)} for {wait.what}, {self.held_by(wait)}."
        lines = [*self._whereabouts(waiters), *(self._remedy(waiters) or self._fork(waiters[0]))]
        return self._finding("blocked", headline, lines, [], waiters)

    def abandoned(self, waiters: list[int]) -> Finding:
        wait, fork = self._waits[waiters[0]], self._fork(waiters[0])
        why = "whose owner has exited" if wait.needs else "and no thread is left that could release it"
        why = "whose holder doesn't exist in the forked process" if fork else why
        headline = f"Abandoned: {self.who_wait(waiters)} for {wait.what}, {why}."
        return self._finding("abandoned", headline, [*self._whereabouts(waiters), *fork], waiters)

    def dead_end(self, waiters: list[int], crowd: list[int]) -> Finding:
        wait = self._waits[waiters[0]]
        if all(self._waits[each].what == wait.what for each in waiters):
            why = "and nothing is left that could end the wait"
            headline = f"Abandoned: {self.who_wait(waiters)} for {wait.what}, {why}."
            lines = self._whereabouts(waiters)
        else:
            headline = f"Abandoned: {self.who_wait(waiters)}, and nothing is left that could wake them."
            lines = self._crowd(waiters)
        lines += [*self._crowd(crowd, more="more "), *self._ended_children(waiters[0])]
        lines += self._remedy(waiters) or (self._fork(waiters[0]) if wait.is_internal else [])
        return self._finding("abandoned", headline, lines, waiters, crowd)

    def trouble(self, waiters: list[int]) -> Finding:
        wait = self._waits[waiters[0]]
        assert wait.trouble
        kind, why, _ = wait.trouble
        if kind == "stopped":
            return self._finding(
                kind, f"Stopped: {self._process(waiters[0])} is {why}.", [wait.remedy], [], waiters
            )
        kind = "blocked" if wait.is_timed else kind
        headline = f"{kind.title()}: {self.who_wait(waiters)} for {wait.what}{why and ', '}{why}."
        trail = self.trail(waiters) if kind == "blocked" else []
        return self._finding(
            kind, headline, [*self._whereabouts(waiters), *trail, *self._remedy(waiters)], waiters
        )

    def event_loop_blocked(self, thread: int, task: StackView | None) -> Finding:
        culprit = f"{task.kind} {task.name}" if task else "a callback"
        headline = f"Event loop blocked: {culprit} is in a blocking call, in thread {self.name(thread)}."
        lines = [f"It {self.doing(thread)}{self.at(thread)}", *self.trail([thread])]
        return self._finding("event-loop-blocked", headline, lines, [task.id, thread] if task else [thread])

    def _finding(
        self, kind: FindingKind, headline: str, lines: list[str], stacks: list[int], crowd: Iterable[int] = ()
    ) -> Finding:
        family = self._family
        own = [each for each in stacks if not family.base_of(each) and self._stacks[each].frames]
        others = [
            StackKey(family.member_of(each).pid, each - family.base_of(each))
            for each in stacks
            if family.base_of(each)
        ]
        return Finding(kind, "\n  ".join(self.briefly([headline, *lines])), own, others, [*stacks, *crowd])

    def _process(self, stack: int) -> str:
        return self._family.title(self._family.member_of(stack).pid)

    def _row_name(self, stack: int) -> str:
        member, view = self._family.member_of(stack), self._stacks[stack]
        name = f"{member.pid} {self._family.command(member.pid)}"
        return name if self._family.is_main(stack) else f"{name}, {view.kind} {view.name}"

    def _remedy(self, stacks: list[int]) -> list[str]:
        waits = (self._waits[each] for each in stacks if each in self._waits)
        return [each.remedy for each in waits if each.remedy][:1]

    def _fork(self, stack: int) -> list[str]:
        view = self._family.member_of(stack).view
        if view is None or not view.is_fork:
            return []
        effect = _LOCK_STAYS if self._waits[stack].lock or self._waits[stack].is_in_c else _WORK_STOPS
        return [
            f"Process {view.pid} is a fork, and has none of its parent's other threads. {effect}",
            'Fork before you start threads, or start workers with "spawn" or "forkserver".',
        ]

    def _ended_children(self, stack: int) -> list[str]:
        view, lines = self._family.member_of(stack).view, []
        for pid in view.children if view else ():
            if (code := self._family.relatives.view(pid).exit_code) is not None:
                how = (
                    f"was killed by {_SIGNALS.get(-code, -code)}"
                    if code < 0
                    else f"has exited with status {code}"
                )
                lines.append(f"Its child, process {pid}, {how}.")
        return lines[:_MOST_CROWDS]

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

    def _whereabouts(self, waiters: list[int]) -> list[str]:
        crowds: dict[str, list[int]] = {}
        lines: dict[object, str] = {}
        for stack in waiters:
            if (position := (self._family.base_of(stack), self._stacks[stack].position())) not in lines:
                lines[position] = self.line_of(stack)
            crowds.setdefault(lines[position], []).append(stack)
        return [
            f"{some_of([*map(self.name, crowd)])} are at {line}."
            if crowd[1:]
            else f"{self.name(crowd[0])} is at {self.place(crowd[0])}."
            for line, crowd in [each for each in crowds.items() if each[0]][:_MOST_CROWDS]
        ]

    def _crowd(self, waiters: list[int], waits_for_loop: Container[int] = (), more: str = "") -> list[str]:
        """A line for each of the largest sets of waiters that wait for the same thing."""
        crowds: dict[tuple[str, str], list[int]] = {}
        for stack in waiters:
            what = (
                "the event loop"
                if stack in waits_for_loop or stack not in self._waits
                else self._waits[stack].what
            )
            crowds.setdefault((self._stacks[stack].kind, what), []).append(stack)
        lines, rest = [], len(waiters)
        for (kind, what), crowd in sorted(crowds.items(), key=lambda each: -len(each[1]))[:_MOST_CROWDS]:
            rest -= len(crowd)
            if len(crowd) == 1:
                lines.append(f"{self.name(crowd[0])} waits for {what}{self.at(crowd[0])}.")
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
