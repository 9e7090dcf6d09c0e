"""Searches this process's heap without disturbing its other threads."""

from __future__ import annotations

import collections
import functools
import gc
import itertools
import operator
from typing import Any


def instances_of(base: type) -> list[Any]:
    """Those that the collector tracks. No bytecode runs during the search, so no other thread does.

    The collector also lists a tuple that another thread is still filling. If that thread went on while we
    held the list, it would find the tuple shared, and raise a SystemError.
    """
    everything, found = list[Any](), list[Any]()
    are_wanted = map(functools.partial(type.__subclasscheck__, base), map(type, everything))
    steps = itertools.chain(
        map(everything.extend, map(operator.call, [gc.get_objects])),
        map(found.extend, [itertools.compress(everything, are_wanted)]),
        map(operator.call, [everything.clear]),
    )
    collections.deque(steps, maxlen=0)
    return found
