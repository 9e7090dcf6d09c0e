"""Phrases that the findings and the writers share."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Iterable, Sequence

from frametools.location import SourceLocation, inert
from frametools.report.model import CFrameRecord, LoopRecord, Report, WithRecord

LINKS = {
    "cause": "The above exception was the direct cause of the following exception:",
    "context": "During handling of the above exception, another exception occurred:",
}
UNREADABLE = "no values: another thread is running this frame, and there is no GIL to hold it still"
SOURCE_CHANGED = "the file has changed since this code was loaded, so its line is not shown"
MOVED = "it ran while it was read, so its values may be from different moments"
SIGNAL_FRAME = "<signal handler called>"
NO_EXCEPTION = "No exception is being handled."
_LONGEST_NAME = 120
_MOST_NAMES = 5


def label(text: str) -> str:
    """A name that the program chose, made fit to print."""
    return inert(text if len(text) <= _LONGEST_NAME else text[:_LONGEST_NAME] + "...")


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def joined(parts: Sequence[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def census(kinds: Iterable[str]) -> str:
    """As in "2 threads and 1 task"."""
    return joined([counted(count, kind) for kind, count in Counter(kinds).items()])


def some_of(names: Sequence[str]) -> str:
    if len(names) <= _MOST_NAMES:
        return ", ".join(names)
    return f"{', '.join(names[: _MOST_NAMES - 1])} and {len(names) - _MOST_NAMES + 1:,} more"


def omitted(count: int, noun: str) -> str:
    return f"... {counted(count, noun)} left out"


def title(report: Report) -> str:
    if report.kind == "crash":
        crash = "Crash" if report.exceptions else "No crash"
        return crash if report.thread is None else f"{crash} in thread {report.thread}"
    return census(stack.kind for stack in report.stacks) or "0 threads"


def byline(report: Report) -> str:
    parent = "" if report.parent is None else f", child of {report.parent}"
    return f"process {report.pid}{parent}, Python {report.python}, {report.time}"


def first_line(location: SourceLocation) -> str:
    lines = dataclasses.replace(location, end_lineno=None, col_offset=None, end_col_offset=None).excerpt()
    return "".join(lines[0]) if lines else ""


def heading(block: WithRecord | LoopRecord) -> str:
    """How a `with` or `for` statement is referred to; by its keyword if the source is not to be had."""
    keyword = "for"
    if isinstance(block, WithRecord):
        keyword = "async with" if block.is_async else "with"
    return f"line {block.location.lineno}: {first_line(block.location) or keyword + ' ...:'}"


def c_frame(frame: CFrameRecord) -> str:
    binary = os.path.basename(frame.binary)
    if frame.function:
        return f"{frame.function} ({binary})"
    return f"{binary}+{frame.offset:#x}" if binary else f"{frame.offset:#x}"


def progress(loop: LoopRecord) -> str:
    if loop.position is None:
        return "position unknown" if loop.remaining is None else f"{counted(loop.remaining, 'item')} to go"
    if loop.unit == "bytes":
        return _size(loop.position) + ("" if loop.total is None else f" of {_size(loop.total)}")
    return f"item {loop.position:,}" + ("" if loop.total is None else f" of {loop.total:,}")


def pace(loop: LoopRecord) -> str:
    """The rate and the time left. It is empty until a loop has been seen twice."""
    if loop.seconds_stalled is not None:
        return f"no progress for {duration(loop.seconds_stalled)}"
    if loop.rate is None:
        return ""
    if loop.unit == "bytes":
        rate = _size(loop.rate)
    else:
        rate = f"{loop.rate:,.0f}" if loop.rate >= 100 else f"{loop.rate:.3g}"
    return f"{rate}/s" + ("" if loop.seconds_left is None else f", {duration(loop.seconds_left)} left")


def duration(seconds: float) -> str:
    minutes, hours, days = seconds // 60, seconds // 3600, seconds // 86400
    if days >= 1:
        return f"{days:,.0f} d {seconds % 86400 // 3600:.0f} h"
    if hours >= 1:
        return f"{hours:.0f} h {minutes % 60:.0f} min"
    if minutes >= 2:
        return f"{minutes:.0f} min {seconds % 60 // 1:.0f} s"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"


def _size(count: float) -> str:
    for power, unit in ((12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if count >= 10**power:
            return f"{count / 10**power:,.1f} {unit}"
    return counted(round(count), "byte")
