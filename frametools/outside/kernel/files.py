"""Reads the kernel's files. One that is missing, forbidden or gone counts as empty."""

from __future__ import annotations

import _socket
import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from frametools.native.system.unpatched import system

_AT_ONCE = 2**14  # bytes
_SOCK_DIAG = 16, _socket.SOCK_DGRAM, 4  # The first is AF_NETLINK, and the last NETLINK_SOCK_DIAG.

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


@contextlib.contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        opener().close(descriptor)


def opened(path: str) -> contextlib.AbstractContextManager[int]:
    """A descriptor that only `opener()` can use. OSError if the file can't be read."""
    return _closing(opener().open(path, os.O_RDONLY))


def contents(path: str) -> bytes:
    files, parts = opener(), []
    try:
        descriptor = files.open(path, os.O_RDONLY)
        try:
            while part := files.read(descriptor, _AT_ONCE):
                parts.append(part)
        finally:
            files.close(descriptor)
    except OSError:
        pass
    return b"".join(parts)


def read(path: str) -> str:
    return os.fsdecode(contents(path))


def link(path: str) -> str:
    try:
        return str(opener().readlink(path))
    except OSError:
        return ""


def numbers_in(folder: str) -> list[int]:
    """The entries that are named by a number, such as processes, threads or descriptors, in order."""
    try:
        with opened(folder) as descriptor:
            return sorted(int(name) for name in opener().listdir(descriptor) if name.isdigit())
    except OSError:
        return []


def links_in(folder: str) -> Iterator[tuple[str, str]]:
    """Each link's name and target. OSError if the folder can't be read."""
    files = opener()
    descriptor = files.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in files.listdir(descriptor):
            try:
                yield name, files.readlink(name, dir_fd=descriptor)
            except FileNotFoundError:
                continue
    finally:
        files.close(descriptor)


def diagnostics() -> contextlib.AbstractContextManager[int]:
    """A descriptor for questions to the kernel's `sock_diag`."""
    files = opener()
    return _closing(_socket.socket(*_SOCK_DIAG).detach() if files is system else files.socket(*_SOCK_DIAG))
