"""Says whether frames can be read on this interpreter."""

from __future__ import annotations

from dataclasses import dataclass

from frametools.errors import UnsupportedInterpreterError
from frametools.native.layouts import INTERPRETER, NAME


@dataclass(frozen=True, slots=True)
class Checkup:
    """`layout` is None if none matches, and `problem` is None if the self-test passed."""

    interpreter: str
    layout: str | None
    problem: str | None


def diagnose() -> Checkup:
    """Chooses the layout and runs the self-test afresh."""
    chosen = None
    try:
        from frametools.native.layouts import memory, selftest

        chosen = NAME
        selftest.check(memory.LAYOUT)
    except UnsupportedInterpreterError as error:
        return Checkup(INTERPRETER, chosen, str(error))
    return Checkup(INTERPRETER, chosen, None)
