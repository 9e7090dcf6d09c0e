"""Runs part of a function's real bytecode, from a state that was computed elsewhere.

A *state* is a tuple of the slots and stack entries that hold a value, in that order; a `FrameShape` says
which those are. An *excerpt* is a code object that takes a state, restores it, and runs copies of the
original instructions, with their lines and handlers. It returns or raises as the function would, or
hands the next state back in a `Transfer` when it reaches an exit.
"""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Container, Hashable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from frametools.bytecode.assembly import Assembler
from frametools.bytecode.cache import per_code
from frametools.bytecode.code import slot_names
from frametools.bytecode.control import loop_bodies, stored_slots
from frametools.bytecode.excerpting import Countdown, ExcerptAssembler, Opening, Original, loads_a_method
from frametools.bytecode.flow import Content, FrameShape, flow, stack_shapes
from frametools.bytecode.lowering import Instruction, lower

EVERYWHERE = range(sys.maxsize)  # as a span
_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# Counting takes about five instructions. A shorter loop is copied, and counted once for all its copies.
_INSTRUCTIONS_A_COUNT = 400
# What a state may have where the stack is known to hold each kind of content.
_ALLOWED = {kind: {kind} for kind in Content} | {Content.EITHER: {Content.VALUE, Content.NULL}}


class ExcerptCode(NamedTuple):
    code: CodeType
    exits: tuple[tuple[int, FrameShape], ...]  # offset and shape, by the number in a `Transfer`
    origins: dict[int, int]  # For the offset of each copy of an instruction, that of the original.


class _Copied(NamedTuple):
    """The label of an instruction in a copy of a loop's body. Number 0 is the original."""

    header: int
    number: int
    offset: int


def is_resumable(code: CodeType) -> bool:
    """Whether calling it makes a generator or a coroutine."""
    return bool(code.co_flags & _RESUMABLE)


def argument_count(code: CodeType) -> int:
    return code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _STARRED).bit_count()


@per_code
def rebinds_an_argument(code: CodeType) -> bool:
    lowered = lower(code)
    return any(slot < argument_count(code) for slot in stored_slots(lowered, frozenset(lowered.instructions)))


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
    code: CodeType,
    start: int,
    shape: FrameShape,
    span: Container[int],
    opening: Opening = Opening.GO_ON,
    countdown: Countdown | None = None,
    adapter: object = None,
) -> ExcerptCode:
    """Runs from `start`, and exits at the first offset outside `span` where the state can be handed over.

    With a `countdown`, it also exits at the header of a loop, once that has run out.
    """
    _check(code, start, shape)
    if is_resumable(code) and (countdown is not None or span is not EVERYWHERE):
        raise ValueError(f"{code.co_qualname} is a generator, so it can't hand its state back")
    unbinding, instructions = _unbinding_exceptions(code), lower(code).instructions

    def is_exit(instruction: Instruction, here: FrameShape) -> bool:
        is_inside = instruction.offset == start or instruction.offset in span
        return not is_inside and instruction.offset not in unbinding and _can_exit(instruction, here)

    first, first_shape = start, shape
    if opening is Opening.FINISH_CALL:  # The call may still raise, to a handler that nothing after it has.
        first, below = lower(code).at(start - 2).offset, shape.stack[:-1]
        first_shape = FrameShape(shape.slots, below + stack_shapes(code)[first][len(below) :])
    shapes = flow(lower(code), first, first_shape, is_exit)
    leaving = {at for at, here in shapes.items() if is_exit(instructions[at], here)}
    return _Arrangement(code, shapes, leaving, countdown, adapter).write(start, shape, opening)


def generator_at(
    code: CodeType,
    offset: int,
    shape: FrameShape,
    namespace: dict[str, Any],
    state: Any,
    opening: Opening = Opening.GO_ON,
) -> Any:
    """A new generator that starts there, with that state."""
    made = _generators(code)
    if (offset, shape, opening) not in made:
        made[offset, shape, opening] = excerpt(code, offset, shape, EVERYWHERE, opening).code
    return FunctionType(made[offset, shape, opening], namespace, None, None, cells_in(state, code, shape))(
        state
    )


@per_code
def _generators(code: CodeType) -> dict[tuple[int, FrameShape, Opening], CodeType]:
    return {}


def cells_in(state: tuple[Any, ...], code: CodeType, shape: FrameShape) -> tuple[Any, ...]:
    """Those of the free variables, which come last among the slots."""
    bound = shape.slots.count(Content.VALUE)
    return state[bound - len(code.co_freevars) : bound]


class _Arrangement:
    """Decides what goes where in an excerpt. A label is an offset, or `_Copied`."""

    def __init__(
        self,
        code: CodeType,
        shapes: dict[int, FrameShape],
        leaving: set[int],
        countdown: Countdown | None,
        adapter: object,
    ) -> None:
        self._code, self._shapes, self._leaving = code, shapes, leaving
        self._out = ExcerptAssembler(code, countdown, adapter)
        # At a generator's end the stack may be too low for its handler, which can then never be reached.
        self._instructions = {
            at: dataclasses.replace(each, handler=None)
            if each.handler and each.handler.target not in shapes
            else each
            for at, each in lower(code).instructions.items()
        }
        headers = () if countdown is None else shapes.keys() & loop_bodies(code).keys()
        self._counted = {at for at in headers if _can_exit(self._instructions[at], shapes[at])}
        self._unrolled = self._counted if adapter is None else set()  # Code that adapts won't run for long.
        jumps = (each for each in self._instructions.values() if each.target is not None)
        self._looped_to = {each.target for each in jumps if each.target and each.target <= each.offset}
        self._exits: list[tuple[int, FrameShape]] = []

    def write(self, start: int, shape: FrameShape, opening: Opening) -> ExcerptCode:
        code, out = self._code, self._out
        out.restore(self._instructions[start], shape, opening)
        out.emit("JUMP_FORWARD", jump=_Copied(start, 0, start) if start in self._counted else start)
        copied = {body[-1].offset: body for body in map(self._short_body, self._unrolled) if body}
        copies = {body[0].offset: _INSTRUCTIONS_A_COUNT // len(body) for body in copied.values()}
        for offset in sorted(self._shapes):
            instruction = self._instructions[offset]
            if offset in self._counted:
                self._write_counter(instruction, copies.get(offset, 1))
                self._label(instruction, _Copied(offset, 0, offset))
            else:
                self._label(instruction, offset)
            if offset in self._leaving:
                self._write_exit(instruction)
            else:
                out.copy(instruction, instruction.target, self._may_be_handed_over(instruction))
            if body := copied.get(offset):
                self._write_copies(body, copies[body[0].offset])
        result = out.finish(
            co_argcount=1,
            co_posonlyargcount=0,
            co_kwonlyargcount=0,
            co_flags=code.co_flags & ~_STARRED,
            co_varnames=out.varnames,
            co_nlocals=len(out.varnames),
            # The stack, an unpacked state above it, and the few entries that packing and unpacking work with.
            co_stacksize=2 * code.co_stacksize + len(shape.slots) + 6,
        )
        origins = {at: label.offset for label, at in out.offsets().items() if type(label) is Original}
        return ExcerptCode(result, tuple(self._exits), origins)

    def _label(self, instruction: Instruction, label: Hashable) -> None:
        handler = None if instruction.offset in self._leaving else instruction.handler
        if instruction.offset in self._looped_to and handler != self._out.catch:
            # Up to 3.12, a signal at a backward jump goes to the handler of whatever precedes the target.
            self._out.catch = handler
            self._out.emit("NOP")
        self._out.label(label)

    def _write_exit(self, instruction: Instruction, unbinds: bool = False) -> None:
        shape = self._shapes[instruction.offset]
        self._out.leave(instruction, shape, len(self._exits), unbinds)
        self._exits.append((instruction.offset, shape))

    def _may_be_handed_over(self, instruction: Instruction) -> bool:
        """Whether it loads a method that is still on the stack at some exit."""
        if not loads_a_method(instruction):
            return False
        height, pending, seen = len(self._shapes[instruction.end].stack), [instruction.end], set()
        while pending:
            if (offset := pending.pop()) in self._leaving or offset in self._counted:
                return True
            seen.add(offset)
            following = (each for each in self._instructions[offset].successors if each not in seen)
            pending += [each for each in following if len(self._shapes[each].stack) >= height]
        return False

    # Counting

    def _write_counter(self, header: Instruction, copies: int) -> None:
        """The copies run from the last to the original, whose jump back is counted.

        An inner loop is counted only in the original, in case it is long. So an outer loop begins with that.
        """
        at = header.offset
        last, is_outer = _Copied(at, copies - 1, at), len(self._counted & loop_bodies(self._code)[at]) > 1
        self._out.emit("JUMP_FORWARD", jump=_Copied(at, 0, at) if is_outer else last)
        if header.position[0]:
            self._out.position = header.position
        self._label(header, header.offset)
        self._out.count(otherwise=last)
        self._write_exit(header, unbinds=True)

    def _short_body(self, header: int) -> list[Instruction]:
        """The instructions of a loop up to its last jump back, if they are worth copying."""
        body: list[Instruction] = []
        offset, length = header, 0
        while offset in self._shapes and len(body) < _INSTRUCTIONS_A_COUNT // 2:
            body.append(self._instructions[offset])
            offset = body[-1].end
            if body[-1].target == header:
                length = len(body)
        return body[:length]

    def _write_copies(self, body: list[Instruction], count: int) -> None:
        """Each copy jumps back to the one before it, so its jumps keep their opcodes and look for signals."""
        out, header, last = self._out, body[0].offset, body[-1]
        for number in range(1, count):
            if last.falls_through:
                out.emit("JUMP_FORWARD", jump=last.end)
            labels = {each.offset: _Copied(header, number, each.offset) for each in body}
            targets: dict[Any, Hashable] = {**labels, header: _Copied(header, number - 1, header)}
            for each in body:
                self._label(each, labels[each.offset])
                out.copy(each, targets.get(each.target, each.target), self._may_be_handed_over(each))


def _can_exit(instruction: Instruction, shape: FrameShape) -> bool:
    return not instruction.skippable and {Content.HANDLING, Content.EITHER}.isdisjoint(shape.stack)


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
    is_plain = not code.co_flags & (_RESUMABLE | inspect.CO_ITERABLE_COROUTINE) & ~inspect.CO_GENERATOR
    if not is_plain or not code.co_flags & inspect.CO_OPTIMIZED:
        raise ValueError(f"{code.co_qualname} is not a plain function, so it can't be re-entered")
    if static is None or lowered.instructions[start].skippable:
        raise ValueError(f"{code.co_qualname} can't be entered at offset {start}")
    fits = (
        len(shape.slots) == len(lowered.slot_names)
        and len(shape.stack) == len(static)
        and {*shape.slots} <= {Content.VALUE, Content.NULL}
        and all(given in _ALLOWED[wanted] for wanted, given in zip(static, shape.stack, strict=True))
    )
    if not fits:
        raise ValueError(f"{shape} doesn't fit {code.co_qualname} at offset {start}")
