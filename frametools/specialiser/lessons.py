"""What one try at compiling teaches the next, and what running the code teaches the next compilation."""

from __future__ import annotations

import collections
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple

from frametools.specialiser.profiles import Profile
from frametools.specialiser.shapes import Shape


class Spot(NamedTuple):
    """An instruction of the user's."""

    profile: Profile
    offset: int


@dataclass
class Experience:
    """That of one compiled function. It only grows, so compiling it again and again comes to an end."""

    profiles: dict[int, Profile]  # by the id of the code
    original_of: Callable[[Any], Any]  # It gives the function to compile in the place of a callee.
    unreliable: set[Spot] = field(default_factory=set)  # where a guard has kept failing
    changing: set[object] = field(default_factory=set)  # the keys of facts that have failed
    escaping: set[object] = field(default_factory=set)  # the sites whose objects have to be real
    arguments: dict[Profile, tuple[Shape, ...]] = field(default_factory=dict)  # that Python has called with
    parameters: dict[Profile, tuple[Shape, ...]] = field(default_factory=dict)
    stubs: dict[object, FunctionType] = field(default_factory=dict)


@dataclass(eq=False)
class UnitAttempt:
    """One writing of a unit.

    It has to guess some shapes before it has seen all the paths that lead to them.
    """

    instructions: int  # how many have been written, with those of the units that came before this one
    inlined: collections.Counter[Profile]  # how often, likewise
    headers: dict[object, tuple[Shape, ...] | None]  # by the key of each place
    escaping: int  # how many sites were known to
    # The shapes that it has relied on, its own and its callees'.
    parameters: dict[Profile, tuple[Shape, ...]] = field(default_factory=dict)
    results: dict[Profile, Shape] = field(default_factory=dict)
    is_spoilt: bool = False  # A header was wrong, or a virtual object has escaped.
    fast: set[Spot] = field(default_factory=set)
    general: dict[Spot, str] = field(default_factory=dict)  # with the reason


class Escapes(Exception):
    """A virtual object has to be made, and is of a kind that can only be made where it came from."""

    def __init__(self, origins: frozenset[object]) -> None:
        self.origins = origins


class CannotSpecialise(Exception):
    """The message says why."""
