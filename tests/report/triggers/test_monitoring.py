import json
import os
import queue
import signal
import threading
import time
import types

import pytest

from frametools.report import monitor
from tests.processes import output_of

needs_signal = pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs SIGUSR1")


@pytest.fixture
def reports():
    """A file whose reports can be waited for."""
    written = queue.Queue()
    return types.SimpleNamespace(
        write=written.put, next=lambda: json.loads(written.get(timeout=30)), left=written.qsize
    )


def test_periodic_reports_show_the_main_thread_and_not_the_reporter(reports):
    marker, threads = "here", threading.enumerate()
    with monitor(0.01, file=reports, format="json"):
        seen = [reports.next() for _ in range(3)]
        assert threading.enumerate() == threads
    for report in seen:
        assert [stack["id"] for stack in report["stacks"]] == [thread.ident for thread in threads]
    assert any(frame["variables"].get("marker") == "'here'" for frame in seen[-1]["stacks"][0]["frames"])
    count = reports.left()
    time.sleep(0.05)
    assert reports.left() == count


@pytest.mark.slow
@needs_signal
@pytest.mark.parametrize(
    "taken",
    [
        "never",
        "after",
        *(pytest.param(each, marks=pytest.mark.portable) for each in ("before", "behind our back")),
    ],
)
def test_one_report_per_signal_whoever_has_the_wakeup_descriptor(reports, taken):
    handler = signal.getsignal(signal.SIGUSR1)
    read, write = os.pipe()
    os.set_blocking(write, False)
    plain_set_wakeup_fd = signal.set_wakeup_fd
    if taken == "before":
        signal.set_wakeup_fd(write)
    with monitor(file=reports, format="json") as running:
        if taken == "after":
            assert signal.set_wakeup_fd(write) == -1
        if taken == "behind our back":
            plain_set_wakeup_fd(write)
        for _ in range(3):
            signal.raise_signal(signal.SIGUSR1)
            assert reports.next()["kind"] == "dump"
            if taken != "never":
                assert os.read(read, 10) == bytes([signal.SIGUSR1])
    running.stop()
    assert signal.set_wakeup_fd(-1) == (-1 if taken == "never" else write)
    os.close(read), os.close(write)
    assert reports.left() == 0
    assert signal.getsignal(signal.SIGUSR1) is handler and signal.set_wakeup_fd is plain_set_wakeup_fd


def test_reports_give_rates_and_honour_app(reports):
    with monitor(0.01, file=reports, format="json", app="_pytest"):
        for _ in range(1000):
            frames = reports.next()["stacks"][0]["frames"]
            if any(loop["seconds_left"] for frame in frames for loop in frame["loops"]):
                break
        else:
            pytest.fail("no report gave the time left")
    assert {frame["library"] for frame in frames if "/_pytest/" in frame["location"]["filename"]} == {False}


def test_a_failing_file_is_reported_and_reports_go_on(capsys):
    attempts = threading.Semaphore(0)

    def write(text):
        attempts.release()
        raise OSError("disk full")

    with monitor(0.01, file=types.SimpleNamespace(write=write)):
        assert attempts.acquire(timeout=30) and attempts.acquire(timeout=30)
    assert "cannot write a report: OSError: disk full" in capsys.readouterr().err


@pytest.mark.parametrize("every", [0, -1, float("nan")])
def test_a_bad_interval(every):
    with pytest.raises(ValueError, match="positive"):
        monitor(every)


@needs_signal
def test_from_another_thread(reports):
    outcome = []

    def start():
        with pytest.raises(ValueError, match="on_signal=False"):
            monitor(1)
        with monitor(0.01, on_signal=False, file=reports, format="json"):
            outcome.append(reports.next()["kind"])

    thread = threading.Thread(target=start)
    thread.start()
    thread.join()
    assert outcome == ["dump"]


@needs_signal
def test_a_forked_child_gets_its_signals_back():
    program = """
import os, signal, sys
from frametools.report import monitor
monitor(file=sys.stdout)
if os.fork() == 0:
    print(signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL, signal.set_wakeup_fd(-1))
else:
    os.wait()
"""
    assert output_of("-c", program) == "True -1\n"


@needs_signal
def test_a_function_that_was_reported_frees_its_values_when_it_returns():
    """Without the GIL, a frame object that the sleeping reporter had made would keep them."""
    source = """
import queue, signal, types, weakref, frametools
class Value: pass
def work():
    value = Value()
    signal.raise_signal(signal.SIGUSR1)
    assert "Value" in reports.get()
    return weakref.ref(value)
reports = queue.SimpleQueue()
with frametools.monitor(file=types.SimpleNamespace(write=reports.put)):
    print([work()() for _ in range(3)])
"""
    assert output_of("-c", source) == "[None, None, None]\n"
