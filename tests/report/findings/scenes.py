"""Helpers for the tests that put many scenarios in one program, and compare its own report with ours."""

import json
import re
import sys

from tests.targets import is_asleep, report_on, running, script, until


class Seen:
    """What both reports say of a program that stands still, which has to be the same."""

    def __init__(self, folder, source, reporter=None):
        """`reporter` is the task or greenlet that makes the report from inside, and only then waits."""
        with running(sys.executable, script(folder, source)) as process:
            until(lambda: is_asleep(process.pid))
            inside, self.report = json.loads(process.first_line), report_on(process.pid)
        self.text = "\n".join(each["message"] for each in self.report["findings"])
        self.waits, self.findings = _waits(self.report, reporter), _findings(self.report)
        assert (_waits(inside, reporter), _findings(inside)) == (self.waits, self.findings), self.text
        assert inside["unseen_errors"] == self.report["unseen_errors"]
        for key in "cancelled", "request":
            assert by_name(inside, key) == by_name(self.report, key)

    def found(self, kind):
        return [names for each, names in self.findings if each == kind]


def each_report(folder, source):
    """For a program that goes on running: its report on itself, and ours."""
    with running(sys.executable, script(folder, source)) as process:
        return [json.loads(process.first_line), report_on(process.pid)]


def by_name(report, key):
    return {stack["name"]: stack[key] for stack in report["stacks"] if stack[key]}


def _waits(report, reporter=None):
    """Without the numbers of lines."""
    waits = by_name(report, "waiting_for").items()
    return {
        name: re.sub(r"\.py:\d+", ".py", wait) for name, wait in waits if name not in ("MainThread", reporter)
    }


def _findings(report):
    names = {stack["id"]: stack["name"] for stack in report["stacks"]}
    return sorted((each["kind"], sorted(names[id] for id in each["stacks"])) for each in report["findings"])
