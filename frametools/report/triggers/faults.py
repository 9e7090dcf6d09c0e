"""After a segmentation fault no Python code can run, but `faulthandler` can still list the stacks."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
from typing import Any

from frametools.native.system.handlers import c_handler, if_descriptor, require_stubs, set_c_handler
from frametools.report.triggers.background import FAULTS

_STDERR, _F_GETFD, _INHERITABLE = 2, 1, 0


def report_fatal_errors() -> None:
    if not faulthandler.is_enabled():
        faulthandler.enable(_STDERR)
        with contextlib.suppress(OSError):
            _spare_the_programs_files()


def _spare_the_programs_files() -> None:
    """If the program closes stderr, a file that it opens may get that number. It won't be inheritable."""
    require_stubs()
    plain = {number: c_handler(number) for number in FAULTS}
    guards = {n: if_descriptor(_STDERR, _F_GETFD, _INHERITABLE, plain[n], ("raise", n)) for n in FAULTS}
    for number, guard in guards.items():
        set_c_handler(number, guard)
    plain_enable = faulthandler.enable

    @functools.wraps(plain_enable)
    def enable(*arguments: Any, **options: Any) -> None:
        """From now on the stacks are the program's own, and go where it says."""
        plain_enable(*arguments, **options)
        for number, guard in guards.items():
            if c_handler(number) == guard:
                set_c_handler(number, plain[number])

    faulthandler.enable = enable
