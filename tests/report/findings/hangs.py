"""Programs that hang, each beside the healthy ones that look most like it. `python hangs.py NAME` runs one.

A case lists the kinds of its findings, and patterns that the first 15 lines of its report have to match.
"""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
import threading
import time

CASES = {}
FLOOD = ["head", "-c", "1000000", "/dev/zero"]


def case(kinds, *patterns):
    def register(function):
        CASES[function.__name__] = kinds.split(), patterns
        return function

    return register


def start(function, *args, name=None):
    thread = threading.Thread(target=function, args=args, name=name, daemon=True)
    thread.start()
    return thread


def park():
    time.sleep(600)


def forked(function, *args):
    if not (pid := os.fork()):
        try:
            function(*args)
        finally:
            os._exit(0)
    return pid


def held_by_child(take):
    """Has a child call `take` and then sleep."""
    ear, mouth = os.pipe()
    pid = forked(lambda: (take(), os.write(mouth, b"."), park()))
    os.read(ear, 1)
    return pid


def context(method="fork"):
    import multiprocessing

    return multiprocessing.get_context(method)


# Pipes and children.


@case(
    "deadlock",
    "2 processes wait for each other",
    r"\d+ head -c .* its stdout, a full pipe that only",
    "communicate",
)
def wait_with_full_pipe():
    subprocess.Popen(FLOOD, stdout=subprocess.PIPE).wait()


@case("deadlock", "3 processes wait for each other")
def full_pipe_below_a_shell_and_beside_idle_threads():
    import ctypes
    from concurrent.futures import ThreadPoolExecutor

    libc, semaphore, pool = ctypes.CDLL(None), ctypes.create_string_buffer(32), ThreadPoolExecutor()
    libc.pthread_create(ctypes.create_string_buffer(8), None, libc.sem_wait, semaphore)
    pool.submit(int).result()
    subprocess.Popen(["sh", "-c", f"{' '.join(FLOOD)}; true"], stdout=subprocess.PIPE).wait()


@case(
    "",
    r"MainThread waits for process \d+ \(head -c",
    r"process \d+ waits for room in its stdout, a full pipe",
)
def full_pipe_with_a_slow_reader():
    tool = subprocess.Popen(FLOOD, stdout=subprocess.PIPE)
    start(lambda: (park(), tool.stdout.read()))
    tool.wait()


@case("", r"to exit \(with a timeout\)", "a full pipe")
def full_pipe_with_a_timeout():
    subprocess.Popen(FLOOD, stdout=subprocess.PIPE).wait(600)


@case("deadlock", r"waits for room in a full pipe that only process \d+ can read", r"\d+ cat +waits for room")
def write_without_reading():
    subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE).stdin.write(bytes(10**6))


@case("abandoned", "input from a pipe that only this process can write to", "Close each copy")
def writing_end_left_open():
    os.read(os.pipe()[0], 1)


@case("blocked", r"\(sleep 600\) can write to, although subprocess \d+ has exited", "background process")
def daemon_keeps_the_pipe():
    subprocess.run("sleep 600 & echo started", shell=True, capture_output=True)


@case("", r"subprocess \d+: input from a pipe that only process \d+ \(sleep 600\) can write to")
def slow_child():
    subprocess.run(["sleep", "600"], capture_output=True)


@case("", r"input from the pipe \S+/jobs that this process can write to")
def named_pipe():
    os.mkfifo("jobs")
    os.read(os.open("jobs", os.O_RDWR), 1)


@case("", "another process to open jobs")
def named_pipe_without_a_writer():
    os.mkfifo("jobs")
    open("jobs")


@case(
    "stopped", r"Stopped: process \d+ \(sleep 600\) is stopped", "kill -CONT", "MainThread waits for process"
)
def stopped_child():
    child = subprocess.Popen(["sleep", "600"])
    child.send_signal(signal.SIGSTOP)
    child.wait()


@case("", r"one of process \d+ \(sleep 600\) and process \d+ \(sleep 601\) to exit")
def any_child():
    children = [subprocess.Popen(["sleep", each]) for each in ("600", "601")]
    os.wait()


@case("", r"\(sh -c .* --password <masked>\)")
def secret_in_a_command():
    subprocess.run(["sh", "-c", "sleep 600; true", "--password", "hunter2hunter2"])


@case("", r"--password=<masked> <masked>\)", "thread postgres://bob:<masked>@db of process")
def secrets_of_other_processes():
    secret = "".join(["hunter", "2", "Zq9x"])
    child = "import os, time, threading as t; t.Thread(None, time.sleep, os.environ['NAME'], [600]).start()"
    environment = {"API_TOKEN": secret[::-1], "NAME": f"postgres://bob:{secret}@db"}
    os.symlink(sys.executable, "py"), open("c", "w").write(child)
    subprocess.run(["./py", "c", f"--password=a;{secret}", secret[::-1]], env=os.environ | environment)


@case("", r"\(sh c set password <masked> Bearer <masked>\)")
def secret_after_a_word():
    open("c", "w").write("sleep 600; true")
    subprocess.run(["sh", "c", "set", "password", "Xk9fQ2mZp7Lw4Rt", "Bearer", "Tq83jfKd02mzPq71xYb5"])


@case("", "MainThread waits for a sleep to end")
def polling_what_is_already_done():
    (tool := subprocess.Popen(["true"])).wait()
    result = context().Pool(1).map_async(id, [])
    while True:
        tool.poll(), result.ready(), time.sleep(600)


@case("", "MainThread waits for a sleep to end")
def polling_a_lock_that_the_code_does_not_spell_out():
    held_by_child(lambda: lock("a"))
    fileno = open("a").fileno
    while True:
        try:
            fcntl.flock(fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.lockf(sys.stdin, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, 5)
            break
        except BlockingIOError:
            time.sleep(600)


@case("deadlock", "cat +waits for input from its stdin", "close it when you are done")
def stdin_never_closed():
    subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE).stdout.read()


@case("", r"waits for process \d+ .* to exit \(polling\)", "waits for room in its stdout, a full pipe")
def polling_with_full_pipe():
    tool = subprocess.Popen(FLOOD, stdout=subprocess.PIPE)
    while tool.poll() is None:
        time.sleep(600)


@case("", r"waits for process \d+ .* to exit \(polling\)", r"process \d+ waits for a sleep to end")
def polling_whether_a_worker_is_alive():
    (worker := context().Process(target=park)).start()
    while worker.is_alive():
        time.sleep(600)


@case("", "MainThread waits for a sleep to end")
def polling_one_child_after_another():
    tools = [subprocess.Popen(["sleep", "600"]) for _ in range(2)]
    while True:
        for tool in tools:
            tool.poll()
        time.sleep(600)


@case("", r"a pipe that only its own process and process \d+ .* can write to")
def writing_end_sent_to_the_parent():
    ours, theirs = socket.socketpair()
    child = """if True:
        import os, socket
        ear, mouth = os.pipe()
        socket.send_fds(socket.socket(fileno=0), [b"."], [mouth]), os.read(ear, 1)
    """
    time.sleep(0.02)  # The parent is then the older by the kernel's clock.
    tool = subprocess.Popen([sys.executable, "-c", child], stdin=theirs)
    socket.recv_fds(ours, 1, 1), start(park), tool.wait()


@case(
    "deadlock", "task Task-1 +waits for input from a pipe", "its stderr, a full pipe|its stdout, a full pipe"
)
def asyncio_reads_the_wrong_pipe():
    import asyncio

    async def main():
        flood = "head -c 10000000 /dev/zero >&2; true"
        tool = await asyncio.create_subprocess_shell(flood, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        await tool.stdout.read()

    asyncio.run(main())


@case("deadlock", "its stdout, a full pipe that only process", "communicate")
def asyncio_waits_with_full_pipe():
    import asyncio

    async def main():
        await (await asyncio.create_subprocess_exec(*FLOOD, stdout=subprocess.PIPE)).wait()

    asyncio.run(main())


# Signals.


@case("", r"\(make .*\) to exit", "processes wait for a sleep to end")
def parallel_make():
    with open("Makefile", "w") as rules:
        rules.write("all: a b c\na b c:\n\t@sleep 600\n")
    subprocess.run(["make", "-j2"], env={"PATH": os.environ["PATH"]})


@case("", "a pipe that only this process can write to")
def handler_writes_to_a_pipe():
    ear, mouth = os.pipe()
    signal.signal(signal.SIGHUP, lambda *_: os.write(mouth, b"."))
    os.read(ear, 1)


@case("", r"process \d+ waits for stop to be set")
def handler_stops_the_workers():
    stop = context().Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    os.waitpid(forked(lambda: (signal.signal(signal.SIGTERM, signal.SIG_DFL), stop.wait())), 0)


@case("deadlock", "2 processes wait for each other")
def handler_only_shuts_down():
    stop = context().Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    wait_with_full_pipe()


@case("", "unless the handler of SIGALRM ends the wait")
def alarm_closes_the_pipe():
    tool = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    signal.signal(signal.SIGALRM, lambda *_: tool.stdin.close()), signal.alarm(600)
    tool.wait()


@case("stopped", r"process \d+ \(timeout .* is stopped")
def stopped_child_with_a_timer():
    tool = subprocess.Popen(
        ["timeout", "--foreground", "600", "sh", "-c", "kill -STOP $PPID; exec sleep 600"]
    )
    tool.wait()


@case("", r"process \d+ waits for input from its stdin")
def end_of_another_child_ends_the_wait():
    tool, _ = subprocess.Popen(["cat"], stdin=subprocess.PIPE), subprocess.Popen(["sleep", "600"])
    signal.signal(signal.SIGCHLD, lambda *_: tool.kill())
    tool.wait()


# Sockets.

PEER = r"127\.0\.0\.1:\d+, which is process \d+"


def silent_server(family=socket.AF_INET, address=("127.0.0.1", 0)):
    with socket.create_server(address, family=family) as listener:
        forked(lambda: [listener.accept(), park()])
        return listener.getsockname()


@case("", rf"MainThread waits for data from {PEER} .*, with no timeout, in no_answer \(hangs.py:\d+\)")
def no_answer():
    socket.create_connection(silent_server()).makefile().readline()


@case("", rf"data from {PEER} .*, with a timeout of 600 s")
def no_answer_to_tls():
    import ssl

    link = socket.create_connection(silent_server(), timeout=600)
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(link, server_hostname="localhost")


@case("", rf"room to send to {PEER}", rf"selector waits for data from {PEER}")
def select_and_send():
    import select

    link = socket.create_connection(silent_server())
    start(lambda: select.select([link], [], []), name="selector")
    link.sendall(bytes(2**26))


@case("", rf"Task fetch waits for data from {PEER} .*\(with a timeout\)")
def no_answer_to_asyncio():
    import asyncio

    async def fetch(address):
        reader, writer = await asyncio.open_connection(*address)
        async with asyncio.timeout(600):
            await reader.readline()

    async def main(address):
        await asyncio.create_task(fetch(address), name="fetch")

    asyncio.run(main(silent_server()))


@case("", r"a connection to 127\.0\.0\.1:\d+", r"listener waits for a connection at 127\.0\.0\.1:\d+")
def connecting_and_accepting():
    start(lambda: socket.create_server(("127.0.0.1", 0)).accept(), name="listener")
    listener, links = socket.create_server(("127.0.0.1", 0), backlog=0), []
    while True:
        links.append(socket.create_connection(listener.getsockname()))


@case("", r"data from db\.sock, which is process \d+")
def no_answer_on_a_unix_socket():
    link = socket.socket(socket.AF_UNIX)
    link.connect(silent_server(socket.AF_UNIX, "db.sock"))
    link.recv(1)


@case("abandoned", "yet to be accepted by this process")
def server_calls_itself():
    listener = socket.create_server(("127.0.0.1", 0))
    socket.create_connection(listener.getsockname()).recv(1)


@case("deadlock", "2 processes wait for each other", "room to send to a socket pair")
def both_send():
    ours, theirs = socket.socketpair()
    forked(lambda: (ours.close(), theirs.sendall(bytes(2**24))))
    theirs.close(), ours.sendall(bytes(2**24))


@case("", r"data from anyone, at 127\.0\.0\.1:\d+")
def no_datagram():
    listener = socket.socket(type=socket.SOCK_DGRAM)
    listener.bind(("127.0.0.1", 0)), listener.recvfrom(1)


@case("", rf"a TLS handshake: data from {PEER}")
def no_answer_to_tls_in_asyncio():
    import asyncio

    asyncio.run(asyncio.open_connection(*silent_server(), ssl=True))


# File locks.

KEPT = []


def lock(name, how=fcntl.flock, *span, mode=fcntl.LOCK_EX):
    KEPT.append(open(name, "a+"))
    how(KEPT[-1], mode, *span)


@case(
    "blocked",
    r"a lock on \S+/weights, held by process \d+",
    r"process \d+ waits for a sleep to end \(hangs.py",
)
def flock_held_elsewhere():
    held_by_child(lambda: lock("weights"))
    lock("weights")


@case("blocked", r"held by process \d+ \(sleep 600\)\.")
def flock_left_to_a_daemon():
    subprocess.run("exec 9>weights; flock 9; sleep 600 >/dev/null &", shell=True)
    lock("weights")


@case("abandoned", r"a lock on \S+/weights, held by this process")
def flock_taken_twice():
    lock("weights"), lock("weights")


@case("deadlock", "2 processes wait for each other", r"a lock on \S+/a,", r"a lock on \S+/b,")
def crossed_flocks():
    ear, mouth = os.pipe()
    go, tell = os.pipe()
    forked(lambda: (lock("b"), os.write(mouth, b"."), os.read(go, 1), lock("a")))
    os.read(ear, 1), lock("a"), os.write(tell, b"."), lock("b")


@case("blocked", r"a lock on \S+/rows, held by process \d+ \([^)]*\)\.")
def only_one_holds_those_bytes():
    held_by_child(lambda: lock("rows", fcntl.lockf, 10, 0))
    held_by_child(lambda: lock("rows", fcntl.lockf, 10, 10))
    lock("rows", fcntl.lockf, 5, 12)


@case("", "MainThread")
def flock_in_turns():
    def work():
        file = open("weights", "a")
        while True:
            fcntl.flock(file, fcntl.LOCK_EX), fcntl.flock(file, fcntl.LOCK_UN), time.sleep(0.002)

    forked(work), forked(work), work()


@case("", r"a lock on \S+/cache\.lock, held by process \d+")
def polled_flock():
    import filelock

    held_by_child(lambda: lock("cache.lock"))
    filelock.FileLock("cache.lock").acquire()


@case("blocked", r"a lock on \S+/a, held by process \d+ .* \(polling\)")
def flock_tried_again():
    held_by_child(lambda: lock("a"))
    file = open("a")
    while True:
        try:
            fcntl.flock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            time.sleep(600)


@case("", "MainThread waits for a sleep to end")
def flock_tried_at_intervals():
    held_by_child(lambda: lock("a"))
    file = open("a")
    while True:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(600)


@case("", "MainThread waits for a sleep to end")
def flock_tried_only_when_due(is_due=False):
    held_by_child(lambda: lock("a"))
    file = open("a")
    while True:
        with contextlib.suppress(BlockingIOError):
            if is_due:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
        time.sleep(600)


@case("", "MainThread waits for a sleep to end")
def flock_never_tried_as_an_earlier_call_fails():
    held_by_child(lambda: lock("a"))
    file = open("a")
    while True:
        try:
            settings = open("missing")
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except OSError:
            time.sleep(600)


@case("blocked", r"Task-1 waits for a lock on \S+/a, held by process \d+")
def flock_tried_again_by_a_task():
    import asyncio

    async def main():
        while True:
            try:
                file = open("a")
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except OSError:
                await asyncio.sleep(600)

    held_by_child(lambda: lock("a"))
    asyncio.run(main())


def database(*statements):
    import sqlite3

    KEPT.append(link := sqlite3.connect("shop.db", timeout=600, isolation_level=None))
    KEPT.extend(link.execute(each) for each in statements)


DATABASE = r"the database \S+/shop\.db, locked by "


@case("", DATABASE + r"process \d+", "waits for a sleep to end")
def sqlite_writer():
    held_by_child(lambda: database("pragma journal_mode=wal", "create table t(x)", "begin immediate"))
    database("insert into t values (1)")


@case("", DATABASE + r"process \d+")
def sqlite_reader():
    held_by_child(lambda: database("create table t(x)", "begin", "select * from t"))
    database("insert into t values (1)")


@case("", DATABASE + "another connection of the same process")
def sqlite_twice():
    database("create table t(x)", "begin immediate"), database("insert into t values (1)")


@case("", r"waits for the database \S+, locked by process \d+ \([^)]*\) \(polling\), in")
def sqlite_beside_another_database():
    import sqlite3

    other = sqlite3.connect("other.db", isolation_level=None)
    other.execute("begin immediate")
    sqlite_writer()


# multiprocessing.


def cross(first, second, meeting):
    with first:
        meeting.wait()
        with second:
            pass


def crossed_shared_locks(method):
    processes = context(method)
    a, b, meeting = processes.Lock(), processes.RLock(), processes.Barrier(2)
    processes.Process(target=cross, args=(b, a, meeting)).start()
    cross(a, b, meeting)


@case("deadlock", "2 processes wait for each other", r"holds \w+.* and waits for \w+.* \(hangs.py")
def crossed_shared_locks_after_a_fork():
    crossed_shared_locks("fork")


@case(
    "deadlock",
    "2 processes wait for each other",
    r"holds (.+?) +and waits for (?!\1 \()(.+?) \(.*\n.* holds \2 +and waits for \1 \(",
)
def crossed_shared_locks_after_a_spawn():
    crossed_shared_locks("spawn")


@case("blocked", r"MainThread waits for process \d+", r"process \d+ holds guard and waits for a sleep to end")
def shared_lock_held_elsewhere():
    guard, taken = context().Lock(), context().Event()

    def hold():
        with guard:
            taken.set(), park()

    context().Process(target=hold).start()
    taken.wait()
    guard.acquire()


@case("abandoned", "waits for guard, which no live process holds")
def shared_lock_died_with_its_holder():
    guard = context().Lock()
    os.waitpid(forked(guard.acquire), 0)
    start(park)
    guard.acquire()


@case("", "MainThread waits for go")
def shared_lock_as_a_signal():
    go = context().Lock()
    go.acquire()
    context().Process(target=lambda: (park(), go.release())).start()
    go.acquire()


@case("deadlock", "2 processes", "QueueFeederThread .* full pipe", "Empty the queue")
def join_before_drain():
    results = context().Queue()
    child = context().Process(target=results.put, args=[bytes(500_000)])
    child.start(), child.join()


@case("abandoned", "an item from results", r"Its child, process \d+, was killed by SIGKILL")
def producer_killed():
    results = context().Queue()
    context().Process(target=signal.raise_signal, args=[signal.SIGKILL]).start()
    results.get()


@case("", "2 threads wait for an item from results", r"process \d+ waits for a sleep to end")
def slow_producer():
    results = context().Queue()

    def consume():
        results.get()

    context().Process(target=park).start()
    start(consume), consume()


@case("deadlock", "2 processes wait for each other", "an item from")
def consumers_are_never_told_to_stop():
    jobs = context().Queue()
    consumers = [context().Process(target=lambda: jobs.get()) for _ in range(2)]
    for each in consumers:
        each.start()
    consumers[0].join()


def job(number):
    if number == 2:
        signal.raise_signal(signal.SIGKILL)
    if number == 600:
        park()


@case("abandoned", "the job is lost", "A worker died")
def pool_worker_killed():
    start(park)
    context().Pool(2).map(job, range(6), chunksize=1)


@case("abandoned", "the job is lost")
def pool_worker_killed_under_a_fork_server():
    list(context("forkserver").Pool(2).imap(job, range(6)))


@case("abandoned", r"process \d+ .* waits for its next job, whose lock no live process holds")
def pool_lock_died_with_worker():
    pool = context().Pool(1)
    while not pool._inqueue._rlock._semlock._is_zero():
        time.sleep(0.01)
    pool._pool[0].kill()
    pool.apply(job, [1])


@case(
    "",
    r"a result from a pool, in process \d+",
    r"process \d+ waits for a sleep to end",
    "3 idle or library threads",
)
def slow_pool():
    context().Pool(3).map(job, [1, 600])


@case("", r"a future of a process pool, in process \d+", r"process \d+ waits for a sleep to end")
def slow_executor():
    from concurrent.futures import ProcessPoolExecutor

    ProcessPoolExecutor(2, context("forkserver")).submit(job, 600).result()


@case("abandoned", "a job of a closing pool, and the job is lost")
def pool_joined_with_a_lost_job():
    pool = context().Pool(2)
    pool.map_async(job, range(3)), pool.close(), pool.join()


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(first)


@case("abandoned", "the pool's thread that takes in results is gone", "can't unpickle")
def pool_result_cannot_be_unpickled():
    threading.excepthook = id
    context().Pool(1).apply(Awkward, [1, 2])


class Slow:
    def __reduce__(self):
        return time.sleep, (600,)


@case("", "MainThread waits for a result from a pool", "waits for a sleep to end")
def pool_unpickles_a_job():
    context().Pool(2).apply(id, [Slow()])


@case("", "MainThread waits for a result from a pool", "2 processes wait for work")
def pool_unpickles_a_result():
    context().Pool(2).apply(Slow)


@case("", r"a job of a closing process pool, in process \d+", r"process \d+ waits for a sleep to end")
def executor_shut_down():
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(2, context()) as executor:
        executor.submit(job, 600)


@case("deadlock", r"head -c .* a full pipe", "Task-1 waits for a future of a process pool")
def executor_under_asyncio():
    import asyncio
    from concurrent.futures import ProcessPoolExecutor

    async def main():
        await asyncio.get_running_loop().run_in_executor(
            ProcessPoolExecutor(1, context()), wait_with_full_pipe
        )

    asyncio.run(main())


@case("", "Task-1 waits for 2 gathered futures of a process pool", r"process \d+ waits for a sleep to end")
def gathered_jobs_of_a_process_pool():
    import asyncio
    from concurrent.futures import ProcessPoolExecutor

    async def main():
        loop, pool = asyncio.get_running_loop(), ProcessPoolExecutor(1, context())
        await asyncio.gather(*(loop.run_in_executor(pool, job, 600) for _ in range(2)))

    asyncio.run(main())


@case("deadlock", "2 threads wait for each other")
def executor_shut_down_beside_a_callback():
    from concurrent.futures import ProcessPoolExecutor

    guard, (ear, mouth) = threading.Lock(), os.pipe()
    with guard, ProcessPoolExecutor(1, context()) as executor:
        executor.submit(os.read, ear, 1).add_done_callback(lambda _: guard.acquire())
        os.write(mouth, b".")
        executor.submit(job, 600)


def watched(kill):
    """A child waits for a lock that we hold, while we wait for its answer. A timer will kill it."""
    guard, (ours, theirs) = context().Lock(), context().Pipe()
    with guard:
        (child := context().Process(target=guard.acquire)).start()
        theirs.close()
        threading.Timer(600, kill, [child]).start()
        ours.recv()


KILLED = r"MainThread holds guard and waits for data from a socket pair whose other end is in process \d+"


@case("blocked", KILLED)
def child_killed_by_a_timer():
    watched(lambda child: child.kill())


@case("blocked", KILLED)
def child_killed_by_its_pid():
    watched(lambda child: os.kill(child.pid, signal.SIGKILL))


@case("blocked", KILLED)
def child_killed_with_all_the_others():
    import multiprocessing

    watched(lambda _: [each.terminate() for each in multiprocessing.active_children()])


@case("deadlock", "2 processes wait for each other")
def child_only_looked_at_by_a_timer():
    watched(lambda child: os.kill(child.pid, 0))


def taken_by_a_dead_child():
    baton = context().Lock()
    os.waitpid(forked(baton.acquire), 0)
    return baton


@case("", r"unless thread Thread-\d ends the wait")
def shared_lock_released_by_a_timer():
    threading.Timer(600, (baton := taken_by_a_dead_child()).release).start()
    baton.acquire()


@case("blocked", "which no live process holds")
def shared_lock_wanted_for_a_while():
    baton = taken_by_a_dead_child()
    baton.acquire(timeout=600)


@case("blocked", "a manager's lock, on behalf of a client", "stays locked if that client dies")
def managers_lock_died_with_its_holder():
    shared = context().Manager().Lock()
    shared.acquire(), shared.acquire()


# Forks.


def fork_beside(holder, child):
    taken = threading.Event()
    start(holder, taken)
    taken.wait()
    os.waitpid(forked(child), 0)


def hold_at_fork(registry):
    def hold(taken):
        with registry:
            taken.set(), park()

    fork_beside(hold, lambda: registry.acquire())


@case("abandoned", "waits for registry, whose holder doesn't exist in the forked process", "spawn")
def lock_held_at_fork():
    hold_at_fork(threading.Lock())


@case("abandoned", "whose holder doesn't exist in the forked process")
def rlock_held_at_fork():
    hold_at_fork(threading.RLock())


@case("abandoned", "waits for the lock of log, whose holder doesn't exist")
def stream_held_at_fork():
    import select

    ear, mouth = os.pipe()
    log = open(mouth, "w")
    start(log.write, "x" * 10**6)
    select.select([ear], [], [])
    os.waitpid(forked(lambda: print("x", file=log, flush=True)), 0)


@case("", r"process \d+ waits for a sleep to end")
def lock_free_at_fork():
    registry = threading.Lock()
    os.waitpid(forked(lambda: (registry.acquire(), park())), 0)


@case("abandoned", "waits for a future", "such as an executor's, is not done there")
def executor_inherited_at_fork():
    from concurrent.futures import ThreadPoolExecutor

    (executor := ThreadPoolExecutor(1)).submit(int).result()
    with executor._idle_semaphore:  # A fork while the worker is releasing this would hang on its lock.
        pass
    os.waitpid(forked(lambda: executor.submit(int).result()), 0)


@case("abandoned", "waits for a lock or a condition in C code", r"Process \d+ is in .*rwlock_wrlock")
def lock_in_c_held_at_fork():
    import ctypes

    libc, rwlock = ctypes.CDLL(None), ctypes.create_string_buffer(64)
    libc.pthread_rwlock_rdlock(rwlock)
    os.waitpid(forked(libc.pthread_rwlock_wrlock, rwlock), 0)


# C code and the GIL.


def mutexes():
    import ctypes

    buffers = [ctypes.create_string_buffer(64) for _ in range(2)]
    return ctypes.CDLL(None).pthread_mutex_lock, *buffers


@case("deadlock", r"loader +holds the C mutex at \w+ +and waits for the C mutex")
def crossed_mutexes():
    (take, a, b), meeting = mutexes(), threading.Barrier(2)
    start(lambda: (take(b), meeting.wait(), take(a)), name="loader")
    take(a), meeting.wait(), take(b)


@case(
    "blocked", "MainThread waits for thread loader", r"loader holds the C mutex at \w+ and waits for a sleep"
)
def mutex_held_for_long():
    (take, a, _), taken = mutexes(), threading.Event()
    start(lambda: (take(a), taken.set(), park()), name="loader")
    taken.wait(), take(a)


@case("", "MainThread waits for a lock or a condition in C code")
def condition_in_c():
    import ctypes

    start(park)
    ctypes.CDLL(None).sem_wait(ctypes.create_string_buffer(32))


@case(
    "",
    r"matcher holds the GIL and is running re\.Pattern\.search",
    "MainThread waits for the GIL, held by matcher",
)
def gil_kept_by_a_regex():
    import re

    start(lambda: re.search(r"(\w+\s?)+;", "word " * 30), name="matcher")
    while True:
        time.sleep(0.01)


@case("deadlock", "loader .* waits for the GIL", "MainThread .* waits for the C mutex")
def gil_and_a_mutex():
    import ctypes

    (take, a, _), taken = mutexes(), threading.Event()

    def load():
        take(a), taken.set()
        while True:
            time.sleep(0.01)

    start(load, name="loader")
    taken.wait(), ctypes.PyDLL(None).pthread_mutex_lock(a)


# Queues, events and futures that nothing is left to complete.


@case("abandoned", "2 threads wait, and nothing is left", "the work in jobs to be done", "an item from jobs")
def task_done_forgotten():
    import queue

    jobs = queue.Queue()
    jobs.put(1)
    start(lambda: [jobs.get(), jobs.get()])
    jobs.join()


@case("", "MainThread waits for done to be set")
def event_that_a_timer_sets():
    done = threading.Event()
    threading.Timer(600, done.set).start()
    done.wait()


@case("", "MainThread waits for stop to be set")
def event_that_a_signal_sets():
    stop = threading.Event()
    signal.signal(signal.SIGHUP, lambda *_: stop.set())
    stop.wait()


@case("abandoned", "the work in events to be done", r"task consumer died of ZeroDivisionError\(")
def consumer_task_died():
    import asyncio

    async def consume(events):
        return 1 / await events.get()

    async def main():
        events = asyncio.Queue()
        consumer = asyncio.create_task(consume(events), name="consumer")
        events.put_nowait(0)
        await events.join()

    asyncio.run(main())


@case("", r"I/O events: a connection at 127\.0\.0\.1:\d+")
def server_runs_for_ever():
    import asyncio

    async def main():
        await asyncio.start_server(print, "127.0.0.1", 0)
        await asyncio.Future()

    asyncio.run(main())


@case(
    "",
    r"Task worker has been cancelled and has not ended, and waits for a sleep to end",
    r"raise it again",
    r"Who awaits whom:\n  Task Task-1 waits for 4 gathered.*\n    3 tasks wait.*\n    Task worker",
)
def cancellation_swallowed():
    import asyncio

    async def nothing():
        yield

    async def work():
        async for _ in nothing():
            pass
        while True:
            try:
                await asyncio.sleep(600)
            except asyncio.CancelledError:
                pass

    async def main():
        worker = asyncio.create_task(work(), name="worker")
        await asyncio.sleep(0)
        worker.cancel()
        await asyncio.gather(worker, *(asyncio.sleep(600) for _ in range(3)))

    asyncio.run(main())


@case(
    "abandoned",
    "Unseen error: a job in a thread pool died of ZeroDivisionError",
    r"^(?![\s\S]*died of ValueError)",
)
def consumer_job_died():
    import queue
    from concurrent.futures import ThreadPoolExecutor

    items, executor = queue.Queue(), ThreadPoolExecutor()
    jobs = [executor.submit(int, "seen"), executor.submit(lambda: 1 / items.get())]
    with contextlib.suppress(ValueError):
        jobs[0].result()
    items.put(0), items.join()


@case("", "has been cancelled and has not ended, and waits for a sleep to end.*\n(?! +Code that)")
def cancelled_task_cleans_up():
    import asyncio

    async def main():
        try:
            asyncio.current_task().cancel()
            await asyncio.sleep(600)
        finally:
            await asyncio.sleep(600)

    asyncio.run(main())


@case(
    "", "Task-1 .* waits for a group of 1 task to end after another's KeyError", r"^(?![\s\S]*raise it again)"
)
def group_outlives_an_error():
    import asyncio

    async def stubborn():
        try:
            await asyncio.sleep(600)
        finally:
            await asyncio.sleep(600)

    async def fail():
        raise KeyError

    async def main():
        async with asyncio.TaskGroup() as group:
            group.create_task(stubborn()), group.create_task(fail())

    asyncio.run(main())


@case("", "Task-1 waits for a server to be closed, and all its connections too")
def server_never_closed():
    import asyncio

    async def main():
        server = await asyncio.start_server(print, "127.0.0.1", 0)
        await server.wait_closed()

    asyncio.run(main())


@case("", "Task-1 has been cancelled and has not ended, and waits for task", r"^(?![\s\S]*raise it again)")
def cancelled_task_waits_for_its_child():
    import asyncio

    async def slow_to_stop():
        try:
            await asyncio.sleep(600)
        finally:
            await asyncio.sleep(600)

    async def stop(child):
        child.cancel()
        try:
            await child
        except asyncio.CancelledError:
            pass

    async def main():
        child = asyncio.create_task(slow_to_stop())
        try:
            asyncio.current_task().cancel()
            await asyncio.sleep(600)
        finally:
            await stop(child)

    asyncio.run(main())


@case("", "Task Task-1 is running, and has not yielded to the event loop")
def task_never_yields():
    import asyncio

    async def main():
        while True:
            pass

    asyncio.run(main())


# The summary.


@case("", "2 threads wait for a sleep to end", "^(?![\\s\\S]*library thread)")
def jobs_in_c_are_not_idle():
    from concurrent.futures import ThreadPoolExecutor

    list(ThreadPoolExecutor(2).map(time.sleep, [600, 600]))


@case("", "idle or library stacks: MainThread, Trio thread")
def idle_thread_of_trios():
    import trio

    async def main():
        trio._core._thread_cache.IDLE_TIMEOUT = 600
        await trio.to_thread.run_sync(int)
        await trio.sleep(600)

    trio.run(main)


@case("", "3 idle or library stacks")
def idle_thread_of_gevents():
    import gevent.threadpool

    pool = gevent.threadpool.ThreadPool(1, idle_task_timeout=600)
    pool.apply(int), gevent.sleep(600)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        import frametools

        monitor = frametools.monitor(0.2, file=open(sys.argv[2], "w"), format="json")
    print("ready", flush=True)
    globals()[sys.argv[1]]()
