"""Compiles a function and all that it calls, and is the result: machine code, its ways in and its exits."""

from __future__ import annotations

import array
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from frametools.bytecode.reentry import argument_count
from frametools.bytecode.transfers import by_subscript
from frametools.guards import watching
from frametools.guards.writer import GENUINE_BUILTINS
from frametools.machine.ir.model import IRFunction
from frametools.machine.rules.objects import calling
from frametools.machine.rules.objects.routines import compile_functions
from frametools.machine.rules.objects.runs import PlanWord, RunWord
from frametools.machine.runtime.encodings import NumberEncoding
from frametools.native.layouts import objects
from frametools.native.system.foreign import ONE_ARGUMENT, builtin_function
from frametools.native.system.room import middle_of_stack
from frametools.specialiser import entering
from frametools.specialiser.assumptions import Assumptions
from frametools.specialiser.conforming import kinds_of
from frametools.specialiser.lessons import CannotSpecialise, Experience, Guesses, Spot
from frametools.specialiser.operations.arrays import array_rules
from frametools.specialiser.operations.frames import as_parameters, parameter_slots
from frametools.specialiser.profiles import Profile
from frametools.specialiser.shapes import Shape, WordShape, joined
from frametools.specialiser.units import Seed, UnitWriter
from frametools.specialiser.writer import Compilation

FUEL = 40_000  # nanoseconds of plain Python's work between two looks at the clock
LEVEL = 1  # of LLVM's effort. At 2 the code is no faster.
_MOST_PASSES = 16


class Entrance(NamedTuple):
    shapes: tuple[Shape, ...]
    dead: set[int]  # the variables that won't be read again
    description: array.array[int]  # for `calling.enter`


class Draft(NamedTuple):
    """The loop IR, before LLVM has had it."""

    compilation: Compilation
    functions: list[IRFunction]
    loops: dict[int, tuple[Shape, ...]]
    seconds: float

    @property
    def size(self) -> int:
        return sum(len(function.body) for function in self.functions)


def note_call(experience: Experience, profile: Profile, values: list[Any]) -> None:
    """Python calls the function with those values."""
    given = as_parameters(
        profile, [entering.shape_of_value(values[slot]) for slot in parameter_slots(profile)]
    )
    experience.arguments[profile] = as_parameters(
        profile, joined(experience.arguments.get(profile, given), given)
    )


def draft(experience: Experience, root: Profile, offset: int, values: list[Any]) -> Draft:
    """A call with those values is waiting at that offset.

    Passes are made until no guess has to be widened.
    """
    started, guesses = time.thread_time(), Guesses()
    if (given := experience.arguments.get(root)) is not None:
        experience.parameters[root] = as_parameters(
            root, joined(experience.parameters.get(root, given), given)
        )
    seeds: dict[int, Seed] = {}
    if offset:
        seeds[offset] = lambda shapes: entering.widened_for(root, offset, values, shapes, experience.escaping)
    if root.has_seen_module("numpy"):
        array_rules()
    stores = ("store_global", "delete_global")
    profiles = [*experience.profiles.values()]
    stored = {
        op.arg for each in profiles for at in each.instructions.values() for op in at.ops if op.name in stores
    }
    for _ in range(_MOST_PASSES):
        guesses = Guesses() if guesses.are_void else Guesses(guesses.headers, guesses.results)
        compilation = Compilation(
            experience, guesses, Assumptions(experience.changing), stored, units={root: "unit0"}
        )
        function, loops = _write_unit(compilation, root, seeds)
        functions = [function]
        while len(functions) < len(compilation.units):
            functions.append(_write_unit(compilation, [*compilation.units][len(functions)], None)[0])
        if not guesses.is_spoilt:
            return Draft(compilation, functions, loops, time.thread_time() - started)
    raise CannotSpecialise("the types of its variables don't settle")


def _write_unit(
    compilation: Compilation, profile: Profile, seeds: dict[int, Seed] | None
) -> tuple[IRFunction, dict[int, tuple[Shape, ...]]]:
    """With the shapes of the loops that a call can enter."""
    guesses = compilation.guesses
    for _ in range(_MOST_PASSES):
        with compilation.tentatively():
            writer, guesses.is_unit_spoilt = UnitWriter(compilation, profile, seeds), False
            function = writer.write(compilation.units[profile])
            writer.seeds = None  # The writer is in a cycle, and mustn't keep the call's values.
        if guesses.is_spoilt or not guesses.is_unit_spoilt:
            break
    guesses.is_spoilt |= guesses.is_unit_spoilt
    return function, {at: loop.shapes for at, loop in writer.loops.items()}


@functools.cache
def door() -> Any:
    """`door()[entering]` runs machine code, and no handler runs before its result is safe."""
    return by_subscript(builtin_function(calling.enter.address, ONE_ARGUMENT))


class Specialised:
    def __init__(self, written: Draft) -> None:
        started, compilation = time.thread_time(), written.compilation
        self.exits, self.assumptions = compilation.exits, compilation.assumptions
        self.fast, self.general = compilation.fast - compilation.general.keys(), compilation.general
        self._results = compilation.guesses.results
        self._code = compile_functions(written.functions, LEVEL)
        self._arrays: list[array.array[int]] = []
        plan = dict.fromkeys(PlanWord, 0) | {
            PlanWord.SIZE: RunWord.WORDS + compilation.words + 2 * calling.MOST_PARAMETERS,
            PlanWord.FUEL: FUEL,
            PlanWord.INTERVAL: watching.POLL_INTERVAL,
            PlanWord.EXITS: self._array([0, *(self._kinds(each.words.values()) for each in self.exits)]),
            PlanWord.FACTS: self.assumptions.start,
            PlanWord.FACTS_END: self.assumptions.finish(),
            PlanWord.NAMESPACES: self._array([*self.assumptions.namespaces, 0]),
            PlanWord.WITNESSES: self._array([0] * self.assumptions.witness_words),
        }
        self._plan = self._array([*plan.values()])
        self.entrances: dict[Spot, Entrance] = {}
        for profile, name in compilation.units.items():
            if profile.is_reached(0):
                self._add_entrance(Spot(profile, 0), name, compilation.experience.parameters[profile])
        for offset, shapes in written.loops.items():
            self._add_entrance(Spot(next(iter(compilation.units)), offset), "unit0", shapes)
        door()
        self.seconds = written.seconds + time.thread_time() - started

    def _array(self, words: Sequence[int]) -> int:
        self._arrays.append(array.array("q", words))
        return self._arrays[-1].buffer_info()[0]

    def _kinds(self, kinds: Any) -> int:
        kept = self.assumptions.kept
        key = bytes(kinds)
        kept[id(key)] = key
        return id(key) + objects.BYTES_DATA

    def _add_entrance(self, spot: Spot, unit: str, shapes: tuple[Shape, ...]) -> None:
        kinds = self._kinds(kind for shape in shapes for kind in kinds_of(shape))
        result = self._kinds(kinds_of(self._results.get(spot.profile)))
        words = [self._plan, self._code.addresses[unit], spot.offset, kinds, result]
        dead = spot.profile.dead_slots(spot.offset) if spot.offset else set()
        self.entrances[spot] = Entrance(shapes, dead, array.array("q", words))

    def entering(self, spot: Spot, values: list[Any], handler: Callable[[list[Any]], Any]) -> list[Any]:
        """What to give to the door. Raises `Misfit` if the values can't enter there."""
        entrance = self.entrances[spot]
        if not spot.offset:
            values = [values[slot] for slot in parameter_slots(spot.profile)]
        return [
            handler,
            entrance.description.buffer_info()[0],
            middle_of_stack(),
            *entering.pack(entrance.shapes, values, spot.profile.lasting_slots, entrance.dead),
        ]

    def quick_entering(self, profile: Profile) -> Callable[..., list[Any] | None] | None:
        """As `entering`, from the state of a call, which goes on holding the arguments.

        So all must be lasting.
        """
        entrance = self.entrances.get(Spot(profile, 0))
        source = entrance and entering.packing_source(
            entrance.shapes, argument_count(profile.code), self.assumptions.kept
        )
        if entrance is None or source is None:
            return None
        names = {
            "entrance": entrance.description.buffer_info()[0],
            "lowest": middle_of_stack,
            "kept": self.assumptions.kept,
        }
        packer: Callable[..., list[Any] | None] = eval(source, {"__builtins__": GENUINE_BUILTINS, **names})
        return packer

    def result_from(self, profile: Profile, words: Sequence[Any]) -> Any:
        shape = self._results[profile]
        if isinstance(shape, NumberEncoding):
            return shape.unpack(None, words)  # type: ignore[arg-type]
        return chr(words[0]) if shape is WordShape.CHARACTER else words[0]

    def answer_for(self, profile: Profile, result: Any) -> list[Any] | tuple[Any]:
        """For `calling.finish`."""
        try:
            return entering.pack([self._results[profile]], [result])
        except (entering.Misfit, KeyError):
            return (result,)
