"""Trackers and rules for NumPy. Nothing here imports NumPy before the program has."""

from __future__ import annotations

import importlib
import sys
import threading

_waiting = ["numpy", "numpy.fft", "numpy.random"]  # NumPy imports the last two on first use
_lock = threading.RLock()


def activate() -> None:
    """Registers the models of each part of NumPy 2 that the program has imported by now."""
    if not any(map(_is_loaded, tuple(_waiting))) or not _is_loaded("numpy"):
        return
    if str(vars(sys.modules["numpy"]).get("__version__", "1.")).startswith(("0.", "1.")):
        return
    registry = importlib.import_module("frametools.arrays.registry")
    with _lock:
        for name in list(filter(_is_loaded, _waiting)):
            registry.register(name)
            _waiting.remove(name)


def _is_loaded(name: str) -> bool:
    module = sys.modules.get(name)
    return module is not None and not getattr(getattr(module, "__spec__", None), "_initializing", False)
