"""Numerical programs with safepoints forced, and with a handler that raises or changes something at one.

python -m tests.generated.interrupting --start 0 --count 1000    try those seeds on `eager` and `llvm`
python -m tests.generated.interrupting --show 17                 print a program, and how it differs

The oracle is plain Python with a trace function. It must have a moment at which all that can be seen from
outside is as the handler saw it, and doing the same at that moment must give the same outcome.
"""

import contextlib
import itertools
import math
import random
import sys

import numpy as np

import frametools
from tests.backends.llvm import harness
from tests.forcing import at_each_instruction, forced
from tests.generated import numerical

_SIZE = 11


class Stop(Exception):
    pass


def stop(args):
    raise Stop


ACTIONS = [
    stop,
    stop,
    lambda args: setattr(args[5], "t", 7.25),
    lambda args: args[6].update(c=-2),
    lambda args: args[9].__delitem__(slice(35, None)),
    lambda args: args[9].__setitem__(slice(None), [3] * 45),
    lambda args: setattr(args[5], "u", np.full(_SIZE, 2.0)),
]


class TickingWriter(numerical.Writer):
    """Each pass leaves marks, which count it and show what it has read. Most programs have a handler."""

    def statement(self, depth, is_in_loop, roll=None):
        first, *rest = super().statement(depth, is_in_loop, roll)
        if not first.startswith(("for", "while")):
            return [first, *rest]
        shared = self.random.choice(["0", "0", "s.t", "d['c']", "len(table)", "table[-1]"])
        return [first, "    TICK[0] += 1", f"    TICK[1] += 1 if {shared} < 4 else 1000", *rest]

    def program(self):
        *body, last = super().program().removeprefix(numerical.PREAMBLE).splitlines()
        kept = ", ".join(
            self.random.sample(["x", "y", "i", "j", "v", "best", "out", "calls", "trail", "a"], 4)
        )
        handler = self.random.choice(
            [f"except Stop:\n        return {kept}", f"finally:\n        log.append([{kept}])", ""]
        )
        if handler:
            # A trace function is called only before an instruction, so the block's end needs one.
            body = ["    try:", *(f"    {line}" for line in body), "        end = 1", f"    {handler}"]
        return numerical.PREAMBLE + "\n".join([*body, last, ""])


def quick_look(tick, args):
    a, b, m, _, _, s, d, log, _, _ = args
    return (
        *tick,
        len(log),
        a.tobytes(),
        b.tobytes(),
        m.tobytes(),
        repr((s.t, d["c"])),
        np.asarray(s.u).tobytes(),
    )


def slow_look(args):
    return (
        args[8].bit_generator.state,
        random.getstate(),
        repr(np.random.get_state()[2:]),
        sys.stdout.getvalue(),
    )


class Trial:
    def __init__(self, seed):
        self.seed, self.tick, self.args = seed, np.zeros(2, int), None
        namespace = {"np": np, "math": math, "random": random, "Stop": Stop, "TICK": self.tick}
        exec(compile(TickingWriter(seed).program(), "<program>", "exec"), namespace)
        self.function = namespace["program"]

    def run(self, version, around=contextlib.nullcontext):
        def call(*args):
            self.tick[:], self.args = 0, args
            with around():
                try:
                    return version(*args)
                except Stop:
                    return "stopped"

        # Machine code gives its warnings late, and real bytecode may give one again.
        return numerical.observed(call, self.seed, _SIZE) | {"warnings": None, "tick": self.tick.tolist()}

    def plain_outcomes(self, action, quick, slow):
        """For each moment that looks like that, what comes of doing the action there."""
        for wanted in itertools.count():
            moments = itertools.count()

            def callback(wanted=wanted, moments=moments):
                is_alike = self.tick[0] == quick[0] and quick_look(self.tick, self.args) == quick
                if is_alike and slow_look(self.args) == slow and next(moments) == wanted:
                    action(self.args)

            outcome = self.run(self.function, lambda: at_each_instruction("<program>", callback))
            if next(moments) <= wanted:
                return
            yield outcome

    def check(self, backend):
        choose, looks = random.Random(self.seed), []
        action, plain = choose.choice(ACTIONS), self.run(self.function)

        def handler():
            looks.append((quick_look(self.tick, self.args), slow_look(self.args)))
            action(self.args)

        compiled = frametools.compile(self.function, backend=backend)
        with forced(every=choose.choice([1, 2, 3, 7])) as seen:
            ours = self.run(compiled)
        assert ours == plain, f"{backend} differs when it is left {harness.first_difference(plain, ours)}"
        for first in choose.sample(range(1, 25), 2):
            looks.clear()
            with forced(handler, first=first) as also_seen:
                ours = self.run(compiled)
            outcomes = self.plain_outcomes(action, *looks[0]) if looks else [plain]
            assert ours in outcomes, f"{backend} differs with action {ACTIONS.index(action)} at poll {first}"
            seen |= {"stopped" if action is stop else "changed"} if "acted" in also_seen else set()
        return seen - {"acted"}


def check(seed):
    trial = Trial(seed)
    return [f"{backend}: {word}" for backend in ("eager", "llvm") for word in trial.check(backend)]


if __name__ == "__main__":
    numerical.main(sys.modules[__name__], TickingWriter)
