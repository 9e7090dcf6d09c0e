"""Reading variables, against `dict(frame.f_locals)`; and the cost of the first read and the import."""

import statistics
import subprocess
import sys
import time

from timing import best_times, show

from frametools import get_local, get_locals


def in_frame(size, action, unbound=False):
    """Calls `action` with the running frame of a new function that has `size` bound locals."""
    body = "".join(f"    v{i} = [{i}]\n" for i in range(size))
    scope = {"action": action, "sys": sys}
    exec(f"def f():\n{body}    return action(sys._getframe())\n" + "    late = 0\n" * unbound, scope)
    return scope["f"]()


def against_f_locals(frame):
    ours, theirs = best_times(lambda: get_locals(frame), lambda: dict(frame.f_locals))
    return ours / theirs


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
    target = "at most 4x" if sys.version_info < (3, 13) else "at most 6x"
    show("get_locals / dict(f_locals), 20 locals", in_frame(20, against_f_locals), target)
    show("the same, with one more that is unbound", in_frame(20, against_f_locals, unbound=True))
    ratio = in_frame(200, lambda large: in_frame(20, lambda small: large_against_small(large, small)))
    show("get_local, 200 locals / 20 locals", ratio, "about 1x")
    ratio = statistics.median(in_frame(20, first_against_later) for _ in range(51))
    show("first read of a code object / a later one", ratio, "at most 50x")
    statements = "import frametools; frametools.get_locals()", "import numpy"
    ours, theirs = map(min, zip(*[map(import_time, statements) for _ in range(7)], strict=True))
    show("import and first read / import numpy", ours / theirs, "under 0.5x")


if __name__ == "__main__":
    main()
