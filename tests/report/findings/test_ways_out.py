"""A cycle is a deadlock only if nothing will end a wait in it. The cases of one table share a process."""

import pytest

from tests.targets import both_reports, stacks_of

pytestmark = pytest.mark.slow

# Each case is a function that ends by waiting for something that it holds itself.
THREADS = """
import functools, sched
from concurrent.futures import ThreadPoolExecutor
def stuck_on(lock):
    with lock:
        with lock: pass
def later(*call, **keywords):
    timer = threading.Timer(600, call[0], call[1:], keywords)
    timer.daemon = True
    timer.start()
def give_back(lock): lock.release()
def sleep_and_call(function):
    time.sleep(600)
    function()
class Door:
    def __init__(self): self.lock = threading.Lock()
    def close(self): self.lock.acquire()
    def open(self): self.unlock()
    def unlock(self): self.lock.release()
    __call__ = open
def visit(door):
    time.sleep(600)
    door.close()
    door.open()
def bystander(lock, other):
    while True:
        time.sleep(600)
        print(lock.locked())
        give_back(other)
def lend(lock):
    time.sleep(600)
    lock.release()
    lock.acquire()
def borrow(lock):
    time.sleep(600)
    lock.acquire()
    lock.release()
def scheduled(call):
    scheduler = sched.scheduler()
    scheduler.enter(600, 0, call)
    start(scheduler.run)
def queued(call):
    pool = ThreadPoolExecutor(1)
    pool.submit(time.sleep, 600), pool.submit(call)
def case(make, arrange):
    door = Door()
    lock = door.lock = make()
    arrange(lock, door)
    stuck_on(lock)
Lock = threading.Lock
"""
RELEASED = {
    "a timer's semaphore": "threading.BoundedSemaphore, lambda lock, door: later(lock.release)",
    "a timer's lock": "Lock, lambda lock, door: later(lock.release)",
    "a lambda": "Lock, lambda lock, door: later(lambda: lock.release())",
    "a default": "Lock, lambda lock, door: later(lambda it=lock: it.release())",
    "an argument": "Lock, lambda lock, door: later(give_back, lock)",
    "a keyword": "Lock, lambda lock, door: later(give_back, lock=lock)",
    "an attribute": "Lock, lambda lock, door: later(lambda it: it.lock.release(), door)",
    "a partial": "Lock, lambda lock, door: later(functools.partial(give_back, lock))",
    "a method": "Lock, lambda lock, door: later(door.open)",
    "an argument's method": "Lock, lambda lock, door: later(lambda it: it.open(), door)",
    "a callable": "Lock, lambda lock, door: later(door)",
    "a sleeper": "Lock, lambda lock, door: start(sleep_and_call, lock.release)",
    "a lender": "Lock, lambda lock, door: start(lend, lock)",
    "a scheduler": "Lock, lambda lock, door: scheduled(lock.release)",
    "a queued job": "Lock, lambda lock, door: queued(lock.release)",
}
NOT_RELEASED = {
    "no timer": "threading.BoundedSemaphore, lambda lock, door: None",
    "another lock": "Lock, lambda lock, door: later(Lock().release)",
    "another argument": "Lock, lambda lock, door: later(give_back, Lock())",
    "a look": "Lock, lambda lock, door: later(lock.locked)",
    "a timer that wants it too": "Lock, lambda lock, door: later(stuck_on, lock)",
    "a bystander": "Lock, lambda lock, door: start(bystander, lock, Lock())",
    "a borrower": "Lock, lambda lock, door: start(borrow, lock)",
    "a visitor": "Lock, lambda lock, door: start(visit, door)",
}

# In each case, the task of that name is in a cycle.
TASKS = """
import asyncio, contextlib, signal, weakref
from asyncio import create_task, gather, sleep, wait_for
async def stuck_on(lock):
    async with lock:
        async with lock: pass
async def take(lock):
    async with lock: pass
async def crash():
    await sleep(600)
    raise ValueError
async def times_out():
    async with asyncio.timeout(600): await asyncio.Event().wait()
async def watchdog(*tasks):
    await sleep(600)
    for each in tasks: each.cancel()
async def impatient(task):
    try: await wait_for(asyncio.shield(task), 600)
    except TimeoutError: task.cancel()
async def reaper(task):
    _, pending = await asyncio.wait([task], timeout=600)
    for each in pending: each.cancel()
async def until_stopped(task):
    await asyncio.Event().wait()
    task.cancel()
async def forever(task):
    try:
        while True: await sleep(600)
    finally: task.cancel()
async def until_told(task, stop):
    while not stop.is_set():
        try: await wait_for(stop.wait(), 600)
        except TimeoutError: pass
    task.cancel()
async def until_a_deadline(task):
    while time.monotonic() < 1e99: await sleep(600)
    task.cancel()
async def prober(task):
    while True:
        await sleep(600)
        print(task)
        probe = create_task(sleep(1))
        probe.cancel()
async def race(task, rival):
    _, pending = await asyncio.wait([task, create_task(rival)], return_when=asyncio.FIRST_COMPLETED)
    for each in pending: each.cancel()
async def collector(task):
    try:
        for each in asyncio.as_completed([task], timeout=600): await each
    except TimeoutError: task.cancel()
async def after(event, task):
    await event.wait()
    task.cancel()
def soon_set(loop):
    loop.call_later(600, (event := asyncio.Event()).set)
    return event
async def poller():
    while True:
        try: await times_out()
        except ValueError: raise
        except (KeyError, asyncio.TimeoutError): pass
async def complainer():
    try: await times_out()
    except TimeoutError as error: raise ValueError from error
async def too_deep_to_catch():
    async with asyncio.timeout(600):
        try: await sleep(900)
        except Exception: pass
async def beside(sibling, **options):
    async with (lock := asyncio.Lock()):
        await gather(take(lock), sibling, **options)
async def grouped(task, sibling):
    async with asyncio.TaskGroup() as group:
        group.create_task(parent_of(task)), group.create_task(sibling)
        await sleep(600)
async def parent_of(task): await task
async def cleaning_up():
    try: await sleep(600)
    finally: await stuck_on(asyncio.Lock())
async def fired():
    async with asyncio.timeout(0): await cleaning_up()
def from_a_thread(loop, task):
    timer = threading.Timer(600, loop.call_soon_threadsafe, [task.cancel])
    timer.daemon = True
    timer.start()
exec("def log(what):" + "".join(f"\\n    print(what, signal.{each.name})" for each in signal.Signals))
def stop(task): task.cancel()
def log_and_stop(task):
    log(task)
    near(task)
def far(task):
    farther(task)
    near(task)
def farther(task): farthest(task)
def farthest(task): near(task)
def near(task): stop(task)
class Session:
    def __init__(self, task=None, *children): self.task, self.children = task, children
    def close(self): self.task.cancel()
    def show(self): print(self.task)
async def closer(sessions):
    await sleep(600)
    for each in sessions: each.close()
async def patrol(sessions):
    while True:
        await sleep(600)
        for each in sessions: each.close()
def close_tree(session):
    session.close()
    for each in session.children: close_tree(each)
def logged(function):
    def wrapper(*args): return function(*args)
    return wrapper
class Server:
    is_alive = True
    def __init__(self, *tasks): self.sessions, self.weak = [*map(Session, tasks)], weakref.WeakSet(tasks)
    def stale(self): return [each.task for each in self.sessions]
    def reap(self):
        for each in self.stale(): each.cancel()
    def reap_weak(self):
        for each in self.weak: each.cancel()
    @logged
    def close(self):
        for each in self.sessions: each.close()
    def close_all(self): list(each.close() for each in self.sessions)
    @property
    def oldest(self): return self.sessions[0].task
    async def beat(self):
        while self.is_alive:
            await sleep(600)
            self.is_alive = time.time() < 0
        self.close()
    async def evict(self, others):
        await sleep(600)
        for each in others: each.close()
async def ticks():
    while True:
        await sleep(600)
        yield
async def ticking(task):
    async for _ in ticks(): task.cancel()
async def heartbeat():
    while True:
        await sleep(600)
        if time.time() > 0: raise TimeoutError
async def careful():
    while True:
        await sleep(600)
        assert time.time() > 0, "the clock"
        try: raise KeyError(1)
        except KeyError: pass
async def forgiving():
    while True:
        try: await heartbeat()
        except Exception: pass
registry = set()
def spawned():
    made = create_task(sleep(1))
    registry.add(made)
    return made
async def pinger():
    await sleep(600)
    ping = spawned()
    ping.cancel()
def collect_and_cancel(sessions):
    stale = []
    for each in sessions:
        stale.append(each.task)
    for task in stale: task.cancel()
exec("def compute(v0):" + "".join(f"\\n    v{n + 1} = v{n} + 1" for n in range(300)) + "\\n    v300.cancel()")
async def until_told_quietly(task, stop):
    while not stop.is_set():
        with contextlib.suppress(TimeoutError): await wait_for(stop.wait(), 600)
    task.cancel()
async def armed_later(loop):
    async with asyncio.timeout(None) as timeout:
        loop.call_later(600, timeout.reschedule, 0)
        await stuck_on(asyncio.Lock())
async def main():
    loop, kept = asyncio.get_running_loop(), []
    for name, (own, arrange) in CASES.items():
        lock = asyncio.Lock()
        task = create_task(eval(own), name=name)
        made = eval(arrange, globals() | locals())
        kept += task, create_task(made) if asyncio.iscoroutine(made) else made
    await asyncio.Event().wait()
"""
SELF = "stuck_on(lock)"
CANCELLED = {
    "call_later": (SELF, "loop.call_later(600, task.cancel)"),
    "a lambda": (SELF, "loop.call_at(loop.time() + 600, lambda: task.cancel())"),
    "after a helper of many calls": (SELF, "loop.call_later(600, log_and_stop, task)"),
    "a helper that is first met too deep": (SELF, "loop.call_later(600, far, task)"),
    "an argument's method": (SELF, "loop.call_later(600, lambda it: it.close(), Session(task))"),
    "the last of many sessions": (SELF, "closer([*(Session() for _ in range(200)), Session(task)])"),
    "an endless patrol": (SELF, "patrol([Session(task)])"),
    "a helper's result": (SELF, "loop.call_later(600, Server(task).reap)"),
    "a weak set": (SELF, "loop.call_later(600, Server(task).reap_weak)"),
    "a decorated method": (SELF, "loop.call_later(600, Server(task).close)"),
    "servers of sessions": (SELF, "closer([Server(), Server(task)])"),
    "a generator expression": (SELF, "loop.call_later(600, Server(task).close_all)"),
    "a property": (SELF, "loop.call_later(600, lambda it: it.oldest.cancel(), Server(task))"),
    "a flag that the loop lowers": (SELF, "Server(task).beat()"),
    "an asynchronous generator": (SELF, "ticking(task)"),
    "a sleeper's callback": (SELF, "create_task(sleep(600)).add_done_callback(lambda _: task.cancel())"),
    "a sibling that may raise": ("beside(heartbeat())", "None"),
    "a list that is filled first": (SELF, "loop.call_later(600, collect_and_cancel, [Session(task)])"),
    "a tree": (SELF, "loop.call_later(600, close_tree, Session(None, Session(task)))"),
    "a timeout that a timer arms": ("armed_later(loop)", "None"),
    "a release": (SELF, "loop.call_later(600, lock.release)"),
    "its parent": (SELF, "loop.call_later(600, create_task(parent_of(task)).cancel)"),
    "a thread": (SELF, "from_a_thread(loop, task)"),
    "a watchdog": (SELF, "watchdog(task)"),
    "an except block": (SELF, "impatient(task)"),
    "a reaper": (SELF, "reaper(task)"),
    "a callback": (SELF, "create_task(times_out()).add_done_callback(lambda _: task.cancel())"),
    "a deadline": (SELF, "until_a_deadline(task)"),
    "a race": (SELF, "race(task, sleep(600))"),
    "as_completed": (SELF, "collector(task)"),
    "an event": (SELF, "after(soon_set(loop), task)"),
    "a flag": (SELF, "until_told(task, soon_set(loop))"),
    "a sibling that raises anew": ("beside(complainer())", "None"),
    "a sibling that can't catch it": ("beside(too_deep_to_catch())", "None"),
    "a sibling's timeout": ("beside(times_out())", "None"),
    "a sibling's wait_for": ("beside(wait_for(sleep(900), 600))", "None"),
    "a nested sibling": ("beside(gather(sleep(900), parent_of(create_task(times_out()))))", "None"),
    "a sibling's crash": ("beside(crash())", "None"),
    "a group's failure": (SELF, "grouped(task, times_out())"),
    "a group's timeout": (SELF, "wait_for(grouped(task, sleep(900)), 600)"),
}
NOT_CANCELLED = {
    "another timer": (SELF, "loop.call_later(600, print, task)"),
    "a timer that is called off": (SELF, "loop.call_later(600, task.cancel).cancel()"),
    "another method": (SELF, "loop.call_later(600, lambda it: it.show(), Session(task))"),
    "other sessions": (SELF, "closer([Session(create_task(sleep(900)))])"),
    "a server that closes others": (SELF, "Server(task).evict([Session()])"),
    "a sibling that suppresses its timeout": ("beside(until_told_quietly(loop, asyncio.Event()))", "None"),
    "a sibling's assert and caught raise": ("beside(careful())", "None"),
    "a raise that the caller catches": ("beside(forgiving())", "None"),
    "a helper that only adds to a registry": (SELF, "registry.add(task) or pinger()"),
    "a long computation": (SELF, "loop.call_later(600, compute, 0)"),
    "a shield": (SELF, "wait_for(asyncio.shield(task), 600)"),
    "only a look": (SELF, "asyncio.wait([task], timeout=600)"),
    "at shutdown": (SELF, "until_stopped(task)"),
    "in a finally block": (SELF, "forever(task)"),
    "a sibling outside the cycle": (SELF, "gather(task, times_out())"),
    "a flag that stays down": (SELF, "until_told(task, asyncio.Event())"),
    "another task's cancel": (SELF, "prober(task)"),
    "a race with no end": (SELF, "race(task, poller())"),
    "a sibling that catches its timeout": ("beside(poller())", "None"),
    "a sibling's sleep": ("beside(sleep(600))", "None"),
    "exceptions that are returned": ("beside(times_out(), return_exceptions=True)", "None"),
    "a healthy group": (SELF, "grouped(task, sleep(900))"),
    "a timeout that has fired": ("fired()", "None"),
}


def named_in(report, *kinds):
    names = {stack["id"]: stack["name"] for stack in report["stacks"]}
    return {names[id] for each in report["findings"] if each["kind"] in kinds for id in each["stacks"]}


def stuck_by_both(folder, source):
    inside, outside, _ = both_reports(folder, source, text=False)
    found = outside["findings"]
    assert named_in(inside, "deadlock", "abandoned") == named_in(outside, "deadlock", "abandoned"), found
    return named_in(outside, "deadlock", "abandoned"), stacks_of(outside)


def test_a_lock_that_another_thread_will_release(tmp_path):
    starts = [f"start(case, {each}, name={name!r})" for name, each in (RELEASED | NOT_RELEASED).items()]
    stuck, stacks = stuck_by_both(tmp_path, "\n".join([THREADS, *starts, "ready()"]))
    assert stuck == set(NOT_RELEASED)
    assert " (unless thread Thread-" in stacks["a timer's lock"]["waiting_for"]


def test_a_semaphore_without_a_bound(tmp_path):
    """It needs a process in which no running code releases anything, or its holders would be unknown."""
    source = """
start(case, threading.Semaphore, lambda lock, door: later(lock.release), name="timer")
start(case, threading.Semaphore, lambda lock, door: None, name="none")
ready()
"""
    assert stuck_by_both(tmp_path, THREADS + source)[0] == {"none"}


def test_a_task_that_will_be_cancelled(tmp_path):
    source = f"{TASKS}\nCASES = {CANCELLED | NOT_CANCELLED}\nstart(asyncio.run, main())\nready()"
    stuck, stacks = stuck_by_both(tmp_path, source)
    assert stuck & {*CANCELLED, *NOT_CANCELLED} == set(NOT_CANCELLED)
    assert " (unless a timer ends the wait)" in stacks["call_later"]["waiting_for"]


def test_the_main_tasks_failure_cancels_the_rest(tmp_path):
    source = """
async def run(name, sibling):
    await gather(create_task(stuck_on(asyncio.Lock()), name=name), sibling)
start(asyncio.run, run("failing", times_out())), start(asyncio.run, run("healthy", poller()))
ready()
"""
    assert stuck_by_both(tmp_path, TASKS + source)[0] == {"healthy"}


def test_a_deadlock_in_the_clean_up_after_wait_for(tmp_path):
    source = """
async def outer():
    async with (lock := asyncio.Lock()):
        async def inner():
            try: await sleep(600)
            finally: await take(lock)
        await wait_for(create_task(inner(), name="inner"), 0.001)
start(asyncio.run, outer())
time.sleep(0.05)
ready()
"""
    assert stuck_by_both(tmp_path, TASKS + source)[0] == {"Task-1", "inner"}


# The main thread waits for ever, so another thread makes the report from inside, and then ends.
MAIN = """
import signal
from tests.targets import announce
lock, woken = threading.Lock(), threading.Event()
def interrupt(*_): raise TimeoutError
def unlock(): lock.release()
def relay(): woken.wait(); unlock()
{arrange}
start(announce, True)
{take}
lock.acquire()
"""


@pytest.mark.parametrize(
    ("arrange", "take", "is_stuck"),
    [
        ("signal.signal(signal.SIGUSR1, lambda *_: lock.release())", "lock.acquire()", False),
        ("signal.signal(signal.SIGUSR1, lambda *_: unlock())", "(lambda: lock.acquire())()", False),
        ("signal.signal(signal.SIGALRM, interrupt)", "lock.acquire()", False),
        ("signal.signal(signal.SIGALRM, lambda *_: sys.exit())", "lock.acquire()", False),
        ("signal.signal(signal.SIGHUP, lambda *_: woken.set()); start(relay)", "lock.__enter__()", False),
        ("signal.signal(signal.SIGTERM, interrupt); signal.signal(14, print)", "lock.acquire()", True),
        ("signal.signal(signal.SIGTERM, interrupt)", "(lambda: lock.acquire())()", True),
    ],
)
def test_signal_handlers(tmp_path, arrange, take, is_stuck):
    inside, outside, text = both_reports(tmp_path, MAIN.format(arrange=arrange, take=take))
    assert named_in(outside, "deadlock", "abandoned") == ({"MainThread"} if is_stuck else set()), text
    assert named_in(inside, "deadlock") == named_in(outside, "deadlock")
