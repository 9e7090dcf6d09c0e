"""Chooses a report's format, and writes it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TextIO

from frametools.report import collect, crashes
from frametools.report.model import Report
from frametools.report.writers import as_html, as_json, as_text
from frametools.report.writers.terminal import Paint, paint_for, uncoloured

FORMATS: dict[str, Callable[[Report, bool, Paint], str]] = {
    "text": as_text.render,
    "json": lambda report, unfold, paint: as_json.render(report),
    "html": lambda report, unfold, paint: as_html.render(report, unfold),
}


def dump(
    file: TextIO | None = None, format: str = "text", *, mask: bool = True, unfold: bool = False
) -> None:
    """Reports every thread and asyncio task to `file`, by default `sys.stderr`.

    `mask` hides what looks like a secret, and `unfold` shows library frames in full.
    """
    check(file, format)
    write(collect.collect(mask), file, format, unfold)


def format_exception(
    exc: BaseException, format: str = "text", *, mask: bool = True, unfold: bool = False
) -> str:
    """A traceback with each frame's variables, following chained exceptions and groups."""
    check(None, format)
    return FORMATS[format](crashes.collect(exc, mask), unfold, uncoloured)


def check(file: TextIO | None, format: str) -> None:
    if format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if file is not None and not hasattr(file, "write"):
        raise TypeError(f"file must be an open text file, not {type(file).__name__}")


def write(report: Report, file: TextIO | None, format: str, unfold: bool) -> None:
    write_rendered(lambda paint: FORMATS[format](report, unfold, paint), file)


def write_rendered(render: Callable[[Paint], str], file: TextIO | None) -> None:
    file = sys.stderr if file is None else file
    if file is None:  # a program without a console
        return
    text = render(paint_for(file))
    encoding = getattr(file, "encoding", None) or "utf-8"
    file.write(text.encode(encoding, "backslashreplace").decode(encoding))  # one write: reports don't mingle
    if hasattr(file, "flush"):
        file.flush()
