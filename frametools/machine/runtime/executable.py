"""Functions of the loop IR as something to call."""

from __future__ import annotations

import array
import functools
from collections.abc import Callable, Sequence

from frametools.guards import watching
from frametools.guards.watching import Leave, Watch, clock
from frametools.machine.ir.model import IRFunction
from frametools.machine.llvm.assembly import to_assembly
from frametools.machine.llvm.jit import MachineCode
from frametools.machine.runtime import layout
from frametools.machine.runtime.helpers import helper, note_address
from frametools.machine.runtime.memory import CallMemory
from frametools.native.system.foreign import holding_gil

Request = Callable[[CallMemory], int]  # Something that machine code asks of Python. It returns the answer.
_POLLS_WITHOUT_THE_GIL = 5  # They come this many times as rarely, as each may have to wait for it.


class Executable(MachineCode):
    """The first function is the one that is called. The code names a request by its index.

    pausing.py calls the functions "publish" and "fingerprint", if there are such.
    """

    def __init__(
        self, functions: Sequence[IRFunction], requests: Sequence[Request], nogil: bool = False
    ) -> None:
        super().__init__(to_assembly(functions, note_address), [function.name for function in functions])
        self._requests, self._nogil = requests, nogil
        self._main = self.addresses[functions[0].name]
        self._enter = holding_gil(helper("enter"), 3)
        self._publish, self._fingerprint = (
            self.addresses.get(name, 0) for name in ("publish", "fingerprint")
        )

    def run(self, memory: CallMemory, scratch_address: int = 0, watch: Watch | None = None) -> int:
        """Returns the status, which the memory has too, in case this raises."""
        # These variables keep alive what the words point to.
        words, handler = memory.words, functools.partial(self._serve, memory, watch)
        words[layout.HANDLER], words[layout.OBJECTS] = id(handler), id(memory.objects)
        words[layout.PUBLISH], words[layout.FINGERPRINT] = self._publish, self._fingerprint
        words[layout.STAYS_RELEASED] = self._nogil
        words[layout.POLL_INTERVAL] = watching.POLL_INTERVAL * (_POLLS_WITHOUT_THE_GIL if self._nogil else 1)
        if watch is not None and watch.held:
            lists = (
                watch.watchlist.getters,
                watch.watchlist.setters,
                watch.owners,
                watch.watchlist.keys,
                watch.held,
            )
            words[layout.DATA : layout.HELD + 1] = array.array("q", [len(watch.held), *map(id, lists)])
        if memory.locks:  # In one order, so that two calls can't wait for each other.
            methods = [
                method for _, lock in sorted(memory.locks.items()) for method in (lock.acquire, lock.release)
            ]
            words[layout.LOCKS], words[layout.LOCK_METHODS] = len(memory.locks), id(methods)
        self._enter(words.buffer_info()[0], scratch_address, self._main)
        return words[layout.STATUS]

    def _serve(self, memory: CallMemory, watch: Watch | None) -> None:
        site = memory.words[layout.SITE]
        memory.words[layout.ANSWER] = 0 if site == layout.POLL else self._requests[site](memory)
        if watch is not None and clock() > watch.due:
            try:
                watch.poll()
            except Leave:  # Only the machine code knows whether it can go back from where it is.
                memory.words[layout.HAS_CHANGED] = 1
