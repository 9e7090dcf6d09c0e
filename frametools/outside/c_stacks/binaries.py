"""The binaries that a target has loaded, by address."""

from __future__ import annotations

import bisect
import functools
import re

from frametools.frames.values import Unreadable, attempt
from frametools.outside.c_stacks.dwarf import word
from frametools.outside.c_stacks.names import SymbolTable, symbols_of
from frametools.outside.c_stacks.tables import UnwindRow, row_at
from frametools.outside.images import Image, Mapping
from frametools.outside.symbols import PT_LOAD, segments_of

_PT_GNU_EH_FRAME = 0x6474E550
_X86_64, _MACHINE_IN_HEADER = b"\x3e\0", 18
_LONGEST_CALL = 7
_CALL = re.compile(rb"(\xe8....|\xff[\x10-\x17\x50-\x57\x90-\x97\xd0-\xd7].{0,5})\Z", re.DOTALL)
_CALL_BY_SLOT, _LONGEST_STUB = 6, 11  # bytes
_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)", re.DOTALL)  # endbr64; bnd jmp *slot(%rip)
_MOST_MAPPINGS = 4  # So many segments of a small binary may all begin in its file's first page.


class LoadedBinary:
    def __init__(self, image: Image, mapping: Mapping) -> None:
        self._image, self._mapping, self.path = image, mapping, mapping.path.removesuffix(" (deleted)")
        self.shift, segments = segments_of(image, mapping)
        spans = [(kind, range(self.shift + at, self.shift + at + size)) for kind, at, size in segments]
        self._spans = [span for kind, span in spans if kind == PT_LOAD]
        self._header = next((span.start for kind, span in spans if kind == _PT_GNU_EH_FRAME), 0)
        self._rows: dict[int, UnwindRow | None] = {}
        self._names: dict[int, str | None] = {}

    def __contains__(self, address: int) -> bool:
        return any(address in span for span in self._spans)

    def may_follow_a_call(self, address: int) -> bool:
        """As a return address does. A core has no code, and the binary's file may be gone."""
        code = attempt(self._image.read, address - _LONGEST_CALL, _LONGEST_CALL)
        return code is None or bool(_CALL.search(code))

    def row_at(self, address: int) -> UnwindRow | None:
        if address not in self._rows:
            self._rows[address] = attempt(row_at, self._image.read, self._header, address)
        return self._rows[address]

    def name_at(self, address: int) -> str | None:
        if address not in self._names:
            start = row.function.start - self.shift if (row := self.row_at(address)) else None
            self._names[address] = self._symbols.name_at(address - self.shift, start)
        return self._names[address]

    @functools.cached_property
    def _symbols(self) -> SymbolTable:
        return symbols_of(self._image, self._mapping)


class LoadedBinaries:
    def __init__(self, image: Image) -> None:
        self.image, mappings = image, image.binaries()
        if not mappings or image.read(mappings[0].start + _MACHINE_IN_HEADER, 2) != _X86_64:
            raise Unreadable("the program is not for x86-64")
        self._mappings = sorted([*mappings, Mapping(image.vdso, "[vdso]")] if image.vdso else mappings)
        self._loaded: dict[Mapping, LoadedBinary | None] = {}

    def called_before(self, address: int) -> int | None:
        """The function that the instruction before a return address calls, unless a register says."""
        read = self.image.read
        call = read(address - _CALL_BY_SLOT, _CALL_BY_SLOT)
        target = address + int.from_bytes(call[2:], "little", signed=True)
        if call.startswith(b"\xff\x15"):
            return word(read, target)
        if call[1] != 0xE8:
            return None
        # A call into another binary goes by a stub, which jumps to the address in a slot.
        stub = _STUB.match(read(target, _LONGEST_STUB))
        slot = target + stub.end() + int.from_bytes(stub[1], "little", signed=True) if stub else None
        return word(read, slot) if slot else target

    def at(self, address: int) -> LoadedBinary | None:
        end = bisect.bisect_right(self._mappings, address, key=lambda each: each.start)
        near = self._mappings[max(end - _MOST_MAPPINGS, 0) : end]
        for mapping in (each for each in near if each.path == near[-1].path):
            if mapping not in self._loaded:
                self._loaded[mapping] = attempt(LoadedBinary, self.image, mapping)
            if (binary := self._loaded[mapping]) and address in binary:
                return binary
        return None
