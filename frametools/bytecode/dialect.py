"""How the bytecode of the supported versions differs, said once."""

from __future__ import annotations

import functools
import sys

from frametools.bytecode.opcodes import Opcodes, host_opcodes, stored_opcodes
from frametools.errors import UnsupportedInterpreterError

VERSION = sys.version_info[:2]
SUPPORTED = sys.implementation.name == "cpython" and (3, 11) <= VERSION <= (3, 15)

# Behaviour that the tracer has to copy.
LOCALS_IS_ONE_DICT = VERSION < (3, 13)  # `locals()` updates and returns the same dict each time.
THROW_TAKES_EXC_INFO = VERSION < (3, 12)  # `throw(type, value, traceback)` gives no warning.
CLOSE_GIVES_THE_RESULT = VERSION >= (3, 13)  # A generator's `close()` returns what the generator returned.


class Dialect:
    """The bytecode of one version, which need not be the version that is running."""

    def __init__(self, version: tuple[int, int]) -> None:
        self.version = version
        self.null_below_callee = version < (3, 13)
        self.method_flag_in_load_attr = version >= (3, 12)
        # From 3.14, a `with` block keeps two stack entries: its exit method, then self or NULL.
        self.exit_width = 2 if version >= (3, 14) else 1
        # From 3.15, a loop keeps two as well: its iterator or sequence, then NULL or an index.
        self.iterator_width = 2 if version >= (3, 15) else 1
        self.converts_before_tests = version >= (3, 13)  # A test takes only a `bool`.
        self.ends_of_a_loop = ["END_FOR"] if version >= (3, 12) else []
        if version >= (3, 13):
            self.ends_of_a_loop.append("POP_ITER" if version >= (3, 14) else "POP_TOP")

    @functools.cached_property
    def opcodes(self) -> Opcodes:
        return host_opcodes() if self.version == VERSION else stored_opcodes(self.version)


HOST = Dialect(VERSION)


def require_supported() -> None:
    if not SUPPORTED:
        raise UnsupportedInterpreterError(
            f"frametools doesn't know the bytecode of {sys.implementation.name} {VERSION[0]}.{VERSION[1]}; "
            "it supports CPython 3.11 to 3.15"
        )
