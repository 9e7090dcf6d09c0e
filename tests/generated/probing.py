"""Checks `snapshot` before each statement of a program against the program's own records.

The program is rewritten to keep them: each `with` names its manager, and each `for` counts its passes.
"""

import ast
import collections
import sys
import warnings

import frametools
from tests.generated.running import Difference, load, run_quietly

_VISITS = 3  # checked for each statement


def _statement(text, place):
    return ast.parse("\n" * (place.lineno - 1) + text).body[0]


def _is_call_of(node, name):
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == name


def _with_probes(body, managers=(), loops=()):
    """`managers` and `loops` are the source of the records of the blocks that are open."""
    result = []
    for node in body:
        if not isinstance(node, ast.Global | ast.Nonlocal):
            result.append(_statement(f"probe(locals(), [{', '.join(managers)}], [{', '.join(loops)}])", node))
        inner_managers, inner_loops, record = managers, loops, f"record{node.lineno}"
        if isinstance(node, ast.FunctionDef):
            inner_managers = inner_loops = ()
        elif isinstance(node, ast.With):
            for number, item in enumerate(node.items):
                named = _statement(f"({record}_{number} := 0)", item.context_expr).value
                named.value, item.context_expr = item.context_expr, named
                inner_managers += (named.target.id,)
        elif isinstance(node, ast.For):
            result.append(
                _statement(f"{record} = Passes({node.lineno}, {_is_call_of(node.iter, 'range')})", node)
            )
            inner_loops += (record,)
        for part in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            part.body = _with_probes(part.body, managers, loops)
        for name in ("orelse", "finalbody"):
            if hasattr(node, name):
                setattr(node, name, _with_probes(getattr(node, name), managers, loops))
        if isinstance(node, ast.ClassDef):
            _probe_functions(node.body)
        elif hasattr(node, "body"):
            node.body = _with_probes(node.body, inner_managers, inner_loops)
        if isinstance(node, ast.For):
            node.body.insert(0, _statement(f"{record}.count += 1", node))
            node.orelse.insert(0, _statement(f"{record}.finish()", node))
        result.append(node)
    return result


def _probe_functions(body):
    for node in body:
        if isinstance(node, ast.FunctionDef) and node.name == "make":  # the same in every program
            _probe_functions(node.body)
        elif isinstance(node, ast.FunctionDef) and node.name not in ("calls", "set_cell"):
            node.body = _with_probes(node.body)


def check_snapshots(source):
    """Raises `Difference`, or returns how many snapshots agreed."""
    faults, visits = [], collections.Counter()  # kept, not raised: the program might catch them

    def expect(what, found, recorded):
        if found != recorded:
            faults.append(Difference(f"snapshot: {what}", f"found {found}, recorded {recorded}"))

    class Passes:
        def __init__(self, line, is_range):
            self.line, self.is_range, self.count, self.totals = line, is_range, 0, set()

        def finish(self):
            if self.is_range:
                expect("total", self.totals - {None, self.count}, set())

    def check(frame, variables, managers, loops):
        taken = frametools.snapshot(frame)
        expect("line", taken.location.lineno, frame.f_lineno)
        expect("variables", *({k: id(v) for k, v in each.items()} for each in (taken.locals, variables)))
        expect("managers", [id(context.manager) for context in taken.contexts], list(map(id, managers)))
        expect("loops", [loop.location.lineno for loop in taken.loops], [passes.line for passes in loops])
        for loop, passes in zip(taken.loops, loops, strict=False):
            if loop.position is not None:
                expect("position", loop.position, passes.count)
            if passes.is_range:
                expect("progress", loop.remaining is None, False)
                passes.totals |= {loop.total, passes.count + loop.remaining}

    def probe(*records):
        frame = sys._getframe(1)
        visits[frame.f_lineno] += 1
        if visits[frame.f_lineno] <= _VISITS:
            try:
                check(frame, *records)
            except Exception as error:
                expect("error", error, None)

    tree = ast.parse(source)
    _probe_functions(tree.body)
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        code = compile(tree, "<program>", "exec")
    run_quietly(load(code, probe=probe, Passes=Passes))
    if faults:
        raise faults[0]
    return sum(min(count, _VISITS) for count in visits.values())
