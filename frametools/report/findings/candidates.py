"""What the names in code that has yet to run may come to stand for.

A global, or a variable that is not assigned again, is known. Any other variable is taken from whatever the
lines that assign it name, or else from the arguments, so `job` in `for job in self.jobs:` may be that list or
any part of it. The guesses are generous: one too many makes a deadlock into a wait that is only blocked,
but one too few makes a false finding.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from frametools.bytecode.ahead import Ahead, FlagLoop, ahead_of
from frametools.bytecode.expressions import Expression, is_path, mentions
from frametools.frames.paths import attribute, resolve
from frametools.frames.values import Class, Value, attempt
from frametools.frames.views import Program, Routine, Scope
from frametools.report.findings.releasers import FunctionScope
from frametools.report.sources import is_library

_DEEPEST_PART = 6
_DEEPEST_HELPER = 2
_MOST_HELPERS = 32  # The results of at most this many calls are guessed for one stack or callback.
_LONGEST_CHAIN = 6  # of variables that are each computed from the next
_MOST_CANDIDATES = 64
_SAMPLE = 64
_CONTAINERS = ("list", "tuple", "set", "frozenset", "collections.deque", "_queue.SimpleQueue")
# The standard library keeps a program's objects, or calls for later, in these attributes.
_KEPT_IN = {
    "functools.partial": ("func", "args", "keywords"),
    "asyncio.Handle": ("_callback", "_args"),
    "asyncio.Queue": ("_queue",),
    "concurrent._WorkItem": ("fn", "args", "kwargs", "task"),
    "concurrent.Future": ("_done_callbacks",),
    "queue.Queue": ("queue",),
    "_weakrefset.WeakSet": ("data",),
    "weakref.WeakKeyDictionary": ("data",),
    "weakref.WeakValueDictionary": ("data",),
}
_INLINE_CODE = ("<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>", "<lambda>")


class Candidates:
    """Some objects and their parts. There may be very many, so they are read only as far as is asked."""

    def __init__(self, find: Callable[[int], list[Value]]) -> None:
        self._find, self._attributes = find, dict[str, Candidates]()

    def first(self, limit: int) -> list[Value]:
        return list(islice(_parts(self._find(limit), limit), limit))

    @functools.cached_property
    def sample(self) -> list[Value]:
        return self.first(_SAMPLE)

    def attribute(self, name: str) -> Candidates:
        def find(limit: int) -> list[Value]:
            owners = self.sample if limit == _SAMPLE else self.first(limit)
            return [found for each in owners if (found := attempt(attribute, each, name))]

        return self._attributes.setdefault(name, Candidates(find))

    def getters(self, name: str) -> list[Value]:
        """The functions behind the properties of that name."""
        shared = (attempt(cls.inherited, name) for cls in self._classes)
        return [
            getter for each in shared if each and each.is_a("property") for getter in attempt(each.held) or ()
        ]

    @functools.cached_property
    def _classes(self) -> list[Class]:
        return list(dict.fromkeys(each.cls for each in self.sample))


class Guesser:
    """Keeps what the guesses about one process share."""

    def __init__(self, program: Program, tasks: Callable[[], list[Value]]) -> None:
        self.program, self.all_tasks = program, Candidates(lambda limit: tasks())
        self.helpers_left = 0
        self._of: dict[int, Candidates] = {}
        self._ahead: dict[tuple[int, int, bool, bool], Ahead] = {}
        self._inline: dict[int, list[Routine]] = {}

    def begin(self) -> None:
        """Each stack or callback has an allowance of its own."""
        self.helpers_left = _MOST_HELPERS

    def of(self, value: Value) -> Candidates:
        return self._of.setdefault(value.address, Candidates(lambda limit: [value]))

    def ahead(
        self, routine: Routine, offset: int, with_handlers: bool, loop: FlagLoop | None = None
    ) -> Ahead:
        if (key := (routine.address, offset, with_handlers, bool(loop))) not in self._ahead:
            within = loop.offsets if loop else None
            self._ahead[key] = ahead_of(routine.blocks.lowered, offset, with_handlers, within)
        return self._ahead[key]

    def inline_code(self, routine: Routine, lines: range) -> list[Routine]:
        """The comprehensions and lambdas that begin on those lines."""
        if routine.address not in self._inline:
            nested = attempt(routine.nested) or []
            self._inline[routine.address] = [each for each in nested if each.name.endswith(_INLINE_CODE)]
        return [each for each in self._inline[routine.address] if each.blocks.lowered.first_line in lines]

    def start(self, routine: Routine, scope: Scope, given: list[Candidates], helpers: int = 0) -> Invocation:
        return Invocation(self, routine, self.ahead(routine, 0, True), scope, given, helpers)


class Invocation:
    """One function as it will run. Its arguments are among `given`, which is what the call names."""

    def __init__(
        self,
        guesser: Guesser,
        routine: Routine,
        ahead: Ahead,
        scope: Scope,
        given: list[Candidates],
        helpers: int = 0,
    ) -> None:
        """`helpers` counts the calls through which its result is being guessed."""
        self.routine, self.ahead, self.scope, self.uses = routine, ahead, scope, routine.blocks.uses
        self._guesser, self._given, self._helpers = guesser, given, helpers
        self._known: dict[Expression, list[Candidates]] = {}
        self._chain = 0
        self.value_of = functools.cache(lambda path: attempt(resolve, path, scope))

    def sure_value_of(self, path: Expression | None) -> Value | None:
        is_rebound = any(mentions(path, name) for name in self.ahead.rebound)
        return self.value_of(path) if is_path(path) and not is_rebound else None

    def candidates(self, path: Expression | None) -> list[Candidates]:
        value = self.value_of(path)
        found = [self._guesser.of(value)] if value else []
        if path is None or self.sure_value_of(path):
            return found
        return _distinct([*found, *(self._of_a_part(path) if path.args else self._of_a_variable(path))])

    def named(self, paths: list[Expression]) -> list[Candidates]:
        """What the paths stand for. One that only leads to another, as `self` to `self.jobs`, is left out."""
        passed = {path.args[0] for path in paths if path.kind == "attribute" and self._tells_more(path)}
        return _distinct(each for path in paths if path not in passed for each in self.candidates(path))

    def computed_on(self, lines: range) -> list[Candidates]:
        """What an expression on those lines may give."""
        return self._computed_from(self.uses.paths_on(lines), lines)

    def _computed_on_any(self, statements: list[range]) -> list[Candidates]:
        return _distinct(each for lines in statements for each in self.computed_on(lines))

    def _tells_more(self, path: Expression) -> bool:
        """A method of a library's, such as a queue's `get`, tells nothing without its owner."""
        value = self.sure_value_of(path)
        return value is not None and (not value.is_a("function") or self._helper(value) is not None)

    def _of_a_variable(self, variable: Expression) -> list[Candidates]:
        if not (origins := self.ahead.origins.get(variable.value)):
            return self._given if variable.kind in ("fast", "cell") else []
        if variable not in self._known:
            # Those lines may name the variable too. Meanwhile it stands for what they name for sure.
            paths = [path for lines in origins for path in self.uses.paths_on(lines)]
            self._known[variable] = self.named([each for each in paths if self.sure_value_of(each)])
            if self._chain < _LONGEST_CHAIN:
                self._chain += 1
                self._known[variable] = self._computed_on_any(origins)
                self._chain -= 1
        return self._known[variable]

    def _of_a_part(self, path: Expression) -> list[Candidates]:
        owners = self.candidates(path.args[0])
        if path.kind != "attribute":
            return owners
        found = [each for owner in owners if (each := owner.attribute(path.value)).sample]
        getters = [(getter, owner) for owner in owners for getter in owner.getters(path.value)]
        return found + [each for getter, owner in getters for each in self._result_of(getter, None, [owner])]

    def _computed_from(self, paths: list[Expression], lines: range) -> list[Candidates]:
        """A comprehension may give anything that it names in turn."""
        guesser, named = self._guesser, self.named(paths)
        found = [*named, guesser.all_tasks] if any(each.value == "all_tasks" for each in paths) else [*named]
        for path in paths:
            instance = self.sure_value_of(path.args[0]) if path.kind == "attribute" else None
            for function in (value for each in self.candidates(path) for value in each.sample[:1]):
                found += self._result_of(function, instance, named)
        for routine in guesser.inline_code(self.routine, lines):
            inline = guesser.start(routine, self.scope, named, self._helpers)
            found += inline._computed_from(inline.uses.paths, lines)
        return _distinct(found)

    def _result_of(
        self, function: Value, instance: Value | None, given: list[Candidates]
    ) -> list[Candidates]:
        is_spent = self._helpers == _DEEPEST_HELPER or not self._guesser.helpers_left
        if is_spent or (routine := self._helper(function)) is None:
            return []
        self._guesser.helpers_left -= 1
        helper = self._guesser.start(
            routine, FunctionScope(function, routine, instance), given, self._helpers + 1
        )
        return helper._computed_on_any(helper.ahead.results)

    def _helper(self, function: Value) -> Routine | None:
        """None for a library's, which would only lead to its own affairs."""
        program = self._guesser.program
        routine = attempt(program.routine_of, function) if function.is_a("function") else None
        if routine and is_library(routine.filename, program.standard_library):
            return routine if routine.name == "active_children" else None
        return routine


def _distinct(candidates: Iterable[Candidates]) -> list[Candidates]:
    return list(dict.fromkeys(candidates))[:_MOST_CANDIDATES]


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
    if value.is_a("weakref.ReferenceType"):
        return list(filter(None, [value.referent()]))
    return [part for name in value.cls.choose(_KEPT_IN) or () if (part := value.get(name))]
