"""What code that has yet to run would do to locks, tasks and futures.

The code may be the rest of a stack, a timer's callback or a signal's handler. It is followed into the
functions that it names, and the calls that are stored for later in what it names. Where the answer depends on
a branch or on an argument, everything that is possible counts, so that no finding is false.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from frametools.bytecode.ahead import CATCH_ALL, Ahead, FlagLoop, flag_loop_around, swallows
from frametools.bytecode.expressions import Expression, is_path
from frametools.bytecode.uses import Uses
from frametools.frames.paths import resolve
from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import Frame, Program
from frametools.report.findings.candidates import Candidates, Guesser, Invocation
from frametools.report.findings.holders import lock_of
from frametools.report.findings.releasers import FunctionScope
from frametools.report.sources import is_library

_DEEPEST_CALL = 4
_MOST_FUNCTIONS = 300
_MOST_TARGETS = 2**17
_FUTURES = ("_asyncio.Future", "asyncio.Future", "concurrent.Future")
# An RLock is its owner's.
_LOCKS = (
    "_thread.lock",
    "_multiprocessing.SemLock",
    "threading.Semaphore",
    "asyncio.Lock",
    "asyncio.Semaphore",
    "gevent.Semaphore",
    "trio.Semaphore",
)
_SHARED = ("multiprocessing.Event", "multiprocessing.Queue", "multiprocessing.SimpleQueue")
_MAILBOXES = (
    *_SHARED,
    "threading.Event",
    "asyncio.Event",
    "queue.Queue",
    "asyncio.Queue",
    "_queue.SimpleQueue",
    "gevent.Event",
    "trio.Event",
)
_PROCESSES = ("subprocess.Popen", "multiprocessing.BaseProcess", "asyncio.Process")
_KILLABLE = ("gevent.Greenlet", *_PROCESSES)
# For each method: the field of an intent that notes a call of it, and the classes whose instances count.
_VERBS = {
    "acquire": ("acquired", _LOCKS),
    "release": ("released", _LOCKS),
    "cancel": ("cancelled", (*_FUTURES, "trio.CancelScope")),
    "reschedule": ("cancelled", ("asyncio.Timeout",)),
    **dict.fromkeys(["set_result", "set_exception"], ("woken", _FUTURES)),
    **dict.fromkeys(["kill", "killall", "killpg", "terminate", "send_signal"], ("cancelled", _KILLABLE)),
    **dict.fromkeys(["set", "put", "put_nowait"], ("woken", _MAILBOXES)),
}
# The standard library only passes calls on, except in these. A thread or a job begins in `run`.
_FOLLOWED = (".run", "as_completed.<locals>._on_timeout", "_AsCompletedIterator._handle_timeout")


@dataclass(slots=True, eq=False, repr=False)
class Intent:
    """The first four have sets of addresses. Thousands of intents may share a large one."""

    acquired: set[frozenset[int]] = field(default_factory=set)
    released: set[frozenset[int]] = field(default_factory=set)
    cancelled: set[frozenset[int]] = field(default_factory=set)
    woken: set[frozenset[int]] = field(default_factory=set)  # Events, queues and futures.
    may_raise: bool = False
    may_fail: bool = False  # One of the stack's own frames may raise, and not only something that it calls.
    may_return: bool = False
    # It stops short at a loop that waits to be told, by one of these flags. None if there is no such loop.
    flags: set[int] | None = None

    def acts_on_anything(self) -> bool:
        return bool(self.released or self.cancelled or self.woken)


class Intents:
    def __init__(self, program: Program, tasks: Callable[[], list[Value]]) -> None:
        self.program, self.guesser = program, Guesser(program, tasks)
        self.shared: set[int] = set()  # Of all that the intents act on, what other processes may wait for.
        self.pids: dict[int, int] = {}  # By its object's address, each process that they act on.
        self._flag_loops: dict[tuple[int, int], FlagLoop | None] = {}
        self._targets: dict[tuple[str, Candidates], frozenset[int]] = {}
        self._callables: dict[Candidates, list[tuple[Value, Value | None]]] = {}

    def of_stack(self, frames: Sequence[Frame], may_be_thrown_out: bool, stops_at_flags: bool) -> Intent:
        """A wait that can only end quietly, as a sleep does, leads to no `except` block."""
        foresight = _Foresight(self)
        intent = foresight.intent
        for frame in reversed(frames):
            routine, loop = frame.routine, self._flag_loop(frame) if stops_at_flags else None
            ahead = self.guesser.ahead(routine, frame.offset, may_be_thrown_out, loop)
            foresight.follow(Invocation(self.guesser, routine, ahead, frame, []), 0)
            may_fail = ahead.may_raise and not is_library(routine.filename, self.program.standard_library)
            if intent.may_fail and swallows(routine.blocks.lowered, frame.offset, CATCH_ALL, math.inf):
                intent.may_fail = False
            intent.may_fail |= may_fail
            intent.may_return = ahead.may_return
            may_be_thrown_out |= may_fail or (ahead.may_raise and not ahead.may_return)
            if loop:
                intent.flags = {each.address for path in loop.flags if (each := resolve(path, frame))}
            if loop or not (ahead.may_return or may_be_thrown_out):
                break
        return intent

    def of_callback(self, *parts: Value) -> Intent:
        """The parts are something to call, and perhaps its arguments."""
        foresight = _Foresight(self)
        foresight.call_among([*map(self.guesser.of, parts)], 0)
        return foresight.intent

    def targets(self, verb: str, owners: Candidates) -> frozenset[int]:
        if (verb, owners) not in self._targets:
            self._targets[verb, owners] = self.fitting(verb, owners.first(_MOST_TARGETS))
        return self._targets[verb, owners]

    def fitting(self, verb: str, owners: Iterable[Value]) -> frozenset[int]:
        """Those of the owners for which the verb counts."""
        found = [
            each for owner in owners if (each := attempt(lock_of, owner)) and each.is_a(*_VERBS[verb][1])
        ]
        self.shared.update(each.address for each in found if each.is_a(*_SHARED, "_multiprocessing.SemLock"))
        processes = (each for each in found if each.is_a(*_PROCESSES))
        self.pids |= {each.address: pid for each in processes if (pid := attempt(_pid_of, each))}
        # A timeout acts on the task that has entered it.
        reached = (attempt(each.get, "_task") if each.is_a("asyncio.Timeout") else each for each in found)
        return frozenset(each.address for each in reached if each)

    def callables(self, among: Candidates) -> list[tuple[Value, Value | None]]:
        """Each function with its instance, if that is known."""
        if among not in self._callables:
            self._callables[among] = [found for each in among.sample if (found := attempt(_called_as, each))]
        return self._callables[among]

    def _flag_loop(self, frame: Frame) -> FlagLoop | None:
        if (key := (frame.routine.address, frame.offset)) not in self._flag_loops:
            headers, lowered = [each.header for each in frame.loops()], frame.routine.blocks.lowered
            is_own = not self.program.is_standard(frame.routine.filename)
            self._flag_loops[key] = flag_loop_around(lowered, frame.offset, headers) if is_own else None
        return self._flag_loops[key]


class _Foresight:
    """Makes one intent."""

    def __init__(self, intents: Intents) -> None:
        self.intent, self._intents, self._program = Intent(), intents, intents.program
        intents.guesser.begin()
        # By a function, its instance and its arguments: the least depth at which that call was followed.
        self._followed: dict[tuple[int, int, frozenset[Candidates]], int] = {}

    def follow(self, activation: Invocation, depth: int) -> None:
        routine, ahead, guesser = activation.routine, activation.ahead, self._intents.guesser
        is_own = not self._program.is_standard(routine.filename)
        self.intent.may_raise |= is_own and ahead.may_raise
        for lookup, lines in ahead.attributes:
            verb, owner = lookup.value, lookup.args[0]
            if (
                verb not in _VERBS
                or _is_part_of_a_pair(verb, owner, activation.uses)
                or _is_a_probe(lookup, ahead)
            ):
                continue
            if (target := activation.sure_value_of(owner)) and not target.is_a("module"):
                self._note(verb, self._intents.fitting(verb, [target]))
            elif is_own:
                for each in _acted_on(activation, owner, lines):
                    self._note(verb, self._intents.targets(verb, each))
        for lines in ahead.calls:
            paths = activation.uses.paths_on(lines)
            named = activation.named(paths)
            for path in paths:  # A path gives a method unbound.
                if path.kind == "attribute" and (function := activation.value_of(path)):
                    self._call(function, activation.value_of(path.args[0]), named, depth)
            self.call_among(named, depth)
            for inline in guesser.inline_code(routine, lines) if is_own else ():
                self.follow(guesser.start(inline, activation.scope, named), depth)

    def call_among(self, named: list[Candidates], depth: int) -> None:
        """Follows whatever can be called among them, with any as its argument."""
        for each in named:
            for function, instance in self._intents.callables(each):
                self._call(function, instance, named, depth)

    def _call(self, function: Value, instance: Value | None, given: list[Candidates], depth: int) -> None:
        with contextlib.suppress(Unreadable):
            if function.is_a("builtin_function_or_method"):
                self._call_method(function.as_a(str, "__name__"), function.at("__self__"))
            elif function.is_a("cython_function_or_method") and instance:
                self._call_method(function.as_a(str, "__name__"), instance)
            elif function.is_a("function"):
                self._call_function(function, instance, given, depth)

    def _call_function(
        self, function: Value, instance: Value | None, given: list[Candidates], depth: int
    ) -> None:
        # A call names its own callee too. Taken for an argument, that would make every function recursive.
        given = [each for each in given if [value.address for value in each.sample[:2]] != [function.address]]
        key = function.address, (instance or function).address, frozenset(given)
        if depth >= self._followed.get(key, _DEEPEST_CALL) or len(self._followed) >= _MOST_FUNCTIONS:
            return
        routine, guesser = self._program.routine_of(function), self._intents.guesser
        if self._program.is_standard(routine.filename) and not routine.name.endswith(_FOLLOWED):
            return self._call_method(routine.name.rpartition(".")[2], instance) if instance else None
        self._followed[key] = depth
        defaults = [guesser.of(each) for each in function.held() if each.is_a("tuple")]
        self.follow(
            guesser.start(routine, FunctionScope(function, routine, instance), defaults + given), depth + 1
        )

    def _call_method(self, name: str, owner: Value) -> None:
        self.intent.may_raise |= name == "exit" and owner.is_a("module")
        if name in _VERBS:
            self._note(name, self._intents.fitting(name, [owner]))

    def _note(self, verb: str, targets: frozenset[int]) -> None:
        if targets:
            getattr(self.intent, _VERBS[verb][0]).add(targets)


def _acted_on(activation: Invocation, owner: Expression | None, lines: range) -> list[Candidates]:
    """What a verb may be applied to. A module's function takes that as an argument, as `os.kill` does."""
    if activation.sure_value_of(owner):
        return [each for path in activation.uses.paths_on(lines) for each in activation.candidates(path)]
    return activation.candidates(owner) if is_path(owner) else activation.computed_on(lines)


def _is_a_probe(lookup: Expression, ahead: Ahead) -> bool:
    """`os.kill(pid, 0)` only asks whether the process is alive."""
    calls = [each for each in ahead.call_expressions if each.value == lookup]
    return bool(calls) and all(each.args[1:] == (Expression("const", 0),) for each in calls)


def _called_as(value: Value) -> tuple[Value, Value | None] | None:
    if value.cls.key == "method":
        return value.at("__func__"), value.at("__self__")
    if value.is_a("function", "builtin_function_or_method"):
        return value, None
    return (method, value) if (method := value.cls.inherited("__call__")) else None


def _pid_of(process: Value) -> int:
    return (process.get("_popen") or process).as_a(int, "pid")


def _is_part_of_a_pair(verb: str, lock: Expression | None, uses: Uses) -> bool:
    """Code that takes a lock and then releases it does nothing for others. The other way round, it does."""
    calls = [
        path.value for path in uses.paths if path.value in ("acquire", "release") and path.args == (lock,)
    ]
    return len(calls) == 2 and verb in calls and (verb == "acquire" or calls[0] == "acquire")
