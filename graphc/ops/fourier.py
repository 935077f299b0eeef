"""Fourier transforms. They take and give reals: a complex array has a last axis for its two parts.

None divides by the length. The result is multiplied by `scale`, and `inverse` only turns the other way.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from graphc.errors import DTypeError, ShapeError
from graphc.ir import FLOAT32, FLOAT64, Array, DType, Node, Op, Precision, TensorType
from graphc.ir.sizes import Dim, is_open, same, smaller

from .arithmetic import fma
from .complex import as_pairs, from_pairs
from .logic import where
from .slicing import concat, flip, pad, span_of, stack
from .sources import axis_in, const
from .views import along_axis, move_axis, reshape_to, squeeze, zeros_like

RADICES = 2, 3, 5, 7, 11, 13, 17, 19, 23
"""The primes that have a butterfly."""
_QUICK_RADICES = 2, 3, 5
_MAX_MULTIPLIED_PRIME = 160


def prime_factors(length: int, primes: Sequence[int] = RADICES) -> list[int] | None:
    """None if it has others than these."""
    factors = []
    for prime in primes:
        while length % prime == 0:
            factors.append(prime)
            length //= prime
    return factors if length == 1 else None


def roots_of_unity(turns: Array, order: int) -> Array:
    """exp(-2 pi i turns / order). Whole quarters are taken out first, so they are exact and the angle is small."""
    quarters = (8 * turns + order) // (2 * order)
    rest = np.exp((4 * turns - quarters * order) * (-0.5j * np.pi / order))
    return rest * np.array([1, -1j, -1, 1j])[quarters % 4]


def _fft_type(x: TensorType, *, axis: int, inverse: bool = False, scale: float = 1.0) -> TensorType:
    if x.dtype not in (FLOAT32, FLOAT64):
        raise DTypeError(f"fft takes float32 or float64, not {x.dtype.name}")
    if not same(x.shape[-1:], (2,)) or not 0 <= axis < x.ndim - 1:
        raise ShapeError(f"fft needs a last axis of 2, for the parts, and another to run along, not axis {axis} of {x}")
    if is_open(x.shape[axis]) or x.shape[axis] < 1:
        raise ShapeError(f"fft needs a fixed length of at least 1, not {x.shape[axis]}")
    return TensorType(x.dtype, x.shape)


def _fft_value(x: Array, *, axis: int, inverse: bool, scale: float) -> Array:
    z = from_pairs.evaluate(x.astype(FLOAT64))
    result = np.fft.ifft(z, axis=axis, norm="forward") if inverse else np.fft.fft(z, axis=axis)
    return (as_pairs.evaluate(result) * scale).astype(x.dtype)


def _stockham_type(x: TensorType, *, axis: int, inverse: bool = False, scale: float = 1.0) -> TensorType:
    type = _fft_type(x, axis=axis)
    if prime_factors(x.shape[axis]) is None:
        raise ShapeError(f"stockham needs a length with no prime factor above {RADICES[-1]}, not {x.shape[axis]}")
    return type


def _adjoint(dy: Node, node: Node) -> list[Node]:
    return [node.op(dy, axis=node.attrs.axis, inverse=not node.attrs.inverse, scale=node.attrs.scale)]


def _batched(op: Op, x: Node, axis: int, **attrs: object) -> Node:
    return op(x, axis=axis + 1, **attrs)


def _expanded(x: Node, *, axis: int, inverse: bool, scale: float) -> Node:
    if prime_factors(x.shape[axis]) is not None:
        return stockham(x, axis=axis, inverse=inverse, scale=scale)
    if (factors := prime_factors(x.shape[axis], range(2, _MAX_MULTIPLIED_PRIME))) is None:
        return _bluestein(x, axis, inverse, scale)
    return move_axis(_with_multiplied_pass(move_axis(x, axis, -2), factors[-1], inverse, scale), -2, axis)


stockham: Op = Op(
    "stockham", _stockham_type, _fft_value, vjp=_adjoint, vmap=lambda x, **attrs: _batched(stockham, x, **attrs)
)
"""An `fft` whose length is a product of `RADICES`, which a back end runs as one pass for each."""
fft: Op = Op(
    "fft",
    _fft_type,
    _fft_value,
    vjp=_adjoint,
    vmap=lambda x, **attrs: _batched(fft, x, **attrs),
    expand=_expanded,
    precision=Precision.FLOAT32,
)
"""The discrete Fourier transform along `axis`, of any fixed length."""


def _parts(x: Node) -> tuple[Node, Node]:
    return squeeze(span_of(x, -1, 0, 1), -1), squeeze(span_of(x, -1, 1, 1), -1)


def _table(values: Array, dtype: DType, axis: int, rank: int) -> tuple[Node, Node]:
    return along_axis(const(values.real, dtype), axis, rank), along_axis(const(values.imag, dtype), axis, rank)


def _times(x: Node, factors: Array, axis: int) -> Node:
    (a, b), (c, d) = _parts(x), _table(factors, x.dtype, axis, x.ndim - 1)
    return stack([fma(a, c, -(b * d)), fma(a, d, b * c)], -1)


def resized(x: Node, length: Dim, axis: int) -> Node:
    """Cut short, or padded with zeros."""
    axis = axis_in(axis, x.ndim)
    kept = smaller(x.shape[axis], length)
    x = x if same(kept, x.shape[axis]) else span_of(x, axis, 0, kept)
    return x if same(kept, length) else pad(x, padding=[(0, length - kept if a == axis else 0) for a in range(x.ndim)])


def _with_multiplied_pass(x: Node, prime: int, inverse: bool, scale: float) -> Node:
    """Along the last axis but one. The butterflies of a prime that has none are products with cosines and sines."""
    batch, count, half, turn = x.shape[:-2], x.shape[-2] // prime, prime // 2, -1 if inverse else 1
    rows = reshape_to(x, (*batch, prime, 2 * count))
    first, own, mirror = (
        span_of(rows, -2, 0, 1),
        span_of(rows, -2, 1, half),
        flip(span_of(rows, -2, half + 1, half), -2),
    )
    roots = roots_of_unity(np.outer(np.arange(half + 1), np.arange(1, half + 1)) * turn, prime)
    even, odd = const(roots.real, x.dtype) @ (own + mirror) + first, const(roots.imag, x.dtype) @ (own - mirror)
    (a, b), (c, d) = (_parts(reshape_to(part, (*batch, half + 1, count, 2))) for part in (even, odd))
    re, im = _with_mirror_image(a - d, a + d, -2), _with_mirror_image(b + c, b - c, -2)
    twiddles = roots_of_unity(np.outer(np.arange(prime), np.arange(count)) * turn, prime * count)
    p, q = const(twiddles.real, x.dtype), const(twiddles.imag, x.dtype)
    turned = stack([fma(re, p, -(im * q)), fma(re, q, im * p)], -1)
    return reshape_to(_expanded(move_axis(turned, -3, -2), axis=len(batch), inverse=inverse, scale=scale), x.shape)


def _bluestein(x: Node, axis: int, inverse: bool, scale: float) -> Node:
    """A transform is a convolution with a chirp, which takes two transforms of any longer length."""
    length = x.shape[axis]
    longer = next(n for n in itertools.count(-(-(2 * length - 1) // 32) * 32, 32) if prime_factors(n, _QUICK_RADICES))
    chirp = roots_of_unity(np.arange(length) ** 2 % (2 * length) * (-1 if inverse else 1), 2 * length)
    taps = np.concatenate([chirp, np.zeros(longer - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = stockham(resized(_times(x, chirp, axis), longer, axis), axis=axis)
    convolved = stockham(_times(spectrum, np.fft.fft(taps, norm="forward"), axis), axis=axis, inverse=True)
    return _times(resized(convolved, length, axis), chirp * scale, axis)


def rfft(x: Node, axis: int, scale: float = 1.0) -> Node:
    """The first half of the transform of reals, which have no axis for parts."""
    length, half = x.shape[axis], x.shape[axis] // 2
    if length % 2:
        return span_of(fft(stack([x, zeros_like(x)], -1), axis=axis, scale=scale), axis, 0, half + 1)
    # The even samples are taken for real parts, and the odd ones for imaginary parts.
    packed = move_axis(reshape_to(x, (*x.shape[:axis], half, 2, *x.shape[axis + 1 :])), axis + 1, -1)
    z = fft(packed, axis=axis, scale=scale / 2)
    own = concat(z, span_of(z, axis, 0, 1), axis=axis)
    return _untangled(own, flip(own, axis), roots_of_unity(np.arange(half + 1), length) * -1j, axis)


def irfft(x: Node, length: int, axis: int, scale: float = 1.0) -> Node:
    """The `length` reals whose transform begins with `x`."""
    half = length // 2
    re, im = _parts(resized(x, half + 1, axis))
    has_mirror = along_axis(const(2 * np.arange(half + 1) % length != 0), axis, re.ndim)
    im = where(has_mirror, im, 0)
    if length % 2:
        whole = stack([_with_mirror_image(re, re, axis), _with_mirror_image(im, -im, axis)], -1)
        return _parts(fft(whole, axis=axis, inverse=True, scale=scale))[0]
    x = stack([re, im], -1)
    own, mirror = span_of(x, axis, 0, half), flip(span_of(x, axis, 1, half), axis)
    packed = _untangled(own, mirror, roots_of_unity(-np.arange(half), length) * 1j, axis)
    samples = move_axis(fft(packed, axis=axis, inverse=True, scale=scale), -1, axis + 1)
    return reshape_to(samples, (*re.shape[:axis], length, *re.shape[axis + 1 :]))


def _with_mirror_image(x: Node, image: Node, axis: int) -> Node:
    return concat(x, flip(span_of(image, axis, 1, x.shape[axis] - 1), axis), axis=axis)


def _untangled(own: Node, mirror: Node, factors: Array, axis: int) -> Node:
    """(z + m) + factors * (z - m), where m is the conjugate of `mirror`."""
    (a, b), (c, d), (p, q) = _parts(own), _parts(mirror), _table(factors, own.dtype, axis, own.ndim - 1)
    return stack([fma(a - c, p, fma(b + d, -q, a + c)), fma(a - c, q, fma(b + d, p, b - d))], -1)
