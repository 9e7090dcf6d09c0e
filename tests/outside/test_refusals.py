"""What can't be read is refused in one sentence that names the cause, with status 1."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import frametools
from frametools.commands import main
from frametools.outside import symbols
from frametools.outside.images import permission
from frametools.outside.kernel.processes import is_running
from frametools.report import targets
from tests.outside.test_builds import STUCK, assert_ships, copied_interpreter
from tests.processes import python
from tests.targets import is_asleep, running, running_small, script, until

needs_gdb = pytest.mark.skipif(not shutil.which("gcore"), reason="needs gdb")


@pytest.fixture
def refusal(capsys):
    def refused(*arguments, status=1):
        assert main(["dump", *map(str, arguments)]) == status
        out, err = capsys.readouterr()
        assert out == "" and err.count("\n") == 1 and err.startswith("frametools dump: ")
        return err

    return refused


@pytest.fixture(scope="module")
def target():
    with running(sys.executable, "-c", STUCK) as process:
        yield process.pid


def test_no_such_process(refusal):
    assert "there is no process 999999999" in refusal(999_999_999)  # No Linux gives out a pid this high.


def test_not_python(refusal):
    with running("sh", "-c", "echo ready; exec sleep 600") as process:
        assert f"process {process.pid} is not a Python program" in refusal(process.pid)


def test_a_zombie(refusal):
    with subprocess.Popen([sys.executable, "-c", ""]) as process:
        until(lambda: not is_running(process.pid))
        assert "is a zombie" in refusal(process.pid)


@pytest.mark.parametrize(
    ("version", "message"),
    [(0x031000F0, "is Python 3.16.0, and frametools knows 3.11 to"), (0x030F00A2, "is Python 3.15.0a2, and")],
)
def test_an_unknown_version(refusal, target, monkeypatch, version, message):
    monkeypatch.setattr(
        targets, "find_runtime", lambda image: symbols.find_runtime(image)._replace(version=version)
    )
    assert message.removeprefix("is ") in refusal(target)


def test_a_checkout_that_was_never_built(target, tmp_path):
    leaves_layouts = shutil.ignore_patterns("_layout_*")
    shutil.copytree(frametools.__path__[0], tmp_path / "frametools", ignore=leaves_layouts)
    for arguments in (
        ["-m", "frametools", "dump", str(target)],
        ["-c", "import frametools, sys; frametools.snapshot(sys._getframe())"],
    ):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 1 and done.stderr.endswith("or run `python build_ffi.py`\n")


def test_an_unknown_build(refusal, target, monkeypatch):
    """Its runtime is not laid out as its version's is."""

    def shifted(image):
        found = symbols.find_runtime(image)
        return symbols.Runtime(found.address + 24, 0x030B00F0 if sys.version_info >= (3, 12) else 0x030C00F0)

    monkeypatch.setattr(targets, "find_runtime", shifted)
    assert "an unknown build" in refusal(target)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_an_old_python(refusal, tmp_path):
    """A program that exports what Python did before 3.11."""
    source = """
        #include <stdio.h>
        #include <unistd.h>
        void Py_GetVersion(void) {}
        int main() { puts("ready"); fflush(0); pause(); }
    """
    subprocess.run(["cc", "-rdynamic", "-xc", "-", "-o", tmp_path / "old"], input=source.encode(), check=True)
    with running(tmp_path / "old") as process:
        assert "is a Python older than 3.11" in refusal(process.pid)


def test_another_platform(refusal, target, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "needs Linux, and this is darwin" in refusal(target)
    assert "needs Linux" in refusal("--core", __file__)


def test_no_permission():
    """Root gives up its privileges, and anyone else meets a process that forbids debugging."""
    forbids = (
        "import ctypes, time; ctypes.CDLL(None).prctl(4, 0); print('ready', flush=True); time.sleep(600)"
    )
    # Another refusal imports everything first, because only root may be able to read the standard library.
    reader = "import contextlib, io, os, sys\nfrom frametools.commands import main\n"
    reader += "with contextlib.redirect_stderr(io.StringIO()): main(['dump', '4194304'])\n"
    reader += "if not os.getuid(): os.setuid(65534)\n"
    with running(sys.executable, "-c", forbids) as process:
        done = python("-c", reader + f"sys.exit(main(['dump', '{process.pid}']))")
    assert done.returncode == 1 and done.stderr.count("\n") == 1
    assert f"no permission to read process {process.pid}" in done.stderr and "sudo" in done.stderr


@pytest.mark.parametrize(
    ("scope", "user", "owner", "remedy"),
    [
        (None, 1000, 1001, "another user, so use sudo"),
        (1, 1000, 1000, "ptrace_scope is 1"),
        (3, 0, 0, "ptrace_scope is 3"),
        (1, 0, 1000, "--cap-add SYS_PTRACE"),
        (0, 1000, 1000, "has forbidden debugging"),
    ],
)
def test_the_remedy_fits_the_cause(monkeypatch, tmp_path, scope, user, owner, remedy):
    if scope is not None:
        (tmp_path / "scope").write_text(f"{scope}\n")
    monkeypatch.setattr(permission, "_SCOPE", tmp_path / "scope")
    monkeypatch.setattr(os, "geteuid", lambda: user)
    assert remedy in permission.why_forbidden(1234, {"Uid": f"{owner}\t" * 4})


def test_files_that_are_no_cores(refusal, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "empty").touch()
    assert "No such file" in refusal("--core", tmp_path / "missing")
    assert "not a regular file" in refusal("--core", tmp_path / "pipe")
    assert "is not a core file" in refusal("--core", tmp_path / "empty")
    assert "is not the core file of" in refusal("--core", "/bin/sh")


@pytest.mark.slow
@needs_gdb
def test_a_core_that_is_cut_off_or_whose_binary_has_moved(refusal, tmp_path, capsys):
    copies, env = copied_interpreter(tmp_path)
    with running_small(copies[0], script(tmp_path, STUCK, prelude=""), env=env) as process:
        until(lambda: is_asleep(process.pid))
        subprocess.run(["gcore", "-o", tmp_path / "core", str(process.pid)], check=True, capture_output=True)
    core, moved = tmp_path / f"core.{process.pid}", tmp_path / "moved"
    os.rename(copies[-1], moved)
    assert "has moved or changed: name it with --executable" in refusal("--core", core)
    shutil.copy("/bin/sh", copies[-1])
    assert "has moved or changed" in refusal("--core", core)
    assert "is not a binary that" in refusal("--core", core, "--executable", "/bin/sh")
    assert "would overwrite" in refusal("--core", core, "--output", core, status=2)
    assert main(["dump", "--core", str(core), "--executable", str(moved), "--format", "json"]) == 0
    assert_ships(json.loads(capsys.readouterr().out))
    for size in (core.stat().st_size // 2, 200):
        os.truncate(core, size)
        assert "is cut off" in refusal("--core", core)


def test_wrong_options(refusal, target, tmp_path):
    assert "either a process id or --core" in refusal(status=2)
    assert "either a process id or --core" in refusal(target, "--core", "x", status=2)
    assert "--pause goes with a process id" in refusal("--core", "x", "--pause", status=2)
    assert "--executable goes with --core" in refusal(target, "--executable", "x", status=2)
    assert "can't write to" in refusal(target, "--output", tmp_path / "no" / "folder", status=2)


def test_a_refusal_leaves_the_output_file_alone(refusal, tmp_path):
    (tmp_path / "earlier.txt").write_text("kept")
    refusal(999_999_999, "--output", tmp_path / "earlier.txt")
    assert (tmp_path / "earlier.txt").read_text() == "kept"


def test_from_code():
    with pytest.raises(frametools.UnreadableProcessError, match="there is no process"):
        frametools.dump(pid=999_999_999)
    with pytest.raises(TypeError, match="pid must be an int, not str"):
        frametools.dump(pid="1")
    with pytest.raises(ValueError, match="go with pid"):
        frametools.dump(pause=True)
