"""Each lock has one name of its own, and a group says who waits for what."""

import re

import pytest

from tests.targets import both_reports, stacks_of

pytestmark = pytest.mark.slow

SWAPPED = """
import types
def transfer(meeting, source, target):
    with source:
        meeting.wait()
        with target: pass
def refund(meeting, source, target):
    with source:
        meeting.wait()
        with target: pass
class Account:
    def __init__(self): self.lock = threading.Lock()
    def pay(self, meeting, other):
        with self.lock:
            meeting.wait()
            with other.lock: pass
def cross(name, one, two, first, second):
    meeting = threading.Barrier(2)
    start(one, meeting, first, second, name=f"{name} 1"), start(two, meeting, second, first, name=f"{name} 2")
locks, bank = (threading.Lock(), threading.Lock()), {"ann": Account(), "bob": Account()}
def pay(meeting, payer, payee): payer.pay(meeting, payee)
cross("tuple", transfer, transfer, *locks)
cross("dict", pay, pay, bank["ann"], bank["bob"])
cross("local", transfer, refund, threading.Lock(), threading.Lock())
cross("field", pay, pay, Account(), Account())
def main():
    left, right = threading.Lock(), threading.Lock()
    cross("main", transfer, transfer, left, right)
    ready()
main()
"""


def test_locks_under_swapped_names(tmp_path):
    *reports, text = both_reports(tmp_path, SWAPPED)
    for report in reports:
        waits = {name: stack["waiting_for"] for name, stack in stacks_of(report).items() if " " in name}
        assert {name: re.sub(" at 0x[0-9a-f]+|, held by .*", "", each) for name, each in waits.items()} == {
            "tuple 1": "locks[1]",
            "tuple 2": "locks[0]",
            "dict 1": "bank['bob'].lock",
            "dict 2": "bank['ann'].lock",
            "main 1": "right",
            "main 2": "left",
            "local 1": "lock #1",
            "local 2": "lock #2",
            "field 1": "Account.lock #1",
            "field 2": "Account.lock #2",
        }
    assert "  tuple 1  holds locks[0] (program.py:13)  and waits for locks[1] (program.py:15)" in text


def test_a_group_whose_members_wait_for_different_things(tmp_path):
    source = """
def worker(lock):
    with lock:
        time.sleep(600)
locks = [threading.Lock() for _ in range(3)]
for n in range(10):
    start(worker, locks[n % 3], name=f"w{n}")
    while not locks[n % 3].locked(): pass
ready()
"""
    assert """
7 threads: w3, w4, w5, w6 and 3 more, waiting for 3 different things
  w3, w6, w9 wait for locks[0], held by w0
  w4, w7 wait for locks[1], held by w1
  w5, w8 wait for locks[2], held by w2
""" in both_reports(tmp_path, source)[2]
