"""A graph as text: a listing to read, and a module to run."""

from __future__ import annotations

import ast
import os
import sys
import weakref
from typing import Any

from frametools.graph.emit import Emitter
from frametools.graph.nodes import Node, Region
from frametools.guards.values import brief, is_atom
from frametools.guards.writer import Names, is_spelled_exactly

_SHORT_NAMES = {"numpy": "np"}
_WIDEST_CODE = 60  # columns of a listing, before its remarks


class Speller:
    """Writes constants as source text, and collects the imports that this needs."""

    RESERVED = ("np", "math", "cmath", "operator", "weakref")

    def __init__(self, names: Names) -> None:
        self._names = names
        self._modules: dict[str, str] = {}
        self._unspelled: dict[int, tuple[str, object]] = {}

    def header(self) -> list[str]:
        lines = [
            f"import {module}" + (f" as {name}" if name != module else "")
            for module, name in sorted(self._modules.items())
        ]
        lines += [f"# Supply {name}: {ascii(brief(value))}" for name, value in self._unspelled.values()]
        return [*lines, "", ""] if lines else []

    def spell(self, value: Any) -> str:
        text = self._literal(value) or self._importable(value)
        if text is None and id(value) not in self._unspelled:
            self._unspelled[id(value)] = self._names.fresh(brief(value)), value
        return text or self._unspelled[id(value)][0]

    def _literal(self, value: Any) -> str | None:
        kind = type(value)
        if kind is float and not is_spelled_exactly(value):
            return f"float('{value}')"
        if kind is complex:
            return f"complex({self.spell(value.real)}, {self.spell(value.imag)})"
        if is_atom(value):
            return repr(value) if kind is not int or is_spelled_exactly(value) else hex(value)
        if kind is tuple:
            return f"({''.join(self.spell(item) + ', ' for item in value)})"
        if kind is weakref.ref:
            return f"(lambda target={self.spell(value())}: target)"
        if kind.__module__ == "numpy.dtypes":
            text = str(value)  # a record's or a subarray's is a literal already
            return f"{self._module('numpy')}.dtype({text if text[0] in '[{(' else repr(text)})"
        if kind.__module__ == "numpy" and kind.__name__ != "ndarray" and hasattr(kind, "item"):
            return self._numpy_scalar(value)
        return None

    def _numpy_scalar(self, value: Any) -> str | None:
        if is_atom(value.item()):
            return f"{self.spell(type(value))}({self.spell(value.item())})"
        if value.dtype.char == "g":  # it has more digits than a float
            return f"{self.spell(type(value))}({str(value)!r})"
        return None

    def _importable(self, value: Any) -> str | None:
        if type(value) is type(sys):
            return self._module(value.__name__) if sys.modules.get(value.__name__) is value else None
        if type(value) is dict:
            owner = sys.modules.get(value.get("__name__", ""))
            if owner is not None and vars(owner) is value:
                return f"vars({self._module(value['__name__'])})"
        for grid in ("mgrid", "ogrid", "r_", "c_"):
            if getattr(sys.modules.get("numpy"), grid, None) is value:
                return f"{self._module('numpy')}.{grid}"
        if not callable(value) and not hasattr(type(value), "__get__"):
            return None
        name = getattr(value, "__qualname__", None) or getattr(value, "__name__", "")
        owner = getattr(value, "__self__", None)
        if owner is not None and type(owner) is not type(sys):
            return f"{self.spell(owner)}.{value.__name__}"
        home = getattr(value, "__module__", None) or getattr(value, "__objclass__", type(value)).__module__
        for module in (home.lstrip("_"), home, "scipy.special"):  # SciPy's ufuncs don't name their module.
            found: Any = sys.modules.get(module)
            for part in name.split("."):
                found = getattr(found, part, None)
            if found is value and all(part.isidentifier() for part in f"{module}.{name}".split(".")):
                return name if module == "builtins" else f"{self._module(module)}.{name}"
        return None

    def _module(self, module: str) -> str:
        top, _, rest = module.partition(".")
        if top in _SHORT_NAMES and rest:
            return f"{self._module(top)}.{rest}"
        if module not in self._modules:
            short = _SHORT_NAMES.get(module, module)
            self._modules[module] = short if short in self.RESERVED else self._names.fresh(short)
        return self._modules[module]


class SourceEmitter(Emitter):
    def __init__(self, graph: Region, names: Names, speller: Speller) -> None:
        super().__init__(graph, names)
        self._speller = speller

    def constant(self, value: Any) -> ast.expr:
        return ast.parse(self._speller.spell(value), mode="eval").body

    def source(self, name: str) -> str:
        return ast.unparse(ast.fix_missing_locations(self.function(name))) + "\n"


def to_python(graph: Region) -> str:
    names = Names(Speller.RESERVED)
    speller = Speller(names)
    source = SourceEmitter(graph, names, speller).source(names.fresh(graph.name))
    return "\n".join([*speller.header(), source])


class _ListingEmitter(SourceEmitter):
    """One operation a line, each with what it gave and where it came from."""

    def __init__(self, graph: Region) -> None:
        names = Names(Speller.RESERVED)
        super().__init__(graph, names, Speller(names))
        self.nodes: dict[ast.stmt, Node] = {}

    def may_nest(self, node: Node) -> bool:
        return False

    def note(self, node: Node, statement: ast.stmt) -> None:
        self.nodes[statement] = node

    def rows(self, statements: list[ast.stmt], margin: str) -> list[tuple[str, str]]:
        rows = []
        for statement in statements:
            if isinstance(statement, ast.Delete):
                continue
            rows.append((margin + ast.unparse(statement).partition("\n")[0], self._remark(statement)))
            if isinstance(statement, ast.For | ast.While | ast.If | ast.With):
                rows += self.rows(statement.body, margin + "    ")
                if isinstance(statement, ast.If) and statement.orelse:
                    rows += [(margin + "else:", ""), *self.rows(statement.orelse, margin + "    ")]
        return rows

    def _remark(self, statement: ast.stmt) -> str:
        node = self.nodes.get(statement)
        if node is None:
            return ""
        parts = [str(node.info)] if node.info and not node.writes else []
        if node.location:
            location = f"{os.path.basename(node.location.filename)}:{node.location.lineno}"
            parts.append(ascii(location)[1:-1])  # escaped, without the quotes
        return "  ".join(parts)


def to_listing(graph: Region) -> str:
    emitter = _ListingEmitter(graph)
    name = Names().fresh(graph.name)
    rows = emitter.rows(ast.fix_missing_locations(emitter.function(name)).body, "    ")
    width = min(max(len(code) for code, _ in rows), _WIDEST_CODE)
    inputs = ", ".join(f"{emitter.variables[node]}: {node.info}" for node in graph.inputs)
    lines = [f"{code:{width}}  # {remark}" if remark else code for code, remark in rows]
    return "\n".join([f"graph {name}({inputs}):", *lines])
