"""Runs a function first in each worker that `multiprocessing` starts afresh, by "spawn" or "forkserver"."""

from __future__ import annotations

import os
import pickle
import signal
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_MODULE = "multiprocessing.spawn"
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))

# The worker imports frametools by the path that we had before the program started. Its own path has the
# program's folder first, and a `json.py` there must neither replace ours nor be replaced by it.
_IN_WORKER = """
import sys
own_path, sys.path = sys.path, path
try:
    import pickle
    from frametools.shadowing import let_folder_win
    function, argument = pickle.loads(call)
    function(argument)
    let_folder_win(folder)
except Exception as error:
    print(f"frametools: cannot report on this worker: {type(error).__name__}: {error}", file=sys.stderr)
finally:
    sys.path = own_path
"""


def call_in_workers(function: Callable[[Any], None], argument: object, held_signal: int | None) -> None:
    """Arranges for `function(argument)`. A worker starts with `held_signal` blocked, so that it can't kill.

    The function must unblock it. It stays blocked in the helpers that `multiprocessing` starts: the resource
    tracker and the fork server.
    """
    path = [*filter(None, sys.path), _PACKAGE_PARENT]
    scope = {"path": path, "call": pickle.dumps((function, argument))}

    def patch(spawn: Any) -> None:
        plain_data, plain_start = spawn.get_preparation_data, spawn.util.spawnv_passfds

        def get_preparation_data(name: str) -> Any:
            """The worker unpickles this before anything else, and ignores keys that it doesn't know."""
            return plain_data(name) | {"frametools": _Execute(_IN_WORKER, scope | {"folder": sys.path[0]})}

        def spawnv_passfds(*arguments: Any) -> Any:
            previous = signal.pthread_sigmask(signal.SIG_BLOCK, [held_signal] if held_signal else [])
            try:
                return plain_start(*arguments)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, previous)

        spawn.get_preparation_data, spawn.util.spawnv_passfds = get_preparation_data, spawnv_passfds

    if _MODULE in sys.modules:
        patch(sys.modules[_MODULE])
    else:
        sys.meta_path.insert(0, _AfterImport(patch))


class _Execute:
    """Runs source text when it is unpickled."""

    def __init__(self, source: str, scope: dict[str, Any]) -> None:
        self._arguments = source, scope

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, self._arguments


class _AfterImport:
    """Waits for the program to import the module. Importing it ourselves would reorder its exit handlers."""

    def __init__(self, patch: Callable[[ModuleType], None]) -> None:
        self._patch = patch

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name != _MODULE or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            sys.meta_path.remove(self)
            self._patch(module)

        loader.exec_module = exec_module
        return spec
