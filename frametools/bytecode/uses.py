"""The names and attributes that a code object uses, and the locks that it takes by calling `acquire`."""

from __future__ import annotations

import functools
from typing import NamedTuple

from frametools.bytecode.expressions import Expression, is_path, mentions, stored_name, values_on_top
from frametools.bytecode.lowering import Instruction, Lowered
from frametools.bytecode.operations import Op

_TRUE = Expression("const", True)
_USES_OF_A_FLAG = ("pop", "return", "convert", "unary", "jump_if", "copy")


class Holding(NamedTuple):
    """The locks that the code has taken on every way to an instruction, and those it may have let go of."""

    taken: dict[Expression, int]  # With the offset of the call that took each.
    released: frozenset[Expression]


_NOTHING = Holding({}, frozenset())


def _on_both_ways(known: Holding, arrived: Holding) -> Holding:
    taken = {path: at for path, at in known.taken.items() if path in arrived.taken}
    return Holding(taken, known.released | arrived.released)


def _lock_acquired_by(call: Expression) -> Expression | None:
    callee: Expression | None = call.value
    if callee and is_path(callee) and callee.kind == "attribute" and callee.value == "acquire":
        return callee.args[0]
    return None


def _always_succeeds(call: Expression) -> bool:
    """The keywords matter too, because the 1 in `acquire(timeout=1)` equals True."""
    return call.args in ((), (_TRUE,)) and call.keywords in ((), ("blocking",))


def _without_wait_for(call: Expression) -> Expression:
    """`await wait_for(lock.acquire(), 5)` goes on only if `await lock.acquire()` would have."""
    callee, first = call.value, call.args[0] if call.args else None
    return first if callee and callee.value == "wait_for" and first and first.kind == "call" else call


class Uses:
    """A *path* is a variable, followed by any attributes and subscripts, as in `self.locks[index]`."""

    def __init__(self, lowered: Lowered) -> None:
        self._lowered = lowered
        self._paths: dict[int, list[Expression]] = {}  # By line.
        # By the edge after which a lock is held: the lock, and the offset of the call.
        self._takes: dict[tuple[int, int], tuple[Expression, int]] = {}
        self._releases: dict[int, Expression] = {}
        self._enters: dict[int, Expression] = {}
        acquired, before = set(), None
        for instruction, op, top in values_on_top(lowered):
            if op.name in ("enter_with", "load_special") and before and is_path(before):
                self._enters[instruction.offset] = before
            before = top
            if top and is_path(top) and (op.name.startswith("load_") or op.name == "binary"):
                self._paths.setdefault(instruction.position[0] or 0, []).append(top)
                if top.kind == "attribute" and top.value == "release" and top.args[0]:
                    self._releases[instruction.offset] = top.args[0]
            elif top and op.name == "call" and top.kind == "call":
                call = _without_wait_for(top)
                if not (lock := _lock_acquired_by(call)):
                    continue
                acquired.add(lock)
                if edge := self._edge_after_success(instruction, is_sure=_always_succeeds(call)):
                    self._takes[edge] = lock, instruction.offset
        self.released = set(self._releases.values())
        # The code releases these for someone else, so whoever took them needn't be holding them.
        self.released_for_others = self.released - acquired

    @functools.cached_property
    def paths(self) -> list[Expression]:
        return list(dict.fromkeys(path for line in self._paths.values() for path in line))

    def paths_on(self, lines: range) -> list[Expression]:
        """A longer path comes after the shorter ones that it starts with."""
        return list(dict.fromkeys(path for line in lines for path in self._paths.get(line, ())))

    def holding(self, offset: int) -> Holding:
        if not (self._takes or self._releases):
            return _NOTHING
        return self._holdings.get(self._lowered.at(offset).offset, _NOTHING)

    def taken_by_return(self) -> list[Expression]:
        """The locks that the code holds whenever it returns, as an `__enter__` method may."""
        instructions = self._lowered.instructions.values()
        held = [self.holding(each.offset).taken for each in instructions if Op("return") in each.ops]
        return [path for path in held[0] if all(path in each for each in held)] if held else []

    def _edge_after_success(self, call: Instruction, is_sure: bool) -> tuple[int, int] | None:
        """A call with a timeout has taken the lock only on the branch where its result is true."""
        instructions, truth = self._lowered.instructions, True
        after = instructions.get(call.end)
        if after and after.opcode == "GET_AWAITABLE":
            return self._edge_after_await(after) if is_sure else None
        if is_sure:
            return (call.offset, call.end) if after and self._uses_a_flag(after) else None
        while after and after.ops in ((("convert", bool),), (("unary", "not"),)):
            if after.ops[0].name == "unary":
                truth = not truth
            after = instructions.get(after.end)
        if after and after.target is not None and [op.name for op in after.ops] == ["jump_if"]:
            return after.offset, after.target if after.ops[0].arg == truth else after.end
        return None

    def _edge_after_await(self, start: Instruction) -> tuple[int, int] | None:
        instructions = self._lowered.instructions
        send: Instruction | None = start
        while send and send.opcode != "SEND":
            send = instructions.get(send.end)
        if not (send and send.target and (end := instructions.get(send.target))):
            return None
        # From 3.12 an `await` has two ways out, which meet at this instruction.
        return (end.offset, end.end) if end.opcode == "END_SEND" else (send.offset, end.offset)

    def _uses_a_flag(self, instruction: Instruction) -> bool:
        """An `acquire()` that is passed on, or stored in a coroutine, may be asyncio's and yet to run."""
        if not instruction.ops:
            return False
        if stored_name(self._lowered, instruction.ops[0]):
            return all(each.opcode != "GET_AWAITABLE" for each in self._lowered.instructions.values())
        return instruction.ops[0].name in _USES_OF_A_FLAG

    @functools.cached_property
    def _holdings(self) -> dict[int, Holding]:
        return self._lowered.propagate(0, _NOTHING, self._edges, _on_both_ways)

    def _edges(self, instruction: Instruction, before: Holding) -> list[tuple[int, Holding]]:
        edges = [(target, self._after(instruction, target, before)) for target in instruction.successors]
        if instruction.handler:
            edges.append((instruction.handler.target, before))
        return [(target, state) for target, state in edges if target in self._lowered.instructions]

    def _after(self, instruction: Instruction, target: int, before: Holding) -> Holding:
        taken, released = before
        for name in filter(None, (stored_name(self._lowered, op) for op in instruction.ops)):
            taken = {path: at for path, at in taken.items() if not mentions(path, name)}
        if path := self._releases.get(instruction.offset):
            taken, released = {each: at for each, at in taken.items() if each != path}, released | {path}
        if path := self._enters.get(instruction.offset):
            released -= {path}
        if take := self._takes.get((instruction.offset, target)):
            lock, call = take
            taken, released = taken | {lock: call}, released - {lock}
        return Holding(taken, released)
