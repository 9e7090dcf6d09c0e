"""The short form of a report that `frametools watch` shows: where each stack is, and its loops."""

from __future__ import annotations

import os
from collections.abc import Iterator

from frametools.location import inert
from frametools.report import wording
from frametools.report.model import Report
from frametools.report.writers.as_text import loop_progress, top_lines
from frametools.report.writers.grouping import Group, groups_of, loop_summary
from frametools.report.writers.terminal import Paint

_SEPARATE_LOOPS = 8  # So many workers in one loop get a bar each.


def lines_of(report: Report, unfold: bool, paint: Paint) -> Iterator[str]:
    yield from top_lines(report, paint)
    yield ""
    for group in groups_of(report, unfold):
        yield paint("bold", group.title()) + group.state()
        yield from (f"  {line}" for line in group.waits())
        yield from (paint("dim", f"  ({remark})") for remark in group.sampling())
        yield from _position(group, unfold, paint)


def _position(group: Group, unfold: bool, paint: Paint) -> Iterator[str]:
    own = [frame for frame in group.frames if unfold or not frame.library]
    if group.frames:
        frame = (own or group.frames)[-1]
        filename = inert(os.path.basename(frame.location.filename))
        where = f"{filename}:{frame.location.lineno} in {frame.function}"
        yield f"  {paint('dim', where)}  {wording.first_line(frame.location)}".rstrip()
    for loop in (loop for frame in own for loop in frame.loops):
        yield f"    {paint('yellow', wording.heading(loop))}"
        loops = group.spread.get(id(loop), [loop])
        if 1 < len(loops) <= _SEPARATE_LOOPS and loop_summary(loops):
            for stack, each in zip((each for each in group.stacks if each.has_values), loops, strict=True):
                yield f"      {stack.name}: {loop_progress(each, paint)}"
        else:
            yield f"      {loop_summary(loops) or loop_progress(loop, paint)}"
