"""How the supported versions differ, said once."""

from __future__ import annotations

import dis
import sys

from frametools.errors import UnsupportedInterpreterError

VERSION = sys.version_info[:2]
SUPPORTED = sys.implementation.name == "cpython" and (3, 11) <= VERSION <= (3, 15)

NULL_BELOW_CALLEE = VERSION < (3, 13)
METHOD_FLAG_IN_LOAD_ATTR = VERSION >= (3, 12)
LOCALS_IS_ONE_DICT = VERSION < (3, 13)  # `locals()` updates and returns the same dict each time
THROW_TAKES_EXC_INFO = VERSION < (3, 12)  # without a warning
CLOSE_GIVES_THE_RESULT = VERSION >= (3, 13)  # of a generator
EXIT_WIDTH = 2 if VERSION >= (3, 14) else 1  # a `with` keeps its exit method, then self or NULL
ITERATOR_WIDTH = 2 if VERSION >= (3, 15) else 1  # a loop keeps its iterator, then an index or NULL


def require_supported() -> None:
    if not SUPPORTED:
        raise UnsupportedInterpreterError(
            f"frametools doesn't know the bytecode of {sys.implementation.name} {VERSION[0]}.{VERSION[1]}; "
            "it supports CPython 3.11 to 3.15"
        )


def cache_entries(name: str) -> int:
    """How many inline cache units follow the opcode."""
    table = dis._inline_cache_entries  # type: ignore[attr-defined]
    return int(table[dis.opmap[name]] if isinstance(table, list) else table.get(name, 0))
