"""Chooses a report's format, and writes it."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TextIO

from frametools.report.model import Report
from frametools.report.writers.terminal import Paint, paint_for

FORMATS = ("text", "json", "html")
AppPaths = Iterable[str | os.PathLike[str]]


def render(
    reports: Sequence[Report], format: str, unfold: bool, paint: Paint, app: Iterable[str] = ()
) -> str:
    """Each writer is imported only when it is wanted, to keep the start of `frametools dump` short."""
    writer = importlib.import_module(f"frametools.report.writers.as_{format}")
    text: str = writer.render([with_own_code(each, app) for each in reports], unfold, paint)
    return text


def with_own_code(report: Report, app: Iterable[str]) -> Report:
    """Stops counting as a library the code that is at one of those paths, or in a package of that name."""
    for path in app:
        is_name = os.sep not in path.rstrip(os.sep)
        tails = [f"-packages{os.sep}{path.rstrip(os.sep)}{end}" for end in (os.sep, ".py")] if is_name else []
        folders = tuple(os.path.join(resolve(path), "") for resolve in (os.path.abspath, os.path.realpath))
        for frame in report.frames():
            filename = frame.location.filename
            if (filename + os.sep).startswith(folders) or any(tail in filename for tail in tails):
                frame.library = False
    return report


def is_brief(format: str, unfold: bool) -> bool:
    """Whether alike stacks are shown once, so that the values of a few of them will do."""
    return format != "json" and not unfold


def check_format(format: str) -> None:
    if format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")


def writer_to(
    file: TextIO | None, format: str, unfold: bool, app: AppPaths
) -> Callable[[list[Report]], None]:
    """Checks the options at once, before any report is made."""
    check_format(format)
    if file is not None and not hasattr(file, "write"):
        raise TypeError(f"file must be an open text file, not {type(file).__name__}")
    own = [os.fspath(each) for each in ([app] if isinstance(app, str | os.PathLike) else app)]
    return lambda reports: write_rendered(lambda paint: render(reports, format, unfold, paint, own), file)


def write_rendered(render: Callable[[Paint], str], file: TextIO | None) -> None:
    file = sys.stderr if file is None else file
    if file is None:  # a program without a console
        return
    text = render(paint_for(file))
    encoding = getattr(file, "encoding", None) or "utf-8"
    file.write(text.encode(encoding, "backslashreplace").decode(encoding))  # one write: reports don't mingle
    if hasattr(file, "flush"):
        file.flush()
