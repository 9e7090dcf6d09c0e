"""Names the HTTP request that a server's stack is serving."""

from __future__ import annotations

from collections.abc import Sequence

from frametools.frames.views import Frame


def request_in(frames: Sequence[Frame]) -> str | None:
    return None
