"""Opens the file that a report goes to. Masking can miss a secret, so other users may not read it."""

from __future__ import annotations

import os
from typing import Literal, TextIO


def open_private(path: str, mode: Literal["w", "a"]) -> TextIO:
    """A file that this creates is its owner's alone from the start. One that exists keeps its mode."""
    return open(path, mode, encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600))
