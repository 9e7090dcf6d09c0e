"""Finds out whether code may release a lock that it didn't take.

Any thread can release a plain lock or a semaphore. Where a program does that, having taken a lock is no
proof of still holding it, nor of being the only one who could let it go.
"""

from __future__ import annotations

from collections.abc import Iterable

from frametools.bytecode.expressions import Expression
from frametools.frames.paths import resolve
from frametools.frames.values import Value
from frametools.frames.views import Frame, Program, Routine, Scope

_DEEPEST_CALL = 3
_MOST_FUNCTIONS = 300


class FunctionScope(Scope):
    """What is known of a function's names while it isn't running: its closure, its globals and `self`."""

    def __init__(self, function: Value, routine: Routine, instance: Value | None) -> None:
        self._function, self._instance = function, instance
        self._first = routine.blocks.lowered.slot_names[:1]

    def variable(self, name: str) -> Value | None:
        if self._instance and name in self._first:
            return self._instance
        return self._function.free_variable(name)

    def global_(self, name: str) -> Value | None:
        return self._function.at("__globals__").lookup(name)


class Releasers:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._known: dict[int, bool] = {}  # By the address of a function.

    def are_in_reach_of(self, frame: Frame) -> bool:
        """Whether the frame defines such code, or names a function that leads to some."""
        return self._are_in_reach(frame.routine, frame, 0)

    def _are_in_reach(self, routine: Routine, scope: Scope, depth: int) -> bool:
        # A module defines all of its functions, which doesn't mean that it uses them.
        if routine.is_function and _any_releases(routine.nested()):
            return True
        paths = routine.blocks.uses.paths if depth < _DEEPEST_CALL else ()
        return any(self._leads_to_one(path, scope, depth) for path in paths)

    def _leads_to_one(self, path: Expression, scope: Scope, depth: int) -> bool:
        function = resolve(path, scope)
        if function is None or not function.is_a("function"):
            return False
        if function.address not in self._known and len(self._known) < _MOST_FUNCTIONS:
            self._known[function.address] = False  # A function may name itself.
            routine = self._program.routine_of(function)
            if not self._program.is_standard(routine.filename):
                owner = resolve(path.args[0], scope) if path.kind == "attribute" else None
                inside = FunctionScope(function, routine, owner)
                found = _any_releases([routine]) or self._are_in_reach(routine, inside, depth + 1)
                self._known[function.address] = found
        return self._known.get(function.address, False)


def _any_releases(routines: Iterable[Routine]) -> bool:
    return any(routine.blocks.uses.released_for_others for routine in routines)
