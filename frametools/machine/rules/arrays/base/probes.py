"""Questions whose answers differ between releases of NumPy. Each is tried out."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from frametools.machine.rules.arrays.base.values import Dtype

BUFFER = 8192  # The elements that NumPy's iterator buffers at a time.
_LENGTHS = (1, 3, 8, 37, 200)  # They reach a loop's vector part and its remainder.


def _one_answer(results: list[Any]) -> bool | None:
    answers = set(np.signbit(np.concatenate([np.ravel(each) for each in results])).tolist())
    return answers.pop() if len(answers) == 1 else None


def _zeros(dtype: Dtype, zero: float) -> list[Any]:
    """In each layout, and as a scalar."""
    arrays = [np.full(2 * length, zero, dtype) for length in _LENGTHS]
    return [
        view for array in arrays for view in (array[: len(array) // 2], array[::2], array[::-2], array[0])
    ]


@functools.cache
def second_wins_a_tie(ufunc: Any, dtype: Dtype) -> bool | None:
    """Which of 0.0 and -0.0 `maximum` or `minimum` gives. None if more than their order decides it."""
    answers = []
    for sign in 1, -1:
        pairs = list(zip(_zeros(dtype, sign * 0.0), _zeros(dtype, sign * -0.0), strict=True))
        results = [
            ufunc(a, b) for first, second in pairs for a, b in ((first, second), (first, second.flat[0]))
        ]
        answers.append(_one_answer([sign * result for result in results]))
    return answers[0] if answers[0] == answers[1] else None


@functools.cache
def bound_wins_a_tie(dtype: Dtype) -> bool | None:
    """The same for `clip` with scalar bounds."""
    answers = set()
    for sign in 1, -1:
        for bounds in (sign * -0.0, 1.0), (-1.0, sign * -0.0):
            answers.add(_one_answer([sign * np.clip(each, *bounds) for each in _zeros(dtype, sign * 0.0)]))
    return answers.pop() if len(answers) == 1 else None


@functools.cache
def sums_by_the_bufferful() -> bool | None:
    """Whether a long sum is the total of the sums of its buffers, or else is pairwise all the way."""
    terms = np.sin(np.arange(8 * (5 * BUFFER + 3), dtype=np.float32)).reshape(8, -1) + np.float32(0.1)
    parts = [terms[:, start : start + BUFFER].sum(axis=1) for start in range(0, terms.shape[1], BUFFER)]
    whole, rows = [row.sum() for row in terms], terms.sum(axis=1).tolist()
    return functools.reduce(np.add, parts).tolist() == rows if whole == rows else None


class _Spy(np.ndarray[Any, Any]):
    def __array_ufunc__(self, *arguments: Any, **options: Any) -> Any:
        ufunc, _method, *operands = arguments
        return [ufunc, len(operands)]


def ufunc_behind_power(dtype: Dtype, exponent: Any) -> tuple[Any, int]:
    """The ufunc that `array ** exponent` calls, and on how many operands."""
    ufunc, count = np.ones(2, dtype).view(_Spy) ** exponent
    return ufunc, count
