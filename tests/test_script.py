"""`frametools run` against plain `python`, which is the oracle."""

import py_compile
import sys
import zipfile

import pytest

from tests.processes import output_of, python

PROBE = b"""
import __main__, atexit, pickle, sys, threading
class Point: pass
def annotated(x: int): pass
print(sorted(globals()), __name__, __file__, __doc__, __package__, __spec__ and __spec__.name)
print(type(__loader__).__name__, type(__builtins__), vars(__main__) is globals(), annotated.__annotations__)
print(sys.argv, sys.path, threading.active_count(), sys.gettrace(), sys.getprofile())
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Point()))), sys.argv))
"""
SPAWN = b"""
import multiprocessing
def square(n): return n * n
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(square, [2, 3]))
"""


def both(folder, *arguments, flags=(), **options):
    plain = python(*flags, *arguments, cwd=folder, **options)
    ours = python(*flags, "-m", "frametools", "run", *arguments, cwd=folder, **options)
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout), ours.stderr
    return plain, ours


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    (folder / "app").mkdir()
    for name in ("probe.py", "-odd name", "app/__main__.py", "app/tool.py"):
        (folder / name).write_bytes(PROBE)
    (folder / "link.py").symlink_to("app/tool.py")
    py_compile.compile(folder / "probe.py", folder / "compiled.pyc")
    with zipfile.ZipFile(folder / "app.zip", "w") as archive:
        archive.writestr("__main__.py", PROBE)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["probe.py", "--", "--every", "x", "-m", "--help", ""],
        ["./app/../app/tool.py"],
        ["--", "-odd name", "--"],
        ["link.py"],
        ["compiled.pyc"],
        ["app", "1"],
        ["app.zip"],
        ["-m", "app.tool", "--", "--format", "-h"],
        ["-mapp", "1"],
        ["-", "1"],
    ],
    ids=" ".join,
)
def test_the_program_sees_the_same_world(programs, arguments):
    plain, ours = both(programs, *arguments, input=PROBE.decode())
    assert (plain.returncode, ours.stderr) == (0, "")


def test_safe_path(programs):
    assert both(programs, "app/tool.py", flags=["-P"])[0].returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "succeeds"),
    [
        ("\ufeffprint('é')".encode(), True),
        ("#!/bin/x\r\n# coding: latin-1\r\nprint('''é\r\n''')\r\n".encode("latin-1"), True),
        (b"", True),
        pytest.param(SPAWN, True, marks=pytest.mark.slow),
        (b"import threading; threading.Timer(0.05, print, ['late']).start()", True),
        (b"raise SystemExit(7)", False),
        (b"raise SystemExit('why')", False),
        (b"raise KeyboardInterrupt", False),
        (b"import sys; sys.excepthook = lambda *a: print('mine'); 1 / 0", False),
        (b"print('never')\ndef f(:", False),
        (b"print('\xe9')", False),
        (b"print(1)\n# caf\xe9\n", False),
        ("print(1)".encode("utf-16"), False),
    ],
    ids=lambda each: repr(each)[:40],
)
def test_sources_and_endings(tmp_path, source, succeeds):
    (tmp_path / "program.py").write_bytes(source)
    plain, ours = both(tmp_path, "program.py")
    assert (plain.returncode == 0) == succeeds
    if "SyntaxError" in plain.stderr:  # `compile` and the interpreter's reader of files word it differently.
        assert ours.stderr.splitlines()[-1].startswith("SyntaxError: ")
    else:
        assert ours.stderr.splitlines()[-1:] == plain.stderr.splitlines()[-1:]
    assert "frametools/script.py" not in ours.stderr


def test_the_scripts_neighbours_win_over_modules_that_frametools_uses(tmp_path):
    for name in ("json", "html", "queue"):
        (tmp_path / f"{name}.py").write_text("print('my', __name__)")
    (tmp_path / "main.py").write_text("import json, html, queue\nn = 0\n1 / n")
    plain, ours = both(tmp_path, "main.py")
    assert plain.stdout == "my json\nmy html\nmy queue\n"
    assert "n = 0" in ours.stderr


@pytest.mark.parametrize("names", ["tokenize opcode", "linecache token re", "all"])
def test_no_neighbour_of_the_script_gets_into_a_report(tmp_path, names):
    (tmp_path / "app").mkdir()
    for name in sys.stdlib_module_names if names == "all" else names.split():
        (tmp_path / "app" / f"{name}.py").write_text("print('my', __name__)")
    (tmp_path / "app/main.py").write_text("import opcode, token, sys\nfor n in range(1):\n    1 / n")
    done = python("-m", "frametools", "run", "app/main.py", cwd=tmp_path)
    mine = [name for name in ("opcode", "token") if (tmp_path / "app" / f"{name}.py").exists()]
    assert done.stdout == "".join(f"my {name}\n" for name in mine)
    assert done.returncode == 1 and "    1 / n\n" in done.stderr and "n = 0" in done.stderr


def test_a_late_import_of_ours_gets_the_standard_module(tmp_path):
    for name in ("fractions", "decimal", "xml"):
        (tmp_path / f"{name}.py").write_text("mine = True")
    (tmp_path / "main.py").write_text("""
import frametools, decimal, sys
ours = {}
exec(compile("import fractions, xml.dom", frametools.__file__, "exec"), ours)
import fractions, xml
print(ours["fractions"].Fraction(1, 2), ours["xml"].dom.__name__, fractions.mine, xml.mine)
print(sys.modules["decimal"] is decimal, decimal.mine)
""")
    assert (
        output_of("-m", "frametools", "run", "main.py", cwd=tmp_path) == "1/2 xml.dom True True\nTrue True\n"
    )


@pytest.mark.parametrize("arguments", [["missing.py"], ["-m", "missing"], ["."]], ids=" ".join)
def test_nothing_to_run(tmp_path, arguments):
    plain, ours = both(tmp_path, *arguments)
    assert plain.returncode != 0
    assert ours.stderr.partition(": ")[2] == plain.stderr.partition(": ")[2]
