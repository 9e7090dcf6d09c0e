"""The waits of trio's tasks, from inside and from outside."""

import pytest

from tests.report.findings.scenes import Seen, each_report

pytestmark = pytest.mark.slow
pytest.importorskip("trio")

STUCK = """
import trio, trio.testing
async def cross(first, second):
    async with first:
        await trio.testing.wait_all_tasks_blocked()
        async with second: pass
async def in_time(first, second):
    with trio.move_on_after(600):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(cross, first, second, name="timed")
async def shielded(first, second):
    with trio.move_on_after(600), trio.CancelScope(shield=True):
        await cross(first, second)
async def rescued(first, second):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(cross, first, second, name="rescued")
        await trio.sleep(600)
        nursery.cancel_scope.cancel()
async def failing(first, second):
    async def heartbeat():
        while True:
            await trio.sleep(600)
            if trio.current_time() > 0: raise TimeoutError
    async with trio.open_nursery() as nursery:
        nursery.start_soon(cross, first, second, name="failed"), nursery.start_soon(heartbeat)
async def notified(condition):
    async with condition:
        await condition.wait()
async def parent(lock):
    async with lock, trio.open_nursery() as nursery:
        nursery.start_soon(lock.acquire, name="child")
async def get(inbox): await inbox.receive()
async def put(outbox): await outbox.send(1)
async def wait(event): await event.wait()
async def odd(): await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.SUCCEEDED)
async def main():
    async with trio.open_nursery() as nursery:
        def pair(kind, name, first=cross):
            a, b = kind(), kind()
            nursery.start_soon(first, a, b, name=f"{name}-1")
            nursery.start_soon(cross, b, a, name=f"{name}-2")
        pair(trio.Lock, "lock"), pair(trio.Condition, "condition")
        pair(lambda: trio.Semaphore(1, max_value=1), "semaphore")
        pair(lambda: trio.CapacityLimiter(1), "limiter"), pair(trio.Lock, "deadline", in_time)
        pair(trio.Lock, "shield", shielded), pair(trio.Lock, "rescue", rescued)
        pair(trio.Lock, "failing", failing)
        ours, theirs = trio.socket.socketpair()
        outbox, _ = trio.open_memory_channel(0)
        _, inbox = trio.open_memory_channel(0)
        broken = trio.Lock()
        await broken.acquire()
        nursery.start_soon(broken.acquire, name="broken")
        for name, *call in [
            ("parent", parent, trio.Lock()), ("notified", notified, trio.Condition()), ("get", get, inbox),
            ("put", put, outbox), ("event", wait, trio.Event()), ("sleep", trio.sleep, 600),
            ("socket", ours.recv, 1), ("odd", odd),
        ]:
            nursery.start_soon(*call, name=name)
        await trio.testing.wait_all_tasks_blocked(0.01)
        broken._owner = None
        begun.set()
begun = threading.Event()
start(trio.run, main, name="loop")
begun.wait()
async def hog():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(block, name="hog")
async def block(): time.sleep(600)
start(trio.run, hog, name="hogged")
ready()
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return Seen(tmp_path_factory.mktemp("trio"), STUCK)


def test_each_wait_is_named(seen):
    expected = {
        "get": "an item from inbox",
        "put": "room in outbox",
        "event": "event to be set",
        "notified": "a notification of condition",
        "sleep": "a sleep to end",
        "parent": "a nursery of 1 task",
        "deadline-1": "a nursery of 1 task (with a timeout)",
    }
    assert {name: seen.waits[name] for name in expected} == expected
    assert seen.waits["lock-1"].endswith(", held by lock-2")


def test_a_socket_is_followed(seen):
    assert seen.waits["socket"].startswith("data from ")


def test_what_is_not_understood_gets_the_general_words(seen):
    assert seen.waits["odd"] == seen.waits["broken"] == "trio to wake it"


def test_a_cycle_is_a_deadlock_unless_a_scope_will_be_cancelled(seen):
    pairs = [[f"{name}-1", f"{name}-2"] for name in ("condition", "limiter", "lock", "semaphore", "shield")]
    assert seen.found("deadlock") == [["child", "parent"], *pairs]
    assert seen.found("blocked") == [["failed"], ["rescued"], ["timed"]]
    assert "(unless task rescue-1 ends the wait)" in seen.waits["rescued"]


def test_only_the_loop_that_a_task_blocks_is_blocked(seen):
    assert seen.found("event-loop-blocked") == [["hog", "hogged"]]


BUSY = """
import trio
async def work(lock, permits):
    while True:
        async with permits, lock:
            await trio.sleep(0.001)
async def main():
    async with trio.open_nursery() as nursery:
        for shared in [(trio.Lock(), trio.Semaphore(2))] * 5:
            nursery.start_soon(work, *shared)
        await trio.sleep(0.01)
        from tests.targets import announce
        announce(False)
trio.run(main)
"""


def test_a_busy_program_has_no_findings(tmp_path):
    assert [report["findings"] for report in each_report(tmp_path, BUSY)] == [[], []]
