"""Runs a program, and records all that it does and all that it fails to let go of."""

import collections
import functools
import gc
import sys
import types

from frametools.machine.ir import model
from tests.generated.objects import world
from tests.generated.objects.pictures import FILENAME, picture, picture_of_error
from tests.processes import HAS_GIL

CALLS = {"first call": False, "second call": False, "late call": True}
_MODULE = "generated"
_CLASSES = tuple(value for value in vars(world).values() if isinstance(value, type))


@functools.lru_cache(1)
def _code_of(source):
    return compile(source, FILENAME, "exec")


def _census():
    """The sentinels' reference counts and the live instances. It is quick only after `gc.freeze()`."""
    model._integer.cache_clear()  # It has the last few constants that were compiled.
    counts = collections.Counter({f"POOL.{k}": sys.getrefcount(v) for k, v in vars(world.POOL).items()})
    for kind, count in collections.Counter(map(type, gc.get_objects())).items():
        if issubclass(kind, _CLASSES):
            counts[kind.__name__] += count
    return counts


def _changes_since(before):
    counts = _census()
    counts.subtract(before)
    return {name: change for name, change in counts.items() if change}


def _drain_log():
    entries = [picture(entry, {}) for entry in world.LOG]
    world.LOG.clear()
    return entries


def _call(function, namespace, late):
    arguments = namespace["arguments"](late)
    result = error = None
    try:
        result = function(*arguments)
    except Exception as raised:
        world.log("raised")  # What only the traceback's frames hold dies after this.
        error = picture_of_error(raised)
    numbers = {}
    record = {
        "exception": error,
        "log": _drain_log(),
        "result": picture(result, numbers),
        "arguments": [picture(argument, numbers) for argument in arguments],
        "globals": {k: picture(v, numbers) for k, v in namespace.items() if _is_data(k, v)},
    }
    world.disarm()
    del numbers, result, arguments
    world.restore_pool()
    record["log of dropping the result and arguments"] = _drain_log()
    return record


def _is_data(name, value):
    is_shared = value is getattr(world, name, None) and name != "POOL"
    return not (is_shared or name.startswith("__") or name in ("main", "arguments"))


def _run(source, prepare):
    namespace = {"__name__": _MODULE}
    exec(_code_of(source), namespace)
    function = prepare(namespace["main"])
    try:
        return {name: _call(function, namespace, late) for name, late in CALLS.items()}
    finally:
        for value in namespace.values():  # Machine code keeps its functions, but mustn't keep their data.
            if type(value) is types.FunctionType and value.__globals__ is namespace:
                value.__defaults__ = None
        namespace.clear()  # It is in a cycle with its functions.


def _may_need_collection(source, record):
    """Tracebacks make cycles. Without the GIL, only the collector frees a function and its defaults."""
    may_catch = "except" in source or "with Manager" in source
    return may_catch or not HAS_GIL or any(call["exception"] for call in record.values())


def _log_unraisable(unraisable):
    world.log(("unraisable", unraisable.exc_type))


def observe(source, prepare=lambda main: main):
    """Pictures of the `CALLS` to `prepare(main)` in a fresh load, and as "leaks" the counts that moved.

    The collector is off meanwhile. An instance that waits for it is reported, unless an exception was
    involved. References to sentinels may wait: a compiled function's cache holds some, and is in a cycle.
    """
    was_enabled, hook = gc.isenabled(), sys.unraisablehook
    gc.disable()
    sys.unraisablehook = _log_unraisable
    try:
        world.restore_pool()
        world.LOG.clear()
        before = _census()
        record = _run(source, prepare)
        world.LOG.clear()
        leaks = _changes_since(before)
        if leaks:
            gc.collect()
            world.LOG.clear()
            overdue = {name: count for name, count in leaks.items() if not name.startswith("POOL.")}
            leaks = _changes_since(before)
            if overdue and not leaks and not _may_need_collection(source, record):
                leaks = {"until collected": overdue}
        return {**record, "leaks": leaks}
    finally:
        sys.unraisablehook = hook
        if was_enabled:
            gc.enable()
