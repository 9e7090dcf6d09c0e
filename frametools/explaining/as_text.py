"""An explanation as text."""

from __future__ import annotations

from collections.abc import Iterator

from frametools.dispatch.cache import SegmentRecord
from frametools.errors import GraphBreak
from frametools.explaining.censoring import Censor
from frametools.explaining.model import NOTHING_COMPILED, Function, guard_lines, headline, machine_code_lines
from frametools.explaining.specialised import GENERAL_FORMS
from frametools.location import SourceLocation, inert
from frametools.report.writers.terminal import Paint

_MOST_GRAPH_LINES = 200
_MOST_LISTED = 40


def render(functions: list[Function], paint: Paint, mask: bool) -> str:
    censor = Censor(functions, mask)
    reports = ["\n".join(_function(function, paint, censor)) for function in functions]
    return "\n\n".join(reports or [NOTHING_COMPILED]) + "\n"


def _function(function: Function, paint: Paint, censor: Censor) -> Iterator[str]:
    where = f" ({_file_and_line(function.location)})" if function.location else ""
    yield paint("bold", f"=== {inert(function.name)}") + paint("dim", where)
    yield function.remark() or inert(", ".join(function.counts()))
    yield from map(inert, function.notes)
    yield from _general(function, paint, censor)
    for number, cause in enumerate(function.breaks, 1):
        yield ""
        yield from _break(number, censor.of_break(cause), paint)
    for number, retrace in enumerate(function.retraces, 1):
        yield ""
        where = _file_and_line(retrace.location)
        yield paint("yellow", f"Retrace {number}") + f": {inert(retrace.function)}, {where}"
        yield from _listed(censor.codes(retrace.reasons), "  ", paint)
    for number, segment in enumerate(function.segments, 1):
        start = f"{inert(segment.function)} from line {segment.location.lineno}"
        facts = ", ".join(filter(None, [start, function.ending(segment)]))
        yield ""
        yield paint("green", f"Segment {number}") + f": {facts}"
        yield from _segment(segment, paint, censor)


def _general(function: Function, paint: Paint, censor: Censor) -> Iterator[str]:
    if function.general:
        yield GENERAL_FORMS
    for number, form in enumerate(map(censor.of_general, function.general[:_MOST_LISTED]), 1):
        yield ""
        yield paint("yellow", f"General {number}") + f": {inert(form.reason)}"
        yield from form.location.format().splitlines()
    if (more := len(function.general) - _MOST_LISTED) > 0:
        yield paint("dim", f"... {more:,} more, which the JSON and HTML forms have")


def _break(number: int, cause: GraphBreak, paint: Paint) -> Iterator[str]:
    yield paint("red", f"Break {number}") + f": {inert(headline(cause))}"
    if cause.location:
        yield from cause.location.format().splitlines()
    if cause.explanation:
        yield f"  {inert(cause.explanation)}"
    yield from (f"  {paint('cyan', 'Hint:')} {inert(hint)}" for hint in cause.hints)


def _segment(segment: SegmentRecord, paint: Paint, censor: Censor) -> Iterator[str]:
    if segment.graph.nodes:
        yield from _listed(censor.code(str(segment.graph)).split("\n"), "  ", paint, _MOST_GRAPH_LINES)
    else:
        yield paint("dim", "  no operations")
    on_variables, on_globals = guard_lines(segment)
    lists = {
        "machine code": [*map(censor.prose, machine_code_lines(segment))],
        "guards": censor.codes(on_variables + on_globals),
        "effects": censor.codes(segment.effects),
    }
    for title, lines in lists.items():
        if lines:
            yield f"  {title}:"
            yield from _listed(lines, "    ", paint)


def _listed(lines: list[str], margin: str, paint: Paint, most: int = _MOST_LISTED) -> Iterator[str]:
    yield from (margin + inert(line) for line in lines[:most])
    if len(lines) > most:
        yield paint("dim", f"{margin}... {len(lines) - most:,} more, which the JSON and HTML forms have")


def _file_and_line(location: SourceLocation) -> str:
    return f"{inert(location.filename)}:{location.lineno}"
