"""The programs of `numerical.py`, with the specialiser forced on in the tracer's place.

python -m tests.generated.mixed --start 0 --count 1000    compare those seeds
python -m tests.generated.mixed --show 17                 print a program, and how it differs
"""

import math
import random
import sys

import numpy as np

import frametools
from tests.backends.llvm import harness
from tests.generated import numerical
from tests.generated.objects.hunt import forcing_for
from tests.specialiser.forcing import forced


def check(seed):
    """The last call has another size, and so other dtypes' edge values."""
    namespace = {"np": np, "math": math, "random": random}
    exec(compile(numerical.Writer(seed).program(), "<program>", "exec"), namespace)
    with forced(**forcing_for(seed)) as seen:
        compiled = frametools.compile(namespace["program"])
        compiled.cache_clear.__self__.handover.begin()
        for size in 11, 11, 10:
            plain = numerical.observed(namespace["program"], seed, size)
            ours = numerical.observed(compiled, seed, size)
            assert ours == plain, f"it differs {harness.first_difference(plain, ours)}"
    return sorted(seen)


if __name__ == "__main__":
    numerical.main(sys.modules[__name__])
