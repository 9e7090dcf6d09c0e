"""Who holds a lock. A plain lock doesn't know, so the frames have to tell."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from frametools.bytecode.origins import Origin
from frametools.frames.paths import resolve
from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import Frame, Program
from frametools.location import SourceLocation
from frametools.report.listing import StackView

_DEEPEST = 6
_MOST_CALLBACKS = 1000
_CONDITIONS = ("threading.Condition", "asyncio.Condition")
_WAITS = {("threading", "Condition.wait"), ("asyncio.locks", "Condition.wait")}


class Claim(NamedTuple):
    """Evidence that a stack holds a lock."""

    stack: StackView
    frame: Frame
    location: SourceLocation
    is_block: bool  # It is a `with` block, and not just a call of `acquire`.


class _Self:
    """The scope of a method that has returned, of which only `self` is known."""

    def __init__(self, name: str, instance: Value) -> None:
        self._name, self._instance = name, instance

    def variable(self, name: str) -> Value | None:
        return self._instance if name == self._name else None

    def global_(self, name: str) -> Value | None:
        return None


def lock_of(manager: Value) -> Value:
    """A condition stands for the lock inside it."""
    return manager.at("_lock") if manager.is_a(*_CONDITIONS) else manager


def managers_in(program: Program, frame: Frame) -> Iterator[Value]:
    """Those of the frame's `with` blocks, and those that they have entered in turn."""
    return (manager for manager, _, _ in _Search(program).held_by(frame, 0))


class Holders:
    def __init__(self, program: Program, stacks: Iterable[StackView]) -> None:
        self._claims: dict[int, list[Claim]] = {}
        self._ids: dict[int, frozenset[int]] = {}
        search = _Search(program)
        for stack in stacks:
            claims: dict[int, list[Claim]] = {}
            for frame in stack.frames:
                changes = attempt(frame.confirmed, partial(search.changes_in, frame))
                held, released = changes or ([], set())
                for address in released:
                    claims.pop(address, None)
                for address, location, is_block in held:
                    claims.setdefault(address, []).append(Claim(stack, frame, location, is_block))
            for address, each in claims.items():
                self._claims.setdefault(address, []).extend(each)
        self._passed_on = search.passed_on

    def claims(self, lock: Value) -> list[Claim]:
        """There are none on a lock that one stack takes and another is to release, as that is a signal."""
        return [] if lock.address in self._passed_on else self._claims.get(lock.address, [])

    def ids(self, lock: Value) -> frozenset[int]:
        """Those of the stacks that claim the lock.

        Thousands of waiters may ask, and they all share one set.
        """
        if lock.address not in self._ids:
            self._ids[lock.address] = frozenset(claim.stack.id for claim in self.claims(lock))
        return self._ids[lock.address]

    def holder(self, lock: Value) -> Claim | None:
        """The one claim that can be believed.

        A `with` block outranks a call, whose release may have been missed.
        """
        claims = self.claims(lock)
        claims = [claim for claim in claims if claim.is_block] or claims
        return claims[0] if len({claim.stack.id for claim in claims}) == 1 else None


class _Search:
    def __init__(self, program: Program) -> None:
        self._program, self._is_standard = program, program.is_standard
        self.passed_on: set[int] = set()

    def changes_in(self, frame: Frame) -> tuple[list[tuple[int, SourceLocation, bool]], set[int]]:
        """The locks that the frame holds, and those that it has let go of for the time being."""
        expressions = frame.routine.blocks.expressions
        is_standard = self._is_standard(frame.routine.filename)
        released = self._locks(expressions.holding(frame.offset).released, frame)
        if frame.routine.name == "Condition.wait" and (frame.module(), frame.routine.name) in _WAITS:
            return [], {lock_of(frame.needed("self")).address}
        if not is_standard:
            self.passed_on |= self._locks(expressions.released_for_others, frame)
        held = [(lock_of(each).address, where, is_block) for each, where, is_block in self.held_by(frame, 0)]
        return [each for each in held if each[0] not in released], released

    def held_by(self, frame: Frame, depth: int) -> Iterator[tuple[Value, SourceLocation, bool]]:
        for block in frame.withs():
            with contextlib.suppress(Unreadable):
                if manager := frame.manager(block):
                    yield from (
                        (each, block.location, is_block) for each, is_block in self._entered(manager, depth)
                    )
        for loop in frame.loops():  # A generator keeps what it holds while the loop's body runs.
            with contextlib.suppress(Unreadable):
                if isinstance(iterator := frame.entry(loop.entries.start), Value):
                    yield from (
                        (each, loop.location, is_block)
                        for each, is_block in self._in_generator(iterator, depth)
                    )
        blocks = frame.routine.blocks
        taken = blocks.expressions.holding(frame.offset).taken
        if taken and not any(self._may_release(callee, frame) for callee in blocks.expressions.callees):
            for path, offset in taken.items():
                if lock := resolve(path, frame):
                    yield lock, blocks.at(offset).location, False

    def _entered(self, manager: Value, depth: int) -> Iterator[tuple[Value, bool]]:
        yield manager, True
        if depth == _DEEPEST or manager.cls.is_fixed:
            return
        if manager.is_a("contextlib._GeneratorContextManagerBase"):
            yield from self._in_generator(manager.at("gen"), depth)
        elif manager.is_a("contextlib._BaseExitStack"):
            for callback in manager.at("_exit_callbacks").items(_MOST_CALLBACKS):
                if entered := callback.items(1, 1)[0].get("__self__"):
                    yield from self._entered(entered, depth + 1)
        elif (
            enter := manager.cls.inherited("__enter__") or manager.cls.inherited("__aenter__")
        ) and enter.is_a("function"):
            blocks = self._program.routine_of(enter).blocks
            scope = _Self("".join(blocks.lowered.slot_names[:1]), manager)
            locks = (resolve(path, scope) for path in blocks.expressions.taken_by_return())
            yield from ((lock, False) for lock in locks if lock)

    def _in_generator(self, generator: Value, depth: int) -> Iterator[tuple[Value, bool]]:
        is_generator = depth < _DEEPEST and generator.is_a("generator", "async_generator")
        if is_generator and (frame := self._program.frame_of(generator)):
            yield from ((lock, is_block) for lock, _, is_block in self.held_by(frame, depth + 1))

    def _may_release(self, callee: Origin, frame: Frame) -> bool:
        """Whether the frame calls a helper that releases a lock which the helper didn't take."""
        function = resolve(callee, frame)
        if function is None or not function.is_a("function"):
            return False
        routine = self._program.routine_of(function)
        is_standard = self._is_standard(routine.filename)
        return not is_standard and bool(routine.blocks.expressions.released_for_others)

    def _locks(self, paths: Iterable[Origin], frame: Frame) -> set[int]:
        return {lock_of(found).address for path in paths if (found := resolve(path, frame))}
