"""Makes a report short enough to read: stacks that are at the same lines are shown once."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence
from itertools import accumulate, groupby, takewhile
from typing import NamedTuple

from frametools.report.model import CFrameRecord, FrameRecord, LoopRecord, Report, Stack
from frametools.report.wording import MOVED, c_frame, counted, omitted, progress, some_of

_SAMPLES = 4
_ROOM = 100
_MOST_WAITS = 8
_OUTER_C_FRAMES, _INNER_C_FRAMES = 10, 30  # Of a recursion in C, only the two ends are shown.
_MOST_FINDINGS = 20  # The stacks of any further ones are grouped with the rest.


class Group(NamedTuple):
    stacks: list[Stack]
    frames: list[FrameRecord]  # The first stack's, with a few samples in place of each value that differs.
    # By the id of a loop in those frames: that loop in each stack with values.
    spread: dict[int, list[LoopRecord]]

    @property
    def is_idle(self) -> bool:
        return self.stacks[0].is_idle and not self.frames

    def title(self) -> str:
        first = self.stacks[0]
        if len(self.stacks) == 1 and not self.is_idle:
            return f"{first.kind.title()} {first.name}" + (
                f" of process {first.process}" if first.process else ""
            )
        kind = f"idle pool {first.kind}" if self.is_idle else first.kind
        return f"{counted(len(self.stacks), kind)}: {some_of([each.name for each in self.stacks])}"

    def state(self) -> str:
        """What follows the title."""
        if self.is_idle:
            return ""
        first, waits = self.stacks[0], list(self._by_wait())
        requests = [*dict.fromkeys(each.request for each in self.stacks if each.request)]
        facts = [
            f", serving {some_of(requests)}" if requests else "",
            ", cancelled" if first.cancelled else "",
            ", holding the GIL" if first.holds_gil else "",
        ]
        state = "".join(facts)
        if len(waits) > 1:
            return f"{state}, waiting for {len(waits):,} different things"
        awaits = {each.awaiting for each in self.stacks if each.awaiting}
        if len(awaits) == 1 and waits in ([], ["a future"]):
            return f"{state}, awaiting {min(awaits)}"
        return f"{state}, waiting for {waits[0]}" if waits else state

    def waits(self) -> list[str]:
        """Who waits for what, if the members differ in that. The largest crowds come first."""
        crowds = [] if self.is_idle else sorted(self._by_wait().items(), key=lambda each: -len(each[1]))
        lines = [
            f"{some_of(names)} {'waits' if len(names) == 1 else 'wait'} for {what}"
            for what, names in crowds[:_MOST_WAITS]
        ]
        if rest := sum(len(names) for _, names in crowds[_MOST_WAITS:]):
            lines.append(f"... and {rest:,} more")
        return lines if len(crowds) > 1 else []

    def remarks(self) -> list[str]:
        """What the reader should know about the values."""
        has_moved = not self.is_idle and any(each.moved for each in self.stacks)
        missing = None if self.is_idle else self.stacks[0].c_frames_missing
        remarks = [MOVED, *self.sampling()] if has_moved else self.sampling()
        return [*remarks, missing] if missing else remarks

    def outer_c_lines(self, unfold: bool) -> list[str]:
        """The C frames that come before the first Python frame."""
        return [] if self.is_idle else c_lines(self.stacks[0].c_frames, unfold)

    def sampling(self) -> list[str]:
        read = sum(each.has_values for each in self.stacks)
        if self.is_idle or read == len(self.stacks):
            return []
        return [f"values were read for {read:,} of the {len(self.stacks):,}; --unfold reads all"]

    def _by_wait(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for stack in self.stacks:
            if stack.waiting_for:
                names.setdefault(stack.waiting_for, []).append(stack.name)
        return names


def groups_of(report: Report, unfold: bool) -> list[Group]:
    """The stacks that the findings name in other processes come after those that they name in this one."""
    groups = [_group(stacks, unfold) for stacks in alike(report, unfold)]
    named = {each for finding in report.findings for each in finding.stacks}
    count = sum(1 for _ in takewhile(lambda each: each.stacks[0].id in named, groups))
    groups[count:count] = [
        _group([each], unfold) for process in report.processes for each in process.stacks if each.frames
    ]
    return groups


def alike(report: Report, unfold: bool = False) -> list[list[Stack]]:
    """The stacks of each group. Those that a finding names come first, and idle workers last."""
    # For each stack, the index of the first finding that names it.
    named = {
        each: n
        for n, finding in reversed([*enumerate(report.findings[:_MOST_FINDINGS])])
        for each in finding.stacks
    }
    lines: dict[int, Hashable] = {}  # By the id of a list of frames, which thousands of stacks may share.

    def rank(stack: Stack) -> tuple[int, bool]:
        is_last = stack.is_idle and not unfold and stack.id not in named
        return -1 if stack.fault else named.get(stack.id, len(report.findings)), is_last

    def key(stack: Stack) -> Hashable:
        """The few members of a cycle are each shown, although they may well be at the same line."""
        finding = named.get(stack.id)
        if (
            unfold
            or stack.fault
            or (finding is not None and len(report.findings[finding].stacks) <= _SAMPLES)
        ):
            return id(stack)
        if stack.is_idle:
            return None
        if id(stack.frames) not in lines:
            lines[id(stack.frames)] = tuple(map(_line_of, stack.frames))
        place = lines[id(stack.frames)], _c_path(stack.c_frames), stack.c_frames_missing
        return stack.kind, finding, bool(stack.holds_gil), stack.cancelled, bool(stack.waiting_for), place

    groups: dict[Hashable, list[Stack]] = {}
    for stack in sorted(report.stacks, key=rank):
        groups.setdefault(key(stack), []).append(stack)
    return list(groups.values())


def loop_summary(loops: list[LoopRecord]) -> str:
    """How far a group's stacks have got in one loop. It is empty if they are all at the same item."""
    if len({progress(each) for each in loops}) == 1:
        return ""
    ordered = sorted(loops, key=lambda each: (each.fraction or 0, each.position or 0))
    return f"from {progress(ordered[0])} to {progress(ordered[-1])}"


def is_plumbing(frame: FrameRecord) -> bool:
    return frame.library and not frame.contexts and not frame.omitted_before


def runs_of(frames: list[FrameRecord], unfold: bool) -> list[list[FrameRecord]]:
    """Splits a stack into runs of plumbing, which a writer may fold into one line, and runs of the rest."""
    if unfold:
        return [[frame] for frame in frames]
    frames = _without_conditions_waited_on(frames)
    # A run also ends at a frame that has called C code worth showing.
    calls = accumulate((any(not c.plumbing for c in each.c_frames) for each in frames), initial=0)
    runs = groupby(zip(frames, calls, strict=False), lambda pair: (is_plumbing(pair[0]), pair[1]))
    return [[frame for frame, _ in run] for _, run in runs]


def c_lines(frames: list[CFrameRecord], unfold: bool) -> list[str]:
    lines = [f"C  {c_frame(each)}" for each in frames if unfold or not each.plumbing]
    if not unfold and (extra := len(lines) - _OUTER_C_FRAMES - _INNER_C_FRAMES) > 1:
        lines[_OUTER_C_FRAMES:-_INNER_C_FRAMES] = [omitted(extra, "C frame")]
    return lines


def _c_path(frames: list[CFrameRecord]) -> Hashable:
    return tuple(c_lines(frames, unfold=False)) if frames else ()


def _without_conditions_waited_on(frames: list[FrameRecord]) -> list[FrameRecord]:
    """A thread in `Event.wait` or `Queue.get` is inside a `with` block whose lock it has let go of."""
    if len(frames) < 2 or frames[-1].function != "Condition.wait" or not frames[-2].library:
        return frames
    *outer, caller, waiting = frames
    others = [each for each in caller.contexts if not each.manager.startswith("Condition(")]
    return [*outer, dataclasses.replace(caller, contexts=others), waiting]


def _line_of(frame: FrameRecord) -> Hashable:
    where = frame.location
    blocks = len(frame.contexts), len(frame.loops)
    return where.filename, where.lineno, frame.function, blocks, _c_path(frame.c_frames)


def _group(stacks: list[Stack], unfold: bool) -> Group:
    if stacks[0].is_idle and not unfold:
        return Group(stacks, [], {})
    if len(stacks) == 1:
        return Group(stacks, stacks[0].frames, {})
    read = [each for each in stacks if each.has_values] or stacks[:1]
    columns = list(zip(*(each.frames for each in read), strict=True))
    spread = {
        id(loops[0]): list(loops)
        for frames in columns
        for loops in zip(*(each.loops for each in frames), strict=True)
    }
    return Group(stacks, [*map(_merged_frame, columns)], spread)


def _merged_frame(frames: Sequence[FrameRecord]) -> FrameRecord:
    managers = zip(*(each.contexts for each in frames), strict=True)
    return dataclasses.replace(
        frames[0],
        variables=_merged_tables([each.variables for each in frames]),
        expressions=_merged_tables([each.expressions for each in frames]),
        contexts=[
            dataclasses.replace(each[0], manager=_merged([c.manager for c in each])) for each in managers
        ],
    )


def _merged_tables(tables: list[dict[str, str]]) -> dict[str, str]:
    names = dict.fromkeys(name for table in tables for name in table)
    return {name: _merged([table.get(name, "<unbound>") for table in tables]) for name in names}


def _merged(texts: list[str]) -> str:
    """The text if all are the same, or else the first few different ones."""
    different = list(dict.fromkeys(texts))
    shown = different[:_SAMPLES]
    while len(shown) > 1 and sum(map(len, shown)) > _ROOM:
        shown.pop()
    rest = f" | ... {len(different):,} different" if len(shown) < len(different) else ""
    return " | ".join(shown) + rest
