"""A target's code objects, turned back into the bytecode that its compiler wrote."""

from __future__ import annotations

import functools
import marshal
from collections.abc import Sequence
from typing import Any

from frametools.bytecode.blocks import Blocks, Point
from frametools.bytecode.code import Code, decode_positions
from frametools.bytecode.expressions import variable_name
from frametools.bytecode.lowering import lower_record
from frametools.bytecode.restoring import lines_only, restore
from frametools.errors import UnsupportedInterpreterError
from frametools.frames.values import Unreadable, Value
from frametools.frames.views import Routine
from frametools.outside.objects.remote import Heap
from frametools.outside.reader import Seen

_OPTIMIZED = 0x1
_MOST_UNITS = 2**20
_MOST_SLOTS = 2**16
_LONGEST_TABLE = 2**22
_LONGEST_CONSTANT = 200
_MOST_SHARED = 64
# Analysing code that makes no sense raises one of these.
_DAMAGE = (UnsupportedInterpreterError, LookupError, ValueError, TypeError, AttributeError)
_FIELDS = """ob_size co_flags co_stacksize _co_firsttraceable co_consts co_names co_exceptiontable
    co_localsplusnames co_localspluskinds co_filename co_qualname co_linetable co_firstlineno"""


class RemoteRoutine:
    def __init__(self, heap: Heap, address: int) -> None:
        self._heap, self.address = heap, address
        reader, builtins = heap.reader, heap.builtins
        if heap.at(address).cls.key != "code":
            raise Unreadable(f"the object at {address:#x} is no code")
        shape = reader.structs.shape("PyCodeObject", *_FIELDS.split())
        found = reader.take(shape.packing, address + shape.start)
        # Code can be freed, and other code made in its place. That would not have all the same parts.
        self.witness: Seen = shape.packing, address + shape.start, found
        self._code = code = dict(zip(shape.names, found, strict=True))
        self.name, self.filename = builtins.name(code["co_qualname"]), builtins.name(code["co_filename"])
        self.is_function = bool(code["co_flags"] & _OPTIMIZED)
        self.size, self.stack_size = 2 * code["ob_size"], code["co_stacksize"]
        self.first_traceable = 2 * code["_co_firsttraceable"]
        names = builtins.tuple_items(code["co_localsplusnames"], _MOST_SLOTS)
        self.slot_names = tuple(map(builtins.name, names))
        self.slot_kinds = builtins.bytes_of(code["co_localspluskinds"], _MOST_SLOTS)
        is_sound = 0 < code["ob_size"] <= _MOST_UNITS and 0 <= self.stack_size <= _MOST_SLOTS
        if not is_sound or len(self.slot_kinds) != len(self.slot_names):
            raise Unreadable(f"the code at {address:#x} is damaged")
        self.bytecode = address + reader.structs.offset("PyCodeObject", "co_code_adaptive")
        self.slots: dict[str, list[int]] = {}
        for slot, name in enumerate(self.slot_names):
            self.slots.setdefault(name, []).append(slot)

    @functools.cached_property
    def blocks(self) -> Blocks:
        """If the bytecode can't be understood, these still give its lines, but know of no `with` or loop."""
        try:
            return self._heap.reader.unlogged(lambda: self._analyse(self._record))
        except (Unreadable, *_DAMAGE):
            return self._lines

    def point_at(self, offset: int) -> Point:
        try:
            return self.blocks.at(offset)
        except _DAMAGE:
            return self._lines.at(offset)

    @functools.cached_property
    def _lines(self) -> Blocks:
        return Blocks(lower_record(lines_only(self._record)))

    @functools.cached_property
    def _record(self) -> Code:
        """Without the bytecode and its tables."""
        reader = self._heap.reader
        try:
            positions = reader.for_keeps(self._positions)
        except (Unreadable, *_DAMAGE):
            positions = ()
        return Code(
            dialect=reader.build.dialect,
            bytecode=b"",
            constants=(),
            names=(),
            slot_names=self.slot_names,
            exception_table=b"",
            positions=positions,
            filename=self.filename,
            first_line=self._code["co_firstlineno"],
            stack_size=self.stack_size,
        )

    def nested(self) -> list[Routine]:
        constants = self._heap.at(self._code["co_consts"]).items(_MOST_UNITS)
        return [RemoteRoutine(self._heap, each.address) for each in constants if each.cls.key == "code"]

    def _positions(self) -> Sequence[Any]:
        self._heap.reader.rely_on([self.witness])
        table = self._heap.builtins.bytes_of(self._code["co_linetable"], min(_LONGEST_TABLE, 16 * self.size))
        return tuple(decode_positions(table, self._code["co_firstlineno"])[: self.size // 2])

    def _analyse(self, record: Code) -> Blocks:
        builtins, code = self._heap.builtins, self._code
        whole = record._replace(
            bytecode=restore(self._heap.reader.octets(self.bytecode, self.size), record.dialect, self),
            constants=tuple(_copy(each) for each in self._heap.at(code["co_consts"]).items(_MOST_UNITS)),
            names=tuple(map(builtins.name, builtins.tuple_items(code["co_names"], _MOST_SLOTS))),
            exception_table=builtins.bytes_of(code["co_exceptiontable"], _LONGEST_TABLE),
        )
        if not self._heap.reader.is_unchanged([self.witness]):
            raise Unreadable("the code has been freed")
        return _analysed(whole, marshal.dumps(tuple(whole.constants), 2))

    def before_instruction_event(self, unit: int) -> int:
        """This and the next two give `restore` the opcodes that CPython has overwritten."""
        return self._heap.reader.octets(self._monitoring("per_instruction_opcodes") + unit, 1)[0]

    def before_line_event(self, unit: int) -> int:
        reader, first, width = self._heap.reader, self._monitoring("lines"), 2
        if reader.build.release.has_sized_line_entries:
            first, width = first + 1, reader.octets(first, 1)[0]
        return reader.octets(first + width * unit, 1)[0]

    def before_jit(self, executor: int) -> tuple[int, int]:
        reader = self._heap.reader
        table = reader.get(self.address, "PyCodeObject", "co_executors")
        address = reader.word(table + reader.structs.offset("_PyExecutorArray", "executors") + 8 * executor)
        found = reader.record(address, "_PyExecutorObject")
        return found["vm_data__opcode"], found["vm_data__oparg"]

    def _monitoring(self, field: str) -> int:
        reader = self._heap.reader
        data = reader.get(self.address, "PyCodeObject", "_co_monitoring")
        return reader.get(data, "_PyCoMonitoringData", field)


@functools.lru_cache(_MOST_SHARED)
def _analysed(record: Code, constants: bytes) -> Blocks:
    """A pool's workers all run the same code. The bytes tell apart equal constants, such as 1 and True."""
    lowered = lower_record(record)
    # Damage has to show now, while the lines alone can still stand in.
    for op in (op for instruction in lowered.instructions.values() for op in instruction.ops):
        variable_name(lowered, op)
    blocks = Blocks(lowered)
    blocks.uses.holding(0)
    return blocks


def _copy(constant: Value, may_be_tuple: bool = True) -> Any:
    """A copy of None, a number, a short string or a short tuple of those. `...` stands for all else."""
    try:
        if may_be_tuple and constant.cls.key == "tuple" and constant.length() <= _LONGEST_CONSTANT:
            return tuple(_copy(each, False) for each in constant.items(_LONGEST_CONSTANT))
        is_long = constant.cls.key in ("str", "bytes") and constant.length() > _LONGEST_CONSTANT
        return ... if is_long else constant.plain()
    except Unreadable:
        return ...
