"""Convolution."""

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import FLOAT32, Node, is_complex, is_float, is_half

from .registry import implements
from .shapes import atleast_1d
from .ufuncs import matmul

_MAX_UNROLLED_TAPS = 32


@implements(np.convolve)
def convolve(a: Node, v: Node, mode: str = "full") -> Node:
    signal, taps = sorted([atleast_1d(a), atleast_1d(v)], key=lambda x: -x.size)
    return _slid(signal, ops.flip(taps, 0), mode)


@implements(np.correlate)
def correlate(a: Node, v: Node, mode: str = "valid") -> Node:
    return _slid(a, ops.conjugate(v), mode)


def _slid(a: Node, v: Node, mode: str) -> Node:
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size or mode not in ("valid", "same", "full"):
        raise ShapeError(f"cannot slide {v.type} along {a.type} in mode {mode!r}")
    if v.size > a.size:
        return ops.flip(_slid(v, a, mode), 0)
    a, v = ops.promote(a, v)
    if is_half(a.dtype):
        return ops.astype(_slid(ops.astype(a, FLOAT32), ops.astype(v, FLOAT32), mode), a.dtype)
    padding = {"valid": (0, 0), "same": (v.size // 2, (v.size - 1) // 2), "full": (v.size - 1, v.size - 1)}[mode]
    padded = ops.pad(a, padding=[padding])
    count = padded.size - v.size + 1
    if v.size <= _MAX_UNROLLED_TAPS:
        terms = [ops.slice_axis(padded, 0, k, k + count) * ops.slice_axis(v, 0, k, k + 1) for k in range(v.size)]
        return sum(terms[1:], terms[0])
    if is_complex(a.dtype):
        (p, q), (r, s) = ((ops.real(x), ops.imag(x)) for x in (a, v))
        return ops.make_complex(_slid(p, r, mode) - _slid(q, s, mode), _slid(p, s, mode) + _slid(q, r, mode))
    if is_float(a.dtype):
        signal, taps = (ops.reshape_to(x, (1, 1, x.size)) for x in (padded, v))
        return ops.reshape_to(ops.conv(signal, taps), (count,))
    return matmul(ops.gather(padded, ops.positions((count, 1), 0) + ops.iota(size=v.size), axis=0), v)
