"""`frametools dump --native` against pystack's, whole command against whole command."""

import compileall
import os
import shutil
import sysconfig

from bench_outside import OURS, THREADS, best, started
from timing import show

import frametools


def main():
    compileall.compile_dir(os.path.dirname(frametools.__file__), quiet=1)
    pystack = shutil.which("pystack", path=sysconfig.get_path("scripts"))
    with started(THREADS, "idle") as process:
        commands = [OURS, [*OURS, "--native"], [*OURS, "--native", "--pause"]]
        commands += [[pystack, "remote", "--native"]] if pystack else []
        plain, native, paused, *theirs = best([[*each, process.pid] for each in commands], rounds=7)
    show("20 threads: dump --native / dump", native / plain, f"({native:.3f} s, {plain:.3f} s)")
    show("the same with --pause / dump", paused / plain, f"({paused:.3f} s)")
    for seconds in theirs:
        show(
            "20 threads: dump --native / pystack --native", native / seconds, f"({seconds:.3f} s; at most 1x)"
        )


if __name__ == "__main__":
    main()
