"""Files as a target with another root directory sees them."""

import os
import shutil
import subprocess
import sys

import pytest

from frametools.outside.kernel.roots import resolve
from tests.outside.test_builds import STUCK, assert_ships, settled_report
from tests.processes import environment
from tests.targets import running


def needs_namespaces(*enter):
    if not shutil.which("unshare") or subprocess.run([*enter, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no namespaces")
    return enter


@pytest.fixture
def root(tmp_path):
    """Above the root, and in our own, the same paths lead to other files or to none."""
    (release := tmp_path / "root/srv/releases/7").mkdir(parents=True)
    (release / "app.py").write_text("inside")
    (release.parent / "shared.py").write_text("inside")
    (tmp_path / "srv").mkdir()
    links = {
        "app.py": "/srv/releases/7/app.py",
        "srv/current": "/srv/releases/7",
        "srv/relative": "../srv/current",
        "srv/climbing": "../../../srv/releases",
        "srv/loop": "/srv/loop",
    }
    for name, target in links.items():
        (tmp_path / "root" / name).symlink_to(target)
    return str(tmp_path / "root")


@pytest.mark.parametrize(
    "path",
    [
        "/app.py",
        "/srv/current/app.py",
        "/srv/current/../shared.py",
        "/srv//relative/./app.py",
        "/srv/climbing/shared.py",
        "/../../srv/releases/shared.py",
        "current/app.py",
        "../../app.py",
    ],
)
def test_a_path_stays_within_the_root(root, path):
    with open(resolve(path, root, f"{root}/srv")) as file:
        assert file.read() == "inside"


@pytest.mark.parametrize("path", ["/srv/loop", "/missing/../app.py"])
def test_a_path_that_leads_nowhere(root, path):
    with pytest.raises(OSError):
        open(resolve(path, root, root))


def test_source_behind_an_absolute_link_in_a_container(tmp_path):
    enter = needs_namespaces("unshare", "--map-root-user", "--mount")
    (tmp_path / "real").write_text(STUCK)
    (inner := tmp_path / "inner").mkdir()
    (inner / "program.py").write_text("wrong = 'file'\n" * 20)
    (link := tmp_path / "current").symlink_to(inner)
    command = f"mount -t tmpfs none {inner} && cp {tmp_path}/real {inner}/program.py"
    with running(*enter, "sh", "-c", f"{command} && exec {sys.executable} {link}/program.py") as process:
        assert_ships(settled_report(process))


@pytest.mark.parametrize("level", [1, 2])
def test_hidepid_is_named(level):
    if os.getuid():
        pytest.skip("needs two users")
    enter = needs_namespaces("unshare", "--mount", "--pid", "--fork", "--mount-proc")
    # The first refusal imports everything, because only root may be able to read the standard library.
    reader = """
import ctypes, os, subprocess
from frametools.commands import main
hidden = subprocess.Popen(["sleep", "600"])
main(["dump", "99"]), main(["dump", str(os.getpid()), "--output", os.devnull])
os.setgroups([]), os.setgid(65534), os.setuid(65534)
ctypes.CDLL(None).prctl(4, 1)  # This lets the process read itself again.
main(["dump", str(hidden.pid)]), main(["dump", "99"]), main(["dump", str(os.getpid()), "--children"])
"""
    command = f'mount -t proc -o hidepid={level} none /proc && exec "$@"'
    arguments = *enter, "sh", "-c", command, "sh", sys.executable, "-c", reader
    done = subprocess.run(arguments, env=environment(), capture_output=True, text=True, timeout=60)
    _, hidden, missing = done.stderr.splitlines()
    assert "hidepid" in hidden and "sudo" in hidden and missing.endswith("there is no process 99")
    assert "Left out: /proc doesn't show process" in done.stdout
