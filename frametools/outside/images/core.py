"""A core file. What it leaves out, such as a library's constants, comes from the files that were mapped."""

from __future__ import annotations

import bisect
import contextlib
import os
import stat
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from frametools.errors import UnreadableProcessError
from frametools.frames.values import Unreadable, attempt
from frametools.outside.images import PAGE, Image, Mapping
from frametools.outside.images.process import require_linux

_LARGEST_NOTES = 2**28
_NT_PRSTATUS, _NT_PRPSINFO, _NT_AUXV, _NT_FILE, _NT_SIGINFO = 1, 3, 6, 0x46494C45, 0x53494749
_AT_PHDR, _AT_RANDOM, _AT_EXECFN, _AT_SYSINFO_EHDR = 3, 25, 31, 33
_LARGEST_ENVIRONMENT = 2**23
_PID_IN_PRPSINFO = 24
_STATUS = struct.Struct("12xh18xi")  # A thread's signal and its id, in `NT_PRSTATUS`.
_REGISTERS_IN_STATUS = slice(112, 328)
_SIGNAL_INFO = struct.Struct("i4xi4xQ")  # The signal, its code and its address.
_FAULTS = (4, 7, 8, 11)  # These are SIGILL, SIGBUS, SIGFPE and SIGSEGV.
# A signal that was sent has a lower code. The next is the kernel's for a fault that has no address.
_CODES_OF_FAULTS = range(1, 0x80)
_WRITABLE = 2


class _Part(NamedTuple):
    """Memory from `start` to `end`, whose bytes are in a file from `offset` on. No `path` means the core."""

    start: int
    end: int
    offset: int
    path: str = ""


class CoreImage(Image, contextlib.AbstractContextManager["CoreImage"]):
    can_move = False
    signal: int
    signalled_thread: int
    faulting_address: int | None
    was_sent: bool  # A program sent the signal, and the processor didn't bring it on.

    def __init__(self, path: str, executable: str | None = None) -> None:
        require_linux()
        self.title = f"the core file {path!r}"
        self._opened = contextlib.ExitStack()
        self._files: dict[str, BinaryIO | None] = {}
        self._dumped: list[_Part] = []
        self._heap: list[range] = []
        self.registers = {}
        self.stale: list[str] = []  # The mapped files that were wanted, and are missing or have changed.
        with self._opened as closer:
            self._core = self._open_given(path)
            try:
                notes = self._read_headers()
                self.pid = struct.unpack_from("i", notes[_NT_PRPSINFO], _PID_IN_PRPSINFO)[0]
                # The kernel puts the thread that took the signal first.
                self.signal, self.signalled_thread = _STATUS.unpack_from(notes[_NT_PRSTATUS])
                self._mapped = sorted(_mapped_files(notes[_NT_FILE]))
                self._auxiliary: dict[int, int] = dict(struct.iter_unpack("QQ", notes[_NT_AUXV]))
                self._program_headers = self._auxiliary[_AT_PHDR]
                self.vdso = self._auxiliary.get(_AT_SYSINFO_EHDR, 0)
                signal, code, address = _SIGNAL_INFO.unpack_from(notes.get(_NT_SIGINFO, bytes(128)))
                is_fault = signal == self.signal and signal in _FAULTS and code in _CODES_OF_FAULTS
                self.faulting_address = address if is_fault else None
                self.was_sent = code < _CODES_OF_FAULTS.start
            except UnreadableProcessError:
                raise
            except Exception as error:  # A damaged file can trip its parser in any way.
                raise UnreadableProcessError(f"{path!r} is not a core file, or is damaged") from error
            if executable is not None:
                self._substitute(self._open_given(executable), executable)
            self._opened = closer.pop_all()

    def __exit__(self, *exception: object) -> None:
        self._opened.close()

    def read(self, address: int, size: int) -> bytes:
        data = b""
        while (at := address + len(data)) < address + size:
            part = _part_at(self._dumped, at) or _part_at(self._mapped, at)
            if part is None or not (more := self._bytes_of(part, at, address + size - at)):
                raise Unreadable(f"the core has nothing at {at:#x}")
            data += more
        return data

    def binaries(self) -> list[Mapping]:
        executable = _part_at(self._mapped, self._program_headers)
        found = [Mapping(part.start, part.path) for part in self._mapped if not part.offset]
        return sorted(found, key=lambda each: executable is None or each.path != executable.path)

    def heap(self) -> Iterator[range]:
        return iter(self._heap)

    def reach_binary(self, binary: Mapping) -> str:
        file = self._file(binary.path)
        return "" if file is None else str(file.name)

    def first_environment(self) -> bytes:
        """The kernel puts it on the stack, after some random bytes and the arguments, which come with it."""
        start, end = (self._auxiliary.get(each, 0) for each in (_AT_RANDOM, _AT_EXECFN))
        return attempt(self.read, start, min(end - start, _LARGEST_ENVIRONMENT)) or b""

    def _open_given(self, path: str) -> BinaryIO:
        try:
            return self._open(path)
        except OSError as error:
            raise UnreadableProcessError(f"can't open {path!r}: {error.strerror}") from None

    def _open(self, path: str) -> BinaryIO:
        if not stat.S_ISREG(os.stat(path).st_mode):  # Opening a pipe or a device could hang.
            raise OSError(0, "it is not a regular file")
        return self._opened.enter_context(open(path, "rb"))

    def _read_headers(self) -> dict[int, bytes]:
        """Lists the memory and the threads that are in the core, and returns the first note of each kind."""
        from elftools.elf.elffile import ELFFile  # A running process rarely needs this slow import.

        size = os.fstat(self._core.fileno()).st_size
        elf = ELFFile(self._core)
        if elf["e_type"] != "ET_CORE" or elf.elfclass != 64:
            raise UnreadableProcessError(f"{self._core.name!r} is not the core file of a 64-bit process")
        if size < elf["e_phoff"] + elf.num_segments() * elf["e_phentsize"]:
            raise UnreadableProcessError(f"{self.title} is cut off after {size:,} bytes")
        segments = [each.header for each in elf.iter_segments()]
        whole = max(each.p_offset + each.p_filesz for each in segments if each.p_filesz)
        if size < whole:
            raise UnreadableProcessError(f"{self.title} is cut off: it has {size:,} of {whole:,} bytes")
        notes: dict[int, bytes] = {}
        for each in segments:
            if each.p_type == "PT_LOAD" and each.p_filesz:
                self._dumped.append(_Part(each.p_vaddr, each.p_vaddr + each.p_filesz, each.p_offset))
                if each.p_flags & _WRITABLE:
                    self._heap.append(range(each.p_vaddr, each.p_vaddr + each.p_filesz))
            elif each.p_type == "PT_NOTE":
                data = os.pread(self._core.fileno(), min(each.p_filesz, _LARGEST_NOTES), each.p_offset)
                for kind, note in _notes(data):
                    notes.setdefault(kind, note)
                    if kind == _NT_PRSTATUS:
                        self.registers[_STATUS.unpack_from(note)[1]] = note[_REGISTERS_IN_STATUS]
        self._dumped.sort()
        return notes

    def _substitute(self, file: BinaryIO, name: str) -> None:
        """Uses `file` for the binary whose first page it has: the executable, or a libpython."""
        binaries = self.binaries()
        for binary in binaries[:1] + [each for each in binaries if _part_at(self._dumped, each.start)]:
            if self._matches(file, binary.path):
                self._files[binary.path] = file
                return
        raise UnreadableProcessError(f"{name!r} is not a binary that {self.title} was running")

    def _matches(self, file: BinaryIO, path: str) -> bool:
        """A core has the first page of each binary, where its build id is, unless it was told to omit it."""
        first = next((part for part in self._mapped if part.path == path and not part.offset), None)
        if first is None or (dumped := _part_at(self._dumped, first.start)) is None:
            return True
        return self._bytes_of(dumped, first.start, PAGE) == os.pread(file.fileno(), PAGE, 0)

    def _file(self, path: str) -> BinaryIO | None:
        if path not in self._files:
            try:
                file = self._open(path)
                self._files[path] = file if self._matches(file, path) else None
            except (OSError, ValueError):
                self._files[path] = None
            if self._files[path] is None:
                self.stale.append(path)
        return self._files[path]

    def _bytes_of(self, part: _Part, address: int, size: int) -> bytes:
        file = self._file(part.path) if part.path else self._core
        try:
            size = min(size, part.end - address)
            return b"" if file is None else os.pread(file.fileno(), size, part.offset + address - part.start)
        except (OSError, OverflowError):
            return b""


def _part_at(parts: list[_Part], address: int) -> _Part | None:
    index = bisect.bisect_right(parts, address, key=lambda part: part.start) - 1
    return parts[index] if index >= 0 and address < parts[index].end else None


def _notes(data: bytes) -> Iterator[tuple[int, bytes]]:
    """pyelftools would believe a damaged note's counts, and then take minutes."""
    at = 0
    while at + 12 <= len(data):  # Three numbers come first. The name and the note are each padded to 4 bytes.
        name_size, size, kind = struct.unpack_from("III", data, at)
        start = at + 12 + (name_size + 3) // 4 * 4
        if data[at + 12 : at + 16] == b"CORE":
            yield kind, data[start : start + size]
        at = start + (size + 3) // 4 * 4


def _mapped_files(note: bytes) -> Iterator[_Part]:
    """The note has two words, then three for each mapping, and then all the paths."""
    count, page = struct.unpack_from("QQ", note)
    spans, paths = note[16 : 16 + 24 * count], note[16 + 24 * count :].split(b"\0")
    for (start, end, pages), path in zip(struct.iter_unpack("QQQ", spans), paths, strict=False):
        yield _Part(start, end, pages * page, os.fsdecode(path) or "?")
