"""Fourier transforms. The last axis holds a real part, and maybe an imaginary one."""

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import FLOAT64, Node
from graphc.ir.sizes import larger
from graphc.ops import fourier
from graphc.ops.statistics import widened

from ..registry import converter
from ..values import folded, number


def _transformed(x: Node, axis: int, length: int, inverse: bool, onesided: bool) -> Node:
    length, parts = int(length), int(x.shape[-1])  # each length has its own passes, so it is fixed
    if length < 1 or parts not in (1, 2) or axis == x.ndim - 1:
        raise ShapeError(f"cannot take a transform of length {length} along axis {axis} of {x.type}")
    pairs = fourier.resized(widened(x), 2, -1)
    if inverse and onesided:
        result = ops.expand_dims(fourier.irfft(pairs, length, axis, 1 / length), -1)
    elif onesided and parts == 1:
        result = fourier.rfft(fourier.resized(ops.squeeze(widened(x), -1), length, axis), axis)
    else:
        signal = fourier.resized(pairs, length, axis)
        result = ops.fft(signal, axis=axis, inverse=inverse, scale=1 / length if inverse else 1.0)
        result = fourier.resized(result, length // 2 + 1, axis) if onesided else result
    return ops.astype(result, x.dtype)


@converter("DFT")
def _dft(x: Node, dft_length: Node | None = None, axis: Node | int = -2, *, inverse: int, onesided: int) -> Node:
    along = ops.axis_in(number(axis), x.ndim)
    default = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    length = default if dft_length is None else number(dft_length)
    # The standard's own cases allow an error of 1e-7 beside values of 100, which float32 arithmetic cannot keep to.
    return ops.astype(_transformed(ops.astype(x, FLOAT64), along, length, bool(inverse), bool(onesided)), x.dtype)


@converter("STFT")
def _stft(x: Node, step: Node, window: Node | None = None, frame_length: Node | None = None, *, onesided: int) -> Node:
    x = ops.expand_dims(x, 2) if x.ndim == 2 else x
    length = number(frame_length) if frame_length is not None else x.shape[1] if window is None else window.size
    hop = number(step)
    starts = ops.iota(size=larger((x.shape[1] - length) // hop + 1, 0)) * hop
    frames = ops.gather(x, folded(ops.expand_dims(starts, 1) + ops.iota(size=length)), axis=1)
    windowed = frames if window is None else frames * ops.expand_dims(window, 1)
    return _transformed(windowed, 2, length, False, bool(onesided))
