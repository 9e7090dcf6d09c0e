"""Questions whose answers differ between builds of Python and of the C library."""

from __future__ import annotations

import functools
import itertools
import math
import platform

from frametools.machine.llvm.jit import has_fused_multiply_add


def promotes_reals_to_complex() -> bool:
    """Whether Python computes `z + x` as `z + complex(x)`. From 3.14 it leaves the imaginary part alone."""
    return math.copysign(1, (complex(1, -0.0) + 1.0).imag) > 0


@functools.cache
def multiplies_plainly(kind: type) -> bool:
    """Whether a complex product rounds each of its four real ones. A C compiler may have fused some."""
    numbers = [kind(complex(math.sin(n), math.cos(3 * n))) for n in range(40)]
    return all(
        (a * b).real == a.real * b.real - a.imag * b.imag
        and (a * b).imag == a.real * b.imag + a.imag * b.real
        for a, b in itertools.pairwise(numbers)
    )


@functools.cache
def has_nearly_exact_pow() -> bool:
    """Since 2.28, glibc's `pow` is within 0.52 ulp for results of moderate size."""
    name, version = platform.libc_ver()
    return name == "glibc" and tuple(map(int, version.split(".")[:2])) >= (2, 28) and has_fused_multiply_add()
