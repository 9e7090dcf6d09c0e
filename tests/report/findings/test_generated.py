"""Random programs of threads or tasks, with locks, joins and queues, whose true wait graph is known.

One process runs many of them side by side. FRAMETOOLS_SOAK=1 makes it 2,000 programs of each kind.
"""

import io
import json
import os
import random
import sys

import pytest

import frametools
from frametools.report.findings import graph
from tests.targets import both_reports, report_on, running, script, stacks_of, until

PROCESSES = 100 if os.environ.get("FRAMETOOLS_SOAK") else 2
HOLDS = [
    "with {0}:",
    "with holding({0}):",
    "if {0}.acquire():",
    "with ExitStack() as s{1}, s{1}.enter_context(hold({0})):",
]
TASK_HOLDS = [
    "async with {0}:",
    "async with keeping({0}):",
    "if await {0}.acquire():",
    "async with AsyncExitStack() as s{1}, nullcontext(await s{1}.enter_async_context({0})):",
]
TASK_WAITS = ["await {}", "await asyncio.gather({})", "await asyncio.wait([{}])"]
HEAD = """
import asyncio, queue
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, nullcontext
@contextmanager
def holding(lock):
    with lock:
        yield
@contextmanager
def hold(lock):
    with lock:
        yield nullcontext()
threads, tasks, mains = {}, {}, []
@asynccontextmanager
async def keeping(lock):
    async with lock:
        yield
async def run_mains():
    await asyncio.gather(*(main() for main in mains))
"""


def of_threads(chance, prefix):
    """The source, and whom each thread waits for without a timeout."""
    names = [f"{prefix}_{n}" for n in range(chance.randint(1, 7))]
    owners = {f"lock_{prefix}_{n}": chance.choice(names) for n in range(chance.randint(1, 6))}
    kinds = {lock: chance.choice(["Lock", "RLock"]) for lock in owners}
    lines = [f"{lock} = threading.{kind}()" for lock, kind in kinds.items()]
    lines.append(f"meet_{prefix} = threading.Barrier({len(names) + 1})")
    edges = {}
    for name in names:
        lines.append(f"def run_{name}():")
        held = [lock for lock, owner in owners.items() if owner == name]
        lines += [
            " " * (depth + 1) + chance.choice(HOLDS).format(lock, depth) for depth, lock in enumerate(held)
        ]
        locks = [lock for lock in owners if lock not in held or kinds[lock] == "Lock"]
        others = [other for other in names if other != name]
        choices = [
            ("queue.Queue().get()", None),
            ("queue.SimpleQueue().get()", None),
            ("time.sleep(600)", None),
        ]
        for lock in locks:
            choices += [(f"with {lock}: pass", owners[lock]), (f"{lock}.acquire()", owners[lock])]
        choices += [(f"{lock}.acquire(timeout=600)", None) for lock in locks[:1]]
        choices += [(f"threads[{other!r}].join()", other) for other in others]
        choices += [(f"threads[{other!r}].join(600)", None) for other in others[:1]]
        wait, edges[name] = chance.choice(choices)
        lines += [" " * (len(held) + 1) + line for line in (f"meet_{prefix}.wait()", wait)]
    lines += [f"threads[{name!r}] = start(run_{name}, name={name!r})" for name in names]
    return "\n".join([*lines, f"meet_{prefix}.wait()", ""]), edges


def of_tasks(chance, prefix):
    """The same for tasks."""
    names = [f"{prefix}_{n}" for n in range(chance.randint(1, 7))]
    owners = {f"lock_{prefix}_{n}": chance.choice(names) for n in range(chance.randint(1, 6))}
    lines = [f"{lock} = asyncio.{chance.choice(['Lock', 'Condition', 'Semaphore'])}()" for lock in owners]
    edges = {}
    for name in names:
        lines.append(f"async def run_{name}():")
        held = [lock for lock, owner in owners.items() if owner == name]
        lines += [" " * (n + 1) + chance.choice(TASK_HOLDS).format(lock, n) for n, lock in enumerate(held)]
        others = {other: f"tasks[{other!r}]" for other in names if other != name}
        choices = [("await asyncio.Queue().get()", None), ("await asyncio.sleep(600)", None)]
        for lock, owner in owners.items():
            choices += [(f"async with {lock}: pass", owner), (f"await {lock}.acquire()", owner)]
        choices += [(f"await asyncio.wait_for({chance.choice([*owners])}.acquire(), 600)", None)]
        choices += [(chance.choice(TASK_WAITS).format(task), other) for other, task in others.items()]
        choices += [(f"await asyncio.wait([{task}], timeout=600)", None) for task in [*others.values()][:1]]
        wait, edges[name] = chance.choice(choices)
        # Every task has taken its locks by the loop's second turn.
        lines += [" " * (len(held) + 1) + line for line in ("await asyncio.sleep(0)", wait)]
    lines += ["@mains.append", "async def main():"]
    lines += [f" tasks[{name!r}] = asyncio.create_task(run_{name}(), name={name!r})" for name in names]
    return "\n".join([*lines, " await asyncio.Event().wait()", ""]), edges


def true_cycles(edges):
    for start in edges:
        path = [start]
        while (following := edges[path[-1]]) and following not in path:
            path.append(following)
        if following == start and start == min(path):
            yield sorted(path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.portable) for seed in range(1, PROCESSES))]
)
@pytest.mark.parametrize("generate", [of_threads, of_tasks])
def test_every_cycle_is_found_and_none_is_invented(tmp_path, generate, seed):
    programs = [generate(random.Random(f"{seed}-{n}"), f"p{n}") for n in range(20)]
    expected = sorted(cycle for _, edges in programs for cycle in true_cycles(edges))
    assert len(expected) > 3
    source = HEAD + "".join(source for source, _ in programs) + "start(asyncio.run, run_mains())\nready()"
    for report in both_reports(tmp_path, source, text=False)[:2]:
        names = {stack["id"]: stack["name"] for stack in report["stacks"]}
        deadlocks = [each["stacks"] for each in report["findings"] if each["kind"] == "deadlock"]
        assert sorted(sorted(map(names.get, each)) for each in deadlocks) == expected
        assert "abandoned" not in [each["kind"] for each in report["findings"]]


@pytest.mark.parametrize("seed", range(200))
@pytest.mark.portable
def test_the_graph_against_a_simulation(seed):
    chance, stacks = random.Random(seed), range(7)
    needs = {
        stack: [
            frozenset(chance.sample(stacks, chance.choice([1, 1, 2])))
            for _ in range(chance.choice([0, 1, 1, 1, 2]))
        ]
        for stack in stacks
    }
    free = set()
    for _ in stacks:
        free |= {stack for stack in stacks if all(group & free for group in needs[stack])}
    stuck = graph.stuck(needs)
    assert set(stuck) == set(stacks) - free
    reach = {stack: set().union(*groups) for stack, groups in stuck.items()}
    for _ in stacks:
        reach = {stack: near.union(*(reach[each] for each in near)) for stack, near in reach.items()}
    knots = {frozenset(b for b in reach[a] if a in reach[b]) for a in reach if a in reach[a]}
    assert set(map(frozenset, graph.cycles(stuck))) == knots


@pytest.mark.portable
def test_a_long_chain_needs_no_recursion():
    needs = {n: [frozenset({(n + 1) % 20_000})] for n in range(20_000)}
    assert [len(cycle) for cycle in graph.cycles(graph.stuck(needs))] == [20_000]


BUSY = """
import asyncio, queue
a, b, gate, jobs = threading.Lock(), threading.RLock(), threading.Lock(), queue.Queue(2)
def work(first, second):
    while True:
        with gate, first, second:  # The gate makes the two orders safe.
            time.sleep(0.001)
def produce():  # A worker that did this would wait here, and not for the gate, whenever the consumer is slow.
    while True:
        time.sleep(0.001)
        jobs.put(jobs.qsize())
def consume():
    while True:
        jobs.get()
async def serve(lock):
    while True:
        async with lock:
            await asyncio.sleep(0.001)
async def main():
    lock = asyncio.Lock()
    await asyncio.gather(*(serve(lock) for _ in range(4)))
workers = [start(work, a, b), start(work, b, a), start(work, a, b)]
start(produce), start(produce), start(consume), start(asyncio.run, main())
start(workers[0].join)
import frametools
for _ in range(8):
    frametools.dump(sys.stdout, "json")
time.sleep(600)
"""


@pytest.mark.slow
def test_a_healthy_busy_program_has_no_findings(tmp_path):
    with running(sys.executable, script(tmp_path, BUSY)) as process:
        for line in [process.first_line, *(process.stdout.readline() for _ in range(7))]:
            assert json.loads(line)["findings"] == []
        # A wait is left out if its thread moves while it is read, so most reports on this program show no
        # holder. Only one that does could mistake the wait for a finding, so we go on until there is one.
        has_seen_a_holder = False
        for count in range(1, 200):
            report = report_on(process.pid)
            assert report["findings"] == []
            has_seen_a_holder |= any("held by" in (stack["waiting_for"] or "") for stack in report["stacks"])
            if has_seen_a_holder and count >= 8:
                break
    assert has_seen_a_holder


def test_a_hang_at_exit(tmp_path):
    source = """
        lock = threading.Lock()
        threading.Thread(target=lambda: threading.Event().wait(), name="forgotten").start()
        print("ready", flush=True)
    """
    with running(sys.executable, script(tmp_path, source)) as process:
        until(
            lambda: (
                stacks_of(report_on(process.pid))["MainThread"]["waiting_for"] == "the other threads to end"
            )
        )
        report = until(lambda: (found := report_on(process.pid))["findings"] and found)
    (finding,) = report["findings"]
    assert (finding["kind"], finding["stacks"]) == ("abandoned", [stacks_of(report)["forgotten"]["id"]])
    assert "MainThread waits for the other threads to end" in finding["message"]


def test_a_plain_lock_that_no_thread_is_left_to_release(tmp_path):
    source = (
        "lock = threading.Lock()\nstart(lock.acquire).join()\nprint('ready', flush=True)\nwith lock: pass"
    )
    with running(sys.executable, script(tmp_path, source)) as process:
        (finding,) = until(lambda: report_on(process.pid)["findings"])
    assert finding["kind"] == "abandoned" and "no thread is left" in finding["message"]


def test_a_report_from_a_task_takes_no_short_sleep_for_a_hang():
    import asyncio

    async def hold(lock, seconds):
        async with lock:
            await asyncio.sleep(seconds)

    async def kinds(seconds):
        lock, file = asyncio.Lock(), io.StringIO()
        tasks = [asyncio.create_task(hold(lock, seconds)) for _ in range(3)]
        await asyncio.sleep(0)
        frametools.dump(file, "json")
        return [each["kind"] for each in json.loads(file.getvalue())["findings"]]

    assert (asyncio.run(kinds(0.01)), asyncio.run(kinds(600))) == ([], ["blocked"])


def test_a_wait_for_many_hashes_each_only_a_few_times():
    class Counted(frozenset):
        hashes = 0

        def __hash__(self):
            Counted.hashes += 1
            return super().__hash__()

    groups = [Counted({each}) for each in range(1, 1001)]
    assert graph.stuck({0: groups, 1: groups[:1]}) == {0: groups[:1], 1: groups[:1]}
    assert Counted.hashes < 20 * len(groups)
