"""Who has each of a pool's connections. No pool records that, so the stacks' variables have to tell.

A connection is looked for in a variable, in what that contains, and so on for a few steps. That can miss
one, as when it is in a thread-local. So the search also names the *suspects*, who may have one all the same.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from frametools.frames.paths import resolve
from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import GENERATORS, Frame
from frametools.location import SourceLocation
from frametools.report.findings.holders import managers_in
from frametools.report.findings.scene import Scene
from frametools.report.listing import StackView

_DEEPEST = 3
_MOST_PARTS = 200
_MOST_VALUES = 30_000
_LONGEST_WAY = 12
_PACKAGES = ("sqlalchemy", "urllib3", "requests", "httpcore", "httpx")
_CONTAINERS = ("list", "tuple", "set", "frozenset", "collections.deque")
_NO_DATA = ("module", "function", "type")
_OPAQUE = ("_thread._local", "_contextvars.ContextVar", "gevent.local", "sqlalchemy.scoped_session")
# By class, the attributes that lead from what has a connection to the pool, and to the connection.
_LOANS = {
    "sqlalchemy._ConnectionRecord": (["_ConnectionRecord__pool"], []),
    "urllib3.HTTPResponse": (["_pool"], ["_connection"]),
    "httpcore.PoolByteStream": (["_pool"], ["_pool_request", "connection"]),
}
# By a method of a pool's, the way from a variable to the connection while the method runs.
_USES = {
    "HTTPConnectionPool._make_request": ["conn"],
    "ConnectionPool.handle_request": ["pool_request", "connection"],
    "AsyncConnectionPool.handle_async_request": ["pool_request", "connection"],
}
# The ways from a wrapper to what it wraps. Nothing else in those packages is searched, because the rest is
# shared: a client leads to its pool, and so to everyone's connections.
_WRAPPED = {
    "method": ["__self__"],
    "contextlib._GeneratorContextManagerBase": ["gen"],
    "sqlalchemy._ConnectionFairy": ["_connection_record"],
    "sqlalchemy.Connection": ["_dbapi_connection"],
    **dict.fromkeys(["sqlalchemy.Transaction", "sqlalchemy.CursorResult"], ["connection"]),
    "sqlalchemy.Session": ["_transaction"],
    "sqlalchemy.SessionTransaction": ["_connections", "_parent"],
    "sqlalchemy.AsyncConnection": ["sync_connection"],
    "sqlalchemy.AsyncSession": ["sync_session"],
    "requests.Response": ["raw"],
    "httpx.Response": ["stream"],
    **dict.fromkeys(["httpx.BoundSyncStream", "httpx.BoundAsyncStream"], ["_stream"]),
    **dict.fromkeys(["httpx.ResponseStream", "httpx.AsyncResponseStream"], ["_httpcore_stream"]),
}

_Key = tuple[int, int]  # The addresses of a pool and of one of its connections.
_HIDDEN: _Key = 0, 0  # It stands for whatever is in a place that can't be searched.


class Loan(NamedTuple):
    """One stack's way to a connection."""

    distance: int  # It is -1 inside a `with` block on the connection, or a call that is using it.
    stack: StackView
    location: SourceLocation


class Borrowers:
    def __init__(self, scene: Scene, stacks: list[StackView]) -> None:
        """The stacks that most probably have a connection should come first."""
        self._scene, self._room = scene, _MOST_VALUES
        self._reached: dict[tuple[int, int], dict[_Key, int]] = {}  # By address and depth.
        self.loans: dict[int, dict[int, list[Loan]]] = {}  # By pool, and then by connection.
        self.suspects: dict[int, set[int]] = {}  # By pool. Those under 0 may have any pool's.
        self.is_complete = True
        for stack in stacks:
            for frame in frames_of(scene, stack):
                found = attempt(frame.confirmed, partial(self._in_frame, stack, frame))
                self.is_complete &= found is not None and self._room > 0
                if self._room <= 0:
                    return
                for (pool, connection), loan in found or ():
                    self.loans.setdefault(pool, {}).setdefault(connection, []).append(loan)

    def _in_frame(self, stack: StackView, frame: Frame) -> list[tuple[_Key, Loan]]:
        scene, routine = self._scene, frame.routine
        is_own = not scene.sources.is_library(routine.filename)
        depth, where = _DEEPEST if is_own else 0, (scene.programs_frame(stack) or frame).location
        found: list[tuple[_Key, Loan]] = []
        if connection := in_use_by(frame):
            found.append(((frame.needed("self").address, connection.address), Loan(-1, stack, where)))
        for block in frame.withs():
            if manager := frame.manager(block):
                loan = Loan(-1, stack, block.location if is_own else where)
                found += [(key, loan) for key in self._reach(manager, 0)]
        named = [
            each
            for path in routine.blocks.uses.paths
            if is_own and not path.args
            if (each := resolve(path, frame))
        ]
        # A module has every global as a variable, which doesn't mean that it uses them.
        for value in (
            [*self._variables(frame), *managers_in(scene.program, frame)] if routine.is_function else named
        ):
            reached = self._reach(value, depth).items()
            found += [
                (key, Loan(distance, stack, frame.location if is_own else where)) for key, distance in reached
            ]
        held = {key for key, _ in found} - {_HIDDEN}
        for value in named:
            for pool, _ in self._reach(value, depth).keys() - held:
                self.suspects.setdefault(pool, set()).add(stack.id)
        return found

    def _variables(self, frame: Frame) -> Iterator[Value]:
        yield from filter(None, map(frame.variable, frame.names()))
        iterators = (frame.entry(loop.entries.start) for loop in frame.loops())
        yield from (each for each in iterators if isinstance(each, Value))

    def _reach(self, value: Value, depth: int, way: int = 0) -> dict[_Key, int]:
        """The connections that the value leads to, each with how many steps away it is."""
        if (key := (value.address, depth)) not in self._reached:
            found = self._reached.setdefault(key, {})  # It is stored first, as a value may lead to itself.
            self._room -= 1
            with contextlib.suppress(Unreadable):
                found |= dict.fromkeys(_loan_in(value), 0)
                parts, cost = self._parts(value, depth) if self._room > 0 and way < _LONGEST_WAY else ([], 0)
                for part in parts:
                    for loan, distance in self._reach(part, depth - cost, way + 1).items():
                        found[loan] = min(distance + cost, found.get(loan, _DEEPEST))
        return self._reached[key]

    def _parts(self, value: Value, depth: int) -> tuple[list[Value], int]:
        """With how many steps it counts as to go to one. Unwrapping is free."""
        if names := value.cls.choose(_WRAPPED):
            parts = [part for name in names if (part := value.get(name))]
            # A session has a tuple for each engine, which starts with the connection.
            entries = [each for part in parts if part.is_a("dict") for _, each in part.entries(_MOST_PARTS)]
            return [*parts, *(first for each in entries for first in each.items(1))], 0
        if value.is_a(*GENERATORS):
            frame = self._scene.program.frame_of(value)
            return [*self._variables(frame)] if frame else [], 0
        if not depth or value.is_a(*_NO_DATA) or value.cls.key.partition(".")[0] in _PACKAGES:
            return [], 0
        if value.is_a(*_CONTAINERS):
            return value.surviving_items(_MOST_PARTS), 1
        entries_or_fields = (
            value.entries(_MOST_PARTS)
            if value.is_a("dict")
            else []
            if value.cls.is_fixed
            else value.fields(_MOST_PARTS)
        )
        return [part for _, part in entries_or_fields], 1


def in_use_by(frame: Frame) -> Value | None:
    """The connection that a pool's own method has been given."""
    way = _USES.get(frame.routine.name)
    return start.get(*way[1:]) if way and (start := frame.variable(way[0])) else None


def _loan_in(value: Value) -> list[_Key]:
    if value.is_a(*_OPAQUE):
        return [_HIDDEN]
    if (ways := value.cls.choose(_LOANS)) is None or ((closed := value.get("_closed")) and closed.plain()):
        return []
    pool, connection = value.get(*ways[0]), value.get(*ways[1])
    return [(pool.address, connection.address)] if pool and connection else []


def frames_of(scene: Scene, stack: StackView) -> list[Frame]:
    """SQLAlchemy's asyncio engine does a task's work in a greenlet, whose frames count as the task's."""
    greenlet = greenlet_of(scene, stack)
    return stack.frames + greenlet.frames if greenlet else stack.frames


def greenlet_of(scene: Scene, stack: StackView) -> StackView | None:
    for frame in stack.frames:
        if frame.routine.name == "greenlet_spawn" and (context := attempt(frame.variable, "context")):
            return scene.stacks.get(context.address)
    return None
