"""Winograd's convolution on bytes, which is exact: both transforms fit 16 bits, and the sums may wrap.

With a tile of 4 the results come out 576 times too large, modulo 2**32. That is 9 * 64, and 9 has an inverse there, so
a result is recovered if it fits 26 bits. The weights tell whether every result does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphc import ops
from graphc.ir import INT32, Array, Node
from graphc.ir.sizes import hint, is_open
from graphc.target import Target
from graphc.target.dots import Dot

from ..memory.regions import Padding
from . import products
from .formulas import Apply, Formula, Number, Place
from .narrow import dot_for
from .winograd import Scheme, convolve, winograd_padding

if TYPE_CHECKING:
    from .lowering import Lowering, Operand
    from .nest import LoopBody

_SCHEMES = Scheme(2, (1,), scale=2), Scheme(4, (1, 2), scale=24, last=4)
_INT16 = np.dtype(np.int16)


def _has_the_shape(node: Node) -> bool:
    x, weight = node.operands
    is_plain = node.attrs.strides == node.attrs.dilations == (1, 1) and node.attrs.groups == 1
    is_fixed = not is_open(*x.shape[1:2], *sum(node.attrs.padding, ()))
    return weight.shape[2:] == (3, 3) and is_plain and is_fixed and bool(node.size)


def integer_padding(node: Node) -> Padding:
    """Enough for any of the ways."""
    return winograd_padding(node, _SCHEMES[-1].tile) if _has_the_shape(node) else node.attrs.padding


def conv_integer(lowering: Lowering, node: Node, operands: Sequence[Operand], epilogue: products.Epilogue) -> None:
    weight, target = operands[1], lowering.target
    values = ops.value_of(weight) if isinstance(weight, Node) and _has_the_shape(node) else None
    direct, dot = dot_for(lowering, node, weight), target.dot_for(_INT16)
    if values is not None and direct and dot:
        plain = hint(node.size) * values[0].size * direct.slots / direct.terms + _streaming(values.size, target)
        for time, scheme in sorted((_time(node, scheme, dot, target), scheme) for scheme in _SCHEMES):
            if time < 0.9 * plain and _is_exact(values, scheme):
                convolve(lowering, node, operands, _unscaling(epilogue, scheme), scheme, dot)
                return
    products.conv(lowering, node, operands, epilogue)


def _streaming(nbytes: int, target: Target) -> float:
    return target.costs.streamed_byte * max(nbytes - target.caches.last, 0)


def _time(node: Node, scheme: Scheme, dot: Dot, target: Target) -> float:
    """In multiply-adds of floats."""
    batch, outputs, *size = node.shape
    inputs, points, costs = node.operands[0].shape[1], (scheme.tile + 2) ** 2, target.costs
    values = hint(batch * math.prod(-(-n // scheme.tile) for n in size)) * points
    transforms = values * (inputs / 2 + outputs) * costs.winograd_transform + costs.winograd_kernels
    sums = values * inputs * outputs * dot.slots / dot.terms + _streaming(points * inputs * outputs * 2, target)
    return 1.1 * sums + transforms


def _lost_bits(scheme: Scheme) -> int:
    return 2 * ((scheme.scale & -scheme.scale).bit_length() - 1)


def _is_exact(weight: Array, scheme: Scheme) -> bool:
    """Whether every image gives results that can be recovered."""
    sides = (np.abs(side(weight, 0).sum(axis=(1, 2, 3), dtype=np.int64)).max() for side in (np.minimum, np.maximum))
    return bool(255 * max(sides) < 2 ** (31 - _lost_bits(scheme)))


def _unscaling(epilogue: products.Epilogue, scheme: Scheme) -> products.Epilogue:
    bits = _lost_bits(scheme)
    inverse = np.uint32(pow(scheme.scale**2 >> bits, -1, 2**32)).view(INT32)

    def unscaled(place: Place, total: Formula) -> LoopBody:
        shifted = total if inverse == 1 else Apply(INT32, ops.mul, (total, Number(INT32, inverse)))
        return epilogue(place, Apply(INT32, ops.shift_right, (shifted, Number(INT32, bits))))

    return unscaled
