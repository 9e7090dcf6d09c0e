import re

from tests.processes import HAS_GIL, ROOT, output_of, python

EXAMPLES = ROOT / "examples"


def sections(report):
    return {re.match(r"\S+ [^,\s]+", part)[0]: part for part in report.strip().split("\n\n")}


def test_deadlock():
    found = sections(output_of(EXAMPLES / "deadlock.py"))
    state = "locked" if HAS_GIL else "unknown"
    for thread, held, wanted in [("saver", "checking", "savings"), ("spender", "savings", "checking")]:
        report = found[f"Thread {thread}"]
        assert re.findall(r"inside line \d+: with (\w+):  <(\w+)", report) == [(held, state)]
        assert f"\n    with {wanted}:\n" in report


def test_slow_loop():
    done = python("-m", "frametools", "run", "--every", "0.2", EXAMPLES / "slow_loop.py")
    assert (done.returncode, done.stdout) == (0, "revenue: 29994\n")
    found = re.findall(r"for order in orders:  item ([\d,]+) of 10,000 \[[#.]{20}\]", done.stderr)
    positions = [int(text.replace(",", "")) for text in found]
    assert positions == sorted(positions) and positions[0] < positions[-1]


def test_stuck_asyncio():
    found = sections(output_of(EXAMPLES / "stuck_asyncio.py"))
    assert re.search(r"inside line \d+: async with database:  Lock\(", found["Task consumer"])
    assert "in Queue.get" in found["Task consumer"]
    assert "item 1 of 3" in found["Task producer"] and "in Lock.acquire" in found["Task producer"]
