"""Keeps the modules beside a script apart from the standard ones of the same name.

Under `python`, a `random.py` beside the script is what `import random` gives. That must hold under frametools
too, although we may have imported the standard one already. And our own imports, which may come late, must
get the standard one. So must those that the standard library makes for us, as `linecache` does of `tokenize`.
"""

from __future__ import annotations

import _imp
import builtins
import os
import sys
from importlib.machinery import PathFinder
from types import FrameType, ModuleType
from typing import Any

_LOADED_FIRST = ("__main__", "encodings", "frametools")  # these stay, whatever lies beside the script
_PACKAGE = os.path.join(os.path.dirname(__file__), "")
_LIBRARY = (os.path.join(os.path.dirname(os.__file__), ""), "<frozen ")


def let_folder_win(folder: str) -> None:
    """Call this once `folder` is first on `sys.path`. Nothing changes unless it shadows a module."""
    names = {name for name in {*sys.modules, *sys.stdlib_module_names} if _is_shadowed(name, folder)}
    if names:
        builtins.__import__ = _Importer(folder, names)


def _is_shadowed(name: str, folder: str) -> bool:
    if "." in name or name in _LOADED_FIRST:
        return False
    found = PathFinder.find_spec(name, [folder])
    if found is None or found.origin is None:
        return False
    if name not in sys.modules:
        return True
    loaded = getattr(sys.modules[name], "__spec__", None)
    if not (loaded and loaded.has_location):
        return False
    return os.path.realpath(found.origin) != os.path.realpath(str(loaded.origin))


class _Importer:
    """Stands in for `__import__`, and serves frametools from a private set of the shadowed modules."""

    def __init__(self, folder: str, names: set[str]) -> None:
        self._folder, self._names = folder, names
        self._plain_import = builtins.__import__
        self._standard = self._take_out()

    def __call__(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        arguments = name, globals, locals, fromlist, level
        is_shadowed = not level and name.partition(".")[0] in self._names
        if not (is_shadowed and _is_for_frametools(sys._getframe().f_back)):
            return self._plain_import(*arguments)
        if name in self._standard and "." not in name:
            return self._standard[name]
        if self._folder not in sys.path:  # the import below is under way, and this is one of its own
            return self._plain_import(*arguments)
        # A module can only be loaded through `sys.modules`, so the standard ones go back there for a moment.
        _imp.acquire_lock()
        programs, path = self._take_out(), sys.path
        try:
            sys.modules.update(self._standard)
            sys.path = [entry for entry in path if entry != self._folder]
            return self._plain_import(*arguments)
        finally:
            sys.path = path
            self._standard = self._take_out()
            sys.modules.update(programs)
            _imp.release_lock()

    def _take_out(self) -> dict[str, ModuleType]:
        shadowed = [name for name in list(sys.modules) if name.partition(".")[0] in self._names]
        return {name: sys.modules.pop(name) for name in shadowed}


def _is_for_frametools(frame: FrameType | None) -> bool:
    """Whether the nearest frame outside the standard library is ours, and is not just running the script."""
    while frame is not None:
        filename = frame.f_code.co_filename
        if filename.startswith(_PACKAGE):
            if filename != __file__:
                return filename != _PACKAGE + "script.py"
        elif not filename.startswith(_LIBRARY) or "site-packages" in filename:
            return False
        frame = frame.f_back
    return False
