"""Finds the processes that share something with a given one, without a search of the whole machine.

A pipe or a mapping is inherited. So it can only be in the family of whoever made it, or in a process that has
left the family as a daemon does, and that one began later.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Hashable
from typing import NamedTuple

from frametools.outside.kernel import files
from frametools.outside.kernel.processes import is_hidden, newest_pid
from frametools.outside.kernel.view import KernelView, start_of

_MODE = 3  # This is O_ACCMODE.
_MOST_PIDS = 2**22


class Sharers(NamedTuple):
    pids: tuple[int, ...]
    are_all: bool  # False if a member of the family was hidden from us.
    hidden: int  # How many of those that might have it were.


class Relatives:
    def __init__(self, first: KernelView) -> None:
        self._first, self._views = first, {first.pid: first}
        self._indexes: dict[int, tuple[dict[str, list[int]], Sharers]] = {}
        self._found: dict[Hashable, Sharers] = {}

    def view(self, pid: int) -> KernelView:
        return self._views.get(pid) or self._views.setdefault(pid, KernelView(pid))

    def below(self, top: int) -> list[int]:
        """The process and its descendants."""
        found = [top]
        for pid in found:
            found += self.view(pid).children
        return found

    def at_other_end(self, owner: KernelView, descriptor: int, target: str, mode: int | None) -> Sharers:
        """Those who have `target` open, which is the other end of one of the owner's descriptors.

        For a pipe, `mode` is the `O_RDONLY` or `O_WRONLY` that they must have.
        """
        # A wrapper in between may have closed its own copy, and a child may have sent one to its parent.
        top = maker = self._maker(owner, descriptor)
        for ancestor in self.ancestors(self.view(maker)):
            top = ancestor if self._has(ancestor, target, mode) else top
        found = self.with_open(target, top, mode)
        if mode is None and found.pids:  # The other socket has a history of its own.
            holder = self.view(found.pids[0])
            found = self.with_open(target, self._maker(holder, (holder.descriptors or {})[target][0]))
        return found

    def with_open(self, target: str, top: int, mode: int | None = None) -> Sharers:
        """Those who have it open and are `top`, below it, or later than the first process."""
        if (key := (target, top, mode)) not in self._found:
            holders, searched = self._index(top)
            pids = tuple(pid for pid in holders.get(target, ()) if self._has(pid, target, mode))
            self._found[key] = searched._replace(pids=pids)
        return self._found[key]

    def with_mapped(self, device: str, inode: int, owner: KernelView) -> Sharers:
        """Those who have a file in their memory that the owner has. It may have come from any ancestor."""

        def has_it(pid: int) -> bool:
            return self.view(pid).maps_file(device, inode)

        if (device, inode) not in self._found:
            top = [owner.pid, *filter(has_it, self.ancestors(owner))][-1]
            self._found[device, inode] = self._search(top, has_it)
        return self._found[device, inode]

    def _has(self, pid: int, target: str, mode: int | None) -> bool:
        view = self.view(pid)
        descriptors = (view.descriptors or {}).get(target, [])
        flags = (each for each in map(view.flags_of, descriptors) if each is not None)
        return bool(descriptors) if mode is None else any(each & _MODE in (mode, os.O_RDWR) for each in flags)

    def _index(self, top: int) -> tuple[dict[str, list[int]], Sharers]:
        """By a descriptor's target, who has one. A server asks about thousands of sockets."""
        if top not in self._indexes:
            searched, holders = self._search(top, lambda pid: True), dict[str, list[int]]()
            for pid in searched.pids:
                for target in self.view(pid).descriptors or ():
                    holders.setdefault(target, []).append(pid)
            self._indexes[top] = holders, searched
        return self._indexes[top]

    def _search(self, top: int, has_it: Callable[[int], bool]) -> Sharers:
        family = self.below(top)
        candidates = {pid: self.view(pid).descriptors for pid in [*family, *self._later]}
        hidden = {pid for pid, descriptors in candidates.items() if descriptors is None}
        hidden.update(pid for pid in family if not candidates[pid] and is_hidden(pid))
        found = tuple(pid for pid, descriptors in candidates.items() if descriptors and has_it(pid))
        return Sharers(found, hidden.isdisjoint(family), len(hidden))

    def _maker(self, view: KernelView, descriptor: int) -> int:
        """The earliest process that may have made what the descriptor leads to.

        One that is closed by `exec` can't have come through an `exec`, and Python makes no other kind.
        """
        target, descriptors = view.target_of(descriptor), [descriptor]
        while descriptors and view.parent:
            if not view.is_fork and all((view.flags_of(each) or 0) & os.O_CLOEXEC for each in descriptors):
                break
            view = self.view(view.parent)
            descriptors = (view.descriptors or {}).get(target, [])
        return view.pid

    def ancestors(self, view: KernelView) -> list[int]:
        found: list[int] = []
        while view.parent and view.parent not in found:
            found.append(view.parent)
            view = self.view(view.parent)
        return found

    @functools.cached_property
    def _later(self) -> list[int]:
        """Pids go round a circle. Those on the way to the newest are quicker to search than to ask about."""
        first, began = self._first.pid, start_of(self._first.pid)
        way = (newest_pid() - first) % _MOST_PIDS
        pids = files.numbers_in("/proc")
        return [pid for pid in pids if (pid - first) % _MOST_PIDS <= way or start_of(pid) >= began]
