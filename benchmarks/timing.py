"""Timing that every benchmark shares."""

import timeit


def best_times(*calls, rounds=9, seconds=0.03):
    """Seconds per call for each callable: its best round, with the rounds interleaved.

    Interleaving exposes the callables to the same noise, so their ratio is steadier than either time.
    """
    timers = [timeit.Timer(call) for call in calls]
    counts = []
    for timer in timers:
        count = 1
        while (took := timer.timeit(count)) < seconds / 4:
            count *= 4
        counts.append(max(1, int(count * seconds / took)))
    times = [[t.timeit(n) / n for t, n in zip(timers, counts, strict=True)] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def show(label, ratio, target=""):
    """Prints one figure as a row."""
    print(f"{label:<68}{ratio:>9.2f}x  {target}".rstrip(), flush=True)
