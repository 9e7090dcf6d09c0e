"""Reading variables, against `dict(frame.f_locals)`; and the cost of the first read and the import."""

import asyncio
import statistics
import subprocess
import sys
import time

from timing import best_times, show

from frametools import get_local, get_locals, snapshot


def in_frame(size, action, unbound=False):
    """Calls `action` with the running frame of a new function that has `size` bound locals."""
    body = "".join(f"    v{i} = [{i}]\n" for i in range(size))
    scope = {"action": action, "sys": sys}
    exec(f"def f():\n{body}    return action(sys._getframe())\n" + "    late = 0\n" * unbound, scope)
    return scope["f"]()


def paused(header, pause, unbound=0):
    """A new generator or coroutine with 20 bound locals, run as far as its first pause."""
    body = "".join(f"    v{i} = [{i}]\n" for i in range(20))
    later = "".join(f"    late{i} = 0\n" for i in range(unbound))
    scope = {"sleep": asyncio.sleep}
    exec(f"{header} f(v0=None):\n{body}    {pause}\n{later}", scope)
    generator = scope["f"]()
    generator.send(None)
    return generator


def after_reading_it_unstarted(generator):
    """The unfavourable case: frames of this code have been read with only their argument bound."""
    unstarted = snapshot(generator).function()
    for _ in range(1000):
        get_locals(generator), get_locals(unstarted)
    return generator


def against_f_locals(frame, target=None):
    target = target or frame
    assert get_locals(target) == dict(frame.f_locals)
    for _ in range(300):  # code that is read often gets a reader of its own
        get_locals(target)
    ours, theirs = best_times(
        lambda: get_locals(target), lambda: dict(frame.f_locals), rounds=90, seconds=0.003
    )
    return ours / theirs


def kinds_of_frame():
    """The ratio for each kind of frame, with 20 bound locals. The unfavourable kinds come last."""
    target = "at most 4x" if sys.version_info < (3, 13) else "at most 6x"
    yield "a running function", in_frame(20, against_f_locals), target
    generator, coroutine = paused("def", "yield"), paused("async def", "await sleep(0)")
    yield "a suspended generator", against_f_locals(generator.gi_frame, generator), target
    yield "a suspended coroutine", against_f_locals(coroutine.cr_frame, coroutine), target
    yield "a function that has returned", against_f_locals(in_frame(20, lambda frame: frame))
    yield "a generator's gi_frame", against_f_locals(generator.gi_frame)
    yield "a function with 1 more, unbound", in_frame(20, against_f_locals, unbound=True)
    generator = paused("def", "yield", unbound=5)
    yield "a generator with 5 more, unbound", against_f_locals(generator.gi_frame, generator)
    generator = after_reading_it_unstarted(paused("def", "yield"))
    yield "a generator also read unstarted", against_f_locals(generator.gi_frame, generator)


def large_against_small(large, small):
    at_large, at_small = best_times(lambda: get_local(large, "v199"), lambda: get_local(small, "v19"))
    return at_large / at_small


def first_against_later(frame):
    times = []
    for _ in range(20):
        start = time.perf_counter()
        get_locals(frame)
        times.append(time.perf_counter() - start)
    return times[0] / min(times)


def import_time(statement):
    timed = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return float(subprocess.run([sys.executable, "-c", timed], capture_output=True, check=True).stdout)


def main():
    for kind, *figures in kinds_of_frame():
        show(f"get_locals / dict(f_locals): {kind}", *figures)
    ratio = in_frame(200, lambda large: in_frame(20, lambda small: large_against_small(large, small)))
    show("get_local, 200 locals / 20 locals", ratio, "about 1x")
    ratio = statistics.median(in_frame(20, first_against_later) for _ in range(51))
    show("first read of a code object / a later one", ratio, "at most 50x")
    statements = "import frametools; frametools.get_locals()", "import numpy"
    ours, theirs = map(min, zip(*[map(import_time, statements) for _ in range(7)], strict=True))
    show("import and first read / import numpy", ours / theirs, "under 0.5x")


if __name__ == "__main__":
    main()
