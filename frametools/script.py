"""Runs a script or a module as `__main__`, the way the `python` command does.

These functions take over the process: they replace `sys.argv`, `sys.path[0]` and `__main__` for good,
as threads and exit handlers still need them, and they let every exception through.
"""

from __future__ import annotations

import builtins
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Sequence
from importlib import machinery
from types import CodeType, ModuleType, TracebackType
from typing import Any

# What `python -m` calls. `runpy.run_module` would take `__main__` away again when the module ends.
_run_as_main: Callable[..., object] = vars(runpy)["_run_module_as_main"]
_LOADED_FIRST = ("__main__", "encodings")  # `python` has these before it looks at any script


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


def count_runner_frames(codes: Sequence[CodeType]) -> int:
    """How many frames at the outer end of a stack only serve to run the script."""
    count = max((n for n, code in enumerate(codes, 1) if code.co_filename == _HERE), default=0)
    while 0 < count < len(codes) and codes[count].co_filename == _run_as_main.__code__.co_filename:
        count += 1
    return count


def without_runner_frames(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    count = count_runner_frames([entry.tb_frame.f_code for entry in entries])
    return entries[count] if count < len(entries) else None


def _start(argv: list[str], folder: str, *, needed: bool = False) -> dict[str, Any]:
    """Sets the process up for the script, and returns the namespace of a new `__main__`."""
    sys.argv = argv
    if not sys.flags.safe_path:
        del sys.path[0]
    if needed or not sys.flags.safe_path:
        sys.path.insert(0, folder)
        _forget_shadowed_modules(folder)
    main = ModuleType("__main__")
    namespace = vars(main)
    namespace.update(__builtins__=builtins, __loader__=machinery.BuiltinImporter)
    # Whether `__main__` starts with these depends on the interpreter, so follow the one that it made.
    optional: dict[str, object] = {"__annotations__": {}, "__cached__": None}
    namespace.update({k: v for k, v in optional.items() if k in vars(sys.modules["__main__"])})
    sys.modules["__main__"] = main
    return namespace


def _forget_shadowed_modules(folder: str) -> None:
    """A `random.py` beside the script must win over the standard one, even if we have imported that."""
    shadowed = set()
    for name, module in list(sys.modules.items()):
        loaded = getattr(module, "__spec__", None)
        if "." in name or loaded is None or not loaded.has_location or name in _LOADED_FIRST:
            continue
        found = machinery.PathFinder.find_spec(name, [folder])
        if found and found.origin and os.path.realpath(found.origin) != os.path.realpath(loaded.origin):
            shadowed.add(name)
    for name in [name for name in sys.modules if name.partition(".")[0] in shadowed]:
        del sys.modules[name]


def _execute(program: bytes | CodeType, filename: str, namespace: dict[str, Any]) -> None:
    namespace["__file__"] = filename
    if isinstance(program, bytes):
        program = compile(program, filename, "exec", dont_inherit=True)
    exec(program, namespace)


_HERE = _execute.__code__.co_filename
