"""What the checks share: a signal or a thread that acts once the loop is found inside its graph."""

import contextlib
import itertools
import os
import signal
import threading
import time
import traceback

import frametools
from frametools.machine.runtime.executable import Executable
from frametools.specialiser.prelude import let_python_run
from frametools.tracer.interpreter import WRAPPER_CODES

ENDLESS = 10**12
FOLDER = os.path.dirname(__file__)
CHECKS = {}
SIGHTINGS = []  # whether the main thread was in a graph, for each time that another asked
backend = "auto"


def runs_machine_code():
    return backend in ("auto", "llvm")


def check(function):
    CHECKS[function.__name__] = function
    return function


def compiled(function, **options):
    return frametools.compile(function, backend=backend, **options)


def is_in_a_graph(frame):
    """`eager` and `fused` may leave a loop to real bytecode, so any of its frames will do for them.

    `auto` may hand a loop over to the specialiser, whose machine code counts too.
    """
    codes = [each.f_code for each, _ in traceback.walk_stack(frame)]
    if runs_machine_code():
        return Executable.run.__code__ in codes or let_python_run.__code__ in codes
    inside = list(itertools.takewhile(lambda code: code not in WRAPPER_CODES, codes))
    names = {code.co_name for code in inside if code.co_filename.startswith(FOLDER)}
    return len(inside) < len(codes) and bool(names) and "handler" not in names


@contextlib.contextmanager
def signalled(action, after=3, every=0.002):
    """Has a signal handler call `action`, once it has found the graph running so many times."""
    found = itertools.count(1)

    def handler(number, frame):
        if is_in_a_graph(frame) and next(found) == after:
            action()

    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, every, every)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def wait_for_a_graph():
    """On 3.14t, walking the stack of a thread that is running can crash. So the main one is asked to look."""
    SIGHTINGS.clear()
    while True not in SIGHTINGS:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        time.sleep(0.002)


@contextlib.contextmanager
def from_a_thread(action):
    def handler(number, frame):
        SIGHTINGS.append(is_in_a_graph(frame))

    def wait_and_act():
        wait_for_a_graph()
        time.sleep(0.01)
        action()

    signal.signal(signal.SIGUSR1, handler)
    (thread := threading.Thread(target=wait_and_act)).start()
    yield
    thread.join()


def raising(kind):
    def action():
        raise kind

    return action
