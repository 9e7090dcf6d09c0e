"""Hands a graph to numba, after spelling out what numba would otherwise do differently from Python."""

from __future__ import annotations

import operator
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from frametools.backends.copying import Copier
from frametools.backends.fused.blockwise import (
    NOT_IN_PLACE,
    dtype_of,
    is_array,
    is_certain,
    operation_of,
    shape_of,
)
from frametools.backends.numba_arithmetic import checked_version, expect_shape, vector_product
from frametools.graph import Certainty, Graph, Loop, Node, Origin, ValueInfo
from frametools.graph.operators import BINARY
from frametools.graph.to_function import to_function
from frametools.guards.interrupts import reraise_interrupt

_PYTHON_SCALARS = (bool, int, float, complex)
_WIDEST = frozenset(map(np.dtype, ("int64", "float64", "complex128")))  # what numba computes in
_INT64 = range(-(2**63), 2**63)


class Jitted:
    """The graph as a callable. It is compiled when it first meets each set of types and layouts."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._eager = to_function(graph)
        self._dispatcher: Any = None
        self._is_refused = False
        self._writes = any(node.writes for node in graph.walk())
        self._integers = [n for n, node in enumerate(graph.inputs) if _type_of(node) is int]

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        if self._is_refused or any(
            type(inputs[n]) is int and inputs[n] not in _INT64 for n in self._integers
        ):
            return self._eager(*inputs)
        if not {"ignore", "warn"}.issuperset(np.geterr().values()):
            return self._eager(*inputs)  # numba never looks at the floating-point flags
        try:
            outputs = self._run(inputs)
        except (ArithmeticError, ValueError, IndexError, AssertionError):
            reraise_interrupt()
            if self._writes:
                raise
            outputs = None  # nothing has changed, so Python can give its own answer or its own error
        if outputs is None:
            return self._eager(*inputs)
        return tuple(map(_restore, outputs, self._graph.outputs))

    def _run(self, inputs: tuple[Any, ...]) -> Any:
        if self._dispatcher is not None:
            try:
                return self._dispatcher(*inputs)
            except TypeError:
                if self._has_overload(inputs):  # then the graph ran, and raised this itself
                    raise
        function: Any = to_function(_adapt(self._graph))
        try:
            self._compile(function, inputs)
        except Exception as error:  # numba refuses with many kinds, but nothing has run yet
            reraise_interrupt()
            self._is_refused = True
            reason = _reason(error, function)
        else:
            return self._dispatcher(*inputs)
        self._warn(f"numba refused {self._graph.name}, so it runs on the eager back end: {reason}")
        return None

    def _has_overload(self, inputs: tuple[Any, ...]) -> bool:
        dispatcher, types = self._dispatcher, tuple(map(numba.typeof, inputs))
        found = dispatcher.typingctx.resolve_overload(dispatcher, dispatcher.nopython_signatures, types, {})
        return found is not None

    def _compile(self, function: Any, inputs: tuple[Any, ...]) -> None:
        """Makes a new dispatcher, as a running one must not compile by itself: that would blur whether an
        error came before or after the graph's writes."""
        dispatcher = numba.njit(boundscheck=True, error_model="numpy")(function)
        signature = tuple(map(numba.typeof, inputs))
        dispatcher.compile(signature)
        compiled: Any = dispatcher.overloads[signature]
        for kind, node in zip(compiled.signature.return_type, self._graph.outputs, strict=True):
            if is_array(node) and getattr(kind, "dtype", None) != numba.from_dtype(dtype_of(node)):
                raise TypeError(f"it would give {kind} where NumPy gives {dtype_of(node)}")
        for earlier in self._dispatcher.overloads.values() if self._dispatcher is not None else ():
            dispatcher.add_overload(earlier)
        dispatcher.disable_compile()
        self._dispatcher = dispatcher

    def _warn(self, message: str) -> None:
        node = next((node for node in self._graph.walk() if node.location is not None), None)
        place = node and node.location
        filename, line = (place.filename, place.lineno) if place else ("<graph>", 1)
        warnings.warn_explicit(message, RuntimeWarning, filename, line)


def _reason(error: Exception, function: Any) -> str:
    """The gist of numba's message, with what the generated code calls a constant given its own name."""
    message = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        message = message.replace(repr(name), repr(getattr(cell.cell_contents, "__name__", name)))
    lines = message.splitlines()
    telling = [line.strip() for line in lines if line.strip() and not line.startswith("Failed in")]
    return " ".join(telling[: 2 if telling and telling[0].endswith(":") else 1]) or type(error).__name__


def _restore(value: Any, node: Any) -> Any:
    """numba returns every scalar as Python's, and as a float if it ever may be one."""
    kind = _type_of(node)
    if kind is np.ndarray:
        return np.asarray(value)
    if type(value) not in _PYTHON_SCALARS or not issubclass(kind, (*_PYTHON_SCALARS, np.number, np.bool_)):
        return value
    if node.info.certainty is Certainty.NOTHING and np.dtype(kind).kind != np.dtype(type(value)).kind:
        return value
    return kind(value)


def _type_of(value: Any) -> type:
    if isinstance(value, Node):
        return object if value.info is None else value.info.type
    return type(value)


def _adapt(graph: Graph) -> Graph:
    adapted = _Adapter(graph).graph(graph)
    adapted.origin = Origin(graph.origin.filename if graph.origin else "<graph>", {"__name__": __name__})
    adapted.name = "graph"
    known = [node for node in adapted.inputs if is_array(node) and is_certain(node)]
    adapted.nodes[:0] = [Node("call", expect_shape, (node, shape_of(node))) for node in known]
    for node in adapted.walk():
        node.origin = None  # one function, whichever files its parts came from
        node.info = ValueInfo(
            object, certainty=Certainty.NOTHING
        )  # so that none is deleted: numba has no del
    return adapted


class _Adapter(Copier):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._counters = {node.body.inputs[0] for node in graph.walk() if isinstance(node, Loop)}

    def nodes(self, nodes: Sequence[Node]) -> list[Node]:
        adapted: list[Node] = []
        for node in nodes:
            copy = self.node(node)
            if node.op == "call" and not node.kwargs:
                self._adapt_call(node, copy, adapted)
            adapted.append(copy)
            kind = _type_of(node)
            if issubclass(kind, np.number | np.bool_) and np.dtype(kind) not in _WIDEST and _is_typed(node):
                self.copies[node] = Node("call", kind, (copy,))  # NumPy's wrap and round
                adapted.append(self.copies[node])
        return adapted

    def _adapt_call(self, node: Node, copy: Node, before: list[Node]) -> None:
        def converted(op: Any, target: Any, arg: Any) -> Node:
            before.append(Node(op, target, (arg,)))
            return before[-1]

        function = NOT_IN_PLACE.get(node.target, node.target)
        if function in (sum, min, max) and type(node.args[0]) in (list, tuple) and node.args[0]:
            _unroll(node, copy, before)
            return
        kinds = [_type_of(arg) for arg in node.args]
        dtype = dtype_of(node.writes[0] if node.writes else node)
        if (substitute := _substitute(node)) is not None:
            copy.target = substitute
            return
        if dtype is None:
            if (
                np.ndarray not in kinds
                and all(map(_keeps_kind, node.args))
                and not self._is_index(function, node)
            ):
                copy.target = checked_version(function, kinds)
            return
        if function in BINARY and function is not operator.pow and dtype not in _WIDEST and _is_typed(node):
            # To NumPy, a Python scalar takes the other operand's type.
            copy.args = tuple(
                converted("call", dtype.type, arg) if kind in _PYTHON_SCALARS else arg
                for arg, kind in zip(copy.args, kinds, strict=True)
            )
        if node.writes and function is not operator.setitem:
            # NumPy reads an operand as it was, although it overlaps what is written.
            copy.args = tuple(
                converted("method", "copy", arg) if _may_overlap(original, node) else arg
                for arg, original in zip(copy.args, node.args, strict=True)
            )

    def _is_index(self, function: Any, node: Node) -> bool:
        """Whether it is like `i + 1`, which can't overflow in a loop that ever ends."""
        return function in (operator.add, operator.sub) and all(
            arg in self._counters if isinstance(arg, Node) else type(arg) is int and abs(arg) < 2**31
            for arg in node.args
        )


def _substitute(node: Node) -> Any:
    """A function that numba has, for one that it lacks or would need SciPy for."""
    if node.target is operator.index and issubclass(_type_of(node.args[0]), int | np.integer):
        return int
    if node.target is abs and is_array(node.args[0]):
        return np.absolute
    is_product = node.target in (operator.matmul, np.matmul, np.dot) and not node.writes
    if is_product and all(is_array(arg) and len(shape_of(arg)) == 1 for arg in node.args):
        return vector_product if dtype_of(node).kind in "fc" else None
    return None


def _unroll(node: Node, copy: Node, before: list[Node]) -> None:
    """A list would be allocated on every pass, and its items would need one type."""
    items, *start = copy.args
    if node.target is not sum:
        copy.args = tuple(items) if items[1:] else (items[0], items[0])
        return
    is_integer = _type_of(node) is int and _is_typed(node)
    add = checked_version(operator.add, [int, int]) if is_integer else operator.add
    total = start[0] if start else 0
    for item in items[:-1]:
        before.append(total := Node("call", add, (total, item)))
    copy.target, copy.args = add, (total, items[-1])


def _is_typed(value: Any) -> bool:
    info: ValueInfo | None = value.info if isinstance(value, Node) else ValueInfo(type(value))
    return info is not None and info.certainty > Certainty.NOTHING


def _keeps_kind(value: Any) -> bool:
    """An integer of uncertain type may be a float on a later pass, so it can't be checked as an integer."""
    return _is_typed(value) or _type_of(value) not in (int, bool)


def _may_overlap(operand: Any, writer: Node) -> bool:
    if not is_array(operand) or operand in writer.writes:
        return False
    return bool(operand.name or operand.writes) or operation_of(operand) is None
