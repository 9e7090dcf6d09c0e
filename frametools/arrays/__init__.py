"""Trackers and rules for NumPy. Nothing here imports NumPy before the program has."""

from __future__ import annotations

from frametools.arrays.loaded import has_numpy_2
from frametools.forking import import_whole


def activate() -> None:
    """Registers the models of each part of NumPy 2 that the program has imported by now."""
    if has_numpy_2():
        import_whole("frametools.arrays.registry").register_loaded()
