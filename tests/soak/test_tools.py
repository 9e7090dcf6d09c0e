"""Frames, tracking and compile under coverage.py, pdb and cProfile, and in process pools."""

import json
import multiprocessing
import os
import pstats
from pathlib import Path

import pytest

from tests.processes import output_of
from tests.soak import size

WORKLOAD = Path(__file__).with_name("workload.py")
LINES = WORKLOAD.read_text().splitlines()


def line_of(text):
    return next(number for number, line in enumerate(LINES, 1) if text in line)


@pytest.mark.slow
@pytest.mark.parametrize("core", size(["ctrace"], ["ctrace", "pytrace", "sysmon"]))
def test_coverage(core, tmp_path):
    pytest.importorskip("coverage")
    options = {"cwd": tmp_path, "env": {"COVERAGE_CORE": core}}
    run = ("-m", "coverage", "run", "--branch", f"--include={WORKLOAD}", WORKLOAD)
    assert output_of(*run, **options) == "all is well\n"
    (measured,) = json.loads(output_of("-m", "coverage", "json", "-qo-", **options))["files"].values()
    # The second runs only in a graph. The third comes after all the work, so measuring survived it.
    for text in ("log.append(pause(x))", "return x * 2", "all is well"):
        assert line_of(text) in measured["executed_lines"]


@pytest.mark.slow
def test_pdb(tmp_path):
    commands = [
        f"tbreak {line_of('hits = compiled')}",
        f"tbreak {line_of('return seed')}",
        "continue",
        "p 'seen', frametools.get_local(generator, 'item')",
        *["next"] * 3,  # over the first call of the compiled function
        "p 'logged', log",
        "continue",
        "p 'compiled', compiled.cache_info().graphs > 0",
        "continue",
        "quit",
    ]
    output = output_of("-m", "pdb", WORKLOAD, input="\n".join(commands) + "\n", cwd=tmp_path)
    for text in ("('seen', 6)", "('logged', ['looped', '36.0'])", "('compiled', True)", "all is well"):
        assert text in output


def test_cprofile(tmp_path):
    assert output_of("-m", "cProfile", "-o", tmp_path / "profile", WORKLOAD) == "all is well\n"
    profiled = {
        name for file, _, name in pstats.Stats(str(tmp_path / "profile")).stats if file == str(WORKLOAD)
    }
    assert {"exercise", "step", "wave"} <= profiled


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_pool(method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this platform can't {method}")
    assert output_of(WORKLOAD, method, size(4, 100)) == "all is well\n"


FORK_WHILE_TRACING = """
import os, signal, threading, numpy, frametools
from frametools.backends import eager

parent, tracing, forked = os.getpid(), threading.Event(), threading.Event()

def slow(graph, example_inputs):
    if os.getpid() == parent:
        tracing.set()
        forked.wait()
    return eager(graph, example_inputs)

double = frametools.compile(lambda x: x * 2, slow)
threading.Thread(target=double, args=[numpy.ones(1)]).start()
tracing.wait()
if not (child := os.fork()):
    signal.alarm(10)
    os._exit(int(double(numpy.ones(1))[0]))
forked.set()
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_while_another_thread_traces():
    assert output_of("-c", FORK_WHILE_TRACING) == "2\n"
