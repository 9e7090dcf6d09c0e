"""What a deadline's threads leave behind. The pytest plugin's tests cover what happens when time runs out."""

import os

import pytest

from tests.processes import python

FORKS = """
import os
from frametools.report.triggers.deadline import Deadline

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
most = set()
os.register_at_fork(after_in_parent=lambda: most.add(len(os.listdir("/proc/self/task"))))
deadline = Deadline(str, print, print, 2)
for _ in range(20):
    deadline.start(60)
    # On one core and with the lowest priority, a thread that has ended lingers.
    for other in set(map(int, os.listdir("/proc/self/task"))) - {os.getpid()}:
        os.sched_setscheduler(other, os.SCHED_IDLE, os.sched_param(0))
    deadline.cancel()
    assert len(os.listdir("/proc/self/task")) == 2, "faulthandler's thread is still there"
    deadline.start(60)
    if os.fork() == 0:
        os._exit(0)
    os.wait()
    deadline.cancel()
assert most == {1}, most
"""


@pytest.mark.slow
@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs the system's list of threads")
def test_a_fork_meets_no_thread_of_this_deadline_or_the_last():
    done = python("-W", "error", "-c", FORKS)
    assert (done.returncode, done.stderr) == (0, "")


OUT_OF_FILES = """
import _thread, atexit, resource, sys, time
from frametools.report.triggers.deadline import Deadline

atexit.register(lambda: print("threads left:", _thread._count()))
deadline = Deadline(lambda: "the report", sys.exit, print, 2)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
deadline.start(0.05)
time.sleep(30)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGALRM")
def test_time_runs_out_in_a_program_that_can_open_no_more_files():
    done = python("-c", OUT_OF_FILES)
    assert (done.returncode, done.stdout, done.stderr) == (1, "threads left: 0\n", "the report\n")
