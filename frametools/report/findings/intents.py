"""What code that has yet to run would do to locks, tasks and futures.

The code may be the rest of a stack, a timer's callback or a signal's handler. It is followed into the
functions that it names, and the calls that are stored for later in what it names. Where the answer depends on
a branch or on an argument, everything that is possible counts, since it only ever takes a deadlock back.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from frametools.bytecode.ahead import Ahead, ahead_of
from frametools.bytecode.expressions import Expression, is_path, mentions
from frametools.frames.paths import resolve
from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import Frame, Program, Routine, Scope
from frametools.report.findings.holders import lock_of
from frametools.report.findings.releasers import FunctionScope

_DEEPEST_CALL = 4
_DEEPEST_PART = 4
_MOST_FUNCTIONS = 300
_MOST_CALLABLES = 200  # So many parts of what one function names are searched for something to call.
_MOST_TARGETS = 2**17
_ENDINGS = ("cancel", "set_result", "set_exception")
_VERBS = ("acquire", "release", *_ENDINGS)
_CONTAINERS = ("list", "tuple", "set", "frozenset", "collections.deque", "_queue.SimpleQueue")
# The standard library keeps calls for later in these attributes.
_DEFERRED = {
    "functools.partial": ("func", "args", "keywords"),
    "asyncio.Handle": ("_callback", "_args"),
    "concurrent._WorkItem": ("fn", "args", "kwargs", "task"),
    "concurrent.Future": ("_done_callbacks",),
    "queue.Queue": ("queue",),
}


@dataclass(slots=True)
class Intent:
    """All are addresses."""

    acquired: set[int] = field(default_factory=set)
    released: set[int] = field(default_factory=set)
    ended: set[int] = field(default_factory=set)  # The tasks and futures that it cancels or completes.
    ends_all_tasks: bool = False
    may_raise: bool = False
    must_raise: bool = False

    @property
    def released_for_others(self) -> set[int]:
        return self.released - self.acquired

    def does_anything(self) -> bool:
        return bool(self.released_for_others or self.ended or self.ends_all_tasks or self.must_raise)


class Intents:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._ahead: dict[tuple[int, int, bool], Ahead] = {}

    def of_stack(self, frames: Sequence[Frame], may_be_thrown_out: bool) -> Intent:
        """A wait that can only end quietly, as a sleep does, leads to no `except` block."""
        foresight = _Foresight(self)
        for frame in reversed(frames):
            ahead = self.ahead(frame.routine, frame.offset, may_be_thrown_out)
            is_own = frame.routine.is_function and not self.program.is_standard(frame.routine.filename)
            variables = [each for name in frame.names() if (each := frame.variable(name))] if is_own else []
            foresight.follow(frame.routine, ahead, frame, variables, 0)
            foresight.intent.must_raise |= ahead.must_raise
            may_be_thrown_out |= ahead.must_raise
            if not (ahead.may_return or may_be_thrown_out):
                break
        return foresight.intent

    def of_callback(self, callback: Value) -> Intent:
        foresight = _Foresight(self)
        foresight.call_among([callback], [], 0)
        return foresight.intent

    def ahead(self, routine: Routine, offset: int, with_handlers: bool) -> Ahead:
        if (key := (routine.address, offset, with_handlers)) not in self._ahead:
            self._ahead[key] = ahead_of(routine.blocks.lowered, offset, with_handlers)
        return self._ahead[key]


class _Foresight:
    """Makes one intent. `given` is what the callers have named, any of which may be passed as an argument."""

    def __init__(self, intents: Intents) -> None:
        self.intent, self._intents, self._program = Intent(), intents, intents.program
        self._followed: set[tuple[int, int]] = set()

    def follow(self, routine: Routine, ahead: Ahead, scope: Scope, given: list[Value], depth: int) -> None:
        is_own = not self._program.is_standard(routine.filename)
        named = {path: value for path in ahead.paths if (value := attempt(resolve, path, scope))}
        at_hand = [*named.values(), *given]
        uses = routine.blocks.uses
        paired = uses.released - uses.released_for_others
        self.intent.may_raise |= is_own and ahead.may_raise
        for lookup in ahead.attributes:
            verb, owner = lookup.value, lookup.args[0]
            if verb not in _VERBS or owner in paired:
                continue
            if owner in named and not any(mentions(owner, name) for name in ahead.rebound):
                self._act(verb, named[owner])
            elif is_own:
                self.intent.ends_all_tasks |= verb in _ENDINGS and "all_tasks" in (
                    p.value for p in ahead.paths
                )
                for candidate in _candidates(owner, at_hand):
                    self._act(verb, candidate)
        for path, value in named.items():
            # A path gives a method unbound.
            if path.kind == "attribute" and value.is_a("function"):
                self._call(value, named.get(path.args[0] or path), at_hand, depth)
        self.call_among(named.values(), given, depth)

    def call_among(self, values: Iterable[Value], given: list[Value], depth: int) -> None:
        """Follows whatever can be called among the values and their parts."""
        values = list(values)
        for each in islice(_parts(values, _MOST_CALLABLES), _MOST_CALLABLES):
            with contextlib.suppress(Unreadable):
                if each.is_a("builtin_function_or_method"):
                    self._act(each.as_a(str, "__name__"), each.at("__self__"))
                elif each.cls.key == "method":
                    self._call(each.at("__func__"), each.at("__self__"), values + given, depth)
                elif each.is_a("function"):
                    self._call(each, None, values + given, depth)
                elif method := each.cls.inherited("__call__"):
                    self._call(method, each, values + given, depth)

    def _call(self, function: Value, instance: Value | None, given: list[Value], depth: int) -> None:
        key = function.address, instance.address if instance else 0
        is_spent = depth == _DEEPEST_CALL or len(self._followed) == _MOST_FUNCTIONS
        if is_spent or key in self._followed or not function.is_a("function"):
            return
        self._followed.add(key)
        with contextlib.suppress(Unreadable):
            routine = self._program.routine_of(function)
            name = routine.name.rpartition(".")[2]
            # The standard library only passes calls on, except where a thread or a job begins, in `run`.
            if self._program.is_standard(routine.filename) and not (instance and name == "run"):
                return self._act(name, instance) if instance else None
            defaults = [each for each in function.held() if each.is_a("tuple")]
            scope = FunctionScope(function, routine, instance)
            self.follow(routine, self._intents.ahead(routine, 0, True), scope, defaults + given, depth + 1)

    def _act(self, verb: str, target: Value) -> None:
        if verb in _ENDINGS and target.is_a("_asyncio.Future", "asyncio.Future", "concurrent.Future"):
            self.intent.ended.add(target.address)
        # Only its owner can release an RLock.
        elif verb in _VERBS[:2] and (lock := attempt(lock_of, target)) and not lock.is_a("_thread.RLock"):
            (self.intent.acquired if verb == "acquire" else self.intent.released).add(lock.address)


class _Supposing(Scope):
    """Gives one value for every name."""

    def __init__(self, value: Value) -> None:
        self._value = value

    def variable(self, name: str) -> Value:
        return self._value

    global_ = variable


def _candidates(owner: Expression | None, at_hand: list[Value]) -> Iterator[Value]:
    """What the expression may stand for, if its variable is an argument or is yet to be set."""
    is_chain = is_path(owner) and not _has_subscript(owner)
    for each in islice(_parts(at_hand, _MOST_TARGETS), _MOST_TARGETS):
        if found := attempt(resolve, owner, _Supposing(each)) if is_chain else each:
            yield found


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
