"""Quick ways to read the variables of an ordinary function's or generator's frame.

They apply to code whose slot table is `regular`, and give None whenever the general reader is needed.
They are on the path of every `get_locals`, so an address becomes a word's index by `>> 3`, without a global.
"""

from __future__ import annotations

import gc
from types import CellType, FrameType

from frametools.native.layouts import FREE_THREADED, WORD
from frametools.native.layouts.memory import LAYOUT, octets, words
from frametools.native.slots import EMPTY
from frametools.native.slots.atomic import copiers
from frametools.native.slots.reader import holder_of, is_own
from frametools.native.slots.tables import SlotTable

if not LAYOUT.tagged:  # No other version can use it, and each import slows the first read.
    from frametools.native.slots.tailoring import tailor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_READS_PER_COMPILE = 128  # compiling a tailored reader costs about as much as fifty reads
_EXTRA_LOCALS = LAYOUT.extra_locals
_FRAME_OBJECT, _SLOTS = LAYOUT.frame_object // WORD, LAYOUT.slots // WORD
_IN_GENERATOR, _IN_FRAME_OBJECT = LAYOUT.generator_frame, LAYOUT.frame_data or 0  # where the frame lies
_STATE, _EXECUTING = LAYOUT.generator_state, LAYOUT.executing


def read_regular(target: Any, is_generator: bool, table: SlotTable) -> dict[str, Any] | None:
    """What the bound slots of a frame object or generator hold, with cells still wrapped."""
    if FREE_THREADED and not is_own(target):
        return _read_without_gil(target if is_generator else holder_of(target), table)
    out = [EMPTY] * table.count
    header = [EMPTY, EMPTY, EMPTY] if is_generator and _EXTRA_LOCALS else None
    copiers.references[table.capacity](id(target), is_generator, 0, 0, table.count, None, out, header)
    frame = header[0] if header else target
    if _EXTRA_LOCALS and frame is not EMPTY and words[(id(frame) + _EXTRA_LOCALS) >> 3]:
        return None
    found = {}
    for name, value in zip(table.names, out):  # noqa: B905 (the keyword would cost a tenth of the read)
        if value is not EMPTY:
            found[name] = value
    if found and not LAYOUT.tagged:
        table.slow_reads += 1
        if table.slow_reads % _READS_PER_COMPILE == 0:
            tailor(table, found)
    return found


def _read_without_gil(holder: Any, table: SlotTable) -> dict[str, Any] | None:
    """Reads a suspended generator or a finished frame, by the method that `Reading._read_shared` explains."""
    held = {id(each): each for each in gc.get_referents(holder)}
    address, is_generator = id(holder), type(holder) is not FrameType
    base = (address + (_IN_GENERATOR if is_generator else _IN_FRAME_OBJECT)) >> 3
    view = words[base + _SLOTS : base + _SLOTS + table.count]
    copied = view.tobytes()
    if (is_generator and octets[address + _STATE] >= _EXECUTING) or copied != view.tobytes():
        return None
    found = {}
    try:
        frame = held[word] if is_generator and (word := words[base + _FRAME_OBJECT]) else holder
        if type(frame) is FrameType and words[(id(frame) + (_EXTRA_LOCALS or 0)) >> 3]:
            return None
        for name, word in zip(table.names, memoryview(copied).cast("q").tolist()):  # noqa: B905
            if (value := held.get(word, EMPTY)) is not EMPTY:
                found[name] = value
            elif word > 1:  # its lowest bit is a tag, which NULL has too
                found[name] = held[word - 1]
    except KeyError:  # another thread has run the generator since its referents were listed
        return None
    return found


def unwrap_cells(found: dict[str, Any], table: SlotTable) -> dict[str, Any] | None:
    for slot in table.cells:
        name = table.names[slot]
        if type(found.get(name)) is not CellType:  # the frame is cleared, or hasn't made its cells
            return None
        try:
            found[name] = found[name].cell_contents
        except ValueError:
            del found[name]
    return found
