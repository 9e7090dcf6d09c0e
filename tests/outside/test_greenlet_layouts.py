"""Greenlets of the releases whose state is laid out differently. The installed one is rearranged to match."""

import sys

from tests.targets import frames_named, is_asleep, report_on, running, script, until

PARKED = """
import ctypes, greenlet
def wait():
    greenlet.getcurrent().parent.switch()
def parked(order):
    wait()
waiting = greenlet.greenlet(parked)
waiting.switch(4119)
{}
print("ready", flush=True)
time.sleep(600)
"""
# Up to 3.0, the pointer back to the greenlet is not the second word of its state, but follows the frame.
AS_IN_3_0 = """
pointer = ctypes.c_void_p.from_address(id(waiting) + object.__basicsize__ + 16)
words = (ctypes.c_uint64 * 22).from_address(pointer.value)
assert words[1] == id(waiting)
old = (ctypes.c_uint64 * 32)(words[0], *words[2:21], id(waiting))
pointer.value = ctypes.addressof(old)
"""
# A greenlet that has yet to start gets a copy of its state, which is followed by a pointer to a frame.
STALE_POINTER = """
unstarted, frame = greenlet.greenlet(parked), waiting.gr_frame
pointer = ctypes.c_void_p.from_address(id(unstarted) + object.__basicsize__ + 16)
copy = (ctypes.c_uint64 * 32)(*(ctypes.c_uint64 * 22).from_address(pointer.value), *[0] * 8, id(frame))
pointer.value = ctypes.addressof(copy)
"""


def report_after(folder, change):
    with running(sys.executable, "-W", "ignore", script(folder, PARKED.format(change))) as process:
        until(lambda: is_asleep(process.pid))
        return report_on(process.pid)


def test_the_layout_of_greenlet_2_and_3_0(tmp_path):
    report = report_after(tmp_path, AS_IN_3_0)
    assert [frame["variables"] for frame in frames_named(report, "parked")] == [{"order": "4119"}]
    assert report["notes"] == []


def test_what_lies_past_the_state_is_no_frame_of_the_greenlets(tmp_path):
    assert len(frames_named(report_after(tmp_path, STALE_POINTER), "parked")) == 1


def test_a_release_that_unlinks_frames_is_named(tmp_path):
    report = report_after(tmp_path, "greenlet.__version__ = '3.0.1'")
    is_affected = sys.version_info >= (3, 12)
    assert len(frames_named(report, "wait")) == 1 and len(frames_named(report, "parked")) == (not is_affected)
    assert ["greenlet 3.0.3" in note for note in report["notes"]] == [True] * is_affected
