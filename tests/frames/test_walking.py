import asyncio
import gc
import sys
import threading
import weakref

import pytest

from frametools import walk
from frametools.frames.walking import walk_threads
from frametools.native.slots.frame_objects import current_frames, own_ident
from tests.frames.helpers import FREE_THREADED, Manager, blocked, needs_gil, pause


def names(snapshots):
    return [taken.code.co_name for taken in snapshots]


def test_a_stack_ends_at_the_caller():
    def outer():
        return inner(3)

    def inner(size):
        return walk(), walk(sys._getframe()), walk(threading.current_thread()), walk_threads()

    *stacks, threads = outer()
    expected = names(walk())
    for stack in (*stacks, threads[threading.get_ident()]):
        assert names(stack) == [*expected, "outer", "inner"] and stack[-1].locals == {"size": 3}


def test_the_calling_thread_is_known_although_get_ident_is_patched(monkeypatch):
    ident = threading.get_ident()
    for module in ("_thread", "threading"):
        monkeypatch.setattr(f"{module}.get_ident", lambda: 1)
    assert own_ident() == ident and current_frames()[ident] is sys._getframe()


def test_another_thread():
    def job(gate):
        with lock:
            wait(gate)

    def wait(gate):
        for _ in "abc":
            gate.acquire()
            return

    lock = threading.Lock()
    with blocked(job) as thread:
        stacks = walk(thread), walk_threads()[thread.ident], walk(current_frames()[thread.ident])
    for stack in stacks:
        assert names(stack)[-3:] == ["run", "job", "wait"]
        assert stack[-1].location.lineno == wait.__code__.co_firstlineno + 2
        if FREE_THREADED:
            assert all(
                not taken.readable and not (taken.locals or taken.stack or taken.loops) for taken in stack
            )
        else:
            assert stack[-2].contexts[0].manager is lock and stack[-1].loops[0].total == 3
    assert walk(thread) == walk(threading.Thread()) == []


@needs_gil
def test_walking_a_blocked_thread_does_not_search_the_heap(monkeypatch):
    def job(gate):
        with Manager():
            gate.acquire()

    monkeypatch.setattr(gc, "get_referrers", None)
    monkeypatch.setattr(gc, "get_objects", None)
    with blocked(job) as thread:
        for stack in (walk(thread), walk_threads()[thread.ident]):
            assert isinstance(stack[-1].contexts[0].manager, Manager)


def test_an_exception_and_its_traceback():
    def recurse(depth):
        return recurse(depth - 1) if depth else 1 / 0

    with pytest.raises(ZeroDivisionError) as caught:
        recurse(2)
    for stack in (walk(caught.value), walk(caught.tb)):
        assert [taken.locals.get("depth") for taken in stack] == [None, 2, 1, 0]
        assert stack[0].location.lineno == caught.tb.tb_lineno
    assert walk(KeyError()) == []


def test_yield_from():
    def outer():
        for _ in "ab":
            yield from inner()

    def inner():
        yield from [1]

    def merely_holds():
        return [generator, (yield)]

    generator, holder = outer(), merely_holds()
    assert names(walk(generator)) == ["outer"]
    next(generator), next(holder)
    assert names(walk(generator)) == ["outer", "inner"] and walk(generator)[0].loops[0].position == 1
    assert names(walk(holder)) == ["merely_holds"]
    generator.close()
    assert walk(generator) == []


def test_every_kind_of_await():
    class Custom:
        def __await__(self):
            return with_default().__await__()

    class Entering(Manager):
        async def __aenter__(self):
            await Custom()

    async def ticks():
        async with Entering():
            yield

    async def last():
        await pause()
        yield

    async def with_default():
        await anext(last(), None)

    async def main(source):
        async for _ in source:
            pass

    source = ticks()
    coroutine = main(source)
    coroutine.send(None)
    chain = ["main", "ticks", "__aenter__", "with_default", "last", "pause"]
    assert names(walk(coroutine)) == chain and names(walk(source)) == chain[1:]
    with pytest.raises(KeyError):
        coroutine.throw(KeyError())


def test_an_async_generator_that_is_closing():
    async def ticks():
        try:
            yield
        finally:
            await pause()

    async def main(source):
        await anext(source)
        await source.aclose()

    coroutine = main(ticks())
    coroutine.send(None)
    assert names(walk(coroutine)) == ["main", "ticks", "pause"]
    with pytest.raises(StopIteration):
        coroutine.send(None)


@pytest.mark.parametrize("make_task", [asyncio.Task, asyncio.tasks._PyTask])
def test_tasks(make_task):
    async def worker(lock):
        async with lock:
            await asyncio.sleep(60)

    async def helper(task):
        return synchronous(task)

    def synchronous(task):
        return walk(task)

    async def main():
        lock = asyncio.Lock()
        task = make_task(worker(lock))
        await asyncio.sleep(0)
        assert names(walk(task)) == ["worker", "sleep"] and walk(task)[0].contexts[0].manager is lock
        task.cancel()
        await asyncio.wait([task])
        assert walk(task) == []
        assert names(await helper(asyncio.current_task())) == ["main", "helper", "synchronous"]

    asyncio.run(main())


def test_a_coroutine_that_another_thread_is_running():
    async def main(gate):
        wait(gate)
        await pause()

    def wait(gate):
        gate.acquire()

    def job(gate):
        coroutines.append(main(gate))
        coroutines[0].send(None)

    coroutines = []
    with blocked(job) as thread:
        stack = walk(coroutines[0])
        assert names(walk(thread))[-2:] == ["main", "wait"]
    assert names(stack) == (["main"] if FREE_THREADED else ["main", "wait"])
    assert stack[0].readable is not FREE_THREADED


def test_a_deep_stack():
    def recurse(depth):
        return recurse(depth - 1) if depth else walk()

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(12_000)
    try:
        stack = recurse(10_000)
    finally:
        sys.setrecursionlimit(limit)
    assert [taken.locals["depth"] for taken in stack[-10_001:]] == list(range(10_000, -1, -1))


@pytest.mark.parametrize("target", [1, "main", names, KeyError])
def test_a_bad_target(target):
    with pytest.raises(TypeError, match="expected a frame.*thread or task"):
        walk(target)


@pytest.mark.parametrize("kind", ["stack", "all threads", "running generator"])
def test_a_walk_leaves_no_cycle_that_holds_the_callers_values(kind):
    def running():
        yield walk(generator)

    def caller(value):
        {"stack": walk, "all threads": walk_threads, "running generator": generator.__next__}[kind]()
        return weakref.ref(value)

    generator = running()
    gc.disable()
    try:
        reference = caller(Manager())
        generator.close()
        assert reference() is None
    finally:
        gc.enable()
