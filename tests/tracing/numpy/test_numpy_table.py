"""Every supported call against NumPy. Each line below is one case, on the arrays in VALUES."""

import re

import numpy as np
import pytest
from numpy_cases import RELEASE, VALUES, function_of
from tracing_checks import check

import graphc
from graphc.tracing.arrays.dispatch import name_of
from graphc.tracing.numpy import IMPLEMENTATIONS
from graphc.tracing.numpy.ufuncs import UFUNCS

EXPRESSIONS = """
np.nonzero(b), np.flatnonzero(k), np.argwhere(b), np.argwhere(z), np.compress(w > 0, m, 0), np.extract(b, m), m[b, None]
np.unique(k % 3, True, True, True), np.unique(n), np.unique(b, axis=1), np.repeat(w, i[1:] + 1), np.bincount(i + 1)
np.zeros((j, 2)), np.ones(j + 1, int), np.empty(j - 1), np.eye(j + 2, k=1), np.identity(j), np.tri(j + 1)
v[j:], v[: j + 1], v[-j::-2], v[i[0] : i[2]], m[j:, : 9 * j], np.sort(m[b]), m[b][:2], len(v[v > 0]), np.arange(j, 9, 3)
np.imag(m * 2j), np.imag(k), np.angle(v + 1j), np.angle(k, deg=True), np.isreal(up * 1j), np.iscomplex(up * 1j)
np.fft.fft(v), np.fft.ifft(k, 3, 0), np.fft.rfft(w), np.fft.irfft(m), np.fft.hfft(w, 5), np.fft.ihfft(v, norm="ortho")
np.fft.fft2(m), np.fft.ifftn(m, (2, -1), (0, 1)), np.fft.rfftn(m), np.fft.irfft2(m, norm="forward"), np.fft.fftn(w)
np.fft.ifft2(m, axes=(0, 0)), np.fft.rfft2(m, axes=(1, 0)), np.fft.irfftn(m, (4, 3), (0, 1)), np.fft.fftfreq(5, s)
np.fft.fftshift(m), np.fft.ifftshift(m, 0), np.fft.fftshift(t, (1, -1)), np.fft.rfftfreq(6, z)
np.linalg.vector_norm(t, axis=(0, 2), ord=3, keepdims=True), np.linalg.matrix_norm(t, ord=1), np.linalg.vecdot(m, m)
np.sum(t, axis=(0, 2), keepdims=True), k.sum(0), b.sum(), np.sum(m, where=b, initial=s), k.sum(dtype=np.int8)
np.prod(m, 1), np.prod(k, where=b), np.prod(b, dtype=bool), np.sum(m[:0], 0), np.sum(s), z.sum()
np.max(m, 0), np.amin(k), np.min(m, 1, where=b, initial=0.5), np.amax(m[:0], 0, initial=1), np.ptp(t, axis=1)
np.any(b, 0), np.all(m > -9), np.all(b[:0]), np.any(b, where=m > 0), np.count_nonzero(k, axis=1)
np.mean(k), t.mean((1, 2)), np.mean(m, 1, where=b), np.var(t, 1, ddof=1), np.std(k, 0), np.std(m, where=b, ddof=1)
np.argmax(t), np.argmin(m, 1, keepdims=True), n.argmax(1), np.nanargmax(n, 0), np.nanargmin(n)
np.nansum(n, 1), np.nanprod(n, 0), np.nanmax(n, 1), np.nanmin(n, 1), np.nanmean(n, 1), np.nanmax(k), np.nanmean(k)
np.nanvar(n, 1, ddof=1), np.nanstd(n, 0), np.nancumsum(n, 1), np.nancumprod(n), np.nanmedian(n, 1)
np.median(v), np.median(t, (0, 2), keepdims=True), np.median(k, 0), np.median(n, 1), np.median(w)
np.quantile(t, 0.3, axis=1), np.percentile(m, [0, 40, 100], axis=0, keepdims=True), np.quantile(k, s)
np.quantile(w, np.array([0.1, 0.9])), np.percentile(w, 30), np.quantile(n, 0.5, axis=1)
np.average(m, 0, weights=w), np.average(k), np.average(m, weights=m * m, returned=True)
np.cov(m), np.cov(v), np.cov(m, rowvar=False, bias=True), np.cov(v, up), np.corrcoef(m), np.corrcoef(v, up)
np.add.reduce(t, (0, 1)), np.multiply.reduce(k), np.maximum.reduce(m, 1), np.logical_and.reduce(m > 0, None)
np.subtract.reduce(m, 1), np.logaddexp.reduce(v), np.bitwise_xor.reduce(k, None, keepdims=True), np.fmax.reduce(n)
np.hypot.reduce(v[:0]), np.divide.reduce(v, initial=s), np.logical_xor.reduce(b)
np.add.accumulate(k), np.maximum.accumulate(v), np.subtract.accumulate(m, 1), np.logical_or.accumulate(b)
np.subtract.outer(v, m), np.less.outer(i, w), np.add(k, 1, dtype=np.float32), np.matmul(b, b.T), np.vecdot(m, m[0])
np.clip(m, -0.5, s), k.clip(0, 300), np.clip(k, None, 2.5), np.clip(t, min=0), np.clip(s, 0, 0.5), np.clip(n, 0, 1)
np.round(m, 2), np.around(k * 9, -1), t.round(), np.round(m * 100, -1), np.fix(m), np.sinc(up), np.polyval(w, m)
np.nan_to_num(n), np.nan_to_num(-n, nan=s, neginf=-1), np.isposinf(n), np.isneginf(-n), np.real(m), m.imag
np.isclose(n, n + 1e-9), np.isclose(w, s, atol=1), np.allclose(n, n, equal_nan=True), np.array_equal(k, k + 0.0)
np.isin(k, i), np.isin(i, [2], invert=True), np.array_equal(m, v)
np.where(b, k, s), np.where(t > 0, t, 0), np.where(s > 0, 1, 2), np.select([b, m > 0], [k, 1.5], -1)
np.choose(i % 2, [m, 7]), np.choose(i, m, mode="wrap"), (i % 3).choose(m)
np.take(m, i), t.take(i, 1), np.take(v, i * 9, mode="clip"), np.take(v, j), np.take_along_axis(m, m.argsort(1), 1)
np.dot(m, m.T), np.dot(v, v), np.dot(s, k), np.dot(t, t.mT), np.dot(t, m[0]), w.dot(m), w @ t, np.vdot(m, k)
np.inner(t, m), np.outer(w, m), np.kron(m, w), np.kron(q, k), np.linalg.multi_dot([w, q, m])
np.tensordot(t, m), np.tensordot(t, m, ([1], [0])), np.tensordot(w, v, 0), np.tensordot(t, t, ([2, 0], [2, 0]))
np.cross(w, q), np.cross(m, m[::-1], axis=0)
np.einsum("bij,kj->bik", t, m), np.einsum("ii", q), np.einsum("ii->i", q), np.einsum("ji", m), np.einsum("i,i", v, v)
np.einsum("...j,...j->...", t, m), np.einsum("i,ij,jk->k", w, q, m), np.einsum("ij,ij->", k, k), np.einsum("i,j", v, w)
np.einsum("bij,bij->b", t, t[:1]), np.einsum("ij,kj", b, b), np.einsum("ij->", m, optimize=True)
np.trace(m, 1), t.trace(0, 1, 2), np.diag(w, -1), np.diag(m, -1), np.diag(w, 2), np.diagonal(t, 1, 2, 0)
np.diagflat(q), np.tril(m), np.triu(t, 1), np.tril(w, -1), np.diag(m, 9), np.diag(m.T)
np.concatenate([m, k], 1), np.concatenate((m, w), None), np.concatenate(t), np.stack([w, w * 2], -1), np.append(v, s)
np.hstack([v, s]), np.hstack([m, q]), np.vstack([w, q]), np.dstack([m, k]), np.column_stack([w, m])
np.block([[q, m], [np.ones((1, 3)), m[:1]]]), np.block([s, v]), np.delete(m, [0, 2], 1), np.delete(v, 0)
np.insert(v, 0, s), np.insert(m, 1, w, axis=1), np.insert(v, [1, 1, 4], w), np.insert(v, 2, w)
np.split(v, 3), np.array_split(m, 3, 1), np.split(v, [1, 9]), np.hsplit(m, 2), np.vsplit(m, [1]), np.dsplit(t, 2)
np.unstack(m, axis=1), np.tile(w, (2, 2)), np.tile(m, 2), np.repeat(m, 2, 0), w.repeat([2, 0, 1]), np.repeat(s, 3)
np.roll(m, 5), np.roll(t, (1, -1), (1, 2)), np.roll(v, j), np.roll(m, 1, (0, 1)), np.roll(v[:0], 1)
np.flip(t, (0, 2)), np.flipud(m), np.fliplr(m), np.rot90(m), np.rot90(t, 3, (2, 1)), np.moveaxis(t, 0, -1)
np.reshape(t, (-1, 4)), np.ravel(m.T), np.transpose(t, (1, 0, 2)), np.swapaxes(t, 0, 2), np.matrix_transpose(t)
np.expand_dims(m, (0, 2)), np.squeeze(m[:1]), np.atleast_1d(s), np.atleast_2d(v), np.atleast_3d(m), z.T
np.broadcast_to(w, (2, 3)), np.linalg.matrix_transpose(m), m.T.flatten(), m.view(), m.transpose(1, 0), z.copy()
np.pad(m, 1), np.pad(k, ((1, 0), (2, 1)), constant_values=(7, 8)), np.pad(v, 2, constant_values=s)
[np.pad(m, ((1, 5), (7, 0)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")]
[np.pad(x, (1, 2), mode, stat_length=3) for x in (m, k) for mode in ("maximum", "minimum", "mean", "median")]
np.pad(m, (2, 3), "linear_ramp", end_values=(1, -1)), np.pad(v, 2, "reflect", reflect_type="odd"), np.pad(v, 1, "mean")
np.meshgrid(v, w), np.meshgrid(v, w, i, indexing="ij"), np.meshgrid(v, w, sparse=True)
np.diff(m, 2), np.diff(b, axis=0), np.diff(v, prepend=0, append=w), np.cumsum(k, 1), t.cumsum(), np.cumprod(m, 0)
np.gradient(m), np.gradient(w, s), np.gradient(v, np.cumsum(v * v)), np.gradient(k, 0.5, axis=1, edge_order=2)
np.trapezoid(m), np.trapezoid(v, up), np.trapezoid(k, dx=s, axis=0)
np.unwrap(v * 5), np.unwrap(m * 9, axis=0, period=3)
[f(x, y, m) for f in (np.convolve, np.correlate) for x, y in ((v, w), (v[:4], v)) for m in ("full", "same", "valid")]
np.convolve(long, long[:40], "same"), np.correlate(np.tile(i, 12), np.tile(i, 9)), np.convolve(i, [1, -1])
np.sort(m, 0), np.sort(n, None), np.argsort(k % 3, kind="stable"), v.argsort()
np.searchsorted(up, v), np.searchsorted(up, up, "right"), up.searchsorted(n), np.searchsorted(v, s, sorter=v.argsort())
np.partition(v, 1)[1], v[np.argpartition(v, -1)[-1]]
np.union1d(i, k), np.intersect1d(i, k), np.setdiff1d(k, i), np.setxor1d(i, k)
np.searchsorted(up[:0], v), np.digitize(v, up), np.digitize(up, up[::-1], right=True)
np.interp(m, up, v), np.interp(up, up, v), np.interp(n, up, v, -7, s), np.interp(s, [0, 1], [2, 4])
np.interp(v * 9, up[3:], w, period=2.5), np.interp(v, [0.0], [3.0])
np.array([[s, 1], [z, v[0]]]), np.array([z, z]), np.array((w, w), np.int8), np.array(s, ndmin=2), np.asarray(s)
np.asarray(k, float), np.asanyarray([j, 2]), np.ascontiguousarray(m.T), np.copy(z), np.astype(m, np.int32)
np.zeros_like(k), np.ones_like(m, bool), np.empty_like(m).shape, np.full((2, 2), s), np.full_like(k, 2.5, shape=3)
np.linspace(0, s, 5), np.linspace(z, 2, 4, endpoint=False, retstep=True), np.linspace(w, q, 3, axis=-1)
np.linspace(j, 9, 4, dtype=int), np.linspace(s, 1, 1), np.logspace(0, s, 3)
np.float32(s), np.float64(z), np.int32(v[0] * 9), np.float32([s, 1]), z.astype(int), np.bool_(s), np.dtype(np.uint8)
np.linalg.norm(t), np.linalg.norm(k, axis=1, keepdims=True), [np.linalg.norm(v, o) for o in (0, 1, 3, -np.inf)]
[np.linalg.norm(t, o, (2, 1)) for o in ("fro", 1, -1, np.inf)], [np.linalg.matrix_power(q, p) for p in (-2, 0, 1, 5)]
np.linalg.solve(q, w), np.linalg.inv(q), np.linalg.det(k[:, :3] ** 2), np.linalg.slogdet(q), np.linalg.cholesky(m @ m.T)
np.linalg.eigh(q), np.linalg.eigvalsh(q), np.linalg.svd(m), np.linalg.svdvals(m), np.linalg.qr(m), np.linalg.cond(q)
np.linalg.lstsq(m.T, m[0]), np.linalg.pinv(m), np.linalg.matrix_rank(k), np.linalg.matrix_rank(v)
float(z), int(v[0] * 9), bool(s), abs(-s), sum(v), divmod(s, 0.2), divmod(k, 5), s**2, 2**-s, z.item(), m.item(1, 2)
max(v), min(n[0]), max(n[1]), min(v[0], v[1], v[2]), max(s, 0.5), max(x * x for x in w), min([s, 2.0]), m.tolist()
round(s), round(z, 1), round(s / 5, 1), round(s - 0.5, 1), round(s * 3.5666666666666664, 2), round(int(s * 9), 1)
(s > 0) + (s > 0), -(s > 0), (s > 0) & (s < 0), int(s * 4) ** -1, int(s * 4) / 2, k < int(s * 400), k + int(s * 4)
math.sin(z) * w, math.log(s, 2), math.atan2(s, j), math.hypot(s, 1, z), math.erf(s), math.floor(z), math.ceil(s)
math.trunc(-s), math.isnan(s), math.isclose(s, 0.75), math.prod(w), math.modf(z), math.pow(j, 2), math.sqrt(4)
type(s) is float, isinstance(z, np.float32), isinstance(m, np.ndarray), np.isscalar(s), m.dtype == float, len(m)
m.dtype.type is np.float64, np.ndim(s), np.result_type(w, s), np.finfo(np.float32).eps, np.issubdtype(k.dtype, np.int8)
w * s, w * np.float64(2), k * s, k * z, k + j, z * s, b + 1, b * s, k // 0, k.astype(np.uint64) > i, 1 / k
m[1], m[-1, 2], m[::-2, 1:], t[..., None, 0], m[i], t[:, i, i], t[i % 2, :, i], m[j], m[j, j], t[j, :, j], m[[0, j]]
m[i[:, None], i], m[np.array([True, False, True])], v[()], z[...], np.arange(5.0)[i], m[True], v[[]], m[1, 2, ...]
m[b].sum(), m[m > 0].mean(), m[b].max(), (m[b] * k[b] + 1).std(), t[w[:2] > -9].sum(0), np.log(v[v > 0]).min()
np.r_[s, w, 1:3], np.r_[w, s], np.c_[w, m], np.sqrt([s, z]), np.add.reduce([v, v]), np.mgrid[:3, :4][1] + m
hasattr(s, "shape"), hasattr(z, "__len__"), getattr(s, "ndim", 7), isinstance(np.sin, np.ufunc), m == None, b**2
np.reshape(s, ()), np.squeeze(z), np.real(s), np.real(z), np.flip(z), s.conjugate(), np.squeeze(v[:1])
(h := np.r_[v, 0].astype(np.float16)) - np.nextafter(h, h[:, None]) > 0, np.spacing(h) * 1000
np.histogram(long), np.histogram(k, 4, (-3, 5)), np.histogram(n, up), np.histogram(t, 3, (-s, s), True, t * t)
np.bincount(i % 3, minlength=4), np.bincount([0, 2, 2], w), np.unravel_index(m.argmax(), m.shape), np.vander(w, 4)
np.nanquantile(n[:2], [0.3, 1], 1), np.nanpercentile(n[0], 30), np.quantile(k, [0, 1]), np.lexsort((v, up))
[np.quantile(v, [0.2, s], method=name) for name in ("lower", "higher", "nearest", "midpoint")]
t.reshape(-1, 6, order="F"), m.flatten("F"), math.dist(w, v[:3])
m.flat[i], m.T.flat[1:5], sum(q.flat), k.flat > 0
np.eye(3) * s, np.hanning(6) * v, q[np.triu_indices(3)], np.linalg.eigvalsh(np.eye(3)) + w, np.zeros(3, dtype=float)
"""

STATEMENTS = """
m[0] = s; m[:, 1] += w; m[-1, ::-2] = v[:2]; m[1, 2] *= 3
v[1:] = v[:-1]; v[::-1] += v; k[0] = 2.9; k[1] = m[0] * 3
m[i % 3, i] = v[:4]; v[i] += 1; t[:, [0, 2]] = 0; t[[0, 1], :, [1, 2]] = w
m[b] = 0; k[k > 2] = j; t[:, b] = s; q[w > 0] = w
m[b] += s; v[v < 0] = -v[v < 0]; k[b] //= 2; q[w > 0] *= w; t[t > 0] = np.sqrt(t[t > 0])
np.add.at(v, i, s); np.subtract.at(m, (i % 3, i), v[:4]); np.maximum.at(w, i, 0.5); np.multiply.at(k, i, 2)
np.minimum.at(v, slice(1, 3), 0); np.add.at(b, i, True)
np.add(m, 1, out=m); np.sqrt(k, out=m, where=k > 0); np.sum(t, 0, out=t[0]); np.dot(q, w, out=v[:3]); q @= q
np.clip(v, 0, 1, out=v); np.divmod(m, 2, out=(m, None)); np.multiply(w, 2.5, out=k[:, 0], casting="unsafe")
np.copyto(m, s, where=b); np.put(v, i[:3], w); np.putmask(m, b, i); np.put_along_axis(q, q.argsort(1)[:, :1], 0, 1)
np.fill_diagonal(m, s); np.fill_diagonal(q, w); v.fill(z); t.sort(1)
r = m.T[1:]; r += 1; c = m[j]; c[j] = 5; t[j][:, j] *= 2; np.split(v, 2)[1][0] = 9; np.flip(q)[0] = w
f = m.reshape(-1); f[::5] = 0; g = m.ravel(); m[0] = 1; v[:] = g[:6]; np.asarray(q)[0] = 0; np.moveaxis(t, 0, 2)[0] = 1
f = m.T.reshape(-1); f[:] = 0; g = v[::2].ravel(); g += 1; h = m[:, :2].reshape(6); m += 1; v += h
f = m[:, ::2].reshape(6); f[1] = 7; g = t[:, :2].reshape(2, 8); g[:, 5] = 3; h = m.flatten(); h[0] = 9
d = np.diag(q); e = np.broadcast_to(w, (2, 3)); q += 1; w *= 2; v[:3] = d + e[1]; c = m[np.array(1)]; c += 1
a = np.zeros((2, 3)); a[0] = w; a[1, j] = s; a.T[0] += 1; e = np.empty(6); e[:] = a.ravel(); v += e
a = m.copy(); c = m[i % 3]; e = m.astype(float); a += 1; c += 1; e += 1; x = v[0]; x += 1
np.transpose(axes=None, a=m)[0] = 3; q.conj()[0] = 1; g = np.mgrid[:6] * 1.0; g += v; v *= g
m.T.ravel("F")[1] = 9; m.ravel("F")[2] = 9; v.reshape(2, 3, order="F")[1] = 7; np.einsum("ii->i", q)[:] = w
q.flat[::4] += 1; m.T.flat[i] = w; k.flat = i
a = m.T + 1; f = a.reshape(-1); v += f[:6]; a += 1; m[...] = a.T
"""

CORNERS = """
return int(k[0, 0]), k.tolist(), k.astype(np.uint64).item(2, 3), m.item(j), m.item(j, j), z.view()
return np.clip(k, -int(s * 400), int(s * 400)), np.full_like(k, s * 400), np.mean(abs(k) * 20, dtype=np.int8)
return m.sum(0, None, None, True), np.sum(m, keepdims=np._NoValue), np.median(v, overwrite_input=False)
return m.astype("f4", order="C", casting="same_kind"), np.zeros_like(m, order="C"), np.max(m, where=True)
return np.gradient(n[0], np.arange(3.0)), np.gradient(v[:4], k[0] * 25), np.unwrap(k * 40)
return np.pad(b, 1, "mean"), np.insert(v, np.arange(6) > 2, 0), np.roll(m, i[:2], (0, 1))
return np.concatenate((s, w), None), np.select(np.array([b, ~b]), np.array([m, k])), (i % 2).choose(m, k)
return np.average(t, (1, 2), m), np.average(m, np.int64(0), w), np.logical_or.reduce(b, initial=True), m == "auto"
return np.linalg.norm(w, np.float64(3)), np.linalg.matrix_power(b[:, :3], 3)
return np.logspace(0, z, 3, base=s), np.linspace(0, s, 1, retstep=True), np.array_equal(n, n, equal_nan=True)
e = np.einsum("ij->ji", b); b[0] = True; np.put(v, [0, 9], s, mode="clip"); return e, math.isclose(1, 2, rel_tol=s)
e = np.diagonal(t.T).reshape(-1); f = np.flip(m, 1).reshape(-1, order="F"); m += 1; return e, f
np.round(k)[0] = 1; k.round(2)[1] = 2; np.around(k, -1)[2] = 3; np.round(m)[0] = 4; return np.round(i[0, ...])
e = k[b]; f = e.round(); f += 1; return e.sum(), np.count_nonzero(b) * z, np.count_nonzero(w, 0) * z
"""
if RELEASE >= (2, 2):
    EXPRESSIONS += "np.matvec(t, m[0]), np.vecmat(w, t)\n"
if RELEASE >= (2, 3):
    CORNERS += "return np.linalg.norm(v[:0], np.inf)\n"
if RELEASE >= (2, 4):
    CORNERS += "return np.pad(m, {1: (1, 2)})\n"
if RELEASE < (2, 5):
    CORNERS += "return np.cross(q[:, :2], w), np.cross(v[:2], v[2:4]), np.cross(n[:, :2], w)\n"

MASKS = """
e = v[v > 0]; np.nan_to_num(e, copy=False); m[b] = np.sort(m[b]); v[j:] = v[j:][::-1]; t[0][b] = np.arange(b.sum())
m[w > 0, 1] *= -1; m[:, b[0]] += w[:, None]; t[0, :, b[1]] = t[1, :, b[1]]; q[w > 0] /= w[w > 0, None]
e = m[w > 0]; e[:, 0] = s; f = e[:, 1:]; f *= 2; m[w > 0] = e / np.linalg.norm(e, axis=1, keepdims=True)
e = np.where(v > 0)[0]; v[e - 1] += up[e]; f, g = b.nonzero(); m[f, g] = f; return e.size, g.mean(), m[f, 0].sum()
return np.median(m[b]), np.median(n[n != 0]), np.nanmean(n[n != 0]), np.count_nonzero(k[b]), m[b] @ k[b], m[b].ndim
return (2 ** (k[k > 2] - 2)).sum(), (m[w > 0] @ m.T).max(), np.interp(v[v > 0], up, up).sum(), t[:, b].sum(-1)
"""


@pytest.mark.parametrize("source", EXPRESSIONS.strip().splitlines())
def test_expression(source, backend):
    check(*function_of(f"return {source}"), backend=backend)


@pytest.mark.parametrize("source", STATEMENTS.strip().splitlines())
def test_writes(source, backend):
    check(*function_of(source), backend=backend)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float32", "float64"])
def test_every_elementwise_ufunc(dtype, backend):
    floats = [0.0, -0.0, 0.5, -1.5, 2.0, 37.0, np.inf, -np.inf, np.nan]
    x = np.array(floats if "float" in dtype else [0, 1, 2, 6, -9, 15]).astype(dtype)
    exponents = np.array([[0], [3], [70]], np.int32)

    def operands(ufunc, x):
        second = exponents if ufunc is np.ldexp else exponents.astype(x.dtype) if ufunc is np.power else x[:, None]
        return (x, second)[: ufunc.nin]

    def is_defined(ufunc):
        try:
            ufunc.resolve_dtypes((*(operand.dtype for operand in operands(ufunc, x)), *[None] * ufunc.nout))
        except TypeError:
            return False
        return ufunc.signature is None and (ufunc is not np.reciprocal or "float" in dtype)

    ufuncs = {ufunc.__name__: ufunc for ufunc in UFUNCS if is_defined(ufunc)}
    check(lambda x: {name: ufunc(*operands(ufunc, x)) for name, ufunc in ufuncs.items()}, x, backend=backend)


@pytest.mark.parametrize("source", CORNERS.strip().splitlines())
def test_corner(source):
    check(*function_of(source), backend="interpreter")


@pytest.mark.parametrize("source", MASKS.strip().splitlines())
def test_traced_masks(source, backend):
    check(*function_of(source), backend=backend)


def test_what_a_mask_leaves_out_does_not_reach_a_gradient():
    x = np.array([0.5, 3.0, 5.0])
    assert graphc.grad(lambda w, x: (w * np.log(x[x > 1] - 1)).sum())(np.float64(2), x) == pytest.approx(np.log(8))


def test_a_captured_mask_gives_an_ordinary_array():
    mask, labels = np.array([True, False, True]), np.array([0, 2, 2])

    def case(m):
        rows = m[mask, 1:]
        rows[:, 0] += len(np.flatnonzero(mask))
        return rows, np.zeros(m[mask].size), np.bincount(labels, m[:, 0]), np.histogram(labels, "auto")

    check(case, VALUES["m"], backend="interpreter")


def test_every_function_has_a_case():
    functions = [f for f in IMPLEMENTATIONS if not isinstance(getattr(f, "__self__", f), np.ufunc)]
    functions = [f for f in functions if name_of(f).startswith("np.")]
    assert [name for name in map(name_of, functions) if not re.search(rf"{name}\b", EXPRESSIONS + STATEMENTS)] == []
