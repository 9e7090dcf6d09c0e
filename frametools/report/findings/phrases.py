"""Puts a family's stacks and waits into words, as its first process's report has them."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable

from frametools.report.findings.calls import function_called_by
from frametools.report.findings.family import Family
from frametools.report.findings.resources import Channels
from frametools.report.findings.wait import Wait
from frametools.report.requests import request_in
from frametools.report.wording import census, counted, some_of

_LONGEST_TRAIL = 4
_WIDEST_TRAIL = 2


class Phrases:
    def __init__(self, family: Family) -> None:
        self._family, self._waits, self._stacks = family, family.waits, family.stacks
        self._holders: dict[int, str] = {}

    def name(self, stack: int) -> str:
        """The main thread of another process goes by the process's name."""
        family, view = self._family, self._stacks[stack]
        if not family.base_of(stack):
            return view.name
        process = family.title(family.member_of(stack).pid)
        return process if family.is_main(stack) else f"{view.kind} {view.name} of {process}"

    def full_name(self, stack: int) -> str:
        return (
            self.name(stack)
            if self._family.base_of(stack)
            else f"{self._stacks[stack].kind} {self.name(stack)}"
        )

    def line_of(self, stack: int) -> str:
        """This is empty if it has no frames."""
        scene, view = self._family.member_of(stack).scene, self._stacks[stack]
        return scene.where(view) if scene and view.frames else ""

    def place(self, stack: int) -> str:
        """Its line, and what else sets it apart."""
        view, facts = self._stacks[stack], [self.line_of(stack)]
        if request := request_in(view.frames):
            facts.append(f"serving {request}")
        if view.is_cancelled:
            facts.append("already cancelled")
        return ", ".join(facts)

    def at(self, stack: int) -> str:
        return f" ({place})" if (place := self.place(stack)) else ""

    def who_wait(self, waiters: list[int]) -> str:
        return f"{self.full_name(waiters[0])} waits" if len(waiters) == 1 else f"{self.count(waiters)} wait"

    def count(self, stacks: list[int]) -> str:
        processes = set(map(self._family.base_of, stacks))
        if len(processes) == len(stacks) > 1:
            return f"{len(processes):,} processes"
        kinds = census(self._stacks[each].kind for each in stacks)
        return kinds if len(processes) == 1 else f"{kinds} in {len(processes):,} processes"

    def waiting_for(self, wait: Wait) -> str:
        what = wait.what + _timeout_of(wait)
        if wait.lock is None:
            return what
        if wait.lock not in self._holders:
            self._holders[wait.lock] = self.held_by(wait)
        return f"{what}, {self._holders[wait.lock]}"

    def held_by(self, wait: Wait) -> str:
        if holders := [each for group in wait.needs for each in group if each in self._stacks]:
            return f"held by {some_of(sorted(map(self.name, holders)))}"
        return "whose owner has exited" if wait.needs == [frozenset()] else "whose holder is unknown"

    def doing(self, stack: int, is_plural: bool = False) -> str:
        if wait := self._waits.get(stack):
            return f"{'wait' if is_plural else 'waits'} for {self.waiting_for(wait)}"
        function = function_called_by(self._stacks[stack].frames)
        return f"{'are' if is_plural else 'is'} running" + (f" {function}" if function else "")

    def trail(self, stacks: Iterable[int], known: Container[int] = ()) -> list[str]:
        """A few lines on whom the stacks wait for, and so on. Those that a report lists are left out."""
        lines: list[str] = []
        level, seen = list(stacks), set(stacks)
        while level and len(lines) < _LONGEST_TRAIL:
            groups = {group for each in level for group in self._family.ahead_of(each)}
            ahead = sorted({each for group in groups for each in group - seen if self._is_unlisted(each)})
            seen.update(ahead)
            active = [each for each in ahead if each not in self._waits or not self._waits[each].is_idle]
            alike: dict[tuple[str, str], list[int]] = {}
            for each in (each for each in active or ahead if each not in known):
                alike.setdefault((self.doing(each), self.line_of(each)), []).append(each)
            crowds = sorted(alike.values(), key=len, reverse=True)
            for first, *others in crowds[:_WIDEST_TRAIL]:
                who = self.count([first, *others]) if others else self.name(first)
                place = self.line_of(first) if others else self.place(first)
                lines.append(f"{who} {self.doing(first, bool(others))}{place and f' ({place})'}.")
            if rest := sum(map(len, crowds[_WIDEST_TRAIL:])):
                lines[-1] += f" ({counted(rest, 'more thread')} could end the wait.)"
            level = [crowd[0] for crowd in crowds[:_WIDEST_TRAIL] if active]
        return lines[:_LONGEST_TRAIL]

    def briefly(self, lines: list[str], before: str = "") -> list[str]:
        """The lines, with a process's command only where the process is first named."""
        text = "\n".join([before, *lines])
        for pid, command in self._family.commands.items() if "process " in text else ():
            head, first, rest = text.partition(f"{pid} ({command})")
            if f"{pid} {command}" in text:
                first = first and str(pid)
            text = head + first + rest.replace(f"{pid} ({command})", str(pid))
        return text.split("\n")[1:]

    def _is_unlisted(self, stack: int) -> bool:
        if stack not in self._stacks or self._family.is_parked_in_c(stack):
            return False
        return bool(self._family.base_of(stack)) or not self._stacks[stack].frames


def _timeout_of(wait: Wait) -> str:
    seconds = wait.resource.timeout if isinstance(wait.resource, Channels) else None
    if wait.ended_by:
        return f" (unless {wait.ended_by} ends the wait)"
    if wait.is_routine or wait.is_sleep:
        return ""
    if not wait.is_timed:
        return ", with no timeout" if seconds == math.inf else ""
    if seconds and seconds != math.inf:
        return f", with a timeout of {seconds:g} s"
    return " (polling)" if wait.is_polling else " (with a timeout)"
