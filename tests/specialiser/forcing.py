"""Forces the specialiser on: the first call is observed from its start, and later ones are machine code."""

import array
import contextlib
import math
from unittest import mock

from frametools import payoff
from frametools.dispatch import handing_over, spells, tiers
from frametools.guards import watching
from frametools.machine.ir.model import FALSE, TRUE
from frametools.specialiser import program
from frametools.specialiser.units import UnitWriter
from frametools.specialiser.writer import ExitCause, PathWriter

_COUNTER = array.array("q", [0])


def _leave_now_and_then(w, every):
    """Takes an exit at every so many chances, as if a guard had failed."""
    b, address = w.b, _COUNTER.buffer_info()[0]
    count = b.add(b.read(address, 0, "forced"), 1)
    b.write(address, 0, "forced", count)
    return b.eq(b.op("urem", count, every), 0)


@contextlib.contextmanager
def forced(leaving_every=0, *, after_crossings=None, unreliable=False, compilations=1, level=program.LEVEL):
    """Gives a set of words for what has happened. Functions have to be compiled inside the block.

    With `leaving_every`, each jump back polls, and one in so many guards and instructions fails. With
    `after_crossings`, the first call is compiled half way. If all is `unreliable`, a guard that fails leads
    to the general form.
    """
    seen, crossings, _COUNTER[0] = set(), [0], 0
    require, note_run, cross = PathWriter.require, spells.Spells.note_run, spells.Spells.cross

    def failing_require(w, condition):
        if condition not in (TRUE, FALSE) and w.active == TRUE and not w.is_general:
            condition = w.b.op("and", condition, w.b.not_(_leave_now_and_then(w, 3 * leaving_every + 2)))
        require(w, condition)

    def leaving_before(unit, note=UnitWriter._note_sightings):
        """At an instruction's start. A checkpoint that is taken later may follow the making of an object."""
        note(unit)
        w = unit.w
        if w.state.start is not None and w.attempt.instructions % 3 == leaving_every % 3:
            w.b.jump_if(
                _leave_now_and_then(w, 3 * leaving_every + 2), w.exit_from(w.state.start, ExitCause.OTHER)
            )

    def noted_run(self, compiled, point, *args):
        seen.update(["compiled", *(["left"] if point else [])])
        note_run(self, compiled, point, *args)

    def noted_whole_run(self, *args, note=spells.Spells.note_whole_run):
        seen.add("compiled")
        note(self, *args)

    def noted_cross(self, start, state):
        crossings[0] += 1
        if crossings[0] == after_crossings and self.stage is spells.SpellStage.OBSERVING:
            self._enter_stage(spells.SpellStage.RIPE)
        found = cross(self, start, state)
        if found and start.offset:
            seen.add("came back")
        return found

    def begin_call(self, begin=spells.Spells.begin_call):
        if (
            self.stage is spells.SpellStage.RUNNING
            and self.compilations < compilations
            and (self._exits or not self.programs)
        ):
            self._begin_spell()
        return begin(self)

    figures = {
        "STEPS_WITHOUT_ARRAYS": -1,
        "HOT_INSTRUCTION": 0,
        "BEFORE_CHANGING_OVER": 0,
        "WORTH_FOLLOWING": 0,
        "DEAREST_CROSSING": 0,
        "WAITING_FOR_AN_END": 0,
    }
    figures |= {
        "FIRST_ALLOWANCE": math.inf,
        "A_BATCH": math.inf,
        "LONGEST_SPELL": math.inf,
        "MOST_COMPILATIONS": 0,
        "AN_EXIT": 0,
        "DEAREST_EXIT": 0,
    }
    patches = [
        mock.patch.multiple(payoff, **figures),
        mock.patch.object(tiers, "may_use_arrays", lambda start, state: False),
        mock.patch.object(handing_over, "may_use_arrays", lambda start, state: False),
        mock.patch.multiple(
            spells.Spells,
            note_run=noted_run,
            note_whole_run=noted_whole_run,
            cross=noted_cross,
            begin_call=begin_call,
        ),
        mock.patch.object(program, "LEVEL", level),
    ]
    if leaving_every:
        patches += [
            mock.patch.object(PathWriter, "require", failing_require),
            mock.patch.object(UnitWriter, "_note_sightings", leaving_before),
            mock.patch.object(program, "FUEL", 1),
            mock.patch.object(watching, "POLL_INTERVAL", -1),
        ]
    if unreliable:
        patches.append(mock.patch.object(PathWriter, "is_unreliable", True))
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield seen
