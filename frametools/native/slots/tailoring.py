"""Compiles a reader for the frames of one code object that is read often.

Such a reader has the names and slots written into it, so it needs no loop. It gives None, or raises
ValueError, for a frame that it doesn't fit. It is only for versions up to 3.13, whose slots hold plain
pointers.
"""

from __future__ import annotations

import gc
import sys
from itertools import groupby, repeat, starmap, takewhile
from keyword import iskeyword

from frametools.native.layouts import WORD
from frametools.native.layouts.memory import (
    LAYOUT,
    ints,
    objects,
    objects_through,
    octets,
    words,
    words_through,
)
from frametools.native.slots.atomic import copiers
from frametools.native.slots.frame_objects import ALLOCATION_COLLECTS
from frametools.native.slots.tables import SlotTable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container, Iterator
    from typing import Any

# A function's slots never dangle. Indexing a ctypes pointer that lies over `f_frame` follows it and takes the
# reference in one step, so each variable is read safely by itself, even if the frame moves in between.
_FUNCTION = """
def read(anchor, is_generator):
    if {has_extras}:
        return None
    if {has_unexpected}:
        return None
    slots = objects_through(anchor + {f_frame})
    return {{{items}}}
"""

# A closed generator's slots do dangle, so its state and its slots are read in one step, by the rules that
# `atomic.py` sets out. Slicing allocates a list, so on 3.11 the collector is switched off for that step.
# No call may interrupt the step, so `None in lazy_map` and a loop of one pass call C functions in its stead.
_GENERATOR = """
def read(anchor, is_generator):
    record = Record()
    enter, leave = copiers.tracing
    collecting = False
    None in enter
    try:
        if {allocation_collects}:
            for collecting in collector_states:
                break
            None in pause
        if is_generator:
            at = anchor >> 3
        elif octets[(frame := words[anchor + {f_frame} >> 3]) + {owner}] == {owned_by_generator}:
            at = frame - {generator_frame} >> 3
        else:
            return None
        if states[at] > {executing} or ({close_lowers_top} and 0 <= stack_tops[at] < {count}):
            return None
        if {may_have_extras} and (anchor := frame_objects[at]) and {has_extras}:
            return None
        {statements}
    finally:
        if collecting:
            None in resume
        None in leave
    return found
"""

_SCOPE = {
    "collector_states": starmap(gc.isenabled, repeat(())),
    "pause": starmap(gc.disable, repeat(())),
    "resume": starmap(gc.enable, repeat(())),
    "copiers": copiers,
    # Arithmetic on addresses is slow. Each of these views is shifted so that a generator's own word index
    # finds one of its fields.
    "states": octets[LAYOUT.generator_state :: WORD],
    "stack_tops": ints[(LAYOUT.generator_frame + LAYOUT.stack_top) // 4 :: WORD // 4],
    "frame_objects": words[(LAYOUT.generator_frame + LAYOUT.frame_object) // WORD :],
    "raw_slots": words[(LAYOUT.generator_frame + LAYOUT.slots) // WORD :],
    "generator_slots": type(objects).from_address(LAYOUT.generator_frame + LAYOUT.slots),
    "objects_through": objects_through,
    "octets": octets,
    "words": words,
    "words_through": words_through,
}


def tailor(table: SlotTable, bound: Container[str]) -> None:
    """Gives the table a reader that fits a frame in which just these names are bound."""
    fields = vars(LAYOUT) | {
        "may_have_extras": bool(LAYOUT.extra_locals),
        "has_extras": f"words[anchor + {LAYOUT.extra_locals} >> 3]" if LAYOUT.extra_locals else "False",
    }
    if table.resumable:
        # Generators of one code are often paused at different yields, so the reader only gets more general.
        table.always_bound = {name for name in table.always_bound if name in bound}
        source = _GENERATOR.format(
            **fields,
            allocation_collects=ALLOCATION_COLLECTS,
            close_lowers_top=sys.version_info >= (3, 12),
            count=table.count,
            statements="\n        ".join(_generator_statements(table)),
        )
    else:
        slots = list(enumerate(table.names, LAYOUT.slots // WORD))
        others = " or ".join([f"raw[{word}]" for word, name in slots if name not in bound])
        # The first test makes `raw`, so that a reader with no such test doesn't pay for making it.
        others = others.replace("raw", f"(raw := words_through(anchor + {LAYOUT.f_frame}))", 1)
        source = _FUNCTION.format(
            **fields,
            has_unexpected=others or "False",
            items=", ".join([f"{name!r}: slots[{word}]" for word, name in slots if name in bound]),
        )
    scope: dict[str, Any] = _SCOPE | {"Record": type("Record", (), {"__slots__": ("__dict__",)})}
    exec(compile(source, "<frametools reader>", "exec"), scope)
    table.tailored = scope.pop("read")


def _generator_statements(table: SlotTable) -> Iterator[str]:
    """Fills `found`. Setting attributes on a blank object is several times as fast as filling a dict."""
    slots = list(enumerate(table.names))
    plain = len(list(takewhile(_is_plain_attribute, table.names)))
    yield from _assignments(slots[:plain], table.always_bound, "record.{}")
    yield "found = record.__dict__"
    yield from _assignments(slots[plain:], table.always_bound, "found[{!r}]")


def _is_plain_attribute(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not iskeyword(name) and not name.startswith("__")


def _assignments(slots: list[tuple[int, str]], always_bound: Container[str], target: str) -> Iterator[str]:
    """One slice for each run of variables that are always bound, and a test for each of the others."""
    for is_bound, group in groupby(slots, lambda slot: slot[1] in always_bound):
        run = list(group)
        if is_bound:
            targets = "".join([target.format(name) + ", " for _, name in run])
            start = f"at + {run[0][0]}" if run[0][0] else "at"
            yield f"{targets}= generator_slots[{start} : at + {run[-1][0] + 1}]"
        else:
            for slot, name in run:
                yield f"if raw_slots[slot := at + {slot}]: {target.format(name)} = generator_slots[slot]"
