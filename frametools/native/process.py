"""Two calls on the process itself that the standard library doesn't offer. They need no frame layout."""

from __future__ import annotations

import ctypes

_PR_SET_PTRACER = 0x59616D61


def restore_default_action(signal_number: int) -> None:
    """Like `signal.signal(number, SIG_DFL)`, which only the main thread may call."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    prototype(("PyOS_setsig", ctypes.pythonapi))(signal_number, None)


def allow_reading_by(pid: int) -> None:
    """Lets that process read this one's memory, where Linux's Yama module would let only an ancestor.

    Without Yama the call fails, and nothing needs allowing.
    """
    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (pid, 0, 0, 0)))
