"""Calls from machine code into C and Python, the way in from Python, and the way back.

Values cross in the run's last words. A string of bytes gives the kind of each, and ends with a zero.
"""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Callable, Iterator

from frametools.machine.ir.builder import Builder, Operand
from frametools.machine.ir.model import F64, I8, I32, I64, TRUE, Value
from frametools.machine.rules.objects import runs
from frametools.machine.rules.objects.dying import release
from frametools.machine.rules.objects.numbers import box_wide, float_value, give_up_if_null, read_wide
from frametools.machine.rules.objects.references import (
    acquire,
    length_of,
    list_items,
    tuple_item,
)
from frametools.machine.rules.objects.routines import Subroutine, api, rarely_run, reserve, saving_registers
from frametools.machine.rules.objects.runs import PlanWord, RunWord, get, planned, put
from frametools.machine.runtime.pausing import now
from frametools.native.layouts import FREE_THREADED, objects
from frametools.native.system.foreign import c_function


class WordKind(enum.IntEnum):
    INT = 1
    FLOAT = enum.auto()
    BOOL = enum.auto()
    CHARACTER = enum.auto()
    WIDE = enum.auto()  # It takes four words.
    OBJECT = enum.auto()  # To this is added the number of references that are handed over with it.


class Entering(enum.IntEnum):
    """The items of the list that `enter` is given. The values follow them."""

    HANDLER = 0
    ENTRANCE = enum.auto()  # an array of the plan, the function, its entry, and two strings of kinds
    LOWEST = enum.auto()
    VALUES = enum.auto()


MOST_PARAMETERS = 12  # words that a function of compiled code takes, after the run, the depth and the entry
LONG_WORK = 2_000  # is counted for a call that may take any time, so that the clock is soon looked at
# Machine code leaves the last calls below the recursion limit to real bytecode, as leaving needs frames too.
_SPARE_FRAMES = 60
_NO_MEMORY = -1
_MAKERS: dict[WordKind, Callable[[Builder, Value], Value]] = {
    WordKind.INT: lambda b, word: api(b, "PyLong_FromLongLong", word),
    WordKind.FLOAT: lambda b, word: api(b, "PyFloat_FromDouble", b.op("bitcast", word, to=F64)),
    WordKind.BOOL: lambda b, word: api(b, "PyBool_FromLong", word),
    WordKind.CHARACTER: lambda b, word: api(b, "PyUnicode_FromOrdinal", word),
}


def words_of(b: Builder, run: Value) -> Value:
    return b.add(run, 8 * RunWord.WORDS)


def _word(b: Builder, run: Value, index: Operand) -> Value:
    return b.read(b.add(words_of(b, run), b.mul(index, 8)), 0, "WORDS")


def _set_word(b: Builder, run: Value, index: Operand, value: Operand) -> None:
    b.write(b.add(words_of(b, run), b.mul(index, 8)), 0, "WORDS", value)


@contextlib.contextmanager
def _each_kind(b: Builder, kinds: Value) -> Iterator[tuple[Value, Value, Value]]:
    """A loop over each value's kind, its number, and the number of its first word."""
    number, at = b.variable(I64, 0), b.variable(I64, 0)
    with b.leavable(repeats=True) as loop:
        kind = b.op("zext", b.read(b.add(kinds, b.get(number)), 0, "plan", I8), to=I64)
        b.break_if(b.eq(kind, 0), loop)
        yield kind, b.get(number), b.get(at)
        b.set(number, b.add(b.get(number), 1))
        b.set(at, b.add(b.get(at), b.select(b.eq(kind, WordKind.WIDE), 4, 1)))


def _box_four(run: Value, at: Value, b: Builder, low: Value) -> Value:
    return box_wide(b, low, *(_word(b, run, b.add(at, more)) for more in (1, 2, 3)))


@Subroutine
def _box_words(b: Builder, run: Value, kinds: Value) -> Value:
    """Turns each value into a reference that its word owns. Gives their number, or else _NO_MEMORY."""
    count, has_failed = b.variable(I64, 0), b.variable(I64, 0)
    with _each_kind(b, kinds) as (kind, number, at):
        word, made = _word(b, run, at), b.variable(I64)
        with b.leavable() as done:
            with b.when(b.le(WordKind.OBJECT, kind)):
                b.set(made, word)
                with b.when(b.eq(kind, WordKind.OBJECT)):
                    acquire(b, word)
                    b.break_if(TRUE, done)
                with b.count(WordKind.OBJECT + 1, kind):
                    b.perform(c_function("Py_DecRef"), word)
                b.break_if(TRUE, done)
            makers = _MAKERS | {WordKind.WIDE: functools.partial(_box_four, run, at)}
            for each, make in makers.items():
                with b.when(b.eq(kind, each)):
                    b.set(made, make(b, word))
                    b.break_if(b.ne(b.get(made), 0), done)
            b.set(has_failed, 1)
        _set_word(b, run, number, b.get(made))
        b.set(count, b.add(number, 1))
    b.return_if(b.eq(b.get(has_failed), 0), b.get(count))
    with runs.python_may_run(b, run), b.count(0, b.get(count)) as number:
        b.perform(c_function("Py_DecRef"), _word(b, run, number))
    return b.add(_NO_MEMORY, 0)


@Subroutine
def _release_words(b: Builder, run: Value, count: Value) -> None:
    with b.count(0, count) as number:
        release(b, run, _word(b, run, number))


@rarely_run
def _unbox_words(b: Builder, run: Value, kinds: Value, items: Value) -> None:
    """The other way, from an array of objects that are known to fit. A character comes as an integer."""
    with _each_kind(b, kinds) as (kind, number, at):
        item = b.read(b.add(items, b.mul(number, 8)), 0, "item")
        _set_word(b, run, at, item)
        with b.when(b.lt(WordKind.OBJECT, kind)):
            acquire(b, item)
        with b.when(b.eq(kind, WordKind.INT)):
            _set_word(b, run, at, api(b, "PyLong_AsLongLong", item))
        with b.when(b.eq(kind, WordKind.FLOAT)):
            _set_word(b, run, at, float_value(b, item))
        with b.when(b.eq(kind, WordKind.WIDE)):
            read_wide(b, item, b.add(words_of(b, run), b.mul(at, 8)))


@functools.cache
def tuple_maker(kinds: tuple[WordKind, ...]) -> Subroutine:
    """It takes borrowed values of those kinds, none of which is wide."""

    def make(b: Builder, *words: Value) -> Value:
        made = api(b, "PyTuple_New", len(words))
        give_up_if_null(b, made)
        for index, (kind, word) in enumerate(zip(kinds, words, strict=True)):
            if kind is WordKind.OBJECT:
                acquire(b, item := word)
            else:
                with b.when(b.eq(item := _MAKERS[kind](b, word), 0), is_rare=True):
                    b.perform(c_function("Py_DecRef"), made)
                give_up_if_null(b, item)
            b.write(made, objects.TUPLE_ITEMS + 8 * index, "item", item)
        if WordKind.OBJECT not in kinds:  # The collector would find that it needn't look at it.
            b.perform(c_function("PyObject_GC_UnTrack"), made)
        return made

    return Subroutine(make, f"make_tuple_{''.join(map(str, kinds))}", len(kinds))


@Subroutine
def make_tuple(b: Builder, run: Value, kinds: Value, count: Value) -> Value:
    """Of borrowed values."""
    made = api(b, "PyTuple_New", count)
    give_up_if_null(b, made)
    return _filled(b, run, kinds, made, b.add(made, objects.TUPLE_ITEMS))


@Subroutine
def make_list(b: Builder, run: Value, kinds: Value, count: Value) -> Value:
    made = api(b, "PyList_New", count)
    give_up_if_null(b, made)
    return _filled(b, run, kinds, made, list_items(b, made))


def _filled(b: Builder, run: Value, kinds: Value, made: Value, items: Value) -> Value:
    count = _box_words(b, run, kinds)
    with b.when(b.eq(count, _NO_MEMORY), is_rare=True):
        b.perform(c_function("Py_DecRef"), made)
        give_up_if_null(b, b.add(0, 0))
    with b.count(0, count) as number:
        b.write(b.add(items, b.mul(number, 8)), 0, "item", _word(b, run, number))
    return made


@Subroutine
def make_table(b: Builder, run: Value, kinds: Value, is_a_dict: Value) -> Value:
    """A set of borrowed values, or a dict whose keys and values alternate. The keys have to be plain."""
    count = _box_words(b, run, kinds)
    give_up_if_null(b, b.sub(count, _NO_MEMORY))
    made, status = b.variable(I64), b.variable(I64, 0)
    with b.when(b.ne(is_a_dict, 0)):
        b.set(made, api(b, "PyDict_New"))
        with b.when(b.ne(b.get(made), 0)), b.count(0, b.op("lshr", count, 1)) as pair:
            key, value = (_word(b, run, b.add(b.mul(pair, 2), at)) for at in (0, 1))
            with b.when(b.eq(b.get(status), 0)):
                b.set(status, api(b, "PyDict_SetItem", b.get(made), key, value, gives=I32))
    with b.when(b.eq(is_a_dict, 0)):
        b.set(made, api(b, "PySet_New", 0))
        with b.when(b.ne(b.get(made), 0)), b.count(0, count) as number, b.when(b.eq(b.get(status), 0)):
            b.set(status, api(b, "PySet_Add", b.get(made), _word(b, run, number), gives=I32))
    with b.when(b.ne(b.get(status), 0), is_rare=True):
        b.perform(c_function("Py_DecRef"), b.get(made))
        b.set(made, 0)
    _release_words(b, run, count)
    give_up_if_null(b, b.get(made))
    return b.get(made)


@Subroutine
def make_instance(b: Builder, run: Value, kinds: Value, allocate: Value, cls: Value) -> Value:
    """Gives an empty one, and leaves the values as references for the caller to put into it."""
    count = _box_words(b, run, kinds)
    give_up_if_null(b, b.sub(count, _NO_MEMORY))
    made = b.call(allocate, cls, id(()), 0)
    with b.when(b.eq(made, 0), is_rare=True):
        _release_words(b, run, count)
    give_up_if_null(b, made)
    return made


@Subroutine
def call_quietly(b: Builder, run: Value, kinds: Value, function: Value) -> Value:
    """For a builtin that runs no Python code on these borrowed values, and changes nothing if it raises."""
    count = _box_words(b, run, kinds)
    give_up_if_null(b, b.sub(count, _NO_MEMORY))
    result = api(b, "PyObject_Vectorcall", function, words_of(b, run), count, 0)
    _release_words(b, run, count)
    give_up_if_null(b, result)
    return result


@Subroutine
def call_on_objects(b: Builder, run: Value, function: Value, count: Value) -> Value:
    """The same, where all the values are objects."""
    result = api(b, "PyObject_Vectorcall", function, words_of(b, run), count, 0)
    give_up_if_null(b, result)
    return result


def _measure_depth(b: Builder, run: Value) -> None:
    left = b.read(get(b, run, RunWord.THREAD), objects.RECURSION_LEFT, "thread", I32)
    put(b, run, RunWord.DEEPEST, b.sub(b.op("sext", left, to=I64), _SPARE_FRAMES))


@Subroutine
def call_at_depth(b: Builder, run: Value, function: Value, args: Value, count: Value, depth: Value) -> Value:
    """Compiled calls have no frames, so they count against the recursion limit only while Python runs."""
    thread = get(b, run, RunWord.THREAD)

    def add_to_limit(change: Value) -> None:
        left = b.read(thread, objects.RECURSION_LEFT, "thread", I32)
        b.write(thread, objects.RECURSION_LEFT, "thread", b.add(left, b.op("trunc", change, to=I32)))

    add_to_limit(b.sub(0, depth))
    with runs.python_may_run(b, run):
        result = api(b, "PyObject_Vectorcall", function, args, count, 0)
    add_to_limit(depth)
    _measure_depth(b, run)
    return result


@Subroutine
def call_python(b: Builder, run: Value, kinds: Value, function: Value, depth: Value) -> Value:
    """Gives NULL if it raises."""
    count = _box_words(b, run, kinds)
    b.return_if(b.eq(count, _NO_MEMORY), 0)
    result = call_at_depth(b, run, function, words_of(b, run), count, depth)
    _release_words(b, run, count)
    return result


@Subroutine
def set_handled(b: Builder, run: Value, exception: Value) -> None:
    """Has `sys.exception()` give one that the caller holds, or with NULL, what it gave before the run."""
    place = b.read(get(b, run, RunWord.THREAD), objects.HANDLED_EXCEPTION, "thread")
    old, outer = b.read(place, 0, "item"), get(b, run, RunWord.OUTER_EXCEPTION)
    is_handling = b.ne(outer, runs.NOT_HANDLING)
    b.return_if(b.op("and", b.eq(exception, 0), b.not_(is_handling)), 0)
    b.perform(c_function("Py_IncRef"), exception)
    b.write(place, 0, "item", b.select(b.eq(exception, 0), outer, exception))
    saved = b.select(b.eq(exception, 0), runs.NOT_HANDLING, b.select(is_handling, outer, old))
    put(b, run, RunWord.OUTER_EXCEPTION, saved)
    with b.when(is_handling):
        b.perform(c_function("Py_DecRef"), old)


@rarely_run
def take_exception(b: Builder, run: Value, hidden: Value) -> Value:
    """The one that has been raised, or None. So many entries are taken off the front of its traceback."""
    parts = reserve(b, 3)
    pointers = [b.add(parts, 8 * index) for index in range(3)]
    b.perform(c_function("PyErr_Fetch"), *pointers)
    with b.when(b.eq(b.read(parts, 0, "item"), 0)):
        acquire(b, id(None))
        b.return_if(TRUE, id(None))
    with runs.python_may_run(b, run):
        b.perform(c_function("PyErr_NormalizeException"), *pointers)
    kind, error, first = (b.read(each, 0, "item") for each in pointers)
    link = b.variable(I64, first)
    with b.count(0, hidden), b.when(b.ne(b.get(link), 0)):
        b.set(link, b.read(b.get(link), object.__basicsize__, "item"))
    b.perform(
        c_function("PyException_SetTraceback"), error, b.select(b.eq(b.get(link), 0), id(None), b.get(link))
    )
    for each in kind, first:
        b.perform(c_function("Py_DecRef"), each)
    return error


@Subroutine
def keep_in_traceback(b: Builder, run: Value, kinds: Value, count: Value, error: Value) -> None:
    """Borrowed values go into a finished frame's `f_trace`, to live as long as the traceback."""
    link = api(b, "PyException_GetTraceback", error)
    b.return_if(b.eq(link, 0), 0)
    kept = make_tuple(b, run, kinds, count)
    with b.when(b.op("and", b.ne(kept, 0), b.ne(link, id(None)))):
        frame = b.read(link, object.__basicsize__ + 8, "item")
        api(b, "PyObject_SetAttr", frame, id(_F_TRACE), kept, gives=I32)
    for each in kept, link:
        b.perform(c_function("Py_DecRef"), each)


_F_TRACE = "f_trace"


@saving_registers
def poll(b: Builder, run: Value, left: Value, function: Value) -> Value:
    """Looks at the clock, and now and then calls a Python function. That runs handlers and other threads."""
    fuel = planned(b, run, PlanWord.FUEL)
    put(b, run, RunWord.COVERED, b.add(get(b, run, RunWord.COVERED), b.sub(fuel, left)))
    put(b, run, RunWord.FUEL, fuel)
    time = now(b, reserve(b, 2))
    b.return_if(b.lt(time, get(b, run, RunWord.NEXT_POLL)), fuel)
    put(b, run, RunWord.NEXT_POLL, b.add(time, planned(b, run, PlanWord.INTERVAL)))
    result = call_at_depth(b, run, function, 0, 0, 0)
    b.perform(c_function("Py_DecRef"), result)
    return b.select(b.eq(result, 0), 0, fuel)


@rarely_run
def _record(b: Builder, run: Value, kinds: Value) -> Value:
    """A list of the exit's number, the work done, the exception or None, and the values.

    NULL if it raises.
    """
    error = take_exception(b, run, 0)
    count = _box_words(b, run, kinds)
    fuel = b.sub(planned(b, run, PlanWord.FUEL), get(b, run, RunWord.FUEL))
    numbers = get(b, run, RunWord.EXIT), b.add(get(b, run, RunWord.COVERED), fuel)
    record = b.variable(I64, 0)
    with b.when(b.ne(count, _NO_MEMORY)):
        b.set(record, api(b, "Py_BuildValue", _RECORD_FORMAT_ADDRESS, *numbers, error))
    with b.count(0, count) as number, b.when(b.ne(b.get(record), 0)):
        status = api(b, "PyList_Append", b.get(record), _word(b, run, number), gives=I32)
        with b.when(b.lt(status, 0)):
            b.perform(c_function("Py_DecRef"), b.get(record))
            b.set(record, 0)
    _release_words(b, run, count)
    release(b, run, error)
    return b.get(record)


_RECORD_FORMAT = b"[LLO]"
_RECORD_FORMAT_ADDRESS = id(_RECORD_FORMAT) + objects.BYTES_DATA


@rarely_run
def leave(b: Builder, run: Value) -> None:
    """Takes the exit whose number and values are in the run."""
    set_handled(b, run, 0)
    exits = planned(b, run, PlanWord.EXITS)
    kinds = b.read(b.add(exits, b.mul(get(b, run, RunWord.EXIT), 8)), 0, "plan")
    put(b, run, RunWord.RECORD, _record(b, run, kinds))


@rarely_run
def finish(b: Builder, run: Value, depth: Value, kinds: Value) -> Value:
    """Has Python finish a compiled call that has left.

    Gives HAS_FINISHED if its result is in the run's words.

    Otherwise it gives NULL, or a result that hasn't got the usual shape.
    """
    record, args = get(b, run, RunWord.RECORD), reserve(b, 1)
    put(b, run, RunWord.EXIT, 0)
    b.return_if(b.eq(record, 0), 0)
    b.write(args, 0, "item", record)
    answer = call_at_depth(b, run, get(b, run, RunWord.HANDLER), args, 1, depth)
    release(b, run, record)
    b.return_if(b.eq(answer, 0), 0)
    with b.when(b.eq(b.read(answer, objects.TYPE, "type"), id(tuple))):
        result = tuple_item(b, answer, 0)
        acquire(b, result)
        b.perform(c_function("Py_DecRef"), answer)
        b.return_if(TRUE, result)
    _unbox_words(b, run, kinds, list_items(b, answer))
    b.perform(c_function("Py_DecRef"), answer)
    return b.add(HAS_FINISHED, 0)


HAS_FINISHED = 1


@rarely_run
def enter(b: Builder, module: Value, given: Value) -> Value:
    """A builtin function. It takes a list that `Entering` describes, empties it, and gives a record."""
    items = list_items(b, given)
    handler, *numbers = (b.read(items, 8 * index, "item") for index in range(Entering.VALUES))
    entrance, lowest = (api(b, "PyLong_AsLongLong", each) for each in numbers)
    plan, function, entry, kinds, result_kinds = (b.read(entrance, 8 * index, "plan") for index in range(5))
    run = reserve(b, b.read(plan, 8 * PlanWord.SIZE, "plan"))
    fuel, interval = (b.read(plan, 8 * word, "plan") for word in (PlanWord.FUEL, PlanWord.INTERVAL))
    start: dict[RunWord, Operand] = {
        RunWord.PLAN: plan,
        RunWord.HANDLER: handler,
        RunWord.THREAD: api(b, "PyThreadState_Get"),
        RunWord.OWNER: b.read(given, objects.OWNER, "owner") if FREE_THREADED else 0,
        RunWord.FUEL: fuel,
        RunWord.COVERED: 0,
        RunWord.NEXT_POLL: b.add(now(b, words_of(b, run)), interval),
        RunWord.IS_STALE: 1,
        RunWord.LOWEST: lowest,
        RunWord.EXIT: 0,
        RunWord.OUTER_EXCEPTION: runs.NOT_HANDLING,
    }
    for word, value in start.items():
        put(b, run, word, value)
    _measure_depth(b, run)
    runs.hold_collections(b, run)
    _unbox_words(b, run, kinds, b.add(items, 8 * Entering.VALUES))
    # The list keeps only what the code borrows. It has its own reference to the rest, so none dies here.
    with _each_kind(b, kinds) as (kind, number, _), b.when(b.lt(WordKind.OBJECT, kind)):
        acquire(b, id(None))
        b.perform(c_function("PyList_SetItem"), given, b.add(number, Entering.VALUES), id(None))
    result = b.call(function, run, 0, entry, *(_word(b, run, index) for index in range(MOST_PARAMETERS)))
    with b.when(b.eq(get(b, run, RunWord.EXIT), 0)):
        _set_word(b, run, 0, result)
        put(b, run, RunWord.RECORD, _record(b, run, result_kinds))
    runs.allow_collections(b, run)
    api(b, "PyList_SetSlice", given, 0, length_of(b, given), 0, gives=I32)
    return get(b, run, RunWord.RECORD)
