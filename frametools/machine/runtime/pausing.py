"""How machine code lets Python run: for a request, for signal handlers, and in other threads.

Machine code holds the GIL. So no Python object changes under it, it can keep their values in registers, and
what the GIL makes atomic stays so. Before any Python may run, it *pauses*: it carries out the stores that it
has put off, and gives up its generators' locks. Afterwards it *resumes*: it takes the locks, and looks
whether any datum has changed. Both are done here and not in Python, where a handler could run in the middle.

A poll is a request that does nothing. Entering a Python function is all it takes for CPython to run handlers,
and to hand the GIL to a thread that has asked for it. Releasing it for a moment wouldn't do: that wakes a
waiting thread too late to get it, and starts its wait again.

Each function returns zero, or else `layout.FAILED` with a Python exception set.
"""

from __future__ import annotations

import time
from collections.abc import Callable

from frametools.machine.ir.builder import Builder, Operand
from frametools.machine.ir.model import I64, TRUE, Value, constant
from frametools.machine.runtime import layout
from frametools.native.layouts import FREE_THREADED
from frametools.native.system.foreign import c_function

WRITERS: dict[str, Callable[..., None]] = {}


def _helper(write: Callable[..., None]) -> Callable[..., None]:
    WRITERS[write.__name__.lstrip("_")] = write
    return write


def _word(b: Builder, at: int) -> Value:
    return b.load(I64, b.memory, at)


def _is_set(b: Builder, at: int) -> Value:
    return b.op("ne", _word(b, at), 0)


def _item(b: Builder, at: int, index: Operand) -> Value:
    """Of the list whose address is in that word. Only this call has the list."""
    return b.call(c_function("PyList_GetItem"), _word(b, at), index)


def _invoke(b: Builder, name: str, *args: Value) -> Value:
    return b.produce("invoke", I64, b.memory, *args, detail=name)


def _pass_on(b: Builder, status: Value) -> None:
    b.return_if(b.op("ne", status, 0), layout.FAILED)


def _drop_result(b: Builder, result: Value) -> None:
    b.return_if(b.eq(result, 0), layout.FAILED)
    b.perform(c_function("Py_DecRef"), result)


def _call_on_datum(b: Builder, functions: int, number: Value, *more: Value) -> Value:
    args = _item(b, layout.OWNERS, number), _item(b, layout.KEYS, number), *more
    for offset, arg in enumerate(args):
        b.store(arg, b.memory, layout.ARGUMENTS + offset)
    array = b.add(b.memory, 8 * layout.ARGUMENTS)
    return b.call(c_function("PyObject_Vectorcall"), _item(b, functions, number), array, len(args), 0)


def now(b: Builder, scratch: Value) -> Value:
    """In nanoseconds. It needs two words of scratch memory."""
    b.perform(c_function("clock_gettime"), time.CLOCK_MONOTONIC, scratch)
    return b.add(b.mul(b.load(I64, scratch), 10**9), b.load(I64, scratch, 1))


def _now(b: Builder) -> Value:
    return now(b, b.add(b.memory, 8 * layout.ARGUMENTS))


def _plan_next_poll(b: Builder) -> None:
    b.store(b.add(_now(b), _word(b, layout.POLL_INTERVAL)), b.memory, layout.NEXT_POLL)


def _take_gil(b: Builder) -> None:
    with b.when(_is_set(b, layout.THREAD)):
        b.perform(c_function("PyEval_RestoreThread"), _word(b, layout.THREAD))
        b.store(0, b.memory, layout.THREAD)


@_helper
def _has_changed(b: Builder, number: Value) -> None:
    """Returns whether that datum isn't what the code takes it to be, and notes that too."""
    found = _call_on_datum(b, layout.GETTERS, number)
    b.perform(c_function("Py_DecRef"), found)
    b.return_if(b.eq(found, _item(b, layout.HELD, number)), 0)
    b.perform(c_function("PyErr_Clear"))  # It may have been deleted.
    b.store(1, b.memory, layout.HAS_CHANGED)
    b.return_if(TRUE, 1)


@_helper
def _store_datum(b: Builder, number: Value, value: Value) -> None:
    """It takes over the reference to the value, which is NULL if that couldn't be made.

    Without a GIL, another thread may have stored there meanwhile. Its store then counts as the later one.
    """
    b.return_if(b.eq(value, 0), layout.FAILED)
    with b.when(b.op("ne", _invoke(b, "has_changed", number), 0)):
        b.perform(c_function("Py_DecRef"), value)
        b.return_if(TRUE, 0)
    result = _call_on_datum(b, layout.SETTERS, number, value)
    b.perform(c_function("PyList_SetItem"), _word(b, layout.HELD), number, value)
    _drop_result(b, result)


@_helper
def _pause(b: Builder) -> None:
    """The code may be paused already, and an exception may be set."""
    if FREE_THREADED:
        with b.when(_is_set(b, layout.IS_IN_SECTION)):
            b.perform(c_function("PyCriticalSection_End"), b.add(b.memory, 8 * layout.SECTION))
            b.store(0, b.memory, layout.IS_IN_SECTION)
    has_stores = _is_set(b, layout.PUBLISH)
    b.return_if(b.not_(b.op("or", has_stores, _is_set(b, layout.LOCKS_HELD))), 0)
    # The exception waits in three words of the critical section's, as the calls below must not find one.
    saved = [b.add(b.memory, 8 * (layout.SECTION + word)) for word in range(3)]
    b.perform(c_function("PyErr_Fetch"), *saved)
    with b.count(0, _word(b, layout.LOCKS_HELD)) as number:
        release = _item(b, layout.LOCK_METHODS, b.add(b.mul(number, 2), 1))
        b.perform(c_function("Py_DecRef"), b.call(c_function("PyObject_CallNoArgs"), release))
    b.store(0, b.memory, layout.LOCKS_HELD)
    with b.when(has_stores):
        _pass_on(b, b.call(_word(b, layout.PUBLISH), b.memory, 0))
    b.perform(c_function("PyErr_Restore"), *(b.load(I64, each) for each in saved))


@_helper
def _resume(b: Builder) -> None:
    """Waiting for a lock lets others run, so the data are looked at last."""
    with b.count(_word(b, layout.LOCKS_HELD), _word(b, layout.LOCKS)) as number:
        _drop_result(
            b, b.call(c_function("PyObject_CallNoArgs"), _item(b, layout.LOCK_METHODS, b.mul(number, 2)))
        )
        b.store(b.add(number, 1), b.memory, layout.LOCKS_HELD)
    if FREE_THREADED:
        with b.when(_is_set(b, layout.EXCLUSIVE)):
            section = b.add(b.memory, 8 * layout.SECTION)
            b.perform(c_function("PyCriticalSection_Begin"), section, _word(b, layout.EXCLUSIVE))
            b.store(1, b.memory, layout.IS_IN_SECTION)
    with b.count(0, _word(b, layout.DATA)) as number:
        _invoke(b, "has_changed", number)
    with b.when(_is_set(b, layout.FINGERPRINT)):
        fingerprint = b.call(_word(b, layout.FINGERPRINT), b.memory, 0)
        with b.when(b.op("ne", fingerprint, _word(b, layout.FIRST_FINGERPRINT))):
            b.store(1, b.memory, layout.HAS_CHANGED)


@_helper
def _enter(b: Builder, scratch: Value, function: Value) -> None:
    _plan_next_poll(b)
    with b.when(_is_set(b, layout.FINGERPRINT)):
        b.store(b.call(_word(b, layout.FINGERPRINT), b.memory, 0), b.memory, layout.FIRST_FINGERPRINT)
    with b.when(b.eq(_invoke(b, "resume"), 0)), b.when(b.not_(_is_set(b, layout.HAS_CHANGED))):
        b.store(b.call(function, b.memory, scratch), b.memory, layout.STATUS)
    _take_gil(b)
    _pass_on(b, _invoke(b, "pause"))


@_helper
def _request(b: Builder, site: Value, needed: Value) -> None:
    """Has Python serve a request, and returns its answer."""
    _take_gil(b)
    _pass_on(b, _invoke(b, "pause"))
    b.store(site, b.memory, layout.SITE)
    b.store(needed, b.memory, layout.NEEDED)
    _drop_result(b, b.call(c_function("PyObject_CallNoArgs"), _word(b, layout.HANDLER)))
    _pass_on(b, _invoke(b, "resume"))
    b.return_if(TRUE, _word(b, layout.ANSWER))


@_helper
def _let_go(b: Builder) -> None:
    """Releases the GIL until the next poll."""
    b.return_if(_is_set(b, layout.THREAD), 0)
    with b.when(b.not_(_is_set(b, layout.STAYS_RELEASED))):
        _pass_on(b, _invoke(b, "pause"))
    b.store(b.call(c_function("PyEval_SaveThread")), b.memory, layout.THREAD)


@_helper
def _poll(b: Builder) -> None:
    stays_released = _is_set(b, layout.STAYS_RELEASED)
    with b.when(b.le(_word(b, layout.NEXT_POLL), _now(b))):
        _pass_on(b, _invoke(b, "request", constant(layout.POLL), constant(-1)))
        _plan_next_poll(b)
    with b.when(stays_released):
        b.return_if(TRUE, _invoke(b, "let_go"))
    with b.when(_is_set(b, layout.THREAD)):
        _take_gil(b)
        _pass_on(b, _invoke(b, "resume"))
