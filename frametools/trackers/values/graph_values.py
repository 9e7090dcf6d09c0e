"""Values that the graph computes: what they all share, and Python scalars that keep changing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, Self

from typing_extensions import override

from frametools.errors import GraphBreak
from frametools.graph import Certainty, Node, ValueInfo, map_nodes
from frametools.graph.operators import MATH
from frametools.guards import DerivedSource, GuardKind, Source
from frametools.guards.values import MISSING, Pin, is_atom, is_one_of
from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, unsupported
from frametools.trackers.core.base import tracker_class_for
from frametools.trackers.core.failures import ObservedException, in_users_words
from frametools.trackers.core.mutation import TOP_SCOPE, now
from frametools.trackers.core.operators import BINARY, COMPARISONS, INPLACE
from frametools.trackers.core.settings import guard_computation, guard_if_long
from frametools.trackers.core.shadows import check_size
from frametools.trackers.values import mixed
from frametools.trackers.values.classes import ClassTracker
from frametools.trackers.values.iterators import SliceTracker
from frametools.trackers.values.sequences import ListTracker, TupleTracker

Basis = dict[Source, Any]
_LONGEST_FORMULA = 40
_DEEPEST_ARGUMENT = 16
SCALAR_TYPES = (bool, int, float, complex, str)


class GraphValueTracker(Tracker):
    """A value that a node of the graph computes.

    `example` is what the node gave while tracing, and `certainty` says how much of that holds on every call.

    Sometimes Python needs the value itself, as for `if n + 1 > 0`. That is possible if it depends on no
    array's contents. Its `basis` then maps the sources that decide it (here `n`) to their present values, so
    guarding those fixes it. It may also have a `formula`: a source that computes it (here `n + 1 > 0`), so
    that a single, looser guard will do. Both are None if the value does depend on an array's contents.
    `shape_basis` is the same for the shape of an array.
    """

    _nonvar_fields = Tracker._nonvar_fields | {"node", "example", "formula", "_tx"}
    _nonvar_fields |= {"basis", "shape_basis", "kinds"}
    is_size = False  # it is a size of an array, and so never negative
    # If there are any, nothing is certain but that it is a scalar of one of these types.
    kinds: frozenset[type] = frozenset()
    may_be_none = False

    def __init__(
        self,
        tx: Tx,
        node: Node,
        example: Any,
        *,
        basis: Basis | None = None,
        shape_basis: Basis | None = None,
        formula: Source | None = None,
        is_external: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.node = node
        self.example = example
        self.basis = basis
        self.shape_basis = shape_basis
        self.formula = formula
        self.is_external = is_external  # it may share memory with an array of the caller's
        self._tx = tx
        # These must be released when the trace ends. Other examples die when the program drops them.
        if is_external or self.source is not None:
            tx.own(self)

    @property
    def certainty(self) -> Certainty:
        assert self.node.info is not None
        return self.node.info.certainty

    def unknown(self, what: str) -> GraphBreak:
        return unsupported(
            BreakKind.DATA_DEPENDENT,
            f"{what} of {in_users_words(self) if self.source else self.node.name or 'a result'}",
        )

    @override
    def guard_as_python_constant(self) -> Any:
        if self.formula is not None:
            self._tx.guard(self.formula, GuardKind.VALUE, self.example)
        elif self.basis is not None:
            for source, value in self.basis.items():
                self._tx.guard(source, GuardKind.VALUE, value)
            guard_computation(self._tx, self.node)
        else:
            raise self.unknown("the value")
        return self.example

    @override
    def python_type(self) -> type:
        if self.certainty is Certainty.NOTHING:
            raise self.unknown("the type")
        return type(self.example)

    @override
    def python_type_name(self) -> str:
        return type(self.example).__name__

    @override
    def is_none_in_graph(self, tx: Tx, other: Tracker) -> Tracker | None:
        if not self.may_be_none or not other.is_constant_none():
            return None
        node = Node("call", operator.is_, (self.node, None), quiet=True)
        tx.graph.record(node)
        return graph_value(tx, node, False, Certainty.SHAPE)

    @override
    def is_constant_none(self) -> bool:
        if self.may_be_none:
            raise self.unknown("the type")
        return False

    @override
    def is_same_object(self, tx: Tx, other: Tracker) -> bool | None:
        self.is_constant_none()  # which breaks if it may be
        if not other.is_realized() or not other.is_proxy():
            kind = other.python_type()
            if not is_one_of(kind, *SCALAR_TYPES, bytes) and not issubclass(
                tracker_class_for(kind), GraphValueTracker
            ):
                return False  # a graph never computes such a value, as with None
        if self.source is not None and other.source is not None:
            return None
        if self.python_type() is not other.python_type():
            return False
        if self.python_type() is bool:
            return self.shadow(tx) is other.shadow(tx)
        raise self.unknown("the identity")

    @override
    def as_proxy(self) -> Node:
        return self.node

    @override
    def set_name_hint(self, name: str) -> None:
        self.node.name = self.node.name or name

    @override
    def debug_repr(self) -> str:
        return f"<{self.node.name or 'result'}: {self.node.info}>"

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        return codegen.output(self.node)


def describe_example(example: Any, certainty: Certainty) -> ValueInfo:
    return ValueInfo(type(example), getattr(example, "dtype", None), getattr(example, "shape", ()), certainty)


def graph_value(
    tx: Tx,
    node: Node,
    example: Any,
    certainty: Certainty,
    kinds: frozenset[type] = frozenset(),
    **details: Any,
) -> GraphValueTracker:
    """The right kind of tracker for a node's result. `details` go to `GraphValueTracker`."""
    if kinds:
        example = mixed.example_among(kinds, example)
        certainty = Certainty.NOTHING if len(kinds) > 1 else Certainty.SHAPE
    node.info, node.strides = describe_example(example, certainty), getattr(example, "strides", None)
    cls = DynamicScalarTracker if is_atom(example) else tracker_class_for(type(example))
    if not issubclass(cls, GraphValueTracker):
        raise unsupported(BreakKind.UNSUPPORTED_OPERATION, f"a result of type {type(example).__name__}")
    tracker = cls(tx, node, example, **details)
    if len(kinds) > 1:
        tracker.kinds, tracker.may_be_none = kinds, type(None) in kinds
    return tracker


class Arguments:
    """Converts trackers to the arguments of a node. Those that can't be converted go into `refused`."""

    def __init__(self, tx: Tx, args: Args, kwargs: Kwargs) -> None:
        self.values: dict[Node, GraphValueTracker] = {}
        self.refused: list[Tracker] = []
        self.args = tuple(self._convert(tx, arg, 0) for arg in args)
        self.kwargs = {name: self._convert(tx, value, 0) for name, value in kwargs.items()}

    def _convert(self, tx: Tx, tracker: Tracker, depth: int) -> Any:
        tracker = tracker.realize()
        if isinstance(tracker, ListTracker):
            tracker = tx.sequences.whole(tracker) or tracker
        if isinstance(tracker, GraphValueTracker):
            self.values[tracker.node] = tracker
            return tracker.node
        if is_atom(tracker.value) or (isinstance(tracker, ClassTracker) and tracker.is_fixed):
            return tracker.value
        if isinstance(tracker, SliceTracker):
            return slice(*(self._convert(tx, bound, depth + 1) for bound in tracker.bounds))
        if isinstance(tracker, ListTracker | TupleTracker) and tracker.is_exact and depth < _DEEPEST_ARGUMENT:
            return tracker.base(self._convert(tx, item, depth + 1) for item in tracker.contents())
        if (constant := tracker.as_graph_constant(tx)) is not MISSING:
            return constant
        self.refused.append(tracker)
        return None

    @property
    def is_complete(self) -> bool:
        return not self.refused

    def examples(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        examples: tuple[Any, Any] = map_nodes(
            lambda node: self.values[node].example, (self.args, self.kwargs)
        )
        return examples

    def possible_results(self, function: Any, run: Callable[..., Any]) -> list[Any] | None:
        """What the operation gives for each type that its mixed operands may have. `run` carries it out."""
        values = self.values.items()
        if any(value.certainty is Certainty.NOTHING and not value.kinds for _, value in values):
            return None
        choices = {node: value.kinds for node, value in values if value.kinds}
        examples = {node: value.example for node, value in values}
        return mixed.possible_results(function, run, (self.args, self.kwargs), examples, choices)

    @property
    def certainty(self) -> Certainty:
        return min((value.certainty for value in self.values.values()), default=Certainty.SHAPE)


def joint_basis(values: Iterable[GraphValueTracker]) -> Basis | None:
    basis: Basis = {}
    for value in values:
        if value.basis is None:
            return None
        basis |= value.basis
    return basis


NOT_INPLACE = {
    INPLACE[f"{symbol}="].function: op.function for symbol, op in BINARY.items() if symbol != "divmod"
}
_FORMATS: dict[Any, str] = {
    op.function: f"({{}} {symbol} {{}})"
    for symbol, op in (BINARY | COMPARISONS).items()
    if symbol != "divmod"
}
_FORMATS |= {operator.neg: "-{}", operator.pos: "+{}", operator.invert: "~{}", operator.not_: "(not {})"}
_SCALAR_FUNCTIONS = frozenset(
    {*_FORMATS, *MATH, abs, round, min, max, sum, pow, divmod, operator.index, format, repr, *SCALAR_TYPES}
)
_NEVER_RAISE = frozenset(
    {operator.add, operator.sub, operator.mul, operator.neg, operator.not_, bool, abs, min, max}
    | {op.function for op in COMPARISONS.values()}
)
_FIXED_RESULT_TYPE = frozenset({*SCALAR_TYPES, format, repr, operator.not_, operator.index})
_FIXED_RESULT_TYPE |= {function for function in MATH if "prod" not in function.__name__}


class DynamicScalarTracker(GraphValueTracker):
    """A Python number or string that isn't guarded by value.

    If an operation on it can't go into the graph, its present value is guarded after all and used instead.
    """

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Self:
        node = tx.graph.add_input(source, value, ValueInfo(type(value)))
        return cls(tx, node, value, basis={source: value}, formula=source, value=value, source=source)

    @override
    def is_dynamic_scalar(self) -> bool:
        return True

    @override
    def shadow(self, tx: Tx) -> Any:
        value = self.guard_as_python_constant()
        guard_if_long(tx, value)
        if value != value:  # containers find a NaN by identity
            tx.guard(self.source, GuardKind.IDENTITY, Pin(value))
        return value

    @override
    def var_getattr(self, tx: Tx, name: str) -> Tracker:
        return tx.constant(self.shadow(tx)).var_getattr(tx, name)

    @override
    def call_obj_hasattr(self, tx: Tx, name: str) -> Tracker:
        return tx.constant(hasattr(self.python_type()(), name))

    @override
    def call_method(self, tx: Tx, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        return tx.constant(self.shadow(tx)).call_method(tx, name, args, kwargs)

    @override
    def default_slot(self, tx: Tx, dunder: str, *args: Tracker) -> Tracker:
        is_foreign = args and not issubclass(args[0].python_type(), SCALAR_TYPES)
        if is_foreign and self.python_type() not in (str, bytes):
            return tx.constant(NotImplemented)
        return self.call_method(tx, dunder, args, {})

    @override
    def hash_impl(self, tx: Tx) -> tuple[int, bool]:
        return hash(self.shadow(tx)), False

    @override
    def intercept(self, tx: Tx, function: Any, args: Args, kwargs: Kwargs) -> Tracker | None:
        plain = NOT_INPLACE.get(function, function)
        if plain not in _SCALAR_FUNCTIONS or kwargs:
            return None
        if plain is type(self.example) and len(args) == 1 and self.certainty is not Certainty.NOTHING:
            return self
        given = Arguments(tx, args, {})
        if not given.is_complete or not all(value.is_dynamic_scalar() for value in given.values.values()):
            return None
        examples, _ = given.examples()
        takes_sequences = plain in (min, max, sum) or plain in MATH
        if not all(
            type(each) in SCALAR_TYPES or (takes_sequences and type(each) in (list, tuple))
            for each in examples
        ):
            return None
        return _record(tx, plain, given, examples)


def _record(tx: Tx, function: Any, given: Arguments, examples: tuple[Any, ...]) -> Tracker | None:
    basis = joint_basis(given.values.values())
    try:
        example = _try_example(
            tx, function, examples, is_hypothetical=basis is None and now.scope != TOP_SCOPE
        )
    except ObservedException:
        return None  # the caller then guards the values, if it can, and raises for them
    check_size(example)
    certainty = given.certainty if _keeps_type(tx, function, given, examples) else Certainty.NOTHING
    if function in _FIXED_RESULT_TYPE:
        certainty = Certainty.SHAPE
    kinds = {type(each) for each in examples}
    is_safe = _cannot_overflow(kinds, given) or (kinds == {str} and function not in (min, max))
    is_quiet = function in _NEVER_RAISE and given.certainty > Certainty.NOTHING and is_safe
    node = Node("call", function, given.args, quiet=is_quiet)
    tx.graph.record(node)
    if type(example) is not tuple:
        is_open = certainty is Certainty.NOTHING and basis is None
        types = mixed.scalar_types(given.possible_results(function, function) if is_open else None)
        return graph_value(
            tx, node, example, certainty, types, basis=basis, formula=_formula(function, given)
        )
    items = []
    for index, item in enumerate(example):
        part = Node("call", operator.getitem, (node, index), quiet=True)
        tx.graph.record(part)
        items.append(graph_value(tx, part, item, certainty, basis=basis))
    return tx.wrap(tuple(items))


def _try_example(tx: Tx, function: Any, examples: tuple[Any, ...], is_hypothetical: bool) -> Any:
    if (
        function in (pow, operator.pow, operator.lshift)
        and type(examples[-1]) is int
        and examples[-1] > 10_000
    ):
        raise unsupported(BreakKind.OVER_BUDGET, f"{function.__name__} with {examples[-1]}")
    try:
        return tx.bridge.try_out(function, *examples)
    except ObservedException as raised:
        if not is_hypothetical or not (raised.matches(ArithmeticError) or raised.matches(ValueError)):
            raise
    # In a region the examples may never meet at run time, and only the type of the result matters.
    return tx.bridge.try_out(
        function, *(type(each)(1) if type(each) in SCALAR_TYPES else each for each in examples)
    )


def _keeps_type(tx: Tx, function: Any, given: Arguments, examples: tuple[Any, ...]) -> bool:
    """Whether the type of the result follows from the types of the arguments."""
    if function in (min, max):
        choices = examples[0] if len(examples) == 1 else examples
        return len(set(map(type, choices))) == 1
    if function in (pow, operator.pow) and len(examples) == 2:
        base, exponent = given.args
        if type(examples[1]) is int:
            is_integer = type(examples[0]) in (int, bool)
            return not is_integer or type(exponent) is int or _is_never_negative(tx, given, exponent)
        return complex in map(type, examples) or _is_never_negative(tx, given, base)
    return True


def _is_never_negative(tx: Tx, given: Arguments, arg: Any) -> bool:
    """Whether the argument is known not to be negative. If a guard can ensure that, it is added."""
    if not isinstance(arg, Node):
        return bool(arg >= 0)
    value = given.values[arg]
    if value.is_size or value.formula is None or not value.example >= 0:
        return value.is_size
    tx.guard(DerivedSource("({} >= {})", operator.ge, (value.formula, Pin(0))), GuardKind.VALUE, True)
    return True


def _cannot_overflow(kinds: set[type], given: Arguments) -> bool:
    """Arithmetic raises OverflowError only when a huge integer is converted to a float."""
    dynamic = {type(value.example) for value in given.values.values()}
    return kinds <= {int, bool} or (kinds <= {float, int, bool} and dynamic == {float})


def _formula(function: Any, given: Arguments) -> Source | None:
    operands: list[Any] = []
    for arg in given.args:
        formula = given.values[arg].formula if isinstance(arg, Node) else None
        if formula is None and not is_atom(arg):
            return None
        operands.append(formula or Pin(arg))
    text = _FORMATS.get(function) or f"{function.__name__}({', '.join(['{}'] * len(operands))})"
    source = DerivedSource(text, function, tuple(operands))
    return source if sum(parent.depth for parent in source.parents) <= _LONGEST_FORMULA else None
