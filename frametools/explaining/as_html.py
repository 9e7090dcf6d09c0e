"""An explanation as HTML."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from frametools.dispatch.cache import SegmentRecord
from frametools.errors import GraphBreak
from frametools.explaining.censoring import Censor
from frametools.explaining.drawing import Row, draw, rows_of
from frametools.explaining.model import (
    NOTHING_COMPILED,
    Function,
    Retrace,
    guard_lines,
    headline,
    machine_code_lines,
)
from frametools.explaining.specialised import GENERAL_FORMS
from frametools.explaining.steps import steps_of
from frametools.location import SourceLocation
from frametools.report.wording import counted
from frametools.report.writers.page import Markup, fragment, page, source, tag

_STYLE = Path(__file__).with_name("explaining.css").read_text(encoding="ascii")
_MOST_ROWS = 500  # drawn of one graph; its listing has the rest
_MOST_OPEN = 4  # graphs of one function that start unfolded
_LONGEST_LEAD = 24  # characters before a marked span, when the line would hide it
_SOURCE_WIDTH = 68


def render(functions: list[Function], mask: bool) -> str:
    title = functions[0].name if len(functions) == 1 else counted(len(functions), "compiled function")
    return page(f"frametools explain: {title}", *_body(functions, Censor(functions, mask)), style=_STYLE)


def render_fragment(functions: list[Function]) -> str:
    return fragment(*_body(functions, Censor(functions, mask=True)), style=_STYLE)


def _body(functions: list[Function], censor: Censor) -> Iterator[Markup]:
    if not functions:
        yield tag("p", NOTHING_COMPILED)
    anchors = [f"function-{number}" for number in range(len(functions))]
    if len(functions) > 1:
        yield tag("h1", counted(len(functions), "compiled function"))
        yield tag("table", *map(_contents_row, functions, anchors), class_="contents")
    for function, anchor in zip(functions, anchors, strict=True):
        yield tag("section", *_function(function, censor), id=anchor if len(functions) > 1 else False)


def _contents_row(function: Function, anchor: str) -> Markup:
    link = tag("a", function.name, href=f"#{anchor}")
    cells = [tag("td", count) for count in function.counts()]
    if function.is_handed_over:  # It has no graphs, breaks or retraces to count.
        cells.insert(0, tag("td", "machine code" if function.specialised else "plain Python", colspan="3"))
    return tag("tr", tag("th", link), *cells)


def _function(function: Function, censor: Censor) -> Iterator[Markup]:
    where = f" {function.location.filename}:{function.location.lineno}" if function.location else ""
    yield tag("h1", function.name, tag("code", where, class_="dim"))
    if function.location is None or function.remark():
        yield tag("p", function.remark(), class_="dim")
        yield from (tag("p", note, class_="finding") for note in function.notes)
        return
    yield tag("p", *(tag("span", count) for count in function.counts()), class_="counts")
    findings = [_break(number, censor.of_break(cause)) for number, cause in enumerate(function.breaks, 1)]
    findings += [_retrace(number, retrace, censor) for number, retrace in enumerate(function.retraces, 1)]
    if not findings and not function.is_handed_over:
        findings.append(tag("p", "No breaks and no retraces.", class_="finding fine"))
    findings += [tag("p", note, class_="finding") for note in function.notes]
    findings += _general(function, censor)
    definition = _definition(function, function.location, censor)
    yield tag("div", definition, tag("div", *findings), class_="overview")
    unfolded = [id(segment) for segment in function.with_graphs[:_MOST_OPEN]]
    for number, segment in enumerate(function.segments, 1):
        summary = _summary(function, number, segment)
        yield tag("details", summary, *_segment(segment, censor), open=id(segment) in unfolded)


def _definition(function: Function, extent: SourceLocation, censor: Censor) -> Markup:
    """The function's source, with the lines that are in a graph, that break, and that stayed general."""
    captured = [node.location for segment in function.segments for node in segment.graph.walk()]
    marks = {"captured": captured, "broken": [cause.location for cause in function.breaks]}
    marks["general"] = [form.location for form in function.general]
    kinds = {
        location.lineno: kind
        for kind, locations in marks.items()
        for location in locations
        if location and location.filename == extent.filename
    }
    numbers = range(extent.lineno, (extent.end_lineno or extent.lineno) + 1)
    lines = [censor.line(extent.filename, number).rstrip().expandtabs() for number in numbers]
    if not any(lines):
        return tag("p", "Its source is not available.", class_="dim")
    margin = min(len(line) - len(line.lstrip()) for line in lines if line)
    shown = (
        tag("div", tag("i", str(number)), line[margin:], class_=kinds.get(number, False))
        for number, line in zip(numbers, lines, strict=True)
    )
    return tag("div", *shown, class_="definition")


def _break(number: int, cause: GraphBreak) -> Markup:
    parts = [_heading(f"Break {number}", "bad", headline(cause), cause.location)]
    if cause.location:
        parts.append(source(cause.location))
    if cause.explanation:
        parts.append(tag("p", cause.explanation))
    parts += [tag("p", tag("b", "Hint: "), hint) for hint in cause.hints]
    return tag("div", *parts, class_="finding broken")


def _general(function: Function, censor: Censor) -> Iterator[Markup]:
    if function.general:
        yield tag("p", GENERAL_FORMS, class_="dim")
    for number, form in enumerate(map(censor.of_general, function.general), 1):
        heading = _heading(f"General {number}", "held", form.reason, form.location)
        yield tag("div", heading, source(form.location), class_="finding general")


def _retrace(number: int, retrace: Retrace, censor: Censor) -> Markup:
    heading = _heading(f"Retrace {number}", "held", retrace.function, retrace.location)
    reasons = tag("pre", "\n".join(censor.codes(retrace.reasons)))
    return tag("div", heading, reasons, class_="finding retraced")


def _heading(label: str, colour: str, text: str, location: SourceLocation | None) -> Markup:
    where = tag("code", f" {_file_and_line(location)}", class_="dim") if location else ""
    return tag("p", tag("b", label, class_=colour), f" {text}", where)


def _summary(function: Function, number: int, segment: SegmentRecord) -> Markup:
    size = counted(sum(1 for _ in segment.graph.walk()), "operation")
    facts = [function.ending(segment), size, "a retrace" if segment.retraced_because else ""]
    start = f" {segment.function} from line {segment.location.lineno}"
    more = tag("span", "".join(f", {fact}" for fact in facts if fact), class_="dim")
    return tag("summary", tag("b", f"Segment {number}"), start, more)


def _segment(segment: SegmentRecord, censor: Censor) -> Iterator[Markup]:
    if segment.graph.nodes:
        rows = rows_of(steps_of(segment.graph, censor.code))
        shown = rows[:_MOST_ROWS]
        beside = tag("div", *_source_lines(shown, censor), class_="lines")
        yield tag("div", beside, draw(shown), class_="graph")
        if len(rows) > len(shown):
            yield tag("p", f"{len(rows) - len(shown):,} more steps are in the listing.", class_="dim")
    on_variables, on_globals = map(censor.codes, guard_lines(segment))
    lists = {
        "Machine code": [*map(censor.prose, machine_code_lines(segment))],
        "Guards on variables": on_variables,
        "Effects": censor.codes(segment.effects),
        "Guards on globals": on_globals,
    }
    for title, lines in lists.items():
        if lines:
            shown_lines = tag("pre", "\n".join(lines), class_="list")
            yield tag("details", tag("summary", title), shown_lines, open=lines is not on_globals)
    if segment.graph.nodes:
        listing = tag("pre", censor.code(str(segment.graph)), class_="listing")
        yield tag("details", tag("summary", "Listing"), listing)


def _source_lines(rows: list[Row], censor: Censor) -> Iterator[Markup]:
    """For each row its line, with the expression that the row computes marked."""
    previous = None
    for step, _, _ in rows:
        if step.location is None:
            yield tag("div", tag("i"), f"input {step.source}" if step.source else "", class_="dim")
            continue
        where = _file_and_line(step.location)
        lines = censor.quote(step.location).excerpt()
        before, span, after = lines[0] if lines else ("", "", "")
        before = before.lstrip()
        if len(before + span) > _SOURCE_WIDTH and len(before) > _LONGEST_LEAD:
            before = "..." + before[-_LONGEST_LEAD:]
        number = tag("i", "" if where == previous else str(step.location.lineno))
        parts = number, before, tag("mark", span), after
        yield tag("div", *parts, title=where, class_="dim" if where == previous else False)
        previous = where


def _file_and_line(location: SourceLocation) -> str:
    return f"{os.path.basename(location.filename)}:{location.lineno}"
