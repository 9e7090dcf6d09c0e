"""Runs a function plain and compiled, and compares all that a caller could notice."""

import collections
import contextlib
import io
import re
import sys
import types
import warnings

import numpy as np

import frametools

SOME = range(1, sys.maxsize)

_SIMPLE = (type(None), bool, int, str, bytes, range, slice, type(...), type(NotImplemented))


class Picture:
    """Turns values into comparable data: types, contents, and which parts are one object or share memory."""

    def __init__(self):
        self._seen = {}
        self._arrays = []

    def of(self, value):
        kind = type(value)
        if kind in _SIMPLE:
            return kind.__name__, repr(value)
        if kind in (float, complex):
            return kind.__name__, repr(value)
        if isinstance(value, np.generic):
            return kind.__name__, _bits(np.asarray(value))
        if isinstance(value, type | types.ModuleType | types.BuiltinFunctionType):
            return kind.__name__, value.__name__
        if isinstance(value, np.dtype):
            return "dtype", str(value)
        if kind in (tuple, frozenset):
            return kind.__name__, self._contents(value)
        if id(value) in self._seen:
            return "again", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return kind.__qualname__, self._contents(value), self._attributes(value)

    def _contents(self, value):
        if isinstance(value, np.ndarray):
            shared = [n for n, other in enumerate(self._arrays) if np.shares_memory(value, other)]
            self._arrays.append(value)
            data = [self.of(item) for item in value.flat] if value.dtype == object else _bits(value)
            strides = [stride for stride, size in zip(value.strides, value.shape, strict=True) if size > 1]
            return (
                str(value.dtype),
                value.shape,
                strides if value.size else [],
                value.flags.writeable,
                data,
                shared,
            )
        if isinstance(value, dict):
            return [(self.of(key), self.of(item)) for key, item in value.items()]
        if isinstance(value, set | frozenset):
            return sorted(repr(Picture().of(item)) for item in value)
        if isinstance(value, list | tuple | collections.deque | bytearray):
            return [self.of(item) for item in value]
        if isinstance(value, int | float | str):
            return repr(value.__getnewargs__())
        if isinstance(value, BaseException):
            links = [
                self.of(link) for link in (value.__cause__, value.__context__, value.__suppress_context__)
            ]
            return re.sub(r"0x[0-9a-f]+", "0x", str(value)), links, value.__traceback__ is None
        if isinstance(value, types.FunctionType):
            return value.__qualname__, self.of(value.__defaults__), self.of(value.__kwdefaults__)
        if isinstance(value, types.MethodType):
            return self.of(value.__func__), self.of(value.__self__)
        return None

    def _attributes(self, value):
        slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
        found = {name: getattr(value, name) for name in slots if name[0] != "_" and hasattr(value, name)}
        return [
            (name, self.of(item)) for name, item in (found | dict(getattr(value, "__dict__", {}))).items()
        ]


def _bits(array):
    """Extended floats have padding, whose bytes mean nothing."""
    return repr(array.tolist()) if array.dtype.char in "gG" else array.tobytes()


def observe(function, args, action="always"):
    """Everything about one call: its result or exception, its arguments afterwards, output and warnings."""
    output = io.StringIO()
    with warnings.catch_warnings(record=True) as caught, contextlib.redirect_stdout(output):
        warnings.simplefilter(action)
        try:
            outcome = "returned", function(*args)
        except Exception as error:
            if isinstance(error, frametools.GraphBreak) or _is_ours(error):
                raise
            outcome = "raised", error, _last_line(error)
    picture = Picture()
    return {
        "arguments": picture.of(tuple(args)),
        "outcome": picture.of(outcome),
        "output": output.getvalue(),
        "warnings": [(each.category, str(each.message), each.filename, each.lineno) for each in caught],
    }


def _frames(error):
    traceback = error.__traceback__
    while traceback is not None:
        yield traceback.tb_frame.f_code, traceback.tb_lineno
        traceback = traceback.tb_next


def _is_ours(error):
    """Whether it is a fault of the tracer's, raised by FRAMETOOLS_STRICT. A test pins the name."""
    return any(code.co_name == "_fall_back" for code, _ in _frames(error))


def _last_line(error):
    """Where it was raised. An error in binding the arguments belongs to the caller's line."""
    package = frametools.__path__[0]
    lines = [
        (code.co_filename, line) for code, line in _frames(error) if not code.co_filename.startswith(package)
    ]
    return lines[-1]


def compare(function, *calls, graphs=SOME, breaks=0, backend="eager", fullgraph=False, reset=lambda: None):
    """Makes each call twice over, plain and then compiled, so that both a trace and a cache hit are checked.

    A call is a function that returns the arguments; it may also change state that `function` reads.
    `reset` puts that state back before each side. `graphs` and `breaks` are each a count, or the counts that
    are allowed. They make sure that falling back can't pass for capture: a caller that expects all the work
    to be left to plain Python says `graphs=0`.
    """
    compiled = frametools.compile(function, backend=backend, fullgraph=fullgraph)
    calls = [call for call in calls or [tuple] for _ in range(2)]
    # Under "always", machine code is of another variant than the one that most programs get.
    action, sides = "default" if backend == "llvm" else "always", []
    for version in (function, compiled):
        reset()
        sides.append([observe(version, call(), action) for call in calls])
    for number, (plain, ours) in enumerate(zip(*sides, strict=True)):
        assert ours == plain, f"call {number // 2} differs:\n{_difference(plain, ours)}"
    info = compiled.cache_info()
    found = "\n".join(map(str, compiled.cache_clear.__self__.breaks.values()))
    assert info.misses > 0, "it was never traced"
    assert _allows(graphs, info.graphs) and _allows(breaks, info.breaks), f"{info}\n{found}"
    return compiled


def _allows(expected, count):
    return count == expected if isinstance(expected, int) else count in expected


def _difference(plain, ours):
    return "\n".join(
        f"{key}:\n  plain    {plain[key]}\n  compiled {ours[key]}" for key in plain if plain[key] != ours[key]
    )
