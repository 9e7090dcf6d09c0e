"""The elements of NumPy's arrays, and its scalars. Work on whole arrays is left to NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from frametools.arrays.loaded import has_numpy_2
from frametools.forking import import_whole
from frametools.machine.ir.model import Value
from frametools.machine.values import PYTHON_NUMBERS, Scalar, Unsupported
from frametools.native.layouts import FREE_THREADED
from frametools.specialiser import holding
from frametools.specialiser.items import Item, Ref, VirtualKind, constant_of
from frametools.specialiser.narrowing import choose, index_of, kind_of, seen, view
from frametools.specialiser.writer import PathWriter


def array_rules() -> Any:
    """None unless the program has imported NumPy. Importing them makes its scalars count as numbers."""
    return import_whole("frametools.machine.rules.arrays.elementwise.guarded") if has_numpy_2() else None


def is_an_array(kind: type) -> bool:
    """Without a GIL, another thread could give it another shape between a check and a read."""
    return (
        not FREE_THREADED and kind.__name__ == "ndarray" and (rules := array_rules()) and kind is rules.ARRAY
    )


def by_number_rule(w: PathWriter, rule: Callable[..., Any], *args: Any) -> Any:
    """For a rule that the other front end has too."""
    if all(each.kind in PYTHON_NUMBERS for each in args if isinstance(each, Scalar)):
        return rule(w, *args)
    return array_rules().guarded(w, rule, *args)


def dtype_of(w: PathWriter, array: Ref) -> Any:
    rules, dtypes = array_rules(), [each.detail for each in seen(w, array) if is_an_array(each.kind)]
    dtype = choose(w, ("dtype", array.address), dtypes, lambda each: rules.has_dtype(w, array.address, each))
    rules.scalar_kind(dtype)
    w.assumptions.keep(dtype)
    return dtype


def _address(w: PathWriter, array: Ref, key: Item) -> Value:
    body, known = holding.body_of(w, key, VirtualKind.TUPLE), constant_of(key)
    parts = body.fields if body is not None else [*map(w.constant, known)] if type(known) is tuple else [key]
    if any(kind_of(w, each).__name__.startswith("bool") for each in parts):
        raise Unsupported("the index is a mask")
    found: Value = array_rules().element_address(w, array.address, [index_of(w, each) for each in parts])
    return found


def get_element(w: PathWriter, array: Ref, key: Item) -> Item:
    if any(is_an_array(each.kind) for each in w.frame.profile.results(w.instruction)):
        raise Unsupported("it makes a view of an array")
    dtype = dtype_of(w, array)
    element: Item = array_rules().load_element(w, _address(w, array, key), dtype)
    return element


def element_at(w: PathWriter, array: Value, position: Value, dtype: Any) -> Item:
    """For a loop over it, whose body may have changed its dtype."""
    rules = array_rules()
    w.require(rules.has_dtype(w, array, dtype))
    element: Item = rules.load_element(w, rules.element_address(w, array, [position]), dtype)
    return element


def set_element(w: PathWriter, array: Ref, key: Item, item: Item) -> None:
    dtype, number = dtype_of(w, array), view(w, item)
    if not isinstance(number, Scalar) or number.is_none:
        raise Unsupported("it stores no number to an array")
    array_rules().store_element(w, array.address, _address(w, array, key), dtype, number)
    holding.give(w, 3)


def length_of_array(w: PathWriter, array: Ref) -> Value:
    rules = array_rules()
    w.require(w.b.lt(0, rules.axes_of(w, array.address)))
    found: Value = rules.size_along(w, array.address, 0)
    return found
