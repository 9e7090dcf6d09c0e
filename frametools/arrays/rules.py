"""What each NumPy operation does to its arguments, and what decides the type and shape of its result.

An operation that isn't listed here is never run while tracing. A rule spells out the leading parameters:

    a        data: its contents decide only the contents of the result
    #n       its contents decide sizes
    %shape   the same, and its length decides the number of dimensions
    +start   both data and a size
    /parts   a number of results, or the sizes between them
    @key     an index
    !a       it is changed in place
    axis=    an option, which may decide anything. So is every parameter that isn't listed.
    -copy    there is no model of a call that gives it
    *a       all further positional arguments
"""

from __future__ import annotations

import cmath
import enum
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from frametools.graph.operators import BINARY, COMPARISONS, INPLACE, MATH


class Role(enum.Enum):
    DATA = ""
    SIZE = "#"
    SHAPE = "%"
    BOUND = "+"
    SECTIONS = "/"
    INDEX = "@"
    WRITTEN = "!"
    OPTION = "="
    REFUSED = "-"


class Trait(enum.Flag):
    PURE = 0
    VIEW = enum.auto()  # the result may be an argument, or share memory with one
    QUIET = enum.auto()  # if it works once, it works silently on all arrays of those types and shapes
    DATA_SHAPE = enum.auto()  # the shape depends on the contents
    DATA_TYPE = enum.auto()  # so does the type, the dtype or the number of dimensions
    SHAPE_TYPE = enum.auto()  # one of those, or the number of results, depends on the shapes
    FIXED_TYPE = enum.auto()  # it gives one type of Python scalar, whatever it is given
    FIXED_COUNT = enum.auto()  # it gives one number of results, whatever it is given
    WEAK = enum.auto()  # beside a NumPy value, the size of a Python integer can't change the dtype
    CAST = enum.auto()  # nor can it without one
    BLANK = enum.auto()  # the contents are left unset
    QUESTION = enum.auto()  # the answer follows from types and dtypes alone


PURE, VIEW, QUIET, WEAK, CAST = Trait.PURE, Trait.VIEW, Trait.QUIET, Trait.WEAK, Trait.CAST
DATA_SHAPE, DATA_TYPE, SHAPE_TYPE = Trait.DATA_SHAPE, Trait.DATA_TYPE, Trait.SHAPE_TYPE
FIXED_TYPE, FIXED_COUNT, BLANK, QUESTION = Trait.FIXED_TYPE, Trait.FIXED_COUNT, Trait.BLANK, Trait.QUESTION

# Keywords that mean the same wherever they appear.
_KEYWORDS = (
    "!out -overwrite_input where initial mean weights fweights aweights rtol atol tol rcond ddof prepend "
    "append constant_values end_values left right period sorter default nan posinf neginf"
)


Refinement = Callable[[dict[str, Any]], Trait]  # more traits, from the arguments' examples by name


class Rule(NamedTuple):
    parameters: str
    traits: Trait = PURE
    refine: Refinement | None = None

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[tuple[str, Role, Any]]:
        """Each argument with its name and role."""
        words = self.parameters.split()
        rest = words.pop()[1:] if words and words[-1][0] == "*" else "option="
        for position, arg in enumerate(args):
            name, role = _parse(words[position] if position < len(words) else rest)
            yield name if position < len(words) else f"{name}{position}", role, arg
        roles = dict(map(_parse, [*_KEYWORDS.split(), *words, rest])) if kwargs else {}
        for name, arg in kwargs.items():
            yield name, roles.get(name, Role.OPTION), arg


def _parse(word: str) -> tuple[str, Role]:
    name = word.strip("#%+/@!=-")
    return name, Role(word.replace(name, ""))


def _table(rules: dict[str, Rule]) -> dict[str, Rule]:
    return {name: rule for names, rule in rules.items() for name in names.split()}


def _bins(given: dict[str, Any]) -> Trait:
    return DATA_SHAPE if type(given.get("bins")) is str else PURE  # such as "auto"


def _arange(given: dict[str, Any]) -> Trait:
    return CAST if len(given) == 1 else PURE  # a count that needs a wider dtype is refused


def _if_given(parameter: str, traits: Trait, otherwise: Trait = PURE) -> Refinement:
    return lambda given: otherwise if given.get(parameter) is None or given[parameter] is False else traits


def _einsum(given: dict[str, Any]) -> Trait:
    return PURE if type(given["operands0"]) is str else DATA_TYPE  # numbers among the data name the axes


def _power(given: dict[str, Any]) -> Trait:
    """`array ** 2` and a few more take a short cut that ignores the type of the exponent."""
    base, exponent = given["a"], given["b"]
    if type(base) is not np.ndarray or np.ndim(exponent) or type(exponent) is str:
        return PURE
    is_promoted = base.dtype.kind in "bfc" and np.result_type(base, exponent) != base.dtype
    return DATA_TYPE if is_promoted else PURE


def _total(given: dict[str, Any]) -> Trait:
    """Over an empty array, `sum` gives back its start."""
    if type(given["a"]) is list:
        return CAST
    return SHAPE_TYPE | VIEW if "start" in given else SHAPE_TYPE


def _choice(given: dict[str, Any]) -> Trait:
    """`min` and `max` give back one of their arguments."""
    choices = list(given.values()) if len(given) > 1 else given["a"]
    if type(choices) is np.ndarray:
        return VIEW if choices.ndim > 1 else PURE
    kinds = set(map(type, choices))
    return PURE if len(kinds) == 1 and np.ndarray not in kinds else DATA_TYPE


# As functions, and as methods of arrays and scalars.
_SHARED = _table({
    "sum prod mean std var cumsum cumprod": Rule("a axis= dtype= !out"),
    "min max argmin argmax": Rule("a axis= !out"),
    "all any argsort": Rule("a"),
    "argpartition": Rule("a kth", WEAK),
    "trace": Rule("a offset axis1= axis2= dtype= !out", WEAK),
    "dot": Rule("a b !out"),
    "round": Rule("a decimals !out", VIEW | WEAK),
    "take": Rule("a indices axis= !out", WEAK),
    "repeat": Rule("a #repeats"),
    "searchsorted": Rule("a v side= sorter", WEAK),
    "nonzero": Rule("a", DATA_SHAPE),
    "ravel swapaxes": Rule("a", VIEW | QUIET),
    "diagonal": Rule("a #offset", VIEW),
    "squeeze": Rule("a axis=", VIEW | QUIET, _if_given("axis", PURE, SHAPE_TYPE)),
    "copy": Rule("a", QUIET),
})  # fmt: skip

METHODS = _SHARED | _table({
    "reshape": Rule("a *%shape", VIEW | QUIET),
    "transpose": Rule("a", VIEW | QUIET),
    "view conj conjugate": Rule("a", VIEW),
    "flatten __copy__": Rule("a", QUIET),
    "astype": Rule("a dtype= order= casting= subok= copy="),
    "clip": Rule("a min max !out", WEAK),
    "compress": Rule("a #condition axis= !out"),
    "choose": Rule("a choices"),
    "item": Rule("a *position", WEAK),
    "tolist": Rule("a", SHAPE_TYPE),
    "is_integer bit_count": Rule("a", FIXED_TYPE),
    "fill": Rule("!a value"),
    "sort": Rule("!a"),
    "partition": Rule("!a kth"),
    "put": Rule("!a indices values"),
})  # fmt: skip

ATTRIBUTES = _table({"T mT real imag": Rule("a", VIEW | QUIET)})

# By their path from `numpy`. Those that this version of NumPy lacks are passed over.
FUNCTIONS = _SHARED | _table({
    # Creation
    "zeros ones": Rule("%shape dtype=", QUIET),
    "empty": Rule("%shape dtype=", QUIET | BLANK),
    "ndarray": Rule("%shape dtype= -buffer -offset -strides", QUIET | BLANK),
    "full": Rule("%shape fill_value dtype="),
    "zeros_like ones_like": Rule("a dtype= order= subok= %shape", QUIET),
    "empty_like": Rule("prototype dtype= order= subok= %shape", QUIET | BLANK),
    "full_like": Rule("a fill_value dtype= order= subok= %shape", WEAK),
    "eye tri": Rule("#N #M k dtype=", CAST),
    "identity": Rule("#n"),
    "arange": Rule("+start +stop +step dtype=", PURE, _arange),
    "linspace": Rule("start stop #num endpoint= retstep=", PURE, _if_given("retstep", SHAPE_TYPE)),
    "logspace geomspace": Rule("start stop #num"),
    "indices": Rule("%dimensions"),
    "meshgrid": Rule("*xi"),
    "vander": Rule("x #N"),
    "bartlett blackman hamming hanning": Rule("#M"),
    "kaiser": Rule("#M beta"),
    "array": Rule("object dtype="),
    "asarray asanyarray ascontiguousarray asfortranarray asarray_chkfinite require": Rule("a dtype=", VIEW),
    "astype": Rule("x dtype="),
    # Shapes and views
    "reshape": Rule("a %shape", VIEW | QUIET),
    "broadcast_to": Rule("array %shape", VIEW | QUIET),
    "transpose permute_dims moveaxis rollaxis expand_dims": Rule("a", VIEW | QUIET),
    "flip fliplr flipud rot90": Rule("m", VIEW | QUIET),
    "matrix_transpose linalg.matrix_transpose linalg.diagonal": Rule("x", VIEW | QUIET),
    "real imag": Rule("val", VIEW | QUIET),
    "atleast_1d atleast_2d atleast_3d broadcast_arrays": Rule("*arrays", VIEW),
    "ix_": Rule("*#args", VIEW),
    "split array_split hsplit vsplit dsplit": Rule("ary /indices_or_sections", VIEW),
    "unstack": Rule("x", VIEW | SHAPE_TYPE),
    "diag": Rule("v #k", VIEW),
    "lib.stride_tricks.sliding_window_view": Rule("x %window_shape", VIEW),
    "trim_zeros": Rule("filt", VIEW | DATA_SHAPE),
    # Joining and rearranging
    "concatenate concat stack": Rule("arrays axis= !out"),
    "hstack vstack dstack column_stack": Rule("tup"),
    "block": Rule("arrays"),
    "append": Rule("arr values"),
    "insert": Rule("arr #obj values", WEAK),
    "delete": Rule("arr #obj"),
    "tile": Rule("A %reps"),
    "resize": Rule("a %new_shape"),
    "pad": Rule("array #pad_width", WEAK),
    "roll": Rule("a shift", WEAK),
    "tril triu": Rule("m k", WEAK),
    "diagflat": Rule("v #k"),
    "sort sort_complex": Rule("a"),
    "partition": Rule("a kth", WEAK),
    "lexsort": Rule("keys", SHAPE_TYPE),
    "packbits unpackbits": Rule("a"),
    # Selecting and searching
    "where": Rule("condition x y", PURE, _if_given("y", PURE, DATA_SHAPE)),
    "select": Rule("condlist choicelist default"),
    "choose": Rule("a choices !out"),
    "take_along_axis": Rule("arr indices"),
    "compress": Rule("#condition a axis= !out"),
    "extract": Rule("#condition arr"),
    "argwhere flatnonzero": Rule("a", DATA_SHAPE),
    "unique": Rule("ar", DATA_SHAPE),
    "unique_all unique_counts unique_inverse unique_values": Rule("x", DATA_SHAPE),
    "intersect1d union1d setdiff1d setxor1d": Rule("ar1 ar2", DATA_SHAPE),
    "isin": Rule("element test_elements", WEAK),
    "digitize": Rule("x bins", WEAK),
    "tril_indices triu_indices": Rule("#n #k #m"),
    "diag_indices": Rule("#n"),
    "tril_indices_from triu_indices_from": Rule("arr #k"),
    "diag_indices_from": Rule("arr"),
    "unravel_index": Rule("indices %shape", CAST),
    "ravel_multi_index": Rule("multi_index dims", CAST),
    # Writing
    "copyto": Rule("!dst src casting= where"),
    "put": Rule("!a ind v"),
    "putmask": Rule("!a mask values"),
    "place": Rule("!arr mask vals"),
    "put_along_axis": Rule("!arr indices values"),
    "fill_diagonal": Rule("!a val"),
    # Reductions and statistics
    "nansum nanprod nanmean nanstd nanvar nancumsum nancumprod": Rule("a axis= dtype= !out"),
    "amin amax ptp nanmin nanmax nanargmin nanargmax": Rule("a axis= !out"),
    "cumulative_sum cumulative_prod": Rule("x"),
    "count_nonzero": Rule("a"),
    "average": Rule("a axis= weights"),
    "median nanmedian": Rule("a axis= !out -overwrite_input", SHAPE_TYPE),
    "percentile quantile nanpercentile nanquantile": Rule("a q axis= !out -overwrite_input", DATA_TYPE),
    "cov corrcoef": Rule("m y", SHAPE_TYPE),
    "bincount": Rule("x weights #minlength", DATA_SHAPE, _if_given("weights", SHAPE_TYPE)),
    "histogram": Rule("a #bins range density= weights", VIEW, _bins),
    "histogram_bin_edges": Rule("a #bins range weights", VIEW, _bins),
    "histogram2d": Rule("x y %bins range density= weights", VIEW | SHAPE_TYPE | FIXED_COUNT),
    "histogramdd": Rule("sample %bins range density= weights", VIEW | SHAPE_TYPE),
    # Elementwise, but not ufuncs
    "clip": Rule("a a_min a_max !out min max", WEAK),
    "around": Rule("a decimals !out", VIEW | WEAK),
    "fix isneginf isposinf": Rule("x !out"),
    "angle sinc i0 iscomplex isreal": Rule("x"),
    "nan_to_num": Rule("x -copy"),
    "isclose": Rule("a b rtol atol", WEAK),
    "allclose": Rule("a b rtol atol", FIXED_TYPE),
    "array_equal array_equiv": Rule("a1 a2", FIXED_TYPE),
    "real_if_close": Rule("a tol", VIEW | DATA_TYPE),
    "emath.sqrt emath.log emath.log2 emath.log10": Rule("x", DATA_TYPE),
    "emath.arccos emath.arcsin emath.arctanh": Rule("x", DATA_TYPE),
    "emath.power emath.logn": Rule("x p", DATA_TYPE),
    # Calculus, signals and polynomials
    "diff": Rule("a", VIEW),
    "ediff1d": Rule("ary to_end to_begin"),
    "gradient": Rule("f *varargs"),
    "trapezoid": Rule("y x dx"),
    "unwrap": Rule("p discont"),
    "interp": Rule("x xp fp left right period", CAST),
    "convolve correlate": Rule("a v"),
    "polyval": Rule("p x", SHAPE_TYPE),
    "polyadd polysub": Rule("a1 a2"),
    "polymul": Rule("a1 a2", DATA_TYPE),
    "polyder polyint": Rule("p", VIEW),
    "polyfit": Rule("x y deg= rcond full= w", PURE, _if_given("full", DATA_SHAPE)),
    "roots poly": Rule("p", DATA_TYPE),
    # Linear algebra
    "outer": Rule("a b !out"),
    "inner vdot kron tensordot linalg.solve linalg.tensorsolve": Rule("a b"),
    "cross": Rule("a b", SHAPE_TYPE),
    "einsum": Rule("*operands", VIEW, _einsum),
    "linalg.matmul linalg.outer linalg.cross linalg.tensordot linalg.vecdot": Rule("x1 x2"),
    "linalg.inv linalg.cholesky linalg.det linalg.tensorinv linalg.eigvalsh": Rule("a"),
    "linalg.qr linalg.svd": Rule("a"),
    "linalg.slogdet linalg.eigh": Rule("a", FIXED_COUNT),
    "linalg.pinv": Rule("a rcond", SHAPE_TYPE),
    "linalg.norm linalg.matrix_norm linalg.vector_norm linalg.cond linalg.svdvals linalg.trace": Rule("x"),
    "linalg.matrix_rank": Rule("A tol"),
    "linalg.matrix_power": Rule("a", VIEW),
    "linalg.multi_dot": Rule("arrays"),
    "linalg.lstsq": Rule("a b rcond", DATA_SHAPE | FIXED_COUNT),
    "linalg.eig linalg.eigvals": Rule("a", DATA_TYPE | FIXED_COUNT),
    # Fourier transforms
    "fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft": Rule("a #n axis= norm= !out"),
    "fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2": Rule("a #s axes= norm= !out"),
    "fft.fftn fft.ifftn fft.rfftn fft.irfftn": Rule("a #s axes= norm= !out"),
    "fft.fftfreq fft.rfftfreq": Rule("#n d"),
    "fft.fftshift fft.ifftshift": Rule("x"),
    # Types
    "isscalar iscomplexobj isrealobj iterable ndim": Rule("x", QUESTION),
    "result_type common_type": Rule("*arrays", QUESTION),
    "can_cast": Rule("from_", QUESTION),
    "dtype finfo iinfo issubdtype isdtype promote_types broadcast_shapes": Rule("", QUESTION),
    "shape": Rule("a", QUIET),
    "size": Rule("a", QUIET | FIXED_TYPE),
})  # fmt: skip

# SciPy's ufuncs need no rule. Its other functions here are pure when given only these arguments.
_OVERWRITING = "-overwrite_a -overwrite_b -overwrite_ab -overwrite_x"
SCIPY = {
    "scipy.special": _table({
        "logsumexp": Rule("a axis= b keepdims= -return_sign", SHAPE_TYPE),
        "softmax log_softmax": Rule("x axis="),
    }),
    "scipy.linalg": _table({
        "solve": Rule(f"a b lower= {_OVERWRITING}", SHAPE_TYPE),
        "solve_triangular": Rule(f"a b trans= lower= unit_diagonal= {_OVERWRITING}", SHAPE_TYPE),
        "solve_banded": Rule(f"l_and_u= ab b {_OVERWRITING}", SHAPE_TYPE),
        "solveh_banded": Rule(f"ab b {_OVERWRITING}", SHAPE_TYPE),
        "cho_solve lu_solve": Rule(f"factors b {_OVERWRITING}", SHAPE_TYPE),
        "cholesky": Rule(f"a lower= {_OVERWRITING}", SHAPE_TYPE),
        "inv det expm": Rule(f"a {_OVERWRITING}", SHAPE_TYPE),
        "lu_factor qr eigh": Rule(f"a {_OVERWRITING}", SHAPE_TYPE | FIXED_COUNT),
        "eigvalsh svdvals": Rule(f"a {_OVERWRITING}", SHAPE_TYPE),
        "norm": Rule("a ord= axis=", SHAPE_TYPE),
        "toeplitz circulant": Rule("c r"),
    }),
}  # fmt: skip

UFUNC_METHODS = {
    "reduce": Rule("ufunc array axis= dtype= !out keepdims= initial where"),
    "accumulate": Rule("ufunc array axis= dtype= !out"),
    "reduceat": Rule("ufunc array indices axis= dtype= !out"),
    "outer": Rule("ufunc A B"),
    "at": Rule("ufunc !a indices b"),
}
SCALAR_TYPE = Rule("value", VIEW | CAST | SHAPE_TYPE)  # np.float64(array) is that array, or its one item
GRID = Rule("grid key")  # np.mgrid[...], np.r_[...]


def ufunc_rule(ufunc: np.ufunc) -> Rule:
    return Rule(" ".join(f"x{number}" for number in range(ufunc.nin)) + " *!out", WEAK | FIXED_COUNT)


_TOTAL = Rule("a start", WEAK, _total)

# Python's operators and builtins, with a NumPy value among the operands.
BUILTINS: dict[Any, Rule] = {
    **dict.fromkeys([*BINARY, *COMPARISONS], Rule("a b", WEAK)),
    **dict.fromkeys(INPLACE, Rule("!a b", WEAK)),
    **dict.fromkeys([operator.neg, operator.pos, operator.invert, abs], Rule("a")),
    **dict.fromkeys([operator.pow, pow], Rule("a b", WEAK, _power)),
    **dict.fromkeys([bool, int, float, complex, str, repr, format, len, *MATH], Rule("*x", FIXED_TYPE)),
    **dict.fromkeys([operator.index, operator.not_, operator.contains], Rule("*x", FIXED_TYPE)),
    **dict.fromkeys([math.modf, math.frexp, cmath.polar], Rule("x", FIXED_TYPE | FIXED_COUNT)),
    **dict.fromkeys([sum, math.prod, getattr(math, "sumprod", sum)], _TOTAL),
    **dict.fromkeys([min, max], Rule("a *others", CAST, _choice)),
    divmod: Rule("a b", WEAK | FIXED_COUNT),
    round: Rule("number ndigits", WEAK),
    operator.getitem: Rule("a @key", VIEW),
    operator.setitem: Rule("!a @key value"),
}
