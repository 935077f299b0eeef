"""The sweep's NumPy and SciPy calls: expressions over the arrays of sweep_operands.py, with R rows and C columns."""

import functools
import re
from collections.abc import Callable

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.special
from sweep_operands import SHAPES, Pair, lines_of, operands_of

import graphc
from graphc.tracing.arrays.dispatch import name_of
from graphc.tracing.numpy import IMPLEMENTATIONS
from graphc.tracing.numpy.ufuncs import UFUNCS


def each(names: str, *arguments: str, of: str = "np") -> str:
    return "".join(f"{of}.{name}({given});" for name in names.split() for given in arguments)


ELEMENTWISE = (
    each("absolute arcsinh arctan cbrt ceil cos cosh deg2rad degrees exp exp2 expm1 fabs floor frexp isfinite", "x")
    + each("isinf isnan modf negative positive rad2deg radians reciprocal rint sign signbit sin sinh spacing", "x")
    + each("square tan tanh trunc fix isneginf isposinf sinc copy ones_like zeros_like array ravel", "x")
    + each("arccos arcsin arctanh log log10 log1p log2 sqrt", "p")
    + each("add arctan2 copysign divide divmod equal floor_divide fmax fmin fmod greater greater_equal", "x, y")
    + each("heaviside hypot less less_equal logaddexp logaddexp2 maximum minimum multiply nextafter", "x, y")
    + each("not_equal remainder subtract isclose allclose array_equal", "x, y")
    + each("absolute angle conjugate exp imag iscomplex isreal log real sqrt", "c")
    + """
    np.arccosh(big); np.power(p, x); np.float_power(p, x); np.ldexp(x, bits); np.round(x, 2); np.around(x)
    np.clip(x, -1, 1); np.nan_to_num(nans); np.polyval(few, x); np.polyval(some, p); np.where(b, x, y); c * c; c / x
    np.select([b, d], [x, y]); np.choose(bits, [x, y, z]); np.astype(x, np.int32); x.astype(np.float16)
    np.full_like(x, 2); np.add(x, y, out=np.empty_like(x))
    np.copyto(x, y, where=b); np.putmask(x, b, y); np.allclose(x, x); np.array_equal(x, x)
    """
)
ON_INTEGERS = (
    each("bitwise_and bitwise_or bitwise_xor gcd lcm floor_divide remainder multiply", "k, j")
    + each("left_shift right_shift power", "k, bits")
    + each("logical_and logical_or logical_xor", "b, d")
    + each("asarray asanyarray atleast_1d atleast_2d atleast_3d squeeze", "x")
    + """
    np.invert(k); np.bitwise_count(k); np.logical_not(b); k // 7; octets + octets; np.expand_dims(x, 1)
    np.arange(R * C) + v; np.linspace(v[0], 9, R * C); np.logspace(v[0], 2, R * C); np.full((R, C), v[0])
    np.zeros((R, C)) + row; np.ones((R, C)) + row; np.empty((R, C)) + row; np.identity(len(m)) + m
    np.fft.fftfreq(R * C, v[0]); np.fft.rfftfreq(R * C, v[0]); np.unravel_index(places, (R, C))
    np.convolve(v, few); np.convolve(v, some, 'same'); np.correlate(v, some); np.correlate(some, some, 'full')
    np.bincount(k.ravel()); np.bincount(k.ravel(), v); np.histogram(x); np.histogram(x, some)
    np.histogram(x, 1000, (-3, 3)); np.digitize(x, few); np.interp(x, some, some); np.searchsorted(some, x)
    np.unique(k); np.isin(k, j[0]); np.lexsort((v, k.ravel())); np.diagflat(some); np.diag(some); np.vander(some, 40)
    np.take(v, places); np.put(x, places, v); np.add.at(v, k.ravel() % C, w); np.extract(b, x); x[b]
    np.flatnonzero(b); np.vdot(x, y); np.dot(v, w); np.repeat(v, 3); np.repeat(v, bits.ravel()); np.r_[v, w]
    np.cross(xyz, xyz[::-1]); np.kron(some, some); np.linalg.multi_dot([right.T, right, right.T, row])
    """
    + each("intersect1d setdiff1d setxor1d union1d", "k, j + 500")
    + "np.partition(v, R)[R]; v[np.argpartition(v, R)[R]];"
    + each("sum max argmax cumsum std any count_nonzero median sort", "v")
    + each("amax amin min mean prod ptp argmin nanmax all", "near1")
)
ALONG_AXES = (
    each("sum max mean var argmax cumsum diff sort median linalg.norm trapezoid flip", "x, axis=0", "x, axis=1")
    + each("argsort", "x, 0, stable=True", "x, 1, stable=True")
    + each("prod cumprod", "near1, 0", "near1, 1")
    + each("any all count_nonzero", "b, 0", "b, 1")
    + each("nansum nanmin nanmean nanvar nanargmax nancumsum", "nans, 0", "nans, 1")
    + each("nanprod nanstd nanargmin nancumprod nanmedian", "nans, 1")
    + each("fft.fft fft.rfft", "x", "x, axis=0")
    + each("fft.ifft fft.irfft fft.fft2", "c")
    + each("fft.rfft2 fft.fftshift gradient unwrap tril triu diagonal trace rot90 transpose", "x")
    + """
    np.ascontiguousarray(x.T); np.reshape(x, (C, R), order='F'); np.broadcast_to(row, (R, C)); x + row; x[::2, ::2]
    x * column[:, None]; np.average(x, 1, row); np.quantile(x, 0.3, 1); np.maximum.accumulate(x, 1); np.diff(x, 2)
    np.logaddexp.reduce(x, 1); np.subtract.outer(column, row); np.outer(column, row); np.meshgrid(row, column)
    np.pad(x, 2); np.pad(x, 2, 'reflect'); np.pad(x, 2, 'edge'); np.pad(x, 1, 'mean'); np.roll(x, 1); np.roll(x, 2, 1)
    np.concatenate([x, y], 1); np.stack([x, y, z], -1); np.vstack([x, y]); np.tile(x, (2, 2)); np.repeat(x, 2, 1)
    np.delete(x, 1, 1); np.insert(x, 1, 0, 1); np.block([[x, y], [y, z]]); np.array_split(x, 3, 1)
    np.take(x, rows, 0); np.take(x, columns, 1); np.take_along_axis(x, orders, 1); np.put_along_axis(x, orders, y, 1)
    np.nonzero(b); np.argwhere(b); np.compress(b[0], x, 1); np.compress(b[:, 0], x, 0); np.fill_diagonal(x, 1)
    np.matmul(x, right); np.matvec(x, row); np.vecmat(column, x); np.vecdot(x, y); np.einsum('ij,ij->j', x, y)
    np.cov(x, rowvar=R < C); np.matmul(m, n); np.linalg.matrix_power(m, 5); np.linalg.solve(m, n)
    np.linalg.cholesky(spd); np.linalg.det(m); np.linalg.inv(m); np.linalg.eigvalsh(spd); np.linalg.qr(m)
    """
)
AKIN_TO_OTHERS = (
    each("fft.fftn fft.ifft2 fft.ifftn fft.irfft2 fft.irfftn fft.hfft", "c")
    + each("fft.rfftn fft.ihfft fft.ifftshift fliplr flipud matrix_transpose linalg.matrix_transpose", "x")
    + each("linalg.matrix_norm linalg.vector_norm", "x")
    + each("linalg.slogdet linalg.cond linalg.matrix_rank linalg.pinv linalg.svdvals", "m")
    + each("hstack dstack column_stack", "[x, y]")
    + """
    np.linalg.eigh(spd)[0]; np.linalg.svd(m)[1]; np.linalg.lstsq(xyz, column)[0]; np.linalg.vecdot(x, y)
    np.percentile(x, [10, 90]); np.nanpercentile(nans, 30); np.nanquantile(nans, 0.3); np.corrcoef(x, rowvar=R < C)
    np.append(x, y); np.c_[x, y]; np.inner(x, right.T); np.tensordot(x, y, 2); np.eye(R, C) + x; np.tri(R, C) * x
    np.split(x, [1]); np.hsplit(x, [1]); np.vsplit(x, [1]); np.dsplit(image, [1]); np.unstack(xyz, axis=1)
    np.moveaxis(image, 1, 3); np.swapaxes(image, 0, 3)
    """
)
METHODS = (
    each("argmax argmin cumsum max mean min std sum var", "", "0", of="x")
    + each("conj copy flatten ravel round trace diagonal", "", of="x")
    + each("sum max argmax cumsum mean", "", "1", of="octets")
    + each("sum mean cumsum conj std", "", of="c")
    + each("all any sum nonzero argmax cumsum", "", of="b")
    + """
    (x > 9).any(); (x > 9).argmax(); near1.prod(); near1.cumprod(); x.clip(0, 1); bits.choose([x, y, z])
    x.compress(b[0], 1); x.dot(right); x.fill(2)
    x.flatten('F'); x.put(places, v); x.repeat(2, 0); some.searchsorted(x); x.sort(); x.take(columns, 1)
    k.argsort(stable=True); c.T.copy(); octets.T.copy(); k.astype(np.uint8); b.astype(x.dtype)
    np.concatenate([x.T, y.T]); x.T + y.reshape(C, R); x[::-1, ::-1].copy(); x[:, columns]; x[rows][:, ::2]
    """
)
SPECIAL_FUNCTIONS = (
    each("expit log_expit erf erfc erfcx gamma gammaln digamma ndtr log_ndtr", "x", of="scipy.special")
    + each("logit entr erfinv erfcinv ndtri", "p", of="scipy.special")
    + each("xlogy xlog1py rel_entr", "big, p", of="scipy.special")
)
SCIPY = (
    each("logsumexp softmax log_softmax", "x, 0", "x, 1", of="scipy.special")
    + each("fft ifft fft2 ifft2 fftn ifftn hfft irfft irfft2 irfftn", "c", of="scipy.fft")
    + each("rfft rfft2 rfftn ihfft fftshift ifftshift", "x", of="scipy.fft")
    + each("inv det lu_factor qr svdvals pinv", "m", of="scipy.linalg")
    + each("cholesky eigvalsh", "spd", of="scipy.linalg")
    + each("solve solve_triangular", "m, n", of="scipy.linalg")
    + """
    scipy.linalg.cho_solve(scipy.linalg.cho_factor(spd), n); scipy.linalg.lu_solve(scipy.linalg.lu_factor(m), n)
    scipy.fft.fftfreq(R * C, v[0]); scipy.fft.rfftfreq(R * C, v[0]); scipy.special.psi(big)
    scipy.linalg.eigh(spd)[0]; scipy.linalg.svd(m)[1]; scipy.linalg.lstsq(xyz, column)[0]
    """
)
TABLES = {
    "large odd": ELEMENTWISE + SPECIAL_FUNCTIONS,
    "small large": ON_INTEGERS,
    "small large thin wide odd": ALONG_AXES,
    "large thin": AKIN_TO_OTHERS + METHODS,
    "small large odd": SCIPY,
}


def copied(result: object) -> object:
    return [part.copy() for part in result] if isinstance(result, tuple | list) else result.copy()


def pair_of(source: str, shape_name: str) -> Pair:
    shape = SHAPES[shape_name]
    ours, theirs = (list(operands_of(source, shape).values()) for _ in range(2))
    scope = {"np": np, "scipy": scipy, "R": shape.rows, "C": shape.columns, "__name__": "case"}
    exec(f"def case({', '.join(operands_of(source, shape))}):\n    return {source}", scope)
    function, traced = scope["case"], graphc.trace(scope["case"])
    if (parts := function(*(probed := [array.copy() for array in theirs]))) is None:  # it writes to its first argument
        return Pair(lambda: traced(*ours) or ours[0], lambda: function(*theirs) or theirs[0])
    parts = parts if isinstance(parts, tuple | list) else [parts]
    is_view = any(np.may_share_memory(part, array) for part in parts for array in probed)
    peer = (lambda: copied(function(*theirs))) if is_view else (lambda: function(*theirs))
    return Pair(lambda: traced(*ours), peer, "np.empty(" not in source)


def cases() -> dict[str, Callable[[], Pair]]:
    return {f"{source}/{shape}": functools.partial(pair_of, source, shape) for source, shape in lines_of(TABLES)}


def without_a_case() -> list[str]:
    """A ufunc's methods count as the ufunc."""
    functions = (f for f in IMPLEMENTATIONS if not isinstance(getattr(f, "__self__", None), np.ufunc))
    supported = {*map(name_of, functions), *(f"np.{ufunc.__name__}" for ufunc in UFUNCS)}
    called = set(re.findall(r"(?:np|scipy)\.[\w.]+", "".join(TABLES.values())))
    return sorted(supported - called - {name.removeprefix("scipy.special.") for name in called})
