"""Each loop's progress against a count that the program keeps, from inside and from outside."""

import asyncio
import contextlib
import io
import json
import os
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from frametools import dump, snapshot
from frametools.report import inside
from frametools.report.history import History
from frametools.report.model import FrameRecord, LoopRecord, Report, Stack
from frametools.report.wording import pace, progress
from tests.targets import both_reports, frame_of, is_asleep, stacks_of, until

SETUP = """
import array, bz2, csv, gzip, itertools, lzma, os, random
from concurrent.futures import ThreadPoolExecutor, as_completed
from multiprocessing.pool import ThreadPool
import numpy as np, pandas as pd
os.chdir(sys.path[0])
noise = random.Random(0)
text = "".join(f"{n:07},{noise.getrandbits(160):040x}\\n" for n in range(40_000))  # 49 bytes a line
open("big.csv", "w").write(text)
open("small.csv", "w").write(text[: 49 * 100])
open("windows.csv", "w", newline="\\r\\n").write(text)
gzip.open("big.gz", "wt", compresslevel=1).write(text)
table = pd.DataFrame({"key": np.arange(100) % 50, "name": [f"n{n}" for n in range(100)]})
items, pool, threads = list(range(100)), ThreadPoolExecutor(1), ThreadPool(1)
futures = [pool.submit(int) for _ in items]
def generated(source):
    for item in source:
        yield item
def delegating(source):
    yield from source
def in_turn(first, second):
    for item in first:
        yield item
    for item in second:
        yield item
def delegating_twice(first, second):
    yield from first
    yield from second
def endless(source):
    while True:
        yield from source
def again(source):
    while True:
        for item in source:
            yield item
def with_a_rest(source):
    for item in source:
        yield item
    yield None
def finished(results):
    while results._length is None:
        time.sleep(0.01)
    return results
"""
# Each is stopped in its 30th pass. These are the (position, total) that the program's own count gives.
ITEMS = {
    "np.arange(100)": (30, 100),
    "np.zeros((100, 3))": (30, 100),
    "array.array('d', items)": (30, 100),
    "map(str, items)": (30, 100),
    "map(pow, range(100), range(200))": (30, 100),
    "filter(lambda n: n % 2, items)": (60, 100),
    "itertools.islice(items, 40)": (30, 40),
    "itertools.islice(items, 10, None, 2)": (30, 45),
    "itertools.islice(itertools.count(), 80)": (30, 80),
    "itertools.chain(items[:20], 'abc' * 10, range(50))": (30, 100),
    "itertools.chain.from_iterable([items[:20], items])": (30, 120),
    "enumerate(map(str, items), 1)": (30, 100),
    "generated(items)": (30, 100),
    "delegating(items)": (30, 100),
    "in_turn(items, items)": (30, None),
    "in_turn(items[:10], items)": (20, 100),
    "enumerate(in_turn(items, items))": (30, None),
    "delegating_twice(items, items)": (30, None),
    "delegating_twice(items[:10], items)": (20, 100),
    "delegating(in_turn(items, items))": (30, None),
    "endless(items)": (30, None),
    "again(items)": (30, None),
    "with_a_rest(items)": (30, 100),
    "(item for _ in iter(int, 1) for item in items)": (30, None),
    "(n for n in range(100))": (30, 100),
    "table.key": (30, 100),
    "table.name.astype('string[python]')": (30, 100),
    "enumerate(table.name.astype('string[pyarrow]'))": (30, 100),
    "table.key.items()": (30, 100),
    "table.iterrows()": (30, 100),
    "table.itertuples()": (30, 100),
    "table.groupby('key')": (30, 50),
    "table.groupby('name')": (30, 100),
    "table.index": (30, 100),
    "pd.Series(pd.date_range('2020', periods=25_000, freq='s'))": (30, 25_000),
    "table.assign(day=pd.Timestamp('2020'), span=pd.Timedelta(1)).itertuples()": (30, 100),
    "(item for batch in [items] for item in batch)": (30, 100),
    "enumerate(pool.map(str, items))": (30, 100),
    "finished(threads.imap(str, items))": (30, 100),
    "pd.read_csv('small.csv', chunksize=2, header=None)": (60, None),
    "as_completed(futures)": (30, 100),
    **({"itertools.batched(items, 3)": (30, 34)} if sys.version_info >= (3, 12) else {}),
}
# These are stopped in their 20,000th pass, half way. The second number is how far a reader may be ahead.
BYTES = {
    "open('big.csv')": ("big.csv", 0),
    "open('big.csv', 'rb')": ("big.csv", 0),
    "open('windows.csv')": ("windows.csv", 50),
    "enumerate(open('big.csv'))": ("big.csv", 0),
    "csv.reader(open('big.csv', newline=''))": ("big.csv", 0),
    "csv.DictReader(open('big.csv'), ['a', 'b'])": ("big.csv", 0),
    "generated(csv.reader(open('big.csv')))": ("big.csv", 0),
    "map(str.split, open('big.csv'))": ("big.csv", 0),
    "gzip.open('big.gz', 'rt')": ("big.gz", 2**18),
}
CHUNKS = "pd.read_csv('big.csv', chunksize=1000, header=None)"
JOB = """
def job(stop):
    count = 0
    for _ in {}:
        count += 1
        if count == stop:
            threading.Event().wait()
start(job, {}, name={!r})
"""


@pytest.fixture(scope="module")
def parked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("progress")
    stops = {**dict.fromkeys(ITEMS, 30), **dict.fromkeys(BYTES, 20_000), CHUNKS: 20}
    source = SETUP + "".join(JOB.format(each, stop, each) for each, stop in stops.items())
    inside, outside, _ = both_reports(folder, source + "ready()", text=False)
    return folder, stacks_of(inside), stacks_of(outside)


def loop_in(parked, iterable):
    inside, outside = (frame_of(stacks[iterable], "job")["loops"] for stacks in parked[1:])
    assert inside == outside
    return outside[0]


@pytest.mark.slow
@pytest.mark.parametrize("iterable", ITEMS)
def test_items(parked, iterable):
    loop = loop_in(parked, iterable)
    assert (loop["position"], loop["total"], loop["unit"]) == (*ITEMS[iterable], "items")


@pytest.mark.slow
@pytest.mark.parametrize("iterable", [*BYTES, CHUNKS])
def test_bytes(parked, iterable):
    loop, (name, ahead) = loop_in(parked, iterable), BYTES.get(iterable, ("big.csv", 2**18))
    size = (parked[0] / name).stat().st_size
    assert (loop["total"], loop["unit"]) == (size, "bytes")
    assert abs(loop["position"] - size / 2) <= ahead and loop["position"] + loop["remaining"] == size


def test_reading_advances_nothing(tmp_path):
    path, seen = tmp_path / "lines", []
    path.write_text("".join(f"{n}\n" for n in range(4000)))
    with open(path) as file:
        for line in filter(None, map(int, (each for each in file))):
            seen.append(line)
            if line % 1000 == 1:
                before = file.buffer.raw.tell()
                dump(out := io.StringIO(), "json")
                assert file.buffer.raw.tell() == before and snapshot().loops[0].position is None
                (loop,) = frame_of(json.loads(out.getvalue())["stacks"][0], "advances_nothing")["loops"]
                assert loop["position"] == sum(len(f"{n}\n") for n in range(line + 1))
    assert seen == list(range(1, 4000))


def readings(*moments):
    """The loops of the last of some reports, each made at a time, with the positions of nested loops."""
    history = History()
    for clock, *positions in moments:
        loops = [LoopRecord(n, 1000, 1000 - n, depth) for depth, n in enumerate(positions)]
        frame = FrameRecord("f", None, False, True, {}, 0, [], loops, 0)
        history.compare(Report("dump", [Stack("thread", "t", 1, [frame])], clock=clock))
    return [pace(loop) for loop in loops]


def test_rate_and_time_left():
    assert readings((0, 100)) == [""]
    assert readings((0, 100), (10, 300)) == ["20/s, 35 s left"]
    assert readings((0, 1), (100, 2), (150, 2)) == ["0.00667/s, 1 d 17 h left"]


def test_no_progress():
    assert readings((0, 5), (20, 5), (40, 5)) == ["no progress for 40 s"]
    assert readings((0, 1), (1, 5), (41, 5)) == ["no progress for 40 s"]


def test_a_loop_that_has_started_again_has_no_rate():
    assert readings((0, 500), (1, 100)) == [""]
    assert readings((0, 1, 10), (1, 2, 900)) == ["1/s, 16 min 39 s left", ""]


def test_a_loop_that_starts_again_is_not_stalled_when_seen_twice_at_one_item():
    assert readings((0, 2), (1, 1), (2, 1)) == [""]


def test_a_pass_that_has_begun_is_not_done():
    assert readings((0, 999), (100, 1000)) == ["0.01/s, 100 s left"]
    assert readings((0, 999), (100, 1000), (120, 1000)) == ["0.00833/s, 100 s left"]
    assert [LoopRecord(n, 4, 4 - n, None).fraction for n in (0, 1, 4)] == [0, 0, 0.75]


def test_an_inner_loops_progress_is_the_outer_ones_too():
    assert readings((0, 1000, 10), (10, 1000, 20), (20, 1000, 30)) == ["", "1/s, 16 min 11 s left"]
    assert readings((0, 1000, 10), (10, 1000, 20), (50, 1000, 20)) == ["no progress for 40 s"] * 2


class Watched:
    """Runs a function in a thread, which calls `step()` to wait until it is let go on."""

    def __init__(self, function):
        # A report shows nothing of a private field, so the thread's variables don't change with the history.
        self._history, self.arrived, self.go = History(), queue.SimpleQueue(), queue.SimpleQueue()
        self._others = set(threading.enumerate())
        self.thread = threading.Thread(target=self.run, args=[function], daemon=True)

    def run(self, function):
        with contextlib.suppress(EOFError):
            function(self.step)

    def step(self):
        self.arrived.put(None)
        if self.go.get():
            raise EOFError

    def __enter__(self):
        self.thread.start()
        self.arrived.get()
        return self

    def __exit__(self, *exception):
        self.go.put(True)
        self.thread.join()

    def look(self, steps=0):
        for _ in range(steps):
            self.go.put(False)
            self.arrived.get()
        until(self.is_asleep)
        report = self._history.compare(inside.collect(True))
        (stack,) = [each for each in report.stacks if each.id == self.thread.ident]
        return [loop for frame in stack.frames for loop in frame.loops]

    def is_asleep(self):
        ours = {str(each.native_id) for each in {*threading.enumerate()} - self._others}
        return is_asleep("self", but=set(os.listdir("/proc/self/task")) - ours)


def test_the_last_epoch():
    def train(step):
        for epoch in range(2):
            for _ in range(100):
                if epoch:
                    step()

    with Watched(train) as watched:
        watched.look()
        outer, inner = watched.look(50)
    assert (outer.position, outer.fraction, outer.seconds_stalled) == (2, 0.75, None)
    assert outer.seconds_left == pytest.approx(inner.seconds_left, rel=0.05)


def test_an_inner_loop_is_not_the_whole_pass_if_a_call_follows():
    def train(step):
        for _ in range(2):
            for _ in range(100):
                step()
            step()

    with Watched(train) as watched:
        watched.look()
        outer, _ = watched.look(50)
    assert (outer.fraction, outer.seconds_left, outer.seconds_stalled) == (0, None, None)


def test_a_sleeping_task_stalls_while_its_event_loop_runs():
    async def poll():
        while True:
            for _ in range(2):
                await asyncio.sleep(600)

    async def main():
        task, history = asyncio.create_task(poll()), History()
        for _ in range(2):
            await asyncio.sleep(0)
            report = history.compare(inside.collect(True))
        task.cancel()
        return next(each for each in report.frames() if each.function.endswith("poll")).loops[0]

    assert asyncio.run(main()).seconds_stalled


def rows():
    for _ in "ab":
        yield from range(50)


def in_a_call(step):
    def epoch():
        for _ in range(100):
            step()

    for _ in range(1):
        epoch()


def in_a_while_loop(step):
    for _ in range(2):
        count = 0
        while count < 100:
            count += 1
            step()


def behind_a_source(step):
    for _row in rows():
        step()


def in_a_thread(step):
    def epoch():
        for _ in range(100):
            step()

    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            pool.submit(epoch).result()


def poller(step):
    while True:
        for host in ("cache", "db"):
            if host == "db":
                step()


def poller_of_calls(step):
    def poll():
        for _ in range(1):
            step()

    for _ in iter(int, 1):
        poll()


@pytest.mark.parametrize(
    "function", [in_a_call, in_a_thread, in_a_while_loop, behind_a_source, poller, poller_of_calls]
)
def test_a_loop_that_stays_at_one_item_has_stalled_only_once_it_stops(function):
    with Watched(function) as watched:
        loops = [loop for _ in range(3) for loop in watched.look(1)]
        assert {loop.seconds_stalled for loop in loops} == {None}
        assert all(loop.fraction is None or loop.fraction < 1 for loop in loops)
        until(lambda: all(loop.seconds_stalled for loop in watched.look() if loop.position))


def test_a_loop_whose_pass_only_retries_has_stalled():
    def retry(step):
        for _ in range(2):
            while True:
                step()

    with Watched(retry) as watched:
        watched.look()
        assert watched.look(1)[0].seconds_stalled


def test_bytes_in_words():
    loop = LoopRecord(1_500_000, 2 * 10**9, None, None, "bytes", 2500.0, 7300.0)
    assert (progress(loop), pace(loop)) == ("1.5 MB of 2.0 GB", "2.5 kB/s, 2 h 1 min left")
