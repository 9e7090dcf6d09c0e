"""Tasks that have died unseen, and tasks that were cancelled and have not ended."""

import pytest

from tests.report.findings.scenes import Seen, by_name

PROGRAM = """
import asyncio, json, types
async def divide(by):
    return 1 / by
async def parse():
    json.loads("")
async def stubborn(uncancels):
    try:
        await asyncio.sleep(600)
    except asyncio.CancelledError:
        if uncancels: asyncio.current_task().uncancel()
        await asyncio.Event().wait()
class Special(asyncio.Task): pass
async def main():
    make = asyncio.create_task
    service = types.SimpleNamespace(parts={"deep": [make(divide(0), name="consumer")]})
    special, seen = Special(parse(), name="parser"), make(divide(0), name="seen")
    healthy, ended = make(divide(1), name="healthy"), make(asyncio.sleep(600), name="ended")
    told = [make(stubborn(False), name="stubborn"), make(stubborn(True), name="uncancelled"), ended]
    await asyncio.sleep(0)
    seen.exception()
    for each in told: each.cancel()
    await asyncio.sleep(0)
    begun.set()
    await asyncio.Event().wait()
begun = threading.Event()
start(asyncio.run, main())
begun.wait()
ready()
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return Seen(tmp_path_factory.mktemp("unseen"), PROGRAM)


def test_only_an_exception_that_nobody_has_asked_for_is_unseen(seen):
    parser, consumer = seen.report["unseen_errors"]
    assert consumer == {
        "name": "task consumer",
        "exception": "ZeroDivisionError('division by zero')",
        "where": "divide (program.py:13)",
    }
    assert (parser["name"], parser["where"]) == ("task parser", "parse (program.py:15)")
    assert parser["exception"].startswith("JSONDecodeError(")


def test_a_task_is_cancelled_until_it_ends_or_is_uncancelled(seen):
    assert by_name(seen.report, "cancelled") == {"stubborn": True}
