"""Finds the interpreter in a process: the address of `_PyRuntime`, and the version."""

from __future__ import annotations

import struct
from typing import NamedTuple

from frametools.errors import UnreadableProcessError
from frametools.frames.values import Unreadable
from frametools.outside.images import Image, Mapping

_ELF_64 = b"\x7fELF\x02\x01"
PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_GNU_HASH = 5, 6, 10, 0x6FFFFEF5
_SEGMENT = struct.Struct("=I12xQ8xQ16x")  # an `Elf64_Phdr`
_MOST_SEGMENTS = 64
_LONGEST_CHAIN = 1000
_LARGEST_TABLE = 65536
_MOST_SYMBOLS, _MOST_STRINGS = 2**21, 2**26
_COOKIE = b"xdebugpy"


class NotPython(UnreadableProcessError):
    """The process has no interpreter in it."""


class Runtime(NamedTuple):
    address: int
    version: int  # As in `sys.hexversion`.


def find_runtime(image: Image, is_thorough: bool = True) -> Runtime:
    """The executable is tried first, because its copy of a library's variable is the one in use.

    Only a thorough search finds an interpreter that exports nothing, and it takes long to find none.
    """
    binaries = image.binaries()
    likely = binaries[:1] + [each for each in binaries[1:] if "libpython" in each.path]
    symbols: dict[str, int] = {}
    for binary in dict.fromkeys(likely + binaries):
        found = _exported(image, binary, ("_PyRuntime", "Py_Version", "Py_GetVersion"))
        symbols = {name: extent.start for name, extent in found.items()} | symbols
        if "Py_GetVersion" in symbols and "Py_Version" not in symbols:
            raise UnreadableProcessError(f"{image.title} is a Python older than 3.11, which can't be read")
        if "_PyRuntime" in symbols and "Py_Version" in symbols:
            break
    else:
        symbols = next(filter(None, (_unexported(image, binary) for binary in likely if is_thorough)), {})
    if not symbols:
        raise NotPython(f"{image.title} is not a Python program")
    runtime = symbols["_PyRuntime"]
    try:
        version = runtime + 8 if image.read(runtime, 8) == _COOKIE else symbols["Py_Version"]
        return Runtime(runtime, _number(image, "Q", version))
    except (Unreadable, KeyError):
        raise UnreadableProcessError(f"{image.title} has a Python whose version can't be told") from None


def extent_of(image: Image, binary: Mapping, name: str) -> range:
    """The addresses of a function that the binary exports, if it does."""
    return _exported(image, binary, (name,)).get(name, range(0))


def _number(image: Image, code: str, address: int) -> int:
    return int(struct.unpack(code, image.read(address, struct.calcsize(code)))[0])


def segments_of(image: Image, binary: Mapping) -> tuple[int, list[tuple[int, int, int]]]:
    """How far the loader has moved the binary's addresses, and each segment's type, address and size."""
    header = image.read(binary.start, 64)
    if not header.startswith(_ELF_64):
        raise Unreadable("the file is not a 64-bit binary")
    offset, count = struct.unpack_from("32xQ16xH", header)
    table = image.read(binary.start + offset, _SEGMENT.size * min(count, _MOST_SEGMENTS))
    segments: list[tuple[int, int, int]] = list(_SEGMENT.iter_unpack(table))
    return binary.start - min((start for kind, start, _ in segments if kind == PT_LOAD), default=0), segments


def _dynamic_tables(image: Image, binary: Mapping) -> tuple[int, int, list[int]]:
    """The binary's shift, the size of its strings, and where those, its symbols and their hashes are."""
    shift, segments = segments_of(image, binary)
    try:
        start, size = next((start, size) for kind, start, size in segments if kind == _PT_DYNAMIC)
        tags = dict(struct.iter_unpack("qQ", image.read(shift + start, min(size, _LARGEST_TABLE) // 16 * 16)))
        tables = [tags[tag] for tag in (_DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH)]
    except (StopIteration, KeyError):
        raise Unreadable("the binary exports nothing") from None
    # glibc moves these addresses along with the binary, and musl leaves them as the file has them.
    return shift, tags.get(_DT_STRSZ, 0), [at + shift if at < binary.start else at for at in tables]


def exported_symbols(image: Image, binary: Mapping) -> tuple[bytes, bytes]:
    """The symbols that the binary keeps in memory, and their strings."""
    _, size, (strings, symbols, hashes) = _dynamic_tables(image, binary)
    bucket_count, first, bloom_words = struct.unpack("III", image.read(hashes, 12))
    buckets = hashes + 16 + 8 * bloom_words
    # Nothing says how many there are, but the last of them ends the chain that begins last.
    starts = struct.iter_unpack("I", image.read(buckets, 4 * min(bucket_count, _MOST_SYMBOLS)))
    (last,) = max(starts, default=(0,))
    chain = range(last, last + _LONGEST_CHAIN) if first <= last < _MOST_SYMBOLS else ()
    ends = (n + 1 for n in chain if _number(image, "I", buckets + 4 * (bucket_count + n - first)) & 1)
    return image.read(symbols, 24 * next(ends, 0)), image.read(strings, min(size, _MOST_STRINGS))


def _exported(image: Image, binary: Mapping, names: tuple[str, ...]) -> dict[str, range]:
    """Looks symbols up as the loader does, in the tables that the binary keeps in memory.

    The file can't be relied on: an upgrade may have replaced it since the process started.
    """
    try:
        shift, _, (strings, symbols, hashes) = _dynamic_tables(image, binary)
        found = {name: _look_up(image, strings, symbols, hashes, name.encode()) for name in names}
    except Unreadable:
        return {}
    return {name: range(shift + at, shift + at + size) for name, (at, size) in found.items() if at}


def _look_up(image: Image, strings: int, symbols: int, hashes: int, name: bytes) -> tuple[int, int]:
    """The symbol's address in the file and its size, or zeros, by way of the GNU hash table."""
    code = 5381  # This is Bernstein's hash, which the format prescribes.
    for byte in name:
        code = (code * 33 + byte) & 0xFFFFFFFF
    bucket_count, first, bloom_words = struct.unpack("III", image.read(hashes, 12))
    buckets = hashes + 16 + 8 * bloom_words
    start = _number(image, "I", buckets + 4 * (code % bucket_count)) if bucket_count else 0
    if start < max(first, 1):  # The bucket is empty.
        return 0, 0
    for index in range(start, start + _LONGEST_CHAIN):
        # A link is a symbol's hash, whose lowest bit marks the end of the chain.
        link = _number(image, "I", buckets + 4 * (bucket_count + index - first))
        if link | 1 == code | 1:
            text, section, address, size = struct.unpack("=I2xHQQ", image.read(symbols + 24 * index, 24))
            if section and image.read(strings + text, len(name) + 1) == name + b"\0":
                return address, size
        if link & 1:
            break
    return 0, 0


def _unexported(image: Image, binary: Mapping) -> dict[str, int]:
    """A program that has Python linked into it needn't export anything, but its file tells where that is."""
    from elftools.elf.elffile import ELFFile  # This import takes longer than a whole report.
    from elftools.elf.sections import SymbolTableSection

    try:
        shift, _ = segments_of(image, binary)
        with open(image.reach_binary(binary), "rb") as file:
            elf = ELFFile(file)
            if (section := elf.get_section_by_name(".PyRuntime")) is None:
                return {}
            found = {"_PyRuntime": shift + section["sh_addr"]}
            if image.read(found["_PyRuntime"], 8) == _COOKIE:  # From 3.13 the runtime states its version.
                return found
            tables = (each for each in elf.iter_sections() if isinstance(each, SymbolTableSection))
            for symbol in (each for table in tables for each in table.get_symbol_by_name("Py_Version") or ()):
                found["Py_Version"] = shift + symbol["st_value"]
            return found
    except Exception:  # The file is gone, or is damaged, which can trip its parser in any way.
        return {}
