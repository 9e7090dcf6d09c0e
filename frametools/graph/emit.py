"""Turns a graph into the syntax tree of a function.

Operations keep their order. A result that the program never named and that is used once is nested in its
user, as the program had it, so that NumPy can reuse temporaries. Other arrays are freed at their last use.
"""

from __future__ import annotations

import ast
import collections
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from frametools.graph.heirs import variable_heirs
from frametools.graph.nodes import Certainty, Compound, Node, Region, nodes_in
from frametools.graph.operators import BINARY, INPLACE, TESTS, UNARY
from frametools.guards.watching import Leave, clock
from frametools.guards.writer import Names, is_spelled_exactly

_DEEPEST_NESTING = 24
_STATEMENTS = frozenset(
    {"loop", "branch", "errstate", "exit", "raise", "safepoint", "poll", "pause", "check"}
)
_UPDATES = BINARY | INPLACE
Tree = TypeVar("Tree", ast.expr, ast.stmt)


@dataclass
class _Nested:
    """An expression that waits to be nested in its one user."""

    node: Node
    tree: ast.expr
    reads: list[Node]
    depth: int


@dataclass
class _Block:
    statements: list[tuple[list[ast.stmt], list[Node]]] = field(default_factory=list)  # and what each reads
    waiting: list[_Nested] = field(default_factory=list)
    owned: list[Node] = field(default_factory=list)


class Emitter:
    """Subclasses say how a constant is written, and may move an operation to the module it came from."""

    # It is faster if a loop assigns to its carried variables at once, and harder to read.
    reuses_variables = False

    def __init__(self, graph: Region, names: Names) -> None:
        self.graph = graph
        self.names = names
        self.variables: dict[Node, str] = {}
        self._uses = collections.Counter(graph.uses())
        self._block = _Block()
        self._loops: list[list[str]] = []  # the variables of each open loop's results
        self._taken: dict[Node, ast.expr] = {}
        self._heirs = variable_heirs(graph) if self.reuses_variables else {}
        self._updated: set[Node] = set()  # the items that are read only for `container[key] += value`

    def constant(self, value: Any) -> ast.expr:
        raise NotImplementedError

    def is_foreign(self, node: Node) -> bool:
        return False

    def relocate(self, node: Node, tree: ast.expr) -> ast.expr:
        """Wraps the finished expression of a foreign node."""
        return tree

    def method(self, node: Node, attribute: ast.expr) -> ast.expr:
        """What to call for a method."""
        return attribute

    def outermost_loop(self, loop: Compound, statement: ast.stmt) -> ast.stmt:
        """Wraps the finished statement of a loop that is inside no other."""
        return statement

    def may_nest(self, node: Node) -> bool:
        return (self._uses[node] == 1 or node in self._updated) and not node.name and not node.writes

    def note(self, node: Node, statement: ast.stmt) -> None:
        """Hears of the statement that a node ended up in."""

    def function(self, name: str) -> ast.FunctionDef:
        parameters = ", ".join(self._declare(node) for node in self.graph.inputs)
        definition = ast.parse(f"def {name}({parameters}): pass").body[0]
        assert isinstance(definition, ast.FunctionDef)
        definition.body = self._emit_block(self.graph, None)
        return definition

    def _declare(self, node: Node) -> str:
        heir = self._heirs.get(node)
        self.variables[node] = self.variables[heir] if heir else self.names.fresh(node.name or "t")
        return self.variables[node]

    def _emit_block(self, graph: Region, targets: list[str] | None) -> list[ast.stmt]:
        """Ends by assigning the outputs to `targets`, or by returning them."""
        outer, block = self._block, _Block()
        self._block = block
        updates = {node for node, after in itertools.pairwise(graph.nodes) if self._is_update(node, after)}
        self._updated.update(node.args[0] for node in updates)
        nodes = iter(graph.nodes)
        for node in nodes:
            if node.op in _STATEMENTS:
                getattr(self, f"_emit_{node.op}")(node)
            elif node in updates and self._emit_update(node):
                next(nodes)  # the store
            else:
                self._emit_operation(node)
        if targets is None:
            reads, _ = self._take(nodes_in(graph.outputs), None)
            self._add([ast.Return(self._value(tuple(graph.outputs)))], reads)
        elif not graph.is_cut_short:
            self._assign_all(targets, graph.outputs, skips_unused=bool(graph.inputs))
        self._block = outer
        last_read = {node: index for index, (_, reads) in enumerate(block.statements) for node in reads}
        freed = collections.defaultdict(list)
        for node in block.owned:
            # Freeing sooner than the program does makes the allocator return pages, and fault them in again.
            if node in last_read and not node.outlives_pass and (node.info is None or node.info.is_array):
                freed[last_read[node]].append(ast.Name(self.variables[node], ast.Del()))
        body: list[ast.stmt] = []
        for index, (statements, _) in enumerate(block.statements):
            body += statements
            if index in freed and not isinstance(body[-1], ast.Return | ast.Break | ast.Raise):
                body.append(_like(body[-1], ast.Delete(list(freed[index]))))
        return body or [ast.Pass()]

    def _take(self, operands: list[Node], user: Node | None) -> tuple[list[Node], int]:
        """Claims the waiting operands that can be nested without changing the order of any operation."""
        waiting, reads, depth = self._block.waiting, [], 0
        claimed = []
        for operand in reversed(operands):
            if waiting and waiting[-1].node is operand and self._shares_module(operand, user):
                claimed.append(waiting.pop())
        if any(nested.node in operands for nested in waiting):
            self._flush()
        for nested in claimed:
            self._taken[nested.node] = nested.tree
            reads += nested.reads
            depth = max(depth, nested.depth)
        return reads + [operand for operand in operands if operand not in self._taken], depth + 1

    def _shares_module(self, operand: Node, user: Node | None) -> bool:
        if user is None or not self.is_foreign(user):
            return not self.is_foreign(operand)
        return user.origin is not None and user.origin.matches(operand.origin)

    def _flush(self) -> None:
        waiting, self._block.waiting = self._block.waiting, []
        for nested in waiting:
            self._bind(nested.node, nested.tree, nested.reads)

    def _add(self, statements: list[ast.stmt], reads: list[Node], node: Node | None = None) -> None:
        self._flush()
        self._block.statements.append((statements, reads))
        if node is not None:
            for statement in statements:
                _locate(node, statement)
            self.note(node, statements[-1])

    def _bind(self, node: Node, tree: ast.expr, reads: list[Node]) -> None:
        tree = self.relocate(node, tree) if self.is_foreign(node) else tree
        if self._uses[node]:
            self._flush()
            self._block.owned.append(node)
            self._add([ast.Assign([_store(self._declare(node))], tree)], reads, node)
        else:
            self._add([ast.Expr(tree)], reads, node)

    def _emit_operation(self, node: Node) -> None:
        has_syntax = node.op == "call" and not self.is_foreign(node)
        if has_syntax and node.target is operator.setitem:
            container, index, value = node.args
            reads, _ = self._take(nodes_in((value, container, index)), node)
            item = ast.Subscript(self._value(container), self._index(index), ast.Store())
            self._add([ast.Assign([item], self._value(value))], reads, node)
            return
        reads, depth = self._take(node.operands, node)
        if has_syntax and node.target in INPLACE:
            self._emit_inplace(node, reads)
            return
        tree = _locate(node, self._expression(node))
        if self.may_nest(node) and depth < _DEEPEST_NESTING:
            self._block.waiting.append(_Nested(node, tree, reads, depth))
        else:
            self._bind(node, tree, reads)

    def _is_update(self, node: Node, store: Node) -> bool:
        """Whether the two end `container[key] += value`, whose item nothing else uses."""
        if store.target is not operator.setitem or node.op != "call" or node.target not in _UPDATES:
            return False
        item, (container, key, stored) = node.args[0], store.args
        if not isinstance(item, Node) or item.target is not operator.getitem or node.name:
            return False
        if any(self.is_foreign(each) or _line(each) != _line(store) for each in (item, store)):
            return False
        is_number = item.info is not None and item.info.certainty and not item.info.is_array
        uses = self._uses[item], self._uses[node]
        if node.target in INPLACE and stored is item:
            is_alone = uses == (2, 0) and item.info is not None and item.info.is_array and item.info.certainty
        else:
            is_alone = stored is node and uses == (1, 1) and (node.target in INPLACE or is_number)
        return bool(is_alone) and not self.is_foreign(node) and _is_same(item.args, (container, key))

    def _emit_update(self, node: Node) -> bool:
        """False if the item has had to go into a variable."""
        item, value = node.args
        # The item must be the last expression that waits, or the last before the value.
        tail = [nested.node for nested in self._block.waiting[-len(node.operands) :]]
        tail = tail[tail.index(item) :] if item in tail else []
        if tail not in ([item], node.operands) or any(map(self.is_foreign, tail)):
            self._flush()
            return False
        reads, _ = self._take(node.operands, node)
        subscript = self._taken[item]
        assert isinstance(subscript, ast.Subscript)
        subscript.ctx = ast.Store()
        self._add([ast.AugAssign(subscript, _UPDATES[node.target](), self._value(value))], reads, node)
        return True

    def _emit_inplace(self, node: Node, reads: list[Node]) -> None:
        left, right = map(self._value, node.args)
        info = node.writes[0].info if node.writes else None
        keeps_identity = info is not None and info.is_array and info.certainty >= Certainty.TYPE
        statements: list[ast.stmt] = []
        self._flush()
        if keeps_identity and isinstance(left, ast.Name) and not self._uses[node]:
            name = left.id
        else:
            name = self._declare(node)
            if not (isinstance(left, ast.Name) and left.id == name):
                statements.append(ast.Assign([_store(name)], left))
            self._block.owned.append(node)
        statements.append(ast.AugAssign(_store(name), INPLACE[node.target](), right))
        self._add(statements, [*reads, node], node)

    def _assign_all(self, targets: list[str], values: Any, skips_unused: bool = False) -> None:
        pairs = [
            (target, value)
            for target, value in zip(targets, values, strict=True)
            if not (isinstance(value, Node) and self.variables.get(value) == target)
            and not (skips_unused and value is Ellipsis)
        ]
        reads, _ = self._take(nodes_in([value for _, value in pairs]), None)
        self._flush()
        if len(pairs) == 1:
            self._add([ast.Assign([_store(pairs[0][0])], self._value(pairs[0][1]))], reads)
        elif pairs:
            names = ast.Tuple([_store(target) for target, _ in pairs], ast.Store())
            self._add([ast.Assign([names], self._value(tuple(value for _, value in pairs)))], reads)

    def _emit_loop(self, loop: Compound) -> None:
        (body,) = loop.regions
        self._flush()
        counter, *carried = map(self._declare, body.inputs)
        self.variables.update(zip(loop.results, carried, strict=True))
        self._assign_all(carried, loop.args[3:])
        bounds = loop.args[:2] if loop.args[2] == 1 else loop.args[:3]
        self._loops.append(carried)
        statements = self._emit_block(body, carried)
        self._loops.pop()
        statement: ast.stmt = ast.While(ast.Constant(True), statements, [])
        is_while = bounds[1] is None
        if not is_while or self._uses[body.inputs[0]]:
            counts, given = (itertools.count, bounds[:1]) if is_while else (range, bounds)
            passes = ast.Call(self.constant(counts), [self._value(bound) for bound in given], [])
            statement = ast.For(_store(counter), passes, statements, [])
        if not self._loops:
            statement = self.outermost_loop(loop, statement)
        self._add([statement], nodes_in(bounds) + body.uses(), loop)

    def _emit_exit(self, node: Node) -> None:
        self._assign_all(self._loops[-1], node.args, skips_unused=True)
        self._add([ast.Break()], [], node)

    def _emit_raise(self, node: Node) -> None:
        reads, _ = self._take(node.operands, node)
        error = _locate(node, self._expression(node))
        statement = ast.Expr(self.relocate(node, error)) if self.is_foreign(node) else ast.Raise(error)
        self._add([statement], reads, node)

    def _emit_safepoint(self, node: Node) -> None:
        self._flush()
        watch, *values = map(self._value, node.args)
        point = ast.Tuple([self.constant(node.target), *values], ast.Load())
        self._add([ast.Assign([ast.Attribute(watch, "point", ast.Store())], point)], node.operands, node)

    def _emit_poll(self, node: Node) -> None:
        """It goes before the expressions that wait, which change nothing. So they can still be nested."""
        watch = self._value(node.args[0])
        now, due = ast.Call(self.constant(clock), [], []), ast.Attribute(watch, "due", ast.Load())
        poll = ast.Expr(ast.Call(ast.Attribute(watch, "poll", ast.Load()), [], []))
        statement = ast.If(ast.Compare(now, [ast.Gt()], [due]), [poll], [])
        self._block.statements.append(([_locate(node, statement)], []))
        self.note(node, statement)

    def _emit_pause(self, node: Node) -> None:
        """CPython looks for signals after any call of C code."""
        self._flush()
        self._add([ast.Expr(ast.Call(self.constant(clock), [], []))], [], node)

    def _emit_check(self, node: Node) -> None:
        self._flush()
        items, index = map(self._value, node.args)
        length = ast.Call(self.constant(len), [items], [])
        is_inside = ast.Compare(ast.UnaryOp(ast.USub(), length), [ast.LtE(), ast.Lt()], [index, length])
        kind = ast.Call(self.constant(type), [ast.Subscript(items, index, ast.Load())], [])
        fits = ast.BoolOp(ast.And(), [is_inside, ast.Compare(kind, [ast.Is()], [self.constant(node.target)])])
        self._add([ast.If(fits, [ast.Pass()], [ast.Raise(self.constant(Leave))])], node.operands, node)

    def _emit_errstate(self, node: Compound) -> None:
        (body,) = node.regions
        self._flush()
        statements = self._emit_block(body, [self._declare(result) for result in node.results])
        self._add([ast.With([ast.withitem(self._expression(node))], statements)], body.uses(), node)

    def _emit_branch(self, branch: Compound) -> None:
        reads, _ = self._take(branch.operands, None)
        self._flush()
        results = [self._declare(result) for result in branch.results]
        then, otherwise = (self._emit_block(arm, results) for arm in branch.regions)
        test = self._value(branch.args[0])
        if isinstance(test, ast.Call) and branch.args[0].target is bool:  # An `if` does that, and faster.
            test = test.args[0]
        statement = ast.If(test, then, [] if isinstance(otherwise[0], ast.Pass) else otherwise)
        self._add([statement], reads + [used for arm in branch.regions for used in arm.uses()], branch)

    def _expression(self, node: Node) -> ast.expr:
        target = node.target
        if node.op == "call" and target is operator.getitem:
            return ast.Subscript(self._value(node.args[0]), self._index(node.args[1]), ast.Load())
        args = [self._value(arg) for arg in node.args]
        keywords = [ast.keyword(key, self._value(value)) for key, value in node.kwargs.items()]
        if node.op in ("method", "attribute"):
            attribute = _locate(node, ast.Attribute(args[0], target, ast.Load()))
            if node.op == "attribute":
                return attribute
            return ast.Call(self.method(node, attribute), args[1:], keywords)
        if target in BINARY:
            return ast.BinOp(args[0], BINARY[target](), args[1])
        if target in UNARY:
            return ast.UnaryOp(UNARY[target](), args[0])
        if target in TESTS:
            return ast.Compare(args[0], [TESTS[target]()], args[1:])
        return ast.Call(self.constant(target), args, keywords)

    def _index(self, index: Any) -> ast.expr:
        if type(index) is slice:
            parts = (index.start, index.stop, index.step)
            return ast.Slice(*(None if part is None else self._value(part) for part in parts))
        if type(index) is tuple and any(type(part) is slice for part in index):
            items = [self._index(part) if type(part) is slice else self._value(part) for part in index]
            return ast.Tuple(items, ast.Load())
        return self._value(index)

    def _value(self, value: Any) -> ast.expr:
        kind = type(value)
        if isinstance(value, Node):
            return self._taken.get(value) or ast.Name(self.variables[value], ast.Load())
        if kind is tuple or kind is list:
            build: Callable[..., ast.expr] = ast.Tuple if kind is tuple else ast.List
            return build([self._value(item) for item in value], ast.Load())
        if kind is slice:
            parts = [self._value(part) for part in (value.start, value.stop, value.step)]
            return ast.Call(self.constant(slice), parts, [])
        if value is not Ellipsis and not is_spelled_exactly(value):
            return self.constant(value)
        if (kind is int and value < 0) or (kind is float and math.copysign(1, value) < 0):
            return ast.UnaryOp(ast.USub(), ast.Constant(-value))  # or it would print as -1 ** x
        return ast.Constant(value)


def _line(node: Node) -> int | None:
    return node.location.lineno if node.location else None


def _is_same(first: Any, second: Any) -> bool:
    """For indices, in which `1` is not `True`."""
    if type(first) is not type(second):
        return False
    if type(first) is slice:
        first, second = ((each.start, each.stop, each.step) for each in (first, second))
    if type(first) is tuple or type(first) is list:
        return len(first) == len(second) and all(map(_is_same, first, second))
    return first is second or (type(first) is int and first == second)


def _store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def _locate(node: Node, tree: Tree) -> Tree:
    if (location := node.location) is not None:
        tree.lineno = tree.end_lineno = location.lineno
        spans_one_line = location.end_lineno == location.lineno and location.end_col_offset is not None
        tree.col_offset = (location.col_offset or 0) if spans_one_line else -1
        tree.end_col_offset = location.end_col_offset if spans_one_line else -1
    return tree


def _like(model: ast.stmt, statement: ast.stmt) -> ast.stmt:
    return ast.copy_location(statement, model) if hasattr(model, "lineno") else statement
