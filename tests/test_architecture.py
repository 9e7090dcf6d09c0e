"""Imports point one way, and three walls keep dangerous knowledge where it belongs."""

import ast
import collections
import functools
import graphlib
import importlib.util
import itertools
import opcode
import operator
import re

import pytest

from tests.processes import ROOT, output_of

# In each of these packages, a listed part may import only from the listed parts before it.
ORDERS = {
    "": """location errors native bytecode frames outside shadowing script report payoff forking bugs guards
        graph trackers arrays machine backends tracer specialiser dispatch tracking explaining commands
        pytest_plugin""".split(),
    "native": "pointer layouts slots system".split(),
    "native/layouts": "releases structs memory selftest doctor internals objects object_checks".split(),
    "native/slots": "frame_objects hooks atomic tables unwinding reader tailoring shortcuts stacks".split(),
    "frames": "classes values views paths progress snapshots walking".split(),
    "outside": "kernel images symbols builds reader objects routines frames program c_stacks".split(),
    "report": "model values findings writers triggers".split(),
    "report/values": """names command_lines pairs masking secrets environment lexing literals passages line
        builtins standard libraries describing""".split(),
    "trackers": "core values calls context".split(),
    "tracer": "planning state interpreter regions handlers segment capture".split(),
    "specialiser": """recording profiles observing items state shapes assumptions lessons writer holding
        narrowing prelude general operations merging units entering rebuilding program""".split(),
    "dispatch": """pacing auto choosing entries driver_importlib_bootstrap leaving handing_over spells
        specialising_importlib_bootstrap cache linking tiers api tracing""".split(),
    "machine": "workers ir llvm values runtime writer rules".split(),
    "machine/rules": "numbers arrays objects".split(),
    "machine/rules/arrays": "base loops elementwise indexing creating reducing".split(),
    "backends/llvm": "grouping runtime lowering runner".split(),
}
# Someone who works on reports never has to open the tracer, nor the other way round.
SEEING, CAPTURING = (
    {"outside", "report"},
    set(
        """payoff forking bugs guards graph trackers arrays machine backends tracer specialiser dispatch
        tracking""".split()
    ),
)
NATIVE_MODULES = {"cffi", "_cffi_backend", "ctypes", "_ctypes"}
OPCODE_MODULES = {"dis", "opcode", "_opcode", "_opcode_metadata"}
VERSION_NAMES = {"version_info", "hexversion", "python_version_tuple", "get_python_version", "cache_tag"}
OPCODE_NAMES = {name for name in opcode.opmap if "_" in name}  # COPY or CALL may be anybody's word
NUMPY_FOLDERS = {"arrays", "machine/rules/arrays", "backends"}
IMPORTERS = {"__import__", "import_module", "import_whole"}


def part_of(path):
    return path.split("/")[0].removesuffix(".py")


def is_within(path, parts):
    """Each part is a folder or a module, as a path without its suffix."""
    return f"{path.removesuffix('.py')}/".startswith(tuple(f"{part}/" for part in parts))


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


def crossings(path, tree):
    """For each import within the project: its line, the package that holds both ends, and the two parts."""
    here = path.removesuffix(".py").split("/")
    for line, name in imports(path, tree):
        top, *there = name.split(".")
        if top != "frametools" or there == ["__version__"]:
            continue
        shared = sum(itertools.takewhile(bool, map(operator.eq, here, there)))
        package = "/".join(here[:shared])
        part = there[shared] if shared < len(there) else ""
        is_module = any(
            (ROOT / "frametools" / package / name).exists() for name in (part or "?", f"{part}.py")
        )
        if shared < len(here):
            yield line, package, here[shared], part if is_module else "__init__"


def out_of_order(path, tree):
    if part_of(path) not in ORDERS[""]:
        yield 1, "a part with no place in the order"
    for line, package, importer, imported in crossings(path, tree):
        order = ORDERS.get(package, [])
        is_backwards = importer in order and imported in order[order.index(importer) :]
        # Going through the top package's own table of names could reach any part.
        is_forbidden = not package and (
            imported == "__init__" or (importer in CAPTURING and imported in SEEING)
        )
        if is_backwards or is_forbidden:
            yield line, f"{package}/{imported}"


def circles(trees):
    """A circle among the modules and sub-packages of each package that has one."""
    graphs = collections.defaultdict(graphlib.TopologicalSorter)
    for path, tree in trees.items():
        for _, package, importer, imported in crossings(path, tree):
            graphs[package].add(importer, imported)
    for package, graph in graphs.items():
        try:
            graph.prepare()
        except graphlib.CycleError as error:
            yield package, error.args[1]


def namesakes(trees):
    """For each name that several classes have, their files. A leading underscore makes no difference."""
    homes = collections.defaultdict(list)
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(path)
    return {name: paths for name, paths in homes.items() if len(paths) > 1}


def wall(modules, parts, words=frozenset()):
    def breaches(path, tree):
        if not is_within(path, parts):
            yield from ((line, name) for line, name in imports(path, tree) if name.split(".")[0] in modules)
            yield from ((node.lineno, word(node)) for node in ast.walk(tree) if word(node) in words)

    return breaches


def machine_needs_a_graph(path, tree):
    """A front end that has no graph and no NumPy can use all of `machine/` but the array rules."""
    if part_of(path) == "machine" and not is_within(path, NUMPY_FOLDERS):
        for line, package, _, imported in crossings(path, tree):
            if not package and imported in ("graph", "trackers", "arrays"):
                yield line, imported


CHECKS = {
    "order": out_of_order,
    "native": wall(NATIVE_MODULES, {"native"}),
    "version": wall(OPCODE_MODULES, {"native", "bytecode"}, VERSION_NAMES | OPCODE_NAMES),
    "numpy": wall({"numpy"}, NUMPY_FOLDERS),
    "llvmlite": wall({"llvmlite"}, {"machine/llvm/jit"}),
    "machine": machine_needs_a_graph,
}


def sources():
    package = ROOT / "frametools"
    paths = {file.relative_to(package).as_posix(): file for file in sorted(package.rglob("*.py"))}
    return {path: file for path, file in paths.items() if path not in ("__init__.py", "__main__.py")}


@functools.cache
def parsed():
    return {path: ast.parse(file.read_bytes()) for path, file in sources().items()}


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.slow
@pytest.mark.portable
def test_the_package_obeys(check):
    assert "native/pointer.py" in sources()
    faults = [
        f"{path}:{line}: {what}"
        for path, tree in parsed().items()
        for line, what in CHECKS[check](path, tree)
    ]
    assert faults == []


@pytest.mark.portable
def test_no_modules_import_each_other():
    assert dict(circles(parsed())) == {}


@pytest.mark.portable
def test_no_two_classes_share_a_name():
    assert namesakes(parsed()) == {}


def test_a_private_or_nested_namesake_is_found():
    trees = {
        "report/a.py": ast.parse("class Loop: pass\nclass Line: pass"),
        "graph/a.py": ast.parse("def f():\n class _Loop: pass"),
    }
    assert namesakes(trees) == {"Loop": ["report/a.py", "graph/a.py"]}


def test_a_circle_through_a_typing_import_is_found():
    trees = {
        "report/model.py": ast.parse("if TYPE_CHECKING:\n from frametools.report.values.line import Line"),
        "report/values/line.py": ast.parse("from frametools.report.model import Report"),
    }
    assert [(package, set(circle)) for package, circle in circles(trees)] == [("report", {"model", "values"})]


@pytest.mark.parametrize(
    ("check", "source", "refused_in", "allowed_in"),
    [
        ("order", "import frametools.dispatch.cache", "frames/a.py", "commands/a.py"),
        ("order", "from frametools import report", "tracking.py", "commands/a.py"),
        ("order", "from ..trackers.base import X", "guards/a.py", "arrays/a.py"),
        ("order", "from .. import graph", "guards/__init__.py", "graph/a.py"),
        ("order", "def f():\n from frametools.commands import main", "report/a.py", "commands/a.py"),
        ("order", "if TYPE_CHECKING:\n from frametools.graph import X", "native/a.py", "tracer/a.py"),
        ("order", "importlib.import_module('frametools.arrays')", "trackers/a.py", "tracer/a.py"),
        ("order", "__import__(f'frametools.backends.{x}')", "graph/a.py", "tracer/a.py"),
        ("order", "from frametools.trackers.values import X", "trackers/core/a.py", "trackers/calls/a.py"),
        ("order", "from ..writers import as_text", "report/findings/a.py", "report/triggers/a.py"),
        ("order", "from frametools.report import describe", "tracer/a.py", "explaining/a.py"),
        ("order", "from frametools import track", "commands/a.py", None),
        ("order", "import frametools", "commands/a.py", None),
        ("order", "pass", "utils.py", "errors.py"),
        ("native", "import ctypes.util", "frames/a.py", "native/a.py"),
        ("native", "def f():\n from cffi import FFI", "bytecode/a.py", "native/a.py"),
        ("native", "__import__('_cffi_backend')", "commands/a.py", "native/a.py"),
        ("version", "sys.version_info >= (3, 12)", "frames/a.py", "bytecode/a.py"),
        ("version", "from sys import hexversion as v", "tracer/a.py", "native/a.py"),
        ("version", "name == 'LOAD_FAST'", "tracer/a.py", "bytecode/a.py"),
        ("version", "import dis", "frames/a.py", "bytecode/a.py"),
        ("numpy", "def f():\n import numpy as np", "trackers/a.py", "arrays/a.py"),
        ("numpy", "if TYPE_CHECKING:\n from numpy.typing import NDArray", "tracer/a.py", "backends/a.py"),
        ("numpy", "import numpy", "machine/rules/numbers/a.py", "machine/rules/arrays/a.py"),
        ("llvmlite", "import llvmlite.binding", "machine/llvm/assembly.py", "machine/llvm/jit.py"),
        ("machine", "from frametools.graph import Node", "machine/writer.py", "machine/rules/arrays/a.py"),
        ("order", "from frametools.machine.writer import X", "machine/ir/a.py", "machine/rules/a.py"),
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
        if not is_within(path, {"arrays", "machine", "backends", "pytest_plugin"}) and "/_layout_" not in path
    ]
    program = f"{first}\nimport sys, {', '.join(modules)}\nprint('numpy' in sys.modules)"
    assert output_of("-c", program).strip() == expected
