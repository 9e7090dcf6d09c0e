"""An explanation as one line of JSON. docs/speeding-up/explain.md gives the shape."""

from __future__ import annotations

import json

from frametools.backends.coverage import Coverage
from frametools.dispatch.cache import SegmentRecord
from frametools.errors import GraphBreak
from frametools.explaining.model import Function, masked, operation_name
from frametools.explaining.steps import Step, steps_of
from frametools.report.writers.as_json import members

VERSION = 1  # goes up when a key is removed or changes its meaning


def render(functions: list[Function]) -> str:
    return json.dumps({"version": VERSION, "functions": [*map(_function, functions)]}, default=members) + "\n"


def _function(function: Function) -> dict[str, object]:
    return {
        "name": function.name,
        "location": function.location,
        "backend": function.backend,
        "hits": function.hits,
        "misses": function.misses,
        "remark": function.remark() or None,
        "notes": function.notes,
        "breaks": [*map(_break, function.breaks)],
        "retraces": [each._replace(reasons=masked(each.reasons))._asdict() for each in function.retraces],
        "segments": [_segment(function, segment) for segment in function.segments],
    }


def _break(cause: GraphBreak) -> dict[str, object]:
    return {name: getattr(cause, name) for name in ("kind", "context", "explanation", "hints", "location")}


def _segment(function: Function, segment: SegmentRecord) -> dict[str, object]:
    number = function.break_number(segment.ends_with)
    return {
        "function": segment.function,
        "location": segment.location,
        "whole": segment.is_whole,
        "break": None if number is None else number - 1,
        "retraced_because": masked(segment.retraced_because),
        "graph": [*map(_step, steps_of(segment.graph))],
        "python": segment.graph.to_python(),
        "guards": masked(segment.guards),
        "effects": masked(segment.effects),
        "machine_code": None if segment.coverage is None else _machine_code(segment.coverage),
    }


def _machine_code(coverage: Coverage) -> dict[str, object]:
    called_out = [
        {"operation": operation_name(node), "location": node.location, "reason": reason}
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
