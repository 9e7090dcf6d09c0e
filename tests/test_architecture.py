"""Imports point one way, and three walls keep dangerous knowledge where it belongs."""

import ast
import importlib.util
import opcode
import re

import pytest

from tests.processes import ROOT, output_of

# A part may import only from the parts before it.
ORDER = [
    *("location", "errors", "native", "bytecode", "frames", "guards", "graph", "trackers", "arrays"),
    *("backends", "tracer", "tracking", "script", "report", "explaining", "commands", "cli"),
]
NATIVE_MODULES = {"cffi", "_cffi_backend", "ctypes", "_ctypes"}
OPCODE_MODULES = {"dis", "opcode", "_opcode", "_opcode_metadata"}
VERSION_NAMES = {"version_info", "hexversion", "python_version_tuple", "get_python_version", "cache_tag"}
OPCODE_NAMES = {name for name in opcode.opmap if "_" in name}  # COPY or CALL may be anybody's word
IMPORTERS = {"__import__", "import_module"}


def part_of(path):
    return path.split("/")[0].removesuffix(".py")


def imports(path, tree):
    """The line and dotted name of every import, wherever it stands and however it is spelled."""
    package = ".".join(["frametools", *path.split("/")[:-1]])
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((node.lineno, f"{module}.{alias.name}") for alias in node.names)
        elif isinstance(node, ast.Call) and word(node.func) in IMPORTERS and node.args:
            name = node.args[0].values[0] if isinstance(node.args[0], ast.JoinedStr) else node.args[0]
            if isinstance(name, ast.Constant):
                yield node.lineno, importlib.util.resolve_name(name.value, package)


def word(node):
    """The identifier, or the whole string, that a node spells."""
    field = {ast.Name: "id", ast.Attribute: "attr", ast.alias: "name", ast.Constant: "value"}.get(type(node))
    value = field and getattr(node, field)
    return value if isinstance(value, str) else None


def out_of_order(path, tree):
    if part_of(path) not in ORDER:
        yield 1, "a part with no place in the order"
        return
    allowed = {*ORDER[: ORDER.index(part_of(path)) + 1], "__version__"}
    for line, name in imports(path, tree):
        # Going through the package's own table of names could reach any part.
        top, part, *_ = [*name.split("."), ""]
        if top == "frametools" and part not in allowed:
            yield line, name


def wall(modules, parts, words=frozenset()):
    def breaches(path, tree):
        if part_of(path) not in parts:
            yield from ((line, name) for line, name in imports(path, tree) if name.split(".")[0] in modules)
            yield from ((node.lineno, word(node)) for node in ast.walk(tree) if word(node) in words)

    return breaches


CHECKS = {
    "order": out_of_order,
    "native": wall(NATIVE_MODULES, {"native"}),
    "version": wall(OPCODE_MODULES, {"native", "bytecode"}, VERSION_NAMES | OPCODE_NAMES),
    "numpy": wall({"numpy", "numba"}, {"arrays", "backends"}),
}


def sources():
    package = ROOT / "frametools"
    paths = {file.relative_to(package).as_posix(): file for file in sorted(package.rglob("*.py"))}
    return {
        path: file
        for path, file in paths.items()
        if path not in ("__init__.py", "__main__.py", "report/__init__.py")
    }


@pytest.mark.parametrize("check", CHECKS)
def test_the_package_obeys(check):
    assert "native/pointer.py" in sources()
    faults = [
        f"{path}:{line}: {what}"
        for path, file in sources().items()
        for line, what in CHECKS[check](path, ast.parse(file.read_bytes()))
    ]
    assert faults == []


@pytest.mark.parametrize(
    ("check", "source", "refused_in", "allowed_in"),
    [
        ("order", "import frametools.tracer.cache", "frames/a.py", "cli.py"),
        ("order", "from frametools import report", "tracking.py", "cli.py"),
        ("order", "from ..trackers.base import X", "guards/a.py", "arrays/a.py"),
        ("order", "from .. import graph", "guards/__init__.py", "graph/a.py"),
        ("order", "def f():\n from frametools.cli import main", "report/a.py", "cli.py"),
        ("order", "if TYPE_CHECKING:\n from frametools.graph import X", "native/a.py", "tracer/a.py"),
        ("order", "importlib.import_module('frametools.arrays')", "trackers/a.py", "tracer/a.py"),
        ("order", "__import__(f'frametools.backends.{x}')", "graph/a.py", "tracer/a.py"),
        ("order", "from frametools import track", "cli.py", None),
        ("order", "import frametools", "cli.py", None),
        ("order", "pass", "utils.py", "errors.py"),
        ("native", "import ctypes.util", "frames/a.py", "native/a.py"),
        ("native", "def f():\n from cffi import FFI", "bytecode/a.py", "native/a.py"),
        ("native", "__import__('_cffi_backend')", "cli.py", "native/a.py"),
        ("version", "sys.version_info >= (3, 12)", "frames/a.py", "bytecode/a.py"),
        ("version", "from sys import hexversion as v", "tracer/a.py", "native/a.py"),
        ("version", "name == 'LOAD_FAST'", "tracer/a.py", "bytecode/a.py"),
        ("version", "import dis", "frames/a.py", "bytecode/a.py"),
        ("numpy", "def f():\n import numpy as np", "trackers/a.py", "arrays/a.py"),
        ("numpy", "if TYPE_CHECKING:\n from numpy.typing import NDArray", "tracer/a.py", "backends/a.py"),
    ],
)
def test_each_check_can_fail(check, source, refused_in, allowed_in):
    assert list(CHECKS[check](refused_in, ast.parse(source)))
    assert allowed_in is None or not list(CHECKS[check](allowed_in, ast.parse(source)))


@pytest.mark.parametrize(("first", "expected"), [("", "False"), ("import numpy", "True")])
def test_numpy_is_loaded_only_by_the_users_program(first, expected):
    modules = [
        "frametools." + re.sub(r"(/__init__)?\.py$", "", path).replace("/", ".")
        for path in sources()
        if part_of(path) not in ("arrays", "backends") and "/_layout_" not in path
    ]
    program = f"{first}\nimport sys, {', '.join(modules)}\nprint('numpy' in sys.modules)"
    assert output_of("-c", program).strip() == expected
