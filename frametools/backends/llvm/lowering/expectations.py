"""Which encoding to compile a node's value for: that of an input at hand, or of what a call-out will give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from frametools.graph import Certainty, Node
from frametools.machine.rules.arrays.base.encodings import array_encoding, code_of, is_writeable
from frametools.machine.runtime.encodings import (
    BOXED,
    GENERATOR_STATES,
    Encoding,
    HandleEncoding,
    NumberEncoding,
)
from frametools.machine.values import KINDS
from frametools.native.layouts import FREE_THREADED


def _generator_encoding(node: Node) -> Encoding:
    """The tracer gives a graph no other objects whose classes have these names."""
    name = node.info.type.__name__ if node.info and node.info.certainty else ""
    return HandleEncoding(name, is_private=node.op == "call") if name in GENERATOR_STATES else BOXED


def _sizes(shape: tuple[int, ...], is_fixed: bool) -> tuple[int | None, ...]:
    """A column or a row is usually there to be broadcast, and for that its short axis has to be known."""
    return tuple(size if is_fixed or (size == 1 and len(shape) > 1) else None for size in shape)


def encoding_for(node: Node, value: Any) -> Encoding:
    """The encoding of a value that the node has really given. It has sizes only where guards fix them."""
    encoding = _generator_encoding(node)
    if type(value) is list and value and node.op == "input" and node.info and node.info.certainty:
        encoding = HandleEncoding(type(value[0]).__name__, is_private=True)
    elif type(value) in KINDS:
        encoding = NumberEncoding((type(value),))
    elif type(value) is np.ndarray and value.ndim and (code := code_of(value)):
        is_fixed = node.info is not None and node.info.certainty is Certainty.SHAPE
        encoding = array_encoding(code, _sizes(value.shape, is_fixed), value.shape, value.strides)
        encoding = replace(encoding, is_writeable=is_writeable(value.flags))
    return encoding if encoding.fits(value) else BOXED


def encodings_for(inputs: Sequence[Node], values: Sequence[Any]) -> list[Encoding]:
    """Without a GIL, a thread can be sure of only one critical section, and so of one `random.Random`."""
    encodings = list(map(encoding_for, inputs, values))
    twisters = [index for index, each in enumerate(encodings) if getattr(each, "kind", "") == "Random"]
    return [
        BOXED if FREE_THREADED and index in twisters[1:] else each for index, each in enumerate(encodings)
    ]


def carried_encoding(node: Node) -> Encoding | None:
    """A first guess for a value that a loop carries, as each wrong one has the body lowered again.

    Other kinds that the tracer allows for, such as a complex power, may never occur and would cost time.
    """
    return NumberEncoding((float, np.float64)) if node.kinds == {float, np.float64} else None


def expected_encoding(node: Node) -> Encoding:
    """The encoding of what the node gave while it was traced. It is a guess, and is checked at run time."""
    info = node.info
    if info is not None and info.type in KINDS:
        return NumberEncoding((info.type,))
    if info is None or not info.is_array or not info.shape or code_of(info) is None or node.strides is None:
        return _generator_encoding(node)
    sizes = _sizes(info.shape, info.certainty is Certainty.SHAPE)
    encoding = array_encoding(info.dtype.char, sizes, info.shape, node.strides)
    steps = [abs(stride) for stride, size in zip(node.strides, info.shape, strict=True) if size > 1]
    return BOXED if 0 not in info.shape and (0 in steps or len(set(steps)) < len(steps)) else encoding
