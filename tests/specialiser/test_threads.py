"""Signal handlers and other threads get their turn in a loop that only they can end, and crash nothing."""

import signal
import sys
import threading
import time

import pytest

from frametools.guards import watching
from frametools.specialiser import control
from frametools.specialiser.program import LEVEL
from tests.specialiser.checking import general_forms, result_in_child, specialised

RUNNING = True


class Flag:
    def __init__(self):
        self.is_set = False


def spin(flag, items, table, counts, most):
    """It calls nothing, so only its polls let anyone else run. The two counts differ only inside a pass."""
    passes = 0
    try:
        while RUNNING and not flag.is_set and len(items) < 2 and table["go"] and passes != most:
            passes += 1
            counts[0] = passes
    finally:
        counts[1] = passes


STOPPERS = {
    "attribute": lambda flag, items, table: setattr(flag, "is_set", True),
    "length": lambda flag, items, table: items.append(1),
    "value": lambda flag, items, table: table.update(go=0),
    "global": lambda flag, items, table: globals().update(RUNNING=False),  # last, as it voids the code
}


def stop_by_signal(stop, shared, counts):
    def handler(number, frame):
        if counts[0]:
            signal.setitimer(signal.ITIMER_REAL, 0)
            stop(*shared)

    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)


def stop_by_thread(stop, shared, counts):
    def wait_and_stop():
        while not counts[0]:
            time.sleep(0.001)
        stop(*shared)

    threading.Thread(target=wait_and_stop).start()


def ending_of(compiled, seen, arrange, stop):
    shared, counts, ending = (Flag(), [0], {"go": 1}), [0, 0], "returned"
    seen.clear()
    arrange(stop, shared, counts)
    try:
        compiled(*shared, counts, -1)
    except KeyboardInterrupt:
        ending = "interrupted"
    return [ending, counts[1] - counts[0], "compiled" in seen]


def press_ctrl_c(*shared):
    signal.raise_signal(signal.SIGINT)


def endings():
    global RUNNING
    signal.signal(signal.SIGINT, signal.default_int_handler)
    found = []
    for arrange in (stop_by_signal, stop_by_thread):
        RUNNING = True
        with specialised(spin, Flag(), [0], {"go": 1}, [0, 0], 5, level=LEVEL) as (compiled, seen):
            assert general_forms(compiled) == []
            found.append(
                [ending_of(compiled, seen, arrange, stop) for stop in (press_ctrl_c, *STOPPERS.values())]
            )
    return found


@pytest.mark.slow
def test_an_endless_loop_is_ended_from_outside():
    expected = [["interrupted", 0, True]] + [["returned", 0, True]] * len(STOPPERS)
    assert result_in_child(endings) == [expected, expected]


class Node:
    def __init__(self, value):
        self.value = value


def read_and_write(items, table, node, n):
    total = 0
    for i in range(n):
        for each in items:
            total += each.value[0]
        total += items[-1].value[0] + table.get(i % 8, node).value[0] + node.value[0]
        items[0] = table[i % 8] = Node([i])
        node.value = [i]
        for each in table.values():
            total += each.value[0]
    return total


def mutate(items, table, node, done):
    while not done:
        items.extend([Node([1]) for _ in range(20)])
        table.update({key: Node([2]) for key in range(20)})
        node.value = [3]
        node.__dict__ = {"other": 1, "value": [4]}
        items.clear()
        table.clear()
        items.append(last := Node([5]))
        vars(last)  # From now on it is the dict's lock that guards its values.
        for _ in range(20):
            last.value = [6]


def race(calls):
    """Gives the errors that it met. Plain Python meets them too."""
    shared, done, errors = ([Node([0])], {}, Node([0])), [], set()
    sys.setswitchinterval(1e-4)

    def use():
        for _ in range(calls):
            try:
                assert compiled(*shared, 100) >= 0
            except Exception as error:
                errors.add(type(error).__name__)

    with specialised(read_and_write, *shared, 20, unreliable=True, level=LEVEL) as (compiled, _):
        threads = [threading.Thread(target=mutate, args=(*shared, done)), threading.Thread(target=use)]
        for thread in threads:
            thread.start()
        use()
        threads[1].join()
        done.append(True)
        threads[0].join()
    return sorted(errors)


@pytest.mark.slow
def test_threads_that_change_what_is_in_use_crash_nothing():
    assert set(result_in_child(race, 200, PYTHONMALLOC="debug")) <= {"IndexError", "RuntimeError"}


def count_equal(left, right, passes):
    total = 0
    for _ in range(passes):
        total += left == right
    return total


@pytest.mark.parametrize("make", [lambda: tuple(range(5000)), lambda: "".join(["a"] * 50_000)])
def test_long_comparisons_count_towards_the_next_poll(make, monkeypatch):
    polls = []
    monkeypatch.setattr(control, "let_python_run", lambda: polls.append(None))
    monkeypatch.setattr(watching, "POLL_INTERVAL", -1)
    with specialised(count_equal, make(), make(), 3) as (compiled, _):
        assert compiled(make(), make(), 300) == 300
    assert len(polls) >= 10
