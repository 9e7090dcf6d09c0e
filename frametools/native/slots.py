"""What each slot of a code object's frames holds."""

from __future__ import annotations

import sys
from _operator import itemgetter
from _weakref import ref

from frametools.native.atomic import capacity_for
from frametools.native.layout import WORD
from frametools.native.memory import LAYOUT, objects

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

_OPTIMIZED = 0x1
RESUMABLE = 0x20 | 0x80 | 0x200  # the flags of a generator, a coroutine and an async generator


class SlotTable:
    """Facts about one code object's slots. It lives as long as the code does, and doesn't keep it alive."""

    def __init__(self, code: CodeType) -> None:
        key = id(code)
        self._watch = ref(code, lambda _, forget=_tables.pop: forget(key, None))  # type: ignore[misc]
        self.names: tuple[str, ...] = objects[(key + LAYOUT.slot_names) // WORD]
        kinds: bytes = objects[(key + LAYOUT.slot_kinds) // WORD]
        self.count = len(kinds)
        self.capacity = capacity_for(self.count)
        self.optimized = bool(code.co_flags & _OPTIMIZED)
        self.first_free = self.count - len(code.co_freevars)

        def having(kind: int) -> tuple[int, ...]:
            return tuple([slot for slot, bits in enumerate(kinds) if bits & kind])

        self.cells = having(LAYOUT.cell_kind | LAYOUT.free_kind)
        self.is_cell = frozenset(self.cells)
        self.hidden = having(LAYOUT.hidden_kind)
        # Cell slots that an inlined comprehension borrows for a plain value.
        self.borrowed = _borrowed(code, having(LAYOUT.cell_kind)) if self.cells else ()
        self.by_name: dict[str, tuple[int, ...]] = {}
        for slot, name in enumerate(self.names):
            self.by_name[name] = (*self.by_name.get(name, ()), slot)
        # Each name has one slot, and that slot's kind tells the whole story.
        self.regular = (
            self.optimized and not (self.hidden or self.borrowed) and len(self.by_name) == self.count
        )
        # An ordinary function's slots are untagged and never dangle before 3.14.
        direct = self.regular and not LAYOUT.tagged and not code.co_flags & RESUMABLE
        first = LAYOUT.slots // WORD
        self.getter = itemgetter(*range(first, first + self.count)) if direct and self.count > 1 else None


def _borrowed(code: CodeType, cells: tuple[int, ...]) -> tuple[int, ...]:
    if sys.version_info < (3, 12) or not cells:
        return ()
    from opcode import opmap

    # A chance match across two instructions costs only a closer look.
    return tuple(
        [slot for slot in cells if bytes((opmap["LOAD_FAST_AND_CLEAR"], slot & 255)) in code.co_code]
    )


_tables: dict[int, SlotTable] = {}


def slot_table(code: CodeType) -> SlotTable:
    try:
        return _tables[id(code)]
    except KeyError:
        return _tables.setdefault(id(code), SlotTable(code))
