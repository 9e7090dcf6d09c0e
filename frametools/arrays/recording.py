"""The one way in which a NumPy operation enters the graph."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from frametools import payoff
from frametools.arrays.certainty import Knowledge
from frametools.arrays.examples import SCALAR_TYPES, Examples, is_supported, quietly, try_out
from frametools.arrays.rules import Role, Rule, Trait
from frametools.graph import Certainty, Node, map_nodes, nodes_in
from frametools.guards.interrupts import reraise_interrupt
from frametools.guards.values import is_atom
from frametools.trackers.core import Args, BreakKind, Kwargs, Tracker, Tx, unsupported
from frametools.trackers.core.mutation import TOP_SCOPE, now
from frametools.trackers.core.settings import guard_computation
from frametools.trackers.values import mixed
from frametools.trackers.values.graph_values import (
    Arguments,
    GraphValueTracker,
    describe_example,
    graph_value,
    joint_basis,
)
from frametools.trackers.values.sequences import TupleTracker

Op = Literal["call", "method", "attribute"]
_MOST_RESULTS = 1000


def record(tx: Tx, op: Op, target: Any, rule: Rule, args: Args, kwargs: Kwargs) -> Tracker:
    return Operation(tx, op, target, rule, Arguments(tx, args, kwargs)).record()


class Operation:
    """Tries itself out on examples, adds its node, and gives trackers for what it returns."""

    def __init__(self, tx: Tx, op: Op, target: Any, rule: Rule, given: Arguments) -> None:
        self.tx, self.rule, self.given = tx, rule, given
        self.node = Node(op, target, given.args, given.kwargs)
        self.label = f"{getattr(target, '__name__', target)}()"
        self.bound = list(rule.bind(given.args, given.kwargs))
        self.traits = rule.traits
        self.examples: Examples = {}
        self._check_arguments()

    def _elements_touched(self) -> int:
        """An index picks few of an array's elements, unless it is large itself."""
        node, values = self.node, self.given.values
        if node.op == "attribute" or node.target is len:
            return 0
        operands = nodes_in(node.args[1:]) if node.target in (operator.getitem, operator.setitem) else values
        return max((getattr(values[each].example, "size", 0) for each in operands), default=0)

    def record(self) -> Tracker:
        tx, node, values = self.tx, self.node, self.given.values
        node.writes = tuple(nodes_in([arg for _, role, arg in self.bound if role is Role.WRITTEN]))
        written = [values[each] for each in node.writes]
        is_external = any(each.is_external for each in written)
        if any(each.is_external and hasattr(each.example, "dtype") for each in written):
            tx.graph.require_copies()
        tx.budget.foresee(self._elements_touched() * payoff.TRYING_AN_ELEMENT / 1e9)
        warned = tx.bridge.warnings.count
        result = self._try_out()
        if tx.bridge.warnings.count != warned:  # as for a deprecated argument: each run has to make the call
            self.traits &= ~(Trait.QUIET | Trait.QUESTION)
        parts = list(_leaves(result))
        known = self._assess_each_type(result, parts) or self._assess(result, parts)
        if Trait.QUESTION in self.traits and known.certainty >= Certainty.TYPE and self.given.certainty:
            return tx.constant(result) if isinstance(result, type | np.finfo | np.iinfo) else tx.wrap(result)
        self._check_results(parts)
        if Trait.BLANK in self.traits:
            result[...] = 0  # so that the trace is the same each time
        node.aliases = self._may_alias(parts, known)
        node.quiet = self._is_quiet(known)
        tx.graph.record(node, external=is_external)
        return self._track(node, result, known)

    def _check_arguments(self) -> None:
        if self.given.refused:
            refused = self.given.refused[0]
            what = f"{refused.source or refused.python_type_name()} given to {self.label}"
            raise unsupported(getattr(refused, "refusal_kind", BreakKind.UNSUPPORTED_ARGUMENT), what)
        for name, role, arg in self.bound:
            is_array = isinstance(arg, Node) and self.given.values[arg].is_array()
            if role is Role.REFUSED or (role is Role.OPTION and is_array):  # which may be an `out`
                raise unsupported(
                    BreakKind.UNSUPPORTED_CALL, f"{self.label} with this {name.rstrip('0123456789')}"
                )

    def _function(self) -> Callable[..., Any]:
        target = self.node.target
        if self.node.op == "method":
            return lambda receiver, /, *args, **kwargs: getattr(receiver, target)(*args, **kwargs)
        return operator.attrgetter(target) if self.node.op == "attribute" else target

    def _try_out(self) -> Any:
        try:
            result, self.examples = try_out(self._function(), self.given)
        except Exception as error:
            reraise_interrupt()
            kind, args, text = type(error), error.args, str(error)
        else:
            return result
        if self._always_raises(kind):
            raise self.tx.error(kind, *args)
        raise unsupported(BreakKind.ARRAY_OPERATION_RAISES, f"{self.label} raises {kind.__name__}: {text}")

    def _always_raises(self, kind: type[Exception]) -> bool:
        """Whether guarded shapes and constants are the whole cause."""
        if now.scope != TOP_SCOPE or self.given.certainty < Certainty.SHAPE or self.node.writes:
            return False
        if self.node.target is operator.getitem:
            return kind is IndexError and not nodes_in(self.node.args[1])
        is_elementwise = Trait.WEAK in self.traits and self.rule.parameters == "a b"
        only_numpy = not any(value.is_dynamic_scalar() for value in self.given.values.values())
        return kind is ValueError and is_elementwise and only_numpy and not self._can_broadcast()

    def _can_broadcast(self) -> bool:
        if self.node.target is operator.matmul:
            return True  # it matches shapes by another rule
        operands = map_nodes(lambda node: self.given.values[node].example, self.node.args)
        try:
            np.broadcast_shapes(*map(np.shape, operands))
        except ValueError:
            return False
        return True

    def _assess_each_type(self, result: Any, parts: list[Any]) -> Knowledge | None:
        """For an operation on scalars of mixed types, and for `min` and `max`, which make such scalars."""
        target, values = self.node.target, self.given.values.values()
        is_choice = target in (min, max) and not any(value.is_array() for value in values)
        if self.node.writes or isinstance(result, tuple | list):
            return None
        if not (is_choice or any(value.kinds for value in values)) or joint_basis(values) is not None:
            return None
        run = functools.partial(quietly, self._function())
        if not (results := self.given.possible_results(target, run)):
            return None
        if is_choice:
            known = Knowledge(self.tx, {}, has_dtype=False, trusts_kinds=False)
        else:
            known = self._assess(result, parts, trusts_kinds=True)
        if known.certainty is Certainty.NOTHING:
            return None
        known.kinds = mixed.scalar_types(results)
        is_one_form = len({describe_example(each, known.certainty) for each in [result, *results]}) == 1
        return known if known.kinds or is_one_form else None

    def _assess(self, result: Any, parts: list[Any], trusts_kinds: bool = False) -> Knowledge:
        named = {name: map_nodes(self.examples.__getitem__, arg) for name, _, arg in self.bound}
        if self.rule.refine is not None:
            self.traits |= self.rule.refine(named)
        if named.get("copy", True) is not True or self._is_dynamic("copy"):
            self.traits |= Trait.VIEW
        has_dtype = Trait.CAST in self.traits or named.get("dtype") is not None
        known = Knowledge(self.tx, self.given.values, has_dtype, trusts_kinds)
        if Trait.FIXED_TYPE not in self.traits:
            for _, role, arg in self.bound:
                known.add_argument(arg, role, self._is_weak(parts))
        if Trait.SHAPE_TYPE in self.traits and known.certainty < Certainty.SHAPE:
            known.lower(Certainty.NOTHING)
            if is_atom(result) and any(np.ndim(each) > 1 for each in self.examples.values()):
                # Such as the sum of no rows. What is tracked as a Python number must never be an array.
                raise unsupported(BreakKind.DATA_DEPENDENT, f"the type of {self.label}")
        has_count = known.certainty >= Certainty.TYPE or Trait.FIXED_COUNT in self.traits
        if isinstance(result, tuple | list) and not has_count:
            raise unsupported(BreakKind.DATA_DEPENDENT, f"the number of results of {self.label}")
        if joint_basis(self.given.values.values()) != {}:  # else the contents are constants too
            known.add_traits(self.traits)
        return known

    def _is_dynamic(self, parameter: str) -> bool:
        return any(name == parameter and isinstance(arg, Node) for name, _, arg in self.bound)

    def _is_weak(self, parts: list[Any]) -> bool:
        if Trait.WEAK not in self.traits:
            return False
        has_numpy = not all(value.is_dynamic_scalar() for value in self.given.values.values())
        return has_numpy or all(isinstance(part, np.inexact) for part in parts)

    def _check_results(self, parts: list[Any]) -> None:
        if len(parts) > _MOST_RESULTS:
            raise unsupported(BreakKind.OVER_BUDGET, f"{self.label} with {len(parts):,} results")
        for part in parts:
            if type(part) is np.ndarray and not is_supported(part.dtype):
                raise unsupported(BreakKind.UNSUPPORTED_DTYPE, f"{self.label} gives an array of {part.dtype}")
            if not (type(part) is np.ndarray or type(part) in SCALAR_TYPES or is_atom(part)):
                raise unsupported(
                    BreakKind.UNSUPPORTED_OPERATION, f"{self.label} gives a {type(part).__name__}"
                )

    def _may_alias(self, parts: list[Any], known: Knowledge) -> bool:
        arrays = [part for part in parts if type(part) is np.ndarray]
        if not arrays and (known.certainty > Certainty.NOTHING or all(part is None for part in parts)):
            return False
        if any(hasattr(self.examples[each], "dtype") for each in self.node.writes) or (
            Trait.VIEW in self.traits and not self._has_fancy_index()
        ):
            return bool(self.given.values)
        operands = [each for each in self.examples.values() if type(each) is np.ndarray]
        return any(np.may_share_memory(array, operand) for array in arrays for operand in operands)

    def _index_parts(self) -> tuple[Any, ...]:
        key = self.node.args[1]
        return key if type(key) is tuple else (key,)

    def _has_fancy_index(self) -> bool:
        if self.node.target is not operator.getitem or self.given.certainty is Certainty.NOTHING:
            return False
        return any(
            type(part) is list or (isinstance(part, Node) and np.ndim(self.examples[part]) > 0)
            for part in self._index_parts()
        )

    def _is_quiet(self, known: Knowledge) -> bool:
        values = self.given.values
        if self.node.op == "attribute":
            return known.certainty >= Certainty.TYPE
        if known.certainty < Certainty.SHAPE or self.given.certainty < Certainty.SHAPE or self.node.writes:
            return False
        if self.node.target is operator.getitem:
            return not nodes_in(self.node.args[1])
        only_arrays = all(value.is_array() for value in values.values())
        return Trait.QUIET in self.traits and only_arrays and "copy" not in self.node.kwargs

    def _track(self, node: Node, result: Any, known: Knowledge) -> Tracker:
        tx, values = self.tx, self.given.values
        if result is None:
            return tx.constant(None)
        if isinstance(result, tuple | list):
            items = []
            for index, item in enumerate(result):
                part = Node("call", operator.getitem, (node, index), aliases=True, quiet=True)
                tx.graph.record(part)
                items.append(self._track(part, item, known))
            return tx.wrap(items) if type(result) is list else TupleTracker.new(tx, type(result), items)
        is_array = type(result) is np.ndarray
        basis = None if is_array or type(result) is str else joint_basis(values.values())
        certainty = known.certainty
        if basis == {} or (certainty is Certainty.TYPE and not np.ndim(result)):
            certainty = Certainty.SHAPE
        is_shared = self.node.aliases and (is_array or certainty is Certainty.NOTHING)
        tracker = graph_value(
            tx,
            node,
            result,
            certainty,
            known.kinds,
            basis=basis,
            shape_basis=known.basis,
            is_external=is_shared and any(value.is_external for value in self._aliased()),
        )
        for written in self.node.writes:
            if self.examples[written] is result and is_array and values[written].certainty >= Certainty.TYPE:
                return values[written]
        if basis == {} and is_atom(result):
            guard_computation(tx, node)
            return tx.constant(result)
        return tracker

    def _aliased(self) -> list[GraphValueTracker]:
        """The operands that the result may share memory with."""
        read = nodes_in(self.node.args[0]) if self.node.target is operator.getitem else self.given.values
        nodes = self.node.writes or read
        return [self.given.values[node] for node in nodes]


def _leaves(result: Any) -> Iterator[Any]:
    if isinstance(result, tuple | list):
        for item in result:
            yield from _leaves(item)
    else:
        yield result
