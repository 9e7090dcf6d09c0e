"""Runs our code around a fork without giving the program's signal handlers a turn in it.

Python ignores what a hook of a fork raises, so a Ctrl-C that came during ours would be lost. A handler that
forks would find our threads half ended. Blocking signals from Python is not enough, as `pthread_sigmask` runs
the handlers that are due. So the hooks on either side of ours are C functions alone.
"""

from __future__ import annotations

import ctypes
import os
import signal
from collections.abc import Callable
from itertools import repeat, starmap

from frametools.native.system.unpatched import thread

_SIGSET_BYTES = 128


def around_forks(
    before: Callable[[], None], in_parent: Callable[[], None], in_child: Callable[[], None]
) -> None:
    """One thread at a time gets from `before` to either of the others."""
    if not hasattr(os, "register_at_fork"):
        return
    set_mask, lock = ctypes.PyDLL(None).pthread_sigmask, thread.RLock()
    previous, everything = ctypes.create_string_buffer(_SIGSET_BYTES), b"\xff" * _SIGSET_BYTES
    masks: list[bytes] = []  # A signal that another thread takes can still make a fork within a fork.
    blocking = starmap(set_mask, repeat((int(signal.SIG_BLOCK), everything, previous)))
    keeping = map(masks.append, map(bytes, repeat(previous)))
    restoring = map(set_mask, repeat(int(signal.SIG_SETMASK)), iter(masks.pop, None), repeat(None))
    # The hooks before a fork run last to first, and those after it first to last.
    os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)
    os.register_at_fork(before=keeping.__next__)
    os.register_at_fork(
        before=blocking.__next__, after_in_parent=restoring.__next__, after_in_child=restoring.__next__
    )
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
