"""Reports on a target that never stands still. FRAMETOOLS_SOAK=1 makes 1,000 of each kind."""

import collections
import os
import re
import subprocess
import sys

import pytest

from frametools.report.targets import Target
from tests.processes import HAS_GIL, ROOT
from tests.targets import running

REPORTS = 1000 if os.environ.get("FRAMETOOLS_SOAK") else 40
# A part that is alive but changes too fast may be shown by its address.
FORMS = {
    "text": r"'job-\d+'|<str at \w+>",
    "number": r"\d+|<int at \w+>",
    "items": r"\[(\d+), \1, \1\]|<list at \w+>",
    "table": r"\{'job': \d+\}|<dict at \w+>",
    "job": r"Job\(name='job-(\d+)', copies=\[\1, \1\]\)|<Job at \w+>",
    "kind": r"<Kind at \w+>",
    "wrong_text": r"'bad-\d+'|<str at \w+>",
    "wrong_list": r"\[(-\d+), \1, \1\]|<list at \w+>",
    "wrong_number": r"-\d+|<int at \w+>",
    "wrong_kind": r"<Bad at \w+>",
}
CALLERS = {"decoy": {"spin"}, "leaf": {"spin", "descend", "<module>"}, "descend": {"descend", "Thread.run"}}


def check(report, seen):
    assert [finding for finding in report.findings if finding.kind in ("deadlock", "abandoned")] == []
    for stack in report.stacks:
        seen["moved"] += stack.moved
        if stack.kind == "task" and stack.name.startswith("job-"):
            assert stack.waiting_for in (None, "a future", "a sleep to end"), stack
        for caller, frame in zip([None, *stack.frames], stack.frames):
            if frame.function in CALLERS and not frame.omitted_before:
                assert caller.function in CALLERS[frame.function]
            if frame.function == "descend" and caller.function == "Thread.run" and stack.name != "unnamed":
                assert frame.variables.get("text", "<")[0] == "<" or frame.variables["text"] == repr(
                    stack.name
                )
            if frame.function == "serve" and frame.variables.get("text", "<")[0] != "<":
                assert stack.kind == "thread" or frame.variables["text"] == repr(stack.name)
            for name in FORMS.keys() & frame.variables.keys() if not frame.library else ():
                text = frame.variables[name]
                assert text == "<unreadable>" or re.fullmatch(FORMS[name], text), (frame.function, name, text)
                seen["unreadable" if text == "<unreadable>" else "values"] += 1
            if frame.function == "spin":
                for loop, total in zip(frame.loops, [7, 5]):
                    assert loop.total in (None, total), loop
                    assert max(loop.position or 0, loop.remaining or 0) <= total, loop


@pytest.mark.slow
def test_a_busy_generator_is_shown_with_its_callers():
    source = """if True:
        def numbers():
            while True:
                yield sum(range(200))
        print(flush=True)
        for _ in numbers():
            sum(range(200))
    """
    with running(sys.executable, "-c", source) as process, Target(process.pid) as target:
        stacks = [target.reports()[0].stacks[0] for _ in range(REPORTS)]
    assert {each.frames[0].function for each in stacks if each.frames} == {"<module>"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pause", "reports"),
    [
        pytest.param(False, 20, id="running"),
        pytest.param(False, REPORTS - 20, marks=pytest.mark.portable, id="running, the rest"),
        pytest.param(True, REPORTS, marks=pytest.mark.portable, id="paused"),
    ],
)
def test_no_false_value_and_no_harm(pause, reports):
    seen = collections.Counter()
    command = [sys.executable, ROOT / "tests" / "outside" / "churn.py"]
    if not HAS_GIL:
        # Its three busy threads would starve the reader on a busy machine. So they get one thread's share.
        command = ["nice", "-n", "5", *command]
    with running(*command, stdin=subprocess.PIPE) as process:
        with Target(process.pid, pause=pause) as target:
            for _ in range(reports):
                (report,) = target.reports()
                check(report, seen)
        assert process.communicate(timeout=60)[0] == "unharmed\n" and process.returncode == 0
    print(seen)
    assert seen["values"] > reports and (pause or seen["moved"])
