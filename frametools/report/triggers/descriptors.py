"""Tells a descriptor of ours from a file of the program's that has since got its number."""

from __future__ import annotations

import io
import sys
from typing import Any, TextIO

from frametools.native.system.unpatched import system

Identity = tuple[int, int] | None


class Descriptor:
    """A file descriptor of ours, which the program may close, and whose number it may then get for a file."""

    def __init__(self, number: int) -> None:
        self.number = _above_standard_streams(number)
        self.identity = identity(self.number)

    def is_intact(self) -> bool:
        """`os.dup2` could put the very same file there, but it would make the descriptor inheritable."""
        try:
            return identity(self.number) == self.identity and not system.get_inheritable(self.number)
        except OSError:
            return False

    def close(self) -> None:
        if self.is_intact():
            system.close(self.number)


def _above_standard_streams(number: int) -> int:
    """If a program starts with stderr closed, what it writes to descriptor 2 must not come to us."""
    if number > 2:
        return number
    moved = _above_standard_streams(system.dup(number))
    system.close(number)
    return moved


class CheckedFile:
    """Stands for a file, by default the current `sys.stderr`. It drops text that would go to another file.

    That happens if the program closes the descriptor behind the object's back, and gets its number again.
    """

    def __init__(self, file: TextIO | None) -> None:
        if file is not None and not hasattr(file, "write"):
            raise TypeError(f"file must be an open text file, not {type(file).__name__}")
        self._file = file
        known = (file,) if file is not None else (sys.stderr, sys.__stderr__)
        self._known = [
            (_buffer_of(each), n, identity(n)) for each in known if (n := _number_of(each)) is not None
        ]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._current(), name)

    def is_displaced(self) -> bool:
        file = _buffer_of(self._current())
        return any(each is file and not is_still(number, first) for each, number, first in self._known)

    def write(self, text: str) -> None:
        """It flushes too, as nothing of ours may stay in a buffer, to be written who knows where."""
        if (file := self._current()) is not None and not self.is_displaced():
            file.write(text)
            if hasattr(file, "flush"):
                file.flush()

    def flush(self) -> None:
        pass

    def _current(self) -> TextIO | None:
        return sys.stderr if self._file is None else self._file


def _buffer_of(file: Any) -> object:
    """A program may put a new wrapper around the same stream, to change its encoding."""
    return file.buffer if isinstance(file, io.TextIOWrapper) and file.buffer else file


def _number_of(file: Any) -> int | None:
    try:
        number = file.fileno()
    except Exception:  # It may be any object.
        return None
    return number if type(number) is int and number >= 0 else None


def is_still(descriptor: int, first: Identity, files: Any = system) -> bool:
    """Whether the descriptor is the file that it first was, or is a standard stream that has been redirected.

    Python opens files as not inheritable, whereas `os.dup2`, which redirects on purpose, makes an inheritable
    descriptor.
    """
    try:
        is_redirected = descriptor <= 2 and files.get_inheritable(descriptor)
    except OSError:
        return False
    return is_redirected or (first is not None and identity(descriptor, files) == first)


def identity(descriptor: int, files: Any = system) -> Identity:
    """What tells one open file from another, or None if the descriptor is closed."""
    try:
        status = files.fstat(descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino
