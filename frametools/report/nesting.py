"""What the loops of one stack say about each other."""

from __future__ import annotations

from collections.abc import Sequence

from frametools.bytecode.repeating import ends_with_its_only_loop
from frametools.frames.views import Frame
from frametools.report.model import FrameRecord


def relate_loops(frames: Sequence[Frame], records: Sequence[FrameRecord]) -> None:
    """Fills in each loop's `may_restart` and `share`."""
    count = max((depth for depth, record in enumerate(records, 1) if record.loops), default=0)
    may_restart = False
    for frame, record in zip(frames[:count], records, strict=False):
        blocks, loops = frame.routine.blocks, [*zip(frame.loops(), record.loops, strict=True)]
        for depth, (block, loop) in enumerate(loops):
            # The instruction before a loop's header runs once for each run of the loop.
            outer = tuple(each.header for each, _ in loops[:depth])
            loop.may_restart = may_restart = may_restart or blocks.can_come_back(block.header - 2, outer)
            may_restart |= not loop.is_exact or (loop.position is None and loop.remaining is None)
        headers = tuple(each.header for each, _ in loops)
        may_restart = may_restart or blocks.can_come_back(frame.offset, headers)
        for (block, loop), (_, inner) in reversed([*zip(loops, loops[1:], strict=False)]):
            if loop.is_exact and ends_with_its_only_loop(blocks.lowered, block.header):
                loop.share = inner.fraction or 0.0
