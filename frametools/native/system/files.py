"""Reads and writes files from a thread that runs beside the program, which may close any descriptor.

A file that we had open would then lose its number to one of the program's, and we would go on to read, write
and close that. So a deputy does the work, with a table of descriptors to itself.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import struct
from collections.abc import Iterator
from typing import Any

from frametools.native.system.deputy import FileDeputy
from frametools.native.system.unpatched import system

_AT_FDCWD, _F_GETFD = -100, 1
_AT_ONCE = 2**18  # bytes
_LONGEST_PATH = 4096
_ENTRY = struct.Struct("=16xHx")  # What comes before the name in a folder's entry. The number is its size.


class _DeputysFiles:
    """The functions of `os` that are needed here."""

    def __init__(self, deputy: FileDeputy, keeps_gil: bool) -> None:
        self._call, self.thread = functools.partial(deputy.call, keeps_gil=keeps_gil), deputy.thread

    def open(self, path: str, flags: int, mode: int = 0) -> int:
        try:
            return self._call("openat", _AT_FDCWD, os.fsencode(path), flags, mode)
        except OSError as error:
            error.filename = path if error.errno else None
            raise

    def read(self, descriptor: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        return ctypes.string_at(buffer, self._call("read", descriptor, buffer, size))

    def pread(self, descriptor: int, size: int, offset: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        return ctypes.string_at(buffer, self._call("pread64", descriptor, buffer, size, offset))

    def readlink(self, path: str, dir_fd: int = _AT_FDCWD) -> str:
        buffer = ctypes.create_string_buffer(_LONGEST_PATH)
        size = self._call("readlinkat", dir_fd, os.fsencode(path), buffer, _LONGEST_PATH)
        return os.fsdecode(ctypes.string_at(buffer, size))

    def listdir(self, descriptor: int) -> list[str]:
        names, buffer = [], ctypes.create_string_buffer(_AT_ONCE)
        while data := ctypes.string_at(buffer, self._call("getdents64", descriptor, buffer, _AT_ONCE)):
            at = 0
            while at < len(data):
                names.append(os.fsdecode(data[at + _ENTRY.size : data.index(0, at + _ENTRY.size)]))
                at += _ENTRY.unpack_from(data, at)[0]
        return [name for name in names if name not in (".", "..")]

    def socket(self, family: int, kind: int, protocol: int) -> int:
        return self._call("socket", family, kind, protocol)

    def write(self, descriptor: int, data: bytes) -> int:
        return self._call("write", descriptor, data, len(data))

    def close(self, descriptor: int) -> None:
        self._call("close", descriptor)

    def get_inheritable(self, descriptor: int) -> bool:
        return not self._call("fcntl", descriptor, _F_GETFD)

    def fstat(self, descriptor: int) -> os.stat_result:
        """Only the device and the inode are filled in, which come first on every processor."""
        self._call("fstat", descriptor, buffer := ctypes.create_string_buffer(256))
        device, inode = struct.unpack_from("QQ", buffer)
        return os.stat_result((0, inode, device, *[0] * 7))


@contextlib.contextmanager
def own_files(keeps_gil: bool = False) -> Iterator[Any]:
    """Gives something like `os`. On a system that allows no deputy, it works on the program's descriptors.

    Beside a busy thread it takes 5 ms to get the GIL back, so many calls that can't block should keep it.
    """
    try:
        deputy = FileDeputy()
    except OSError:
        deputy = None
    with deputy or contextlib.nullcontext():
        yield _DeputysFiles(deputy, keeps_gil) if deputy else system


def read_file(path: str) -> bytes:
    with own_files() as files, _opened(files, path, os.O_RDONLY, 0) as descriptor:
        return b"".join(iter(lambda: files.read(descriptor, _AT_ONCE), b""))


def write_file(path: str, data: bytes, flags: int, mode: int) -> None:
    with own_files() as files, _opened(files, path, os.O_WRONLY | flags, mode) as descriptor:
        write_all(files, descriptor, data)


def write_all(files: Any, descriptor: int, data: bytes) -> None:
    while data:
        data = data[files.write(descriptor, data) :]


@contextlib.contextmanager
def _opened(files: Any, path: str, flags: int, mode: int) -> Iterator[int]:
    descriptor = files.open(path, flags | getattr(os, "O_CLOEXEC", 0), mode)
    try:
        yield descriptor
    finally:
        files.close(descriptor)
