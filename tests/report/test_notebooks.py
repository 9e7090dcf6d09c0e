"""A running cell reads as a script does. The shell is run inside a task, as Jupyter's kernel runs it."""

import json
import sys

import pytest

from frametools.report.targets import Target
from tests.targets import dumped, is_asleep, running, script, stacks_of, until

KERNEL = """
import asyncio
from IPython.core.interactiveshell import InteractiveShell
from tests.targets import announce
async def serve():
    shell = InteractiveShell.instance()
    shell.run_cell("rate = 0.25\\nrate; Out = 'mine'", store_history=True)
    start(announce, True)
    shell.run_cell("import time\\nfor epoch in range(100):\\n    time.sleep(600)", store_history=True)
asyncio.run(serve())
"""


@pytest.mark.slow
def test_a_running_cell(tmp_path):
    with running(sys.executable, script(tmp_path, KERNEL), env={"IPYTHONDIR": str(tmp_path)}) as kernel:
        until(lambda: is_asleep(kernel.pid))
        reports = json.loads(kernel.first_line), json.loads(dumped(kernel.pid, "json"))
        with Target(kernel.pid) as target:
            assert [target.reports()[0].findings for _ in range(2)] == [[], []]
    for report in reports:
        assert not report["findings"] and all(each["kind"] == "thread" for each in report["stacks"])
        (cell,) = stacks_of(report)["MainThread"]["frames"]
        assert cell["location"]["source"] == "time.sleep(600)"
        assert cell["loops"][0]["location"]["source"] == "for epoch in range(100):"
        assert cell["variables"] == {"Out": "'mine'", "rate": "0.25", "epoch": "0"}
