"""Models of the few library functions that can't or needn't be inlined."""

from __future__ import annotations

import io
import re
import sys
import traceback
from typing import Any

from typing_extensions import override

from frametools.graph import Node
from frametools.guards import DerivedSource, GuardKind, Source
from frametools.guards.shelter import STAND_INS
from frametools.guards.values import Pin, is_one_of
from frametools.trackers.core import (
    Args,
    BreakKind,
    Codegen,
    Kwargs,
    Tracker,
    Tx,
    operations,
    trees,
    unsupported,
)
from frametools.trackers.core.failures import Unbuildable
from frametools.trackers.core.models import add_model, models
from frametools.trackers.core.mutation import TOP_SCOPE, now
from frametools.trackers.values.exceptions import TracebackTracker
from frametools.trackers.values.graph_values import Arguments
from frametools.trackers.values.iterators import MadeByC
from frametools.trackers.values.objects import ObjectTracker

_RE: Any = re  # every function in it gets its pattern from `_compile`


class PatternTracker(ObjectTracker):
    """A compiled regular expression never changes, so it is its own shadow."""

    _cpython_type = _pure_owners = (re.Pattern,)

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Any:
        tx.guard(source, GuardKind.IDENTITY, Pin(value, keep_alive=True))
        return super().from_value(tx, value, source)

    @override
    def shadow(self, tx: Tx) -> Any:
        if self.value.flags & re.LOCALE:
            raise self.no_model("<that depends on the locale>")
        return tx.bridge.register(self.value, self)


class MatchTracker(MadeByC):
    _cpython_type = _pure_owners = (re.Match,)

    @override
    def shadow(self, tx: Tx) -> Any:
        return self.data


@models(_RE._compile)
def _compile_pattern(tx: Tx, pattern: Tracker, flags: Tracker) -> Tracker:
    if not issubclass(flags.python_type(), int):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "re.compile() with these flags")
    bits = int.__int__(flags.shadow(tx))
    if isinstance(pattern, PatternTracker) and not bits:
        return pattern
    if not is_one_of(pattern.python_type(), str, bytes) or bits & re.DEBUG:
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "re.compile() with these arguments")
    # This bypasses the cache of `re`, which would hide a warning that the pattern gives.
    tx.bridge.run(_RE._compiler.compile, pattern.shadow(tx), bits)
    return tx.constant(re.compile(pattern.shadow(tx), bits))


class TextBufferTracker(MadeByC):
    """An `io.StringIO` that was made while tracing."""

    _cpython_type = io.StringIO

    @override
    def call_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name not in ("write", "getvalue", "flush", "close", "__enter__", "__exit__"):
            return super().call_builtin_method(tx, owner, name, args, kwargs)
        tx.side_effects.mutation(self)
        shadows = [None if name == "__exit__" else arg.shadow(tx) for arg in args]
        return tx.wrap(tx.bridge.run(getattr(owner, name), self.data, *shadows, **dict.fromkeys(kwargs)))

    @override
    def builtin_field(self, tx: Tx, descriptor: Any) -> Tracker:
        if descriptor.__name__ == "closed":
            return tx.constant(self.data.closed)
        return super().builtin_field(tx, descriptor)

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        if self.data.closed:
            raise Unbuildable(self)
        name = self.allocate(codegen, f"{codegen.constant(io.StringIO)}()")
        codegen.line(f"{name}.write({codegen.constant(self.data.getvalue())})")
        return name


def _make_buffer(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    if args or kwargs:
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "StringIO() with arguments")
    return tx.wrap(io.StringIO())


def _print(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    """Real output can't be put off, so it is a break, unless that would cost a whole region."""
    file = kwargs.get("file")
    if file is None or file.is_constant_none():
        file = operations.optional_attribute(tx, tx.constant(sys), "stdout")
    if file is None or file.source is not None or not isinstance(file, TextBufferTracker):
        return _print_in_region(tx, args, kwargs)
    return tx.native(print, args, {**kwargs, "file": file})


def _print_in_region(tx: Tx, args: Args, kwargs: Kwargs) -> Tracker:
    if now.scope == TOP_SCOPE or not (given := Arguments(tx, args, kwargs)).is_complete:
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "print()")
    tx.graph.record(Node("call", print, given.args, given.kwargs, is_effect=True), external=True)
    return tx.constant(None)


add_model(_make_buffer, io.StringIO)
add_model(_print, print)


def _refuse_stand_in(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    """While we trace, `signal` calls functions of ours in place of its C code."""
    raise unsupported(BreakKind.UNSUPPORTED_CALL, f"_signal.{STAND_INS[real].__name__}()")


add_model(_refuse_stand_in, *STAND_INS)


@models(sys.getrecursionlimit)
def _recursion_limit(tx: Tx) -> Tracker:
    return tx.build(
        sys.getrecursionlimit(), DerivedSource("sys.getrecursionlimit()", sys.getrecursionlimit, ())
    )


@models(traceback.clear_frames)
def _clear_frames(tx: Tx, frames: Tracker) -> Tracker:
    if not isinstance(frames, TracebackTracker) and not frames.is_constant_none():
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "clear_frames() of a real traceback")
    return tx.constant(None)


def _tree_map(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    if len(args) < 2 or not set(kwargs) <= {"is_leaf"}:
        raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{real.__name__}() with these arguments")
    is_leaf = kwargs.get("is_leaf")
    walk = args[1].call_tree_map if real is trees.tree_map else args[1].call_tree_map_with_path
    return walk(tx, args[0], args[2:], None if is_leaf is None or is_leaf.is_constant_none() else is_leaf)


add_model(_tree_map, trees.tree_map, trees.tree_map_with_path)
