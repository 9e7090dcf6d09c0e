"""Floating-point warnings.

Machine code doesn't warn. It keeps the operands on which an operation made a NaN or an infinity, and
afterwards NumPy does that one operation on them, from the user's line. So the words, the line and the
filters are NumPy's.
"""

from __future__ import annotations

import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from frametools.arrays.error_state import call_with_errstate
from frametools.graph import Graph, Node
from frametools.graph.to_function import to_function
from frametools.machine.rules.arrays.base.values import Dtype
from frametools.machine.runtime.helpers import WITNESS_KINDS, WITNESS_WORDS

EVENT_WORDS = WITNESS_KINDS * WITNESS_WORDS


@dataclass(eq=False)
class Event:
    """An operation that may warn."""

    node: Node
    function: Callable[..., Any]
    arguments: Callable[..., Sequence[Any]]  # for the function, from an array of one element for each operand
    stored: tuple[Dtype, ...]  # how a witness holds the operands
    is_wanted: bool
    modes: dict[str, str]  # those that the graph itself has set there
    at: int = 0  # its first word in the call's memory

    def _witnesses(self, words: array.array[int]) -> Iterator[int]:
        return (at for at in range(self.at, self.at + EVENT_WORDS, WITNESS_WORDS) if words[at])

    def replay(self, words: array.array[int]) -> None:
        for at in self._witnesses(words):
            operands = [
                np.frombuffer(words, dtype, 1, 8 * (at + 1 + 2 * n)) for n, dtype in enumerate(self.stored)
            ]
            args, node = self.arguments(*operands), self.node
            inputs = [Node("input") for _ in args]
            call = Node("call", self.function, tuple(inputs), location=node.location, origin=node.origin)
            call_with_errstate(self.modes, to_function(Graph("graph", node.origin, inputs, [call])), *args)
