"""Reads the kernel's files. One that is missing, forbidden or gone counts as empty."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from frametools.native.system.unpatched import system

_AT_ONCE = 2**14  # bytes

# Something like `os`. A report that is made beside the program must not touch the program's descriptors.
_opener: ContextVar[Any] = ContextVar("opener", default=system)


def opener() -> Any:
    return _opener.get()


@contextlib.contextmanager
def opened_by(other: Any) -> Iterator[None]:
    token = _opener.set(other)
    try:
        yield
    finally:
        _opener.reset(token)


def read(path: str) -> str:
    files, parts = opener(), []
    with contextlib.suppress(OSError):
        descriptor = files.open(path, os.O_RDONLY)
        try:
            while part := files.read(descriptor, _AT_ONCE):
                parts.append(part)
        finally:
            files.close(descriptor)
    return os.fsdecode(b"".join(parts))


def link(path: str) -> str:
    try:
        return str(opener().readlink(path))
    except OSError:
        return ""


def numbers_in(folder: str) -> list[int]:
    """The entries that are named by a number, such as processes, threads or descriptors, in order."""
    try:
        return sorted(int(name) for name in opener().listdir(folder) if name.isdigit())
    except OSError:
        return []
