"""A few lines that say what a program is doing."""

from __future__ import annotations

from frametools.report.model import Report


def summary_of(report: Report) -> list[list[str]]:
    """Paragraphs, each a list of lines."""
    return []
