"""Turns the symbols of C++ and Rust back into names, with the system's C++ runtime if it has one."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
from typing import Any

_RUNTIMES = ("libstdc++.so.6", "libc++abi.so.1")
# The runtime recurses on a symbol, and each reference to an earlier part may double the name's length.
_LONGEST, _MOST_REFERENCES = 1024, 32
_REFERENCE = re.compile(r"[ST][0-9A-Z]*_")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_RUST_ESCAPE = re.compile(r"(?:(?<!\w)_)?\$(\w\w?|u[0-7][0-9a-f])\$")
_RUST_SIGNS = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ","}


def demangled(symbol: str) -> str:
    """The symbol as it is, if it is not mangled or that can't be undone."""
    is_modest = len(symbol) <= _LONGEST and len(_REFERENCE.findall(symbol)) <= _MOST_REFERENCES
    if not (symbol.startswith("_Z") and is_modest and (runtime := _runtime())):
        return symbol
    demangle, free = runtime
    if not (address := demangle(symbol.encode(), None, None, None)):
        return symbol
    name = ctypes.string_at(address).decode(errors="backslashreplace")
    free(ctypes.c_void_p(address))
    if not _RUST_HASH.search(name):
        return name
    return _RUST_ESCAPE.sub(_rust_sign, _RUST_HASH.sub("", name).replace("..", "::"))


def _rust_sign(escape: re.Match[str]) -> str:
    return chr(int(escape[1][1:], 16)) if len(escape[1]) == 3 else _RUST_SIGNS.get(escape[1], escape[0])


@functools.cache
def _runtime() -> tuple[Any, Any] | None:
    for name in _RUNTIMES:
        with contextlib.suppress(OSError, AttributeError):
            demangle = ctypes.CDLL(name)["__cxa_demangle"]
            demangle.restype = ctypes.c_void_p
            return demangle, ctypes.CDLL(None).free
    return None
