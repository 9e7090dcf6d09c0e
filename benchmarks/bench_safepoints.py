"""What `auto` costs where it can't gain, and how compiled loops get on with signals and threads.

Names pick some of the shapes.
"""

import array
import signal
import sys
import threading
import time
import types
from statistics import median

import numpy as np
from bench_machine_code import decorated
from timing import best_times, show

import frametools

ENDLESS = 10**12


def gcd(a, b):
    while b:
        a, b = b, a % b
    return a


def calls_gcd(a, b):
    return gcd(a, b) + 1


def countdown(n, by=1):
    steps = 0
    while n > 0:
        n -= by
        steps += 1
    return steps


def find(items, wanted):
    for index, item in enumerate(items):
        if item == wanted:
            return index
    return -1


def total_by_index(items):
    index = total = 0
    while index < len(items):
        total += items[index]
        index += 1
    return total


def reverse(items):
    low, high = 0, len(items) - 1
    while low < high:
        items[low], items[high] = items[high], items[low]
        low, high = low + 1, high - 1


def bisect(items, wanted):
    low, high = 0, len(items)
    while low < high:
        middle = (low + high) // 2
        if items[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


class Sets:
    def __init__(self, size):
        self.parents = list(range(size))

    def root(self, item):
        while self.parents[item] != item:
            item = self.parents[item]
        return item


def calls_a_method(sets, size):
    seen = set()
    for item in range(size):
        seen.add(sets.root(item))
    return len(seen)


def counts_words(words):
    counts = {}
    for word in words:
        counts[word] = counts.get(word, 0) + 1
    return counts


def factorial(n):
    product = 1
    for k in range(2, n + 1):
        product *= k
    return product


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def scale(x, y):
    return x * 2.0 + y


def smooth(x, steps):
    for _ in range(steps):
        x = 0.5 * x + 1
    return x


def logs_a_sum(x, log):
    log["calls"] += 1
    return x.sum()


def solve(a, b):
    return np.linalg.solve(a, b)


def sorts_records(records):
    return [name for _, name in sorted((len(name), name) for name in records)]


def shapes():
    """Each has a function, the arguments that are timed, and maybe those of a long call that comes first."""
    rng, floats = np.random.default_rng(0), [float(n) for n in range(1_000_000)]
    small, large = np.ones(8), np.ones(2_000_000)
    words = [str(n % 700) for n in range(20_000)]
    return {
        "gcd": (gcd, (1071, 462), None),
        "gcd in a helper": (calls_gcd, (1071, 462), None),
        "5 passes after a million": (countdown, (5,), (1_000_000,)),
        "100 passes after a million": (countdown, (100, 1), (1_000_000, 1)),
        "1,000 passes after a million": (countdown, (1000, 1), (1_000_000, 1)),
        "the 10th of a million": (find, (floats, 9.0), (floats, -1.0)),
        "the 300th of a million": (find, (floats, 299.0), (floats, -1.0)),
        "while over a list": (total_by_index, (list(range(20_000)),), None),
        "while over an array.array": (total_by_index, (array.array("d", range(20_000)),), None),
        "swaps in a list": (reverse, (list(range(20_000)),), None),
        "bisection": (bisect, (floats, 123456.0), None),
        "a small method": (calls_a_method, (Sets(5000), 5000), None),
        "a dict of words": (counts_words, (words,), None),
        "big integers": (factorial, (2000,), None),
        "recursion": (fibonacci, (18,), None),
        "8 elements after 2 million": (scale, (small, small), (large, large)),
        "3 steps after 100,000": (smooth, (small, 3), (small, 100_000)),
        "an update and a sum": (logs_a_sum, (small, {"calls": 0}), None),
        "all LAPACK": (solve, tuple(rng.random((2, 300, 300))), None),
        "thousands of objects": (sorts_records, (words[:5000],), None),
    }


def seconds(function, *args):
    started = time.perf_counter()
    function(*args)
    return time.perf_counter() - started


def bound(plain):
    return 1.15 * plain + 0.5e-6


def never_slower(names):
    print(f"{'under auto':32}{'plain µs':>10}{'ours µs':>10}{'/ plain':>9}{'/ bound':>9}{'spent s':>9}")
    worst = most_spent = 0
    for name, (function, args, long_args) in shapes().items():
        if names and name not in names:
            continue
        compiled = decorated(function, frametools.compile)
        calls = [*([long_args] * 3 if long_args else []), *[args] * 200]
        spent = sum(seconds(compiled, *each) - seconds(function, *each) for each in calls)
        spent -= 0.1 * sum(seconds(function, *each) for each in calls)
        plain, ours = best_times(lambda: function(*args), lambda: compiled(*args))  # noqa: B023
        of_bound = ours / bound(plain)
        worst, most_spent = max(worst, of_bound), max(most_spent, spent)
        print(
            f"{name:32}{plain * 1e6:10.2f}{ours * 1e6:10.2f}{ours / plain:8.2f}x{of_bound:8.2f}x{spent:9.2f}"
        )
    show("time / (1.15 times plain's + 0.5 µs), the worst", worst, "at most 1x")
    print(f"the most that the first 200 calls took beyond 1.1 times plain's: {most_spent:.2f} s")


def by_keyword():
    compiled = decorated(countdown, frametools.compile)
    for n in [1_000_000] * 3 + [5] * 200:
        compiled(n=n, by=1)
    plain, ours = best_times(lambda: countdown(n=5, by=1), lambda: compiled(n=5, by=1))
    show("time / that bound, for 5 passes with keywords", ours / bound(plain), "at most 1x")


def settle(w, job):
    while job.state == "running":
        w -= 1e-9 * np.sin(w)


def until_interrupted(w):
    try:
        for _ in range(ENDLESS):
            w = w + 1
    except KeyboardInterrupt:
        return w


def delay_after_a_write(function, w):
    job, written = types.SimpleNamespace(state="running"), []

    def cancel():
        job.state = "cancelled"
        written.append(time.perf_counter())

    (timer := threading.Timer(0.2, cancel)).start()
    function(w, job)
    ended = time.perf_counter()
    timer.join()
    return ended - written[0]


def delay_after_a_signal(function, w):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    return seconds(function, w) - 0.3


def delays():
    for backend in "auto", "llvm", "eager":
        for cause, measure, function in (
            ("a thread's write", delay_after_a_write, settle),
            ("a signal", delay_after_a_signal, until_interrupted),
        ):
            compiled = frametools.compile(function, backend=backend)
            times = [measure(compiled, np.ones(100)) for _ in range(8)][1:]  # The first call compiles.
            label = f"from {cause} to the return, under {backend}"
            print(f"{label:56}median {median(times) * 1e3:.1f} ms, worst {max(times) * 1e3:.1f} ms")


def on_two_threads(function, *calls):
    threads = [threading.Thread(target=function, args=args) for args in calls]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def waves(x):
    for _ in range(20):
        x[:] = np.sin(x) * np.cos(x)


def running_total(x):
    for _ in range(400):
        for i in range(1, len(x)):
            x[i] = 0.5 * (x[i] + x[i - 1])


def in_parallel():
    frametools.set_threads(1)
    for label, function, size, nogil in (
        ("large elementwise work", waves, 200_000, False),
        ("a scalar loop with nogil=True", running_total, 50_000, True),
        ("a scalar loop without it", running_total, 50_000, False),
    ):
        compiled, calls = frametools.compile(function, nogil=nogil), [(np.ones(size),) for _ in range(2)]
        one, two = best_times(lambda: compiled(*calls[0]), lambda: on_two_threads(compiled, *calls))  # noqa: B023
        show(f"speed on two threads / on one, in {label}", 2 * one / two)


if __name__ == "__main__":
    never_slower(sys.argv[1:])
    if not sys.argv[1:]:
        by_keyword()
        delays()
        in_parallel()
