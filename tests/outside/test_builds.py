"""Python as people really run it: other builds, embedded, deleted, wrapped and in containers."""

import json
import os
import resource
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from frametools import UnreadableProcessError
from frametools.report.cores import report_on_core
from tests.targets import (
    dumped,
    frame_of,
    is_asleep,
    report_on,
    running,
    running_small,
    script,
    stacks_of,
    until,
)

# It needs nothing installed.
STUCK = """
import threading
def ship(orders, lock):
    with lock:
        for order in orders:
            if order == "b":
                print("ready", flush=True)
                threading.Event().wait()
ship(["a", "b", "c"], threading.Lock())
"""
BINARY = Path(sys.executable).resolve()
HOME = {"PYTHONHOME": sys.base_prefix}
LIBRARY_FOLDER = Path(sysconfig.get_config_var("LIBDIR"))


def assert_ships(report, source="threading.Event().wait()"):
    frame = frame_of(stacks_of(report)["MainThread"], "ship")
    assert frame["variables"]["orders"] == "['a', 'b', 'c']" and frame["location"]["source"] == source
    assert frame["contexts"][0]["manager"].startswith("<locked")
    assert (frame["loops"][0]["position"], frame["loops"][0]["total"]) == (2, 3)


def settled_report(process, **options):
    until(lambda: is_asleep(process.pid))
    return report_on(process.pid, **options)


@pytest.fixture
def stuck(tmp_path):
    return script(tmp_path, STUCK, prelude="")


def is_supported(python):
    check = "import sys; sys.exit(sys.version_info < (3, 11))"
    return os.path.exists(python) and subprocess.run([python, "-c", check]).returncode == 0


@pytest.mark.parametrize("python", [sys.executable, "/usr/bin/python3"])
def test_an_interpreter_with_nothing_installed(python, stuck):
    if not is_supported(python):
        pytest.skip("the system has no supported Python")
    with running(python, "-I", "-S", stuck) as process:
        assert_ships(settled_report(process))


def test_a_relative_filename_is_the_targets(stuck):
    code = "exec(compile(open('program.py').read(), 'program.py', 'exec'))"
    with running(sys.executable, "-c", code, cwd=stuck.parent) as process:
        assert_ships(settled_report(process))


def copied_interpreter(folder):
    """A copy of the binaries that have Python in them, and the environment in which it runs."""
    (folder / "bin").mkdir()
    copies = [shutil.copy(BINARY, folder / "bin" / "python")]
    if "libpython" in Path("/proc/self/maps").read_text():
        copies.append(shutil.copy(LIBRARY_FOLDER / sysconfig.get_config_var("INSTSONAME"), folder))
    return copies, HOME | {"LD_LIBRARY_PATH": f"{folder}:{LIBRARY_FOLDER}"}


@pytest.mark.parametrize("upgrade", [False, True], ids=["deleted", "upgraded"])
def test_binaries_that_have_gone_since_it_started(tmp_path, stuck, upgrade):
    copies, env = copied_interpreter(tmp_path)
    with running(copies[0], stuck, env=env) as process:
        for copy in copies:
            os.unlink(copy)
            if upgrade:
                shutil.copy("/bin/sh", copy)
        assert_ships(settled_report(process))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strip"), reason="needs binutils")
def test_a_stripped_build(tmp_path, stuck):
    copies, env = copied_interpreter(tmp_path)
    subprocess.run(["strip", "--strip-all", *copies], check=True, capture_output=True)
    with running(copies[0], stuck, env=env) as process:
        assert_ships(settled_report(process))


EMBEDDER = """
#include <Python.h>
int main(int count, char **arguments) {
    Py_Initialize();
    return PyRun_SimpleFile(fopen(arguments[1], "r"), arguments[1]);
}
"""


# The static one is among the quick tests, as conda-forge's interpreters in CI have no static library.
@pytest.mark.parametrize("linking", [pytest.param("shared", marks=pytest.mark.slow), "static"])
def test_a_program_that_embeds_python(tmp_path, stuck, linking):
    """The static one exports no symbols."""
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}"
    places = [LIBRARY_FOLDER / f"{name}.so"] if linking == "shared" else LIBRARY_FOLDER.glob(f"**/{name}.a")
    library = next(filter(Path.exists, places), None)
    if library is None or not shutil.which("cc"):
        pytest.skip(f"needs a C compiler and a {linking} libpython")
    (tmp_path / "host.c").write_text(EMBEDDER)
    flags = [
        f"-I{sysconfig.get_path('include')}",
        f"-Wl,-rpath,{LIBRARY_FOLDER}",
        "-no-pie",
        "-lm",
        "-lpthread",
        *(
            word
            for word in sysconfig.get_config_var("MODLIBS").split()
            if linking == "static" and word.startswith("-l")
        ),
    ]
    subprocess.run(["cc", "-o", tmp_path / "host", tmp_path / "host.c", library, *flags], check=True)
    with running(tmp_path / "host", stuck, env=HOME) as process:
        assert_ships(settled_report(process))


def test_the_id_of_a_thread_stands_for_its_process(tmp_path):
    source = "print(start(time.sleep, 600).native_id, flush=True)\ntime.sleep(600)"
    with running(sys.executable, script(tmp_path, source)) as process:
        assert report_on(int(process.first_line))["pid"] == process.pid


def test_a_core_that_the_kernel_wrote_says_what_killed_which_thread(tmp_path):
    source = """
        import ctypes, resource
        resource.setrlimit(resource.RLIMIT_CORE, [resource.getrlimit(resource.RLIMIT_CORE)[1]] * 2)
        def parse(row):
            ctypes.string_at(0)
        print("ready", flush=True)
        start(parse, "bad", name="parser").join()
    """
    pattern = Path("/proc/sys/kernel/core_pattern").read_text()
    if (
        not pattern.startswith("core")
        or resource.getrlimit(resource.RLIMIT_CORE)[1] != resource.RLIM_INFINITY
    ):
        pytest.skip("this machine writes no cores to the working directory")
    with running_small(sys.executable, script(tmp_path, source), cwd=tmp_path) as process:
        process.wait(60)
    (core,) = tmp_path.glob("core*")
    report = report_on_core(str(core), None, mask=True)
    core.unlink()
    assert report.notes[0] == "The process died of SIGSEGV at address 0x0, in thread parser."
    assert [frame.variables for frame in report.stacks[0].frames if not frame.library] == [{"row": "'bad'"}]


def test_a_wrappers_pid(stuck):
    with running("sh", "-c", f'sh -c "{sys.executable} {stuck}; true"; true') as process:
        report = report_on(process.pid)
        assert frame_of(stacks_of(report)["MainThread"], "ship")
        assert report["notes"] == [
            f"Process {process.pid} is a wrapper, so this is the Python below it, process {report['pid']}."
        ]


def test_a_wrapper_of_several(stuck):
    with running("sh", "-c", f"{sys.executable} {stuck} & {sys.executable} {stuck}; wait") as process:
        process.stdout.readline()
        reports = [*map(json.loads, dumped(process.pid, "json", children=True).splitlines())]
        assert [report["parent"] for report in reports] == [process.pid] * 2
        with pytest.raises(
            UnreadableProcessError, match=f"processes {reports[0]['pid']} and {reports[1]['pid']} below"
        ):
            report_on(process.pid)


def test_a_wrapped_programs_own_workers_are_no_rivals(tmp_path):
    source = f"import subprocess\nworker = subprocess.Popen([sys.executable, '-c', {STUCK!r}])\nworker.wait()"
    with running("sh", "-c", f"{sys.executable} {script(tmp_path, source)}; true") as process:
        until(lambda: stacks_of(report_on(process.pid))["MainThread"]["waiting_for"])
        assert "worker" in stacks_of(report_on(process.pid))["MainThread"]["frames"][0]["variables"]


def test_other_mount_and_pid_namespaces(tmp_path, stuck):
    """Its source is only inside, and outside the same path has another file."""
    enter = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*enter, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no namespaces")
    (inner := tmp_path / "inner").mkdir()
    (inner / "program.py").write_text("wrong = 'file'\n" * 20)
    command = f"mount -t tmpfs none {inner} && cp {stuck} {inner} && exec {sys.executable} {inner}/program.py"
    with running(*enter, "sh", "-c", command) as process:
        until(lambda: is_asleep(report_on(process.pid)["pid"]))
        for report in (report_on(process.pid), report_on(process.pid, pause=True)):
            assert_ships(report)
            assert not report["stacks"][0]["moved"]


SUBINTERPRETER = f"""
import importlib
module = importlib.import_module("_xxsubinterpreters" if sys.version_info < (3, 13) else "_interpreters")
def host():
    module.run_string(module.create(), {STUCK!r})
start(host, name="host").join()
"""


def test_a_subinterpreters_frames_follow_those_that_called_it(tmp_path):
    with running(sys.executable, script(tmp_path, SUBINTERPRETER)) as process:
        main, host = settled_report(process)["stacks"]
    assert (main["name"], host["name"]) == ("MainThread", "host (in interpreter 1)")
    assert [frame["function"] for frame in host["frames"]][3:6] == ["host", "<module>", "ship"]
    assert frame_of(host, "ship")["variables"]["order"] == "'b'"


def test_a_process_whose_first_thread_has_ended(tmp_path):
    source = f"import ctypes\nstart(exec, {STUCK!r}, {{}}, name='left')\nctypes.CDLL(None).syscall(60, 0)"
    if os.uname().machine != "x86_64":
        pytest.skip("the number of the system call is x86-64's")
    with running(sys.executable, script(tmp_path, source)) as process:
        until(lambda: "zombie" in Path(f"/proc/{process.pid}/status").read_text())
        assert frame_of(stacks_of(report_on(process.pid))["left"], "ship")["variables"]["order"] == "'b'"
