"""What any tracker may ask of the tracker of a class."""

from __future__ import annotations

from frametools.trackers.core.base import VariableTracker
from frametools.trackers.core.protocol import Args, Kwargs, Tx


class ClassLike(VariableTracker):
    """The interface of `ClassTracker`, which is built on much of `values/` and so can't be named here.

    It is a base class, and not a `Protocol`, because a class is also passed around as an ordinary tracker.
    """

    real: type  # the class itself; for one that was made while tracing, the class of its instances' stand-ins
    is_fixed: bool  # it can never change, like the classes that are written in C

    def name(self, tx: Tx, attribute: str = "__name__") -> str:
        """Its `__name__` or `__qualname__`, under a guard if the class can be renamed."""
        raise NotImplementedError

    def mro(self, tx: Tx) -> list[ClassLike]:
        raise NotImplementedError

    def is_subclass(self, tx: Tx, other: ClassLike) -> bool:
        """Goes by the method resolution order alone: no `__subclasscheck__` is called."""
        raise NotImplementedError

    def member(self, tx: Tx, name: str) -> VariableTracker | None:
        """The entry in this class's own `__dict__`, if there is one."""
        raise NotImplementedError

    def find(self, tx: Tx, name: str, after: VariableTracker | None = None) -> Found:
        """The first class in the method resolution order that defines `name`, and its entry for that name.

        With `after`, the search starts behind that class, as for `super`.
        """
        raise NotImplementedError

    def lookup(self, tx: Tx, name: str) -> VariableTracker | None:
        """The entry that `find` finds. No descriptor is bound."""
        return self.find(tx, name)[1]

    def stand_in_type(self, tx: Tx) -> type:
        """A class with the same name, bases and special methods, so that C code dispatches alike."""
        raise NotImplementedError

    def instantiate(self, tx: Tx, args: Args, kwargs: Kwargs) -> VariableTracker:
        """What `type.__call__` does."""
        raise NotImplementedError


Found = tuple[ClassLike | None, VariableTracker | None]  # two Nones if no class defines the name
