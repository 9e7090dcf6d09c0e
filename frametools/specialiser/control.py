"""Where a path goes after an instruction. It polls on the way back to a loop's header."""

from __future__ import annotations

from frametools import payoff
from frametools.machine.ir.model import FALSE, TRUE, Value
from frametools.machine.rules.objects import calling, runs
from frametools.machine.rules.objects.runs import RunWord
from frametools.specialiser import holding
from frametools.specialiser.prelude import let_python_run
from frametools.specialiser.state import NOT_BEGUN
from frametools.specialiser.writer import ExitCause, PathWriter, can_start_at


def arrive(w: PathWriter, offset: int) -> None:
    """Ends the instruction."""
    state, frame = w.state, w.frame
    temporaries, state.temporaries = state.temporaries, []
    holding.release(w, temporaries)
    ranks = frame.profile.ranks
    is_a_jump_back = ranks[offset] <= ranks[frame.offset]
    frame.offset, frame.step = offset, NOT_BEGUN
    if is_a_jump_back:
        poll(w)


def count_work(w: PathWriter) -> Value:
    """Gives the fuel that is left."""
    left = w.b.sub(w.b.get(w.fuel), w.state.work)
    w.b.set(w.fuel, left)
    w.state.work = 0
    return left


def poll(w: PathWriter) -> None:
    b = w.b
    holding.secure(w)
    with b.when(b.lt(left := count_work(w), 0), is_rare=True):
        fuel = calling.poll(b, w.run, left, id(let_python_run))
        w.raise_if(b.eq(fuel, 0))
        b.set(w.fuel, fuel)
        if w.experience.stubs and can_start_at(w.frame):
            is_losing = b.lt(runs.get(b, w.run, RunWord.COVERED), -payoff.MOST_DEBT_OF_STUBS)
            b.jump_if(is_losing, w.exit_from(w.state.copy(), ExitCause.OTHER), is_rare=True)
    w.note_danger()


def branch(
    w: PathWriter, jumps: Value, operands: int = 0, pops: bool = False, is_checked: bool = True
) -> None:
    """Takes so many operands either way, and with `pops` one more if it doesn't jump.

    If it `is_checked`, a way that has never been taken is an exit from before the instruction.
    """
    instruction, profile = w.instruction, w.frame.profile
    assert instruction.target is not None
    if is_checked and jumps not in (TRUE, FALSE):
        w.take_checkpoint()
        if w.state.checkpoint is not None and not profile.is_reached(instruction.target):
            w.exit_if(jumps, ExitCause.UNSEEN)
            jumps = FALSE
        elif w.state.checkpoint is not None and not profile.is_reached(instruction.end):
            w.exit_if(w.b.not_(jumps), ExitCause.UNSEEN)
            jumps = TRUE

    def jump() -> None:
        holding.give(w, operands)
        arrive(w, instruction.target)  # type: ignore[arg-type]

    if jumps == TRUE:
        return jump()
    w.fork(jumps, jump)
    holding.give(w, operands + pops)


def end_loop_if(w: PathWriter, condition: Value) -> None:
    """For a `for`, before it has changed anything."""
    assert w.instruction.target is not None
    w.take_checkpoint()
    if w.frame.profile.is_reached(w.instruction.target) or w.state.checkpoint is None:
        w.fork(condition, lambda: exhaust(w))
    else:
        w.exit_if(condition, ExitCause.UNSEEN)


def exhaust(w: PathWriter) -> None:
    """Goes on after the instructions that drop a loop's iterator, where real bytecode couldn't take over."""
    profile, offset = w.frame.profile, w.instruction.target
    assert offset is not None
    while profile.instructions[offset].skippable:
        offset = profile.instructions[offset].end
    holding.give(w, len(w.frame.stack) - len(profile.stacks[offset]))
    arrive(w, offset)
