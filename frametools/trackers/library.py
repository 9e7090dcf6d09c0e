"""Models of the few library functions that can't or needn't be inlined."""

from __future__ import annotations

import re
import traceback
from typing import Any

from frametools.guards import GuardKind, Source
from frametools.guards.values import Pin
from frametools.trackers import trees
from frametools.trackers.base import VariableTracker
from frametools.trackers.exceptions import TracebackTracker
from frametools.trackers.failures import unsupported
from frametools.trackers.iterators import (
    MadeByC,
)
from frametools.trackers.models import add_model, models
from frametools.trackers.objects import ObjectTracker
from frametools.trackers.protocol import Args, Kwargs, Tx

Tracker = VariableTracker
_RE: Any = re  # every function in it gets its pattern from `_compile`


class PatternTracker(ObjectTracker):
    """A compiled regular expression never changes, so it is its own shadow."""

    _cpython_type = _pure_owners = (re.Pattern,)

    @classmethod
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Any:
        tx.guard(source, GuardKind.IDENTITY, Pin(value, keep_alive=True))
        return super().from_value(tx, value, source)

    def shadow(self, tx: Tx) -> Any:
        if self.value.flags & re.LOCALE:
            raise self.no_model("<that depends on the locale>")
        return tx.bridge.register(self.value, self)


class MatchTracker(MadeByC):
    _cpython_type = _pure_owners = (re.Match,)

    def shadow(self, tx: Tx) -> Any:
        return self.data


@models(_RE._compile)
def _compile_pattern(tx: Tx, pattern: Tracker, flags: Tracker) -> Tracker:
    if not issubclass(flags.python_type(), int):
        raise unsupported("unsupported call", "re.compile() with these flags")
    bits = int.__int__(flags.shadow(tx))
    if isinstance(pattern, PatternTracker) and not bits:
        return pattern
    if pattern.python_type() not in (str, bytes) or bits & re.DEBUG:
        raise unsupported("unsupported call", "re.compile() with these arguments")
    tx.bridge.run(
        _RE._compiler.compile, pattern.shadow(tx), bits
    )  # past the cache, which would hide a warning
    return tx.constant(re.compile(pattern.shadow(tx), bits))


@models(traceback.clear_frames)
def _clear_frames(tx: Tx, frames: Tracker) -> Tracker:
    if not isinstance(frames, TracebackTracker) and not frames.is_constant_none():
        raise unsupported("unsupported call", "clear_frames() of a real traceback")
    return tx.constant(None)


def _tree_map(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    if len(args) < 2 or not set(kwargs) <= {"is_leaf"}:
        raise unsupported("unsupported call", f"{real.__name__}() with these arguments")
    is_leaf = kwargs.get("is_leaf")
    walk = args[1].call_tree_map if real is trees.tree_map else args[1].call_tree_map_with_path
    return walk(tx, args[0], args[2:], None if is_leaf is None or is_leaf.is_constant_none() else is_leaf)


add_model(_tree_map, trees.tree_map, trees.tree_map_with_path)
