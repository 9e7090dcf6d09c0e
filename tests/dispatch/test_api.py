"""`compile`, `trace`, the cache and the log."""

import asyncio
import functools
import gc
import importlib
import inspect
import logging
import pickle
import threading
import warnings
import weakref

import numpy as np
import pytest

import frametools
from frametools.payoff import MOST_RETRACES
from frametools.tracer import interpreter
from tests.differential import compare


@frametools.compile
def scale(x, factor=2.0, *, offset=0):
    """Scales."""
    return x * factor + offset


@frametools.compile
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


class Settings:
    def __init__(self, mode):
        self.mode = mode

    @frametools.compile
    def pick(self, x):
        return x + 1 if self.mode == "a" else x - 1

    @frametools.compile
    @classmethod
    def named(cls):
        return cls.__name__


def test_it_looks_like_the_function():
    assert (scale.__name__, scale.__doc__) == ("scale", "Scales.")
    assert str(inspect.signature(scale)) == "(x, factor=2.0, *, offset=0)"
    assert pickle.loads(pickle.dumps(scale)) is scale
    assert (Settings("a").pick(1), Settings.named(), frametools.compile(Settings("b").pick)(1)) == (
        2,
        "Settings",
        0,
    )
    with pytest.raises(TypeError, match=r"scale\(\) missing 1 required positional argument: 'x'"):
        scale()


def test_cache_info_and_cache_clear():
    scale.cache_clear()
    x = np.ones(2)
    assert [scale(x)[0], scale(x, 2.0)[0], scale(x=x, offset=0)[0], scale(x.astype(int))[0]] == [2, 2, 2, 2]
    assert scale.cache_info() == frametools.CacheInfo(hits=2, misses=2, graphs=2, breaks=0)
    scale.cache_clear()
    scale(x)
    assert scale.cache_info() == (0, 1, 1, 0)


def test_it_may_recurse():
    assert [fibonacci(n) for n in (5, 10, 17)] == [5, 55, 1597]


def test_scalars_and_shapes_that_keep_changing_become_dynamic():
    def f(x, rate, count):
        return x[: len(x) // 2] * rate + (1 if count > 0 else -1), f"{count} of {x.shape[0]}"

    compare(f, *(lambda n=n: (np.ones(n + 2), n / 4, n) for n in range(1, 20)), graphs=2)


def test_a_scalar_that_is_only_passed_along_is_not_guarded():
    compare(lambda x, tag: (x + 1, [tag]), *(lambda t=t: (np.ones(2), t) for t in (1, "a", None)), graphs=1)


def test_the_log_says_why_it_retraced(caplog):
    compiled = frametools.compile(lambda cfg: cfg.mode.upper())
    with caplog.at_level(logging.INFO, "frametools"):
        assert [compiled(Settings("a")), compiled(Settings("b"))] == ["A", "B"]
    assert "cfg.mode: 'a' -> 'b'" in caplog.text


def test_past_the_retrace_limit_it_runs_plain(caplog):
    calls = [lambda n=n: ([np.ones(1)] * n,) for n in range(1, 15)]
    with caplog.at_level(logging.INFO, "frametools"):
        compare(lambda xs: [x + 1 for x in xs], *calls, graphs=MOST_RETRACES, breaks=1)
    assert "retrace limit" in caplog.text
    with pytest.raises(frametools.GraphBreak, match="retrace limit"):
        compare(lambda xs: [x + 1 for x in xs], *calls, fullgraph=True)


def test_fullgraph_raises_before_anything_has_run(capsys):
    def f(x, log):
        log.append(1)
        print("side effect")

    log = []
    with pytest.raises(frametools.GraphBreak) as caught:
        frametools.compile(f, fullgraph=True)(np.ones(1), log)
    assert (log, capsys.readouterr().out) == ([], "")
    assert caught.value.location.lineno == f.__code__.co_firstlineno + 2
    assert caught.value.hints and 'print("side effect")' in str(caught.value)


def _step(weights, log, rate):
    gradient = np.sin(weights) * rate
    weights -= gradient
    log.append(gradient)
    return {"weights": weights}


def test_trace_changes_nothing_and_its_source_runs():
    weights, log = np.ones(2), []
    traced = frametools.trace(_step, weights, log, rate=0.5)
    assert (weights.tolist(), log) == ([1, 1], [])
    assert "rate == 0.5" in str(traced.guards)
    assert [effect.partition("(")[0] for effect in traced.effects] == ["log.append"]
    assert {node.location.filename for node in traced.graph.nodes} == {__file__}
    namespace = {}
    exec(traced.to_python(), namespace)
    assert namespace["step"](weights, log, 0.5)["weights"] is weights
    assert weights.tolist() == _step(np.ones(2), [], 0.5)["weights"].tolist() and len(log) == 1


@pytest.mark.parametrize(
    ("f", "kind"),
    [
        (lambda: print(), "unsupported call"),
        (lambda: 1 / 0, "uncaught exception"),
        (len, "not a plain function"),
    ],
)
def test_trace_refuses_what_it_cannot_capture(f, kind):
    with pytest.raises(frametools.GraphBreak) as caught:
        frametools.trace(f)
    assert caught.value.kind == kind


def test_a_user_back_end_gets_the_graph_and_examples_it_may_write_to():
    def backend(graph, examples):
        namespace = {}
        exec(graph.to_python(), namespace)
        namespace["step"](*examples)
        return namespace["step"]

    compare(_step, lambda: (np.ones(2), [], 0.5), backend=backend, graphs=1)


def test_bad_input_names_the_cause():
    with pytest.raises(TypeError, match="did you mean backend='fused'"):
        frametools.compile("fused")
    with pytest.raises(ValueError, match="turbo"):
        frametools.compile(abs, backend="turbo")
    with pytest.raises(TypeError, match="must return a callable"):
        frametools.compile(lambda x: x + 1, backend=lambda graph, examples: None)(np.ones(1))


def test_other_callables_simply_run():
    async def coroutine(x):
        return x + 1

    def generator(x):
        yield x

    assert inspect.iscoroutinefunction(frametools.compile(coroutine))
    assert asyncio.run(frametools.compile(coroutine)(1)) == 2
    assert list(frametools.compile(generator, fullgraph=True)(1)) == [1]
    assert frametools.compile(functools.partial(max, 3))(1) == 3
    assert frametools.compile(len).cache_info() == (0, 0, 0, 0)


def test_a_bug_of_ours_warns_once_or_raises_when_strict(monkeypatch):
    monkeypatch.setitem(interpreter.HANDLERS, "binary", lambda tx, frame, arg: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        frametools.compile(lambda x: x + 1)(1)
    monkeypatch.delenv("FRAMETOOLS_STRICT")
    compiled = frametools.compile(lambda x: x + 1)
    with pytest.warns(RuntimeWarning, match="runs as plain Python") as caught:
        assert [compiled(1), compiled(2.0)] == [2, 3.0]
    assert len(caught) == 1


def halves(x, log):
    log.append(0)
    for i in range(len(x)):
        x[i] /= 2
    return x.sum()


@pytest.mark.parametrize(
    ("backend", "faulty"),
    [
        ("eager", "frametools.backends.to_function"),
        ("llvm", "frametools.backends.llvm.runner.Lowering"),
    ],
)
def test_so_does_a_bug_in_a_back_end_of_ours(backend, faulty, monkeypatch):
    module, _, name = faulty.rpartition(".")
    monkeypatch.setattr(importlib.import_module(module), name, lambda *args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        frametools.compile(halves, backend=backend)(np.ones(200), [])
    monkeypatch.delenv("FRAMETOOLS_STRICT")
    compiled, x, log = frametools.compile(halves, backend=backend), np.ones(200), []
    with pytest.warns(RuntimeWarning, match="failed on halves, which runs as plain Python") as caught:
        assert [compiled(x, log), compiled(x, log), log] == [100, 50, [0, 0]]
    assert [each.filename for each in caught] == [__file__]


def test_a_bug_that_several_graphs_meet_warns_once(monkeypatch):
    """Each dtype has its graph, and so has the way into the middle of a long loop."""
    tried = []
    runner = importlib.import_module("frametools.backends.llvm.runner")
    monkeypatch.setattr(runner, "Lowering", lambda graph, *args: tried.append(graph) or 1 / 0)
    monkeypatch.delenv("FRAMETOOLS_STRICT")
    compiled = frametools.compile(halves, backend="llvm")
    with pytest.warns(RuntimeWarning, match="failed on halves") as caught:
        assert [compiled(np.ones(20_000, dtype), []) for dtype in "df"] == [10_000, 10_000]
    assert len(set(tried)) > 1
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("backend", "hungry"),
    [
        ("eager", "frametools.dispatch.tiers.capture"),
        ("llvm", "frametools.backends.llvm.runner.Lowering"),
    ],
)
def test_a_lack_of_memory_is_no_bug(backend, hungry, monkeypatch):
    module, _, name = hungry.rpartition(".")
    monkeypatch.setattr(importlib.import_module(module), name, lambda *args: bytearray(1 << 60))
    with warnings.catch_warnings(action="error"):
        assert frametools.compile(halves, backend=backend)(np.ones(200), []) == 100


def test_tracing_does_not_reset_once_only_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            warnings.warn("once", stacklevel=1)
            frametools.compile(lambda x: x + 1)(np.ones(1))
    assert len(caught) == 1


def test_the_cache_keeps_no_argument_alive():
    def f(x, settings, helper):
        settings.seen = helper(x)
        print(end="")
        return x[0]

    compiled = frametools.compile(f)
    args = [np.ones(2), Settings("a"), lambda x: x + 1]
    watches = [weakref.ref(arg) for arg in args]
    gc.disable()
    try:
        compiled(*args)
        args.clear()
        assert [watch() for watch in watches] == [None] * 3 and compiled.cache_info().graphs
    finally:
        gc.enable()


def test_threads_share_one_compiled_function():
    def f(x, k):
        y = x * k
        threading.get_ident()
        return y + 1

    compiled, barrier, wrong = frametools.compile(f), threading.Barrier(8), []

    def work(k):
        barrier.wait()
        wrong.extend(k for _ in range(300) if compiled(np.ones(k + 1), k).tolist() != [k + 1] * (k + 1))

    threads = [threading.Thread(target=work, args=(k,)) for k in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    info = compiled.cache_info()
    assert (wrong, info.hits + info.misses, info.breaks) == ([], 2400, 1)
