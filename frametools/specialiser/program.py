"""Compiles a draft, and is the result: machine code, its ways in and its exits."""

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
from frametools.machine.rules.objects import calling
from frametools.machine.rules.objects.routines import compile_functions
from frametools.machine.rules.objects.runs import PlanWord, RunWord
from frametools.machine.runtime.encodings import NumberEncoding
from frametools.native.layouts import objects
from frametools.native.system.foreign import ONE_ARGUMENT, builtin_function
from frametools.native.system.room import middle_of_stack
from frametools.specialiser import entering
from frametools.specialiser.conforming import kinds_of
from frametools.specialiser.drafting import Draft
from frametools.specialiser.lessons import Spot
from frametools.specialiser.operations.signatures import parameter_slots
from frametools.specialiser.profiles import Profile
from frametools.specialiser.shapes import Shape, WordShape

FUEL = 40_000  # nanoseconds of plain Python's work between two looks at the clock
LEVEL = 1  # of LLVM's effort. At 2 the code is no faster.
_WORDS_FOR_AN_ITEM = 16  # Checking so many words of witnesses takes as long as dropping one item does.


class Entrance(NamedTuple):
    shapes: tuple[Shape, ...]
    dead: set[int]  # the variables that won't be read again
    description: array.array[int]  # for `calling.enter`


@functools.cache
def door() -> Any:
    """`door()[entering]` runs machine code, and no handler runs before its result is safe."""
    return by_subscript(builtin_function(calling.enter.address, ONE_ARGUMENT))


class Specialised:
    def __init__(self, written: Draft) -> None:
        started, compilation = time.thread_time(), written.compilation
        self.exits, self.assumptions = compilation.exits, compilation.assumptions
        self.fast, self.general = written.fast - written.general.keys(), written.general
        self._results = compilation.results
        self._code = compile_functions([*written.functions.values()], LEVEL)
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
            PlanWord.UNWITNESSED: self._array([0] * self.assumptions.witness_words),
            PlanWord.MOST_EMPTIED: self.assumptions.witness_words // _WORDS_FOR_AN_ITEM,
        }
        self._plan = self._array([*plan.values()])
        self.entrances: dict[Spot, Entrance] = {}
        for profile, function in written.functions.items():
            if profile.is_reached(0):
                self._add_entrance(
                    Spot(profile, 0), function.name, compilation.experience.parameters[profile]
                )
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
