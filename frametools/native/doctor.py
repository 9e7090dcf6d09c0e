"""Says whether frames can be read on this interpreter."""

from __future__ import annotations

from dataclasses import dataclass

from frametools.errors import UnsupportedInterpreterError
from frametools.native import layout


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """`layout` is None if none matches, and `problem` is None if the self-test passed."""

    interpreter: str
    layout: str | None
    problem: str | None


def diagnose() -> Diagnosis:
    """Chooses the layout and runs the self-test afresh."""
    chosen = None
    try:
        from frametools.native import memory, selftest

        chosen = layout.NAME
        selftest.check(memory.LAYOUT)
    except UnsupportedInterpreterError as error:
        return Diagnosis(layout.INTERPRETER, chosen, str(error))
    return Diagnosis(layout.INTERPRETER, chosen, None)
