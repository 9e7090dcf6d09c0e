"""Trackers and rules for NumPy. Nothing here imports NumPy before the program has."""

from __future__ import annotations

import importlib

from frametools.arrays.loaded import has_numpy_2


def activate() -> None:
    """Registers the models of each part of NumPy 2 that the program has imported by now."""
    if has_numpy_2():
        importlib.import_module("frametools.arrays.registry").register_loaded()
