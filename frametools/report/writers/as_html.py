"""A report as one HTML page."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from frametools.report import wording
from frametools.report.model import ErrorRecord, Finding, FrameRecord, LoopRecord, Report
from frametools.report.wording import LINKS, counted, heading, omitted
from frametools.report.writers.grouping import Group, c_lines, groups_of, is_plumbing, loop_summary, runs_of
from frametools.report.writers.page import Markup, page, source, tag
from frametools.report.writers.summary import summary_of
from frametools.report.writers.terminal import Paint


def render(reports: Sequence[Report], unfold: bool, paint: Paint) -> str:
    body = [part for report in reports for part in _report(report, unfold)]
    return page(f"frametools: {wording.title(reports[0])}", *body)


def _report(report: Report, unfold: bool) -> Iterator[Markup]:
    yield tag("h1", wording.title(report))
    yield from map(_aside, [wording.byline(report), *report.notes])
    yield from map(_finding, report.findings)
    yield from (tag("pre", "\n".join(paragraph)) for paragraph in summary_of(report))
    yield from (_group(group, unfold) for group in groups_of(report, unfold))
    yield from _chain(report.exceptions, unfold)


def _finding(finding: Finding) -> Markup:
    headline, _, evidence = finding.message.partition("\n")
    details = tag("pre", evidence) if evidence else ""
    return tag("div", tag("b", headline, class_="bad"), details, class_="verdict")


def _group(group: Group, unfold: bool) -> Markup:
    title = tag("h2", group.title(), tag("span", group.state(), class_="dim"))
    above = [*(tag("p", line) for line in group.waits()), *map(_aside, group.remarks())]
    parts = _c_frames(group.outer_c_lines(unfold))
    for run in runs_of(group.frames, unfold):
        parts += [*_run(run, unfold, group.spread), *_c_frames(c_lines(run[-1].c_frames, unfold))]
    return tag("section", title, *above, *parts)


def _c_frames(lines: list[str]) -> list[Markup]:
    return [tag("pre", "\n".join(lines), class_="good")] if lines else []


def _run(run: list[FrameRecord], unfold: bool, spread: dict[int, list[LoopRecord]]) -> Iterable[Markup]:
    """Several library frames in a row fold into one line."""
    frames = _frames(run, unfold, spread)
    if len(run) == 1 or not is_plumbing(run[0]):
        return frames
    words = f"{counted(len(run), 'library frame')}, from {run[0].function} to {run[-1].function}"
    return [tag("details", tag("summary", words, class_="dim"), *frames)]


def _chain(failures: list[ErrorRecord], unfold: bool) -> Iterator[Markup]:
    for failure in failures:
        if failure.omitted_before:
            yield _aside(omitted(failure.omitted_before, "chained exception"))
        if failure.link:
            yield tag("h2", LINKS[failure.link], class_="dim")
        yield tag("h2", failure.type, class_="bad")
        yield from (tag("pre", text) for text in (failure.message, *failure.notes) if text)
        yield from _frames(failure.frames, unfold or all(frame.library for frame in failure.frames), {})
        if failure.location:
            yield _aside(f"{failure.location.filename}:{failure.location.lineno}")
            yield source(failure.location)
        yield from (tag("div", *_chain(member, unfold), class_="nested") for member in failure.members)
        if failure.omitted_members:
            yield _aside(omitted(failure.omitted_members, "exception"))


def _frames(frames: list[FrameRecord], unfold: bool, spread: dict[int, list[LoopRecord]]) -> Iterator[Markup]:
    for frame in frames:
        if frame.omitted_before:
            yield _aside(omitted(frame.omitted_before, "frame"))
        where = tag("span", f" {frame.location.filename}:{frame.location.lineno}", class_="dim")
        held = tag("span", " (inside a with block)", class_="held") if frame.contexts else ""
        summary = tag("summary", tag("span" if frame.library else "b", frame.function), where, held)
        yield tag("details", summary, *_contents(frame, spread), open=unfold or not frame.library)


def _contents(frame: FrameRecord, spread: dict[int, list[LoopRecord]]) -> Iterator[Markup]:
    yield source(frame.location)
    if not frame.readable:
        yield _aside(wording.UNREADABLE)
    if frame.source_changed:
        yield _aside(wording.SOURCE_CHANGED)
    for context in frame.contexts:
        yield _inside(heading(context), context.manager)
    yield from (_loop(loop, spread.get(id(loop), [loop])) for loop in frame.loops)
    if values := frame.variables | frame.expressions:
        yield tag("table", *(tag("tr", tag("th", k), tag("td", v)) for k, v in values.items()))
    if frame.omitted_variables:
        yield _aside(omitted(frame.omitted_variables, "variable"))


def _loop(loop: LoopRecord, alike: list[LoopRecord]) -> Markup:
    if summary := loop_summary(alike):
        return _inside(heading(loop), summary)
    fraction, pace = loop.fraction, wording.pace(loop)
    bar = "" if fraction is None else tag("progress", value=f"{fraction:.4f}")
    return _inside(heading(loop), bar, wording.progress(loop), f", {pace}" if pace else "")


def _inside(statement: str, *details: str) -> Markup:
    return tag("pre", tag("span", f"inside {statement}  ", class_="held"), *details)


def _aside(text: str) -> Markup:
    return tag("p", text, class_="dim")
