"""The reports that a program asks for from code."""

from __future__ import annotations

import sys
from typing import TextIO

from frametools.errors import UnreadableProcessError
from frametools.native.system.files import own_files
from frametools.outside import handlers  # noqa: F401 (A wait may lead to another process.)
from frametools.outside.kernel.files import opened_by
from frametools.report import crashes, output
from frametools.report.collect import report_on
from frametools.report.live import LiveProgram
from frametools.report.model import Report
from frametools.report.targets import Target

# When a report is due, a stuck thread may hold an import lock, or the program's folder may hide a standard
# module. So the writers are imported now.
from frametools.report.writers import as_html, as_json, as_text  # noqa: F401
from frametools.report.writers.terminal import uncoloured


def collect(mask: bool, is_brief: bool = False, program: LiveProgram | None = None) -> Report:
    """A report on this process."""
    with own_files(keeps_gil=True) as files, opened_by(files):
        return report_on(program or LiveProgram(), mask, is_brief)


def dump(
    file: TextIO | None = None,
    format: str = "text",
    *,
    mask: bool = True,
    unfold: bool = False,
    app: output.AppPaths = (),
    pid: int | None = None,
    children: bool = False,
    pause: bool = False,
    native: bool = False,
) -> None:
    """Reports every thread, task and greenlet to `file`, by default `sys.stderr`.

    `mask` hides secrets, `unfold` shows every stack and library frame in full, and `app` names installed code
    that counts as your own. With `pid`, the report is on that process, and `children`, `pause` and `native`
    are as for `frametools dump`. `UnreadableProcessError` says why a process can't be read.
    """
    write = output.writer_to(file, format, unfold, app)
    is_brief = output.is_brief(format, unfold)
    if pid is None:
        if children or pause:
            raise ValueError("children and pause go with pid")
        if native:
            raise ValueError("native goes with pid")
        return write([collect(mask, is_brief)])
    if type(pid) is not int:
        raise TypeError(f"pid must be an int, not {type(pid).__name__}")
    with Target(pid, children=children, pause=pause, mask=mask, is_brief=is_brief, native=native) as target:
        if not (reports := target.reports()):
            raise UnreadableProcessError(f"process {pid} ended while it was being read")
    write(reports)


def format_exception(
    exc: BaseException | None, format: str = "text", *, mask: bool = True, unfold: bool = False
) -> str:
    """A traceback with each frame's variables, following chained exceptions and groups.

    None means the exception that is being handled.
    """
    output.check_format(format)
    report = crashes.collect(sys.exception() if exc is None else exc, mask)
    return output.render([report], format, unfold, uncoloured)
