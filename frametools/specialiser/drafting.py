"""Writes the loop IR for a function and all that it calls.

A unit has to guess the shapes at its loops' headers, and those of its own and its callees' parameters and
results. A guess only ever gets wider. Each unit that has relied on one which has since changed is written
again.
"""

from __future__ import annotations

import collections
import time
from typing import Any, NamedTuple

from frametools.machine.ir.model import IRFunction
from frametools.specialiser import entering
from frametools.specialiser.assumptions import Assumptions
from frametools.specialiser.lessons import CannotSpecialise, Experience, Spot, UnitAttempt
from frametools.specialiser.operations.arrays import array_rules
from frametools.specialiser.operations.signatures import as_parameters, parameter_slots
from frametools.specialiser.profiles import Profile
from frametools.specialiser.shapes import Shape, joined
from frametools.specialiser.units import Seed, UnitWriter
from frametools.specialiser.writer import Compilation

_MOST_ATTEMPTS = 24  # at one unit


class Draft(NamedTuple):
    """The loop IR, before LLVM has had it."""

    compilation: Compilation
    functions: dict[Profile, IRFunction]
    loops: dict[int, tuple[Shape, ...]]  # those of the first function that a call can enter
    fast: set[Spot]
    general: dict[Spot, str]
    seconds: float

    @property
    def size(self) -> int:
        return sum(len(function.body) for function in self.functions.values())


def note_call(experience: Experience, profile: Profile, values: list[Any]) -> None:
    """Python calls the function with those values."""
    given = as_parameters(
        profile, [entering.shape_of_value(values[slot]) for slot in parameter_slots(profile)]
    )
    experience.arguments[profile] = as_parameters(
        profile, joined(experience.arguments.get(profile, given), given)
    )


def draft(experience: Experience, root: Profile, offset: int, values: list[Any]) -> Draft:
    """A call with those values is waiting at that offset."""
    started = time.thread_time()
    if (given := experience.arguments.get(root)) is not None:
        experience.parameters[root] = as_parameters(
            root, joined(experience.parameters.get(root, given), given)
        )
    seeds: dict[int, Seed] = {}
    if offset:
        seeds[offset] = lambda shapes: entering.widened_for(root, offset, values, shapes, experience.escaping)
    if root.has_seen_module("numpy"):
        array_rules()
    compilation = Compilation(experience, Assumptions(experience.changing), _stored_globals(experience))
    compilation.units[root] = "unit0"
    units = {root: _DraftedUnit(compilation, root, seeds, None)}
    while True:
        # All are written once before any is again, as a later one may widen what an earlier one relies on.
        if (new := next((each for each in compilation.units if each not in units), None)) is not None:
            units[new] = _DraftedUnit(compilation, new, None, [*units.values()][-1].attempt)
        elif (stale := next((each for each in units.values() if each.is_stale()), None)) is not None:
            stale.write()
        else:
            break
    seeds.clear()  # The writers are in cycles, and mustn't keep the call's values.
    attempts = [each.attempt for each in units.values()]
    return Draft(
        compilation,
        {profile: each.function for profile, each in units.items()},
        units[root].loops,
        {spot for each in attempts for spot in each.fast},
        {spot: reason for each in attempts for spot, reason in each.general.items()},
        time.thread_time() - started,
    )


def _stored_globals(experience: Experience) -> set[str]:
    instructions = (
        each for profile in [*experience.profiles.values()] for each in profile.instructions.values()
    )
    return {
        op.arg for each in instructions for op in each.ops if op.name in ("store_global", "delete_global")
    }


class _DraftedUnit:
    """Each attempt at it has what is left to inline after the unit that was `before` it."""

    def __init__(
        self,
        compilation: Compilation,
        profile: Profile,
        seeds: dict[int, Seed] | None,
        before: UnitAttempt | None,
    ) -> None:
        self._compilation, self._profile, self._seeds = compilation, profile, seeds
        self.attempt = UnitAttempt(0, collections.Counter(), {}, 0)
        self._before, self._attempts = before or self.attempt, 0
        self.write()

    def write(self) -> None:
        compilation, before = self._compilation, self._before
        self._attempts += 1
        if self._attempts > _MOST_ATTEMPTS:
            raise CannotSpecialise("the types of its variables don't settle")
        escaping = len(compilation.experience.escaping)
        # Those that were guessed before some object escaped may still have it as virtual.
        headers = self.attempt.headers if self.attempt.escaping == escaping else {}
        self.attempt = UnitAttempt(before.instructions, before.inlined.copy(), headers.copy(), escaping)
        writer = UnitWriter(compilation, self.attempt, self._profile, self._seeds)
        self.function = writer.write(compilation.units[self._profile])
        self.loops = {at: loop.shapes for at, loop in writer.loops.items()}

    def is_stale(self) -> bool:
        attempt, compilation = self.attempt, self._compilation
        return (
            attempt.is_spoilt
            or any(
                compilation.experience.parameters[each] != shapes
                for each, shapes in attempt.parameters.items()
            )
            or any(compilation.results[each] != shape for each, shape in attempt.results.items())
        )
