"""What C classes compute for their attributes and their own spelling, done again from their structs."""

from __future__ import annotations

import datetime
import math
from collections.abc import Callable
from typing import Any

from frametools.frames.values import Unreadable, Value
from frametools.frames.values.live import look_at
from frametools.native.layouts.structs import StructShape
from frametools.outside.objects import arrays
from frametools.outside.objects.arrays import Pointer
from frametools.outside.reader import Reader

# A getter gives a `Value`, a `Pointer`, or a plain object of our own.
Getter = Callable[[Value, Reader], Any]

_FUTURE_STATES = dict(enumerate(map(look_at, ["PENDING", "CANCELLED", "FINISHED"])))
_GENERATORS = {"generator": "gi", "coroutine": "cr", "async_generator": "ag"}
_MOST_DECIMAL_WORDS = 16
_IDENT_IN_HANDLE = 16
_ZONE_FOLDERS = ("/usr/share/zoneinfo", "/usr/lib/zoneinfo", "/usr/share/lib/zoneinfo", "/etc/zoneinfo")


def _field(struct: str, field: str) -> Getter:
    return lambda value, reader: Pointer(reader.get(value.address, struct, field))


def private_shape(value: Value, reader: Reader) -> StructShape:
    """The form of the value's private struct. This refuses an instance of an unknown size."""
    owner = value.cls.private_owner
    return reader.structs.private(owner.key, owner.size)


def _private(value: Value, reader: Reader, struct: str, field: str) -> int:
    """Unlike `internals`, this confirms the number, and none of the struct's pointers."""
    private_shape(value, reader)
    return reader.get(value.address, struct, field)


def _task_name(task: Value, reader: Reader) -> Any:
    """From 3.12 a task keeps only its number until someone asks for its name."""
    name = task.inner("name")
    return f"Task-{name.plain()}" if name.cls.key == "int" else name


def _zone(struct: str) -> Getter:
    def read(moment: Value, reader: Reader) -> Any:
        is_aware = reader.get(moment.address, struct, "hastzinfo")
        return _field(struct, "tzinfo")(moment, reader) if is_aware else None

    return read


def _is_running(generator: Value, reader: Reader) -> bool:
    state = reader.sample(generator.address, "PyGenObject", "gi_frame_state")
    return state == reader.constants["FRAME_EXECUTING"]


def _function_name(function: Value, reader: Reader) -> str:
    """A `PyMethodDef` starts with its name."""
    return reader.c_string(reader.word(reader.get(function.address, "PyCFunctionObject", "m_ml")))


def _code_of(frame: Value, reader: Reader) -> Pointer:
    """From 3.14 the low bits of the reference are flags."""
    inner = reader.get(frame.address, "PyFrameObject", "f_frame")
    return Pointer(reader.get(inner, "_PyInterpreterFrame", "f_executable") & ~3)


def _timeout(socket: Value, reader: Reader) -> float | None:
    nanoseconds: int = socket.internals()["timeout"]
    return None if nanoseconds < 0 else nanoseconds / 1e9


GETTERS: dict[str, dict[str, Getter]] = {
    "BaseException": {"args": _field("PyBaseExceptionObject", "args")},
    "cell": {"cell_contents": _field("PyCellObject", "ob_ref")},
    "function": {
        "__qualname__": _field("PyFunctionObject", "func_qualname"),
        "__code__": _field("PyFunctionObject", "func_code"),
    },
    "builtin_function_or_method": {
        "__self__": _field("PyCFunctionObject", "m_self"),
        "__name__": _function_name,
    },
    "cython_function_or_method": {"__name__": _function_name},  # It starts as a builtin function does.
    "frame": {"f_code": _code_of},
    **{
        kind: {"__qualname__": _field("PyGenObject", "gi_qualname"), f"{prefix}_running": _is_running}
        for kind, prefix in _GENERATORS.items()
    },
    "datetime.datetime": {"tzinfo": _zone("PyDateTime_DateTime")},
    "datetime.time": {"tzinfo": _zone("PyDateTime_Time")},
    "_io.FileIO": {"closed": lambda file, reader: _private(file, reader, "raw_file", "fd") < 0},
    "_socket.socket": {"timeout": _timeout},
    "_thread._ThreadHandle": {
        "ident": lambda handle, reader: reader.word(handle.internals()["handle"] + _IDENT_IN_HANDLE)
    },
    "_asyncio.Future": {
        "_state": lambda future, reader: _FUTURE_STATES.get(_private(future, reader, "future", "state")),
        "_loop": _field("future", "loop"),
        "_exception": _field("future", "exception"),
        # The lowest flag is set for as long as nobody has asked for the exception.
        "_log_traceback": lambda future, reader: bool(_private(future, reader, "future", "flags") & 1),
    },
    "_asyncio.Task": {
        "_name": _task_name,
        "_coro": _field("task", "coroutine"),
        "_fut_waiter": _field("task", "waiter"),
        "_num_cancels_requested": lambda task, reader: reader.get(task.address, "task", "cancel_requests"),
    },
    "array.array": {"typecode": arrays.type_code},
    "numpy.ndarray": {
        "dtype": _field("ndarray__start", "dtype"),
        "shape": arrays.shape_of,
        "size": lambda array, reader: math.prod(arrays.shape_of(array, reader)),
    },
}


def _lock(lock: Value, reader: Reader) -> str:
    state = "locked" if lock.internals()["locked"] & 1 else "unlocked"
    return f"<{state} _thread.lock object at {lock.address:#x}>"


def _reentrant_lock(lock: Value, reader: Reader) -> str:
    state = lock.internals()
    if (count := state.get("count")) is None:  # The newer struct counts only the entries after the first.
        count = state["reentries"] + 1 if state["locked"] & 1 else 0
    name = lock.cls.full_name() if lock.cls.is_fixed else lock.cls.name
    held = f"owner={state['owner']} count={count}"
    return f"<{'locked' if count else 'unlocked'} {name} object {held} at {lock.address:#x}>"


def _decimal(number: Value, reader: Reader) -> str:
    import decimal

    private_shape(number, reader)
    state = reader.record(number.address, "decimal")
    if state["length"] > _MOST_DECIMAL_WORDS:
        raise Unreadable("the decimal is too long to copy")
    words = reader.array("Q", state["words"], state["length"])
    # A word has 19 digits, and the least come first. The lowest flag is the sign, and the next three a kind.
    digits = str(sum(word * 10 ** (19 * index) for index, word in enumerate(words))) if words else ""
    special = {2: "Infinity", 4: f"NaN{digits}", 8: f"sNaN{digits}"}.get(state["flags"] & 14)
    sign = "-" if state["flags"] & 1 else ""
    return str(decimal.Decimal(sign + (special or f"{digits}E{state['exponent']}")))


def _interval(delta: Value) -> datetime.timedelta:
    return datetime.timedelta(*(delta.as_a(int, name) for name in ("days", "seconds", "microseconds")))


def _moment(kind: Any, struct: str) -> Callable[[Value, Reader], str]:
    def spell(moment: Value, reader: Reader) -> str:
        fields = ["data"] if kind is datetime.date else ["data", "fold"]
        state = reader.record(moment.address, struct, *fields)
        # A date is two bytes of year, the month and the day. A time is three fields, and three bytes of
        # microseconds. A datetime is both.
        data = state["data"]
        day = [int.from_bytes(data[:2]), *data[2:4]] if kind is not datetime.time else []
        if kind is datetime.date:
            return str(kind(*day).isoformat())
        clock = [*data[-6:-3], int.from_bytes(data[-3:])]
        zone = _own_zone(moment.get("tzinfo"), reader)
        return str(kind(*day, *clock, zone, fold=state["fold"]).isoformat())

    return spell


def _own_zone(zone: Value | None, reader: Reader) -> datetime.tzinfo | None:
    """A time zone of ours that gives the same offsets, if there is one. Its rules are the target's own."""
    if zone is not None and zone.cls.key == "datetime.timezone":
        return datetime.timezone(_interval(zone.inner("offset")))
    if zone is None or zone.cls.key != "zoneinfo.ZoneInfo" or not (key := zone.get("key")):
        return None
    import io
    import zoneinfo

    for folder in _ZONE_FOLDERS:
        if (data := reader.image.file_contents(f"{folder}/{key.as_a(str)}")).startswith(b"TZif"):
            return zoneinfo.ZoneInfo.from_file(io.BytesIO(data))
    return None


SPELLINGS: dict[str, Callable[[Value, Reader], str]] = {
    "_thread.lock": _lock,
    "_thread.RLock": _reentrant_lock,
    "decimal.Decimal": _decimal,
    "datetime.timedelta": lambda delta, reader: repr(_interval(delta)),
    "datetime.datetime": _moment(datetime.datetime, "PyDateTime_DateTime"),
    "datetime.date": _moment(datetime.date, "PyDateTime_Date"),
    "datetime.time": _moment(datetime.time, "PyDateTime_Time"),
    "numpy.dtype": arrays.dtype_name,
    "numpy.datetime64": arrays.moment_text,
}
