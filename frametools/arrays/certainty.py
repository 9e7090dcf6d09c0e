"""Works out how much of an example's type and shape holds on every run."""

from __future__ import annotations

from typing import Any

import numpy as np

from frametools.arrays.rules import Role, Trait
from frametools.graph import Certainty, Node
from frametools.guards import DerivedSource, GuardKind
from frametools.trackers.core import Tx
from frametools.trackers.values.graph_values import Basis, GraphValueTracker


class Knowledge:
    """Starts out certain, and is lowered by each argument. `basis` is what decides an uncertain shape."""

    def __init__(
        self, tx: Tx, values: dict[Node, GraphValueTracker], has_dtype: bool, trusts_kinds: bool
    ) -> None:
        self.certainty = Certainty.SHAPE
        self.basis: Basis | None = {}
        self._tx = tx
        self._values = values
        self._has_dtype = has_dtype
        self._trusts_kinds = trusts_kinds  # The caller tries out each type of a mixed scalar.
        # These are the types that the result may have, if it is such a scalar.
        self.kinds: frozenset[type] = frozenset()

    def lower(self, certainty: Certainty, basis: Basis | None = None) -> None:
        if certainty < Certainty.SHAPE:
            self.certainty = min(self.certainty, certainty)
            if self.basis is None or basis is None or certainty is Certainty.NOTHING:
                self.basis = None
            else:
                self.basis = self.basis | basis

    def add_argument(self, arg: Any, role: Role, is_weak: bool = False) -> None:
        if role is Role.SECTIONS:
            is_count = isinstance(arg, Node) and not np.ndim(self._values[arg].example)
            role = Role.OPTION if is_count else Role.SHAPE
        if type(arg) is tuple or type(arg) is list:
            for item in arg:
                if role is Role.SHAPE and self._is_number(item):  # of any type, it gives one size
                    self._add_contents(self._values[item])
                else:
                    self.add_argument(item, Role.SIZE if role is Role.SHAPE else role)
        elif type(arg) is slice:
            for bound in (arg.start, arg.stop, arg.step):
                if isinstance(bound, Node) and role is Role.INDEX:  # of any type, it only picks items
                    self._add_contents(self._values[bound])
                else:
                    self.add_argument(bound, Role.BOUND)
        elif isinstance(arg, Node):
            value = self._values[arg]
            self._add_value(value, role)
            if (
                int in (value.kinds or [type(value.example)])
                and role in (Role.DATA, Role.BOUND)
                and not is_weak
            ):
                self._add_integer(value)

    def add_traits(self, traits: Trait) -> None:
        if Trait.DATA_TYPE in traits:
            self.lower(Certainty.NOTHING)
        if Trait.DATA_SHAPE in traits:
            self.lower(Certainty.TYPE)

    def _is_number(self, arg: Any) -> bool:
        return isinstance(arg, Node) and not self._values[arg].is_array()

    def _add_value(self, value: GraphValueTracker, role: Role) -> None:
        example = value.example
        if role is Role.OPTION or type(example) is str:
            if value.basis == {} or (value.basis is not None and not isinstance(example, float)):
                value.guard_as_python_constant()
            else:
                self.lower(Certainty.NOTHING)
            return
        if not (value.kinds and self._trusts_kinds and role in (Role.DATA, Role.WRITTEN)):
            self.lower(value.certainty, value.shape_basis)
        is_mask = role is Role.INDEX and np.asarray(example).dtype.kind == "b"
        if is_mask or role in (Role.SIZE, Role.SHAPE, Role.BOUND):
            self._add_contents(value)
        if role is Role.SHAPE and value.certainty < Certainty.SHAPE:
            self.lower(Certainty.NOTHING)

    def _add_contents(self, value: GraphValueTracker) -> None:
        if value.basis != {}:
            self.lower(Certainty.TYPE, value.basis)

    def _add_integer(self, value: GraphValueTracker) -> None:
        """NumPy gives an integer that is too big for its default dtype another one."""
        if value.is_size or self._has_dtype:
            return
        if value.formula is not None and _fits(value.example):
            self._tx.guard(DerivedSource("{} fits an intp", _fits, (value.formula,)), GuardKind.VALUE, True)
        elif value.basis != {}:
            self.lower(Certainty.NOTHING)


_LIMIT = int(np.iinfo(np.intp).max)


def _fits(number: int) -> bool:
    return -_LIMIT <= number <= _LIMIT
