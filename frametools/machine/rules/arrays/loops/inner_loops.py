"""NumPy's own inner loops, called by their addresses. That is how `exp` gets NumPy's bits and speed."""

from __future__ import annotations

import array
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from frametools.arrays.error_state import call_with_errstate
from frametools.machine.ir.builder import Operand
from frametools.machine.ir.model import Value
from frametools.machine.rules.arrays.base.values import CODES, Dtype
from frametools.machine.rules.arrays.base.witnesses import Event
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.runtime import helpers
from frametools.machine.values import Unsupported
from frametools.native.system.foreign import array_data, holding_gil, ufunc_loops

_CODES_BY_NUMBER: dict[int, str] = {np.dtype(code).num: code for code in CODES}
_SAMPLES = 75


class InnerLoop(NamedTuple):
    function: int
    data: int
    dtypes: tuple[Dtype, ...]
    event: Event | None = None

    def call(
        self, w: ArrayWriter, pointers: Sequence[Value], sizes: Sequence[Operand], steps: Sequence[Operand]
    ) -> None:
        """As NumPy would, with nobody looking at the flags."""
        b, words = w.b, [*pointers, *sizes, *steps]
        block = w.scratch(8 * len(words))
        for at, word in enumerate(words):
            b.store(word, block, at)
        after_pointers, after_sizes = 8 * len(pointers), 8 * (len(pointers) + len(sizes))
        b.perform(self.function, block, b.add(block, after_pointers), b.add(block, after_sizes), self.data)

    def call_checked(
        self, w: ArrayWriter, pointers: Sequence[Value], length: Operand, steps: Sequence[Operand]
    ) -> None:
        """Keeps a witness of each kind of warning. The output must not overlap an input."""
        assert self.event is not None
        b, block = w.b, w.scratch(8 * helpers.CALL_WORDS)
        sizes = [dtype.itemsize for dtype in self.dtypes[:-1]]
        for start, words in (helpers.POINTERS, pointers), (helpers.STEPS, steps), (helpers.ITEM_SIZES, sizes):
            for at, word in enumerate(words, start):
                b.store(word, block, at)
        b.store(length, block, helpers.LENGTH)
        witness = w.witness_of(self.event)
        b.perform(
            helpers.helper("checked_call"), b.memory, witness, self.function, self.data, block, len(sizes)
        )


def inner_loop(w: ArrayWriter, ufunc: Any, dtypes: tuple[Dtype, ...]) -> InnerLoop:
    if (found := _tested_loop(ufunc, "".join(dtype.char for dtype in dtypes))) is None:
        raise Unsupported(f"the loop of {ufunc.__name__} for {dtypes[0]} can't be called from outside NumPy")
    w.ufuncs.add(ufunc)
    return InnerLoop(*found, dtypes)


@functools.cache
def _tested_loop(ufunc: Any, codes: str) -> tuple[int, int] | None:
    found = ufunc_loops(ufunc, _CODES_BY_NUMBER).get(f"{codes[:-1]}->{codes[-1]}")
    if found is None or ufunc.nin > helpers.MOST_OPERANDS:
        return None
    if ufunc.signature is not None:
        return found  # Such a loop is given whole matrices, exactly as NumPy gives them.
    return found if call_with_errstate({"all": "ignore"}, _agrees, ufunc, codes, *found) else None


def _agrees(ufunc: Any, codes: str, function: int, data: int) -> bool:
    """Whether the loop gives what the ufunc gives, however the work is cut up and whatever the strides."""
    inputs = []
    for number, code in enumerate(codes[:-1], 1):
        waves = np.arange(1, 2 * _SAMPLES + 1) * (0.37 * number)
        values: Any = 1.6 + 1.5 * np.sin(waves)
        if code in "FD":
            values = values + 1j * np.cos(waves)
        elif code not in "fd":
            values += 1  # so that no integer is zero
        inputs.append(values.astype(code)[::2])
    dense = [np.concatenate([each, each])[:_SAMPLES] for each in inputs]
    expected = ufunc(*dense)
    if expected.dtype.char != codes[-1] or ufunc(*inputs).tobytes() != expected.tobytes():
        return False
    ours = np.zeros(2 * _SAMPLES, codes[-1])[:_SAMPLES]
    operands, start = [*dense, ours], 0
    for length in 1, 7, _SAMPLES - 8:
        pointers = array.array("q", [array_data(each[start:]) for each in operands])
        sizes, steps = array.array("q", [length]), array.array("q", [each.itemsize for each in operands])
        holding_gil(function, 4)(*(each.buffer_info()[0] for each in (pointers, sizes, steps)), data)
        start += length
    return bool(ours.tobytes() == expected.tobytes())
