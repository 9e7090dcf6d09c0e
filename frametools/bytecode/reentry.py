"""Runs part of a function's real bytecode, from a state that was computed elsewhere.

A *state* is a tuple of the slots and stack entries that hold a value, in that order; a `FrameShape` says
which those are. An *excerpt* is a code object that takes a state, restores it, and runs copies of the
original instructions, with their lines and handlers. It returns or raises as the function would, or
hands the next state back in a `Transfer` when it reaches an exit.
"""

from __future__ import annotations

import dis
import inspect
from collections.abc import Container
from types import CodeType, MethodType
from typing import Any, NamedTuple

from frametools.bytecode.assembly import Assembler
from frametools.bytecode.cache import per_code
from frametools.bytecode.code import slot_names
from frametools.bytecode.dialect import HOST
from frametools.bytecode.flow import Content, FrameShape, flow, stack_shapes
from frametools.bytecode.lowering import Instruction, lower

_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SLOT_OPCODES = frozenset(dis.opname[op] for op in (*dis.hasfree, *dis.haslocal))
_CHECKED_LOAD = "LOAD_FAST_CHECK" if "LOAD_FAST_CHECK" in dis.opmap else "LOAD_FAST"
_PLAIN_LOAD = "LOAD_CLOSURE" if dis.opmap["LOAD_CLOSURE"] < 256 else "LOAD_FAST"  # takes any kind of slot
_ADD = 0  # the argument of BINARY_OP for `+`

EMPTY = object()  # A state has this for a slot that might have been bound, and turned out not to be.


class Transfer(list[Any]):
    """`[where, state]`. `-transfer` takes the state out, and so hands over the only reference to its values.

    It is an operator and not a method because the interpreter runs signal handlers after each call. If one
    raised just there, the state would be lost.
    """

    __slots__ = ()
    __neg__ = list.pop


class _TransferMaker:
    """Makes a `Transfer` by subscript, which unlike a call lets no signal handler run."""

    __getitem__ = Transfer


class ExcerptCode(NamedTuple):
    code: CodeType
    exits: tuple[tuple[int, FrameShape], ...]  # offset and shape, by the number in a `Transfer`


def is_resumable(code: CodeType) -> bool:
    """Whether calling it makes a generator or a coroutine."""
    return bool(code.co_flags & _RESUMABLE)


def argument_count(code: CodeType) -> int:
    return code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _STARRED).bit_count()


def entry_shape(code: CodeType) -> FrameShape:
    """A call starts with its arguments and free variables."""
    arguments, free = argument_count(code), len(code.co_freevars)
    unbound = len(slot_names(code)) - arguments - free
    return FrameShape((Content.VALUE,) * arguments + (Content.NULL,) * unbound + (Content.VALUE,) * free, ())


@per_code
def binder(code: CodeType) -> CodeType:
    """Code with the same signature that returns its arguments, so that CPython does the binding."""
    count = argument_count(code)
    out = Assembler(code)
    out.emit("RESUME")
    for slot in range(count):
        out.emit("LOAD_FAST", slot)
    out.emit("BUILD_TUPLE", count)
    out.emit("RETURN_VALUE")
    return out.finish(
        co_flags=code.co_flags & ~(_RESUMABLE | inspect.CO_ITERABLE_COROUTINE),
        co_varnames=code.co_varnames[:count],
        co_nlocals=count,
        co_cellvars=(),
        co_freevars=(),
        co_stacksize=count + 1,
    )


def excerpt(
    code: CodeType, start: int, shape: FrameShape, span: Container[int], throw: bool = False
) -> ExcerptCode:
    """Runs from `start`, and exits at the first offset outside `span` where the state can be handed over.

    With `throw`, the state has one more entry at its end: an exception, which is raised at `start`.
    """
    lowered = lower(code)
    _check(code, start, shape)
    unbinding = _unbinding_exceptions(code)

    def is_exit(instruction: Instruction, here: FrameShape) -> bool:
        offset = instruction.offset
        if offset == start or offset in span or offset in unbinding or instruction.skippable:
            return False
        return Content.HANDLING not in here.stack and Content.EITHER not in here.stack

    shapes = flow(lowered, start, shape, is_exit)
    writer = _ExcerptAssembler(code)
    writer.restore(lowered.instructions[start], shape, throw)
    exits: list[tuple[int, FrameShape]] = []
    jumps = [(each.offset, each.target) for each in lowered.instructions.values() if each.target is not None]
    headers = {target for offset, target in jumps if target <= offset}
    leaving = {at for at, here in shapes.items() if is_exit(lowered.instructions[at], here)}
    highest = max((len(shapes[at].stack) for at in leaving), default=0)
    for offset in sorted(shapes):
        instruction, leaves = lowered.instructions[offset], offset in leaving
        if offset in headers:
            # Up to 3.12, a signal at a backward jump goes to the handler of whatever precedes the target.
            writer.catch = None if leaves else instruction.handler
            writer.emit("NOP")
        writer.label(offset)
        if leaves:
            writer.leave(instruction, shapes[offset], len(exits))
            exits.append((offset, shapes[offset]))
        else:
            writer.copy(instruction, may_be_handed_over=len(shapes[offset].stack) <= highest)
    varnames = code.co_varnames or (".state",)
    result = writer.finish(
        co_argcount=1,
        co_posonlyargcount=0,
        co_kwonlyargcount=0,
        co_flags=code.co_flags & ~_STARRED,
        co_varnames=varnames,
        co_nlocals=len(varnames),
        # The stack, an unpacked state above it, and the few entries that packing and unpacking work with.
        co_stacksize=2 * code.co_stacksize + len(shape.slots) + 6,
    )
    return ExcerptCode(result, tuple(exits))


@per_code
def _unbinding_exceptions(code: CodeType) -> frozenset[int]:
    """The offsets of the `error = None; del error` that ends each `except ... as error`.

    The error's traceback has the excerpt's frame, so to exit before these would leave the two in a cycle.
    """
    instructions = list(lower(code).instructions.values())
    return frozenset(
        each.offset
        for index, (first, last) in enumerate(zip(instructions, instructions[3:], strict=False))
        if first.opcode == "POP_EXCEPT" and last.opcode.startswith("DELETE_")
        for each in instructions[index + 1 : index + 4]
    )


def _check(code: CodeType, start: int, shape: FrameShape) -> None:
    """A wrong shape would crash the interpreter, so it is compared with the static one first."""
    lowered, static = lower(code), stack_shapes(code).get(start)
    if is_resumable(code) or not code.co_flags & inspect.CO_OPTIMIZED:
        raise ValueError(f"{code.co_qualname} is not a plain function, so it can't be re-entered")
    if static is None or lowered.instructions[start].skippable or Content.HANDLING in static:
        raise ValueError(f"{code.co_qualname} can't be entered at offset {start}")
    fits = (
        len(shape.slots) == len(lowered.slot_names)
        and len(shape.stack) == len(static)
        and {*shape.slots, *shape.stack} <= {Content.VALUE, Content.NULL}
        and all(wanted in (given, Content.EITHER) for wanted, given in zip(static, shape.stack, strict=True))
    )
    if not fits:
        raise ValueError(f"{shape} doesn't fit {code.co_qualname} at offset {start}")


def _bind(*parts: Any) -> object:
    """Joins what LOAD_SPECIAL leaves: self and a function, or just a bound method."""
    return MethodType(parts[1], parts[0]) if len(parts) == 2 else parts[0]


class _ExcerptAssembler(Assembler):
    def __init__(self, code: CodeType) -> None:
        super().__init__(code)
        self._code = code
        # The state arrives in slot 0. Code with no plain variable gets one, which moves its cells up.
        self._shift = 0 if code.co_varnames else 1

    def restore(self, start: Instruction, shape: FrameShape, throw: bool) -> None:
        """Writes code that unpacks the state into the slots and the stack.

        That code comes before RESUME, so that no debugger or signal handler meets a half-restored frame.
        """
        code, names = self._code, slot_names(self._code)
        first_free = len(names) - len(code.co_freevars)
        bound = [slot for slot, held in enumerate(shape.slots) if held is Content.VALUE]
        if start.position[0]:
            self.position = start.position
        if code.co_freevars:
            self.emit("COPY_FREE_VARS", len(code.co_freevars))
        size = len(bound)
        entries = (*shape.stack, Content.VALUE) if throw else shape.stack
        for held in entries:
            if held is Content.NULL:
                self.emit("PUSH_NULL")
                continue
            self.emit("LOAD_FAST", 0)
            self.load(size)
            self._subscript()
            size += 1
        self.emit("LOAD_FAST", 0)
        self.emit("DELETE_FAST", 0)
        self.emit("UNPACK_SEQUENCE", size)
        own = [slot for slot in bound if slot < first_free]
        for slot in own:
            if names[slot] in code.co_cellvars:  # f_locals unwraps a cell only after its MAKE_CELL
                self.emit("MAKE_CELL", slot + self._shift)
            self.emit("STORE_FAST", slot + self._shift)
        for _ in range(size - len(own)):
            self.emit("POP_TOP")
        if start.handler is not None and start.handler.depth <= len(shape.stack):
            self.catch = start.handler
        self.emit("RESUME")
        if throw:
            self.emit("RAISE_VARARGS", 1)
        self.emit("JUMP_FORWARD", jump=start.offset)

    def _subscript(self) -> None:
        if "BINARY_SUBSCR" in dis.opmap:
            self.emit("BINARY_SUBSCR")
        else:
            self.emit("BINARY_OP", HOST.opcodes.binary_operators.index("[]"))

    def copy(self, instruction: Instruction, may_be_handed_over: bool) -> None:
        """Copies an instruction.

        Some opcodes push either a value or NULL, depending on run-time data. A state's shape has to be known
        in advance, so those are replaced by forms that always push the same kind, as the lowering assumes.
        That slows a method call down, so it isn't done above the highest stack that any exit has.
        """
        self.position, self.catch = instruction.position, instruction.handler
        name, arg = instruction.raw[-1]
        flagged = name == "LOAD_SUPER_ATTR" or (name == "LOAD_ATTR" and HOST.method_flag_in_load_attr)
        is_method = name == "LOAD_METHOD" or (flagged and bool(arg & 1))
        if is_method and (may_be_handed_over or name == "LOAD_SUPER_ATTR"):
            self.emit(name if flagged else "LOAD_ATTR", arg & ~1 if flagged else arg)
            self.emit("PUSH_NULL")
            if HOST.null_below_callee:
                self.emit("SWAP", 2)
        elif name == "LOAD_SPECIAL":  # function self_or_NULL -> _bind self_or_NULL function -> bound NULL
            self.emit(name, arg)
            self.load(_bind)
            self.emit("SWAP", 3)
            self.call(1)
            self.emit("PUSH_NULL")
        elif name == "GET_ITER" and HOST.iterator_width == 2:
            self.apply(iter)
            self.emit("PUSH_NULL")
        elif name in ("RESUME", "COPY_FREE_VARS"):
            self.emit("NOP")
        else:
            for part, part_arg in instruction.raw:
                shift = self._shift if part in _SLOT_OPCODES else 0
                self.emit(part, part_arg + shift, instruction.target)

    def leave(self, instruction: Instruction, shape: FrameShape, number: int) -> None:
        """Writes code that packs the state and returns it in a `Transfer`.

        That code makes no call. A signal handler may raise after a call, and the function's own exception
        handlers no longer cover this point.
        """
        self.catch = None
        if instruction.position[0]:
            self.position = instruction.position
        count = 0
        for slot, held in enumerate(shape.slots):
            if held is Content.VALUE:
                self.emit(_PLAIN_LOAD, slot + self._shift)
            elif held is Content.EITHER:
                self._load_or_empty(slot + self._shift, len(shape.stack) + count)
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
        if Content.NULL in shape.stack and not self._shift and shape.slots[0] is Content.VALUE:
            self.emit("COPY", 1)  # puts the first variable back, for whoever still looks at the frame
            self.load(0)
            self._subscript()
            self.emit("STORE_FAST", 0)
        self.load(number)
        self.emit("SWAP", 2)
        self.emit("BUILD_TUPLE", 2)
        self.load(_TransferMaker())
        self.emit("SWAP", 2)
        self._subscript()
        self.emit("RETURN_VALUE")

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
