"""Static analysis against what real frames hold at trace events."""

import sys

from frametools import snapshot
from frametools.bytecode.blocks import blocks_of
from frametools.bytecode.flow import stack_shapes
from frametools.bytecode.lowering import lower
from frametools.native.layouts.memory import LAYOUT, ints, word_at
from frametools.native.slots.reader import frame_address
from frametools.native.slots.tables import slot_table
from tests.frames.helpers import tracing, workload

# 3.12 and 3.13 record the stack top for a line event only.
EVENTS = ("line",) if (3, 12) <= sys.version_info < (3, 14) else ("line", "opcode")


def real_depth(frame):
    base = frame_address(frame)
    if LAYOUT.tagged:
        top = (word_at(base + LAYOUT.stack_top) - base - LAYOUT.slots) // 8
    else:
        top = ints[(base + LAYOUT.stack_top) // 4]
    return top - slot_table(frame.f_code).count if top >= 0 else None


def test_static_depths_are_the_real_depths():
    compared, wrong = [], set()

    def hook(frame, event, arg):
        frame.f_trace_opcodes = "opcode" in EVENTS
        shapes = stack_shapes(frame.f_code)
        if event in EVENTS and frame.f_lasti in shapes and (depth := real_depth(frame)) is not None:
            compared.append(depth)
            if not blocks_of(frame.f_code).live[frame.f_lasti] <= depth == len(shapes[frame.f_lasti]):
                wrong.add((frame.f_code.co_qualname, lower(frame.f_code).at(frame.f_lasti).raw, depth))
        return hook

    run = workload()
    with tracing(hook):
        run()
    assert not wrong
    assert len(compared) > 3000 and max(compared) > 6


def test_blocks_hold_managers_and_iterators():
    managers, loops = [], []

    def hook(frame, event, arg):
        if event == "line":
            taken = snapshot(frame)
            managers.extend(context.manager for context in taken.contexts)
            blocks = blocks_of(frame.f_code).at(frame.f_lasti).loops
            loops.extend(type(taken.stack[block.entries.start]) for block in blocks)
        return hook

    run = workload()
    with tracing(hook):
        run()
    assert len(managers) > 20 and len(loops) > 300
    assert all(hasattr(each, "__exit__") or hasattr(each, "__aexit__") for each in managers)
    assert all(hasattr(kind, "__iter__") or hasattr(kind, "__anext__") for kind in loops)
