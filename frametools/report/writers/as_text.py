"""A report as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from frametools.location import SourceLocation, inert, underline
from frametools.report import wording
from frametools.report.model import ErrorRecord, Finding, FrameRecord, LoopRecord, Report
from frametools.report.wording import counted, heading, omitted
from frametools.report.writers.grouping import Group, c_lines, groups_of, is_plumbing, loop_summary, runs_of
from frametools.report.writers.summary import summary_of
from frametools.report.writers.terminal import Paint

_BAR = 20


def render(reports: Sequence[Report], unfold: bool, paint: Paint) -> str:
    return "".join(f"{line}\n" for report in reports for line in _Printer(unfold, paint).report(report))


def top_lines(report: Report, paint: Paint) -> Iterator[str]:
    """The title, the notes, the findings and the summary."""
    yield paint("bold", f"=== {wording.title(report)}") + paint("dim", f" ({wording.byline(report)})")
    yield from (paint("dim", inert(note)) for note in report.notes)
    # A busy program may have many contended locks, which mustn't push a hang of another kind out of sight.
    later = dict.fromkeys([each for each in report.findings if each.kind == "blocked"][1:])
    for finding in (each for each in report.findings if each not in later):
        yield from _finding(finding, paint)
    for paragraph in summary_of(report):
        yield from ("", *paragraph)
    for finding in later:
        yield from _finding(finding, paint)


def _finding(finding: Finding, paint: Paint) -> list[str]:
    headline, *evidence = finding.message.split("\n")
    return ["", paint("red", headline), *evidence]


def loop_progress(loop: LoopRecord, paint: Paint) -> str:
    text = wording.progress(loop)
    if (fraction := loop.fraction) is not None:
        done = int(fraction * _BAR)
        text += f" [{paint('green', '#' * done)}{'.' * (_BAR - done)}] {int(fraction * 100)}%"
    return f"{text}, {pace}" if (pace := wording.pace(loop)) else text


@dataclass(eq=False, repr=False)
class _Printer:
    unfold: bool
    paint: Paint
    spread: dict[int, list[LoopRecord]] = field(default_factory=dict)

    def report(self, report: Report) -> Iterator[str]:
        yield from top_lines(report, self.paint)
        for group in groups_of(report, self.unfold):
            yield from self.group(group)
        yield from self.chain(report.exceptions) if report.exceptions else [""]

    def group(self, group: Group) -> Iterator[str]:
        yield from ("", self.paint("bold", group.title()) + group.state())
        yield from (f"  {line}" for line in group.waits())
        yield from (self.paint("dim", f"  ({remark})") for remark in group.remarks())
        self.spread = group.spread
        yield from self.c_frames(group.outer_c_lines(self.unfold))
        runs = runs_of(group.frames, self.unfold)
        for run in runs:
            if is_plumbing(run[0]) and len(run) > (2 if run is runs[-1] else 1):
                yield from self.plumbing(run, is_innermost=run is runs[-1] and len(runs) > 1)
            else:
                yield from self.frames(run, self.unfold)
            yield from self.c_frames(c_lines(run[-1].c_frames, self.unfold))

    def c_frames(self, lines: list[str]) -> Iterator[str]:
        return (f"  {self.paint('green', line)}" for line in lines)

    def plumbing(self, run: list[FrameRecord], is_innermost: bool) -> Iterator[str]:
        """A run of library frames takes one line. At the inner end, the first of them takes another."""
        called = run[:1] if is_innermost else []
        yield from self.frames(called, unfold=False)
        skipped = counted(len(run) - len(called) - 1, "library frame")
        yield self.paint("dim", f"{_file_line(run[-1])}{run[-1].function} (after {skipped})")

    def chain(self, failures: list[ErrorRecord]) -> Iterator[str]:
        for failure in failures:
            if failure.omitted_before:
                yield from ("", self.paint("dim", omitted(failure.omitted_before, "chained exception")))
            if failure.link:
                yield from ("", wording.LINKS[failure.link], "")
            if failure.frames:
                yield "Traceback (most recent call last):"
            is_all_library = all(frame.library for frame in failure.frames)
            yield from self.frames(failure.frames, self.unfold or is_all_library)
            if failure.location:
                yield from failure.location.format().splitlines()
            message = f": {failure.message}" if failure.message else ""
            yield from "\n".join([self.paint("red", failure.type) + message, *failure.notes]).split("\n")
            total = len(failure.members) + failure.omitted_members
            for number, member in enumerate(failure.members, 1):
                yield self.paint("dim", f"  +-- {number} of {total:,}")
                yield from (f"{self.paint('dim', '  |')} {line}".rstrip() for line in self.chain(member))
            if failure.omitted_members:
                yield self.paint("dim", f"  {omitted(failure.omitted_members, 'exception')}")

    def frames(self, frames: list[FrameRecord], unfold: bool) -> Iterator[str]:
        for frame in frames:
            if frame.omitted_before:
                yield self.paint("dim", f"  {omitted(frame.omitted_before, 'frame')}")
            if frame.library and not unfold:
                yield self.paint("dim", _file_line(frame) + frame.function)
                yield from self.contexts(frame)  # A lock that a library holds matters as much as any.
                continue
            yield _file_line(frame) + self.paint("bold", frame.function)
            yield from self.source(frame.location)
            if frame.source_changed:
                yield self.paint("dim", f"      ({wording.SOURCE_CHANGED})")
            if not frame.readable:
                yield self.paint("dim", f"      ({wording.UNREADABLE})")
            yield from self.contexts(frame)
            yield from map(self.loop, frame.loops)
            for name, text in (frame.variables | frame.expressions).items():
                yield f"      {self.paint('cyan', name)} = {text}"
            if frame.omitted_variables:
                yield self.paint("dim", f"      {omitted(frame.omitted_variables, 'variable')}")

    def source(self, location: SourceLocation) -> Iterator[str]:
        lines = location.excerpt()
        partial = any(before.strip() or after for before, _, after in lines)
        for before, span, after in lines:
            yield f"    {before}{span}{after}"
            if span and partial:
                yield "    " + self.paint("red", underline(before, span))

    def contexts(self, frame: FrameRecord) -> Iterator[str]:
        for context in frame.contexts:
            yield f"      {self.paint('yellow', 'inside ' + heading(context))}  {context.manager}"

    def loop(self, loop: LoopRecord) -> str:
        text = loop_summary(self.spread.get(id(loop), [loop])) or loop_progress(loop, self.paint)
        return f"      {self.paint('yellow', 'inside ' + heading(loop))}  {text}"


def _file_line(frame: FrameRecord) -> str:
    return f'  File "{inert(frame.location.filename)}", line {frame.location.lineno}, in '
