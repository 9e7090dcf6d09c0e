"""Random families of processes, with pipes, sockets, file locks and shared locks, whose true waits are known.

FRAMETOOLS_SOAK=1 makes it 2,000 programs.
"""

import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.targets import dumped, is_asleep, running, until

BATCHES, IN_A_BATCH = 200 if os.environ.get("FRAMETOOLS_SOAK") else 1, 10


def planned(chance, prefix):
    everyone = range(chance.randint(2, 5))

    def some():
        return chance.sample(everyone, chance.choice([1, 1, 2]))

    parents = [chance.randrange(each) if each else None for each in everyone]
    pipes = {
        f"pipe{n}": dict(
            readers=some(), writers=some(), is_full=chance.random() < 0.5, is_socket=chance.random() < 0.3
        )
        for n in range(chance.randint(1, 4))
    }
    locks = {
        f"{prefix}-{n}": (chance.choice(["flock", "lockf", "shared"]), chance.choice(everyone))
        for n in range(chance.randint(0, 4))
    }
    waits = []
    for me in everyone:
        choices = [("sleep", None), *(("exit", child) for child in everyone if parents[child] == me)]
        for name, pipe in pipes.items():
            if pipe["is_full"] and me in pipe["writers"]:
                choices += [("write", name)] * 3
            elif not pipe["is_full"] and me in pipe["readers"]:
                choices += [(kind, name) for kind in ("read", "readline", "select", "timed select")]
        for name, (kind, owner) in locks.items():
            choices += [(kind, name)] * 2 if owner != me else []
            choices += [("timed shared", name)] if kind == "shared" else []
        waits.append(chance.choice(choices))
    idle = [each for each in everyone if chance.random() < 0.2]
    return dict(parents=parents, pipes=pipes, locks=locks, waits=waits, with_idle_thread=idle)


def who_can_end(plan, me):
    """None if the wait ends by itself."""
    kind, subject = plan["waits"][me]
    if kind == "sleep" or kind.startswith("timed"):
        return None
    if subject in plan["pipes"]:
        return set(plan["pipes"][subject]["readers" if kind == "write" else "writers"])
    return {subject if kind == "exit" else plan["locks"][subject][1]}


def truth(plan, refused):
    """The processes that can never go on, and the cycles among them."""
    enders = {me: who_can_end(plan, me) for me, is_refused in enumerate(refused) if not is_refused}
    stuck = {me for me in enders if enders[me]}
    for _ in refused:
        stuck = {me for me in stuck if enders[me] <= stuck}
    # Those who wait for the same thing are in line together, and not in each other's way.
    reach = {
        me: {each for each in enders[me] if plan["waits"][each][1] != plan["waits"][me][1]} for me in stuck
    }
    for _ in stuck:
        reach = {me: near.union(*(reach[each] for each in near)) for me, near in reach.items()}
    return stuck, {frozenset(b for b in reach[a] if a in reach[b]) for a in stuck if a in reach[a]}


def named_in(reports, pids, kind):
    return {
        frozenset(
            map(
                pids.index,
                [*(report["pid"] for _ in each["stacks"]), *(o["pid"] for o in each["other_stacks"])],
            )
        )
        for report in reports
        for each in report["findings"]
        if each["kind"] == kind
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(BATCHES))
def test_every_cycle_is_found_and_none_is_invented(tmp_path, seed):
    command, cycles_seen = [sys.executable, "-W", "ignore", Path(__file__).with_name("families.py")], 0

    def ask(line):
        print(line, file=host.stdin, flush=True)
        return json.loads(host.stdout.readline())

    with running(*command, stdin=subprocess.PIPE, cwd=tmp_path) as host:
        for number in range(IN_A_BATCH):
            plan = planned(random.Random(f"{seed}-{number}"), number)
            pids = ask(json.dumps(plan))
            until(lambda: all(map(is_asleep, pids)))
            stuck, cycles = truth(plan, ask(""))
            reports = [*map(json.loads, dumped(pids[0], "json", children=True).splitlines())]
            assert named_in(reports, pids, "deadlock") == cycles, (
                plan,
                pids,
                [r["findings"] for r in reports],
            )
            assert all(each <= stuck for each in named_in(reports, pids, "abandoned")), plan
            kinds = {each["kind"] for report in reports for each in report["findings"]}
            assert not stuck or kinds & {"deadlock", "abandoned"}, plan
            cycles_seen += len(cycles)
            for pid in reversed(pids):
                os.kill(pid, signal.SIGKILL)
    assert seed or cycles_seen > 2
