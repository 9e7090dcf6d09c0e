"""What a thread or a task is waiting for.

A thread's wait starts as the C call that it is in. The standard library's frames around that call then say
what the call is for: a lock inside `Condition.wait`, inside `Queue.get`, is a wait for an item.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from frametools.frames.values import Unreadable, Value
from frametools.frames.views import Frame
from frametools.report.findings.calls import CCall, call_in_progress
from frametools.report.findings.holders import lock_of
from frametools.report.findings.scene import SLEEP, Scene, Wait
from frametools.report.listing import StackView
from frametools.report.wording import counted, label

_MOST = 2**20
_DEEPEST_GATHER = 8
_LOCKS = ("_thread.lock", "_thread.RLock")
_TAKES_A_LOCK = ("acquire", "acquire_lock", "__enter__", "_acquire_restore")
# A thread sleeps in these frames on a private lock, which whoever has news for it will release.
_SIGNALLED = {"Condition.wait", "Thread._wait_for_tstate_lock", "_shutdown", "_ModuleLock.acquire"}

_SOCKET, _EVENTS, _CHILD = "a socket", "I/O events", "a child process"
_READ, _WRITE, _SHARED_LOCK = "input", "a write to finish", "a lock that is shared between processes"
_FILE_CALLS = {
    **dict.fromkeys(["read", "read1", "readline", "readlines", "readinto", "readall", "__next__"], _READ),
    **dict.fromkeys(["write", "writelines", "flush"], _WRITE),
}
# The C calls that wait for something outside the program, by their module or class.
_OUTER_CALLS = {
    "time": {"sleep": SLEEP},
    "builtins": {"input": _READ, "print": _WRITE},
    "select": {"select": _EVENTS},
    "_signal": dict.fromkeys(["pause", "sigwait", "sigwaitinfo", "sigtimedwait"], "a signal"),
    "fcntl": dict.fromkeys(["flock", "lockf"], "a file lock"),
    "posix": {
        "read": _READ,
        "write": _WRITE,
        **dict.fromkeys(["wait", "waitpid", "waitid", "wait4", "system"], _CHILD),
    },
    "_socket": dict.fromkeys(["getaddrinfo", "gethostbyname"], "a name server"),
    **{f"select.{kind}": {"poll": _EVENTS} for kind in ("poll", "epoll")},
    "_socket.socket": dict.fromkeys(
        ["_accept", "connect", "recv", "recv_into", "recvfrom", "recvmsg", "send", "sendall"], _SOCKET
    ),
    "_ssl._SSLSocket": dict.fromkeys(["read", "write", "do_handshake"], _SOCKET),
    "_multiprocessing.SemLock": dict.fromkeys(["acquire", "__enter__"], _SHARED_LOCK),
    **dict.fromkeys(
        ["_io.FileIO", "_io.BufferedReader", "_io.BufferedWriter", "_io.TextIOWrapper"], _FILE_CALLS
    ),
}

Rule = Callable[[Scene, StackView, Frame], Wait | None]
# The one table of the standard library's waits, by qualified name and then by module.
_RULES: dict[str, dict[str, Rule]] = {}


def _waits_in(module: str, *names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for name in names:
            _RULES.setdefault(name, {})[module] = rule
        return rule

    return register


def waits_in(scene: Scene) -> Iterator[tuple[StackView, Wait | None]]:
    def of_task(task: StackView) -> Wait | None:
        with contextlib.suppress(TypeError):  # A call's argument may be of any type.
            return _of_task(scene, task)
        return None

    for thread in scene.threads:
        with contextlib.suppress(Unreadable, TypeError):
            yield thread, thread.frames[-1].confirmed(partial(_of_thread, scene, thread))
    yield from scene.program.each_confirmed(of_task, [each for each in scene.stacks.values() if each.waiter])


def _of_thread(scene: Scene, stack: StackView) -> Wait | None:
    innermost = stack.frames[-1]
    if (call := call_in_progress(innermost)) is None:
        return None
    if not (call.owner.is_a(*_LOCKS) and call.name in _TAKES_A_LOCK):
        wait = _other_call(call)
        return _refined(scene, stack, wait) if wait else None
    if (is_timed := _is_timed(call, "blocking")) is None:
        return None
    is_signal = innermost.routine.name in _SIGNALLED and scene.program.is_standard(innermost.routine.filename)
    if is_signal and call.name not in ("_acquire_restore", "__enter__"):
        return _refined(scene, stack, Wait("a notification", is_timed=is_timed))
    wait = _for_lock(scene, stack, call.owner)
    return replace(wait, is_timed=is_timed) if wait else None


def _is_timed(call: CCall, blocking: str) -> bool | None:
    """For a call like `acquire(blocking, timeout)`. None if it doesn't wait at all."""
    if call.name == "_acquire_restore":  # Its argument is the state of the lock.
        return False
    blocks, timeout = call.argument(0, blocking), call.argument(1, "timeout")
    if blocks and not blocks.plain():
        return None
    return timeout is not None and timeout.plain() >= 0


def _other_call(call: CCall) -> Wait | None:
    owner = call.owner
    if owner.is_a("_queue.SimpleQueue") and call.name == "get":
        is_timed = _is_timed(call, "block")
        return None if is_timed is None else Wait("an item from a SimpleQueue", is_timed=is_timed)
    if owner.is_a("_thread._ThreadHandle") and call.name == "join":
        timeout = call.argument(0, "timeout")
        return Wait("a thread to end", is_timed=timeout is not None and timeout.plain() >= 0)
    module = owner.as_a(str, "__name__") if owner.is_a("module") else None
    if (module, call.name) == ("_thread", "_shutdown"):
        return Wait("the other threads to end")
    calls = _OUTER_CALLS.get(module) if module else owner.cls.choose(_OUTER_CALLS)
    never_blocks = owner.is_a("_socket.socket") and owner.internals()["timeout"] == 0
    what = calls.get(call.name) if calls and not never_blocks else None
    return Wait(what, is_timed=what == SLEEP, is_internal=False) if what else None


def _refined(scene: Scene, stack: StackView, wait: Wait) -> Wait:
    """The outermost of the standard library's frames around the wait has the last word."""
    for frame in reversed(stack.frames):
        if not scene.program.is_standard(frame.routine.filename):
            break
        if (key := (frame.routine.filename, frame.routine.name)) not in scene.rules:
            scene.rules[key] = _RULES[key[1]].get(frame.module()) if key[1] in _RULES else None
        if (rule := scene.rules[key]) and (found := rule(scene, stack, frame)):
            if wait.is_timed or not wait.is_internal:
                is_internal = found.is_internal and wait.is_internal
                found = replace(found, is_timed=found.is_timed or wait.is_timed, is_internal=is_internal)
            wait = found
    return wait


def _for_lock(scene: Scene, stack: StackView, lock: Value) -> Wait | None:
    """None if the lock is free, or is an RLock that this thread has."""
    state = lock.internals() if lock.cls.base in _LOCKS else {"locked": lock.as_a(bool, "_locked")}
    if not (state["count"] if "count" in state else state["locked"] & 1):
        return None
    wait = Wait(scene.names.of(lock, stack, is_lock=True), lock=lock.address)
    if "owner" not in state:
        claim = scene.holders.holder(lock)
        return replace(wait, needs=[frozenset({claim.stack.id})], claims=[claim]) if claim else wait
    if state["owner"] in (stack.id, 0):
        return None
    claims = [claim for claim in scene.holders.claims(lock) if claim.stack.id == state["owner"]]
    return replace(wait, needs=[frozenset({state["owner"]})], claims=claims[:1])


def _on(phrase: str) -> Rule:
    def rule(scene: Scene, stack: StackView, frame: Frame) -> Wait:
        subject = frame.needed("self")
        return Wait(phrase.format(scene.names.of(subject, stack)), subject=subject.address)

    return rule


def _shared(rule: Rule) -> Rule:
    """All who wait for one lock have the same wait, so it is worked out once."""

    def shared(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
        if (address := frame.needed("self").address) not in scene.lock_waits:
            scene.lock_waits[address] = rule(scene, stack, frame)
        return scene.lock_waits[address]

    return shared


for _module in ("threading", "asyncio.locks"):
    _waits_in(_module, "Event.wait")(_on("{} to be set"))
    _waits_in(_module, "Barrier.wait")(_on("the others to reach {}"))
for _module in ("queue", "asyncio.queues"):
    _waits_in(_module, "Queue.get")(_on("an item from {}"))
    _waits_in(_module, "Queue.put")(_on("room in {}"))
    _waits_in(_module, "Queue.join")(_on("the work in {} to be done"))


@_waits_in("threading", "Condition.wait")
@_waits_in("asyncio.locks", "Condition.wait")
def _condition(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
    """A condition that the standard library uses for its own ends is left to the rule for its caller."""
    if frame is not stack.frames[-1]:  # It has been notified, and waits to get its lock back.
        return None
    callers = [each for each in stack.frames[:-1] if each.routine.name != "Condition.wait_for"]
    if callers and scene.program.is_standard(callers[-1].routine.filename):
        return None
    return Wait(f"a notification of {scene.names.of(frame.needed('self'), stack)}")


@_waits_in("asyncio.locks", "Lock.acquire")
@_shared
def _asyncio_lock(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
    return _for_lock(scene, stack, lock_of(frame.needed("self")))


@_waits_in("threading", "Semaphore.acquire")
@_waits_in("asyncio.locks", "Semaphore.acquire")
@_shared
def _semaphore(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
    """Any one of its holders can end the wait. One without holders is a counter, which anyone may raise."""
    semaphore = frame.needed("self")
    wait, claims = Wait(scene.names.of(semaphore, stack, is_lock=True)), scene.holders.claims(semaphore)
    if semaphore.as_a(int, "_value") or not claims:
        return wait
    # Only a bounded semaphore says how many holders there have to be.
    permits = semaphore.get("_initial_value") or semaphore.get("_bound_value")
    may_have_more = permits.plain() != len(claims) if permits else scene.holders.may_release_for_others
    if may_have_more:
        return wait
    return replace(wait, needs=[scene.holders.ids(semaphore)], lock=semaphore.address, claims=claims)


@_waits_in("threading", "Thread.join")
def _join(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    thread = frame.needed("self")
    view = scene.stacks.get(thread.as_a(int, "_ident"))
    needs = [frozenset({view.id})] if view and view.value and view.value.address == thread.address else []
    return Wait(f"thread {label(thread.as_a(str, '_name'))} to end", needs)


@_waits_in("threading", "_shutdown")
def _shutdown(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
    if frame is not stack.frames[-1]:
        return None
    others = [each for each in scene.threads if each is not stack]
    needs = [frozenset({each.id}) for each in others if each.value and not each.value.as_a(bool, "_daemonic")]
    return Wait("the other threads to end", needs)


@_waits_in("concurrent.futures._base", "Future.result", "Future.exception")
def _future(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return _for_future(scene, frame.needed("self"))


def _for_future(scene: Scene, future: Value) -> Wait:
    needs = scene.working_on(future)
    if needs and len(needs[0]) == 1:
        worker = scene.stacks[min(needs[0])]
        if worker.kind == "task" or future.as_a(str, "_state") == "RUNNING":
            return Wait(f"a future that {worker.name} is running", needs, subject=future.address)
    # A process pool's futures are finished from outside.
    what = "a future that is still queued" if needs else "a future"
    return Wait(what, needs, is_internal=bool(needs), subject=future.address)


@_waits_in("concurrent.futures._base", "wait", "as_completed")
def _futures(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    futures = (frame.variable("not_done") or frame.needed("pending")).items(_MOST)
    futures = [each for each in futures if each.as_a(str, "_state") in ("PENDING", "RUNNING")]
    return _for_several("future", [scene.working_on(each) for each in futures], frame)


def _for_several(noun: str, needs: list[Sequence[frozenset[int]]], frame: Frame) -> Wait:
    """One of them is enough to end the wait, unless the frame's `return_when` asks for all."""
    if (when := frame.variable("return_when")) and when.plain() == "ALL_COMPLETED":
        return Wait(counted(len(needs), noun), _all_of(needs), is_internal=all(needs))
    anyone = [frozenset().union(*_all_of(needs))] if needs and all(needs) else []
    return Wait(f"one of {counted(len(needs), noun)}", anyone, is_internal=all(needs))


def _all_of(needs: Iterable[Sequence[frozenset[int]]]) -> list[frozenset[int]]:
    return list(dict.fromkeys(group for each in needs for group in each))


@_waits_in("concurrent.futures.thread", "_worker")
@_waits_in("multiprocessing.pool", "worker")
def _work(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
    """A worker is idle only if it asks its own queue for more. It may also call a job that is in C."""
    queue = frame.variable("work_queue") or frame.needed("inqueue")
    if inner := stack.frames[stack.frames.index(frame) + 1 :]:
        asked = inner[0].variable("self")
    else:
        asked = call.owner if (call := call_in_progress(frame)) else None
    return Wait("work", is_idle=True) if asked and asked.address == queue.address else None


@_waits_in("subprocess", "Popen.wait", "Popen.communicate")
def _subprocess(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return Wait(f"subprocess {frame.needed('self').as_a(int, 'pid')}", is_internal=False)


@_waits_in("multiprocessing.process", "BaseProcess.join")
def _process(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return Wait(f"subprocess {frame.needed('self').as_a(int, '_popen', 'pid')}", is_internal=False)


@_waits_in("multiprocessing.pool", "ApplyResult.wait")
def _pool(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return Wait("a result from a pool", is_internal=False)


@_waits_in("importlib._bootstrap", "_ModuleLock.acquire")
@_waits_in("_frozen_importlib", "_ModuleLock.acquire")
def _import(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    lock = frame.needed("self")
    needs = [frozenset({owner.as_a(int)})] if (owner := lock.get("owner")) else []
    return Wait(f"the import of {label(lock.as_a(str, 'name'))}", needs, lock=lock.address if needs else None)


@_waits_in("asyncio.tasks", "sleep")
def _sleep(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return Wait(SLEEP, is_timed=True, is_internal=False)


@_waits_in("asyncio.tasks", "_wait")
def _tasks(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    pending = [each for each in frame.needed("fs").items(_MOST) if each.as_a(str, "_state") == "PENDING"]
    wait = _for_several("task", [_behind(scene, each).needs for each in pending], frame)
    return replace(wait, is_timed=frame.needed("timeout").get() is not None, shields=True)


@_waits_in("asyncio.tasks", "_cancel_and_wait")
def _cancelled_task(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    """Once its time is up, 3.11's `wait_for` waits here for as long as the task takes to clean up."""
    return replace(_behind(scene, frame.needed("fut")), shields=True)


@_waits_in("asyncio.tasks", "wait_for")
def _with_timeout(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
    """In 3.11 it waits for a task of its own making. Later it awaits its argument, in a `timeout` block."""
    if frame is not stack.frames[-1] or not frame.variable("waiter"):
        return None
    return replace(_behind(scene, frame.needed("fut")), is_timed=frame.needed("timeout").get() is not None)


@_waits_in("asyncio.taskgroups", "TaskGroup.__aexit__", "TaskGroup._aexit")
def _group(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    group = frame.needed("self")
    tasks = group.at("_tasks").items(_MOST)
    needs = _all_of(_behind(scene, each).needs for each in tasks)
    return Wait(f"a group of {counted(len(tasks), 'task')}", needs, shields=group.as_a(bool, "_aborting"))


def _of_task(scene: Scene, stack: StackView) -> Wait | None:
    """None if its future is done, or if it has run, after which that future's address may be another's."""
    if stack.waiter is None or not stack.is_pending or (not scene.program.is_still and stack.has_run()):
        return None
    unknown = Wait("a future")
    wait = _refined(scene, stack, unknown)
    return _behind(scene, stack.waiter) if wait is unknown else wait


def _behind(scene: Scene, future: Value, depth: int = 0) -> Wait:
    """The wait for an asyncio future: a task, a `gather`, or the stand-in for a job in an executor."""
    if future.as_a(str, "_state") != "PENDING" or depth > _DEEPEST_GATHER:
        return Wait("a future")
    if task := scene.stacks.get(future.address):
        return Wait(f"task {task.name}", [frozenset({task.id})])
    if children := future.get("_children"):
        pending = [each for each in children.items(_MOST) if each.as_a(str, "_state") == "PENDING"]
        needs = _all_of(_behind(scene, each, depth + 1).needs for each in pending)
        return Wait(counted(len(pending), "gathered task"), needs)
    # `run_in_executor` ties its future to the executor's by a callback, whose closure has that as `source`.
    callback = future.internals().get("callback") if future.cls.base == "_asyncio.Future" else None
    source = callback.free_variable("source") if callback and callback.is_a("function") else None
    if source and source.is_a("concurrent.Future"):
        return _for_future(scene, source)
    return Wait("a future", is_internal=False)
