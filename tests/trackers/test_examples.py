"""The examples about tracking, run as a user would."""

import os
import pathlib
import subprocess
import sys

ROOT = pathlib.Path(__file__).parents[2]


def output_of(name):
    command, environment = [sys.executable, ROOT / "examples" / name], os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True, timeout=60
    ).stdout


def test_training_loop():
    first, second, third = output_of("training_loop.py").split("\nstep ")
    assert "model['weight']: 0.0 -> 1.625" in first
    assert "losses[0]: <missing> -> 35.0" in first
    assert "cfg.lr: 0.125 -> 0.0625" in second
    assert "cfg.lr" not in first + third
    assert "samples" not in first + second + third


def test_custom_tracker():
    lines = output_of("custom_tracker.py").splitlines()
    assert (lines[0], lines[-1]) == ("length: 100000", "vocabulary.version: 0 -> 1")
    assert not any("words" in line for line in lines)
