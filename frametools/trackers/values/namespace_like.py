"""What an object may ask of the dict that holds its attributes."""

from __future__ import annotations

from typing import Any

from frametools.trackers.core.base import Tx, VariableTracker
from frametools.trackers.core.codegen import Codegen
from frametools.trackers.core.mutation import AttrMutationKind


class NamespaceLike(VariableTracker):
    """`DictTracker` implements this. A dict is itself an object, so `ObjectTracker` can't depend on it.

    It is a base class, and not a `Protocol`, because `obj.__dict__` is also an ordinary tracker.
    """

    def belong_to(self, holder: VariableTracker) -> None:
        """Makes this the `__dict__` of a new object, which is then rebuilt together with that object."""
        raise NotImplementedError

    def get(self, tx: Tx, key: Any) -> VariableTracker | None:
        """The value of a literal key, or None if the key is absent."""
        raise NotImplementedError

    def holds(self, key: str, value: VariableTracker) -> bool:
        """Whether writing `value` is known to change nothing."""
        raise NotImplementedError

    def put(
        self, tx: Tx, key: Any, value: VariableTracker | None, kind: AttrMutationKind | None = None
    ) -> None:
        """Sets a literal key. If `value` is None it deletes the key, which must be there."""
        raise NotImplementedError

    def put_in_graph(self, tx: Tx, key: Any, value: VariableTracker | None) -> bool:
        """Sets a literal key, if `tx.places.store` takes the write."""
        raise NotImplementedError

    def contents(self) -> Any:
        """A list of pairs of trackers: each key, and its value."""
        raise NotImplementedError

    def fill(self, codegen: Codegen, variable: str) -> None:
        """Writes the statements that put the contents into the empty dict in `variable`."""
        raise NotImplementedError
