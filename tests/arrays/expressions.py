"""At least one use of every rule, as source text over a fixed set of variables."""

import ast
import cmath
import math
import operator

import numpy as np


def variables(seed, n):
    """Seed 0 is tame. Seed 1 has other signs, masks and indices, and seed 2 zeros, NaNs and infinities."""
    rng = np.random.default_rng(seed)

    def floats(*shape):
        array = rng.random(shape) + 0.25 if seed == 0 else rng.standard_normal(shape)
        if seed == 2:
            array.flat[:3] = [0.0, np.nan, np.inf][: array.size]
        return array

    square = rng.random((n, n))
    return {
        "v": floats(n),
        "w": floats(n),
        "o": np.zeros(n),
        "f": floats(n).astype(np.float32),
        "z": floats(n) + 1j * rng.random(n) * seed,
        "r": floats(n, n + 2),
        "t": floats(2, n, 3),
        "m": square @ square.T + np.eye(n),
        "g": square + square.T if seed == 0 else square - square.T + np.eye(n),
        "i": rng.integers(0, max(n, 1), n),
        "u": rng.integers(0, 255, n, np.uint8),
        "k": np.arange(n) % (seed + 2) == 0,
        "s": np.float64([1.5, -2.0, np.nan][seed]),
        "j": np.int64(seed + 1),
        "p": seed + 1,
        "x": seed + 0.5,
    }


def function_of(text):
    """The last statement gives the result. Returns the function, and the names of its parameters."""
    *statements, last = text.split("; ")
    used = {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}
    names = [name for name in _NAMES if name in used]
    namespace = {"np": np, "math": math, "cmath": cmath, "operator": operator}
    body = "".join(f"    {line}\n" for line in [*statements, f"return {last}"])
    exec(compile(f"def case({', '.join(names)}):\n{body}", "<case>", "exec"), namespace)
    return namespace["case"], names


_NAMES = list(variables(0, 1))

# Each form, with what may stand in its braces.
_FORMS = {
    "np.{0}(r), r.{0}(axis=0), v.{0}()": (
        "sum prod mean std var cumsum cumprod min max argmin argmax all any argsort"
    ),
    "np.{0}(m, 0, None, o), m.{0}(axis=1, out=w, keepdims=False)": "sum prod mean std var",
    "np.{0}(m, 0, o), m.{0}(1, w)": "min max",
    "np.{0}(r), np.{0}(r, 1)": (
        "nansum nanprod nanmean nanstd nanvar nancumsum nancumprod amin amax ptp nanmin nanmax nanargmin "
        "nanargmax count_nonzero average median nanmedian sort flip diff"
    ),
    "np.{0}(r), r.{0}(), r.T.{0}()": "nonzero ravel diagonal squeeze copy trace transpose round",
    "np.{0}(r)": (
        "fliplr flipud rot90 matrix_transpose tril triu diag argwhere cov corrcoef gradient unstack shape "
        "size ndim lexsort tril_indices_from triu_indices_from isscalar iterable linalg.pinv linalg.qr "
        "linalg.matrix_transpose linalg.diagonal linalg.trace linalg.norm linalg.matrix_norm "
        "linalg.vector_norm"
    ),
    "np.{0}(v), np.{0}(z)": (
        "array asarray asanyarray ascontiguousarray asfortranarray asarray_chkfinite require atleast_1d "
        "atleast_2d atleast_3d real imag zeros_like ones_like diag diagflat vander sort_complex angle sinc "
        "iscomplex isreal nan_to_num real_if_close cumulative_sum cumulative_prod ediff1d trapezoid polyder "
        "polyint iscomplexobj isrealobj result_type common_type flatnonzero fft.fftshift fft.ifftshift "
        "fft.fft fft.ifft fft.irfft fft.hfft"
    ),
    "np.{0}(v)": (
        "fix isneginf isposinf i0 unwrap around fft.rfft fft.ihfft poly emath.sqrt emath.log emath.log2 "
        "emath.log10 emath.arccos emath.arcsin emath.arctanh"
    ),
    "np.{0}(i)": (
        "unique unique_all unique_counts unique_inverse unique_values bincount trim_zeros roots packbits"
    ),
    "np.{0}(v, w)": (
        "dot inner outer vdot kron convolve correlate append meshgrid broadcast_arrays isclose allclose "
        "array_equal array_equiv polyval polyadd polysub polymul searchsorted cov emath.power emath.logn "
        "trapezoid linalg.outer linalg.vecdot linalg.matmul vecdot"
    ),
    "np.{0}(i, i[::2] + 1)": "intersect1d union1d setdiff1d setxor1d isin ix_",
    "np.{0}([v, w]), np.{0}([i, f])": (
        "concatenate concat stack hstack vstack dstack column_stack block array"
    ),
    "np.{0}(3), np.{0}(p), np.{0}(j), np.{0}(len(v))": (
        "zeros ones eye tri identity arange bartlett blackman hamming hanning tril_indices triu_indices "
        "diag_indices fft.fftfreq fft.rfftfreq"
    ),
    "a = np.{0}((p, 2), np.int16); a[...] = 7; a": "empty ndarray",
    "np.{0}(1, 9, 5), np.{0}(x, 4, p)": "linspace logspace geomspace",
    "np.{0}(t, [1, 2]), np.{0}(t, 1)": "split array_split hsplit vsplit dsplit",
    "np.{0}(t, 0, 2)": "swapaxes moveaxis rollaxis",
    "np.{0}(r, [0, 1], 1), np.{0}(f, w[0] * 0)": "percentile quantile nanpercentile nanquantile",
    "np.{0}(i, 3), np.{0}(i, 'auto'), np.{0}(i, np.arange(4.0)), np.{0}(i, p)": (
        "histogram histogram_bin_edges"
    ),
    "np.linalg.{0}(m)": "inv cholesky det slogdet eigh eigvalsh svd svdvals cond matrix_rank",
    "np.linalg.{0}(g)": "eig eigvals",
    "np.fft.{0}(r), np.fft.{0}(r, (4, p + 1), (0, 1))": "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn",
    "v {0} w, i {0} 2, 2 {0} f, s {0} v, s {0} j, p {0} i, x {0} s": "+ - * / // % ** < <= == != > >=",
    "i {0} 1, u {0} u, j {0} p, 1 {0} j": "<< >> & | ^",
    "a = v; a {0}= w; s {0}= 2; r[:, 0] {0}= s; r[0, 1] {0}= 3; a is v, s": "+ - * / // % **",
    "i {0}= 1; j {0}= 1; p {0}= i; j, p": "<< >> & | ^",
    "{0}v, {0}s, {0}j": "- +",
    "{0}(s), {0}(j), {0}(v[0]), {0}(v.sum())": (
        "abs bool int float complex str repr format round math.sqrt math.floor math.isnan math.frexp "
        "math.modf cmath.exp cmath.polar np.float32 np.bool_ np.complex64"
    ),
    "{0}(v), {0}(i), {0}([s, v[0], 2])": "min max sum",
    "{0}(s, v[0]), {0}(s, 0), {0}(0.0, v[0], j) + 1": "min max",
    "np.{0}(v, w), np.{0}(i, 2), np.{0}(s, x), np.{0}(v, w, o), np.{0}(v, 1, out=w, where=k)": (
        "add maximum arctan2"
    ),
    "np.{0}(v), np.{0}(i), np.{0}(s), np.{0}(2.0), np.{0}(p)": "sqrt exp log abs isnan sign modf frexp",
    "np.{0}.reduce(r, 1), np.{0}.accumulate(v), np.{0}.outer(v, i), np.{0}.reduceat(v, i)": "add minimum",
    "v.{0}, r.{0}, z.{0}, s.{0}, v[k].{0}": "T real imag shape ndim size dtype itemsize nbytes",
}

_SINGLES = """
np.add.at(o, i, v)
np.divmod(v, w, out=(o, None)), divmod(v, 2), divmod(j, 2), pow(v, 2), round(s, 1), ~k, not s, \
operator.index(j)
g @= m; g @ v, v @ v, t.mT, r.strides
v + [1.0] * len(v), (1,) * len(v) - v, v == None
k ** p, f ** s, i ** x
sum(r), sum([v, w]), sum(v, 1), math.prod(v), math.fsum(v), len(r), len(v[k]), 1 in i, j in i
f"{s:.2f} {j:>4} {v[0]!r}", "%.1f" % s
v[0], v[-1], v[1:], v[::-1], v[None], v[...], r[0], r[:, 0], r[0, 1], r[..., None, ::2], t[1, :, 0]
v[i], v[k], r[k], r[i, i], r[[0, 0]], r[:, [0, p]], r[k, 1:], v[v > 0.5], v[s > 0], r[np.ix_(i, i)]
v[j], v[p], v[:j], v[p:], v[::p], r[i[0]], r[i[0], : i[0]], v[[j, 0]], v[: min(j, 2)], v[np.array(0)]
v[0] = 5; v[k] = 0; w[i] = v; r[:, 1:] = r[:, :-1]; r[j] = s; m[:2, :2] = [[s, 1], [2, x]]; \
z.imag[:] = 1; None
a = r[::2].T; a *= 2; b = r.reshape(-1); b[0] = 9; c = r.T.ravel(); c[1] = 8; a, b, c
a, b = t; c, *rest = v[:3]; a + b, c, rest, list(t), [q * 2 for q in t], tuple(zip(t, t))
r.reshape(-1, 1), r.reshape((1, -1)), np.reshape(r, r.shape[::-1]), r.reshape(len(r), -1), r.flatten("F")
t.transpose(2, 0, 1), np.permute_dims(t, (1, 0, 2)), t.swapaxes(0, 1), np.expand_dims(v, 1), r[:j].squeeze()
v.astype(int), v.astype(v.dtype, copy=False), np.astype(v, "f4"), np.array(v, copy=None), np.float64(v), \
s.astype(int)
v.view(np.int64), v.view(), z.conj(), v.conj(), v.conjugate(), np.ndarray.sum(v)
v.clip(0, 1), np.clip(v, 0, p), np.clip(v, w, 1, o), i.round(), np.round(v, p)
v.item(0), s.item(), j.item() + 1, t[0, 0].tolist(), s.tolist(), s.is_integer(), j.bit_count()
v.fill(s); w.sort(); r.partition(1); o.put(i, 3); None
np.copyto(o, v, where=k); np.put(v, i, w); np.putmask(w, k, 0); np.place(f, k, [1]); \
np.fill_diagonal(m, x); None
np.put_along_axis(v, i, 1, 0); np.take_along_axis(w, i, 0), np.take(r, i, 0), v.take(i, out=o), v.take(p)
np.argpartition(v, 1), v.argpartition(1), np.partition(v, 1), v.searchsorted(s), v.dot(w), m.dot(v, o)
np.repeat(v, 2), np.repeat(v, i), v.repeat(j), np.tile(v, 2), np.tile(v, (p, 1)), np.resize(v, (2, p))
np.compress(k, v), v.compress(k), np.extract(k, v), np.choose(i % 2, [v, w]), (i % 2).choose([v, w])
np.where(k, v, 0), np.where(k), np.where(k, p, 0), np.select([k, ~k], [v, w], s), np.digitize(v, [0, 1])
np.insert(v, 1, s), np.insert(v, i, 0), np.delete(v, i), np.delete(r, 0, 1), np.roll(v, p), np.triu(r, p)
np.pad(v, 1), np.pad(r, ((p, 0), (0, 1)), "edge"), np.pad(v, j, constant_values=s), np.unpackbits(u)
np.full(3, s), np.full((p, 2), p), np.full_like(v, p), np.zeros_like(v, shape=(p, 2)), \
np.zeros(r.shape, f.dtype)
a = np.empty_like(r, order="F"); a[:] = r; a
np.array([p, 2 ** (31 * p)]).sum(), np.arange(p, 9), np.arange(0, x, 0.25), np.array([[s, 1], [x, j]])
np.indices((2, p)), np.kaiser(p, x), np.diag_indices_from(m), np.diag(v, p), np.eye(3, k=p), np.diff(v, 0)
np.mgrid[0:2, 0:p], np.ogrid[0:2, 0:1:3j], np.r_[v, 0, 1:3], np.c_[v, w], v[np.s_[1:]]
np.meshgrid(v, w, copy=False, sparse=True), np.broadcast_to(v, (p, len(v))), np.broadcast_shapes((2, 1), (3,))
np.lib.stride_tricks.sliding_window_view(v, 2), np.unravel_index(i, r.shape), \
np.ravel_multi_index((i, i), r.shape)
np.unique(i, return_counts=True), np.bincount(i, v, 9), np.average(v, weights=i + 1, returned=True)
np.histogram2d(i, i, 2), np.histogramdd(m[:, :2], 2), np.histogram(i, 2, (0, p), weights=v)
np.interp(s, [0, 1], v[:2]), np.gradient(v, x), np.polyfit(np.arange(len(m)), m[0], 1), np.cross(t, t)
np.einsum("ij,j->i", m, v), np.einsum("ii->i", m), np.einsum("ij->", r), np.einsum("ij->j", m, out=o)
np.tensordot(m, r, 1), np.linalg.tensordot(m, r, axes=1), np.linalg.cross(t, t), \
np.linalg.multi_dot([m, m, r])
np.linalg.solve(m, v), np.linalg.tensorsolve(m, v), np.linalg.tensorinv(m, 1), np.linalg.lstsq(m, m[0])
np.linalg.matrix_power(m, 1), np.linalg.matrix_power(m, 2), np.linalg.norm(r, 1, 0), \
np.linalg.eigh(m).eigenvalues
np.fft.fft(v, p), np.fft.ifft(z, out=z), v.sum(initial=x, where=k), r.sum(axis=p % 2), r.std(ddof=p)
np.finfo(f.dtype).eps, np.finfo(float).max * s, np.iinfo(u.dtype).max, np.iinfo(np.int8).bits, f.dtype.type(2)
np.dtype("f4") == f.dtype, v.dtype != float, v.dtype.kind, str(i.dtype), np.promote_types(f.dtype, i.dtype)
np.issubdtype(v.dtype, np.floating), np.isdtype(i.dtype, "integral"), np.can_cast(f.dtype, "f8"), np.add.nin
isinstance(v, np.ndarray), isinstance(s, float), type(v[0]), hasattr(v, "shape"), hasattr(s, "nothing"), \
v is None
m.flat[:: len(m) + 1] += x; r.T.flat[j] = 0; v.flat[1], r.flat[i], r.flat[np.argmax(r)], v.__copy__()
np.split(v, [p]), np.split(v, np.cumsum(i[:2])), np.array_split(v, p), np.asarray(v) is v, v + 1 is v
[a * b for a, b in enumerate(t)], list(reversed(t)), sum(a * 2 for a in t), v.__add__(w), v.__len__()
np.linspace(0, 1, 3, retstep=True), r[:j, :1].squeeze(1), np.einsum(m, [0, 1], [p % 2]), sum(r[k], r[0])
i + [3 << (31 * (p - 1))], p ** -p, x**p, (x - 1) ** 0.5 * v, np.squeeze(v[k])
np.zeros(int(np.ceil(7 / 2))).shape, np.pi * np.sqrt(2), np.size(r, 1), np.shape([v, w])
"""

EXPRESSIONS = [form.format(word) for form, words in _FORMS.items() for word in words.split()]
EXPRESSIONS += _SINGLES.strip().splitlines()

# NumPy 2.1 added these.
NOT_YET = ["unstack", "cumulative_sum", "cumulative_prod"] if np.__version__.startswith("2.0.") else []
EXPRESSIONS = [text for text in EXPRESSIONS if not any(f"np.{name}(" in text for name in NOT_YET)]
