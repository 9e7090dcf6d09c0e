"""The names of a binary's functions."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import struct
from collections.abc import Iterator
from typing import NamedTuple

from frametools.frames.values import Unreadable, attempt
from frametools.outside.images import PAGE, Image, Mapping
from frametools.outside.symbols import exported_symbols

_SYMBOL = struct.Struct("IB3xQQ")  # The name, the kind, the address and the size, in an `Elf64_Sym`.
_SECTION = struct.Struct("4xI16xQQI20x")  # The kind, the offset, the size and the link, in an `Elf64_Shdr`.
_ADDRESS_IN_SYMBOL = 8
_SHT_SYMTAB, _STT_FUNC = 2, 2
_LARGEST_TABLE = 2**28
_LONGEST_NAME = 4096
_MOST_MATCHES = 1024
# A symbol's version, and what a compiler adds to the name of a part or a copy of a function.
_SUFFIX = re.compile(r"(@|\.(cold|part|isra|constprop|lto_priv|llvm|localalias)\b).*")


class SymbolTable(NamedTuple):
    symbols: bytes = b""
    strings: bytes = b""

    def name_at(self, address: int, start: int | None) -> str | None:
        """The function that has that address in it. Knowing its `start` saves going through every symbol."""
        symbols = _SYMBOL.iter_unpack(self.symbols) if start is None else self._starting_at(start)
        names = [
            self.strings[name : name + _LONGEST_NAME].partition(b"\0")[0].decode(errors="backslashreplace")
            for name, kind, first, size in symbols
            if first <= address < first + size and kind & 15 == _STT_FUNC
        ]
        # Of several names for one function, the public one is the plainest.
        plain = filter(None, (_SUFFIX.sub("", each) for each in names))
        return min(plain, key=lambda name: (name.startswith("_"), len(name), name), default=None)

    def _starting_at(self, start: int) -> Iterator[tuple[int, ...]]:
        """And perhaps some others. The table is mostly zeros, so a search with those would be slow."""
        at, wanted = 0, (start % 2**64).to_bytes(8, "little").rstrip(b"\0")
        for _ in range(_MOST_MATCHES):
            if (at := self.symbols.find(wanted, at + 1)) < 0:
                break
            if at % _SYMBOL.size == _ADDRESS_IN_SYMBOL:
                yield _SYMBOL.unpack_from(self.symbols, at - _ADDRESS_IN_SYMBOL)


def symbols_of(image: Image, binary: Mapping) -> SymbolTable:
    """All of them if the file is there and is not stripped, or else those that the binary exports."""
    with contextlib.suppress(OSError, ValueError, OverflowError, IndexError, struct.error, Unreadable):
        return _from_file(image, binary)
    return SymbolTable(*attempt(exported_symbols, image, binary) or ())


def _from_file(image: Image, binary: Mapping) -> SymbolTable:
    path = image.reach_binary(binary)
    if not stat.S_ISREG(os.stat(path).st_mode):  # Opening a pipe or a device could hang.
        raise Unreadable("it is not a regular file")
    with open(path, "rb", buffering=0) as file:

        def part(offset: int, size: int) -> bytes:
            return os.pread(file.fileno(), min(size, _LARGEST_TABLE), offset)

        # The first page has the build id, so this tells a file that has been replaced.
        if (first := part(0, PAGE)) != image.read(binary.start, len(first)):
            raise Unreadable("it is not the file that was loaded")
        offset, count = struct.unpack_from("40xQ12xH", first)
        sections = list(_SECTION.iter_unpack(part(offset, count * _SECTION.size)))
        for kind, offset, size, link in sections:
            if kind == _SHT_SYMTAB and not len(symbols := part(offset, size)) % _SYMBOL.size:
                return SymbolTable(symbols, part(*sections[link][1:3]))
    raise Unreadable("the file is stripped")
