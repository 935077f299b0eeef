"""Fourier transforms, as products with a matrix. The last axis holds a real part, and maybe an imaginary one."""

import numpy as np

from graphc import ops
from graphc.ir import Node
from graphc.ir.sizes import larger
from graphc.ops.statistics import widened

from ..registry import converter
from ..values import folded, number


def _transformed(x: Node, length: int, inverse: bool, onesided: bool) -> Node:
    """Along the last axis but one. Cutting the matrix short stands for padding the signal with zeros."""
    length = int(length)  # the matrix is a constant, so its sizes are fixed
    bins = length // 2 + 1
    x = ops.slice_axis(x, -2, 0, bins if inverse and onesided else length)
    batch, (given, parts) = x.shape[:-2], map(int, x.shape[-2:])
    turns = np.outer(np.arange(given), np.arange(bins if onesided and not inverse else length)) % length / length
    factors = np.exp(2j * np.pi * turns) / length if inverse else np.exp(-2j * np.pi * turns)
    if inverse and onesided:  # each bin also stands for its mirror image, unless it is its own
        factors[1 : (length + 1) // 2] *= 2
    by_part = np.stack([factors, 1j * factors][:parts], axis=1)
    matrix = np.stack([by_part.real] if inverse and onesided else [by_part.real, by_part.imag], axis=-1)
    flat = ops.const(matrix.reshape(given * parts, -1), widened(x).dtype)
    product = ops.matmul_any_rank(ops.reshape_to(widened(x), (*batch, given * parts)), flat)
    return ops.astype(ops.reshape_to(product, (*batch, *matrix.shape[2:])), x.dtype)


@converter("DFT")
def _dft(x: Node, dft_length: Node | None = None, axis: Node | int = -2, *, inverse: int, onesided: int) -> Node:
    along = ops.axis_in(number(axis), x.ndim)
    default = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    length = default if dft_length is None else number(dft_length)
    return ops.move_axis(_transformed(ops.move_axis(x, along, -2), length, bool(inverse), bool(onesided)), -2, along)


@converter("STFT")
def _stft(x: Node, step: Node, window: Node | None = None, frame_length: Node | None = None, *, onesided: int) -> Node:
    x = ops.expand_dims(x, 2) if x.ndim == 2 else x
    length = number(frame_length) if frame_length is not None else x.shape[1] if window is None else window.size
    hop = number(step)
    starts = ops.iota(size=larger((x.shape[1] - length) // hop + 1, 0)) * hop
    frames = ops.gather(x, folded(ops.expand_dims(starts, 1) + ops.iota(size=length)), axis=1)
    return _transformed(
        frames if window is None else frames * ops.expand_dims(window, 1), length, False, bool(onesided)
    )
