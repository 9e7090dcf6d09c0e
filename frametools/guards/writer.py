"""Writes the flat Python functions that guards and segments compile to."""

from __future__ import annotations

import builtins
import functools
import itertools
import keyword
import linecache
import math
import re
import weakref
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from frametools.guards.values import Pin, brief

GENUINE_BUILTINS = dict(vars(builtins))  # a program that rebinds `len` must not change what a guard means
_serial = itertools.count(1)
# Serials are reused, as a free-threaded build never frees a code object's file name.
_spare_serials: dict[int, object] = {}
_watched: dict[int, object] = {}  # for each serial, the weak references that tell of its function's death


class Names:
    """Hands out identifiers. A hint is user text, so only its harmless characters are kept."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = set(reserved)
        self._counts: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        stem = name = "_".join(re.findall(r"[A-Za-z0-9]+", hint))[-40:].lstrip("_0123456789") or "v"
        while name in self._taken or name in GENUINE_BUILTINS or keyword.iskeyword(name):
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def is_spelled_exactly(value: Any) -> bool:
    """Whether its repr is short source text that gives the value back."""
    kind = type(value)
    return (
        value is None
        or kind is bool
        or (kind is int and value.bit_length() < 256)
        or (kind is float and math.isfinite(value))
        or ((kind is str or kind is bytes) and len(value) < 200)
    )


class Writer:
    """Names, constants and lines of one generated function."""

    def __init__(self, careful: bool = False) -> None:
        self.names = Names()
        self.constants: dict[str, object] = {}
        # Careful code may run although an earlier guard has failed, so it can't rely on that guard.
        self.careful = careful
        self._constant_names: dict[int, str] = {}

    def constant(self, value: Any, hint: str = "") -> str:
        """An expression for a value that is fixed when the function is written."""
        if is_spelled_exactly(value):
            text = repr(value)
            return f"({text})" if text[0] == "-" else text
        if type(value) is Pin:
            return self.constant(value.held, value.label) + ("()" if value.is_weak else "")
        return self.named(value, hint)

    def named(self, value: object, hint: str = "") -> str:
        """A name for this very object, which a literal would not be."""
        if id(value) not in self._constant_names:
            label = brief(value)
            if label in GENUINE_BUILTINS and GENUINE_BUILTINS[label] is value:
                return label
            name = self._constant_names[id(value)] = self.names.fresh(hint or label)
            self.constants[name] = value
        return self._constant_names[id(value)]

    def namespace(self) -> dict[str, Any]:
        return {**self.constants, "__builtins__": GENUINE_BUILTINS, "__name__": "frametools"}

    def compile(self, name: str, source: str, remark: str = "") -> FunctionType:
        """Defines the function, with its source in `linecache` for as long as it lives."""
        try:
            serial, _ = _spare_serials.popitem()
        except KeyError:
            serial = next(_serial)
        filename = f"<frametools {name} {serial}{remark}>"
        namespace = self.namespace()
        exec(compile(source, filename, "exec"), namespace)
        function: FunctionType = namespace.pop(name)
        # The last is called first. They are C code, where no signal handler can run and lose its exception.
        callbacks = (
            functools.partial(_spare_serials.__setitem__, serial),
            functools.partial(linecache.cache.pop, filename),
        )
        _watched[serial] = [weakref.ref(function, callback) for callback in callbacks]
        linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
        return function


def indent(lines: Iterable[str]) -> list[str]:
    return ["    " + line for line in lines]


def define(name: str, parameters: Iterable[str], body: Iterable[str]) -> str:
    return "\n".join([f"def {name}({', '.join(parameters)}):", *(indent(body) or ["    pass"]), ""])
