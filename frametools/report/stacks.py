"""Turns a stack of snapshots into a report's frames, short enough to read."""

from __future__ import annotations

import functools
import linecache
import os
import re
import sysconfig
import types
from collections import Counter
from collections.abc import Sequence
from inspect import CO_OPTIMIZED
from itertools import islice

from frametools.frames.snapshots import Snapshot
from frametools.location import inert
from frametools.report.model import Context, Frame, Loop
from frametools.report.values.describing import describe
from frametools.report.values.passive import is_a
from frametools.script import count_runner_frames

_REPEATS = 3  # of one line, in a recursion
_INNERMOST = 3  # always shown
_MOST_FRAMES = 60
_MOST_VARIABLES = 30
_LONGEST_NAME = 120
_DEFINITIONS = (types.ModuleType, types.FunctionType, types.BuiltinFunctionType, type)
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")
_FRAMETOOLS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")


def summarise(snapshots: Sequence[Snapshot], mask: bool) -> list[Frame]:
    snapshots = snapshots[count_runner_frames([each.code for each in snapshots]) :]
    frames, previous = [], -1
    for index in _worth_showing(snapshots):
        frames.append(_frame(snapshots[index], index - previous - 1, mask))
        previous = index
    return frames


def label(text: str) -> str:
    """A name that the program chose, made fit to print."""
    return inert(text if len(text) <= _LONGEST_NAME else text[:_LONGEST_NAME] + "...")


def _worth_showing(snapshots: Sequence[Snapshot]) -> list[int]:
    seen: Counter[tuple[str, int]] = Counter()
    kept = []
    for index, each in enumerate(snapshots):
        line = each.location.filename, each.location.lineno
        seen[line] += 1
        if seen[line] <= _REPEATS or index >= len(snapshots) - _INNERMOST:
            kept.append(index)
    if len(kept) > _MOST_FRAMES:
        del kept[_MOST_FRAMES // 3 : -2 * _MOST_FRAMES // 3]
    return kept


def _frame(snapshot: Snapshot, omitted_before: int, mask: bool) -> Frame:
    variables = _variables(snapshot)
    return Frame(
        function=label(str.__str__(snapshot.code.co_qualname)),
        location=snapshot.location,
        library=_is_library(snapshot.location.filename),
        readable=snapshot.readable,
        variables={
            label(name): describe(value, name=name, mask=mask) for name, value in variables[:_MOST_VARIABLES]
        },
        omitted_variables=max(len(variables) - _MOST_VARIABLES, 0),
        contexts=[Context(_manager(c.manager, mask), c.is_async, c.location) for c in snapshot.contexts],
        loops=[Loop(loop.position, loop.total, loop.remaining, loop.location) for loop in snapshot.loops],
        omitted_before=omitted_before,
    )


def _manager(manager: object, mask: bool) -> str:
    return "<unknown>" if manager is None else describe(manager, mask=mask)


def _variables(snapshot: Snapshot) -> list[tuple[str, object]]:
    """Those worth a line. If there are too many, the ones on the current line come first."""
    found = [(name, value) for name, value in snapshot.locals.items() if type(name) is str]
    if not snapshot.code.co_flags & CO_OPTIMIZED:
        found = [
            (name, value)
            for name, value in found
            if not name.startswith("__") and not any(is_a(value, kind) for kind in _DEFINITIONS)
        ]
    if len(found) > _MOST_VARIABLES:
        line = linecache.getline(snapshot.location.filename, snapshot.location.lineno)
        words = {word[0] for word in islice(re.finditer(r"\w+", line), 200)}
        found.sort(key=lambda variable: variable[0] not in words)
    return found


@functools.lru_cache(maxsize=1024)
def _is_library(filename: str) -> bool:
    installed = {"site-packages", "dist-packages"}.intersection(filename.split(os.sep))
    return bool(installed) or filename.startswith((_STANDARD_LIBRARY, _FRAMETOOLS, "<frozen "))
