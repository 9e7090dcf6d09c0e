"""Names the HTTP request that a server's stack is serving.

WSGI and ASGI both hand a request to the application as a dict, in its first argument. A worker may keep that
dict in a variable long after it has answered, so only an argument counts, whose call is still under way.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from frametools.bytecode.expressions import stored_name
from frametools.frames.values import Value, attempt
from frametools.frames.views import Frame
from frametools.report.values.masking import mask_forms
from frametools.report.wording import label

_ARGUMENTS = ("environ", "env", "scope")
# The servers' functions that last for one request, with the way to it. They are still there while a response
# is streamed, after the application has returned.
_HANDLERS = {
    **{f"{each}Worker.handle_request": ("environ",) for each in ("Sync", "Thread", "Async")},  # gunicorn's.
    "BaseHandler.run": ("self", "environ"),  # wsgiref's.
    "WSGIHandler.run_application": ("self", "environ"),  # gevent's.
    "RequestResponseCycle.run_asgi": ("self", "scope"),  # uvicorn's.
}


def request_in(frames: Sequence[Frame]) -> str | None:
    """The outermost counts, because a router may shorten the path for those inside it."""
    for frame in frames:
        way = _HANDLERS.get(frame.routine.name) or attempt(_argument_of, frame)
        if way and (request := attempt(frame.confirmed, partial(_request_at, frame, way))):
            return label(mask_forms(request))
    return None


def _argument_of(frame: Frame) -> tuple[str] | None:
    """The first may be `self`. A variable that the code never assigns is an argument."""
    lowered = frame.routine.blocks.lowered
    for name in lowered.slot_names[:2]:
        if name in _ARGUMENTS:
            ops = (op for each in lowered.instructions.values() for op in each.ops)
            return None if any(stored_name(lowered, op) == name for op in ops) else (name,)
    return None


def _request_at(frame: Frame, way: Sequence[str]) -> str | None:
    table = frame.needed(way[0]).at(*way[1:])
    if not table.is_a("dict"):
        return None
    if method := _text(table, "REQUEST_METHOD"):
        # WSGI gives each byte of the path as a character.
        path = _text(table, "SCRIPT_NAME") + _text(table, "PATH_INFO")
        path = path.encode("latin-1", "replace").decode(errors="replace")
    else:
        method = {"http": _text(table, "method"), "websocket": "WebSocket"}.get(_text(table, "type"), "")
        path = _text(table, "path")
    return f"{method} {path.partition('?')[0] or '/'}" if method else None


def _text(table: Value, key: str) -> str:
    found = table.lookup(key)
    return found.as_a(str) if found and found.is_a("str") else ""
