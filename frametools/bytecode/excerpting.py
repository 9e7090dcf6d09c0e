"""Writes the pieces of an excerpt: its opening, the copies of instructions, its counters and its exits."""

from __future__ import annotations

import dis
import enum
import inspect
from collections.abc import Hashable
from types import CodeType, MethodType
from typing import Any, NamedTuple

from frametools.bytecode.assembly import Assembler
from frametools.bytecode.code import slot_names
from frametools.bytecode.dialect import HOST
from frametools.bytecode.flow import Content, FrameShape, stack_shapes
from frametools.bytecode.gaps import gap_at
from frametools.bytecode.lowering import Instruction, lower
from frametools.bytecode.operations import stack_effect
from frametools.bytecode.transfers import EMPTY, MAKE_TRANSFER, WITHOUT_A_PAUSE, by_subscript

_SLOT_OPCODES = frozenset(dis.opname[op] for op in (*dis.hasfree, *dis.haslocal))
_CHECKED_LOAD = "LOAD_FAST_CHECK" if "LOAD_FAST_CHECK" in dis.opmap else "LOAD_FAST"
_PLAIN_LOAD = "LOAD_CLOSURE" if dis.opmap["LOAD_CLOSURE"] < 256 else "LOAD_FAST"  # takes any kind of slot
_JUMP_IF_TRUE = "POP_JUMP_IF_TRUE" if "POP_JUMP_IF_TRUE" in dis.opmap else "POP_JUMP_FORWARD_IF_TRUE"
_ADD, _SUBTRACT = 0, 10  # arguments of BINARY_OP


class Opening(enum.Enum):
    """What an excerpt does once it has restored its state."""

    GO_ON = enum.auto()
    REDO = enum.auto()  # The same, but no handler may run first, as the first instruction is under way.
    THROW = enum.auto()  # The state has one more entry at its end: an exception, which is raised.
    # The same for one that the first instruction has raised already, and so has its `__context__`.
    PASS_ON = enum.auto()
    # The previous instruction's call is still running. The top of the stack is a function that finishes it.
    FINISH_CALL = enum.auto()


class Countdown(list[int]):
    """Its one item is how often an excerpt may pass its loops' counters. It is read at each start."""

    __hash__ = object.__hash__  # type: ignore[assignment]  # It is a constant of the code, which is hashed.
    __slots__ = ("started",)

    def __init__(self, count: int) -> None:
        self.append(count)
        self.started = 0  # when an excerpt last read it, for whoever times them


def loads_a_method(instruction: Instruction) -> bool:
    name, arg = instruction.raw[-1]
    has_flag = name == "LOAD_SUPER_ATTR" or (name == "LOAD_ATTR" and HOST.method_flag_in_load_attr)
    return name == "LOAD_METHOD" or (has_flag and bool(arg & 1))


def _finished_generator() -> Any:
    generator = (each for each in range(0))
    generator.close()
    return generator


_THROW = by_subscript(_finished_generator().throw)  # `raise` would give an exception another context.


class Original(NamedTuple):
    """The label of the copy of an instruction."""

    offset: int
    number: int


def _bind(*parts: Any) -> object:
    """Joins what LOAD_SPECIAL leaves: self and a function, or just a bound method."""
    return MethodType(parts[1], parts[0]) if len(parts) == 2 else parts[0]


class ExcerptAssembler(Assembler):
    """With an `adapter`, each call is of `adapter[callee]` in place of the callee."""

    def __init__(self, code: CodeType, countdown: Countdown | None, adapter: object = None) -> None:
        super().__init__(code)
        self._code, self._countdown, self._adapter = code, countdown, adapter
        # The state arrives in slot 0, so there has to be a plain variable. Those that we add move cells up.
        self.varnames = code.co_varnames or (".state",)
        if countdown is not None:
            self.varnames += (".countdown",)

    def _moved(self, slot: int) -> int:
        own = len(self._code.co_varnames)
        return slot if slot < own else slot + len(self.varnames) - own

    def restore(self, start: Instruction, shape: FrameShape, opening: Opening) -> None:
        """Writes code that unpacks the state into the slots and the stack.

        That code comes before RESUME, so that no debugger or signal handler meets a half-restored frame.
        """
        code, names = self._code, slot_names(self._code)
        first_free = len(names) - len(code.co_freevars)
        bound = [slot for slot, held in enumerate(shape.slots) if held is Content.VALUE]
        running = lower(code).at(start.offset - 2) if opening is Opening.FINISH_CALL else start
        if running.position[0]:
            self.position = running.position
        if code.co_freevars:
            self.emit("COPY_FREE_VARS", len(code.co_freevars))
        if code.co_flags & inspect.CO_GENERATOR:
            self.emit("RETURN_GENERATOR")
            self.emit("POP_TOP")
        if self._countdown is not None:
            self.load(self._countdown)
            self.load(0)
            self._subscript()
            self.emit("STORE_FAST", len(self.varnames) - 1)
        size = len(bound)
        entries = (
            (*shape.stack, Content.VALUE) if opening in (Opening.THROW, Opening.PASS_ON) else shape.stack
        )
        for held in entries:
            if held is Content.NULL:
                self.emit("PUSH_NULL")
                continue
            self.emit("LOAD_FAST", 0)
            self.load(size)
            self._subscript()
            size += 1
            if held is Content.HANDLING:  # The exception becomes current, and what was current is kept here.
                self.emit("PUSH_EXC_INFO")
                self.emit("POP_TOP")
        self.emit("LOAD_FAST", 0)
        self.emit("DELETE_FAST", 0)
        self.emit("UNPACK_SEQUENCE", size)
        own = [slot for slot in bound if slot < first_free]
        for slot in own:
            if names[slot] in code.co_cellvars:  # f_locals unwraps a cell only after its MAKE_CELL
                self.emit("MAKE_CELL", self._moved(slot))
            self.emit("STORE_FAST", self._moved(slot))
        for _ in range(size - len(own)):
            self.emit("POP_TOP")
        if running.handler is not None and running.handler.depth <= len(shape.stack):
            self.catch = running.handler
        # A signal must wait for the innermost frame, and must not take the place of what is thrown.
        may_pause = opening is Opening.GO_ON and not gap_at(code, start.offset)
        self.emit("RESUME", 0 if may_pause else WITHOUT_A_PAUSE)
        if opening is Opening.THROW:
            self.emit("RAISE_VARARGS", 1)
        elif opening is Opening.PASS_ON:
            self._pass_through(_THROW)
            self.emit("POP_TOP")
        elif opening is Opening.FINISH_CALL:
            self.add_null()
            self.call(0)

    def add_null(self) -> None:
        """Makes the top of the stack a callee."""
        self.emit("PUSH_NULL")
        if HOST.null_below_callee:
            self.emit("SWAP", 2)

    def _pass_through(self, table: object) -> None:
        """Replaces the top of the stack by `table[top]`."""
        self.load(table)
        self.emit("SWAP", 2)
        self._subscript()

    def _adapt_callee(self, instruction: Instruction) -> None:
        taken, _ = stack_effect(instruction.ops[0])
        is_lower_null = stack_shapes(self._code)[instruction.offset][-taken] is Content.NULL
        depth = taken - 1 if is_lower_null else taken
        if depth > 1:
            self.emit("SWAP", depth)
        self._pass_through(self._adapter)
        if depth > 1:
            self.emit("SWAP", depth)

    def _subscript(self) -> None:
        if "BINARY_SUBSCR" in dis.opmap:
            self.emit("BINARY_SUBSCR")
        else:
            self.emit("BINARY_OP", HOST.opcodes.binary_operators.index("[]"))

    def copy(self, instruction: Instruction, target: Hashable | None, may_be_handed_over: bool) -> None:
        """Copies an instruction. If it jumps, it does so to the label `target`.

        Some opcodes push either a value or NULL, depending on run-time data. A state's shape has to be known
        in advance, so those are replaced by forms that always push the same kind, as the lowering assumes.
        That slows a method call down, so it is done only if an exit may find the method on the stack.
        """
        self.position, self.catch = instruction.position, instruction.handler
        self.label(Original(instruction.offset, len(self._units)))
        name, arg = instruction.raw[-1]
        if self._adapter is not None and instruction.ops and instruction.ops[0].name == "call":
            self._adapt_callee(instruction)
        is_bound = may_be_handed_over or name == "LOAD_SUPER_ATTR" or self._adapter is not None
        if loads_a_method(instruction) and is_bound:
            if name == "LOAD_METHOD":
                self.emit("LOAD_ATTR", arg)
            else:
                self.emit(name, arg & ~1)
            self.add_null()
        elif name == "LOAD_SPECIAL":  # function self_or_NULL -> _bind self_or_NULL function -> bound NULL
            self.emit(name, arg)
            self.load(_bind)
            self.emit("SWAP", 3)
            self.call(1)
            self.emit("PUSH_NULL")
        elif name == "GET_ITER" and HOST.iterator_width == 2:
            self.apply(iter)
            self.emit("PUSH_NULL")
        elif name == "COPY_FREE_VARS" or (name == "RESUME" and not self._follows_a_yield(instruction)):
            self.emit("NOP")
        else:
            for part, part_arg in instruction.raw:
                # An opcode such as LOAD_FAST_LOAD_FAST packs two plain variables, which never move.
                has_slot = part in _SLOT_OPCODES and part.count("FAST") < 2
                self.emit(part, self._moved(part_arg) if has_slot else part_arg, target)

    def _follows_a_yield(self, instruction: Instruction) -> bool:
        return lower(self._code).at(instruction.offset - 2).opcode == "YIELD_VALUE"

    def count(self, otherwise: Hashable) -> None:
        """Counts down, and jumps to that label unless the count has run out."""
        slot = len(self.varnames) - 1
        self.emit("LOAD_FAST", slot)
        self.load(1)
        self.emit("BINARY_OP", _SUBTRACT)
        self.emit("COPY", 1)
        self.emit("STORE_FAST", slot)
        if "TO_BOOL" in dis.opmap:
            self.emit("TO_BOOL")
        self.emit(_JUMP_IF_TRUE, jump=otherwise)
        if "NOT_TAKEN" in dis.opmap:
            self.emit("NOT_TAKEN")

    def leave(self, instruction: Instruction, shape: FrameShape, number: int, unbinds: bool = False) -> None:
        """Writes code that packs the state and returns it in a `Transfer`.

        That code makes no call. A signal handler may raise after a call, and the function's own exception
        handlers no longer cover this point. Unless it `unbinds` the variables, a traceback that has been
        saved keeps their present values alive.
        """
        self.catch = None
        if instruction.position[0]:
            self.position = instruction.position
        count = 0
        for slot, held in enumerate(shape.slots):
            if held is Content.VALUE:
                self.emit(_PLAIN_LOAD, self._moved(slot))
            elif held is Content.EITHER:
                self._load_or_empty(self._moved(slot), len(shape.stack) + count)
            if held is not Content.NULL:
                count += 1
        self.emit("BUILD_TUPLE", count)
        self.load(())
        for held in reversed(shape.stack):
            self.emit("SWAP", 3)  # entry slots packed -> packed slots entry
            if held is Content.NULL:
                self.emit("STORE_FAST", 0)  # POP_TOP may crash on a NULL
                self.emit("SWAP", 2)
            else:
                self.emit("BUILD_TUPLE", 1)
                self.emit("SWAP", 2)
                self.emit("SWAP", 3)
                self.emit("BINARY_OP", _ADD)  # slots (entry,)+packed
        self.emit("BINARY_OP", _ADD)
        if unbinds:
            self._unbind(shape)
        elif Content.NULL in shape.stack and self._code.co_varnames and shape.slots[0] is Content.VALUE:
            self.emit("COPY", 1)  # puts the first variable back, for whoever still looks at the frame
            self.load(0)
            self._subscript()
            self.emit("STORE_FAST", 0)
        self.load(number)
        self.emit("SWAP", 2)
        self.emit("BUILD_TUPLE", 2)
        self.load(MAKE_TRANSFER)
        self.emit("SWAP", 2)
        self._subscript()
        self.emit("RETURN_VALUE")

    def _unbind(self, shape: FrameShape) -> None:
        """A cell is shared with the next frame, and so holds nothing stale."""
        for slot, name in enumerate(self._code.co_varnames):
            if shape.slots[slot] is not Content.NULL and name not in self._code.co_cellvars:
                self.load(None)
                self.emit("STORE_FAST", slot)
                self.emit("DELETE_FAST", slot)

    def _load_or_empty(self, slot: int, depth: int) -> None:
        unbound, done = object(), object()
        self.catch = unbound, depth, False
        self.emit(_CHECKED_LOAD, slot)
        self.catch = None
        self.emit("JUMP_FORWARD", jump=done)
        self.label(unbound)
        self.emit("POP_TOP")
        self.load(EMPTY)
        self.label(done)
