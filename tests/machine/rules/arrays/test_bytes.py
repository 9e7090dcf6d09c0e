"""A `bool` array that is a view of integers has other bytes than 0 and 1, which NumPy's copies keep."""

import numpy as np
import pytest

from tests.backends.llvm.harness import check, from_source, works

pytestmark = pytest.mark.portable

COPIES = [
    "a.copy(), np.copy(a.T), np.array(a), a.astype(bool), a[::-1].copy(), np.roll(a, 3, 1)",
    "a[i], a[0][i], a[i, i], a[b], a[b[:, 0]], np.concatenate([a, b]), np.hstack([a, b])",
    "np.where(a, b, a), np.where(a, b, True), np.where(b, a > b, a), np.where(a, 2, b)",
]
COMPUTED = [
    *(f"a {symbol} {other}" for symbol in "& | ^ + * == < >=".split() for other in ("b", "True")),
    *(f"np.{name}(a)" for name in "abs invert logical_not floor ceil trunc sqrt count_nonzero".split()),
    *(f"a.{name}({axis})" for name in "any all max min sum argmax".split() for axis in (0, 1)),
    *(f"a[:{rows}].{name}(0)" for name in "any all max min".split() for rows in (1, 2, "i[0]")),
    *(f"a.astype('{code}')" for code in "bifD"),
    *"np.maximum(a,b) np.minimum(a,a) a@b.T np.outer(a,b) a[0].cumsum() np.array([a[0,1],b[1,1]])".split(),
    *"np.full(3,a[0,1]) a.max() a.min(1,keepdims=True) a[:,:1].max(1) np.clip(a,b,None)".split(),
]
STORES = [
    "a[:] = b; b[1:] = b[:-1]; a[0] = b[2]",
    "a[i] = b[:3]; a[1, 2] = b[3, 4]; a[0].fill(b[1, 1])",
    "m = a > b; a[m] = b[m]; b[a] = True",
    "a |= b; b &= b",
]


def arguments():
    a, b = np.random.default_rng(0).choice(np.array([0, 1, 2, 128, 255], np.uint8), (2, 9, 40)).view(bool)
    a[2], b[2] = b[3], np.full(40, 7, np.uint8).view(bool)
    return a, b, np.array([1, 5, 2])


def same_bytes(line, is_native):
    function = from_source("a, b, i", line)
    compiled = check(function, arguments, is_native=is_native)
    seen = []
    for version in function, compiled.compiled:
        args = arguments()
        seen.append([each.tobytes() for each in (*(version(*args) or ()), *args) if type(each) is np.ndarray])
    assert seen[0] == seen[1] and compiled.has_machine_code


@pytest.mark.parametrize("line", [*(f"return {each}" for each in COPIES), *STORES])
def test_copies_keep_the_bytes(line):
    same_bytes(line, is_native=True)


@pytest.mark.slow
def test_other_results_have_numpys_bytes():
    valid = [each for each in COMPUTED if works(from_source("a, b, i", each), *arguments())]
    same_bytes(f"return {', '.join(valid)}", is_native=False)
