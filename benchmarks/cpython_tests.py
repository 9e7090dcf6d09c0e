"""How much of CPython's own tests of the language passes with each test method compiled.

It needs an interpreter that has the `test` package, and `os.fork`. Each module runs three times in forked
workers: plain, with `fullgraph=True`, and with breaks allowed. A test that doesn't pass plain isn't counted.
With breaks allowed, a pass may mean only that the code fell back to plain Python.

With `--specialiser`, which needs llvmlite, each test is run twice with the specialiser forced on: the first
run is observed, and the second is machine code. Only a test that passes twice in plain Python is counted.
"""

import argparse
import collections
import contextlib
import functools
import gc
import importlib
import importlib.util
import json
import logging
import multiprocessing
import os
import platform
import sys
import tempfile
import types
import unittest
from pathlib import Path
from unittest import mock

sys.path.insert(1, str(Path(__file__).resolve().parent.parent))

import frametools
from frametools import payoff

MODULES = """list tuple dict set iter generators exceptions with scope operator richcmp binop augassign
unpack class super property patma fstring keywordonlyarg positional_only_arg raise exception_variations
named_expressions dictcomps yield_from contextlib bool slice enumerate isinstance decorators"""
WRAPPERS = {
    "fullgraph": functools.partial(frametools.compile, fullgraph=True),
    "with breaks": frametools.compile,
}
SECONDS_TO_IMPORT = 60
WHOLLY, PARTLY = "ran as machine code to its end", "ran as machine code, and left it"


def simplify_unittest():
    """These build diffs and keep books with library code, which would be measured in place of the test."""

    def assert_equal(self, first, second, msg=None, seq_type=None):
        self.assertTrue(first == second, msg)

    @contextlib.contextmanager
    def sub_test(self, *args, **kwargs):
        yield

    case = unittest.TestCase
    case.assertMultiLineEqual = case.assertSequenceEqual = case.assertDictEqual = assert_equal
    case.subTest = sub_test


class Outcome(unittest.TestResult):
    status, note = "skipped", ""

    def addSuccess(self, test):
        self.status = "passed"

    def addError(self, test, err):
        self.status = "refused" if issubclass(err[0], frametools.GraphBreak) else "failed"
        self.note = f"{err[0].__name__}: {' '.join(str(err[1]).split())[:250]}"

    addFailure = addError


def tests_in(suite):
    for test in suite:
        yield from tests_in(test) if isinstance(test, unittest.TestSuite) else [test]


def run_once(wrap, test):
    method, outcome = getattr(test, test._testMethodName), Outcome()
    if isinstance(method, types.MethodType | types.FunctionType):
        setattr(test, test._testMethodName, wrap(method))
    unittest.TestSuite([test]).run(outcome)
    return outcome


def run_plain(test):
    return run_once(lambda method: method, test)


def run_plain_twice(test):
    outcome = run_plain(test)
    return run_plain(test) if outcome.status == "passed" else outcome


def specialised(method):
    compiled = frametools.compile(getattr(method, "__func__", method))
    handover = compiled.cache_clear.__self__.handover
    if hasattr(handover, "open_first"):  # A function that can't be compiled at all has no way in.
        handover.begin()  # The tracer would keep what it can capture whole.
    return types.MethodType(compiled, method.__self__) if isinstance(method, types.MethodType) else compiled


def run_specialised(test, **forcing):
    """The note of a test that passes says whether machine code ran."""
    from frametools.specialiser import observing
    from tests.specialiser.forcing import forced

    # The tests are in the standard library, which the specialiser would leave as it is.
    included = mock.patch.object(observing, "_WORKING_MODULES", observing._WORKING_MODULES | {"test"})
    # A loop that came back after each of a million exits would take minutes.
    patient = mock.patch.object(payoff, "BEFORE_CHANGING_OVER", payoff.BEFORE_CHANGING_OVER)
    with included, forced(level=0, **forcing) as seen, patient:
        outcome = run_once(specialised, test)
        if outcome.status == "passed":
            outcome = run_plain(test)  # The method is still the compiled one.
    if outcome.status == "passed" and "compiled" in seen:
        outcome.note = PARTLY if "left" in seen else WHOLLY
    return outcome


# Most tests make new classes in each run, so that guards fail. Those lead to exits, or else to general forms.
SPECIALISED = {
    "with exits": run_specialised,
    "general": functools.partial(run_specialised, unreliable=True),
}


def work(module, run, is_wanted, folder, pipe):
    """Sends each test's name before it runs, so that a hang or a crash can be put down to that test."""
    os.chdir(folder)
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)
    for test in tests_in(unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(module))):
        if type(test).__module__ == "doctest" or not is_wanted(test.id()):
            continue
        pipe.send((test.id(), "started", ""))
        gc.freeze()  # Many tests collect, and would go through all that has been compiled so far.
        outcome = run(test)
        pipe.send((test.id(), outcome.status, outcome.note))


def run_module(module, run, only, timeout):
    """The status and note of each test. After a hang or a crash, a new worker goes on with the next one."""
    results, context = {}, multiprocessing.get_context("fork")

    def is_wanted(name):
        return name not in results and (only is None or name in only)

    while True:
        running, fate = None, "timed out"
        reader, writer = context.Pipe(duplex=False)
        with tempfile.TemporaryDirectory() as folder, reader:
            with writer:
                worker = context.Process(target=work, args=(module, run, is_wanted, folder, writer))
                worker.start()
            try:
                while reader.poll(timeout if running else SECONDS_TO_IMPORT):
                    name, status, note = reader.recv()
                    running, results[name] = name if status == "started" else None, (status, note)
            except EOFError:
                fate = "crashed"
            finally:
                worker.kill()
                worker.join()
        if running is None:
            return results
        results[running] = fate, ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=[f"test_{name}" for name in MODULES.split()])
    parser.add_argument("--timeout", type=float, default=20, help="seconds for each test (default: 20)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the outcome of each test")
    parser.add_argument("--specialiser", action="store_true", help="force the specialiser on")
    options = parser.parse_args()
    for module in ("support", *options.modules):
        if not importlib.util.find_spec("test") or not importlib.util.find_spec(f"test.{module}"):
            parser.error(f"{sys.executable} has no test.{module}; many distributions leave the tests out")
    os.environ["FRAMETOOLS_STRICT"] = "1"
    logging.disable(logging.CRITICAL)
    simplify_unittest()
    if options.specialiser:
        baseline, runs = run_plain_twice, SPECIALISED
    else:
        baseline, runs = (
            run_plain,
            {label: functools.partial(run_once, wrap) for label, wrap in WRAPPERS.items()},
        )
    results = {label: {} for label in runs}
    print(f"{'Python ' + platform.python_version():28}{'tests':>7}" + "".join(f"{x:>13}" for x in runs))
    for module in options.modules:
        plain = run_module(f"test.{module}", baseline, None, options.timeout)
        counted = {name for name, (status, _) in plain.items() if status == "passed"}
        row = f"{module:28}{len(counted):7}"
        for label, run in runs.items():
            found = run_module(f"test.{module}", run, counted, options.timeout)
            results[label] |= {
                f"{module}:{name}": found.get(name, ("not run", "")) for name in sorted(counted)
            }
            row += f"{sum(status == 'passed' for status, _ in found.values()):13}"
        print(row, flush=True)
        if options.json:  # A long run may be cut short.
            options.json.write_text(json.dumps(results, indent=1), encoding="utf-8")
    for label, outcomes in results.items():
        counts = collections.Counter(status for status, _ in outcomes.values())
        share = counts["passed"] / max(len(outcomes), 1)
        details = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
        print(f"{label}: {share:.1%} of {len(outcomes):,} pass ({details})")
        if options.specialiser:
            notes = collections.Counter(note for _, note in outcomes.values())
            print(f"    {notes[WHOLLY]:,} {WHOLLY}; {notes[PARTLY]:,} {PARTLY}")


if __name__ == "__main__":
    main()
