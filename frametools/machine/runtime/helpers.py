"""The functions that all compiled graphs call. They are written in the loop IR, and compiled once."""

from __future__ import annotations

import functools
import platform
import time
from collections.abc import Callable

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import BOOL, F64, FALSE, I8, I32, I64, TRUE, IRFunction, Type, Value, walk
from frametools.machine.ir.verifying import verify
from frametools.machine.llvm.assembly import to_assembly
from frametools.machine.llvm.jit import MachineCode
from frametools.machine.runtime import layout, pausing
from frametools.native.system.foreign import ARRAY_AXES, ARRAY_DATA, ARRAY_FLAGS, ARRAY_SHAPE, c_function

# The bits of <fenv.h> for an invalid operation, a division by zero and an overflow.
_FLAGS = {"x86_64": (1, 4, 8), "aarch64": (1, 2, 4), "arm64": (1, 2, 4)}.get(platform.machine(), ())
IS_SUPPORTED = bool(_FLAGS) and hasattr(time, "CLOCK_MONOTONIC")
TROUBLE = sum(_FLAGS)
_WRITEABLE = 0x400  # among an array's flags
_LARGE_PRIME = (1 << 61) - 1

# A witness is a set of operands on which an operation warns. Each operation has room for one of each of the
# three kinds: a word that says that it is filled, and two words for each operand.
WITNESS_KINDS, MOST_OPERANDS = 3, 3
WITNESS_WORDS = 1 + 2 * MOST_OPERANDS
# `checked_call` is given the pointers and steps of a ufunc's loop, its items' sizes, and its length.
POINTERS, STEPS, ITEM_SIZES, LENGTH, CALL_WORDS = 0, 4, 8, 12, 13

_WRITERS: dict[str, Callable[..., None]] = dict(pausing.WRITERS)


def _helper(write: Callable[..., None]) -> Callable[..., None]:
    _WRITERS[write.__name__.lstrip("_")] = write
    return write


def _claim(b: Builder, witness: Value) -> Value:
    """Whether this is the first to find the witness empty. The threads that share a loop may all try."""
    is_first = b.variable(BOOL, FALSE)
    with b.when(b.eq(b.load(I64, witness), 0)):
        b.set(is_first, b.eq(b.fetch_and_add(witness, 1), 0))
    return b.get(is_first)


@_helper
def _find_buffer(b: Builder, needed: Value, size: Value, key: Value) -> None:
    """Returns the index of a dead buffer that will do, or else -1."""
    needed = b.op("or", needed, b.load(I64, b.memory, layout.PINNED))
    with b.count(0, b.load(I64, b.memory, layout.POOL_USED)) as index:
        entry = b.add(b.memory, b.mul(b.add(b.mul(index, layout.POOL_WORDS), layout.POOL), 8))
        is_dead = b.eq(b.op("and", b.op("lshr", needed, index), 1), 0)
        b.return_if(
            b.all([is_dead, b.le(size, b.load(I64, entry, 1)), b.eq(key, b.load(I64, entry, 2))]), index
        )
    b.return_if(TRUE, -1)


@_helper
def _fingerprint(b: Builder, array: Value) -> None:
    """Returns a number that changes if NumPy's array gets other memory or another shape, or is locked."""
    flags = b.op("sext", b.load(I32, b.add(array, ARRAY_FLAGS)), to=I64)
    mixed, sizes = (
        b.variable(I64, b.add(b.load(I64, b.add(array, ARRAY_DATA)), b.op("and", flags, _WRITEABLE))),
        b.load(I64, b.add(array, ARRAY_SHAPE)),
    )
    with b.count(0, b.op("sext", b.load(I32, b.add(array, ARRAY_AXES)), to=I64)) as axis:
        b.set(mixed, b.add(b.mul(b.get(mixed), _LARGE_PRIME), b.load(I64, sizes, axis)))
    b.return_if(TRUE, b.get(mixed))


@_helper
def _record(b: Builder, at: Value, first: Value, second: Value) -> None:
    """Keeps the bits of two operands as the witness at that word. Zero means that none is wanted."""
    b.return_if(b.eq(at, 0), 0)
    b.return_if(b.not_(_claim(b, b.add(b.memory, b.mul(at, 8)))), 0)
    b.store(1, b.memory, layout.HAS_WITNESS)
    for offset, value in (1, first), (3, second):
        b.store(value, b.memory, b.add(at, offset))


@_helper
def _note(b: Builder, at: Value, result_bits: Value, first: Value, second: Value) -> None:
    """Records the operands if the result is a NaN or an infinity that they didn't bring with them."""
    result, *operands = (b.op("bitcast", each, to=F64) for each in (result_bits, first, second))
    is_invalid = b.op("and", b.is_nan(result), b.not_(b.op("uno", *operands)))
    is_infinite = b.all([b.not_(b.is_finite(result)), *map(b.is_finite, operands)])
    b.return_if(b.op("or", b.eq(at, 0), b.not_(b.op("or", is_invalid, is_infinite))), 0)
    has_zero = b.any(b.op("oeq", operand, 0) for operand in operands)
    kind = b.select(is_invalid, 0, b.select(has_zero, 1, 2))  # as in _FLAGS
    b.produce("invoke", I64, b.memory, b.add(at, b.mul(kind, WITNESS_WORDS)), first, second, detail="record")


@_helper
def _take_flags(b: Builder) -> None:
    """Returns the processor's flags of floating-point errors, and clears them. Clearing is the slow part."""
    flags = b.op("zext", b.call(c_function("fetestexcept"), TROUBLE, gives=I32), to=I64)
    b.return_if(b.eq(flags, 0), 0)
    b.perform(c_function("feclearexcept"), TROUBLE)
    b.return_if(TRUE, flags)


@_helper
def _checked_call(b: Builder, at: Value, function: Value, data: Value, call: Value, inputs: Value) -> None:
    """Runs a ufunc's loop. If that raises a new flag, runs it again by single elements, for a witness."""

    def run() -> Value:
        b.perform(function, b.add(call, 8 * POINTERS), b.add(call, 8 * LENGTH), b.add(call, 8 * STEPS), data)
        return b.produce("invoke", I64, b.memory, detail="take_flags")

    def is_new(flags: Value, kind: int) -> Value:
        is_empty = b.eq(b.load(I64, b.memory, b.add(at, kind * WITNESS_WORDS)), 0)
        return b.op("and", b.op("ne", b.op("and", flags, _FLAGS[kind]), 0), is_empty)

    length = b.load(I64, call, LENGTH)
    # Inline code may have left a flag, and a search for its cause would be long.
    with b.when(b.lt(1, length)):
        b.produce("invoke", I64, b.memory, detail="take_flags")
    flags = run()
    b.return_if(b.op("or", b.eq(flags, 0), b.eq(at, 0)), 0)
    b.return_if(b.not_(b.any(is_new(flags, kind) for kind in range(WITNESS_KINDS))), 0)
    b.store(1, call, LENGTH)
    with b.count(0, length):
        flags = run()
        for kind in range(WITNESS_KINDS):
            witness = b.add(b.memory, b.mul(b.add(at, kind * WITNESS_WORDS), 8))
            with b.when(is_new(flags, kind)), b.when(_claim(b, witness)):
                b.store(1, b.memory, layout.HAS_WITNESS)
                with b.count(0, inputs) as operand:
                    source, target = b.load(I64, call, operand), b.add(witness, b.add(b.mul(operand, 16), 8))
                    with b.count(0, b.load(I64, call, b.add(operand, ITEM_SIZES))) as byte:
                        b.store(b.load(I8, source, byte, 1), target, byte, 1)
        with b.count(0, b.add(inputs, 1)) as operand:
            b.store(
                b.add(b.load(I64, call, operand), b.load(I64, call, b.add(operand, STEPS))), call, operand
            )


@_helper
def _next_word(b: Builder, generator: Value) -> None:
    """The next 32 bits of Python's Mersenne Twister, MT19937, whose position is followed by its words."""
    size, middle, state = 624, 397, b.add(generator, 4)

    def word(index: Value, ahead: int = 0) -> Value:
        return b.load(I32, b.add(state, 4 * ahead), index, 4)

    def twist(low: int, high: int, following: int, distant: int) -> None:
        """A pass reads no word that one of the last seven wrote, so eight can run at once."""
        with b.count(low, high, lanes=8) as index:
            upper = b.op("and", word(index), 1 << 31)
            lower = b.op("and", word(index, following), (1 << 31) - 1)
            mixed = b.op("or", upper, lower)
            twisted = b.op("xor", b.op("lshr", mixed, 1), b.mul(b.op("and", mixed, 1), 0x9908B0DF))
            b.store(b.op("xor", word(index, distant), twisted), state, index, 4)

    stored = b.op("zext", b.load(I32, generator), to=I64)
    with b.when(b.le(size, stored), is_rare=True):
        twist(0, size - middle, 1, middle)
        twist(size - middle, size - 1, 1, middle - size)
        twist(size - 1, size, 1 - size, middle - size)
    position = b.select(b.lt(stored, size), stored, 0)
    b.store(b.op("trunc", b.add(position, 1), to=I32), generator)
    bits = word(position)
    tempering = ("lshr", 11, -1), ("shl", 7, 0x9D2C5680), ("shl", 15, 0xEFC60000), ("lshr", 18, -1)
    for shift, by, mask in tempering:
        bits = b.op("xor", bits, b.op("and", b.op(shift, bits, by), mask))
    b.return_if(TRUE, b.op("zext", bits, to=I64))


def _written(name: str) -> list[IRFunction]:
    """The helper, and those that it invokes."""
    b, write = Builder(), _WRITERS[name]
    count = write.__code__.co_argcount - 1  # after the builder
    parameters = [b.register(I64) for _ in range(count)]
    write(b, *parameters)
    function = IRFunction(name, [b.memory, *parameters], b.block)
    verify(function)
    invoked = dict.fromkeys(each.detail for each in walk(b.block) if each.name == "invoke")
    others = {each.name: each for other in invoked for each in _written(other)}
    return [function, *others.values()]


_kept: list[MachineCode] = []  # Two threads may each fill a cache, and then either one's code may be in use.


@functools.cache
def helper(name: str) -> int:
    """Its address. Each takes the call's memory first. It is compiled only when some code needs it."""
    return _compiled(tuple(pausing.WRITERS) if name in pausing.WRITERS else (name,)).addresses[name]


@functools.cache
def _compiled(names: tuple[str, ...]) -> MachineCode:
    functions = {each.name: each for name in names for each in _written(name)}
    assembly = to_assembly(list(functions.values()), note_address)
    code = MachineCode(assembly, list(names), level=1)
    _kept.append(code)
    return code


# This is LLVM's own language, because the loop IR has no way to pass vectors.
_NOTE_LANES = """
define void @note(i64 %memory, i64 %at, {whole} %r, {whole} %a, {whole} %b) nounwind {{
start:
  %vr = bitcast {whole} %r to {vector}
  %va = bitcast {whole} %a to {vector}
  %vb = bitcast {whole} %b to {vector}
  %zr = fsub {vector} %vr, %vr
  %za = fsub {vector} %va, %va
  %zb = fsub {vector} %vb, %vb
  %is_nan = fcmp uno {vector} %vr, %vr
  %had_no_nan = fcmp ord {vector} %va, %vb
  %is_not_finite = fcmp uno {vector} %zr, %zr
  %were_finite = fcmp ord {vector} %za, %zb
  %is_invalid = and <{lanes} x i1> %is_nan, %had_no_nan
  %is_infinite = and <{lanes} x i1> %is_not_finite, %were_finite
  %is_new = or <{lanes} x i1> %is_invalid, %is_infinite
  %mask = bitcast <{lanes} x i1> %is_new to i{lanes}
  %is_quiet = icmp eq i{lanes} %mask, 0
  br i1 %is_quiet, label %end, label %each
each:
  %lane = phi i32 [0, %start], [%next, %each]
  {extractions}
  call i64 inttoptr (i64 {note} to ptr)(i64 %memory, i64 %at, i64 %ir, i64 %ia, i64 %ib)
  %next = add i32 %lane, 1
  %is_last = icmp eq i32 %next, {lanes}
  br i1 %is_last, label %end, label %each
end:
  ret void
}}
"""
_EXTRACTION = """
  %e{name} = extractelement {vector} %v{name}, i32 %lane
  %d{name} = {widen} {kind} %e{name} to double
  %i{name} = bitcast double %d{name} to i64
"""


@functools.cache
def note_address(kind: Type, lanes: int) -> int:
    """A function that calls `note` for each lane, if any of them holds a new NaN or infinity."""
    vector, widen = f"<{lanes} x {kind}>", "bitcast" if kind is F64 else "fpext"
    extractions = "".join(
        _EXTRACTION.format(name=name, vector=vector, widen=widen, kind=kind) for name in "rab"
    )
    text = _NOTE_LANES.format(
        whole=vector if lanes > 1 else kind,
        vector=vector,
        lanes=lanes,
        extractions=extractions,
        note=helper("note"),
    )
    code = MachineCode(text, ["note"], level=1)
    _kept.append(code)
    return code.addresses["note"]
