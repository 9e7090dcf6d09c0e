"""Work along one axis, in which an element depends on its neighbours."""

from __future__ import annotations

from typing import Any

import numpy as np

from frametools.machine.ir.model import BOOL, FALSE, I64, constant
from frametools.machine.rules.arrays.base.table import Laziness, array_of, axes_of, fixed, rule
from frametools.machine.rules.arrays.base.values import INDEX, Array, Lazy, machine_types
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.elementwise.casts import cast
from frametools.machine.rules.arrays.elementwise.elements import Element, inline
from frametools.machine.rules.arrays.elementwise.ufuncs import BOOLEAN, agreed, apply, converted
from frametools.machine.rules.arrays.indexing.views import indexed
from frametools.machine.rules.arrays.loops.nests import Cursor, for_each, materialised
from frametools.machine.rules.arrays.reducing.reductions import finite
from frametools.machine.values import Scalar, Unsupported, as_number

_LONGEST_SEARCH = 512


def _real_vector(operand: Any) -> Array | Lazy:
    vector = array_of(operand)
    if len(vector.shape) > 1 or vector.dtype.kind == "c":
        raise Unsupported("only a real vector has a lowering here")
    return vector


@rule(Laziness.CONSUMER, "cumsum")
def _running_sum(w: ArrayWriter, a: Any) -> Array:
    b, dtype = w.b, np.ones(1, _real_vector(a).dtype).cumsum().dtype
    source, (kind,) = cast(w, a, dtype), machine_types(dtype)
    result = w.allocate(dtype, a.shape, is_result=True)
    total = b.variable(kind, constant(-0.0, kind))  # Adding any float to -0.0 gives that float.

    def visit(at: Cursor) -> None:
        so_far = b.op("fadd" if kind.is_float else "add", b.get(total), at.get(source)[0])
        b.set(total, so_far)
        at.put(result, (so_far,))

    for_each(w, a.shape, (0,), [result, source], visit, is_independent=False)
    if kind.is_float:  # Otherwise NumPy may have something to warn of.
        w.prefer(b.is_finite(b.get(total)))
    return result


@rule(Laziness.CONSUMER, np.diff)
def _differences(w: ArrayWriter, a: Any, *, axis: Any = -1) -> Array:
    source = materialised(w, array_of(a))
    if source.dtype.kind in "bc" or type(fixed(axis)) is not int:
        raise Unsupported("such differences have no lowering")
    before = [slice(None)] * axes_of(axis, len(source.shape))[0]
    ends = [indexed(w, source, [*before, part]) for part in (slice(1, None), slice(None, -1))]
    with w.silence():
        result = array_of(apply(w, np.subtract, ends))
        return materialised(
            w, array_of(finite(w, result)) if source.dtype.kind == "f" else result, is_result=True
        )


@rule(Laziness.CONSUMER, "searchsorted")
def _search_sorted(w: ArrayWriter, a: Any, v: Any, side: Any = "left") -> Scalar:
    b, array, number = w.b, materialised(w, _real_vector(a)), as_number(v)
    (dtype,) = agreed(lambda *kinds: [np.result_type(*map(np.dtype, kinds))], [array, number])
    if side not in ("left", "right") or dtype.kind not in "iuf":
        raise Unsupported("such a search has no lowering")
    key = converted(w, number, dtype)
    is_less = inline(Element(w, dtype, None), np.less, (dtype, dtype, BOOLEAN))
    assert isinstance(key, Scalar) and is_less is not None
    # NumPy's releases bisect at different indices, and agree only on a sorted array. Counting shows that.
    w.prefer(b.le(array.shape[0], _LONGEST_SEARCH), "NumPy searches a long array faster")
    count, source = b.variable(I64, 0), cast(w, array, dtype)
    is_past = b.variable(BOOL, FALSE)

    def visit(at: Cursor) -> None:
        item = at.get(source)
        is_before = is_less(item, key.parts)[0] if side == "left" else b.not_(is_less(key.parts, item)[0])
        w.prefer(b.not_(b.op("and", is_before, b.get(is_past))))
        if dtype.kind == "f":
            w.prefer(b.not_(b.op("uno", item[0], key.value)))
        b.set(is_past, b.not_(is_before))
        b.set(count, b.add(b.get(count), b.op("zext", is_before, to=I64)))

    for_each(w, array.shape, (0,), [source], visit, is_independent=False)
    return Scalar(INDEX.type, (b.get(count),))
