"""Follows a stack from a thread's registers, for as long as each step is certain."""

from __future__ import annotations

import struct
from typing import NamedTuple

from frametools.frames.values import Unreadable, attempt
from frametools.outside.c_stacks.binaries import LoadedBinaries, LoadedBinary
from frametools.outside.c_stacks.dwarf import RBP, RIP, RSP, WORD_MASK, Read, Registers, evaluate, word
from frametools.outside.c_stacks.prologues import frame_pointer, may_hide_pushes
from frametools.outside.c_stacks.tables import RegisterRule, UnwindRow

_DEEPEST = 4096
_PRESERVED = (3, RBP, 12, 13, 14, 15)  # A call may change any other register.
_CONTEXT = struct.Struct("176xQ16xQ8xQ")  # The flags, the trap's number and its address, in a `ucontext_t`.
_PAGE_FAULT, _RESUME_FLAG = 14, 0x10000


class CFrame(NamedTuple):
    binary: LoadedBinary | None
    pc: int
    instruction: int  # An address in the one that is under way. A return address is just past its call.
    span: range  # Its part of the stack. That is empty if its end is not known.
    is_signal_frame: bool = False  # The kernel made it, to call a handler.


def unwind(binaries: LoadedBinaries, registers: Registers, read: Read) -> tuple[list[CFrame], bool]:
    """The frames, innermost first, and whether that is all of them. `read` is for the stack."""
    frames: list[CFrame] = []
    sure = _DEEPEST  # How many of the frames stand if the end is not reached.
    is_interrupted = True
    while len(frames) < _DEEPEST:
        pc, sp = registers[RIP], registers[RSP]
        instruction = pc if is_interrupted else pc - 1
        binary = binaries.at(instruction)
        row = binary.row_at(instruction) if binary else None
        is_called = binary and ((row and row.is_signal_frame) or binary.may_follow_a_call(pc))
        if not (is_interrupted or is_called):  # The stack may have been overwritten.
            break
        frames.append(CFrame(binary, pc, instruction, range(sp, sp)))
        if row is None:
            break
        if row.rules.get(RIP) == RegisterRule(
            "undefined"
        ):  # That is how a thread's first function is marked.
            return frames, True
        try:
            if is_worked_out := (row.base == (RBP, 16) and RBP not in registers):
                sure = min(sure, len(frames))
                registers = {**registers, RBP: frame_pointer(binaries.image.read, row, pc, sp)}
            registers = _of_caller(row, registers, read)
            is_in_doubt = is_worked_out and may_hide_pushes(binaries.image.read, row)
            if is_in_doubt and binaries.called_before(registers[RIP]) != row.function.start:
                break
        except Unreadable:
            break
        if is_interrupted := row.is_signal_frame:  # The handler may have had a stack of its own.
            frames[-1] = frames[-1]._replace(is_signal_frame=True)
        elif registers[RSP] > sp:
            frames[-1] = frames[-1]._replace(span=range(sp, registers[RSP]))
        else:
            break
    return frames[:sure], False


def faulting_address(signal_frame: CFrame, read: Read) -> int | None:
    """The address whose use brought on the signal, if any did.

    The kernel leaves a `siginfo_t` only for a handler that asks for one, which faulthandler's doesn't. It
    always leaves the thread's last trap, however old. The processor's resume flag says that it is new.
    """
    context = attempt(read, signal_frame.span.start, _CONTEXT.size)
    flags, trap, address = _CONTEXT.unpack(context) if context else (0, 0, 0)
    return address if trap == _PAGE_FAULT and flags & _RESUME_FLAG else None


def _of_caller(row: UnwindRow, registers: Registers, read: Read) -> Registers:
    if isinstance(row.base, bytes):
        base = evaluate(row.base, registers, read)
    elif row.base[0] in registers:
        base = (registers[row.base[0]] + row.base[1]) & WORD_MASK
    else:
        raise Unreadable("the frame's base is in a register that is not known")

    def value(rule: RegisterRule) -> int | None:
        kind, place = rule
        if isinstance(place, bytes):
            place = evaluate(place, registers, read, base)
        elif kind in ("at", "is"):
            place = (base + place) & WORD_MASK
        else:
            return registers.get(place) if kind == "register" else None
        return word(read, place) if kind == "at" else place

    found: dict[int, int | None] = {number: registers.get(number) for number in _PRESERVED}
    found |= {
        RSP: base,
        **{number: attempt(value, rule) for number, rule in row.rules.items() if number <= RIP},
    }
    if found.get(RIP) is None or found[RSP] is None:
        raise Unreadable("the caller is not known")
    return {number: each for number, each in found.items() if each is not None}
