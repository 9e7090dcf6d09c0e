"""The machine code that notes what is on the stack, before each instruction of the code that is observed.

An *index* maps the address of a code object to its *table*. That has the number of the code's slots, and then
the address of a *record* for each offset. A record has `RecordWord`s, and then `WAYS` *marks* for each of
some entries at the top of the stack. A mark is an address, with a `MarkTag` in its low bits.
"""

from __future__ import annotations

import array
import enum
import functools
import types

from frametools.machine.ir.builder import Builder, Operand
from frametools.machine.ir.model import I8, I32, I64, TRUE, Value
from frametools.machine.rules.objects.numbers import TOO_LARGE, WIDE_DIGITS, digits_and_sign, int_value
from frametools.machine.rules.objects.references import acquire, has_type, is_among, tuple_item, type_of
from frametools.machine.rules.objects.routines import Subroutine, api, locking
from frametools.native.layouts import objects
from frametools.native.layouts.memory import LAYOUT
from frametools.native.system.foreign import ARRAY_DTYPE, c_function
from frametools.native.system.stepping import ENOUGH, HAS_MONITORING

CACHED = type(functools.cache(len))
WAYS = 33  # So 32 classes or callees can be told apart at one place.
# In pairs of words. The first is no code's: it has the events left, and NumPy's array type.
INDEX_SIZE = 1 << 11
IGNORED = 1  # as the table of some code
NEGATIVE_MARK, WIDE_MARK, BIG_MARK = 8, 16, 24  # for integers below zero, and those that don't fit a word
_CALL, _LINE, _OPCODE = 0, 2, 7  # a trace function's events
_LATER_SAMPLES = 63  # In 3.11, a line that has been seen enough is still looked at once in this many times.


class RecordWord(enum.IntEnum):
    HITS = 0
    WANTED = enum.auto()  # how many more samples
    FIRST = enum.auto()  # the lowest entry of the stack that it notes
    COUNT = enum.auto()
    MARKS = enum.auto()


class MarkTag(enum.IntEnum):
    """What the rest of the mark is the address of."""

    TYPE = 0
    FUNCTION = enum.auto()  # a function's code
    METHOD = enum.auto()  # a bound method's
    CACHED = enum.auto()  # that of a function under `functools.cache`
    CLASS = enum.auto()  # the value itself
    DTYPE = enum.auto()  # that of one of NumPy's arrays
    BUILTIN = enum.auto()  # a `PyMethodDef`. This and the next are no objects.
    ARRAY = enum.auto()  # the descriptor of an `array.array`


class OwnerItem(enum.IntEnum):
    """Those of the tuple that the callbacks are given first."""

    INDEX = 0
    KEPT = enum.auto()  # a list of what the marks stand for
    MEET = enum.auto()


def home_of(address: int) -> int:
    """Where the search of the index for some code starts."""
    return (address >> 4) % (INDEX_SIZE - 1)


def _index(b: Builder, owner: Value) -> Value:
    return b.read(tuple_item(b, owner, OwnerItem.INDEX), objects.ARRAY_ITEMS, "items")


def _running_frame(b: Builder) -> Value:
    found = api(b, "PyThreadState_Get")
    for offset in objects.FRAME_PATH:
        found = b.read(found, offset, "thread")
    return found


@Subroutine
def _table_of(b: Builder, owner: Value, code: Value) -> None:
    at = b.variable(I64, b.op("urem", b.op("lshr", code, 4), INDEX_SIZE - 1))
    with b.leavable(repeats=True):
        pair = b.add(_index(b, owner), b.mul(b.get(at), 16))
        held = b.read(pair, 16, "index")
        b.return_if(b.eq(held, 0), 0)
        b.return_if(b.eq(held, code), b.read(pair, 24, "index"))
        b.set(at, b.op("urem", b.add(b.get(at), 1), INDEX_SIZE - 1))


@Subroutine
def _mark_of(b: Builder, value: Value, array_type: Value) -> Value:
    kind = type_of(b, value)
    with b.when(b.eq(kind, array_type)):
        b.return_if(TRUE, b.add(b.read(value, ARRAY_DTYPE, "item"), MarkTag.DTYPE))
    with b.when(b.eq(kind, id(int))):
        number = int_value(b, value)
        b.return_if(b.ne(number, TOO_LARGE), b.select(b.lt(number, 0), NEGATIVE_MARK, kind))
        b.return_if(TRUE, b.select(b.le(digits_and_sign(b, value)[0], WIDE_DIGITS), WIDE_MARK, BIG_MARK))
    with b.when(b.eq(kind, id(types.FunctionType))):
        b.return_if(TRUE, b.add(b.read(value, objects.FUNCTION_CODE, "item"), MarkTag.FUNCTION))
    holders = (
        (types.MethodType, objects.METHOD_FUNCTION, MarkTag.METHOD),
        (CACHED, objects.CACHE_FUNCTION, MarkTag.CACHED),
    )
    for holder, offset, tag in holders:
        with b.when(b.eq(kind, id(holder))):
            function = b.read(value, offset, "item")
            with b.when(has_type(b, function, types.FunctionType)):
                b.return_if(TRUE, b.add(b.read(function, objects.FUNCTION_CODE, "item"), tag))
    with b.when(is_among(b, kind, (types.BuiltinFunctionType, *types.BuiltinFunctionType.__subclasses__()))):
        b.return_if(TRUE, b.add(b.read(value, objects.BUILTIN_DEFINITION, "item"), MarkTag.BUILTIN))
    with b.when(b.eq(kind, id(array.array))):
        b.return_if(TRUE, b.add(b.read(value, objects.ARRAY_DESCRIPTOR, "item"), MarkTag.ARRAY))
    is_class = b.ne(b.op("and", b.read(kind, objects.TYPE_FLAGS, "slot"), objects.IS_A_CLASS), 0)
    return b.select(is_class, b.add(value, MarkTag.CLASS), kind)


def _note(b: Builder, owner: Value, marks: Value, mark: Value) -> None:
    """The last way is overwritten by nothing, so a record whose ways are all full may have missed some."""
    with b.leavable() as done, b.count(0, WAYS) as way:
        held = b.read(b.add(marks, b.mul(way, 8)), 0, "record")
        b.break_if(b.eq(held, mark), done)
        with b.when(b.eq(held, 0)):
            with b.when(b.op("and", b.lt(BIG_MARK, mark), b.lt(b.op("and", mark, 7), MarkTag.BUILTIN))):
                kept = tuple_item(b, owner, OwnerItem.KEPT)
                with b.when(b.lt(api(b, "PyList_Append", kept, b.op("and", mark, -8), gives=I32), 0)):
                    b.perform(c_function("PyErr_Clear"))
                    b.break_if(TRUE, done)
            b.write(b.add(marks, b.mul(way, 8)), 0, "record", mark)
            b.break_if(TRUE, done)


def _record_at(b: Builder, table: Value, offset: Value) -> Value:
    return b.read(b.add(table, b.mul(offset, 4)), 8, "index")


def _count(b: Builder, record: Value, word: RecordWord, step: int) -> Value:
    count = b.add(b.read(record, 8 * word, "record"), step)
    b.write(record, 8 * word, "record", count)
    return count


@locking
def _sample(b: Builder, owner: Value, code: Value, offset: Value) -> Value:
    """Gives whether more samples of the instruction are wanted."""
    table = _table_of(b, owner, code)
    b.return_if(b.le(table, IGNORED), 0)
    record = _record_at(b, table, offset)
    b.return_if(b.eq(record, 0), 0)
    _count(b, record, RecordWord.HITS, 1)
    lowest = b.add(b.read(table, 0, "index"), b.read(record, 8 * RecordWord.FIRST, "record"))
    stack = b.add(_running_frame(b), b.add(b.mul(lowest, 8), LAYOUT.slots))
    with b.count(0, b.read(record, 8 * RecordWord.COUNT, "record")) as number:
        bits = b.read(b.add(stack, b.mul(number, 8)), 0, "item")
        # From 3.14 the low bits say that a reference is borrowed, or that there is only a number.
        with b.when(b.op("and", b.ne(b.op("and", bits, 3), 3), b.ne(b.op("and", bits, -4), 0))):
            marks = b.add(record, b.add(b.mul(number, 8 * WAYS), 8 * RecordWord.MARKS))
            _note(b, owner, marks, _mark_of(b, b.op("and", bits, -4), b.read(_index(b, owner), 8, "index")))
    return b.op("zext", b.lt(0, _count(b, record, RecordWord.WANTED, -1)), to=I64)


def _on_instruction(b: Builder, owner: Value, args: Value, count: Value) -> Operand:
    code, offset = b.read(args, 0, "item"), int_value(b, b.read(args, 8, "item"))
    answer = b.select(b.ne(_sample(b, owner, code, offset), 0), id(None), id(ENOUGH))
    acquire(b, answer)
    return answer


def _on_event(b: Builder, owner: Value, frame: Value, event: Value, argument: Value) -> None:
    """Only the lines that need more samples are gone through by the instruction."""
    event, running = b.op("and", event, 0xFF), b.read(frame, LAYOUT.f_frame, "item")
    code, at = b.read(running, LAYOUT.code, "item"), b.read(running, LAYOUT.instruction, "item")
    offset = b.sub(at, b.add(code, types.CodeType.__basicsize__))
    with b.when(b.eq(event, _OPCODE)):
        _sample(b, owner, code, offset)
        b.return_if(TRUE, 0)
    left = b.sub(b.read(_index(b, owner), 0, "index"), 1)
    b.write(_index(b, owner), 0, "index", left)
    with b.when(b.le(left, 0)):
        b.perform(c_function("PyEval_SetTrace"), 0, 0)
        b.return_if(TRUE, 0)
    table, wants_opcodes = _table_of(b, owner, code), b.variable(I8, 1)
    with b.when(b.eq(table, 0)):
        # Python may run here only if the frame would look for signals too, as its `RESUME` says.
        b.return_if(b.op("or", b.ne(event, _CALL), b.ne(b.read(at, 1, "code", I8), 0)), 0)
        result = api(b, "PyObject_CallOneArg", tuple_item(b, owner, OwnerItem.MEET), code)
        b.perform(c_function("Py_DecRef"), result)
        b.return_if(b.eq(result, 0), -1)
    b.return_if(b.eq(table, IGNORED), 0)
    with b.when(b.op("and", b.eq(event, _LINE), b.ne(table, 0))):
        record = _record_at(b, table, offset)
        with b.when(b.ne(record, 0)), b.when(b.le(b.read(record, 8 * RecordWord.WANTED, "record"), 0)):
            is_due = b.eq(b.op("urem", _count(b, record, RecordWord.WANTED, -1), _LATER_SAMPLES), 0)
            b.set(wants_opcodes, b.op("zext", is_due, to=I8))
    b.write(frame, objects.TRACES_OPCODES, "frame", b.get(wants_opcodes))


CALLBACK = Subroutine(_on_instruction if HAS_MONITORING else _on_event)
