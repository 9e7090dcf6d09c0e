"""Running Python in a child process, against this checkout."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HAS_GIL = not sysconfig.get_config_var("Py_GIL_DISABLED")


def environment(**more):
    inherited = {k: v for k, v in os.environ.items() if k not in ("FORCE_COLOR", "NO_COLOR")}
    return {**inherited, "PYTHONPATH": str(ROOT), "PYTHONUTF8": "1", **more}


def python(*args, env=None, timeout=120, **options):
    command = [sys.executable, *map(str, args)]
    env = environment(**env or {})
    return subprocess.run(command, env=env, capture_output=True, encoding="utf-8", timeout=timeout, **options)


def output_of(*args, **options):
    done = python(*args, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
