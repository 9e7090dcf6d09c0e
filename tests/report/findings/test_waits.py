"""Each kind of wait, and what it adds up to, from inside and from outside."""

import sys

import pytest

from tests.targets import both_reports, stacks_of


@pytest.fixture
def diagnose(tmp_path):
    def findings(report):
        names = {stack["id"]: stack["name"] for stack in report["stacks"]}
        return [(each["kind"], sorted(names[id] for id in each["stacks"])) for each in report["findings"]]

    def run(source):
        """The findings, what each stack waits for, and the text."""
        inside, outside, text = both_reports(tmp_path, source + "\nready()")
        waits = [
            {k: v["waiting_for"] for k, v in stacks_of(each).items() if k != "MainThread"}
            for each in (inside, outside)
        ]
        assert findings(inside) == findings(outside) and waits[0] == waits[1], text
        return findings(outside), waits[1], text

    return run


CROSSED = """
import contextlib, types
meeting = threading.Barrier(2)
def cross(first, second):
    def wait():
        meeting.wait()
        {wait}
    {hold}
a, b = {make}, {make}
start(cross, a, b, name="one"), start(cross, b, a, name="two")
"""
HELPERS = """
import contextlib
@contextlib.contextmanager
def holding(lock):
    with lock:
        yield
@contextlib.contextmanager
def taking(lock):
    lock.acquire()
    try:
        yield
    finally:
        lock.release()
def guarded(lock):
    with lock:
        yield
class Guard:
    def __init__(self, lock):
        self.lock = lock
    def __enter__(self):
        self.lock.acquire()
    def __exit__(self, *exception):
        self.lock.release()
"""
HOLDS = [
    "with first: wait()",
    "first.acquire(); wait()",
    "if first.acquire(timeout=9): wait()",
    "box = types.SimpleNamespace(locks=[first]); box.locks[0].acquire(); wait()",
    "with holding(first): wait()",
    "with taking(first): wait()",
    "with Guard(first): wait()",
    "for _ in guarded(first): wait()",
    "with contextlib.ExitStack() as stack: stack.enter_context(first); wait()",
]
WAITS = [
    "second.acquire(True, -1)",
    "second.acquire(blocking=True)",
    "second.acquire(*(), **{})",
    "with holding(second): pass",
]
KINDS = [
    "threading.RLock()",
    "threading.Condition()",
    "threading.Condition(threading.Lock())",
    "threading.Semaphore()",
    "threading.BoundedSemaphore()",
]


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        *({"hold": each} for each in HOLDS),
        *({"wait": each} for each in WAITS),
        *({"make": each} for each in KINDS),
    ],
    ids=str,
)
def test_crossed_locks(diagnose, change):
    parts = {"hold": HOLDS[0], "wait": "with second: pass", "make": "threading.Lock()"} | change
    findings, waits, _ = diagnose(HELPERS + CROSSED.format(**parts))
    assert findings == [("deadlock", ["one", "two"])]
    assert waits["one"].endswith(", held by two") and waits["two"].endswith(", held by one")


def test_the_words_of_a_deadlock(diagnose):
    source = CROSSED.format(hold=HOLDS[0], wait="with second: pass", make="threading.Lock()")
    text = diagnose(source + "while not a.locked(): pass\nfor _ in range(30): start(a.acquire)")[2]
    assert text.splitlines()[2:6] == [
        "Deadlock: 2 threads wait for each other.",
        "  one  holds a (program.py:17)  and waits for b (program.py:16)",
        "  two  holds b (program.py:17)  and waits for a (program.py:16)",
        "  30 more threads wait for a.",
    ]


POOL = "from concurrent.futures import *\npool = ThreadPoolExecutor({}, 'pool')\n"
LOOP = "import asyncio\n{}\nstart(asyncio.run, main(), name='loop')"
TASKS = """
async def cross(first, second):
    async with first:
        await asyncio.sleep(0)
        {wait}
async def main():
    a, b = asyncio.{kind}(), asyncio.{kind}()
    one = asyncio.create_task(cross(a, b), name="one")
    await asyncio.gather(one, asyncio.create_task(cross(b, a), name="two"))
"""
CASES = {
    "a thread waits for its own lock": (
        """
lock = threading.Lock()
def twice():
    with lock:
        with lock: pass
start(twice, name='one')
""",
        [("deadlock", ["one"])],
    ),
    "a join under a lock": (
        """
lock = threading.Lock()
def first():
    with lock: start(lock.acquire, name='two').join()
start(first, name='one')
""",
        [("deadlock", ["one", "two"])],
    ),
    "a timeout": (
        CROSSED.format(
            hold=HOLDS[0], wait="second.acquire(timeout=600 if first is a else -1)", make="threading.Lock()"
        ),
        [("blocked", ["one"])],
    ),
    "a semaphore that has a healthy holder": (
        """
permits, lock, taken = threading.Semaphore(2), threading.Lock(), threading.Barrier(3)
def healthy():
    with permits: taken.wait(); time.sleep(600)
def one():
    with permits: taken.wait(); lock.acquire()
def two():
    with lock: taken.wait(); permits.acquire()
for each in (healthy, one, two): start(each, name=each.__name__)
""",
        [("blocked", ["two"])],
    ),
    "a holder that waits on a queue, behind another": (
        """
import queue
outer, inner, jobs = threading.Lock(), threading.RLock(), queue.Queue()
def root():
    with inner: start(middle, name="middle"); jobs.get()
def middle():
    with outer: start(outer.acquire); inner.acquire()
start(root, name="root")
""",
        [("blocked", ["root"])],
    ),
    "a condition's waiter doesn't hold its lock": (
        """
condition, other = threading.Condition(threading.Lock()), threading.Lock()
def waiter():
    with other, condition: start(taker, name="taker"); condition.wait()
def taker():
    with condition: other.acquire()
start(waiter, name="waiter")
""",
        [("blocked", ["waiter"])],
    ),
    "a notified waiter wants its lock back": (
        """
condition, other = threading.Condition(), threading.Lock()
def waiter():
    with other, condition: start(taker, name="taker"); condition.wait()
def taker():
    with condition: condition.notify(); other.acquire()
start(waiter, name="waiter")
""",
        [("deadlock", ["taker", "waiter"])],
    ),
    "an RLock whose owner has exited": (
        """
lock, go = threading.RLock(), threading.Event()
start(lambda: go.wait() and lock.acquire(), name='one')
start(lock.acquire).join(); go.set()
""",
        [("abandoned", ["one"])],
    ),
    "a lock taken by a function that has returned": (
        "lock = threading.Lock()\n(lambda: lock.acquire())()\nstart(lock.acquire)",
        [("blocked", [])],
    ),
    "a lock that another thread is to release": (
        """
done = threading.Lock()
def work(): time.sleep(600); done.release()
def wait(): done.acquire(); start(work); done.acquire()
start(wait)
""",
        [("blocked", [])],
    ),
    "a lock that a helper has released": (
        """
lock = threading.Lock()
def end(): lock.release()
def take(): lock.acquire()
def one(): lock.acquire(); end(); start(take).join(); lock.acquire()
start(one)
""",
        [("blocked", [])],
    ),
    "a lock let go of inside its block": (
        """
lock = threading.Lock()
def one():
    with lock: lock.release(); start(lock.acquire).join(); lock.acquire()
start(one)
""",
        [("blocked", [])],
    ),
    "a loop that doesn't name its thread, as uvloop's doesn't": (
        LOOP.format(
            """
async def main():
    del asyncio.get_running_loop()._thread_id
    time.sleep(600)
"""
        ),
        [("event-loop-blocked", ["Task-1", "loop"])],
    ),
    "a pool's worker waits for its own pool": (
        POOL.format(2)
        + """
both = threading.Barrier(2)
def job(): both.wait(); pool.submit(int).result()
pool.submit(job), pool.submit(job)
""",
        [("deadlock", ["pool_0", "pool_1"])],
    ),
    "a pool that has a worker to spare": (
        POOL.format(2) + "pool.submit(time.sleep, 600); pool.submit(lambda: pool.submit(int).result())",
        [],
    ),
    "futures under a lock": (
        POOL.format(1)
        + """
lock = threading.Lock()
def one():
    with lock: wait([pool.submit(lock.acquire)])
start(one, name='one')
""",
        [("deadlock", ["one", "pool_0"])],
    ),
    "the import lock": (
        """
import pathlib
module = "import __main__; __main__.start(__import__, 'slow', name='two').join()"
pathlib.Path(sys.path[0], "slow.py").write_text(module)
start(__import__, "slow", name="one")
""",
        [("deadlock", ["one", "two"])],
    ),
    "asyncio's locks": (
        LOOP.format(TASKS.format(kind="Lock", wait="await second.acquire()")),
        [("deadlock", ["one", "two"])],
    ),
    "asyncio's semaphores": (
        LOOP.format(TASKS.format(kind="Semaphore", wait="async with second: pass")),
        [("deadlock", ["one", "two"])],
    ),
    "tasks that await each other": (
        LOOP.format(
            """
async def inner(task): await asyncio.wait([task])
async def main():
    async with asyncio.TaskGroup() as group: group.create_task(inner(asyncio.current_task()))
"""
        ),
        [("deadlock", ["Task-1", "Task-2"])],
    ),
    "a task keeps a thread's lock across an await": (
        LOOP.format(
            """
lock = threading.Lock()
async def hold():
    with lock: await asyncio.sleep(0.01)
async def main(): await asyncio.gather(hold(), hold())
"""
        ),
        [("deadlock", ["Task-2", "loop"])],
    ),
    "a loop waits for a coroutine of its own": (
        LOOP.format(
            "async def main():\n"
            "    asyncio.run_coroutine_threadsafe(asyncio.sleep(0), asyncio.get_running_loop()).result()"
        ),
        [("deadlock", ["loop"])],
    ),
    "a task, a job in a thread, and a task": (
        LOOP.format(
            """
async def main():
    lock, loop = asyncio.Lock(), asyncio.get_running_loop()
    async with lock:
        await asyncio.to_thread(lambda: asyncio.run_coroutine_threadsafe(lock.acquire(), loop).result())
"""
        ),
        [("deadlock", ["Task-1", "Task-2", "asyncio_0"])],
    ),
    "a blocking call in a task": (
        LOOP.format("async def main(): time.sleep(600)"),
        [("event-loop-blocked", ["Task-1", "loop"])],
    ),
    "an idle server": (
        POOL.format(3)
        + LOOP.format(
            "async def main():\n"
            "    await asyncio.gather(asyncio.Queue().get(), asyncio.Event().wait(), asyncio.sleep(600))"
        )
        + "\nlist(pool.map(time.sleep, [0.01] * 3)); start(start(threading.Event().wait).join)",
        [],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_findings(diagnose, name):
    source, expected = CASES[name]
    findings, _, text = diagnose(source)
    assert findings == expected, text


# In each, the thread seems to wait for itself, but other code will release the lock.
HANDED_ON = {
    "to a thread that has yet to get it": """
def finish(lock): lock.release()
def later(locks): time.sleep(600); finish(locks.pop())
def one(lock): lock.acquire(); start(later, [lock]); lock.acquire()
start(one, threading.Lock())
""",
    "to a callback": POOL.format(1)
    + """
def one(permits):
    permits.acquire()
    pool.submit(time.sleep, 600).add_done_callback(lambda _: permits.release())
    permits.acquire()
start(one, threading.BoundedSemaphore())
""",
    "to a helper's helper": """
class Door:
    lock = threading.Lock()
    def close(self): self.lock.acquire()
    def open(self): self.unlock()
    def unlock(self): self.lock.release()
def one(door):
    door.lock.acquire(); door.open(); start(door.close).join(); door.lock.acquire(); door.lock.release()
start(one, Door())
""",
    "to a manager that lets go of it": """
import contextlib
@contextlib.contextmanager
def unlocked(lock):
    lock.release()
    yield
    lock.acquire()
def one(lock):
    with lock, unlocked(lock): start(lock.acquire).join(); lock.acquire()
start(one, threading.Lock())
""",
    "a permit that a method took": """
class Pool:
    permits = threading.Semaphore(2)
    def take(self): self.permits.acquire()
    def give(self): self.permits.release()
def one(pool):
    with pool.permits, pool.permits: pass
def user(pool): pool.take(); start(one, pool); time.sleep(600); pool.give()
start(user, Pool())
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", HANDED_ON)
def test_a_lock_that_is_handed_on_is_no_deadlock(diagnose, name):
    findings, waits, text = diagnose(HANDED_ON[name])
    assert findings in ([], [("blocked", [])]) and "held by" not in str(waits), text


@pytest.mark.slow
@pytest.mark.parametrize(
    "wait", ["await asyncio.wait_for(second.acquire(), 600)", "async with asyncio.timeout(600), second: pass"]
)
def test_a_tasks_timeout_is_no_deadlock(diagnose, wait):
    findings = diagnose(LOOP.format(TASKS.format(kind="Lock", wait=wait)))[0]
    assert findings and "deadlock" not in dict(findings)


@pytest.mark.slow
def test_a_timeout_reaches_the_tasks_that_are_awaited(diagnose):
    tasks = TASKS.format(kind="Lock", wait="async with second: pass").replace("def main", "def inner")
    assert "deadlock" not in dict(
        diagnose(LOOP.format(tasks + "async def main(): await asyncio.wait_for(inner(), 600)"))[0]
    )


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came in 3.12")
def test_an_eager_tasks_blocking_call_is_its_own(diagnose):
    source = """
def eager(coroutine, name):
    return asyncio.Task(coroutine, loop=asyncio.get_running_loop(), name=name, eager_start=True)
async def blocks(): time.sleep(600)
async def middle(): await eager(blocks(), "grandchild")
async def main(): await eager(middle(), "child")
"""
    assert diagnose(LOOP.format(source))[0] == [("event-loop-blocked", ["grandchild", "loop"])]


def test_what_each_waits_for(diagnose):
    source = """
import logging, os, queue, socket, subprocess
jobs, full, stop, bell = queue.Queue(), queue.Queue(1), threading.Event(), threading.Condition()
ear, mouth = socket.socketpair()
full.put(0)
child = subprocess.Popen(["sleep", "600"])
def notified():
    with bell: bell.wait(600)
def awaiting():
    with bell: bell.wait_for(bool)
def lines():
    for line in open(os.pipe()[0]): pass
handler = logging.Handler()
handler.acquire()
for name, call in dict(
    wait_for=awaiting, lines=lines, write=lambda: print("x" * 10**6, file=open(os.pipe()[1], "w")),
    log=lambda: handler.handle(logging.makeLogRecord({})),
    get=lambda: jobs.get(), put=lambda: full.put(1), done=lambda: full.join(),
    event=lambda: stop.wait(), bell=notified,
    simple=lambda: queue.SimpleQueue().get(), child=lambda: child.wait(), socket=lambda: ear.recv(1),
    counter=lambda: threading.Semaphore(0).acquire(), join=lambda: threading.main_thread().join(),
).items():
    start(call, name=name)
"""
    findings, waits, _ = diagnose(source)
    assert findings == [("blocked", ["MainThread"])]
    assert waits.pop("child").endswith(" (sleep 600) to exit")
    assert waits.pop("counter").startswith("the Semaphore at 0x")
    assert waits == {
        "wait_for": "a notification of bell",
        "lines": "input from a pipe that only this process can write to",
        "write": "room in a full pipe that only this process can read",
        "log": "Handler.lock, held by MainThread",
        "get": "an item from jobs",
        "put": "room in full",
        "done": "the work in full to be done",
        "event": "stop to be set",
        "bell": "a notification of bell (with a timeout)",
        "simple": "an item from a SimpleQueue",
        "socket": "data from a socket pair whose other end is in this process, with no timeout",
        "join": "thread MainThread to end",
    }


@pytest.mark.slow
def test_a_pools_worker_is_not_idle_in_a_job_that_is_written_in_c(diagnose):
    source = """
import multiprocessing.pool, queue
pool = multiprocessing.pool.ThreadPool(3)
pool.apply_async(time.sleep, [600]), pool.apply_async(queue.SimpleQueue().get)
"""
    _, waits, _ = diagnose(source)
    workers = sorted(wait for name, wait in waits.items() if name.endswith("(worker)"))
    assert workers == ["a sleep to end", "an item from a SimpleQueue", "work"]
