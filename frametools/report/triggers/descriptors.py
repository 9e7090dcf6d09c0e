"""Tells a descriptor of ours from a file of the program's that has since got its number."""

from __future__ import annotations

from frametools.native.system.unpatched import system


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


def identity(descriptor: int) -> tuple[int, int] | None:
    """What tells one open file from another, or None if the descriptor is closed."""
    try:
        status = system.fstat(descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino
