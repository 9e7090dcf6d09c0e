"""Finds the hub, which is gevent's event loop, that each suspended greenlet waits in."""

from __future__ import annotations

from functools import partial

from frametools.frames.values import Value, attempt
from frametools.frames.views import Frame, Program
from frametools.report.findings.calls import CCall, call_in_progress
from frametools.report.listing import StackView, hubs_among


def attach_to_hubs(program: Program, stacks: list[StackView]) -> None:
    """Gives each greenlet that waits in a hub that hub as its `loop`."""
    greenlets = [each for each in stacks if each.kind == "greenlet" and not each.is_running]
    hubs = hubs_among(stacks) if greenlets else []
    for each in greenlets if hubs else ():
        each.loop = attempt(program.confirmed, partial(_hub_awaited_by, each.frames[-1], hubs))


def _hub_awaited_by(frame: Frame, hubs: list[Value]) -> Value | None:
    """For a suspended greenlet's innermost frame. None unless it was gevent that switched away from it."""
    call = None if frame.routine.name == "Hub.run" else call_in_progress(frame)
    if call is None or not _is_into_gevent(call):
        return None
    if call.name == "switch" and not call.owner.is_a("gevent.Hub"):  # So a worker thread of gevent's begins.
        return None
    if len(hubs) == 1:
        return hubs[0]
    # Most of what can be waited for knows its hub.
    near = [call.owner, *call.owner.held(), *(each.stored("hub") for each in (call.args or [])[:1])]
    addresses = {each.address for each in near if each}
    return next((hub for hub in hubs if hub.address in addresses), None)


def _is_into_gevent(call: CCall) -> bool:
    """Its core is compiled, and so has no frames."""
    if call.owner.is_a("cython_function_or_method"):
        return call.owner.as_a(str, "__module__").startswith("gevent.")
    return any(key.startswith("gevent.") for key in call.owner.cls.keys)
