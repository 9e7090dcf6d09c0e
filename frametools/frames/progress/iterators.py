"""Iterators whose own items can be counted exactly."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from frametools.frames.progress.clues import (
    DEEPEST,
    UNKNOWN,
    Clues,
    Progress,
    from_position,
    from_remaining,
    from_total,
    length_of,
    range_length,
    range_of,
)
from frametools.frames.values import Unreadable, Value
from frametools.native.layouts.structs import PRIVATE_STRUCTS

Measure = Callable[[Value, Clues], Progress]

# The one table of iterators, by class. `sources.py` adds those that only a report looks through.
EXACT: dict[str, Measure] = {}
BY_SOURCE: dict[str, Measure] = {}

_MOST_MEMBERS = 1000
_COUNTING_DOWN = ("dict_iterator", "deque_iterator", "set_iterator")  # These structs have a `remaining`.
_SEQUENCES = ("list", "tuple", "str", "bytes", "bytearray", "array.array", "numpy.ndarray")


def measures(table: dict[str, Measure], *keys: str) -> Callable[[Measure], Measure]:
    def register(measure: Measure) -> Measure:
        table.update(dict.fromkeys(keys, measure))
        return measure

    return register


def of_iterator(iterator: Value, clues: Clues) -> Progress:
    # A subclass may hand out other items than its base does, so only the class itself counts.
    key = iterator.cls.key
    measure = EXACT.get(key) or (BY_SOURCE.get(key) if clues.program else None)
    if measure is None or clues.depth > DEEPEST:
        return UNKNOWN
    try:
        return measure(iterator, clues)
    except Unreadable:
        return UNKNOWN


def of_index(sequence: Value, index: int) -> Progress:
    """For a loop that keeps its sequence and the next index, and no iterator."""
    total = length_of(sequence)
    return UNKNOWN if total is None else from_total(index, total)


def pointee(state: dict[str, Any], name: str) -> Value:
    """The object that a field of an iterator's `internals` points at."""
    if not isinstance(found := state.get(name), Value):
        raise Unreadable(f"the iterator has let go of its {name}")
    return found


@measures(EXACT, "list_iterator", "tuple_iterator", "bytes_iterator", "bytearray_iterator")
@measures(EXACT, "str_iterator", "str_ascii_iterator", "array.arrayiterator")
def _indexed(iterator: Value, clues: Clues) -> Progress:
    state = iterator.internals()
    return of_index(pointee(state, "sequence"), state["index"])


@measures(EXACT, "iterator")
def _by_subscript(iterator: Value, clues: Clues) -> Progress:
    """This is what a NumPy array iterates with, and any class that has only `__getitem__`."""
    state = iterator.internals()
    return from_total(state["index"], _sure_length(pointee(state, "sequence")))


@measures(EXACT, "reversed", "list_reverseiterator")
def _reversed(iterator: Value, clues: Clues) -> Progress:
    state = iterator.internals()
    sequence = pointee(state, "sequence")
    total = _sure_length(sequence) if iterator.cls.key == "reversed" else sequence.length()
    return from_remaining(state["index"] + 1, total)


def _sure_length(sequence: Value) -> int | None:
    """A subclass may have a `__len__` of its own."""
    return sequence.length() if sequence.cls.key in _SEQUENCES else None


@measures(EXACT, *(cls for cls, struct in PRIVATE_STRUCTS.items() if struct in _COUNTING_DOWN))
def _counted(iterator: Value, clues: Clues) -> Progress:
    state = iterator.internals()
    total = pointee(state, "container").length()
    if state.get("size", total) != total:  # The dict or set has changed size, so the next item is an error.
        return UNKNOWN
    return from_remaining(state["remaining"], total)


@measures(EXACT, "range_iterator", "longrange_iterator")
def _range(iterator: Value, clues: Clues) -> Progress:
    state = iterator.internals()
    if iterator.cls.key == "longrange_iterator":  # Its numbers are objects.
        state = {name: each.as_a(int) if isinstance(each, Value) else each for name, each in state.items()}
    start, step, length = state["start"], state["step"], state["length"]
    if not step or start is None or length is None or length < 0:
        return UNKNOWN
    if "index" in state:
        return from_total(state["index"], length)
    # From 3.12 the iterator keeps only the numbers still to come, so the code has to say where they began.
    if (whole := _whole_range(clues)) is not None:
        position, stray = divmod(start - whole.start, step)
        # The iterator moves `start` on before it counts `length` down, and may be between the two.
        total, slack = range_length(whole), 1 if clues.fetching else 0
        if whole.step == step and not stray and 0 <= position + length - total <= slack:
            return from_total(position, total)
    first = clues.start_among(clues.arguments("range"))
    if first is None or (start - first) % step or (start - first) // step < 0:
        return Progress(remaining=length)
    position = (start - first) // step
    return Progress(position, None, length) if clues.fetching else from_position(position, length)


def _whole_range(clues: Clues) -> range | None:
    """The range that the code names, if all of its bounds are still known."""
    if arguments := clues.arguments("range"):
        bounds = [bound for each in arguments if (bound := clues.integer(each)) is not None]
        return range(*bounds) if len(bounds) == len(arguments) <= 3 and 0 not in bounds[2:] else None
    if backwards := clues.arguments("reversed"):
        whole = _whole_range(clues.about(backwards[0])) if clues.depth < DEEPEST else None
        return None if whole is None else whole[::-1]
    variable = clues.value(clues.expression)
    return range_of(variable) if variable and variable.cls.base == "range" else None


@measures(EXACT, "enumerate")
def _enumerate(iterator: Value, clues: Clues) -> Progress:
    state = iterator.internals()
    inner = of_iterator(pointee(state, "source"), clues.about_argument("enumerate", 0))
    arguments = clues.arguments("enumerate")
    if not arguments or (clues.expression and "iterable" in clues.expression.keywords):
        return inner
    start = 0 if len(arguments) == 1 else clues.integer(arguments[1])
    if start is None or state.get("long_count", start) is not None:
        return inner
    if inner.position is None and inner.total is not None:
        return from_total(state["count"] - start, inner.total)
    # A count and a remainder from two moments would add up to a false total.
    unsteady = clues.fetching or iterator.internals()["count"] != state["count"]
    if inner.total is not None and (unsteady or not inner.is_exact):
        return inner
    return from_position(state["count"] - start, inner.remaining if inner.is_exact and not unsteady else None)


@measures(EXACT, "zip")
def _zip(iterator: Value, clues: Clues) -> Progress:
    return in_step(iterator.inner("sources"), lambda index: clues.about_argument("zip", index), clues)


def in_step(sources: Value, clues_for: Callable[[int], Clues], clues: Clues) -> Progress:
    """The progress of a tuple of iterators that each give one item to a pass, until the shortest ends."""
    members = sources.items(_MOST_MEMBERS)
    if not members or len({each.address for each in members}) != sources.length():
        return UNKNOWN  # zip(it, it) takes several items a pass.
    parts = [of_iterator(member, clues_for(index)) for index, member in enumerate(members)]
    exact = [part for part in parts if part.is_exact]
    position = min((part.position for part in exact if part.position is not None), default=None)
    if len(parts) == 1 or (position is None and not any(part.remaining for part in exact)):
        # No member counts the passes, so the one that knows most has to stand for them all.
        return max(parts, key=lambda part: (part.position is not None, bool(part.total), part != UNKNOWN))
    if position is not None:  # A member that knows only its length is where the others are.
        parts = [from_total(position, p.total) if p.position is None and p.total else p for p in parts]
    # A generator that has so far taken one item of its source for each pass is taken to go on doing so.
    abreast = [part for part in parts if part.is_exact or (part.unit, part.position) == ("items", position)]
    left = [part.remaining for part in abreast if part.remaining is not None]
    if len(left) != len(parts):
        return Progress(position)
    is_exact = all(part.is_exact for part in parts)
    # Positions and remainders from two moments would add up to a false total.
    if clues.fetching or of_iterator(members[0], clues_for(0)) != parts[0]:
        totals = [part.total for part in parts if part.total is not None]
        total = min(totals) if len(totals) == len(parts) else None
        return UNKNOWN if position is None else from_total(position, total)._replace(is_exact=is_exact)
    return from_position(position, min(left))._replace(is_exact=is_exact)
