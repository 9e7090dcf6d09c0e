"""Reports on so many alike tasks that text has the values of only some."""

import json
import re
import sys

import pytest

from tests.targets import dumped, running, script

pytestmark = [pytest.mark.slow, pytest.mark.portable]

COUNT = 700
# All are at one line. The last holds a lock that a neighbour wants, and which no sample is likely to show.
CROWD = f"""
import asyncio, io, json, frametools
async def work(number, lock):
    async with lock:
        await asyncio.sleep(600)
async def churn():
    while True:
        await asyncio.gather(*(asyncio.sleep(0.001) for _ in range(20)))
async def main():
    locks = [asyncio.Lock() for _ in range({COUNT})]
    tasks = [asyncio.create_task(work(*each), name=f"w{{each[0]}}") for each in enumerate(locks)]
    tasks.append(asyncio.create_task(work(-1, locks[-1]), name="waiter"))
    await asyncio.sleep(0)
    frametools.dump(text := io.StringIO())
    print(json.dumps(text.getvalue()), flush=True)
    await (churn() if sys.argv[1] == "busy" else tasks[0])
asyncio.run(main())
"""


def check_brief(text):
    assert "Blocked: task waiter waits for task w699." in text and "      number = 699\n" in text
    assert f"\n{COUNT - 1} tasks: w0, w1, w2, w3 and 695 more, waiting for a sleep to end\n" in text
    assert re.search(rf"\(values were read for 3[12] of the {COUNT - 1}; --unfold reads all\)", text)


@pytest.mark.parametrize("state", ["asleep", "busy"])
def test_a_crowd(tmp_path, state):
    with running(sys.executable, script(tmp_path, CROWD), state) as process:
        check_brief(json.loads(process.first_line))
        check_brief(dumped(process.pid))
        if state == "asleep":
            assert "values were read for" in dumped(process.pid, "html")
            assert dumped(process.pid, unfold=True).count("      number = ") == COUNT + 1
        stacks = json.loads(dumped(process.pid, "json"))["stacks"]
    numbers = {
        each["name"]: each["frames"][0]["variables"]["number"] for each in stacks if each["name"][0] == "w"
    }
    assert numbers == {"waiter": "-1", **{f"w{n}": str(n) for n in range(COUNT)}}
