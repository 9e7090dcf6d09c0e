"""Programs on which reporters have been seen to fail."""

import json
import re
import sys
import sysconfig

import pytest

from tests.targets import (
    both_reports,
    dumped,
    frame_of,
    frames_named,
    report_on,
    running,
    script,
    stacks_of,
    until,
)


def test_a_call_that_holds_the_gil(tmp_path):
    source = """
        import re
        def validate(text):
            print("ready", flush=True)
            re.fullmatch(r"(a+)+", text)
        start(time.sleep, 600, name="other")
        validate("a" * 60 + "!")
    """
    with running(sys.executable, script(tmp_path, source)) as process:
        until(
            lambda: (
                frames_named(report_on(process.pid), "fullmatch")
                and not frames_named(report_on(process.pid), "_compile")
            )
        )
        stacks, text = stacks_of(report_on(process.pid)), dumped(process.pid)
    frame = frame_of(stacks["MainThread"], "validate")
    assert frame["variables"] == {"text": repr("a" * 60 + "!")} and "fullmatch" in frame["location"]["source"]
    has_gil = not sysconfig.get_config_var("Py_GIL_DISABLED")  # Ours may have been turned on by an import.
    assert [each["holds_gil"] for each in stacks.values()] == [has_gil, False]
    assert ("Thread MainThread, holding the GIL" in text) == has_gil and not stacks["MainThread"]["moved"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_hang_in_a_worker_process(tmp_path, method):
    source = f"""
        import multiprocessing
        def crunch(chunk):
            print("ready", flush=True)
            time.sleep(600)
        if __name__ == "__main__":
            multiprocessing.get_context({method!r}).Pool(1).map(crunch, [7])
    """
    with running(sys.executable, script(tmp_path, source)) as process:
        parent, *below = map(json.loads, dumped(process.pid, "json", children=True).splitlines())
        (worker,) = [each for each in below if frames_named(each, "crunch")]
        assert frames_named(report_on(worker["pid"]), "crunch")[0]["variables"] == {"chunk": "7"}
        assert dumped(process.pid, "html", children=True).count("<h1>") == 1 + len(below)
    assert (parent["pid"], worker["parent"], worker["stacks"][0]["name"]) == (
        process.pid,
        process.pid,
        "MainThread",
    )


def test_the_current_lines_globals_and_attributes(tmp_path):
    source = """
        import types
        RATES, settings = {"EUR": 1.1}, types.SimpleNamespace(auth=types.SimpleNamespace(value="abcdefgh"))
        class Cart:
            tax = 0.2
            def __init__(self):
                self.currency, self.owner = "EUR", types.SimpleNamespace(name="ann", tags=[])
            @property
            def costly(self):
                raise SystemExit
            def total(self):
                return time.sleep(
                    600, *[RATES[self.currency], self.owner.name, self.tax, self.owner.tags.append][:0],
                    *([self.costly, settings.auth.value, self.total, len] if RATES is None else []))
        start(Cart().total)
        ready()
    """
    for report in both_reports(tmp_path, source, text=False)[:2]:
        assert frames_named(report, "total")[0]["expressions"] == {
            "RATES": "{'EUR': 1.1}",
            "self.currency": "'EUR'",
            "self.owner.name": "'ann'",
            "self.tax": "0.2",
            "self.owner.tags": "[]",
            "settings.auth.value": "<masked>",
        }


JOB = "def job(wait, step=1):\n    for n in [1]:\n        wait(600 + step, 'soon'.upper())\n"
EDITS = {
    "replaced": "import os\nos.remove('unrelated')\n",
    "moved down": "\n" + JOB,
    "cut short": JOB[:24],
    "a name": JOB.replace("wait(6", "exit(6"),
    "a number": JOB.replace("600", "900"),
    "a string": JOB.replace("soon", "late"),
    "an operator": JOB.replace("+", "-"),
    "a method": JOB.replace("upper", "lower"),
    "only further down": JOB + "print('more')\n",
    "only its encoding": "\ufeff" + JOB.replace("\n", "\r\n"),
}


def test_a_source_file_that_has_changed(tmp_path):
    source = f"""
        import pathlib, runpy
        for number, (name, text) in enumerate({EDITS!r}.items()):
            path = pathlib.Path(sys.path[0], f"job{{number}}.py")
            path.write_text({JOB!r})
            start(runpy.run_path(str(path))["job"], lambda seconds, _: time.sleep(seconds), name=name)
            path.write_bytes(text.encode())
        ready()
    """
    *reports, text = both_reports(tmp_path, source)
    for report, name in ((report, name) for report in reports for name in EDITS):
        frame = frame_of(stacks_of(report)[name], "job")
        assert frame["source_changed"] == (not name.startswith("only")), name
        lines = [frame["location"]["source"], frame["loops"][0]["location"]["source"]]
        assert lines == (
            ["", ""] if frame["source_changed"] else [each.strip() for each in JOB.splitlines()[:0:-1]]
        )
    assert text.count("the file has changed") == 8 and "unrelated" not in text.replace(
        "os.remove('unrelated')\\n", ""
    )


SERVER = """
import http.server, socket
ledger, audit, meeting = threading.Lock(), threading.Lock(), threading.Barrier(3)
def post():
    with ledger:
        meeting.wait()
        with audit:
            pass
def check():
    with audit:
        meeting.wait()
        with ledger:
            pass
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        order = self.path
        with ledger:
            self.send_response(200)
start(post, name="poster"), start(check, name="auditor"), meeting.wait()
http.server.ThreadingHTTPServer.request_queue_size = 64
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
for number in range(30):
    socket.create_connection(server.server_address).sendall(b"GET /%d HTTP/1.0\\r\\n\\r\\n" % number)
    server.handle_request()
ready()
"""
CROWD = """
import asyncio
async def fetch(number, database):
    async with database:
        await asyncio.Event().wait()
async def main():
    database = asyncio.Lock()
    await asyncio.gather(*(fetch(number, database) for number in range(2000)))
start(asyncio.run, main())
ready()
"""


def test_thirty_requests_behind_a_deadlock(tmp_path):
    _, report, text = both_reports(tmp_path, SERVER)
    assert len(text.splitlines()) <= 60 and len(report["stacks"]) == 33
    assert "30 more threads wait for ledger." in text.splitlines()[5]
    assert re.findall(r"(?m)^(?:Thread \w+|\d+ threads(?=:))", text) == [
        "Thread poster",
        "Thread auditor",
        "Thread MainThread",
        "30 threads",
    ]
    assert "order = '/0' | '/1' | '/2' | '/3' | ... 30 different" in text


@pytest.mark.portable
@pytest.mark.slow
def test_two_thousand_tasks(tmp_path):
    _, report, text = both_reports(tmp_path, CROWD)
    assert len(text.splitlines()) <= 60 and len(report["stacks"]) == 2003
    assert text.splitlines()[2] == "Blocked: 1,999 tasks wait for task Task-2."


def test_idle_workers_take_one_line_unless_unfolded(tmp_path):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(4, "pool")
        list(pool.map(threading.Barrier(4).wait, [9] * 4))
        ready()
    """
    with running(sys.executable, script(tmp_path, source)) as process:
        assert dumped(process.pid).strip().endswith("\n\n4 idle pool threads: pool_0, pool_1, pool_2, pool_3")
        assert dumped(process.pid, unfold=True).count(", in _worker\n") == 4


def test_html_folds_a_run_of_library_frames_unless_unfolded(tmp_path):
    source = "start(lambda: threading.Event().wait())\nready()"
    with running(sys.executable, script(tmp_path, source)) as process:
        folded, unfolded = (dumped(process.pid, "html", unfold=each) for each in (False, True))
    assert re.findall(r"\d library frames, [^<]*", folded) == [
        "3 library frames, from Thread._bootstrap to Thread.run",
        "2 library frames, from Event.wait to Condition.wait",
    ]
    assert "library frames" not in unfolded and "<details>" not in unfolded


def test_an_installed_package_can_be_ones_own(tmp_path):
    (folder := tmp_path / "site-packages" / "shop").mkdir(parents=True)
    (folder / "__init__.py").write_text("def sell(ready, price=5):\n    ready()\n")
    source = "sys.path.append(sys.path[0] + '/site-packages')\nimport shop\nshop.sell(ready)"
    with running(sys.executable, script(tmp_path, source)) as process:
        shown = [
            "price = 5" in dumped(process.pid, app=app)
            for app in ([], ["sho"], ["shop"], [folder], folder.parent)
        ]
    assert shown == [False, False, True, True, True]


@pytest.mark.slow
def test_trio(tmp_path):
    source = """
        import trio
        async def fetch(number, lock):
            async with lock:
                await trio.sleep(600)
        async def main():
            async with trio.open_nursery() as nursery:
                for number in range(2):
                    nursery.start_soon(fetch, number, trio.Lock(), name=f"fetch {number}")
        start(trio.run, main, name="trio")
        ready()
    """
    for report in both_reports(tmp_path, source, text=False)[:2]:
        frames = [frame_of(stacks_of(report)[f"fetch {number}"], "fetch") for number in range(2)]
        assert [(frame["variables"]["number"], len(frame["contexts"])) for frame in frames] == [
            ("0", 1),
            ("1", 1),
        ]
        assert [each["name"] for each in report["stacks"] if each["kind"] == "thread"] == [
            "MainThread",
            "trio",
        ]
        assert stacks_of(report)["__main__.main"]["kind"] == "task" and report["findings"] == []


@pytest.mark.slow
def test_gevent(tmp_path):
    source = """
        from gevent import monkey; monkey.patch_all()
        import gevent, frametools
        def serve(order):
            time.sleep(600)
        jobs = [gevent.spawn(serve, order) for order in range(2)]
        jobs[0].name = "first"
        start(serve, 2, name="patched")
        gevent.sleep(0.01)
        frametools.dump(sys.stdout, "json")
        gevent.sleep(600)
    """
    for report in both_reports(tmp_path, source, text=False)[:2]:
        assert [each["name"] for each in report["stacks"] if each["kind"] == "thread"] == ["MainThread"]
        assert sorted(frame["variables"]["order"] for frame in frames_named(report, "serve")) == [
            "0",
            "1",
            "2",
        ]
        assert {stacks_of(report)[name]["kind"] for name in ("first", "patched")} == {"greenlet"}
