"""Colour for text that goes to a terminal."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import TextIO

Paint = Callable[[str, str], str]  # (style, text): the text must already be inert

_STYLES = {"bold": "1", "dim": "2", "red": "1;31", "green": "32", "yellow": "33", "cyan": "36"}


def coloured(style: str, text: str) -> str:
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if text else ""


def uncoloured(style: str, text: str) -> str:
    return text


def paint_for(file: TextIO) -> Paint:
    """Colours a terminal, unless the environment says otherwise, in the order that Python itself follows."""
    choice = None if sys.flags.ignore_environment else os.environ.get("PYTHON_COLORS")
    if choice in ("0", "1"):
        return coloured if choice == "1" else uncoloured
    if os.environ.get("NO_COLOR"):
        return uncoloured
    is_terminal = hasattr(file, "isatty") and file.isatty() and os.environ.get("TERM") != "dumb"
    return coloured if is_terminal or os.environ.get("FORCE_COLOR") else uncoloured
