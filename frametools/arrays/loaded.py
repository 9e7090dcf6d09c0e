"""What the program has imported so far, found out without importing anything."""

from __future__ import annotations

import sys


def is_loaded(name: str) -> bool:
    """A module that is still being imported doesn't count."""
    module = sys.modules.get(name)
    return module is not None and not getattr(getattr(module, "__spec__", None), "_initializing", False)


def has_numpy_2() -> bool:
    if not is_loaded("numpy"):
        return False
    return not str(vars(sys.modules["numpy"]).get("__version__", "1.")).startswith(("0.", "1."))
