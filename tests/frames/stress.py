"""Reads the frames of busy threads, and exits non-zero on a wrong object or a leak.

Usage: stress.py READER DISTURBANCE SECONDS
"""

import collections
import ctypes
import gc
import os
import signal
import sys
import threading
import time
import traceback

import frametools
from frametools.native.layouts.memory import LAYOUT, word_at
from frametools.native.slots.frame_objects import current_frames

counts = collections.Counter()
stop = threading.Event()
generators = [None]


class Value:
    """Knows the name of the one variable that may hold it."""

    def __init__(self, name):
        self.name = name

    def __enter__(self):
        return None

    def __exit__(self, *error):
        return False


class Slow(Value):
    """Lets other threads run while it is being freed, when its frame is half torn down."""

    def __del__(self):
        time.sleep(0)


def rebind():
    for _ in range(20):
        v_a, v_b = Value("v_a"), Value("v_b")
        del v_a
        v_c = Slow("v_c") if _ == 7 else Value("v_c")
        v_b = Value("v_b")
        keep = lambda: v_b
        [v_c for v_c in [Value("v_c"), Value("v_c")]]


def recurse(v_argument, depth):
    v_own = Value("v_own")
    return recurse(Value("v_argument"), depth - 1) if depth else None


def stream():
    v_first, v_second, v_third = Value("v_first"), Slow("v_second"), Value("v_third")
    yield
    with Value("manager"):
        for v_item in [Value("v_item"), Value("v_item"), Value("v_item")]:
            yield


def close_generators():
    for steps in range(4):
        generator = stream()
        generators[0] = generator, generator.gi_frame
        for _ in range(steps):
            next(generator)
        generator.close()


def lingering():
    try:
        yield
    finally:
        time.sleep(0)
        [Value("junk") for _ in range(5)]


def unwind():
    """An exception frees the inner iterator, then pauses while it frees the outer one."""
    with Slow("manager"):
        for _ in lingering():
            for v_item in [Value("v_item"), Value("v_item"), Value("v_item")]:
                time.sleep(0)
                int("x")


def fail():
    try:
        unwind()
    except ValueError:
        pass


def work(*jobs):
    while not stop.is_set():
        for job in jobs:
            job()


def check(variables):
    for name, value in variables.items():
        if name.startswith("v_"):
            assert type(value) in (Value, Slow) and vars(value).get("name") == name, f"wrong object in {name}"
            counts["values"] += 1


def check_snapshot(taken):
    check(taken.locals)
    if taken.code is unwind.__code__ or taken.code is stream.__code__:
        for context in taken.contexts:
            assert context.manager is None or context.manager.name == "manager", "wrong object as a manager"
        for loop in taken.loops:
            assert loop.total in (None, 3), "wrong object as an iterator"
            counts["loops"] += loop.total == 3
        for entry in taken.stack:
            assert type(entry) is not Value or entry.name != "junk", "wrong object on the stack"


def read_naively(target):
    """Reads each word, then casts it."""
    if hasattr(target, "f_code"):
        for slot, name in enumerate(target.f_code.co_varnames):
            word = word_at(word_at(id(target) + LAYOUT.f_frame) + LAYOUT.slots + 8 * slot) & ~1
            if word and name not in target.f_code.co_cellvars:
                check({name: ctypes.cast(word, ctypes.py_object).value})


def read_variables(target):
    check(frametools.get_locals(target))
    check(frametools.get_framelocals_mapping(target))
    for name in ("v_b", "v_first", "v_own"):
        if (value := frametools.get_local(target, name, None)) is not None:
            check({name: value})


def read_snapshots(target):
    for taken in frametools.walk(target):
        check_snapshot(taken)
    check_snapshot(frametools.snapshot(target))


def read_once(read, workers):
    tops = current_frames()
    targets = [tops[worker.ident] for worker in workers if worker.ident in tops]
    for target in [*targets, *(generators[0] or ()), *targets]:
        try:
            read(target)
        except frametools.FrameBusyError:
            counts["busy"] += 1
    if read is read_snapshots:
        del tops, targets
        for worker in workers:
            for taken in frametools.walk(worker):
                check_snapshot(taken)


def let_others_run(*_):
    counts["disturbances"] += 1
    if counts["disturbances"] % 50 == 0:
        time.sleep(0)


def with_signals(read):
    busy = threading.Lock()

    def handler(number, frame):
        if busy.acquire(blocking=False):
            counts["disturbances"] += 1
            time.sleep(0)
            read(frame)
            busy.release()

    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    return lambda: signal.setitimer(signal.ITIMER_REAL, 0)


def with_finalizers(read):
    class Garbage:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            let_others_run()
            if not stop.is_set():
                Garbage()

    Garbage()
    gc.set_threshold(1, 10**6, 10**6)
    collector = threading.Thread(target=work, args=[lambda: stop.wait(0.02), lambda: gc.collect(0)])
    collector.start()  # a free-threaded build takes little notice of the threshold
    return lambda: (stop.set(), collector.join())


def with_opcodes(read):
    def trace(frame, event, arg):
        frame.f_trace_opcodes = True
        let_others_run()
        return trace

    sys._getframe().f_trace_opcodes = True  # 3.12 looks at this when tracing starts
    sys.settrace(trace)
    return lambda: sys.settrace(None)


def with_branches(read):
    events = sys.monitoring.events
    sys.monitoring.use_tool_id(3, "stress")
    for event in (events.BRANCH, events.EXCEPTION_HANDLED, events.RERAISE):
        sys.monitoring.register_callback(3, event, let_others_run)
    sys.monitoring.set_events(3, events.BRANCH | events.EXCEPTION_HANDLED | events.RERAISE)
    return lambda: sys.monitoring.set_events(3, 0)


READERS = {"naive": read_naively, "variables": read_variables, "snapshots": read_snapshots}
DISTURBANCES = {
    "none": lambda read: lambda: None,
    "signals": with_signals,
    "finalizers": with_finalizers,
    "opcodes": with_opcodes,
    "branches": with_branches,
}


def run(read, disturbance, seconds):
    jobs = [(rebind, fail), (lambda: recurse(Value("v_argument"), 5), fail), (close_generators,)]
    workers = [threading.Thread(target=work, args=each) for each in jobs]
    frametools.walk()  # import before the clock starts
    sys.setswitchinterval(1e-6)
    for worker in workers:
        worker.start()
    restore = DISTURBANCES[disturbance](read)
    start = time.monotonic()
    enough = False
    while time.monotonic() - start < (seconds if enough else 60 + seconds):  # a loaded machine needs longer
        read_once(read, workers)
        enough = counts["values"] >= 20 and (counts["disturbances"] or disturbance == "none")
    restore()
    stop.set()
    for worker in workers:
        worker.join()
    assert enough, counts


def main(reader, disturbance, seconds):
    try:
        run(READERS[reader], disturbance, float(seconds))
        generators[0] = None
        gc.collect()
        leaked = sum(isinstance(each, Value) for each in gc.get_objects())
        assert not leaked, f"{leaked} values leaked"
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    print(dict(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
