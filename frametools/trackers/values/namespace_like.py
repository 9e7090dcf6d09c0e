"""What an object may ask of the dict that holds its attributes."""

from __future__ import annotations

from typing import Any

from frametools.trackers.core import Codegen, Tracker, Tx
from frametools.trackers.core.mutation import AttrMutationKind


class NamespaceLike(Tracker):
    """`DictTracker` implements this. A dict is itself an object, so `ObjectTracker` can't depend on it.

    It is a base class, and not a `Protocol`, because `obj.__dict__` is also an ordinary tracker.
    """

    def belong_to(self, holder: Tracker) -> None:
        """Makes this the `__dict__` of a new object, which is then rebuilt together with that object."""
        raise NotImplementedError

    def get(self, tx: Tx, key: Any) -> Tracker | None:
        """The value of a literal key, or None if the key is absent."""
        raise NotImplementedError

    def holds(self, key: str, value: Tracker) -> bool:
        """Whether writing `value` is known to change nothing."""
        raise NotImplementedError

    def put(self, tx: Tx, key: Any, value: Tracker | None, kind: AttrMutationKind | None = None) -> None:
        """Sets a literal key. If `value` is None it deletes the key, which must be there."""
        raise NotImplementedError

    def put_in_graph(self, tx: Tx, key: Any, value: Tracker | None) -> bool:
        """Sets a literal key, if `tx.places.store` takes the write."""
        raise NotImplementedError

    def contents(self) -> Any:
        """A list of pairs of trackers: each key, and its value."""
        raise NotImplementedError

    def fill(self, codegen: Codegen, variable: str) -> None:
        """Writes the statements that put the contents into the empty dict in `variable`."""
        raise NotImplementedError
