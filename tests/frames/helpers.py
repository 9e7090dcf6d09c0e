import contextlib
import sys
import sysconfig
import threading
import time
import types

import pytest

from frametools.native.slots.frame_objects import current_frames

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
INLINED = sys.version_info >= (3, 12)
needs_gil = pytest.mark.skipif(FREE_THREADED, reason="another thread's frames are busy without the GIL")
needs_inlining = pytest.mark.skipif(not INLINED, reason="a comprehension is a frame of its own")


class Blob:
    pass


class Manager:
    def __enter__(self):
        return None

    def __exit__(self, *error):
        return False

    async def __aenter__(self):
        return None

    async def __aexit__(self, *error):
        return False


@types.coroutine
def pause():
    yield


@contextlib.contextmanager
def tracing(hook):
    previous = sys.gettrace()
    sys.settrace(hook)
    try:
        yield
    finally:
        sys.settrace(previous)


@contextlib.contextmanager
def blocked(job):
    """Runs `job(gate)` in a thread, until it is waiting in `gate.acquire()`, which is a call into C."""
    gate = threading.Lock()
    gate.acquire()
    thread = threading.Thread(target=job, args=(gate,), daemon=True)
    thread.start()
    seen, deadline = [], time.monotonic() + 30
    while len(seen) < 5 or len(set(seen[-5:])) > 1 or "gate" not in seen[-1][0].co_varnames:
        assert time.monotonic() < deadline
        time.sleep(0.005)
        top = current_frames()[thread.ident]
        seen.append((top.f_code, top.f_lasti))
    del top
    try:
        yield thread
    finally:
        gate.release()
        thread.join()


def workload():
    """Standard-library code with classes, closures, comprehensions, generators, `with` and exceptions."""
    import argparse
    import ast
    import asyncio
    import configparser
    import dataclasses
    import difflib
    import enum
    import fractions
    import inspect
    import pprint
    import statistics
    import tomllib

    async def ticks():
        for number in range(2):
            await asyncio.sleep(0)
            yield number

    async def collect():
        async with asyncio.timeout(60), contextlib.aclosing(ticks()) as numbers:
            return [number async for number in numbers]

    async def main():
        async with asyncio.TaskGroup() as group:
            group.create_task(collect())

    def run():
        parser = argparse.ArgumentParser(prog="x")
        parser.add_argument("--size", type=int, choices=[1, 2])
        parser.parse_args(["--size", "2"])
        dataclasses.asdict(dataclasses.make_dataclass("Point", ["x", "y"])(1, [2]))
        enum.Enum("Colour", "red green")
        list(difflib.unified_diff(list("abcab"), list("abxb")))
        statistics.variance([fractions.Fraction(1, n) for n in (1, 2, 3)])
        ast.unparse(ast.parse("with a as b:\n  c = [d for d in e]"))
        configparser.ConfigParser().read_string("[a]\nb = 1\n")
        pprint.pformat(tomllib.loads("[a]\nb = [1, 'c']"), width=5)
        inspect.signature(blocked).bind(1)
        asyncio.run(main())

    return run


def progress(taken):
    return [(loop.position, loop.total) for loop in taken.loops]
