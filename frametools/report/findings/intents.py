"""What code that has yet to run would do to locks, tasks and futures.

The code may be the rest of a stack, a timer's callback or a signal's handler. It is followed into the
functions that it names, and the calls that are stored for later in what it names. Where the answer depends on
a branch or on an argument, everything that is possible counts, since it only ever takes a deadlock back.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from frametools.bytecode.ahead import Ahead, FlagLoop, ahead_of, flag_loop_around
from frametools.bytecode.expressions import Expression, is_path, mentions
from frametools.bytecode.uses import Uses
from frametools.frames.paths import resolve
from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import Frame, Program, Routine, Scope
from frametools.report.findings.holders import lock_of
from frametools.report.findings.releasers import FunctionScope

_DEEPEST_CALL = 4
_DEEPEST_PART = 4
_MOST_FUNCTIONS = 300
_MOST_CALLABLES = 64  # So many parts of what one call names are searched for something to call.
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
_KILLABLE = ("gevent.Greenlet", "subprocess.Popen", "multiprocessing.BaseProcess", "asyncio.Process")
# For each method: the field of an intent that notes a call of it, and the classes whose instances count.
_VERBS = {
    "acquire": ("acquired", _LOCKS),
    "release": ("released", _LOCKS),
    "cancel": ("cancelled", (*_FUTURES, "trio.CancelScope")),
    "reschedule": ("cancelled", ("asyncio.Timeout",)),
    **dict.fromkeys(["set_result", "set_exception"], ("woken", _FUTURES)),
    **dict.fromkeys(["kill", "terminate", "send_signal"], ("cancelled", _KILLABLE)),
    **dict.fromkeys(["set", "put", "put_nowait"], ("woken", _MAILBOXES)),
}
# The standard library only passes calls on, except in these. A thread or a job begins in `run`.
_FOLLOWED = (".run", "as_completed.<locals>._on_timeout", "_AsCompletedIterator._handle_timeout")
_CONTAINERS = ("list", "tuple", "set", "frozenset", "collections.deque", "_queue.SimpleQueue")
# The standard library keeps calls for later in these attributes.
_DEFERRED = {
    "functools.partial": ("func", "args", "keywords"),
    "asyncio.Handle": ("_callback", "_args"),
    "concurrent._WorkItem": ("fn", "args", "kwargs", "task"),
    "concurrent.Future": ("_done_callbacks",),
    "queue.Queue": ("queue",),
}


@dataclass(slots=True, eq=False, repr=False)
class Intent:
    """The first four have sets of addresses. Thousands of intents may share a large one."""

    acquired: set[frozenset[int]] = field(default_factory=set)
    released: set[frozenset[int]] = field(default_factory=set)
    cancelled: set[frozenset[int]] = field(default_factory=set)
    woken: set[frozenset[int]] = field(default_factory=set)  # Events, queues and futures.
    cancels_all_tasks: bool = False
    may_raise: bool = False
    must_raise: bool = False
    may_return: bool = False
    # It stops short at a loop that waits to be told, by one of these flags. None if there is no such loop.
    flags: set[int] | None = None

    def acts_on_anything(self) -> bool:
        return bool(self.released or self.cancelled or self.woken or self.cancels_all_tasks)


class Intents:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.shared: set[int] = set()  # Of all that the intents act on, what other processes may wait for.
        self._ahead: dict[tuple[int, int, bool, bool], Ahead] = {}
        self._flag_loops: dict[tuple[int, int], FlagLoop | None] = {}
        self._targets: dict[tuple[int, str, Expression | None], frozenset[int]] = {}
        self._guesses: dict[tuple[int, Expression], Value | None] = {}

    def of_stack(self, frames: Sequence[Frame], may_be_thrown_out: bool, stops_at_flags: bool) -> Intent:
        """A wait that can only end quietly, as a sleep does, leads to no `except` block."""
        foresight = _Foresight(self)
        intent = foresight.intent
        for frame in reversed(frames):
            loop = self._flag_loop(frame) if stops_at_flags else None
            ahead = self.ahead(frame.routine, frame.offset, may_be_thrown_out, loop)
            foresight.follow(frame.routine, ahead, frame, [], 0)
            intent.must_raise |= ahead.must_raise
            intent.may_return = ahead.may_return
            may_be_thrown_out |= ahead.must_raise
            if loop:
                intent.flags = {each.address for path in loop.flags if (each := resolve(path, frame))}
            if loop or not (ahead.may_return or may_be_thrown_out):
                break
        return intent

    def of_callback(self, callback: Value) -> Intent:
        foresight = _Foresight(self)
        foresight.call_among([callback], 0)
        return foresight.intent

    def ahead(
        self, routine: Routine, offset: int, with_handlers: bool, loop: FlagLoop | None = None
    ) -> Ahead:
        if (key := (routine.address, offset, with_handlers, bool(loop))) not in self._ahead:
            self._ahead[key] = ahead_of(
                routine.blocks.lowered, offset, with_handlers, loop.offsets if loop else None
            )
        return self._ahead[key]

    def targets(self, verb: str, owner: Expression | None, source: Value) -> frozenset[int]:
        """What the owner of a method may be, if its variable is taken from `source`."""
        if (key := (source.address, verb, owner)) not in self._targets:
            parts: Iterable[Value | None] = islice(_parts([source], _MOST_TARGETS), _MOST_TARGETS)
            if is_path(owner) and not _has_subscript(owner):
                parts = [attempt(resolve, owner, _Supposing(each)) for each in parts if each]
            self._targets[key] = self.fitting(verb, filter(None, parts))
        return self._targets[key]

    def guesses(self, path: Expression, sources: list[Value]) -> Iterator[Value]:
        """What a path such as `job.close` may lead to, if its variable is taken from one of the sources."""
        for each in islice(_parts(sources, _MOST_CALLABLES), _MOST_CALLABLES):
            if (key := (each.address, path)) not in self._guesses:
                self._guesses[key] = attempt(resolve, path, _Supposing(each))
            if guess := self._guesses[key]:
                yield guess

    def fitting(self, verb: str, owners: Iterable[Value]) -> frozenset[int]:
        """Those of the owners for which the verb counts."""
        found = [
            each for owner in owners if (each := attempt(lock_of, owner)) and each.is_a(*_VERBS[verb][1])
        ]
        self.shared.update(each.address for each in found if each.is_a(*_SHARED, "_multiprocessing.SemLock"))
        # A timeout acts on the task that has entered it.
        reached = (attempt(each.get, "_task") if each.is_a("asyncio.Timeout") else each for each in found)
        return frozenset(each.address for each in reached if each)

    def _flag_loop(self, frame: Frame) -> FlagLoop | None:
        if (key := (frame.routine.address, frame.offset)) not in self._flag_loops:
            headers, lowered = [each.header for each in frame.loops()], frame.routine.blocks.lowered
            is_own = not self.program.is_standard(frame.routine.filename)
            self._flag_loops[key] = flag_loop_around(lowered, frame.offset, headers) if is_own else None
        return self._flag_loops[key]


class _Activation:
    """One function as it will run. Its arguments are among `given`, which is what the call names."""

    def __init__(self, routine: Routine, ahead: Ahead, scope: Scope, given: list[Value]) -> None:
        self._uses, self._ahead, self._given = routine.blocks.uses, ahead, given
        self.value_of = functools.cache(lambda path: attempt(resolve, path, scope))

    def sure_value_of(self, path: Expression | None) -> Value | None:
        is_rebound = any(mentions(path, name) for name in self._ahead.rebound)
        return self.value_of(path) if is_path(path) and not is_rebound else None

    def sources(self, paths: Iterable[Expression]) -> tuple[list[Expression], list[Value]]:
        """The paths with those that their variables may yet be computed from, and the values of them all."""
        found, values = list(paths), list[Value]()
        for path in found:
            values += filter(None, [self.value_of(path)])
            if not path.args and not self.sure_value_of(path):
                origins = self._ahead.origins.get(path.value, [])
                found += {each for lines in origins for each in self._uses.paths_on(lines)}.difference(found)
                values += [] if origins or self.value_of(path) else self._given
        return found, values


class _Foresight:
    """Makes one intent."""

    def __init__(self, intents: Intents) -> None:
        self.intent, self._intents, self._program = Intent(), intents, intents.program
        # By a function, its instance and its arguments: the least depth at which that call was followed.
        self._followed: dict[tuple[int, int, frozenset[int]], int] = {}

    def follow(self, routine: Routine, ahead: Ahead, scope: Scope, given: list[Value], depth: int) -> None:
        is_own, uses = not self._program.is_standard(routine.filename), routine.blocks.uses
        activation = _Activation(routine, ahead, scope, given)
        self.intent.may_raise |= is_own and ahead.may_raise
        for lookup, lines in ahead.attributes:
            verb, owner = lookup.value, lookup.args[0]
            if verb not in _VERBS or _is_part_of_a_pair(verb, owner, uses):
                continue
            if target := activation.sure_value_of(owner):
                self._note(verb, self._intents.fitting(verb, [target]))
            elif is_own:
                named = [each for each in uses.paths_on(lines) if not is_path(owner) or _starts(owner, each)]
                paths, sources = activation.sources(named)
                self.intent.cancels_all_tasks |= verb == "cancel" and any(
                    p.value == "all_tasks" for p in paths
                )
                for source in sources:
                    self._note(verb, self._intents.targets(verb, owner, source))
        for lines in ahead.calls:
            paths, values = activation.sources(uses.paths_on(lines))
            attributes = [each for each in paths if each.kind == "attribute"]
            unsure = [each for each in attributes if is_own and not activation.sure_value_of(each)]
            guesses = {each.address: each for path in unsure for each in self._intents.guesses(path, values)}
            values += guesses.values()
            for path in attributes:  # A path gives a method unbound.
                if function := activation.value_of(path):
                    self._call(function, activation.value_of(path.args[0]), values, depth)
            for function in guesses.values():  # Its `self` is then any of the values, as an argument is.
                self._call(function, None, values, depth)
            self.call_among(values, depth)

    def call_among(self, values: list[Value], depth: int) -> None:
        """Follows whatever can be called among the values and their parts, with any as its argument."""
        for each in islice(_parts(values, _MOST_CALLABLES), _MOST_CALLABLES):
            with contextlib.suppress(Unreadable):
                if each.is_a("builtin_function_or_method"):
                    self._call_method(each.as_a(str, "__name__"), each.at("__self__"))
                elif each.cls.key == "method":
                    self._call(each.at("__func__"), each.at("__self__"), values, depth)
                elif each.is_a("function"):
                    self._call(each, None, values, depth)
                elif method := each.cls.inherited("__call__"):
                    self._call(method, each, values, depth)

    def _call(self, function: Value, instance: Value | None, given: list[Value], depth: int) -> None:
        # A call names its own callee too. Taken for an argument, that would make every function recursive.
        arguments = {each.address: each for each in given if each.address != function.address}
        key = function.address, (instance or function).address, frozenset(arguments)
        is_new = depth < self._followed.get(key, _DEEPEST_CALL) and len(self._followed) < _MOST_FUNCTIONS
        if not (is_new and function.is_a("function")):
            return
        with contextlib.suppress(Unreadable):
            routine = self._program.routine_of(function)
            if self._program.is_standard(routine.filename) and not routine.name.endswith(_FOLLOWED):
                return self._call_method(routine.name.rpartition(".")[2], instance) if instance else None
            self._followed[key] = depth
            defaults = [each for each in function.held() if each.is_a("tuple")]
            scope, ahead = FunctionScope(function, routine, instance), self._intents.ahead(routine, 0, True)
            self.follow(routine, ahead, scope, [*defaults, *arguments.values()], depth + 1)

    def _call_method(self, name: str, owner: Value) -> None:
        self.intent.may_raise |= name == "exit" and owner.is_a("module")
        if name in _VERBS:
            self._note(name, self._intents.fitting(name, [owner]))

    def _note(self, verb: str, targets: frozenset[int]) -> None:
        if targets:
            getattr(self.intent, _VERBS[verb][0]).add(targets)


class _Supposing(Scope):
    """Gives one value for every name."""

    def __init__(self, value: Value) -> None:
        self._value = value

    def variable(self, name: str) -> Value:
        return self._value

    global_ = variable


def _is_part_of_a_pair(verb: str, lock: Expression | None, uses: Uses) -> bool:
    """Code that takes a lock and then releases it does nothing for others. The other way round, it does."""
    calls = [
        path.value for path in uses.paths if path.value in ("acquire", "release") and path.args == (lock,)
    ]
    return len(calls) == 2 and verb in calls and (verb == "acquire" or calls[0] == "acquire")


def _starts(path: Expression | None, start: Expression) -> bool:
    return path == start or (path is not None and bool(path.args) and _starts(path.args[0], start))


def _has_subscript(path: Expression | None) -> bool:
    return path is not None and (path.kind == "item" or any(map(_has_subscript, path.args)))


def _parts(values: list[Value], limit: int) -> Iterator[Value]:
    """The values, and then what they contain, level by level."""
    seen: set[int] = set()
    for _ in range(_DEEPEST_PART):
        level = [*{each.address: each for each in values if each.address not in seen}.values()]
        seen.update(each.address for each in level)
        yield from level
        values = [*islice((part for each in level for part in attempt(_inside, each, limit) or ()), limit)]


def _inside(value: Value, limit: int) -> list[Value]:
    if value.is_a(*_CONTAINERS):
        return value.surviving_items(limit)
    if value.is_a("uvloop.TimerHandle"):
        return value.held()
    if value.is_a("dict"):
        return [each for entry in value.entries(limit) for each in entry]
    return [part for name in value.cls.choose(_DEFERRED) or () if (part := value.get(name))]
