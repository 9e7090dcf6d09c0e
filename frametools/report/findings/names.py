"""Names the objects that stacks wait for. Each gets one name for the whole report, which no other has."""

from __future__ import annotations

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Iterable, Iterator

from frametools.bytecode.expressions import Expression, spell
from frametools.frames.paths import resolve
from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import Frame, Program
from frametools.report.findings.holders import lock_of
from frametools.report.listing import StackView
from frametools.report.wording import label

_MOST_GLOBALS = 2000
_MOST_MEMBERS = 64
_MOST_PARTS = 4000
_FRAMES_SEARCHED = 3
_NO_DATA = ("module", "function", "type")
_LOOPS = [f"-packages{os.sep}{name}{os.sep}" for name in ("gevent", "trio")]


class Namer:
    def __init__(self, program: Program, stacks: Iterable[StackView]) -> None:
        self._program, self._stacks = program, stacks
        self._given: dict[int, str] = {}
        self._taken: set[str] = set()
        self._numbers: Counter[str] = Counter()
        self._globals: dict[tuple[int, int], dict[int, str]] = {}
        self._ambiguous: dict[tuple[Expression, str, str | None], bool] = {}

    def of(self, value: Value, stack: StackView, is_lock: bool = False) -> str:
        """What the program calls an object that `stack` waits for."""
        if value.address not in self._given:
            self._given[value.address] = self._choose(value, stack, is_lock)
        return self._given[value.address]

    def _choose(self, value: Value, stack: StackView, is_lock: bool) -> str:
        shared: list[str] = []
        for name, is_ambiguous in self._spellings(value, stack):
            if not is_ambiguous and (name := label(name)) not in self._taken:
                self._taken.add(name)
                return name
            shared.append(name)
        if not shared:
            return f"the {label(value.cls.name)} at {value.address:#x}"
        if not is_lock:
            return f"{label(shared[0])} at {value.address:#x}"
        # The lock that one thread calls `target` is another's `source`, so a variable's name would mislead.
        kind = label(shared[-1] if "." in shared[-1] else value.cls.name)
        self._numbers[kind] += 1
        return f"{kind} #{self._numbers[kind]} at {value.address:#x}"

    def _spellings(self, value: Value, stack: StackView) -> Iterator[tuple[str, bool]]:
        """Each with whether some frame means another object by it. The best comes first."""
        frames = stack.frames[::-1]
        # An event loop's package is passed over as asyncio is: its `self` says nothing to the reader.
        own = outside_the_standard_library(self._program, stack)
        own = [each for each in own if not any(folder in each.routine.filename for folder in _LOOPS)]
        found: list[tuple[Frame, Expression]] = []
        for frame in own[:_FRAMES_SEARCHED]:
            # A global's name is good, because it means the same in every frame.
            if name := self._among_globals(frame, 0).get(value.address):
                yield from ((name, False), (f"{attempt(frame.module)}.{name}", False))
            for path in _paths_to(value, frame):
                found.append((frame, path))
                yield spell(path), self._is_ambiguous(path, value.cls.key, None)
        if found and (name := self._among_globals(own[0], 2).get(value.address)):
            yield name, False
        for path in self._makers_names.get(value.address, ()) if found else ():
            yield spell(path), self._is_ambiguous(path, value.cls.key, None)
        if not found:
            found = [(each, path) for each in frames[:_FRAMES_SEARCHED] for path in _paths_to(value, each)]
        # A library's `self.lock` would mean nothing to the reader, but `StreamHandler.lock` does.
        for frame, path in found:
            if path.kind == "attribute" and (owner := attempt(resolve, path.args[0], frame)):
                yield f"{owner.cls.name}.{path.value}", self._is_ambiguous(path, value.cls.key, owner.cls.key)

    def _is_ambiguous(self, path: Expression, kind: str, owner_kind: str | None) -> bool:
        """Whether the path leads to several objects of that class, from any owner or that kind of one."""
        if (key := (path, kind, owner_kind)) not in self._ambiguous:
            meanings: set[int] = set()
            for frame in (each for alike in self._frames if path in _paths_in(alike[0]) for each in alike):
                with contextlib.suppress(Unreadable):
                    owner = resolve(path.args[0], frame) if owner_kind else None
                    if (found := resolve(path, frame)) and (not owner or owner.cls.key == owner_kind):
                        meanings |= {each.address for each in (found, lock_of(found)) if each.cls.key == kind}
                if len(meanings) > 1:
                    break
            self._ambiguous[key] = len(meanings) > 1
        return self._ambiguous[key]

    @functools.cached_property
    def _frames(self) -> list[list[Frame]]:
        """All of them, with those that run the same code together."""
        alike: dict[int, list[Frame]] = {}
        for stack in self._stacks:
            for frame in stack.frames:
                alike.setdefault(frame.routine.address, []).append(frame)
        return list(alike.values())

    @functools.cached_property
    def _makers_names(self) -> dict[int, list[Expression]]:
        """By address, the variables of the functions that only one frame is running, such as `main`."""
        names: dict[int, list[Expression]] = {}
        for frame, *others in self._frames:
            if not others and not self._program.is_standard(frame.routine.filename):
                for path in _paths_in(frame):
                    if not path.args and (value := attempt(resolve, path, frame)):
                        names.setdefault(value.address, []).append(path)
        return names

    def _among_globals(self, frame: Frame, depth: int) -> dict[int, str]:
        """By a value's address, the first path to it from a global, of at most so many further steps."""
        if (namespace := attempt(frame.globals)) is None:
            return {}
        if (namespace.address, depth) not in self._globals:
            self._globals[namespace.address, depth] = attempt(_paths_from, namespace, depth) or {}
        return self._globals[namespace.address, depth]


def outside_the_standard_library(program: Program, stack: StackView) -> list[Frame]:
    """Those of the stack's frames, innermost first."""
    return [each for each in reversed(stack.frames) if not program.is_standard(each.routine.filename)]


def _paths_in(frame: Frame) -> list[Expression]:
    return frame.routine.blocks.uses.paths


def _paths_to(value: Value, frame: Frame) -> Iterator[Expression]:
    """The expressions on the frame's current line that give the value, or a condition around it."""
    with contextlib.suppress(Unreadable):
        for path in frame.paths_on_line():
            if (found := resolve(path, frame)) and value.address in (found.address, lock_of(found).address):
                yield path
                return


def _paths_from(namespace: Value, depth: int) -> dict[int, str]:
    level = [(key.plain(), value) for key, value in namespace.entries(_MOST_GLOBALS) if key.cls.key == "str"]
    paths = {value.address: path for path, value in reversed(level)}
    for _ in range(depth):
        owners, level = level, []
        for path, owner in owners:
            if len(level) < _MOST_PARTS and not path.startswith("_") and not owner.is_a(*_NO_DATA):
                level += [(path + step, part) for step, part in attempt(_steps_from, owner) or ()]
        paths = {value.address: path for path, value in reversed(level)} | paths
    return paths


def _steps_from(owner: Value) -> list[tuple[str, Value]]:
    if owner.cls.key in ("list", "tuple"):
        return [(f"[{index}]", each) for index, each in enumerate(owner.items(_MOST_MEMBERS))]
    if owner.is_a("dict"):
        # A key that is no word could be anything, such as a token, and is no part of a name.
        entries = [
            (key.plain(), each) for key, each in owner.entries(_MOST_MEMBERS) if key.is_a("int", "str")
        ]
        return [(f"[{key!r}]", each) for key, each in entries if type(key) is int or key.isalpha()]
    return [] if owner.cls.is_fixed else [(f".{name}", each) for name, each in owner.fields(_MOST_MEMBERS)]
