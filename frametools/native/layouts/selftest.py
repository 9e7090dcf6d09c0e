"""Checks the layout against a frame whose contents are known, before any pointer is followed."""

from __future__ import annotations

import sys
from types import CodeType, FrameType, GeneratorType

from frametools.native.layouts import WORD, Layout, unsupported
from frametools.native.layouts.memory import ints, octets, word_at

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


def check(layout: Layout) -> None:
    """Raises UnsupportedInterpreterError, naming the first field that isn't where the layout says."""
    for field, agrees in _comparisons(layout):
        if not agrees:
            raise unsupported(f"the self-test failed at {field}")


def _comparisons(layout: Layout) -> Iterator[tuple[str, bool]]:
    """Yields each field's name, and whether it holds what it should.

    The order matters: each read relies only on fields that have been checked before it. The probe is a
    generator, because a generator's frame lies inside the object, at an address that needs no pointer to
    find.
    """
    shared, argument = object(), object()

    def probe(value: object) -> Iterator[object]:
        yield octets[state], shared
        unbound = value
        yield unbound

    def untagged(address: int) -> int:
        return word_at(address) & ~1 if layout.tagged else word_at(address)

    yield "the object header", object.__basicsize__ == layout.object_size
    yield "the generator's size", GeneratorType.__basicsize__ == layout.generator_frame + layout.slots
    yield "the frame's size", FrameType.__basicsize__ > max(layout.f_frame, layout.extra_locals or 0)
    yield "the code's size", CodeType.__basicsize__ > max(layout.slot_kinds, layout.bytecodes or 0)

    generator: Any = probe(argument)
    state = id(generator) + layout.generator_state
    yield "gi_frame_state", next(generator)[0] == layout.executing > octets[state]
    frame, code = generator.gi_frame, probe.__code__
    base = id(generator) + layout.generator_frame
    yield "f_frame", word_at(id(frame) + layout.f_frame) == base
    yield "frame_obj", word_at(base + layout.frame_object) == id(frame)
    yield "previous", word_at(base + layout.previous) == 0
    yield "the code", untagged(base + layout.code) == id(code)
    yield "the function", untagged(base + layout.function) == id(probe)
    yield "f_globals", word_at(base + layout.globals) == id(globals())
    namespace = id(frame.f_locals) if sys.version_info < (3, 13) else 0
    yield "f_locals", word_at(base + layout.namespace) == namespace
    yield "owner", octets[base + layout.owner] == layout.owned_by_generator
    yield "func_closure", word_at(id(probe) + layout.closure) == id(probe.__closure__)

    expected = [id(argument), 0, *map(id, probe.__closure__ or ())]
    slots = base + layout.slots
    yield "localsplus", [untagged(slots + WORD * i) for i in range(len(expected))] == expected
    top = base + layout.stack_top
    count = (word_at(top) - slots) // WORD if layout.tagged else ints[top // 4]
    yield "the stack top", count == len(expected)

    # The names and kinds have no attribute to compare with, but the field after them has.
    yield "co_localspluskinds", word_at(id(code) + layout.slot_kinds + WORD) == id(code.co_filename)
    yield "co_localsplusnames", layout.slot_names + WORD == layout.slot_kinds

    start = id(code) + CodeType.__basicsize__
    if layout.bytecodes is not None:
        assert layout.bytecode_index is not None and layout.bytecode_entries is not None
        yield "co_tlbc", layout.bytecodes + WORD == CodeType.__basicsize__
        entries = word_at(id(code) + layout.bytecodes) + layout.bytecode_entries
        yield "the main bytecode", word_at(entries) == start
        start = word_at(entries + WORD * ints[(base + layout.bytecode_index) // 4])
    yield "the instruction pointer", word_at(base + layout.instruction) - start == frame.f_lasti

    if layout.extra_locals is not None:
        extra = id(frame) + layout.extra_locals
        before = word_at(extra)
        frame.f_locals["extra"] = argument
        yield "f_extra_locals", before == 0 != word_at(extra)
    if layout.frame_data is not None:
        generator.close()
        del generator
        yield "_f_frame_data", word_at(id(frame) + layout.f_frame) == id(frame) + layout.frame_data
