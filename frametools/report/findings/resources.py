"""What a wait may be for, beyond the Python objects of its own process."""

from __future__ import annotations

from typing import NamedTuple


class Channels(NamedTuple):
    """Pipes, sockets and the like, by their descriptors. The wait ends when any one of them is ready."""

    to_read: tuple[int, ...] = ()
    to_write: tuple[int, ...] = ()
    timeout: float | None = None  # In seconds, if it is known.


Resource = Channels
