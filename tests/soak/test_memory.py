"""Memory stays flat, and nothing is kept alive."""

import gc
import linecache
import math
import os
import sys
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import frametools
from frametools import payoff
from tests.soak import size

MILLION = size(5_000, 1_000_000)


def usage():
    """Python's blocks, and the resident bytes, which count what C allocates too."""
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    while gc.collect():
        pass
    statm = Path("/proc/self/statm")
    resident = int(statm.read_text().split()[1]) * os.sysconf("SC_PAGESIZE") if statm.exists() else 0
    return sys.getallocatedblocks(), resident


def assert_flat(work, rounds, collect_every):
    """Fails if each round leaks even one object."""

    def usage_after(count):
        for done in range(count):
            # Otherwise the height of the garbage would depend on the collector's timing.
            if done % collect_every == 0:
                gc.collect()
            work()
        return usage()

    blocks, resident = usage_after(min(rounds, collect_every * 2))
    more_blocks, more_resident = usage_after(rounds)
    print(f"{rounds:,} rounds: {more_blocks - blocks} blocks, {(more_resident - resident) >> 10} KiB")
    assert more_blocks - blocks < min(rounds * 0.9, 1_000)
    assert more_resident - resident < 8 << 20


def test_a_leak_of_one_object_is_noticed():
    kept = []
    with pytest.raises(AssertionError):
        assert_flat(lambda: kept.append(object()), 50, collect_every=50)


class Payload:
    pass


def paused(payload):
    for _ in [payload, payload]:
        yield lambda: payload


READS = {
    "get_locals": (lambda target: frametools.get_locals(target)["payload"], MILLION),
    "get_local": (lambda target: frametools.get_local(target, "payload"), MILLION),
    "snapshot": (lambda target: frametools.snapshot(target).locals["payload"], MILLION // 10),
    "walk": (lambda target: frametools.walk(target)[-1].locals["payload"], MILLION // 100),
    "track": (lambda target: frametools.track(target).variables["payload"].value, MILLION // 100),
}


@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize("state", ["running", "paused"])
@pytest.mark.slow
def test_reads(name, state):
    read, rounds = READS[name]

    def soak(payload):
        generator = paused(payload)
        next(generator)
        target = generator if state == "paused" else sys._getframe()
        assert read(target) is payload
        gc.collect()
        references = sys.getrefcount(payload)
        assert_flat(lambda: read(target), rounds, collect_every=rounds // size(1, 20))
        assert sys.getrefcount(payload) == references
        return weakref.ref(payload)

    alive = soak(Payload())
    gc.collect()
    assert alive() is None


@dataclass
class Settings:
    scale: float


def whole(x, settings):
    return x * settings.scale + 1


def broken(x, settings):
    y = x * settings.scale
    os.getpid()
    return y + 1


@pytest.mark.parametrize("function", [whole, broken])
def test_cache_hits(function, monkeypatch):
    # Otherwise so little work goes back to plain Python.
    monkeypatch.setattr(payoff, "MOST_DEBT_OF_CROSSINGS", math.inf)
    compiled, first = frametools.compile(function), (np.arange(8.0), Settings(2.0))
    alive = [weakref.ref(value) for value in (*first, compiled(*first))]
    del first
    x = np.arange(8.0)
    assert_flat(lambda: compiled(x, Settings(2.0)), MILLION, collect_every=MILLION // size(1, 20))
    assert compiled(x, Settings(2.0)).tolist() == function(x, Settings(2.0)).tolist()
    info = compiled.cache_info()
    assert info.hits > MILLION and (info.misses, info.breaks) == (1, int(function is broken))
    assert [each() for each in alive] == [None] * 3


MODULE = """
import os
class Settings:
    scale = 2.0
def helper(x, settings):
    return x * settings.scale
def function(x, settings):
    for i in range(20):
        x = x + i
    y = helper(x, settings)
    os.getpid()
    return y + 1
"""


@pytest.mark.slow
def test_functions_compiled_and_dropped():
    alive = weakref.WeakSet()

    def compile_and_drop():
        module = {}
        exec(MODULE, module)
        compiled = module["compiled"] = frametools.compile(module["function"])
        settings = module["Settings"]()
        assert compiled(np.zeros(2), settings).tolist() == [381, 381]
        assert compiled.cache_info()[2:] == (2, 1)
        alive.update([compiled, settings, module["Settings"], module["helper"], module["function"].__code__])

    gc.collect()
    sources = {name for name in linecache.cache if name.startswith("<frametools")}
    assert_flat(compile_and_drop, size(20, 10_000), collect_every=size(5, 50))
    assert list(alive) == []
    assert {name for name in linecache.cache if name.startswith("<frametools")} <= sources


@pytest.mark.slow
def test_a_cache_cleared_again_and_again():
    compiled = frametools.compile(broken)

    def retrace():
        compiled.cache_clear()
        assert compiled(np.ones(2), Settings(2.0)).tolist() == [3, 3]

    assert_flat(retrace, size(20, 2_000), collect_every=size(5, 50))
