"""Decides when plain Python is observed, when it is compiled, and when both are done again.

A *spell* of observing begins once enough time has gone by in real bytecode. It ends with the first call that
has been seen from its start, or after a while. The code is then compiled as soon as the function can afford
that. Time that compiled code loses to its exits leads to the next spell.
"""

from __future__ import annotations

import collections
import enum
import threading
import time
from collections.abc import Callable
from types import CodeType
from typing import Any

from frametools import payoff
from frametools.dispatch.callees import is_compiled
from frametools.dispatch.entries import State
from frametools.dispatch.estimating import time_to_load
from frametools.dispatch.handing_over import Handover
from frametools.guards.interrupts import reraise_interrupt
from frametools.guards.shelter import sheltered
from frametools.guards.watching import clock
from frametools.guards.writer import GENUINE_BUILTINS
from frametools.machine.llvm.jit import NoMachineCode
from frametools.native.system.room import middle_of_stack
from frametools.native.system.stepping import HAS_MONITORING
from frametools.specialiser import drafting
from frametools.specialiser.entering import Misfit, values_of
from frametools.specialiser.lessons import CannotSpecialise, Experience, Spot
from frametools.specialiser.observing import Observer, suits_specialising
from frametools.specialiser.profiles import Profile
from frametools.specialiser.program import Specialised
from frametools.specialiser.writer import ExitCause, ExitPoint
from frametools.tracer.segment import Start
from frametools.trackers.core.settings import rounds_to_nearest

# The functions below have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

_FEW_EXITS, _FIRST_LOOKUPS = 20, 200


class SpellStage(enum.Enum):
    RUNNING = enum.auto()
    OBSERVING = enum.auto()
    RIPE = enum.auto()  # for compiling


class _Following(threading.local):
    depth = 0  # of the calls that are being followed
    overhead = 0  # the most that this thread's crossings and exits are likely to have taken


def original_of(function: Any) -> Any:
    """A compiled callee counts as its plain function, unless it has gained from its own graphs."""
    if not is_compiled(function) or "__wrapped__" not in vars(function):
        return function
    handover = function.cache_clear.__self__.handover
    return (
        function.__wrapped__
        if handover is not None and (handover.is_in_force or not handover.has_run_graphs())
        else function
    )


class Spells:
    """Times are in nanoseconds. Threads may lose an update here, which only delays a decision."""

    def __init__(self, handover: Handover) -> None:
        self._handover, self._pace = handover, handover.pace
        self.observer, self.following = Observer(), _Following()
        self.experience = Experience(self.observer.profiles, original_of)
        self.programs: dict[Profile, Specialised] = {}  # by the function that each was compiled for
        self.compilations, self.seconds = 0, 0.0
        self.stage = SpellStage.RUNNING
        # While all is settled, a call needs only this: the code, its entrance, and what packs the arguments.
        self.shortcut: tuple[Specialised, Spot, Callable[..., list[Any] | None]] | None = None
        # Unlike a lock, this can't be left held by an interrupt that comes just as it is taken.
        self._workers: dict[object, None] = {}
        # Each that is under way puts a key here, in a step that neither threads nor handlers can spoil.
        self.calls: dict[object, None] = {}
        self._counted = 0  # Their time has been counted up to here.
        self._ran = self._all_in_machine_code = self._credited = 0  # The last has been lent for compiling.
        self._since = self._in_machine_code = self._covered = self._exits_in_stage = 0  # in the present stage
        self._began = self._spell_began = 0  # the latest call, and the latest spell
        self._looked = 0  # when more samples were last asked for
        self._cost = 0.0  # that compiling has been found to have
        # By depth, when and where that last happened.
        self._crossed: dict[int, tuple[int, CodeType | None]] = {}
        self._exits: collections.Counter[ExitPoint] = collections.Counter()
        self._knowledge: dict[Profile, object] = {}  # what was known when each was last compiled
        self._sightings: dict[Spot, object] = {}
        self._losing: dict[Spot, int] = {}  # how often each entrance has been come to, since it began to lose
        self._misfits = self.lookups = 0
        self._are_calls_short, self._has_ended_a_call, self._ran_before = False, False, 0

    # What it is told

    def include(self, start: Start, excerpt: CodeType, origins: dict[int, int]) -> None:
        self.observer.include(excerpt, self._profile(start), origins)

    def _profile(self, start: Start) -> Profile | None:
        profile = self.observer.profiles.get(id(start.code))
        if profile is None and suits_specialising(start.code, start.scopes[0]):
            profile = self.observer.profile_of(start.code, start.scopes)
        return profile

    def begin_call(self) -> int:
        now = clock()
        if len(self.calls) == 1:
            self._counted = self._began = now
            self._ran_before = self._ran
        if self._pace.is_explaining and self.stage is SpellStage.RUNNING and not self.programs:
            self._begin_spell()
        elif self._is_observing():
            self._observe()
        return self._spell_began if self.stage is SpellStage.OBSERVING and len(self.calls) == 1 else 0

    def end_call(self, spell: int, start: Start | None) -> None:
        """`spell` is what `begin_call` gave, and `start` is None unless the call was here from its start."""
        if self.calls:
            return
        self.observer.stop()
        self._count_time()
        self._are_calls_short = start is not None and self._ran - self._ran_before < payoff.LONGEST_SPELL
        self._has_ended_a_call = True
        is_losing = self._losing and self._covered < 0
        if is_losing and any(each.has_seen_module("numpy") for each in [*self.programs]):
            # The tracer may do better with the arrays.
            return self._give_back("Too much of what it does has no fast form.")
        is_whole = start is not None and self.stage is SpellStage.OBSERVING and spell == self._spell_began
        if is_whole and (self._is_hot() or self._pace.is_explaining):
            self._enter_stage(SpellStage.RIPE)
        self._advance()
        self.observer.stop()
        if self.stage is SpellStage.RIPE and start is not None and (profile := self._profile(start)):
            if profile.is_reached(0):
                self._compile_if_affordable(profile, 0, [])
            else:  # The spell began after this call did, so the next has to be seen too.
                self._enter_stage(SpellStage.OBSERVING)
        if self.stage is SpellStage.RUNNING and start is not None and self.shortcut is None:
            self.shortcut = self._find_shortcut(start)
        if (
            self.stage is not SpellStage.RUNNING
            or not self.programs
            and self._since >= payoff.ENTERING_MACHINE_CODE * 5
        ):
            self._pace.account.has_spent = True  # Such a call tells nothing of what the later ones will take.

    def _find_shortcut(self, start: Start) -> Any:
        profile = self.observer.profiles.get(id(start.code))
        if profile is None or (program := self.programs.get(profile)) is None or (profile, 0) in self._losing:
            return None
        entering_for = program.quick_entering(profile)
        return entering_for and (program, Spot(profile, 0), entering_for)

    def note_whole_run(self, started: int, covered: int) -> None:
        time = clock() - started
        self._since, self._in_machine_code = self._since + time, self._in_machine_code + time
        self._pace.account.covered += covered if covered > 0 else 0
        self._covered += covered

    def note_run(
        self, program: Specialised, point: ExitPoint | None, started: int, covered: int, is_over: bool
    ) -> None:
        """Unless it `is_over`, only a callee has left."""
        # If it took the shortcut, its time has yet to be counted.
        if is_over and started < self._began:
            self._ran, self._since = self._ran + self._began - started, self._since + self._began - started
        time = clock() - started
        self._in_machine_code, self._all_in_machine_code = (
            self._in_machine_code + time,
            self._all_in_machine_code + time,
        )
        self._pace.account.covered += max(covered, 0)
        self._covered += covered
        if not is_over:
            self._crossed[self.following.depth - 1] = self._ran, None
        if point is None:
            return
        self.following.overhead += payoff.DEAREST_EXIT
        self._exits[point] += 1
        self._exits_in_stage += 1
        if point.cause is ExitCause.FACT and (broken := {*program.assumptions.broken()}):
            self.experience.changing |= broken
            self.shortcut = None
            self.programs = {root: each for root, each in self.programs.items() if each is not program}

    def note_balance(self, entrance: Spot, covered: int) -> None:
        """Of a whole run. If its stubs have cost more than the rest saved, that way in gets ever rarer."""
        if covered < -payoff.MOST_DEBT_OF_STUBS:
            self._losing.setdefault(entrance, 2)
            self.shortcut = None
        else:
            self._losing.pop(entrance, None)

    def wants_to_leave(self, program: Specialised) -> bool:
        if not self.calls:  # It took the shortcut. The next call won't, and so its time will be counted.
            self.shortcut = None
            lost = (self._exits_in_stage - _FEW_EXITS) * payoff.AN_EXIT
            return lost > payoff.LOST_SHARE * self._since
        self._count_time()
        self._advance()
        is_due = self.stage is SpellStage.RIPE and self._can_afford(self._cost_to_come())
        return is_due or program not in self.programs.values()

    def may_follow(self) -> bool:
        """Whether real bytecode may look at what it calls.

        A long call needs that to come to crossings, and any does if only a callee has machine code.
        """
        is_cheap = (
            self.lookups - _FIRST_LOOKUPS
        ) * payoff.LOOKING_AT_A_CALLEE < payoff.SHARE_OF_ITS_TIME * self._ran
        return self._handover.is_in_force and is_cheap and (not self._are_calls_short or bool(self.programs))

    def cross(self, start: Start, state: State) -> tuple[Specialised, Spot, list[Any]] | None:
        """Real bytecode is at that start. Gives the machine code that it may enter, with the values."""
        self.following.overhead += payoff.DEAREST_CROSSING
        if not self.calls or not self._handover.is_in_force or (profile := self._profile(start)) is None:
            return None
        if profile.globals is not start.scopes[0] or not rounds_to_nearest():
            return None
        values, spot = values_of(profile, start.shape, state), Spot(profile, start.offset)
        if not start.offset and (self.stage is not SpellStage.RUNNING or profile not in self.programs):
            drafting.note_call(self.experience, profile, values)
        if not start.offset and not self.following.depth and self._handover.has_come_to_arrays(start, state):
            self._give_back()
            return None
        passed = self._count_time()
        if (count := self._losing.get(spot)) is not None:
            self._losing[spot] = count + 1
            if count.bit_count() > 1:
                self._in_machine_code += passed  # Compiling again wouldn't win that time back.
                return None
        self._advance()
        if self._is_observing() and self._ran - self._looked >= payoff.BETWEEN_LOOKS:
            self._looked = self._ran
            self.observer.look_again()
        is_enterable = start.offset in profile.loops if start.offset else profile.is_reached(0)
        if self.stage is SpellStage.RIPE and is_enterable and self._is_outermost_that_repeats(start.code):
            self._compile_if_affordable(profile, start.offset, values)
        if start.offset or self.following.depth:
            self._crossed[self.following.depth] = self._ran, start.code
        candidates = [self.programs[profile]] if profile in self.programs else [*self.programs.values()]
        return next(((program, spot, values) for program in candidates if spot in program.entrances), None)

    def entering(self, program: Specialised, spot: Spot, values: list[Any], handler: Any) -> list[Any] | None:
        try:
            return program.entering(spot, values, handler)
        except Misfit:
            if spot.offset:
                self._misfits += 1
            elif spot.profile in self.programs:
                drafting.note_call(self.experience, spot.profile, values)
            return None

    # Stages

    def _count_time(self) -> int:
        now = clock()
        passed, self._counted = now - self._counted, now
        self._ran, self._since = self._ran + passed, self._since + passed
        self._pace.account.note_running(now - passed, now)
        return passed

    def _enter_stage(self, stage: SpellStage) -> None:
        self._since = self._in_machine_code = self._covered = self._exits_in_stage = 0
        self.stage, self.shortcut = stage, None
        if not self._is_observing():
            self.observer.stop()

    def _is_observing(self) -> bool:
        """Where an instruction that has been seen enough costs nothing, it goes on until compiling."""
        return self.stage is SpellStage.OBSERVING or (self.stage is SpellStage.RIPE and HAS_MONITORING)

    def _advance(self) -> None:
        lost = self._since - self._in_machine_code
        if self.stage is SpellStage.RUNNING:
            has_lost = (
                lost >= payoff.EARNS_OBSERVING << min(self.compilations, 8)
                and lost >= payoff.LOST_SHARE * self._since
            )
            keeps_leaving = self._exits_in_stage * payoff.DEAREST_EXIT > self._since
            if has_lost and keeps_leaving and self._covered * payoff.USUAL_COVER < self._since:
                self.programs, self.shortcut = {}, None  # It may well be slower than real bytecode.
            may_go_on = self.compilations < payoff.MOST_COMPILATIONS
            if has_lost and may_go_on and self._can_afford(payoff.STARTING_TO_OBSERVE + time_to_load()):
                self._begin_spell()
        elif self.stage is SpellStage.OBSERVING and self._since >= payoff.LONGEST_SPELL:
            if self._is_hot():
                self._enter_stage(SpellStage.RIPE)
            elif not self.calls or self._since >= 100 * payoff.LONGEST_SPELL:
                self._give_back("Its time goes to C code or to waiting, and not to its own instructions.")

    def _is_hot(self) -> bool:
        profiles = [*self.observer.profiles.values()]
        return any(
            each.hits(offset) >= payoff.HOT_INSTRUCTION for each in profiles for offset in each.reached
        )

    def _is_outermost_that_repeats(self, code: CodeType) -> bool:
        """A caller's machine code has its callees in it, so one that will soon cross again goes first."""
        # A young call may soon end, and is then compiled from its start with all of it seen.
        patience = 1 if self.following.depth and self._has_ended_a_call else payoff.WAITING_FOR_AN_END
        if self._ran - self._ran_before < patience * self._cost_to_come() and not self._pace.is_explaining:
            return False
        outer = (each for depth, each in [*self._crossed.items()] if depth < self.following.depth)
        return not any(where is not code and self._ran - when < payoff.LONGEST_SPELL for when, where in outer)

    def _begin_spell(self) -> None:
        if any(point.cause is ExitCause.GUARD for point in [*self._exits]):
            self.observer.look_harder()
        self._enter_stage(SpellStage.OBSERVING)
        self._spell_began = clock()
        self._observe()

    def _observe(self) -> None:
        if Observer.at_work is not self.observer:
            self._at_a_cost(lambda: self.observer.start(is_brief=self.stage is SpellStage.RIPE))

    def _give_back(self, reason: str = "") -> None:
        self._enter_stage(SpellStage.RUNNING)
        self._handover.give_back(reason)

    # Compiling

    def _can_afford(self, cost: float) -> bool:
        """Unless it is compiled, hot code is likely to take as long again. So it is lent that time."""
        account, lost = self._pace.account, self._ran - self._all_in_machine_code
        if self.stage is SpellStage.RIPE or self.compilations:
            account.allowance, self._credited = (
                account.allowance + max(lost - self._credited, 0),
                max(lost, self._credited),
            )
        return self._pace.is_explaining or cost <= account.allowance

    @sheltered
    def _at_a_cost(self, work: Callable[[], object]) -> None:
        """It does nothing if another thread, or the code that a handler has interrupted, is at such work."""
        self._workers[key := object()] = None
        try:
            if len(self._workers) == 1:
                self._pay_for(work)
        finally:
            del self._workers[key]

    def _pay_for(self, work: Callable[[], object]) -> None:
        started = time.thread_time_ns()
        try:
            work()
        except (CannotSpecialise, NoMachineCode) as refusal:
            self._give_back(f"It can't be compiled, as {refusal}.")
        except Exception as error:
            reraise_interrupt()
            self._give_back("" if isinstance(error, RecursionError) else "Compiling it has failed.")
            profile = next(iter(self.observer.profiles.values()))
            self._handover.bugs.report(
                error, self._handover.name, profile.lowered.location(profile.instructions[0])
            )
        finally:
            self._pace.account.spend(time.thread_time_ns() - started)
            self._counted = clock()

    def _cost_to_come(self) -> float:
        if not self._cost:
            self._cost = payoff.SPECIALISING_AN_INSTRUCTION * sum(
                len(each.reached) for each in [*self.observer.profiles.values()]
            )
        return self._cost

    def _compile_if_affordable(self, root: Profile, offset: int, values: list[Any]) -> None:
        if self._can_afford(self._cost_to_come()):
            self._at_a_cost(lambda: self._compile(root, offset, values))

    def _compile(self, root: Profile, offset: int, values: list[Any]) -> None:
        if middle_of_stack() is None:
            raise CannotSpecialise("the system doesn't say where a thread's stack ends")
        self.observer.stop()
        self._learn_from_exits()
        knowledge = self._all_that_is_known()
        if self._knowledge.get(root) != knowledge:
            draft = drafting.draft(self.experience, root, offset, values)
            cost = payoff.COMPILING_AN_IR_INSTRUCTION * draft.size
            if not self._can_afford(cost):
                self._cost = cost + draft.seconds * 1e9
                return
            self._losing = {}
            self.programs[root] = program = Specialised(draft)
            self._knowledge[root], self.seconds = self._all_that_is_known(), self.seconds + program.seconds
            self._sightings |= {point.spot: _sightings_at(point.spot) for point in program.exits}
        elif not self.programs:
            self._give_back("Its machine code kept leaving, for exceptions or for what has no fast form.")
        self.compilations, self._cost = self.compilations + 1, 0
        self._enter_stage(SpellStage.RUNNING)

    def _learn_from_exits(self) -> None:
        """A guard that has failed with no new type in sight would fail again."""
        exits, self._exits = self._exits, collections.Counter()
        for point in exits:
            if point.cause is ExitCause.GUARD and self._sightings.get(point.spot) == _sightings_at(
                point.spot
            ):
                self.experience.unreliable.add(point.spot)

    def _all_that_is_known(self) -> object:
        learnt, profiles = self.experience, [*self.observer.profiles.values()]
        lessons = len(learnt.unreliable), len(learnt.changing), self._misfits > 0 and self.compilations
        return lessons, {**learnt.arguments}, [profile.fingerprint() for profile in profiles]


def _sightings_at(spot: Spot) -> object:
    return spot.profile.fingerprint([spot.offset, spot.profile.instructions[spot.offset].end])
