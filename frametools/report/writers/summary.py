"""A few lines that say what a program is doing, and a tree of which tasks await which."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from frametools.report.findings.wait import EVENTS
from frametools.report.model import Report, Stack
from frametools.report.wording import census, counted, label, some_of

_MOST_LINES = 11  # With the title and a note, a report's first 15 lines then have all of it.
_MOST_ERRORS = _MOST_C_FUNCTIONS = 3
_MOST_WAITS = 3  # Stacks at one line that wait for more different things than this share a line.
_MOST_BRANCHES, _TALLEST_TREE = 8, 30
_JOB_RUNNERS = ("_WorkItem.run", "mapstar", "starmapstar", "_WorkerGreenlet.__run_task")
_RAISE_IT_AGAIN = "Code that catches CancelledError has to raise it again."


class _Crowd(NamedTuple):
    """Stacks that one line can speak for."""

    stacks: list[Stack]
    place: str
    variety: int = 1  # How many different things they wait for.

    def line(self) -> str:
        first, count = self.stacks[0], len(self.stacks)
        name = first.name if first.kind == "thread" else f"{first.kind.title()} {first.name}"
        who = name if count == 1 else counted(count, first.kind)
        requests = [*dict.fromkeys(each.request for each in self.stacks if each.request)]
        serving = f", serving {some_of(requests)}" if requests else ""
        return f"{who} {self._doing(first, count == 1)}{self.place and ', in '}{self.place}{serving}."

    def _doing(self, stack: Stack, is_one: bool) -> str:
        waits, holds, has, is_ = (
            ("waits", "holds", "has", "is") if is_one else ("wait", "hold", "have", "are")
        )
        if self.variety > 1:
            return f"{waits} for {self.variety:,} different things, such as {stack.waiting_for}"
        if stack.waiting_for:
            doing = f"{waits} for {stack.waiting_for}"
        elif stack.kind == "thread" and stack.is_blocked_in_c:  # A core doesn't say which.
            doing = f"{is_} running or waiting"
        elif stack.kind == "thread":
            doing = f"{is_} running {stack.calling or ''}".rstrip()
        elif stack.is_running:
            doing = f"{is_} running, and {has} not yielded to the event loop"
        elif stack.awaiting or stack.kind == "greenlet":
            doing = f"{is_} suspended"
        elif stack.moved:
            doing = f"{is_} busy"
        else:
            doing = f"{is_} ready to run"
        doing += f" (in {in_c})" if stack.is_blocked_in_c and (in_c := _c_functions(stack)) else ""
        if stack.cancelled:
            return f"{has} been cancelled and {has} not ended, and {doing}"
        return f"{holds} the GIL and {doing}" if stack.holds_gil else doing


def _c_functions(stack: Stack) -> str:
    """The innermost few. A library is named if none of its functions is."""
    frames = [each for frame in stack.frames[-1:] for each in frame.c_frames if not each.plumbing]
    named = {each.binary for each in frames if each.function}
    frames = [each for each in frames if each.function or each.binary not in named]
    names = dict.fromkeys(each.function or os.path.basename(each.binary) for each in frames)
    return " > ".join([*names][-_MOST_C_FUNCTIONS:])


def _in_c(report: Report, said: set[int]) -> Iterator[str]:
    """The findings were worded before the C frames were read."""
    for stack in report.all_stacks():
        if stack.is_blocked_in_c and (stack.process or stack.id in said) and (in_c := _c_functions(stack)):
            yield f"{f'Process {stack.process}' if stack.process else stack.name} is in {in_c}."


def summary_of(report: Report) -> list[list[str]]:
    """Paragraphs, each a list of lines. What the findings have said is left out."""
    said = {each for finding in report.findings for each in (*finding.stacks, *finding.mentioned)}
    errors = [
        f"Unseen error: {each.name} died of {each.exception}, in {each.where}."
        for each in report.unseen_errors[:_MOST_ERRORS]
    ]
    if len(report.unseen_errors) > _MOST_ERRORS:
        errors.append(f"{len(report.unseen_errors) - _MOST_ERRORS:,} more died unseen.")
    errors += islice(_in_c(report, said), _MOST_ERRORS)
    places = _Whereabouts(report.stacks)
    awaited = {each for stack in report.stacks for each in stack.helpers}
    tree = list(_AwaitTree(report, places).lines(awaited))
    # The tree, which follows, has the tasks that only await others.
    stacks = [each for each in report.stacks if each.id not in said and each.frames and not each.fault]
    stacks = [
        each for each in stacks if each.cancelled or not (tree and each.helpers and each.kind != "thread")
    ]
    lines = _activities(stacks, places, _MOST_LINES - len(errors))
    return [each for each in ([*errors, *lines], ["Who awaits whom:", *tree] if tree else []) if each]


class _Whereabouts(dict[int, str]):
    """The user's innermost line, by the id of a list of frames, which thousands of stacks may share."""

    def __init__(self, stacks: list[Stack]) -> None:
        super().__init__()
        self._parents = {each: stack for stack in stacks for each in stack.helpers}

    def of(self, stack: Stack) -> str:
        """A task that runs only a library's code is known by the line that awaits it."""
        parent = self._parents.get(stack.id) if stack.kind != "thread" else None
        if parent and not _has_own_frames(stack) and _has_own_frames(parent):
            return f"a {stack.kind} of {self._line_of(parent)}"
        return self._line_of(stack)

    def _line_of(self, stack: Stack) -> str:
        if id(stack.frames) not in self and stack.frames:
            own = [each for each in stack.frames if not each.library] or stack.frames
            frame = min(reversed(own), key=lambda each: each.location.filename.startswith("<"))
            filename = label(os.path.basename(frame.location.filename))
            self[id(stack.frames)] = f"{frame.function} ({filename}:{frame.location.lineno})"
        return self.get(id(stack.frames), "")


def _has_own_frames(stack: Stack) -> bool:
    return not all(each.library for each in stack.frames)


def _activities(stacks: list[Stack], places: _Whereabouts, room: int) -> list[str]:
    resting = [each for each in stacks if _is_resting(each)]
    crowds = sorted(_crowds((each for each in stacks if not _is_resting(each)), places), key=_dullness)
    lines: list[str] = []
    for number, crowd in enumerate(crowds):
        first = crowd.stacks[0]
        below = [*first.trail, *([_RAISE_IT_AGAIN] if first.swallows_cancellation else [])]
        if len(lines) + 1 >= room - bool(resting) and number < len(crowds) - 1:
            lines.append(
                f"... and {census(each.kind for rest in crowds[number:] for each in rest.stacks)} more."
            )
            break
        lines += [crowd.line(), *(f"  {each}" for each in below)][: max(room - 2 - len(lines), 1)]
    if resting:
        kinds = {each.kind for each in resting}
        count = counted(len(resting), f"idle or library {kinds.pop() if len(kinds) == 1 else 'stack'}")
        lines.append(f"{count}: {some_of([each.name for each in resting])}.")
    return lines


def _is_resting(stack: Stack) -> bool:
    """A thread that runs only library code, and waits for nothing outside, is the library's own affair."""
    if stack.is_idle or (stack.is_loop and stack.waiting_for == EVENTS):
        return True
    if _has_own_frames(stack) or any(frame.function in _JOB_RUNNERS for frame in stack.frames):
        return False
    if stack.kind == "greenlet":  # Such as a hub, while another greenlet runs.
        return not (stack.waiting_for or stack.is_running)
    # A thread that is only in `run` has been given a function in C by the program.
    return stack.kind == "thread" and stack.is_quiet and stack.frames[-1].function != "Thread.run"


def _crowds(stacks: Iterable[Stack], places: _Whereabouts) -> Iterator[_Crowd]:
    alike: dict[tuple[str, str, bool, bool, bool], dict[str | None, list[Stack]]] = {}
    for each in stacks:
        key = (
            places.of(each),
            each.kind,
            each.cancelled,
            each.holds_gil or each.is_running,
            bool(each.waiting_for),
        )
        alike.setdefault(key, {}).setdefault(each.waiting_for or each.calling, []).append(each)
    for (place, *_), by_wait in alike.items():
        if len(by_wait) > _MOST_WAITS:
            largest_first = sorted(by_wait.values(), key=len, reverse=True)
            yield _Crowd([each for crowd in largest_first for each in crowd], place, len(by_wait))
        else:
            yield from (_Crowd(crowd, place) for crowd in by_wait.values())


def _dullness(crowd: _Crowd) -> tuple[int, int]:
    """What may be a cause comes before what only waits for another stack, or for time to pass."""
    first = crowd.stacks[0]
    ranks = [
        first.cancelled or first.holds_gil or first.is_running,
        first.trail,
        not (first.is_quiet or first.helpers),
        not first.helpers,
        True,
    ]
    return 5 if first.is_loop else [*map(bool, ranks)].index(True), -len(crowd.stacks)


class _AwaitTree:
    """A task that several await is shown under the first of them."""

    def __init__(self, report: Report, places: _Whereabouts) -> None:
        self._places, self._tasks = places, {each.id: each for each in report.stacks if each.kind != "thread"}
        self._parents = [each for each in report.stacks if not self._tasks.keys().isdisjoint(each.helpers)]
        self._shown: set[int] = set()

    def lines(self, awaited: set[int]) -> Iterator[str]:
        roots = [each for each in self._parents if each.kind == "thread" or each.id not in awaited]
        for count, line in enumerate(self._branches(roots, 1)):
            if count == _TALLEST_TREE:
                yield "  ..."
                return
            yield line

    def _branches(self, stacks: list[Stack], depth: int) -> Iterator[str]:
        self._shown.update(each.id for each in stacks)
        crowds = sorted(_crowds(stacks, self._places), key=lambda each: -len(each.stacks))
        for crowd in crowds[:_MOST_BRANCHES]:
            yield "  " * depth + crowd.line()
            below = dict.fromkeys(
                each for stack in crowd.stacks for each in stack.helpers if each not in self._shown
            )
            yield from self._branches([self._tasks[each] for each in below if each in self._tasks], depth + 1)
        if rest := sum(len(each.stacks) for each in crowds[_MOST_BRANCHES:]):
            yield "  " * depth + f"... and {rest:,} more."
