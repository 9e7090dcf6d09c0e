"""What became of a function that was handed over to the specialiser."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from frametools import payoff
from frametools.dispatch.handing_over import Handover
from frametools.location import SourceLocation
from frametools.report.wording import counted

if TYPE_CHECKING:  # Importing these takes long, and most explanations don't need them.
    from frametools.dispatch.spells import Spells
    from frametools.specialiser.lessons import Spot

GENERAL_FORMS = "What follows stayed general. It runs at about plain speed, and doesn't slow the rest."


class GeneralForm(NamedTuple):
    """An expression that machine code leaves to CPython, and so runs at about plain speed."""

    function: str
    location: SourceLocation
    reason: str


@dataclass(frozen=True)
class Specialisation:
    instructions: int  # of the program's bytecode, that have been compiled
    fast: int  # of those
    general: list[GeneralForm]
    seconds: float

    @classmethod
    def of(cls, spells: Spells) -> Specialisation | None:
        """None while there is no machine code. An instruction is general if any copy of it is."""
        programs = [*spells.programs.values()]
        if not programs:
            return None
        reasons = {spot: reason for program in programs for spot, reason in program.general.items()}
        # The prelude stands in for builtins, and is no part of the program.
        fast = {spot for program in programs for spot in program.fast if not spot.profile.is_prelude}
        fast -= reasons.keys()
        forms = (
            GeneralForm(spot.profile.code.co_qualname, _location_of(spot), reasons[spot])
            for spot in sorted(reasons, key=_hot_ones_first)
        )
        return cls(len(fast) + len(reasons), len(fast), [*dict.fromkeys(forms)], spells.seconds)

    def summary(self) -> str:
        return (
            f"It runs as machine code, with a fast form for {self.fast:,} of its "
            f"{counted(self.instructions, 'instruction')}. Compiling took {self.seconds:.2f} s."
        )


def why_plain(handover: Handover) -> str:
    """For one that is in force and has no machine code, or that has been refused."""
    if not handover.is_in_force:
        subject = "Outside its graphs, it" if handover.has_run_graphs() else "It"
        return f"{subject} runs as plain Python. {handover.refusal}"
    if handover.specialising.spells.compilations:
        return "It runs as plain Python for now, as its machine code no longer fitted what it does."
    return "It runs as plain Python for now, as there has been too little work to repay machine code."


def _location_of(spot: Spot) -> SourceLocation:
    return spot.profile.lowered.location(spot.profile.instructions[spot.offset])


def _hot_ones_first(spot: Spot) -> tuple[bool, str, int, int]:
    """Observing stops counting early, so the counts tell only what is hot and what isn't."""
    location = _location_of(spot)
    is_cold = spot.profile.hits(spot.offset) < payoff.HOT_INSTRUCTION
    return is_cold, location.filename, location.lineno, spot.offset
