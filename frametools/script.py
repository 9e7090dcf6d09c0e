"""Runs a script or a module as `__main__`, the way the `python` command does.

These functions take over the process: they replace `sys.argv`, `sys.path[0]` and `__main__` for good,
as threads and exit handlers still need them, and they let every exception through.
"""

from __future__ import annotations

import builtins
import os
import pkgutil
import re
import runpy
import sys
from collections.abc import Callable, Sequence
from importlib import machinery
from types import CodeType, ModuleType
from typing import Any

from frametools.shadowing import let_folder_win

# What `python -m` calls. `runpy.run_module` would take `__main__` away again when the module ends.
_run_as_main: Callable[..., object] = vars(runpy)["_run_module_as_main"]
_DECLARES_ENCODING = re.compile(rb"\xef\xbb\xbf|(.*\n)?[ \t\f]*#.*coding[:=]")


class ScriptError(Exception):
    """The script cannot be opened."""


def run_script(path: str, arguments: Sequence[str]) -> None:
    """Like `python path`: a source or .pyc file, a folder or zip with `__main__.py`, or `-` for stdin."""
    if path == "-":
        _execute(sys.stdin.buffer.read(), "<stdin>", _start([path, *arguments], ""))
        return
    filename = os.getcwd() if path in ("", ".") else os.path.join(os.getcwd(), path)
    if pkgutil.get_importer(filename) is not None:
        _start([path, *arguments], filename, needed=True)
        _run_as_main("__main__", alter_argv=False)
        return
    try:
        with open(filename, "rb") as file:
            source = file.read()  # as bytes, so that the compiler sees a byte-order mark or a coding line
    except OSError as error:
        raise ScriptError(f"can't open file {filename!r}: [Errno {error.errno}] {error.strerror}") from None
    namespace = _start([path, *arguments], os.path.dirname(os.path.realpath(filename)))
    if filename.endswith(".pyc"):
        loader = namespace["__loader__"] = machinery.SourcelessFileLoader("__main__", filename)
        _execute(loader.get_code("__main__") or b"", filename, namespace)
    else:
        namespace["__loader__"] = machinery.SourceFileLoader("__main__", filename)
        _execute(source, filename, namespace)


def run_module(name: str, arguments: Sequence[str]) -> None:
    """Like `python -m name`."""
    _start(["-m", *arguments], os.getcwd())
    _run_as_main(name)


def _start(argv: list[str], folder: str, *, needed: bool = False) -> dict[str, Any]:
    """Sets the process up for the script, and returns the namespace of a new `__main__`."""
    sys.argv = argv
    if not sys.flags.safe_path:
        del sys.path[0]
    if needed or not sys.flags.safe_path:
        sys.path.insert(0, folder)
        let_folder_win(folder)
    main = ModuleType("__main__")
    namespace = vars(main)
    namespace.update(__builtins__=builtins, __loader__=machinery.BuiltinImporter)
    # Whether `__main__` starts with these depends on the interpreter, so follow the one that it made.
    optional: dict[str, object] = {"__annotations__": {}, "__cached__": None}
    namespace.update({k: v for k, v in optional.items() if k in vars(sys.modules["__main__"])})
    sys.modules["__main__"] = main
    return namespace


def _execute(program: bytes | CodeType, filename: str, namespace: dict[str, Any]) -> None:
    namespace["__file__"] = filename
    if isinstance(program, bytes):
        source, program = program, compile(program, filename, "exec", dont_inherit=True)
        _require_utf8(source, filename)
    exec(program, namespace)


def _require_utf8(source: bytes, filename: str) -> None:
    """Up to 3.13 `compile` overlooks a stray byte in a comment, which `python` refuses."""
    try:
        source.decode()
    except UnicodeDecodeError as error:
        if not _DECLARES_ENCODING.match(source):
            line = source.count(b"\n", 0, error.start) + 1
            raise SyntaxError(
                f"Non-UTF-8 code starting with '\\x{source[error.start]:02x}' in file {filename} "
                f"on line {line}, but no encoding declared; see https://peps.python.org/pep-0263/ for details"
            ) from None
