"""This process, read as if from outside."""

from __future__ import annotations

import sys

from frametools.errors import UnreadableProcessError
from frametools.native.system.calls import own_runtime
from frametools.outside.images.own import OwnImage
from frametools.outside.program import OutsideProgram
from frametools.outside.symbols import Runtime


def this_process() -> OutsideProgram | None:
    """None off Linux, or if a sandbox forbids the system call that it takes."""
    if sys.platform != "linux":
        return None
    try:
        return OutsideProgram(OwnImage(), Runtime(*own_runtime()))
    except (UnreadableProcessError, ValueError):
        return None
