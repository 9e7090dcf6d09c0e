"""The back ends beside NumPy and numexpr, on large arrays.

`--figures FILE` saves what the chart needs, as JSON.
"""

import argparse
import functools
import json
import math
import tracemalloc
from statistics import geometric_mean

import numpy as np
from timing import best_times, show

import frametools
from frametools.machine.workers.threads import get_threads

try:
    import numexpr
except ImportError:
    numexpr = None

LARGE = 4_000_000
SIZES = (16, 1000, 30_000, 130_000, 300_000, 600_000, 1_000_000, 2_000_000)


def great_circle(lat1, lon1, lat2, lon2):
    h = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 12742 * np.arcsin(np.sqrt(h))


def normal_cdf(d):
    k = 1 / (1 + 0.33267 * np.abs(d))
    tail = 0.39894228 * np.exp(-0.5 * d * d) * (k * (0.4361836 + k * (-0.1201676 + k * 0.937298)))
    return np.where(d > 0, 1 - tail, tail)


def black_scholes(price, strike, years):
    spread = 0.3 * np.sqrt(years)
    d1 = (np.log(price / strike) + 0.065 * years) / spread
    return price * normal_cdf(d1) - strike * np.exp(-0.02 * years) * normal_cdf(d1 - spread)


def polynomial(a, b, c):
    return 2 * a * a + 3 * b * c - 4 * (a - c) * (b + 1)


def clip_scale(levels, gains, offsets):
    return np.clip(levels, 10, 200) * gains + offsets * 3


def threshold(a, b):
    return np.where(a > b, a * 2 - b, b * b)


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def stencil(a, b):
    b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
    return b


def evaluate(text, out=None, **arrays):
    return numexpr.evaluate(text, arrays, out=out)


def numexpr_great_circle(a, b, c, d):
    text = "12742 * arcsin(sqrt(sin((c - a) / 2) ** 2 + cos(a) * cos(c) * sin((d - b) / 2) ** 2))"
    return evaluate(text, a=a, b=b, c=c, d=d)


def numexpr_black_scholes(p, s, y):
    def cdf(d):
        k = evaluate("1 / (1 + 0.33267 * abs(d))", d=d)
        text = "0.39894228 * exp(-0.5 * d * d) * (k * (0.4361836 + k * (-0.1201676 + k * 0.937298)))"
        return evaluate("where(d > 0, 1 - t, t)", k, d=d, t=evaluate(text, k, d=d, k=k))

    d1 = evaluate("(log(p / s) + 0.065 * y) / (0.3 * sqrt(y))", p=p, s=s, y=y)
    d2 = evaluate("d - 0.3 * sqrt(y)", d=d1, y=y)
    return evaluate("p * m - s * exp(-0.02 * y) * n", d1, p=p, s=s, y=y, m=cdf(d1), n=cdf(d2))


def numexpr_threshold(a, b):
    return evaluate("where(a > b, a * 2 - b, b * b)", a=a, b=b)


def numexpr_softmax(x):
    e = evaluate("exp(x - m)", x=x, m=x.max(axis=1, keepdims=True))
    return evaluate("e / s", e, e=e, s=e.sum(axis=1, keepdims=True))


def numexpr_stencil(a, b):
    parts = {"c": a[1:-1, 1:-1], "w": a[1:-1, :-2], "e": a[1:-1, 2:], "s": a[2:, 1:-1], "n": a[:-2, 1:-1]}
    evaluate("0.2 * (c + w + e + s + n)", b[1:-1, 1:-1], **parts)
    return b


def uniform(count, low=0.0, high=1.0):
    return lambda rng, n: [rng.uniform(low, high, n) for _ in range(count)]


def crossing(rng, n):
    """Two ramps that cross once. NumPy's `where` branches on each element, and here never guesses wrong."""
    return [np.linspace(0, 1, n), np.linspace(1, 0, n)]


def square(count):
    return lambda rng, n: [rng.random((math.isqrt(n), math.isqrt(n))) for _ in range(count)]


# The function, its arguments for a number of elements, and the same for numexpr.
ELEMENTWISE = {
    "great-circle distance": (great_circle, uniform(4, -1), numexpr_great_circle),
    "Black-Scholes": (black_scholes, uniform(3, 1, 5), numexpr_black_scholes),
    "polynomial": (
        polynomial,
        uniform(3),
        lambda a, b, c: evaluate("2 * a * a + 3 * b * c - 4 * (a - c) * (b + 1)", a=a, b=b, c=c),
    ),
    "integer clip and scale": (
        clip_scale,
        lambda rng, n: [rng.integers(0, 256, n) for _ in range(3)],
        lambda a, b, c: evaluate("where(a < 10, 10, where(a > 200, 200, a)) * b + c * 3", a=a, b=b, c=c),
    ),
    "where, coin-flip mask": (threshold, uniform(2), numexpr_threshold),
    "where, predictable mask": (threshold, crossing, numexpr_threshold),
    "softmax by rows": (softmax, square(1), numexpr_softmax),
    "5-point stencil": (stencil, square(2), numexpr_stencil),
}


def peak_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def compiled(function, backend):
    return frametools.compile(function, backend=backend, fullgraph=True)


def large_arrays():
    print(f"{LARGE:,} elements, {get_threads()} threads")
    print(f"{'':24}{'NumPy ms':>9}{'fused':>8}{'llvm':>8}{'numexpr':>9}   peak MB, in that order")
    rows = {}
    for name, (function, make, peer) in ELEMENTWISE.items():
        args = make(np.random.default_rng(0), LARGE)
        versions = {"NumPy": function, **{name: compiled(function, name) for name in ("fused", "llvm")}} | (
            {"numexpr": peer} if numexpr else {}
        )
        calls = [functools.partial(version, *args) for version in versions.values()]
        expected, *results = (call().copy() for call in calls)
        assert results[0].tobytes() == results[1].tobytes() == expected.tobytes() and np.allclose(
            results[-1], expected
        )
        times, peaks = best_times(*calls, rounds=5), list(map(peak_megabytes, calls))
        rows[name] = {
            "speed": {label: times[0] / took for label, took in zip(versions, times, strict=True)},
            "memory": dict(zip(versions, peaks, strict=True)),
        }
        speeds = "".join(f"{times[0] / took:7.2f}x" for took in times[1:])
        print(
            f"{name:24}{times[0] * 1e3:9.1f}{speeds:25}   {', '.join(f'{peak:.0f}' for peak in peaks)}",
            flush=True,
        )
    for label, target in {
        "fused": "at least 2x",
        "llvm": "at least fused",
        "numexpr": "behind fused",
    }.items():
        if label in versions:
            mean = geometric_mean(row["speed"][label] for row in rows.values())
            show(f"NumPy / {label}, time, geometric mean", mean, target)
    for label in "fused", "llvm":
        mean = geometric_mean(row["memory"][label] / row["memory"]["NumPy"] for row in rows.values())
        show(f"{label} / NumPy, peak memory, geometric mean", mean, "at most 0.5x")
    previous = frametools.set_threads(1)
    ratios = [speed_up(f, compiled(f, "fused"), make, LARGE) for f, make, _ in ELEMENTWISE.values()]
    frametools.set_threads(previous)
    show("NumPy / fused on one thread, time, geometric mean", geometric_mean(ratios))
    return rows


def sweep():
    """Each size is compiled for itself. Then one function meets them all, and its shapes become dynamic."""
    print(f"\n{'eager / fused, time':24}" + "".join(f"{size:>10,}" for size in SIZES))
    rows = {}
    for name, (function, make, _) in ELEMENTWISE.items():
        rows[name] = [
            speed_up(compiled(function, "eager"), compiled(function, "fused"), make, n) for n in SIZES
        ]
        print(f"{name:24}" + "".join(f"{ratio:9.2f}x" for ratio in rows[name]), flush=True)
    function, make, _ = ELEMENTWISE["integer clip and scale"]
    pair = compiled(function, "eager"), compiled(function, "fused")
    for size in range(2, 12):
        for version in pair:
            version(*make(np.random.default_rng(0), size))
    dynamic = [speed_up(*pair, make, size) for size in SIZES]
    print(f"{'clip, dynamic shapes':24}" + "".join(f"{ratio:9.2f}x" for ratio in dynamic))
    show(
        "fused / eager, time, the worst of these",
        1 / min(map(min, [dynamic, *rows.values()])),
        "at most 1.1x",
    )
    return {"sizes": SIZES, "speed": rows}


def speed_up(baseline, version, make, size):
    args = make(np.random.default_rng(0), size)
    calls = [functools.partial(each, *args) for each in (baseline, version)]
    for call in calls:
        call()
    before, after = best_times(*calls, rounds=15 if size < 500_000 else 7, seconds=0.004)
    return before / after


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures", metavar="FILE")
    path = parser.parse_args().figures
    if numexpr is None:
        print("numexpr is not installed")
    else:
        numexpr.set_num_threads(get_threads())
    figures = {"elements": LARGE, "threads": get_threads(), "large": large_arrays(), "sweep": sweep()}
    if path:
        with open(path, "w", encoding="utf-8") as file:
            json.dump(figures, file)


if __name__ == "__main__":
    main()
