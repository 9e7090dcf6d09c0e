"""Finds gevent's hubs, each of which is a thread's event loop, and the one that a greenlet waits in."""

from __future__ import annotations

from collections.abc import Iterable

from frametools.frames.values import Value, attempt
from frametools.frames.views import Frame
from frametools.report.findings.calls import CCall, call_in_progress


def hubs_among(stacks: Iterable[list[Frame]]) -> list[Value]:
    """A hub is a greenlet too. While it runs, its frames are those of its thread."""
    found = (attempt(frames[0].needed, "self") for frames in stacks if frames[0].routine.name == "Hub.run")
    return [*{each.address: each for each in found if each and each.is_a("gevent.Hub")}.values()]


def hub_awaited_by(frame: Frame, hubs: list[Value]) -> Value | None:
    """For a suspended greenlet's innermost frame. None unless it was gevent that switched away from it."""
    call = None if frame.routine.name == "Hub.run" else call_in_progress(frame)
    if call is None or not is_into_gevent(call):
        return None
    if len(hubs) == 1:
        return hubs[0]
    # Most of what can be waited for knows its hub.
    near = [call.owner, *call.owner.held(), *(each.stored("hub") for each in (call.args or [])[:1])]
    addresses = {each.address for each in near if each}
    return next((hub for hub in hubs if hub.address in addresses), None)


def is_into_gevent(call: CCall) -> bool:
    """Its core is compiled, and so has no frames."""
    if call.owner.is_a("cython_function_or_method"):
        return call.owner.as_a(str, "__module__").startswith("gevent.")
    return any(key.startswith("gevent.") for key in call.owner.cls.keys)
