"""Builtins that work on numbers or give one: `math`, `operator`, `random`, `min`, `max` and `sum`."""

from __future__ import annotations

import cmath
import math
import operator
import random
from typing import Any

from frametools.machine.ir.model import ZERO, Value
from frametools.machine.rules import numbers  # noqa: F401  It fills the table.
from frametools.machine.rules.numbers.draws import PYTHON_DRAWS
from frametools.machine.rules.numbers.table import NUMBER_RULES, check_arguments
from frametools.machine.rules.objects import comparing, sequences
from frametools.machine.rules.objects.numbers import TOO_LARGE, parse_digits
from frametools.machine.rules.objects.references import length_of
from frametools.machine.runtime.helpers import helper
from frametools.machine.values import PYTHON_NUMBERS, Scalar, Unsupported
from frametools.native.layouts import FREE_THREADED
from frametools.native.system.foreign import twister_of
from frametools.specialiser import general, holding, prelude
from frametools.specialiser.items import (
    NONE,
    Item,
    Ref,
    VirtualKind,
    integer,
)
from frametools.specialiser.lessons import Escapes
from frametools.specialiser.narrowing import (
    index_of,
    kind_of,
    size_of,
    view,
)
from frametools.specialiser.operations import arrays, containers
from frametools.specialiser.operations.builtin_helpers import (
    Rule,
    are_plain,
    is_inlined_iterator,
    quiet_methods,
    through_prelude,
)
from frametools.specialiser.operations.frames import call_function
from frametools.specialiser.operations.table import builtin
from frametools.specialiser.profiles import Sighting
from frametools.specialiser.shapes import is_a_number
from frametools.specialiser.writer import ExitCause, PathWriter

_GENERATOR = random.Random.__base__


def _on_numbers(function: Any, otherwise: Rule | None = None) -> Rule:
    """The other front end's rule, or else a direct call if the arguments can't lead to Python code."""

    def write(w: PathWriter, *args: Item) -> Any:
        kinds = [kind_of(w, each) for each in args]
        if function is complex and len(args) > 1 and complex in kinds:
            raise Unsupported("it may warn")
        if args and all(map(is_a_number, kinds)) and type(None) not in kinds:
            views = [view(w, each) for each in args]
            is_small = size_of(w.frame.profile.results(w.instruction)) is None
            if function in NUMBER_RULES and is_small and all(isinstance(each, Scalar) for each in views):
                is_python = all(kind_of(w, each) in PYTHON_NUMBERS for each in views)
                if not is_python and function not in _ALSO_ON_OTHER_SCALARS:
                    raise Unsupported(f"{function.__name__} of NumPy's scalars has no fast form")
                try:
                    check_arguments(NUMBER_RULES[function], function, w, *views)
                    result = arrays.by_number_rule(w, NUMBER_RULES[function], *views)
                    return holding.virtual(w, VirtualKind.TUPLE, result) if type(result) is tuple else result
                except Unsupported:
                    pass
        elif function is int and len(args) == 1 and isinstance(args[0], Ref) and kind_of(w, args[0]) is str:
            w.prefer(w.b.ne(value := parse_digits(w.b, args[0].address), TOO_LARGE))
            return integer(value)
        elif otherwise is not None and args and not are_plain(w, *args):
            return otherwise(w, *args)
        if not are_plain(w, *args) or (
            function in (str, repr) and any(kind_of(w, each) is bytes for each in args)
        ):
            raise Unsupported(f"{function.__name__} may run Python code")
        return general.call_directly(
            w, function, args, w.taking, str if function in (str, repr, bin, hex) else None
        )

    return write


def _note_chosen_object(w: PathWriter, result: Scalar, choices: list[Any]) -> None:
    """If that is stored, it needn't be made again, and takes no more memory than in plain Python."""
    address: Value = ZERO
    for each in choices:
        if (box := w.state.boxes.get(each.value)) is not None:
            address = w.b.select(w.b.eq(result.value, each.value), box, address)
    if address != ZERO:
        w.state.boxes["perhaps", result.value] = address


def _extreme(function: Any, wanted: int, in_python: Any) -> Rule:
    def of_items(w: PathWriter, items: Any, *others: Item) -> Any:
        if others or kind_of(w, items) not in (list, tuple):
            raise Unsupported(f"{function.__name__} may run Python code")
        found = sequences.extreme_item(w.b, holding.boxed(w, items).address, wanted)
        w.require_done(w.b.ne(found, 0))
        holding.count_long_work(w)
        return holding.temporary(w, found)

    def write(
        w: PathWriter, first: Item, /, *others: Item, key: Item = NONE, default: Item | None = None
    ) -> Any:
        if key is NONE and default is None and not is_inlined_iterator(w, first):
            result = of_arguments(w, first, *others)
            if others and isinstance(result, Scalar) and result.kind is int:
                _note_chosen_object(w, result, [view(w, each) for each in (first, *others)])
            return result
        if others or not holding.may_be_virtual(w) or (key is NONE and not is_inlined_iterator(w, first)):
            raise Unsupported(f"{function.__name__} may run Python code")
        kind_of(w, first)
        return through_prelude(w, in_python, first, key, *([] if default is None else [default]))

    of_arguments = _on_numbers(function, of_items)
    return write


@builtin(prelude.of_nothing, prelude.rest_of_sum)
def _leave_to_python(w: PathWriter, *args: Item) -> None:
    w.exit(ExitCause.OTHER)


def _by_method(name: str) -> Rule:
    def write(w: PathWriter, item: Item, *others: Item) -> None:
        call_function(w, containers.python_method(w, kind_of(w, item), name), [item, *others], w.taking)

    return write


_MATHS = [
    each
    for each in (*vars(math).values(), *vars(cmath).values())
    if type(each) is type(len) and each.__name__ not in ("fsum", "prod", "dist", "sumprod")
]
_OPERATORS = [
    each
    for each in NUMBER_RULES
    if getattr(each, "__module__", None) == "_operator" and each not in (operator.is_, operator.index)
]
_ALSO_ON_OTHER_SCALARS = {
    abs,
    min,
    max,
    int,
    float,
    math.sqrt,
    math.exp,
    math.log,
    math.sin,
    math.cos,
    math.fabs,
}
for _function in (*_MATHS, *_OPERATORS, int, float, complex, round, pow, divmod, str, repr, bin, hex, hash):
    builtin(_function)(_on_numbers(_function))
builtin(abs)(_on_numbers(abs, _by_method("__abs__")))
builtin(min)(_extreme(min, comparing.LESS, prelude.least_of))
builtin(max)(_extreme(max, comparing.GREATER, prelude.greatest_of))


quiet_methods(int, "bit_count")


@builtin(operator.index)
def _index(w: PathWriter, item: Item, /) -> Item:
    if kind_of(w, item) is not int:
        raise Unsupported("it is given no int")
    return holding.lent(item)  # type: ignore[no-any-return]


@builtin(int.bit_length)
def _bit_length(w: PathWriter, item: Item, /) -> Item:
    value = index_of(w, item)
    return integer(
        w.b.sub(64, w.b.op("leading_zeros", w.b.select(w.b.lt(value, 0), w.b.sub(0, value), value)))
    )


@builtin(prelude.addend)
def _addend(w: PathWriter, total: Item, item: Item, /) -> Item:
    """An integer that outgrows its word fails a guard here, and is left to the real function."""
    try:
        found = view(w, item)
    except Unsupported:
        found = item
    if not isinstance(found, Scalar) or found.kind not in (int, bool, float):
        raise Escapes(frozenset([w.spot]))
    if found.kind is not float and kind_of(w, total) is int:
        w.require(w.b.not_(w.b.op("sadd_overflows", index_of(w, total), index_of(w, found))))
    return found


@builtin(sum)
def _sum(w: PathWriter, items: Item, /, start: Item = integer(0)) -> Item | None:  # noqa: B008
    if kind_of(w, start) not in (int, float) or not isinstance(view(w, start), Scalar):
        raise Unsupported("sum may run Python code")
    if is_inlined_iterator(w, items):
        through_prelude(w, prelude.sum_of, items, view(w, start))
        return None
    if kind_of(w, items) not in (list, tuple) or w.frame.profile.results(w.instruction) != (Sighting(int),):
        raise Unsupported("sum adds more than small integers")
    address = holding.boxed(w, items).address
    total = sequences.sum_of_integers(w.b, address, index_of(w, start))
    w.prefer(w.b.ne(total, TOO_LARGE))
    w.b.set(w.fuel, w.b.sub(w.b.get(w.fuel), length_of(w.b, address)))
    return integer(total)


def _twister(w: PathWriter, generator: Ref) -> Value:
    sample = random.Random(0)
    if FREE_THREADED or (address := twister_of(sample)) is None:
        raise Unsupported("the generator has a lock")
    return w.b.add(generator.address, address - id(sample))


@builtin(_GENERATOR.random)  # type: ignore[union-attr]
def _random(w: PathWriter, generator: Ref, /) -> Item:
    if FREE_THREADED:
        return holding.quietly(w, _GENERATOR.random, generator, kind=float, is_brief=True)  # type: ignore[union-attr]
    return PYTHON_DRAWS["random"](w, _twister(w, generator))


@builtin(_GENERATOR.getrandbits)  # type: ignore[union-attr]
def _getrandbits(w: PathWriter, generator: Ref, bits: Item, /) -> Item:
    b, count = w.b, index_of(w, bits)
    if FREE_THREADED or w.is_unreliable:
        return holding.quietly(w, _GENERATOR.getrandbits, generator, integer(count), kind=int, is_brief=True)  # type: ignore[union-attr]
    w.require(b.between(1, count, 32))
    w.begin_writing()
    return integer(b.op("lshr", b.call(helper("next_word"), w.run, _twister(w, generator)), b.sub(32, count)))
