"""Makes a cell of Jupyter or IPython read as a script does.

A kernel runs each cell inside a task of its event loop, in a namespace that it fills with names of its own.
Neither is the user's doing.
"""

from __future__ import annotations

from collections.abc import Sequence

from frametools.frames.values import attempt
from frametools.frames.views import Frame


def runs_a_cell(frame: Frame) -> bool:
    return bool(attempt(frame.runs, "IPython.core.interactiveshell", "InteractiveShell.run_code"))


def shell_frames(frames: Sequence[Frame]) -> int:
    """How many frames at the outer end of a stack only serve to run a cell."""
    return next((depth for depth, frame in enumerate(frames[:-1], 1) if runs_a_cell(frame)), 0)


def is_the_shells(frame: Frame, name: str) -> bool:
    """Whether the shell has set the variable, as it does `In` and `_oh`, and the user hasn't since."""
    method = frame.variable("get_ipython")
    if (shell := method.get("__self__") if method else None) is None:
        return False
    theirs = shell.get("displayhook", "_") if name == "_" else shell.at("user_ns_hidden").lookup(name)
    return theirs is not None and theirs.address == frame.needed(name).address
