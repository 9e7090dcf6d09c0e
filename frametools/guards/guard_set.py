"""A set of guards, and the code that checks it."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, FrameType
from typing import Any, NamedTuple

from frametools.frames.variables import get_locals
from frametools.guards.guard import Guard, GuardKind
from frametools.guards.interrupts import reraise_interrupt
from frametools.guards.sources import BUILTINS, GLOBALS, LOCALS, ItemSource, Source
from frametools.guards.values import ANY_KEY, MISSING, Pin, brief, is_one_of
from frametools.guards.writer import Writer, define, indent

_FRAME_ATTRIBUTES = ("tb_frame", "gi_frame", "cr_frame", "ag_frame")
ON_CONTENTS = (GuardKind.LENGTH, GuardKind.KEYS, GuardKind.HAS_KEY, GuardKind.LACKS_KEY)


class _Whole(NamedTuple):
    """A container that is read whole."""

    size: int
    via: type | None = None  # the builtin whose storage is read, for an instance of a subclass


class Fetcher:
    """Writes the lines that bring sources into variables, each once."""

    def __init__(self, out: Writer, roots: Mapping[Source, str]) -> None:
        self.out = out
        self.lines: list[str] = []
        self._variables = dict(roots)
        self._fetched = set(roots)
        self._read_whole: dict[Source, _Whole] = {}
        self._copies: dict[Source, str] = {}
        self._otherwise = ""  # the statement to run if a guard fails

    def reserve(self, source: Source) -> str:
        """Names the variable now; `fetch_reserved` fills it, after the guards that make that safe."""
        if source not in self._variables:
            self._variables[source] = self.out.names.fresh(str(source))
        return self._variables[source]

    @property
    def sources(self) -> list[Source]:
        """Those that have a variable."""
        return list(self._variables)

    def fetch(self, source: Source) -> str:
        variable = self.reserve(source)
        if source not in self._fetched:
            self._fetched.add(source)
            parents = list(map(self._contents if type(source) is ItemSource else self.fetch, source.parents))
            self.lines.append(f"{variable} = {source.expression(self.out, *parents)}")
        return variable

    def _contents(self, source: Source) -> str:
        """The variable to read a container's size, keys and items from.

        In plain Python, `list(items)` or `table.copy()` is one step, and never sees half of another thread's
        change. So a container that is read whole is copied in one step, and then read item by item.
        """
        variable = self.fetch(source)
        if source in self._read_whole and source not in self._copies:
            self._copies[source] = self.out.names.fresh(f"{variable} copy")
            # One of another length would fail its guards, and may be too large to copy for nothing.
            size, via = self._read_whole[source]
            length, copy = f"len({variable})", f"{variable}.copy()"
            if via is not None:
                base = self.out.constant(via)
                length, copy = f"{base}.__len__({variable})", f"{base}({base}.__iter__({variable}))"
            self.lines.append(f"if {length} != {size}: {self._otherwise}")
            self.lines.append(f"{self._copies[source]} = {copy}")
        return self._copies.get(source, variable)

    def fetch_reserved(self) -> None:
        for source in list(self._variables):
            self.fetch(source)

    def check(self, guards: Iterable[Guard], otherwise: str) -> list[str]:
        """The guards and the reserved fetches, as lines that run `otherwise` if anything is amiss."""
        guards = list(guards)
        read = {source for guard in guards for source in guard.sources}
        self._read_whole, self._otherwise = _read_whole(guards), otherwise
        for guard in guards:
            is_plain_key = guard.kind is GuardKind.HAS_KEY and guard.via is None
            if is_plain_key and (item := guard.source.item(guard.expected)) in read:
                self.fetch(item)  # raises if the key is gone, which saves a second look-up
                continue
            fetch = self._contents if guard.kind in ON_CONTENTS else self.fetch
            condition = guard.condition(self.out, *map(fetch, guard.sources))
            self.lines.append(f"if not ({condition}): {otherwise}")
        self.fetch_reserved()
        if not self.lines:
            return []
        handler = [f"{self.out.named(reraise_interrupt)}()", otherwise]
        return ["try:", *indent(self.lines), "except Exception:", *indent(handler)]


def _read_whole(guards: list[Guard]) -> dict[Source, _Whole]:
    """The containers whose length or keys are guarded, if copying them runs none of the program's code."""
    copyable = list, dict, collections.deque, collections.defaultdict
    typed = {g.source for g in guards if g.kind is GuardKind.TYPE and is_one_of(g.expected.get(), *copyable)}
    sizes = {g.source: g.expected for g in guards if g.kind is GuardKind.LENGTH}
    sizes |= {
        g.source: len(g.expected) for g in guards if g.kind is GuardKind.KEYS and ANY_KEY not in g.expected
    }
    exact = {source: _Whole(size) for source, size in sizes.items() if size and source in typed}
    measured = [g for g in guards if g.kind is GuardKind.LENGTH and g.via in (list, collections.deque)]
    return exact | {g.source: _Whole(g.expected, g.via) for g in measured if g.expected}


class Failure(NamedTuple):
    """A guard that doesn't hold, and what its source is now."""

    guard: Guard
    found: Any

    @property
    def change(self) -> tuple[str, Any, Any]:
        """What differs, with its old and new value."""
        guard, found = self
        expected = guard.expected.get() if type(guard.expected) is Pin else guard.expected
        if found is MISSING or guard.kind in (GuardKind.VALUE, GuardKind.METADATA, GuardKind.IDENTITY):
            return str(guard.source), expected, found
        if guard.kind is GuardKind.TYPE:
            return f"type({guard.source})", expected, type(found)
        storage: Any = guard.via or type(found)
        if guard.kind is GuardKind.LENGTH:
            return f"len({guard.source})", expected, storage.__len__(found)
        if guard.kind is GuardKind.KEYS:
            return f"keys of {guard.source}", expected, tuple(storage.__iter__(found))
        return str(guard), True, False

    def __str__(self) -> str:
        what, before, after = self.change
        show = str if self.guard.kind is GuardKind.METADATA else brief
        return f"{what}: {show(before)} -> {show(after)}"


class GuardSet:
    """Guards in the order in which they were made, so that each may rely on those before it."""

    def __init__(self) -> None:
        self._guards: dict[Guard, None] = {}
        self._groups: dict[object, list[Source]] = {}
        self._compiled: Callable[..., bool] | None = None

    def add(self, guard: Guard) -> bool:
        """Says whether it was new."""
        if guard in self._guards:
            return False
        self._guards[guard] = None
        self._compiled = None
        return True

    def keep_apart(self, group: object, source: Source) -> None:
        """Adds to a group of sources that must all be different objects. One guard covers the group."""
        self._groups.setdefault(group, []).append(source)
        self._compiled = None

    def __iter__(self) -> Iterator[Guard]:
        groups = [
            Guard(first, GuardKind.DISTINCT, (*rest,)) for first, *rest in self._groups.values() if rest
        ]
        return iter([*self._guards, *groups])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __str__(self) -> str:
        return "\n".join(map(str, self))

    def compile(self) -> Callable[..., bool]:
        """One flat function of a frame's locals, globals and builtins."""
        if self._compiled is None:
            out = Writer()
            roots: dict[Source, str] = {s: out.names.fresh(str(s)) for s in (LOCALS, GLOBALS, BUILTINS)}
            body = [*Fetcher(out, roots).check(self, "return False"), "return True"]
            name = out.names.fresh("guards")
            self._compiled = out.compile(name, define(name, roots.values(), body))
        return self._compiled

    def check(self, target: Any) -> bool:
        """Whether every guard holds in a frame, or in anything else that `get_locals` takes."""
        return self.compile()(*scopes_of(target).values())

    def failures(self, target: Any) -> list[Failure]:
        """The slow way to `check`, which names what failed."""
        return list(self.failures_in(scopes_of(target)))

    def failures_in(self, roots: Mapping[Source, object], past_sizes: bool = False) -> Iterator[Failure]:
        """Passes over each guard that lies behind a source of the wrong type, identity or size.

        With `past_sizes`, it goes on into a container whose length or keys differ.
        """
        harmless = [GuardKind.METADATA, GuardKind.EMPTY_SLOT, GuardKind.DISTINCT]
        if past_sizes:
            harmless += [GuardKind.LENGTH, GuardKind.KEYS]
        evaluator = _Evaluator(roots)
        for guard in self:
            if any(evaluator.is_barred(source) for source in guard.sources):
                continue
            values = [evaluator.read(source) for source in guard.sources]
            if (
                any(value is MISSING for value in values)
                or evaluator.run(guard.condition, values) is not True
            ):
                yield Failure(guard, values[0])
                if guard.kind in (GuardKind.HAS_KEY, GuardKind.LACKS_KEY):
                    evaluator.barred.add(guard.source.item(guard.expected, guard.via))
                elif guard.kind not in harmless:
                    evaluator.barred.add(guard.source)


class _Evaluator:
    """Evaluates sources one at a time."""

    def __init__(self, roots: Mapping[Source, object]) -> None:
        self.barred: set[Source] = set()
        self._values = dict(roots)

    def is_barred(self, source: Source) -> bool:
        return bool(self.barred) and (source in self.barred or any(map(self.is_barred, source.parents)))

    def read(self, source: Source) -> object:
        if source not in self._values:
            self._values[source] = self.run(source.expression, [self.read(p) for p in source.parents])
        return self._values[source]

    def run(self, write: Callable[..., str], values: list[object]) -> object:
        out = Writer(careful=True)
        variables = {out.names.fresh("value"): value for value in values}
        code = write(out, *variables)
        try:
            return eval(_compiled(code), out.namespace() | variables)
        except Exception:
            reraise_interrupt()
            return MISSING


@functools.lru_cache(maxsize=256)
def _compiled(expression: str) -> CodeType:
    return compile(expression, "<frametools guard>", "eval")


def scopes_of(target: Any) -> dict[Source, Any]:
    """The locals, globals and builtins of a frame, generator, coroutine or traceback."""
    if target is None:
        raise TypeError("expected a frame, generator, coroutine or traceback, not None; try sys._getframe()")
    variables = get_locals(target)
    frame: FrameType | None = target
    if type(target) is not FrameType:
        frame = next(getattr(target, name) for name in _FRAME_ATTRIBUTES if hasattr(target, name))
    if frame is None:
        return {LOCALS: variables, GLOBALS: {}, BUILTINS: {}}
    return {LOCALS: variables, GLOBALS: frame.f_globals, BUILTINS: frame.f_builtins}
