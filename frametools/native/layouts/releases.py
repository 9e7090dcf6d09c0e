"""How the objects of one release of Python differ from another's, in ways that no struct can declare."""

from __future__ import annotations

_LEVELS = {0xA: "a", 0xB: "b", 0xC: "rc"}


class Release:
    def __init__(self, hexadecimal: int) -> None:
        """The argument is laid out like `sys.hexversion`."""
        self.version = version = hexadecimal >> 24, hexadecimal >> 16 & 255
        micro, level, serial = hexadecimal >> 8 & 255, hexadecimal >> 4 & 15, hexadecimal & 15
        suffix = f"{_LEVELS[level]}{serial}" if level in _LEVELS else ""
        self.name = "{}.{}.{}{}".format(*version, micro, suffix)
        # Opcodes and structs keep changing until the first release candidate.
        self.is_stable = level >= 0xC
        # `_PyRuntime` starts with `_Py_DebugOffsets`.
        self.publishes_offsets = version >= (3, 13)
        # The low bits of a frame's pointers are flags, or mark a bare number.
        self.has_tagged_references = version >= (3, 14)
        # One word before an instance is its dict or, if it is odd, only the dict's values.
        self.has_tagged_dict = version == (3, 12)
        # An instance's inline values follow its whole struct, and not just the object header.
        self.inlines_after_slots = version >= (3, 14)
        # The table of lines that `sys.monitoring` keeps starts with the size of its entries.
        self.has_sized_line_entries = (*version, micro) >= (3, 13, 2)
