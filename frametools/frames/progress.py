"""How far a builtin iterator has got, found without advancing it or running user code."""

from __future__ import annotations

import builtins
import gc
import operator
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from frametools.bytecode.origins import Origin


class Progress(NamedTuple):
    position: int | None = None
    total: int | None = None
    remaining: int | None = None


_UNKNOWN = Progress()
_SEQUENCES = (list, tuple, str, bytes, bytearray)
_CONTAINERS = (*_SEQUENCES, dict, set, frozenset, deque)
_IMMUTABLE = (tuple, str, bytes, range, frozenset)
_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv)
_DEEPEST = 20  # enumerate(zip(enumerate(...


def of_iterator(iterator: object, clues: Clues) -> Progress:
    measure = _MEASURES.get(id(type(iterator)))
    return _UNKNOWN if measure is None or clues.depth > _DEEPEST else measure(iterator, clues)


def of_index(sequence: object, index: int) -> Progress:
    """For a loop that keeps its sequence and the next index, and no iterator."""
    total = _length(sequence)
    return _UNKNOWN if index < 0 or total is None else Progress(index, total, max(total - index, 0))


@dataclass(slots=True)
class Clues:
    """Where the code says that an iterator came from, and the scopes in which to look its names up."""

    origin: Origin | None
    function: Any
    variables: dict[str, Any]
    depth: int = 0

    def about(self, origin: Origin | None) -> Clues:
        return Clues(origin, self.function, self.variables, self.depth + 1)

    def arguments(self, builtin: object) -> tuple[Origin | None, ...]:
        """The arguments if this is a call of `builtin`, or else none."""
        origin = self.origin
        return origin.args if origin and origin.kind == "call" and self.value(origin.value) is builtin else ()

    def value(self, origin: Origin | None) -> object:
        """A constant, the present value of a variable, or None."""
        if origin is None or (kind := origin.kind) == "call":
            return None
        name = origin.value
        if kind == "const":
            return name
        if kind != "global" and (kind != "name" or name in self.variables):
            return self.variables.get(name)
        if (found := dict.get(self.function.__globals__, name, _UNKNOWN)) is not _UNKNOWN:
            return found
        scope = self.function.__builtins__
        return dict.get(scope, name) if issubclass(type(scope), dict) else None

    def integer(self, origin: Origin | None) -> int | None:
        """Only constants and fast locals are sure to be what they were: other code can rebind the rest."""
        if origin is None or self.depth > _DEEPEST:
            return None
        if origin.kind != "call":
            value = self.value(origin) if origin.kind in ("const", "fast") else None
            return value if type(value) is int else None
        callee: Any = self.value(origin.value)
        if callee is len and len(origin.args) == 1 and (sized := origin.args[0]) and sized.kind == "fast":
            container = self.value(sized)  # a list may have had another length
            return _length(container) if any(type(container) is base for base in _IMMUTABLE) else None
        if len(origin.args) == 2 and any(callee is each for each in _ARITHMETIC):
            left, right = map(self.about(None).integer, origin.args)
            if left is not None and right is not None and (right or callee is not operator.floordiv):
                return int(callee(left, right))
        return None


def _length(container: Any) -> int | None:
    if type(container) is range:
        return _range_length(container)
    for base in _CONTAINERS:
        if issubclass(type(container), base):
            return base.__len__(container)
    return None


def _range_length(numbers: range) -> int:
    """Unlike `len`, this doesn't overflow."""
    return -((numbers.start - numbers.stop) // numbers.step) if numbers else 0


def _indexed(iterator: Any, clues: Clues) -> Progress:
    _, (sequence,), *index = iterator.__reduce__()
    return of_index(sequence, index[0]) if index else _at_end(iterator)


def _reversed(iterator: Any, clues: Clues) -> Progress:
    _, (sequence,), *index = iterator.__reduce__()
    if not index:
        return _at_end(iterator)
    exact = any(type(sequence) is base for base in _SEQUENCES)  # a subclass may have its own __len__
    return _from_remaining(index[0] + 1, len(sequence) if exact else None)


def _at_end(iterator: object) -> Progress:
    """Some iterators pickle as empty once they have handed out their last item, but still hold the rest."""
    held = (each for each in gc.get_referents(iterator) if any(type(each) is base for base in _SEQUENCES))
    return _from_remaining(0, next(map(len, held), None))


def _counted(iterator: Any, clues: Clues) -> Progress:
    remaining = iterator.__length_hint__()
    if not remaining:
        try:
            iterator.__reduce__()
        except RuntimeError:  # the hint is also zero for a dict or set that has changed size
            return _UNKNOWN
    # An items iterator also refers to the last pair that it handed out.
    lengths = (_length(each) for each in gc.get_referents(iterator) if type(each) is not tuple)
    return _from_remaining(remaining, next((length for length in lengths if length is not None), None))


def _from_remaining(remaining: int, total: int | None) -> Progress:
    if total is None or total < remaining:
        return Progress(remaining=remaining)
    return Progress(total - remaining, total, remaining)


def _range(iterator: Any, clues: Clues) -> Progress:
    _, (numbers,), index = iterator.__reduce__()
    if index is not None:
        return of_index(numbers, index)
    # This iterator keeps only the numbers still to come.
    remaining = iterator.__length_hint__()
    first = _first_number(clues, numbers)
    if first is None:
        return Progress(remaining=remaining)
    position, stray = divmod(numbers.start - first, numbers.step)
    return (
        Progress(remaining=remaining)
        if stray or position < 0
        else Progress(position, position + remaining, remaining)
    )


def _first_number(clues: Clues, rest: range) -> int | None:
    """The first number of the range that `rest` is the end of."""
    if arguments := clues.arguments(builtins.range):
        return 0 if len(arguments) == 1 else clues.integer(arguments[0])
    backwards = clues.arguments(builtins.reversed)
    whole = clues.value(backwards[0] if backwards else clues.origin)
    if backwards and (arguments := clues.about(backwards[0]).arguments(builtins.range)):
        bounds = [bound for each in arguments if (bound := clues.integer(each)) is not None]
        whole = range(*bounds) if len(bounds) == len(arguments) and 0 not in bounds[2:] else None
    if type(whole) is not range:
        return None
    whole = whole[::-1] if backwards else whole
    ends = [each.start + each.step * _range_length(each) for each in (whole, rest)]
    return whole.start if whole.step == rest.step and ends[0] == ends[1] else None


def _enumerate(iterator: Any, clues: Clues) -> Progress:
    inner, count = iterator.__reduce__()[1]
    arguments = clues.arguments(builtins.enumerate)
    if not arguments or (clues.origin and "iterable" in clues.origin.keywords):
        return of_iterator(inner, clues.about(None))
    progress = of_iterator(inner, clues.about(arguments[0]))
    start = 0 if len(arguments) == 1 else clues.integer(arguments[1])
    return progress if start is None else _from_position(count - start, progress.remaining)


def _zip(iterator: Any, clues: Clues) -> Progress:
    members = iterator.__reduce__()[1]
    if len(set(map(id, members))) != len(members):  # zip(it, it) takes several items a pass
        return _UNKNOWN
    arguments = clues.arguments(builtins.zip) or (None,) * len(members)
    parts = [of_iterator(member, clues.about(each)) for each, member in zip(arguments, members, strict=False)]
    position = min((part.position for part in parts if part.position is not None), default=None)
    left = [part.remaining for part in parts if part.remaining is not None]
    return _from_position(position, min(left) if left and len(left) == len(members) else None)


def _from_position(position: int | None, remaining: int | None) -> Progress:
    return Progress(
        position, None if position is None or remaining is None else position + remaining, remaining
    )


_VIEWS: list[Any] = [{}, {}.values(), {}.items(), deque()]
_SAMPLES: dict[Callable[[Any, Clues], Progress], list[Any]] = {
    _indexed: [*map(iter, [[], (), "", "\xe9", b"", bytearray()])],
    _reversed: [reversed(())],
    _counted: [iter(set()), reversed([]), *map(iter, _VIEWS), *map(reversed, _VIEWS)],
    _range: [iter(range(0)), iter(range(2**64))],
    _enumerate: [enumerate(())],
    _zip: [zip(strict=False)],
}
# Keyed by id, because hashing a class would call its metaclass.
_MEASURES = {id(type(sample)): measure for measure, samples in _SAMPLES.items() for sample in samples}
