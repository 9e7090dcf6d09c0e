"""A graph as the lines of its listing, each with the variables that it reads and sets."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from frametools.graph import Graph, Node
from frametools.graph.printing import SourceEmitter, Speller
from frametools.guards.writer import Names
from frametools.location import SourceLocation

Kind = Literal["input", "operation", "write", "carry", "loop", "branch", "else", "return", "exit", "errstate"]


@dataclass
class Step:
    kind: Kind
    code: str
    reads: list[str] = field(default_factory=list)
    sets: list[str] = field(default_factory=list)  # or changes in place
    type: str = ""
    source: str = ""  # where an input is fetched from
    location: SourceLocation | None = None
    body: list[Step] = field(default_factory=list)

    def walk(self) -> Iterator[Step]:
        yield self
        for step in self.body:
            yield from step.walk()


def steps_of(graph: Graph, masked: Callable[[str], str]) -> list[Step]:
    """Each input stands just before its first use, so that few values are live at once."""
    emitter = _StepEmitter(graph)
    inputs = {emitter.variables[node]: node for node in graph.inputs}
    steps = []
    for step in emitter.steps(emitter.body):
        for name in (name for inner in step.walk() for name in inner.reads):
            if (node := inputs.pop(name, None)) is not None:
                steps.append(Step("input", name, [], [name], str(node.info), str(node.target)))
        steps.append(step)
    for each in (inner for step in steps for inner in step.walk()):
        each.code, each.source = masked(each.code), masked(each.source)
    return steps


class _StepEmitter(SourceEmitter):
    def __init__(self, graph: Graph) -> None:
        names = Names(Speller.RESERVED)
        super().__init__(graph, names, Speller(names))
        self._nodes: dict[ast.stmt, Node] = {}
        self.body = ast.fix_missing_locations(self.function("graph")).body
        self._known = set(self.variables.values())

    def may_nest(self, node: Node) -> bool:
        return False

    def note(self, node: Node, statement: ast.stmt) -> None:
        self._nodes[statement] = node

    def steps(self, statements: list[ast.stmt]) -> list[Step]:
        return [step for statement in statements for step in self._steps(statement)]

    def _steps(self, statement: ast.stmt) -> Iterator[Step]:
        node = self._nodes.get(statement)
        location = node.location if node else None
        if isinstance(statement, ast.For):
            code = f"for {ast.unparse(statement.target)} in {ast.unparse(statement.iter)}:"
            reads, sets = self._named(statement.iter), self._named(statement.target, ast.Store)
            yield Step("loop", code, reads, sets, location=location, body=self.steps(statement.body))
        elif isinstance(statement, ast.While):
            yield Step("loop", "while True:", location=location, body=self.steps(statement.body))
        elif isinstance(statement, ast.With):
            code = f"with {ast.unparse(statement.items[0])}:"
            yield Step("errstate", code, location=location, body=self.steps(statement.body))
        elif isinstance(statement, ast.Break | ast.Raise):
            yield Step("exit", ast.unparse(statement), self._named(statement), location=location)
        elif isinstance(statement, ast.If):
            code, reads = f"if {ast.unparse(statement.test)}:", self._named(statement.test)
            yield Step("branch", code, reads, location=location, body=self.steps(statement.body))
            if statement.orelse:
                yield Step("else", "else:", body=self.steps(statement.orelse))
        elif not isinstance(statement, ast.Delete | ast.Pass):
            reads, sets = self._named(statement), self._named(statement, ast.Store)
            step = Step("operation", ast.unparse(statement), reads, sets, location=location)
            if isinstance(statement, ast.AugAssign):
                step.reads = [*dict.fromkeys(sets + reads)]
            if node is None:
                step.kind = "return" if isinstance(statement, ast.Return) else "carry"
            elif node.writes:
                changed = [self.variables[each] for each in node.writes if each in self.variables]
                step.kind, step.sets = "write", sets or changed or reads[:1]
            elif node.info is not None:
                step.type = str(node.info)
            yield step

    def _named(self, tree: ast.AST, context: type = ast.Load) -> list[str]:
        names = (each for each in ast.walk(tree) if isinstance(each, ast.Name))
        return [*dict.fromkeys(n.id for n in names if isinstance(n.ctx, context) and n.id in self._known)]
