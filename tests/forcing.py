"""Forces the rare path: a poll at each chance, and real bytecode that comes back to a segment at once."""

import contextlib
import itertools
import sys
from unittest import mock

from frametools import payoff
from frametools.backends.llvm.lowering import regions
from frametools.bytecode import reentry
from frametools.dispatch.choosing import Choice
from frametools.dispatch.leaving import Gate, Leaving
from frametools.guards import watching
from frametools.machine import writer


def leave():
    raise watching.Leave


@contextlib.contextmanager
def forced(action=leave, every=1, first=None):
    """Calls `action` at every so many polls, or only at the `first`, where a signal handler would run.

    Then `eager` and `fused` keep their loops in graphs too. Gives a set of words for what has happened.
    Functions have to be compiled inside the block.
    """
    seen, numbers = set(), itertools.count(1)
    poll, leaving, gate = watching.Watch.poll, Leaving._frames_at, Gate.onward

    def forced_poll(watch):
        number = next(numbers)
        if number == first or (first is None and number % every == 0):
            seen.add("acted")
            action()
        poll(watch)
        watch.due = 0

    def noted_leaving(*args):
        frames = leaving(*args)
        seen.update(["left", f"left {frames[-1][0].code.co_name}"])
        return frames

    def noted_gate(self, state):
        transfer = gate(self, state)
        if not transfer[0].is_excerpt:
            seen.add("came back")
        return transfer

    with (
        mock.patch.object(watching.Watch, "poll", forced_poll),
        mock.patch.object(Leaving, "_frames_at", noted_leaving),
        mock.patch.object(Choice, "watches_loops", property(lambda choice: choice.is_built_in)),
        mock.patch.object(Gate, "onward", noted_gate),
        mock.patch.object(watching, "POLL_INTERVAL", -(10**12)),
        mock.patch.object(writer, "WORK_BETWEEN_POLLS", 0),
        mock.patch.object(regions, "_FEW_PASSES", -1),
        mock.patch.object(reentry, "_INSTRUCTIONS_A_COUNT", 24 * min(every, 3) ** 2),
        mock.patch.multiple(payoff, BEFORE_CHANGING_OVER=0, EARNS_A_SECOND_ENTRY=0),
    ):
        yield seen


@contextlib.contextmanager
def at_each_instruction(filename, callback):
    """For the oracle: plain Python calls back before each instruction of the code in that file."""

    def trace(frame, event, arg):
        if frame.f_code.co_filename != filename:
            return None
        frame.f_trace_opcodes = True
        if event == "opcode":
            callback()
        return trace

    previous, sys._getframe().f_trace_opcodes = sys.gettrace(), True  # 3.12 needs this before `settrace`.
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)
