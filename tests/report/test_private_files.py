"""The files that `--output` creates."""

import os
import subprocess
import sys

import pytest

from frametools.report.model import Report
from frametools.report.triggers.destination import Destination
from tests.processes import output_of
from tests.targets import running


@pytest.fixture(autouse=True)
def open_umask():
    usual = os.umask(0)
    yield
    os.umask(usual)


def modes(folder):
    return {path.name: path.stat().st_mode & 0o777 for path in folder.iterdir()}


def test_a_new_file_is_its_owners_alone(tmp_path):
    destination = Destination(str(tmp_path / "a.html"), "html")
    assert modes(tmp_path) == {"a.html": 0o600}
    (tmp_path / "a.html").unlink()
    destination.write(Report("dump"))
    destination.write(Report("dump", pid=0))  # A worker's page has a file of its own.
    assert modes(tmp_path) == {"a.html": 0o600, "a.0.html": 0o600}


def test_a_file_that_exists_keeps_its_mode(tmp_path):
    (path := tmp_path / "a.txt").touch(0o664)
    Destination(str(path), "text").write(Report("dump"))
    assert modes(tmp_path) == {"a.txt": 0o664} and path.read_text()


def test_dump_makes_its_file_private_too(tmp_path):
    with running(sys.executable, "-c", "print(flush=True); input()", stdin=subprocess.PIPE) as process:
        output_of("-m", "frametools", "dump", process.pid, "--output", tmp_path / "a.txt")
    assert modes(tmp_path) == {"a.txt": 0o600}
