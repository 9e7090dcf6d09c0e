"""Everything that knows a CPython opcode: one instruction set, stack shapes, and re-entering code."""
