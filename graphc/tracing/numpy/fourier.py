"""Fourier transforms."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import DTypeError
from graphc.ir import FLOAT64, Dim, Node, complex_dtype, is_complex, real_dtype
from graphc.ops import fourier

from .joining import roll
from .nodes import Axes, Operand
from .registry import Aliasing, implements, unsupported
from .shapes import as_shape
from .ufuncs import apply_ufunc


def _length(n: Dim) -> int:
    """An open size is fixed here, since each length has its own passes."""
    if (length := operator.index(n)) < 1:
        raise ValueError(f"Invalid number of FFT data points ({length}) specified.")
    return length


def _scale(length: int, norm: str | None, inverse: bool) -> float:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    return 1 / math.sqrt(length) if norm == "ortho" else 1 / length if inverse != (norm == "forward") else 1.0


def _pairs(x: Node) -> Node:
    return ops.as_pairs(ops.astype(x, complex_dtype(x.dtype)))


def _complex(a: Node, n: Dim | None, axis: int, norm: str | None, inverse: bool) -> Node:
    axis = ops.axis_in(axis, a.ndim)
    length = _length(a.shape[axis] if n is None else n)
    signal = fourier.resized(_pairs(a), length, axis)
    return ops.from_pairs(ops.fft(signal, axis=axis, inverse=inverse, scale=_scale(length, norm, inverse)))


def _from_reals(a: Node, n: Dim | None, axis: int, norm: str | None, inverse: bool) -> Node:
    if is_complex(a.dtype):
        raise DTypeError(f"this transform takes reals, not {a.dtype.name}; take .real, or use np.fft.fft")
    axis = ops.axis_in(axis, a.ndim)
    length = _length(a.shape[axis] if n is None else n)
    signal = fourier.resized(ops.astype(a, real_dtype(complex_dtype(a.dtype))), length, axis)
    return ops.from_pairs(fourier.rfft(signal, axis, _scale(length, norm, inverse)))


def _to_reals(a: Node, n: Dim | None, axis: int, norm: str | None, inverse: bool) -> Node:
    axis = ops.axis_in(axis, a.ndim)
    length = _length(2 * (a.shape[axis] - 1) if n is None else n)
    result = fourier.irfft(_pairs(a), length, axis, _scale(length, norm, inverse))
    return ops.astype(result, a.dtype) if a.dtype == np.float16 else result


@implements(np.fft.fft, keeps_order=True, settles=True)
def fft(a: Node, n: Dim | None = None, axis: int = -1, norm: str | None = None) -> Node:
    return _complex(a, n, axis, norm, inverse=False)


@implements(np.fft.ifft, keeps_order=True, settles=True)
def ifft(a: Node, n: Dim | None = None, axis: int = -1, norm: str | None = None) -> Node:
    return _complex(a, n, axis, norm, inverse=True)


@implements(np.fft.rfft, keeps_order=True, settles=True)
def rfft(a: Node, n: Dim | None = None, axis: int = -1, norm: str | None = None) -> Node:
    return _from_reals(a, n, axis, norm, inverse=False)


@implements(np.fft.irfft, keeps_order=True, settles=True)
def irfft(a: Node, n: Dim | None = None, axis: int = -1, norm: str | None = None) -> Node:
    return _to_reals(a, n, axis, norm, inverse=True)


@implements(np.fft.hfft, keeps_order=True, settles=True)
def hfft(a: Node, n: Dim | None = None, axis: int = -1, norm: str | None = None) -> Node:
    return _to_reals(ops.conjugate(a), n, axis, norm, inverse=False)


@implements(np.fft.ihfft, keeps_order=True, settles=True)
def ihfft(a: Node, n: Dim | None = None, axis: int = -1, norm: str | None = None) -> Node:
    return ops.conjugate(_from_reals(a, n, axis, norm, inverse=True))


def _lengths_and_axes(a: Node, s: Sequence[int] | None, axes: Axes) -> list[tuple[Any, int]]:
    """A length of -1 is that of the axis. Without `s`, each is None, and left to the transform."""
    chosen = as_shape(range(-a.ndim if s is None else -len(s), 0) if axes is None else axes)
    if s is not None and len(s) != len(chosen):
        raise ValueError("Shape and axes have different lengths.")
    if not chosen:
        raise unsupported("a transform over no axes", "leave it out")
    axes = [ops.axis_in(axis, a.ndim) for axis in chosen]
    if s is None:
        return [(None, axis) for axis in axes]
    return [(a.shape[axis] if n == -1 else n, axis) for n, axis in zip(s, axes)]


def _over_axes(last: Callable[..., Node], others: Callable[..., Node], default: Axes) -> Callable[..., Node]:
    """`last` runs along the last of the axes. It comes first, unless it gives reals."""

    def transform(a: Node, s: Sequence[int] | None = None, axes: Axes = default, norm: str | None = None) -> Node:
        *steps, final = [(others, n, axis) for n, axis in _lengths_and_axes(a, s, axes)]
        steps.append((last, *final[1:]))
        for function, n, axis in steps if last is irfft else steps[::-1]:
            a = function(a, n, axis, norm)
        return a

    return transform


for _last, _others in ((fft, fft), (ifft, ifft), (rfft, fft), (irfft, ifft)):
    for _suffix, _default in (("n", None), ("2", (-2, -1))):
        implements(getattr(np.fft, _last.__name__ + _suffix), keeps_order=True, settles=True)(
            _over_axes(_last, _others, _default)
        )


def _shifted(x: Node, axes: Axes, direction: int) -> Node:
    chosen = [ops.axis_in(axis, x.ndim) for axis in as_shape(range(x.ndim) if axes is None else axes)]
    for axis in chosen:
        x = roll(x, direction * (operator.index(x.shape[axis]) // 2), axis)
    return x


@implements(np.fft.fftshift, aliasing=Aliasing.NEW_ARRAY, keeps_order=True)
def fftshift(x: Node, axes: Axes = None) -> Node:
    return _shifted(x, axes, 1)


@implements(np.fft.ifftshift, aliasing=Aliasing.NEW_ARRAY, keeps_order=True)
def ifftshift(x: Node, axes: Axes = None) -> Node:
    return _shifted(x, axes, -1)


def _frequencies(cycles: np.ndarray[Any, Any], n: int, d: Operand) -> Node:
    step = apply_ufunc(np.divide, 1.0, apply_ufunc(np.multiply, n, d))
    return apply_ufunc(np.multiply, ops.const(cycles, FLOAT64), step)


@implements(np.fft.fftfreq, keeps_order=True, prefers_values=True)
def fftfreq(n: int, d: Operand = 1.0) -> Node:
    return _frequencies(np.rint(np.fft.fftfreq(n) * n), n, d)


@implements(np.fft.rfftfreq, keeps_order=True, prefers_values=True)
def rfftfreq(n: int, d: Operand = 1.0) -> Node:
    return _frequencies(np.rint(np.fft.rfftfreq(n) * n), n, d)
