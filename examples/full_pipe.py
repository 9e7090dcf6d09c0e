"""It waits for a tool to finish before it reads the tool's output. The tool can't finish until that is read.

With `--hang` it stays stuck, for `frametools dump PID` to look at. Without, it reports on a copy that does.
"""

import subprocess
import sys
import time


def export(rows):
    tool = subprocess.Popen(["seq", str(rows)], stdout=subprocess.PIPE)
    print("stuck", flush=True)
    tool.wait()
    return tool.stdout.read()


def report_on_a_copy():
    import frametools

    with subprocess.Popen([sys.executable, __file__, "--hang"], stdout=subprocess.PIPE) as copy:
        try:
            copy.stdout.readline()
            time.sleep(0.5)
            frametools.dump(sys.stdout, pid=copy.pid)
        finally:
            copy.kill()


if "--hang" in sys.argv:
    export(1_000_000)
else:
    report_on_a_copy()
