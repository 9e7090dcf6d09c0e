"""`array[key]` and `array[key] = value`, with integers, slices, masks and arrays of indices."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

from frametools.machine.ir.model import I64, ONE, Value, constant
from frametools.machine.llvm.jit import vector_bytes
from frametools.machine.rules.arrays.base.table import Laziness, rule
from frametools.machine.rules.arrays.base.values import (
    INDEX,
    Addresses,
    Array,
    Lazy,
    Operand,
    c_order,
    is_row_major,
)
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.elementwise.casts import cast
from frametools.machine.rules.arrays.elementwise.stores import (
    assign_value,
    assigned,
    conflicts,
    fitted,
    needs_a_copy,
    writeable,
)
from frametools.machine.rules.arrays.elementwise.ufuncs import broadcast_shape, copied
from frametools.machine.rules.arrays.indexing.views import checked_index, indexed
from frametools.machine.rules.arrays.loops.nests import (
    Cursor,
    NestRow,
    for_each,
    load,
    load_to_copy,
    materialised,
    rows,
    store,
)
from frametools.machine.rules.numbers.conversions import as_index
from frametools.machine.rules.numbers.mixed import choose
from frametools.machine.values import LARGEST_SIZE, Number, Parts, Scalar, Unsupported, as_held

_WORK_TO_PICK = 4
_RUN = 16  # elements of a mask that are looked at together
_EIGHT_TRUTHS = 0x0101010101010101


def _parts_of(key: Any) -> list[Any]:
    return list(key) if type(key) is tuple else [key]


def _is_array(part: Any) -> bool:
    return isinstance(part, Array | Lazy)


def _is_mask(parts: list[Any]) -> bool:
    return len(parts) == 1 and _is_array(parts[0]) and parts[0].dtype.kind == "b"


def _basic(w: ArrayWriter, array: Array, parts: list[Any]) -> Array:
    view = indexed(w, array, parts)
    if not view.shape:
        raise Unsupported("an array with no axes")
    return view


def _is_element(array: Array, parts: list[Any]) -> bool:
    is_integer = (type(part) is not slice and part is not None and part is not Ellipsis for part in parts)
    return len(parts) == len(array.shape) and all(is_integer)


def _element(w: ArrayWriter, array: Array, parts: list[Any]) -> tuple[Value, Value, Value]:
    """Its row, index and stride. Given those, LLVM sees that a pass reads what the last one has stored."""
    row = indexed(w, array, parts[:-1])
    return row.data, checked_index(w, as_index(w, parts[-1]), row.shape[0]), row.strides[0]


@rule(Laziness.LAZY, operator.getitem)
def _get(w: ArrayWriter, container: Any, key: Any) -> Any:
    if type(container) is tuple and type(key) is int:
        return container[key]
    if type(container) in (tuple, list) and isinstance(key, Number):
        return _pick(w, list(map(as_held, container)), key)
    if not isinstance(container, Array):
        raise Unsupported("an item of something that is no array")
    parts = _parts_of(key)
    if _is_mask(parts):
        return _compress(w, container, parts[0])
    if any(map(_is_array, parts)):
        dtype, addresses = container.dtype, copied(_addresses(w, container, parts))
        loaded = replace(addresses, dtype=dtype, compute=lambda at: load_to_copy(w.b, dtype, at[0]))
        return replace(loaded, also_reads=(container,))
    if _is_element(container, parts):
        return Scalar(container.dtype.type, load(w.b, container.dtype, *_element(w, container, parts)))
    return _basic(w, container, parts)


@rule(Laziness.CONSUMER, operator.setitem)
def _set(w: ArrayWriter, container: Any, key: Any, value: Any) -> None:
    target, parts = writeable(container), _parts_of(key)
    if _is_mask(parts):
        _expand(w, target, parts[0], assigned(w, value, target.dtype))
    elif any(map(_is_array, parts)):
        _scatter(w, target, parts, assigned(w, value, target.dtype))
    elif not _is_element(target, parts):
        assign_value(w, _basic(w, target, parts), value)
    elif isinstance(item := assigned(w, value, target.dtype), Scalar):
        element = _element(w, target, parts)
        w.begin_writing()
        store(w.b, item.parts, *element)
    else:
        raise Unsupported("an array given as one element")


@rule(Laziness.OTHER, "fill")
def _fill(w: ArrayWriter, a: Any, /, value: Any) -> None:
    if _is_array(value):
        raise Unsupported("an array given as one element")
    assign_value(w, writeable(a), value)


def _pick(w: ArrayWriter, items: list[Any], key: Number) -> Number:
    position = checked_index(w, as_index(w, key), constant(len(items)))
    picked: Number = items[0]
    for index, item in enumerate(items[1:], 1):
        picked = choose(w.b, w.b.eq(position, index), item, picked)
    return picked


# Arrays of indices


def _addresses(w: ArrayWriter, array: Array, parts: list[Any]) -> Lazy:
    """The address of each element that the key picks. Its arrays must come first, and hold integers."""
    b = w.b
    count = max(index for index, part in enumerate(parts) if _is_array(part)) + 1
    if any(type(part) is slice or part is None or part is Ellipsis for part in parts[:count]):
        raise Unsupported("an array of indices after a slice")
    if any(type(part) is not slice and part is not Ellipsis for part in parts[count + 1 :]):
        raise Unsupported("an integer after an array of indices and a slice")
    picked = [part for part in parts if _is_array(part)]
    view = indexed(w, array, [slice(None) if _is_array(part) else part for part in parts])
    if not all(each.dtype.kind in "iu" and is_row_major(each) for each in picked) or not is_row_major(view):
        raise Unsupported("a mask among other indices, or indices that aren't in C order")
    rest = view.select_axes(range(len(picked), len(view.shape)))
    front = broadcast_shape(w, [each.shape for each in picked])
    shape = front + rest.shape
    if rest.shape or len(picked) > 1:  # NumPy checks the indices even if it then picks nothing.
        w.prefer(b.op("ne", b.product(shape), 0))
        picked = [materialised(w, each) for each in picked]
        picked = [each.select_axes([*range(len(each.shape)), *[None] * len(rest.shape)]) for each in picked]

    def locate(start: Parts, *indices: Parts) -> Parts:
        address = start[0]
        for (index,), size, stride in zip(indices, view.shape, view.strides, strict=False):
            address = b.add(address, b.mul(checked_index(w, index, size, is_soft=True), stride))
        return (address,)

    operands = Addresses.of(rest), *(cast(w, each, INDEX) for each in picked)
    return Lazy(INDEX, shape, c_order(shape), operands, locate, may_leave=True)


def _prepared(w: ArrayWriter, target: Array, source: Operand, is_in_step: bool = False) -> Operand:
    """The source, in a state in which it can be read while the target is written."""
    if needs_a_copy(w, source):
        assert isinstance(source, Lazy)
        return materialised(w, source)
    w.prefer(w.b.not_(conflicts(w.b, target, [source], is_in_step)))
    return source


def _scatter(w: ArrayWriter, target: Array, parts: list[Any], source: Operand) -> None:
    if any(
        isinstance(each, Array) and (each.backwards or not is_row_major(each)) for each in (*parts, source)
    ):
        raise Unsupported("which of two equal indices wins depends on the strides")
    # The checked addresses are kept, or another thread could change an index between check and use.
    addresses = materialised(w, _addresses(w, target, parts))
    source = _prepared(w, target, fitted(w, source, addresses.shape))
    w.begin_writing()

    def visit(at: Cursor) -> None:
        store(w.b, at.get(source), at.get(addresses)[0])

    for_each(w, addresses.shape, addresses.order, [addresses, source], visit, is_independent=False)


# Masks


def _whole_mask(w: ArrayWriter, array: Array, mask: Array | Lazy) -> Array | Lazy:
    """With an axis of one element for each of the array's that it lacks."""
    if len(mask.shape) > len(array.shape):
        raise Unsupported("too many indices")
    w.prefer(
        w.b.all(w.b.eq(*pair) for pair in zip(mask.shape, array.shape, strict=False)), "the shapes differ"
    )
    missing = [None] * (len(array.shape) - len(mask.shape))
    return materialised(w, mask).select_axes([*range(len(mask.shape)), *missing]) if missing else mask


def _count(w: ArrayWriter, mask: Array) -> Value:
    b = w.b
    count = b.variable(I64, 0)

    def visit(at: Cursor) -> None:
        b.accumulate(count, b.op("zext", at.get(mask)[0], to=I64))

    for_each(w, mask.shape, mask.order, [mask], visit, is_shareable=False)
    return b.get(count, (0, LARGEST_SIZE))


def _walk_picked(w: ArrayWriter, array: Array, mask: Array, picked: Array, is_reading: bool) -> None:
    """Copies between the elements that the mask picks and the dense array of those, with no branch.

    An element that isn't picked goes to a spare cell. So does any beyond the count, which only another thread
    that changes the mask meanwhile can bring about.
    """
    b, size = w.b, array.dtype.itemsize
    addresses, spare = Addresses.of(array), w.scratch(size)
    position, end = b.variable(I64, picked.data), b.add(picked.data, b.mul(b.product(picked.shape), size))

    def visit(at: Cursor) -> None:
        here, is_picked = b.get(position), at.get(mask)[0]
        packed = b.select(b.op("ult", here, end), here, spare)
        if is_reading:
            store(b, load_to_copy(b, array.dtype, at.get(addresses)[0]), packed)
        else:
            store(b, load_to_copy(b, array.dtype, packed), b.select(is_picked, at.get(addresses)[0], spare))
        b.set(position, b.add(here, b.mul(b.op("zext", is_picked, to=I64), size)))

    def visit_each(row: NestRow, low: Value, high: Value) -> None:
        with b.count(low, high) as index:
            visit(Cursor(b, row, index))

    order = c_order(array.shape)
    with rows(w, array.shape, order, [addresses, mask], constant(_WORK_TO_PICK), is_independent=False) as row:
        (flags, flag_step), (base, step) = row.addressing[mask], row.addressing[addresses]
        if flag_step != ONE or step != constant(size):
            return visit_each(row, row.low, row.high)
        # Most masks have long runs, so a block that is picked whole or not at all takes a short cut.
        blocks = b.op("udiv", row.high, _RUN)
        with b.count(0, blocks) as block:
            low = b.mul(block, _RUN)
            words = [b.load(I64, b.add(flags, low), constant(n), constant(8)) for n in range(_RUN // 8)]
            here, there = b.get(position), b.add(base, b.mul(low, size))
            after = b.add(here, _RUN * size)
            is_whole = b.all([b.op("ule", after, end), *(b.eq(word, _EIGHT_TRUTHS) for word in words)])
            with b.when(is_whole):
                source, target = (there, here) if is_reading else (here, there)
                with b.count(0, _RUN * size // 8, min(vector_bytes(), _RUN * size) // 8) as n:
                    b.store(b.load(I64, source, n, constant(8)), target, n, constant(8))
                b.set(position, after)
            with b.when(b.op("and", b.not_(is_whole), b.any(b.op("ne", word, 0) for word in words))):
                visit_each(row, low, b.add(low, _RUN))
        visit_each(row, b.mul(blocks, _RUN), row.high)


def _compress(w: ArrayWriter, array: Array, given: Array | Lazy) -> Array:
    if len(given.shape) < len(array.shape) and not is_row_major(array):
        raise Unsupported("rows picked from an array that isn't in C order")
    counted = materialised(w, given)
    mask = materialised(w, _whole_mask(w, array, counted))
    shape = _count(w, counted), *array.shape[len(given.shape) :]
    picked = w.allocate(array.dtype, shape, is_result=True)
    _walk_picked(w, array, mask, picked, is_reading=True)
    return picked


def _expand(w: ArrayWriter, target: Array, given: Array | Lazy, source: Operand) -> None:
    if isinstance(source, Scalar):
        mask = _prepared(w, target, _whole_mask(w, target, given), is_in_step=True)
        w.begin_writing()

        def visit(at: Cursor) -> None:
            at.put(target, source.parts, when=at.get(mask)[0])

        for_each(w, target.shape, target.order, [target, mask], visit)
        return
    counted = materialised(w, given)
    whole = materialised(w, _whole_mask(w, target, counted))
    _prepared(w, target, whole)
    shape = _count(w, counted), *target.shape[len(given.shape) :]
    if len(source.shape) != len(shape):
        raise Unsupported("values that are broadcast under a mask")
    w.prefer(w.b.all(w.b.eq(*pair) for pair in zip(source.shape, shape, strict=True)), "the shapes differ")
    if isinstance(source, Array):  # NumPy doesn't copy a source that overlaps the target.
        _prepared(w, target, source)
    picked = materialised(w, copied(source, c_order(shape)))
    w.begin_writing()
    _walk_picked(w, target, whole, picked, is_reading=False)
