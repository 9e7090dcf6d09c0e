import re

import pytest

from tests.processes import ROOT, output_of, python

EXAMPLES = ROOT / "examples"


def sections(report):
    return {re.match(r"\S+ [^,\s]+", part)[0]: part for part in report.strip().split("\n\n")}


def test_deadlock():
    found = sections(output_of(EXAMPLES / "deadlock.py"))
    for thread, held, wanted in [("saver", "checking", "savings"), ("spender", "savings", "checking")]:
        report = found[f"Thread {thread}"]
        assert re.findall(r"inside line \d+: with (\w+):  <(\w+)", report) == [(held, "locked")]
        assert f"\n    with {wanted}:\n" in report


@pytest.mark.portable
@pytest.mark.slow
def test_full_pipe():
    headline, parent, child, remedy = output_of(EXAMPLES / "full_pipe.py").splitlines()[2:6]
    assert headline == "Deadlock: 2 processes wait for each other." and "communicate()" in remedy
    assert "to exit (full_pipe.py:14)" in parent and "seq 1000000" in child


@pytest.mark.portable
@pytest.mark.slow
def test_slow_loop():
    done = python("-m", "frametools", "run", "--every", "0.2", EXAMPLES / "slow_loop.py")
    assert (done.returncode, done.stdout) == (0, "revenue: 29994\n")
    found = re.findall(r"for order in orders:  item ([\d,]+) of 10,000 \[[#.]{20}\]", done.stderr)
    positions = [int(text.replace(",", "")) for text in found]
    assert positions == sorted(positions) and positions[0] < positions[-1]


def test_stuck_asyncio():
    found = sections(output_of(EXAMPLES / "stuck_asyncio.py"))
    assert re.search(r"inside line \d+: async with database:  <locked Lock ", found["Task consumer"])
    assert "in Queue.get" in found["Task consumer"]
    assert "item 1 of 3" in found["Task producer"] and "in Lock.acquire" in found["Task producer"]


def test_capture_a_model():
    output = output_of(EXAMPLES / "capture_a_model.py")
    graph, guards, retrace = output.split("\n\n")
    assert graph.startswith("graph forward(x: float64[2, 3], weights_embed: float64[3, 4], ")
    assert re.findall(r"@|np\.\w+|\+", graph) == ["@", "np.maximum", "@", "np.tanh", "+"]
    assert {"len(layers) == 2", "layers[0].activation == 'relu'"} <= set(guards.splitlines())
    assert retrace == "traced again because layers[1].residual: True -> False\n"


def test_custom_backend():
    lines = output_of(EXAMPLES / "custom_backend.py").splitlines()
    assert lines[:2] == ["entropy: 1.5", "the first NaN comes from"]
    assert lines[3][lines[4].index("^") : len(lines[4])] == "p * np.log2(p)"
