"""A report as one line of JSON. docs/diagnosing/report-json.md gives the shape."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import Any

from frametools.location import SourceLocation
from frametools.report.model import Report
from frametools.report.wording import first_line
from frametools.report.writers.terminal import Paint

VERSION = 1  # It goes up when a key is removed or changes its meaning.


def render(reports: Sequence[Report], unfold: bool, paint: Paint) -> str:
    known: dict[int, dict[str, object]] = {}  # Thousands of frames may share a location.

    def default(record: Any) -> dict[str, object]:
        if isinstance(record, SourceLocation):
            return known.get(id(record)) or known.setdefault(id(record), members(record))
        return members(record)

    return "".join(
        json.dumps({"version": VERSION, **members(each)}, default=default) + "\n" for each in reports
    )


def members(record: Any) -> dict[str, object]:
    found = {name: getattr(record, name) for name in _keys(type(record))}  # type: ignore[arg-type]
    if isinstance(record, SourceLocation):
        found["source"] = first_line(record)
    return found


@functools.cache
def _keys(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.repr]
