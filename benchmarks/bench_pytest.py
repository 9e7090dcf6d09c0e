"""A pytest run with the plugin loaded, against one without it."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import show

ROUNDS = 15
PLUGIN = ["-p", "frametools.pytest_plugin"]


def run_time(folder, options):
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Installed modules aren't compiled on each run.
    command = [sys.executable, "-m", "pytest", "-q", *options]
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_empty.py").write_text("".join(f"def test_{n}(): pass\n" for n in range(200)))
        variants = [[], PLUGIN, [*PLUGIN, "--frametools-timeout=60"]]
        rounds = [[run_time(folder, options) for options in variants] for _ in range(ROUNDS)]
    without, unused, used = map(min, zip(*rounds, strict=True))
    show("200 empty tests, plugin unused / no plugin", unused / without, "about 1x")
    show("the same with a timeout set / no plugin", used / without)


if __name__ == "__main__":
    main()
