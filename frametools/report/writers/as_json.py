"""A report as one line of JSON. docs/reports.md gives the shape."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from frametools.location import SourceLocation
from frametools.report.model import Report, first_line

VERSION = 1  # goes up when a key is removed or changes its meaning


def render(report: Report) -> str:
    return json.dumps({"version": VERSION, **members(report)}, default=members) + "\n"


def members(record: Any) -> dict[str, object]:
    found = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    if isinstance(record, SourceLocation):
        found["source"] = first_line(record)
    return found
