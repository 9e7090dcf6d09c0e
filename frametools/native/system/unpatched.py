"""The clock, threads and system calls as CPython made them, whatever the program has put in their place.

gevent and eventlet replace functions of `time`, `_thread` and `os`, and may have done so before this is
imported. freezegun also searches every module for the functions that it replaces. So these come from second
copies of the built-in modules, which are not in `sys.modules`, and whose functions are other objects.
"""

from __future__ import annotations

import os
from importlib.machinery import BuiltinImporter, ModuleSpec
from types import ModuleType

TYPE_CHECKING = False


def _second_copy(name: str) -> ModuleType:
    module = BuiltinImporter.create_module(ModuleSpec(name, None))
    assert module is not None
    BuiltinImporter.exec_module(module)
    return module


if TYPE_CHECKING:
    import _thread as thread
    import os as system
    import time as _time
else:
    thread, system, _time = map(_second_copy, ("_thread", os.name, "time"))

monotonic, sleep = _time.monotonic, _time.sleep

__all__ = ["monotonic", "sleep", "system", "thread"]
