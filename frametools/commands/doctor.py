"""`frametools doctor`: says whether frames can be read on this interpreter."""

from __future__ import annotations

import argparse
import sys

from frametools import __version__
from frametools.native.layouts.doctor import diagnose


def add_options(parser: argparse.ArgumentParser) -> None:
    """This command has none."""


def act(options: argparse.Namespace) -> int:
    diagnosis = diagnose()
    print(f"frametools   {__version__}")
    print(f"interpreter  {diagnosis.interpreter} at {sys.executable}")
    print(f"layout       {diagnosis.layout or 'none'}")
    print(f"self-test    {'passed' if diagnosis.problem is None else 'FAILED: ' + diagnosis.problem}")
    return 0 if diagnosis.problem is None else 1
