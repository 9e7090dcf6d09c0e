"""What each slot of a code object's frames holds."""

from __future__ import annotations

import sys
from _weakref import ref

from frametools.native.layouts import WORD
from frametools.native.layouts.memory import LAYOUT, objects
from frametools.native.slots.atomic import capacity_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from types import CodeType
    from typing import Any

_OPTIMIZED = 0x1
RESUMABLE = 0x20 | 0x80 | 0x200  # the flags of a generator, a coroutine and an async generator


class SlotTable:
    """Facts about one code object's slots. It lives as long as the code does, and doesn't keep it alive."""

    def __init__(self, code: CodeType) -> None:
        key = id(code)
        # The callback holds `tables.pop` itself, as it may run at exit, when this module's globals have gone.
        self._watch = ref(code, lambda _, forget=tables.pop: forget(key, None))  # type: ignore[misc]
        self.names: tuple[str, ...] = objects[(key + LAYOUT.slot_names) // WORD]
        kinds: bytes = objects[(key + LAYOUT.slot_kinds) // WORD]
        self.count = len(kinds)
        self.capacity = capacity_for(self.count)
        self.optimized = bool(code.co_flags & _OPTIMIZED)
        self.resumable = bool(code.co_flags & RESUMABLE)
        self.first_free = self.count - len(code.co_freevars)

        def having(kind: int) -> tuple[int, ...]:
            return tuple([slot for slot, bits in enumerate(kinds) if bits & kind])

        self.cells = having(LAYOUT.cell_kind | LAYOUT.free_kind)
        self.is_cell = frozenset(self.cells)
        self.hidden = having(LAYOUT.hidden_kind)  # a comprehension's variables in a module or class body
        # Cell slots that an inlined comprehension borrows for a plain value.
        self.borrowed = _borrowed(code, having(LAYOUT.cell_kind)) if self.cells else ()
        self.releases: frozenset[int] | None = None  # filled in when a stack is first read
        self.by_name: dict[str, tuple[int, ...]] = {}
        for slot, name in enumerate(self.names):
            self.by_name[name] = (*self.by_name.get(name, ()), slot)
        # In regular code each name has one slot, and a slot holds a cell exactly if its kind says so.
        self.regular = (
            self.optimized and not (self.hidden or self.borrowed) and len(self.by_name) == self.count
        )
        # What `shortcuts.py` and `tailoring.py` remember about this code.
        self.tailored: Callable[[int, bool], dict[str, Any] | None] | None = None
        self.always_bound: Collection[str] = self.names
        self.slow_reads = 0


def _borrowed(code: CodeType, cells: tuple[int, ...]) -> tuple[int, ...]:
    if sys.version_info < (3, 12) or not cells:
        return ()
    from opcode import opmap

    # These two bytes can also occur by chance, across two instructions. That only makes reading slower.
    saves = opmap["LOAD_FAST_AND_CLEAR"]
    return tuple([slot for slot in cells if bytes((saves, slot & 255)) in code.co_code])


def releasing_offsets(code: CodeType) -> frozenset[int]:
    """The instructions that free an exhausted iterator while it is still on the stack."""
    from opcode import opmap

    opcodes = opmap["FOR_ITER"], opmap["SEND"]
    return frozenset([2 * unit for unit, opcode in enumerate(code.co_code[::2]) if opcode in opcodes])


tables: dict[int, SlotTable] = {}


def slot_table(code: CodeType) -> SlotTable:
    try:
        return tables[id(code)]
    except KeyError:
        return tables.setdefault(id(code), SlotTable(code))
