"""What a greenlet of gevent's is waiting for.

gevent's locks, events and queues are compiled and have no frames. So as for a thread, a wait starts as the
call into C that the innermost frame is making. The Python frames around that then say what the call is for.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from frametools.frames.values import Value, attempt
from frametools.frames.views import Frame
from frametools.report.findings.calls import CCall, call_in_progress
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import SLEEP, Wait
from frametools.report.findings.waits.standard import awaits_news, for_owned, for_permit
from frametools.report.findings.waits.streams import for_descriptor
from frametools.report.findings.waits.table import refined, rule_for
from frametools.report.listing import StackView
from frametools.report.wording import counted

_MOST = 2**20
_QUEUE = {"get": ("an item from {}", 1), "peek": ("an item from {}", 1), "put": ("room in {}", 2)}
# By class and method: the words for the wait, and which argument is the timeout.
_PHRASES = {
    "gevent.Event": {"wait": ("{} to be set", 0)},
    "gevent.AsyncResult": {"wait": ("{} to be set", 0), "get": ("{} to be set", 1)},
    **dict.fromkeys(
        ["gevent.SimpleQueue", "gevent.Queue", "gevent.Channel"],
        {**_QUEUE, "__next__": _QUEUE["get"], "join": ("the work in {} to be done", 0)},
    ),
}


def of_greenlet(scene: Scene, stack: StackView) -> Wait | None:
    """None if it is about to be woken."""
    unknown = Wait("gevent to wake it", is_internal=False)
    if (call := call_in_progress(stack.frames[-1])) is None:
        return None
    if call.owner.is_a("gevent.AbstractLinkable") and any(map(_is_a_callback, call.owner.held())):
        return None
    if stack.frames[-1].routine.name == "LockType.acquire":
        # This is what `threading` makes its locks of, once patched. Its rules expect a lock to have no frame.
        stack = replace(stack, frames=stack.frames[:-1] or stack.frames)
    wait = attempt(_of_call, scene, stack, call)
    # Only a rule can say that what is unknown lies within the program.
    start = wait or Wait("")
    found = attempt(refined, scene, stack, start) or start
    return found if found.what else unknown


def _is_a_callback(value: Value) -> bool:
    """A lock or an event has one from when it is released until the hub has told those who wait."""
    return value.is_a("gevent.callback")


def _of_call(scene: Scene, stack: StackView, call: CCall) -> Wait | None:
    owner = call.owner
    if owner.is_a("cython_function_or_method"):
        return _FUNCTIONS[call.name](scene, call) if call.name in _FUNCTIONS else None
    if owner.is_a("gevent.Semaphore") and call.name in ("acquire", "__enter__"):
        return _timed(_semaphore(scene, stack, owner), call, 1)
    if owner.is_a("gevent.Greenlet") and call.name in ("join", "get"):
        return _timed(_for_greenlets(scene, [owner]), call, 0 if call.name == "join" else 1)
    if found := (owner.cls.choose(_PHRASES) or {}).get(call.name):
        return _timed(
            Wait(found[0].format(scene.names.of(owner, stack)), subject=owner.address), call, found[1]
        )
    return None


def _timed(wait: Wait, call: CCall, index: int) -> Wait:
    return replace(wait, is_timed=True) if call.argument(index, "timeout") else wait


def _semaphore(scene: Scene, stack: StackView, semaphore: Value) -> Wait:
    if awaits_news(stack):
        return Wait("a notification")
    if (wait := scene.lock_waits.get(semaphore.address)) is None:
        make = for_owned if semaphore.is_a("gevent.LockType") else for_permit
        wait = scene.lock_waits[semaphore.address] = make(scene, stack, semaphore, None)
    thread = scene.stacks.get(scene.thread_of(stack.loop) or 0)
    if not wait.needs and (thread is None or thread.has_run()):
        return Wait(wait.what)  # The holder may have been missed as the lock changed hands.
    return wait


def _for_greenlets(scene: Scene, greenlets: list[Value]) -> Wait:
    """One that isn't listed has ended or has yet to start, and holds nobody up."""
    listed = [scene.stacks[each.address] for each in greenlets if each.address in scene.stacks]
    what = f"greenlet {listed[0].name}" if len(listed) == 1 else counted(len(listed or greenlets), "greenlet")
    return Wait(f"{what} to end", [frozenset({each.id}) for each in listed])


def _join_all(scene: Scene, call: CCall) -> Wait | None:
    """It may end early if it is given a count, or is to raise what one of the greenlets does."""
    if (given := call.argument(0, "greenlets") or call.argument(0, "objects")) is None:
        return None
    members = given.items(_MOST)
    if not all(each.is_a("gevent.Greenlet") for each in members):
        return None
    wait = _timed(_for_greenlets(scene, members), call, 1)
    return replace(wait, needs=()) if call.argument(2, "count") or call.argument(3, "raise_error") else wait


def _socket(scene: Scene, call: CCall) -> Wait | None:
    socket, watcher = call.argument(0, "socket"), call.argument(1, "watcher")
    if socket is None or watcher is None:
        return None
    is_read, timeout = watcher.address == socket.at("_read_event").address, socket.get("timeout")
    return for_descriptor(
        socket.at("_sock").internals()["fd"], is_read, True, timeout.plain() if timeout else None
    )


def _descriptor(scene: Scene, call: CCall) -> Wait | None:
    descriptor, timeout = call.argument(0, "fileno"), call.argument(1, "timeout")
    seconds = timeout.plain() if timeout else None
    return (
        for_descriptor(descriptor.as_a(int), call.name == "wait_read", True, seconds) if descriptor else None
    )


_FUNCTIONS: dict[str, Callable[[Scene, CCall], Wait | None]] = {
    **dict.fromkeys(["joinall", "wait_on_objects"], _join_all),
    **dict.fromkeys(["wait_read", "wait_write"], _descriptor),
    "wait_on_socket": _socket,
}


@rule_for("gevent.hub", "sleep")
def _sleep(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return Wait(SLEEP, is_timed=True, is_internal=False)


@rule_for("gevent.lock", "RLock.acquire")
@rule_for("threading", "_RLock.acquire")
def _reentrant_lock(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    """Once `threading` is patched, a thread's ident is the address of its greenlet."""
    lock = frame.needed("self")
    owner = lock.at("_owner")
    return for_owned(scene, stack, lock, owner.as_a(int) if owner.is_a("int") else owner.address)


@rule_for("gevent.pool", "Group.join")
def _group(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return _for_greenlets(scene, frame.needed("self").at("greenlets").items(_MOST))


@rule_for("gevent.pool", "Pool.add")
def _room(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    pool = frame.needed("self")
    members = frozenset(each.address for each in pool.at("greenlets").items(_MOST))
    return Wait(
        f"room in {scene.names.of(pool, stack)}",
        [members] if members and members <= scene.stacks.keys() else [],
    )


@rule_for("gevent.os", "nb_read", "nb_write")
def _pipe(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return for_descriptor(frame.needed("fd").as_a(int), frame.routine.name == "nb_read", False)


@rule_for("gevent._fileobjectposix", "GreenFileDescriptorIO.__read", "GreenFileDescriptorIO.write")
def _file(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return for_descriptor(
        frame.needed("self").as_a(int, "_fileno"), frame.routine.name.endswith("read"), False
    )


@rule_for("gevent.select", "select", "poll.poll")
def _events(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return Wait("I/O events", is_internal=False)


@rule_for("gevent.baseserver", "BaseServer.serve_forever")
def _server(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return Wait("its server to be stopped", is_internal=False, is_idle=True)
