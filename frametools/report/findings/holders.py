"""Who holds a lock. A plain lock doesn't know, so the frames have to tell."""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from frametools.bytecode.expressions import Expression
from frametools.frames.paths import resolve
from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import Frame, Program
from frametools.location import SourceLocation
from frametools.report.findings.releasers import FunctionScope, Releasers
from frametools.report.listing import StackView

_DEEPEST = 6
_MOST_CALLBACKS = 1000
_CONDITIONS = ("threading.Condition", "asyncio.Condition", "trio.Condition")


class Evidence(enum.Enum):
    BLOCK = enum.auto()  # The frame is inside a `with` block on the lock.
    PAIRED_CALL = enum.auto()  # It has called `acquire`, and has a `release` to go with that.
    LONE_CALL = enum.auto()  # It has called `acquire`, and leaves the release to other code.


class Claim(NamedTuple):
    """A reason to believe that a stack holds a lock."""

    stack: StackView
    frame: Frame
    location: SourceLocation
    evidence: Evidence


# By address: the locks that a frame holds, and those that it has let go of for the time being.
_Changes = tuple[list[tuple[int, Claim]], set[int]]


class _HeldManager(NamedTuple):
    manager: Value
    evidence: Evidence


def lock_of(manager: Value) -> Value:
    """A condition stands for the lock inside it."""
    return manager.at("_lock") if manager.is_a(*_CONDITIONS) else manager


def managers_in(program: Program, frame: Frame) -> Iterator[Value]:
    """The managers of the frame's `with` blocks, and those that they have entered in turn."""
    return (held.manager for held, _ in _Search(program, Releasers(program)).held_by(frame, 0))


class Holders:
    def __init__(self, program: Program, stacks: list[StackView]) -> None:
        self._program, self._stacks, self._releasers = program, stacks, Releasers(program)
        self._all_claims: dict[int, list[Claim]] = {}  # This and the next two are by the lock's address.
        self._believed: dict[int, list[Claim]] = {}
        self._ids: dict[int, frozenset[int]] = {}
        self._signals: set[int] = set()  # The locks that one stack takes and another is to release.
        frames = ((stack, frame) for stack in stacks for frame in stack.frames if _may_matter(frame))
        for _, changes in groupby(
            program.each_confirmed(self._changes_in, frames), lambda each: each[0][0].id
        ):
            for address, claims in _sum_of(each for _, each in changes if each).items():
                self._all_claims.setdefault(address, []).extend(claims)

    def claims(self, lock: Value) -> list[Claim]:
        """The claims on the lock that can be believed. Thousands of waiters may ask, and share one list."""
        if lock.address not in self._believed:
            claims = [] if lock.address in self._signals else self._all_claims.get(lock.address, [])
            self._believed[lock.address] = [
                claim
                for claim in claims
                if claim.evidence is not Evidence.LONE_CALL or not self.may_release_for_others
            ]
        return self._believed[lock.address]

    def ids(self, lock: Value) -> frozenset[int]:
        """The ids of the stacks that claim the lock."""
        if lock.address not in self._ids:
            self._ids[lock.address] = frozenset(claim.stack.id for claim in self.claims(lock))
        return self._ids[lock.address]

    def holder(self, lock: Value) -> Claim | None:
        """The only stack's claim. A `with` block outranks a call, whose release may have been missed."""
        claims = self.claims(lock)
        claims = [claim for claim in claims if claim.evidence is Evidence.BLOCK] or claims
        return claims[0] if len({claim.stack.id for claim in claims}) == 1 else None

    @functools.cached_property
    def may_release_for_others(self) -> bool:
        """Whether running code may come to release a lock that it didn't take, and we can't tell which."""

        def may(frame: Frame) -> bool:
            own = frame.routine.blocks.uses.released_for_others
            return not all(resolve(path, frame) for path in own) or self._releasers.are_in_reach_of(frame)

        frames = {frame.routine.address: frame for stack in self._stacks for frame in stack.frames}
        return any(
            attempt(frame.confirmed, functools.partial(may, frame))
            for frame in frames.values()
            if not self._program.is_standard(frame.routine.filename)
        )

    def _changes_in(self, place: tuple[StackView, Frame]) -> _Changes:
        return place[1].confirmed(lambda: self._search(*place))

    def _search(self, stack: StackView, frame: Frame) -> _Changes:
        if not self._program.is_standard(frame.routine.filename):
            self._signals |= _addresses(frame.routine.blocks.uses.released_for_others, frame)
        elif frame.routine.name == "Condition.wait":
            return [], {lock_of(frame.needed("self")).address}
        search = _Search(self._program, self._releasers)
        taken = [
            (lock_of(held.manager).address, Claim(stack, frame, location, held.evidence))
            for held, location in search.held_by(frame, 0)
        ]
        return taken, search.released


def _may_matter(frame: Frame) -> bool:
    uses = frame.routine.blocks.uses
    has_calls = uses.released_for_others or any(uses.holding(frame.offset))
    return bool(frame.withs() or frame.loops() or has_calls or frame.routine.name == "Condition.wait")


def _sum_of(changes: Iterable[_Changes]) -> dict[int, list[Claim]]:
    """By address, the locks that a stack holds, from what its frames have done in turn."""
    claims: dict[int, list[Claim]] = {}
    for taken, released in changes:
        for address in released:
            claims.pop(address, None)
        for address, claim in taken:
            if address not in released:
                claims.setdefault(address, []).append(claim)
    return claims


class _Search:
    """Looks through a frame, and through the managers and generators that it is inside of."""

    def __init__(self, program: Program, releasers: Releasers) -> None:
        self._program, self._releasers = program, releasers
        self.released: set[int] = set()  # The addresses of the locks that any of those has let go of.

    def held_by(self, frame: Frame, depth: int) -> Iterator[tuple[_HeldManager, SourceLocation]]:
        for block in frame.withs():
            with contextlib.suppress(Unreadable):
                if manager := frame.manager(block):
                    yield from ((held, block.location) for held in self._entered(manager, depth))
        for loop in frame.loops():  # A generator keeps what it holds while the loop's body runs.
            with contextlib.suppress(Unreadable):
                if isinstance(iterator := frame.entry(loop.entries.start), Value):
                    yield from ((held, loop.location) for held in self._in_generator(iterator, depth))
        yield from self._acquired_by(frame)

    def _acquired_by(self, frame: Frame) -> Iterator[tuple[_HeldManager, SourceLocation]]:
        blocks = frame.routine.blocks
        taken, released = blocks.uses.holding(frame.offset)
        self.released |= _addresses(released, frame)
        if not taken or self._releasers.are_in_reach_of(frame):  # A helper may have released it since.
            return
        for path, offset in taken.items():
            if lock := resolve(path, frame):
                evidence = Evidence.PAIRED_CALL if path in blocks.uses.released else Evidence.LONE_CALL
                yield _HeldManager(lock, evidence), blocks.at(offset).location

    def _entered(self, manager: Value, depth: int) -> Iterator[_HeldManager]:
        yield _HeldManager(manager, Evidence.BLOCK)
        if depth == _DEEPEST or manager.cls.is_fixed:
            return
        if manager.is_a("contextlib._GeneratorContextManagerBase"):
            yield from self._in_generator(manager.at("gen"), depth)
        elif manager.is_a("contextlib._BaseExitStack"):
            for callback in manager.at("_exit_callbacks").items(_MOST_CALLBACKS):
                if entered := callback.items(1, 1)[0].get("__self__"):
                    yield from self._entered(entered, depth + 1)
        else:
            yield from self._acquired_on_entering(manager)

    def _acquired_on_entering(self, manager: Value) -> Iterator[_HeldManager]:
        enter = manager.cls.inherited("__enter__") or manager.cls.inherited("__aenter__")
        if enter and enter.is_a("function"):
            routine = self._program.routine_of(enter)
            for path in routine.blocks.uses.taken_by_return():
                lock = resolve(path, FunctionScope(enter, routine, manager))
                if lock and lock.address != manager.address:  # The manager itself has been counted.
                    yield _HeldManager(lock, Evidence.PAIRED_CALL)

    def _in_generator(self, generator: Value, depth: int) -> Iterator[_HeldManager]:
        is_generator = depth < _DEEPEST and generator.is_a("generator", "async_generator")
        if is_generator and (frame := self._program.frame_of(generator)):
            yield from (held for held, _ in self.held_by(frame, depth + 1))


def _addresses(locks: Iterable[Expression], frame: Frame) -> set[int]:
    return {lock_of(found).address for path in locks if (found := resolve(path, frame))}
