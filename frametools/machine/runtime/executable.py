"""Functions of the loop IR as something to call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from frametools.machine.ir.model import IRFunction
from frametools.machine.llvm.assembly import to_assembly
from frametools.machine.llvm.jit import MachineCode
from frametools.machine.runtime import layout
from frametools.machine.runtime.helpers import helper, note_address
from frametools.machine.runtime.memory import CallMemory
from frametools.native.system.foreign import holding_gil

Request = Callable[[CallMemory], int]  # Something that machine code asks of Python. It returns the answer.


class Executable(MachineCode):
    """The first function is the one that is called. The code names a request by its index."""

    def __init__(self, functions: Sequence[IRFunction], requests: Sequence[Request]) -> None:
        super().__init__(to_assembly(functions, note_address), [function.name for function in functions])
        self._requests = requests
        self._main = self.addresses[functions[0].name]
        self._enter = holding_gil(helper("enter"), 3)

    def run(self, memory: CallMemory, scratch_address: int = 0) -> int:
        """Returns zero at the end, the number of the exit that it took, or `layout.LEFT`."""
        handler = functools.partial(self._serve, memory)  # This variable keeps it alive during the call.
        memory.words[layout.HANDLER] = id(handler)
        return self._enter(memory.words.buffer_info()[0], scratch_address, self._main)

    def _serve(self, memory: CallMemory) -> None:
        memory.words[layout.ANSWER] = self._requests[memory.words[layout.SITE]](memory)
