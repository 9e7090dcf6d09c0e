"""Compiles a graph to a function that warns and raises from the user's own file and line."""

from __future__ import annotations

import ast
import random
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from frametools.bytecode.code import inner_function
from frametools.bytecode.transfers import uninterrupted
from frametools.graph.emit import Emitter
from frametools.graph.nodes import Compound, Node, Origin, Region
from frametools.graph.operators import INPLACE
from frametools.guards.writer import Names


def to_function(graph: Region) -> Callable[..., tuple[Any, ...]]:
    """A function of the graph's inputs that returns a tuple of its outputs."""
    emitter = _RunningEmitter(graph)
    definition = emitter.function("graph")
    first_line = min((node.location.lineno for node in graph.nodes if node.location), default=1)
    return _define(definition, first_line, emitter.constants, emitter.home, graph.name)


class _RunningEmitter(Emitter):
    reuses_variables = True

    def __init__(self, graph: Region) -> None:
        super().__init__(graph, Names(["graph"]))
        self.home = graph.origin or Origin("<graph>", {})
        self.constants: dict[str, object] = {}
        self._constant_names: dict[int, str] = {}
        self._generators = [
            each
            for each in graph.inputs
            if each.info and each.info.certainty and each.info.type is random.Random
        ]
        self._bound: dict[tuple[Node, str], str] = {}

    def constant(self, value: Any) -> ast.expr:
        if id(value) not in self._constant_names:
            self._constant_names[id(value)] = name = self.names.fresh("constant")
            self.constants[name] = value
        return ast.Name(self._constant_names[id(value)], ast.Load())

    def function(self, name: str) -> ast.FunctionDef:
        definition = super().function(name)
        for (owner, method), variable in self._bound.items():
            bound = ast.Attribute(ast.Name(self.variables[owner], ast.Load()), method, ast.Load())
            definition.body.insert(0, ast.Assign([ast.Name(variable, ast.Store())], bound))
        return definition

    def method(self, node: Node, attribute: ast.expr) -> ast.expr:
        """`random.random` is a bound method, which CPython calls faster than one that it has to look up."""
        owner = node.args[0]
        if not any(owner is each for each in self._generators):
            return attribute
        if (owner, node.target) not in self._bound:
            self._bound[owner, node.target] = self.names.fresh(node.target)
        return ast.Name(self._bound[owner, node.target], ast.Load())

    def outermost_loop(self, loop: Compound, statement: ast.stmt) -> ast.stmt:
        """An `errstate` around the program's loop is inside ours, so it is entered and left on each pass.

        That is done in Python, where Ctrl-C may strike and leave the modes changed. This puts them back.
        """
        inner = next((node for node in loop.regions[0].walk() if node.op == "errstate"), None)
        if inner is None:
            return statement
        return ast.With([ast.withitem(ast.Call(self.constant(inner.target), [], []))], [statement])

    def is_foreign(self, node: Node) -> bool:
        return node.origin is not None and not self.home.matches(node.origin)

    def relocate(self, node: Node, tree: ast.expr) -> ast.expr:
        """A code object has one file, so an expression from another gets a small function of its own."""
        assert node.origin is not None
        names = sorted({part.id for part in ast.walk(tree) if isinstance(part, ast.Name)})
        definition = ast.parse(f"def graph({', '.join(names)}): pass").body[0]
        assert isinstance(definition, ast.FunctionDef)
        definition.body = [ast.Raise(tree) if node.op == "raise" else ast.Return(tree)]
        if node.target in INPLACE:  # Threads may switch after a call, and mustn't within `counts[k] += 1`.
            assert isinstance(tree, ast.Call)
            result, (left, right) = self.names.fresh("result"), tree.args
            definition.body = [
                ast.Assign([ast.Name(result, ast.Store())], left),
                ast.copy_location(
                    ast.AugAssign(ast.Name(result, ast.Store()), INPLACE[node.target](), right), tree
                ),
                ast.Return(ast.Name(result, ast.Load())),
            ]
        line = node.location.lineno if node.location else 1
        function = uninterrupted(_define(definition, line, {}, node.origin, "<inlined>"))
        return ast.Call(self.constant(function), [ast.Name(name, ast.Load()) for name in names], [])

    def note(self, node: Node, statement: ast.stmt) -> None:
        if self.is_foreign(node):  # its line number belongs to another file
            for attribute in ("lineno", "end_lineno", "col_offset", "end_col_offset"):
                vars(statement).pop(attribute, None)


def _define(
    definition: ast.FunctionDef, line: int, constants: dict[str, object], origin: Origin, name: str
) -> FunctionType:
    """The function's globals are the user's, for the warning registry, so its constants are closure cells."""
    module = ast.parse(f"def outer({', '.join(constants)}): pass")
    outer = module.body[0]
    assert isinstance(outer, ast.FunctionDef)
    outer.body = [definition]
    definition.lineno = definition.end_lineno = line
    definition.col_offset = definition.end_col_offset = -1
    code = inner_function(ast.fix_missing_locations(module), origin.filename)
    cells = tuple(CellType(constants[free]) for free in code.co_freevars)
    return FunctionType(code.replace(co_name=name, co_qualname=name), origin.namespace, name, None, cells)
