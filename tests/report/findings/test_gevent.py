"""The waits of gevent's greenlets, from inside and from outside."""

import pytest

from tests.report.findings.scenes import Seen, each_report

pytestmark = pytest.mark.slow
pytest.importorskip("gevent")

STUCK = """
from gevent import monkey
monkey.patch_all()
import gevent, gevent.event, gevent.lock, gevent.os, gevent.pool, gevent.queue, os, queue, socket
kept = []
def spawn(name, *call):
    kept.append(greenlet := gevent.spawn(*call))
    greenlet.name = name
    return greenlet
def cross(first, second):
    with first:
        gevent.sleep(0)
        with second: pass
def by_call(first, second, timeout=None):
    first.acquire()
    gevent.sleep(0)
    second.acquire(timeout=timeout)
def in_block(first, second):
    with gevent.Timeout(600): cross(first, second)
def started(first, second):
    gevent.Timeout(600).start()
    cross(first, second)
def cancelled(first, second):
    timeout = gevent.Timeout.start_new(600)
    timeout.cancel()
    kept.append(gevent.Greenlet(gevent.getcurrent().kill))
    cross(first, second)
def killer(first, second):
    victim = spawn("victim", cross, first, second)
    gevent.sleep(600)
    victim.kill()
def doomed(first, second):
    gevent.spawn_later(600, gevent.getcurrent().kill)
    cross(first, second)
def reaped(first, second):
    gevent.spawn_later(600, lambda victims: gevent.killall(victims), [gevent.getcurrent()])
    cross(first, second)
def pair(kind, name, first=cross):
    a, b = kind(), kind()
    spawn(f"{name}-1", first, a, b), spawn(f"{name}-2", cross, b, a)
for kind in threading.Lock, threading.RLock, threading.Condition, threading.Semaphore:
    pair(kind, {threading.Lock: "Lock"}.get(kind, kind.__name__))
pair(gevent.lock.BoundedSemaphore, "bounded"), pair(gevent.lock.RLock, "reentrant")
for first in by_call, in_block, started, cancelled, killer, doomed, reaped:
    pair(gevent.lock.Semaphore, first.__name__, first)
pair(gevent.lock.Semaphore, "argument", lambda a, b: by_call(a, b, 600))
def take(lock):
    with lock: pass
def parent(lock):
    with lock: gevent.joinall([spawn("child", take, lock)])
def joiner(lock):
    with lock: start(take, lock, name="joined").join()
def get(inbox): inbox.get()
def put(outbox): outbox.put(1)
def wait(event): event.wait()
def wait_a_while(event): event.wait(600)
def full(pool):
    pool.spawn(gevent.sleep, 600).name = "member"
    pool.spawn(print)
ours, theirs = socket.socketpair()
pipe = os.pipe()
gevent.os.make_nonblocking(pipe[0])
for name, *call in [
    ("parent", parent, threading.Lock()), ("joiner", joiner, threading.Lock()), ("get", get, queue.Queue()),
    ("put", put, gevent.queue.Channel()), ("event", wait, gevent.event.Event()),
    ("patched", wait, threading.Event()), ("timed", wait_a_while, gevent.event.AsyncResult()),
    ("sleep", time.sleep, 600), ("socket", ours.recv, 1), ("pipe", gevent.os.nb_read, pipe[0], 1),
    ("full", full, gevent.pool.Pool(1)), ("odd", lambda: gevent.get_hub().switch()),
]:
    spawn(name, *call)
gevent.idle(), gevent.idle()
gevent.getcurrent().name = "main"
ready(settle=False)
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return Seen(tmp_path_factory.mktemp("gevent"), STUCK, reporter="main")


def test_each_wait_is_named(seen):
    expected = {
        "get": "an item from inbox",
        "put": "room in outbox",
        "timed": "event to be set (with a timeout)",
        "sleep": "a sleep to end",
        "parent": "greenlet child to end",
        "joiner": "thread joined to end",
        "full": "room in pool",
        "odd": "gevent to wake it",
    }
    assert {name: seen.waits[name] for name in expected} == expected
    assert seen.waits["event"].endswith(" to be set") and seen.waits["patched"].endswith(" to be set")
    assert seen.waits["Lock-1"].endswith(", held by Lock-2")


def test_a_socket_or_a_pipe_is_followed(seen):
    assert seen.waits["socket"].startswith("data from ") and seen.waits["pipe"].startswith(
        "input from a pipe"
    )


def test_a_cycle_is_a_deadlock_unless_something_will_end_a_wait(seen):
    names = "Condition", "Lock", "RLock", "Semaphore", "bounded", "by_call", "cancelled", "reentrant"
    pairs = [[f"{name}-1", f"{name}-2"] for name in names]
    assert seen.found("deadlock") == sorted([*pairs, ["child", "parent"], ["joined", "joiner"]])
    ended = "argument-1", "doomed-1", "in_block-1", "reaped-1", "started-1", "victim"
    assert seen.found("blocked") == [[name] for name in ended]
    assert seen.found("event-loop-blocked") == seen.found("abandoned") == []


HUBS = """
import gevent, greenlet
def in_hub(**functions):
    greenlets = [gevent.spawn(function) for function in functions.values()]
    for each, name in zip(greenlets, functions):
        each.name = name
    gevent.joinall(greenlets)
lock, arrived = threading.Lock(), threading.Barrier(6)
def hold():
    with lock: gevent.sleep(600)
def block():
    arrived.wait(), time.sleep(600)
def take():
    arrived.wait(), lock.acquire()
def idle():
    arrived.wait(), gevent.sleep(600)
start(lambda: in_hub(starved=lambda: gevent.sleep(600), hog=block), name="hogged")
start(lambda: in_hub(holder=hold, taker=take), name="crossed")
start(lambda: in_hub(sleeper=idle), name="idle")
def finished():
    gevent.get_hub().threadpool.apply(int), block()
start(finished, name="finished")
start(lambda: greenlet.greenlet(block).switch(), name="ordinary")
arrived.wait()
ready()
"""


def test_a_greenlet_that_blocks_its_hub_is_named(tmp_path):
    seen = Seen(tmp_path, HUBS)
    assert seen.findings == [("deadlock", ["crossed", "holder"]), ("event-loop-blocked", ["hog", "hogged"])]
    assert "greenlet hog is in a blocking call" in seen.text


BUSY = """
from gevent import monkey
monkey.patch_all()
import gevent
def work(lock, permits):
    while True:
        with permits, lock:
            time.sleep(0.001)
for shared in [(threading.Lock(), threading.Semaphore(2))] * 5:
    gevent.spawn(work, *shared)
time.sleep(0.01)
ready(settle=False)
"""


def test_a_busy_program_has_no_findings(tmp_path):
    assert [report["findings"] for report in each_report(tmp_path, BUSY)] == [[], []]
