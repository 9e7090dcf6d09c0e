"""An explanation as one line of JSON. docs/speeding-up/explain.md gives the shape."""

from __future__ import annotations

import json

from frametools.backends.coverage import Coverage
from frametools.dispatch.cache import SegmentRecord
from frametools.errors import GraphBreak
from frametools.explaining.censoring import Censor
from frametools.explaining.model import Function, operation_name
from frametools.explaining.specialised import Specialisation
from frametools.explaining.steps import Step, steps_of
from frametools.location import SourceLocation
from frametools.report.writers.as_json import members

VERSION = 1  # goes up when a key is removed or changes its meaning


def render(functions: list[Function], mask: bool) -> str:
    censor = Censor(functions, mask)

    def default(location: SourceLocation) -> dict[str, object]:
        return members(censor.quote(location))

    shown = [_function(function, censor) for function in functions]
    return json.dumps({"version": VERSION, "functions": shown}, default=default) + "\n"


def _function(function: Function, censor: Censor) -> dict[str, object]:
    retraces = [each._replace(reasons=censor.codes(each.reasons)) for each in function.retraces]
    return {
        "name": function.name,
        "location": function.location,
        "backend": function.backend,
        "hits": function.hits,
        "misses": function.misses,
        "remark": function.remark() or None,
        "notes": function.notes,
        "breaks": [_break(censor.of_break(cause)) for cause in function.breaks],
        "retraces": [each._asdict() for each in retraces],
        "segments": [_segment(function, segment, censor) for segment in function.segments],
        "specialised": function.specialised and _specialised(function.specialised, censor),
    }


def _specialised(found: Specialisation, censor: Censor) -> dict[str, object]:
    general = [form._replace(reason=censor.prose(form.reason))._asdict() for form in found.general]
    return {
        "instructions": found.instructions,
        "fast": found.fast,
        "general": general,
        "seconds": found.seconds,
    }


def _break(cause: GraphBreak) -> dict[str, object]:
    return {name: getattr(cause, name) for name in ("kind", "context", "explanation", "hints", "location")}


def _segment(function: Function, segment: SegmentRecord, censor: Censor) -> dict[str, object]:
    number = function.break_number(segment.ends_with)
    return {
        "function": segment.function,
        "location": segment.location,
        "whole": segment.is_whole,
        "break": None if number is None else number - 1,
        "retraced_because": censor.codes(segment.retraced_because),
        "graph": [*map(_step, steps_of(segment.graph, censor.code))],
        "python": censor.code(segment.graph.to_python()),
        "guards": censor.codes(segment.guards),
        "effects": censor.codes(segment.effects),
        "machine_code": None if segment.coverage is None else _machine_code(segment.coverage, censor),
    }


def _machine_code(coverage: Coverage, censor: Censor) -> dict[str, object]:
    called_out = [
        {"operation": operation_name(node), "location": node.location, "reason": censor.prose(reason)}
        for node, reason in coverage.called_out
    ]
    return {"compiled": coverage.compiled, "called_out": called_out, "seconds": coverage.seconds}


def _step(step: Step) -> dict[str, object]:
    return {
        "kind": step.kind,
        "code": step.code,
        "type": step.type or None,
        "reads": step.reads,
        "sets": step.sets,
        "source": step.source or None,
        "location": step.location,
        "body": [*map(_step, step.body)],
    }
