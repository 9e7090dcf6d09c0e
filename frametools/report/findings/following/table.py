"""The rule for each kind of resource."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from frametools.frames.values import attempt
from frametools.outside.kernel.view import KernelView
from frametools.report.findings.family import Family
from frametools.report.findings.wait import Wait

R = TypeVar("R")


class Waiter(NamedTuple):
    family: Family
    stack: int
    wait: Wait
    view: KernelView  # That of its process.

    def anyone_in(self, pids: tuple[int, ...]) -> list[frozenset[int]]:
        """As the `needs` of a wait that any thread of those processes can end."""
        group = self.family.anyone_in(pids, self.stack)
        return [] if group is None else [group]

    def titles(self, pids: tuple[int, ...]) -> list[str]:
        return self.family.titles(pids, self.stack)


_FOLLOWERS: dict[type, Callable[[Waiter, Any], Wait]] = {}


def follows(kind: type[R]) -> Callable[[Callable[[Waiter, R], Wait]], Callable[[Waiter, R], Wait]]:
    return lambda follower: _FOLLOWERS.setdefault(kind, follower)


def followed(waiter: Waiter) -> Wait:
    """The wait with all that the kernel and the other processes can add to it."""
    resource = waiter.wait.resource
    return attempt(_FOLLOWERS[type(resource)], waiter, resource) or waiter.wait
