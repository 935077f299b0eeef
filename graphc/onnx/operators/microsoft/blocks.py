"""Weights of a few bits, with a scale for each block of them."""

from weakref import WeakKeyDictionary

import numpy as np

from graphc import ops
from graphc.errors import ShapeError, UnsupportedError
from graphc.ir import INT64, Array, Node
from graphc.ops.quantization import UINT8, spread

from ...values import folded, one_of
from .domain import microsoft, plus

_FP4 = (0.0, 1 / 192, 2 / 3, 1.0, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4 = (
    *(-1.0, -0.6961928010, -0.5250730515, -0.3949174881, -0.2844413817, -0.1847734302, -0.0910500363, 0.0),
    *(0.0795802996, 0.1609302014, 0.2461123019, 0.3379152417, 0.4407098293, 0.5626170039, 0.7229568362, 1.0),
)
_CODE_BOOKS = {"0": (*_FP4, *(-value for value in _FP4)), "1": _NF4}
"""What the 16 codes of each `quant_type` of bitsandbytes stand for."""

_unpacked_weights = WeakKeyDictionary[Node, dict[tuple[int, ...], Node]]()
"""So that the specialisations of a model share them."""


@microsoft("MatMulNBits")
def _matmul_n_bits(
    a: Node,
    b: Node,
    scales: Node,
    zeros: Node | None = None,
    groups: Node | None = None,
    bias: Node | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Node:
    """`accuracy_level` only allows a runtime to be less exact."""
    if groups is not None or weight_prepacked or bits not in (2, 4, 8) or not b.size:
        raise UnsupportedError("MatMulNBits is read with 2, 4 or 8 bits, without g_idx, and not prepacked or empty")
    blocks = -(-K // block_size)
    integers, scale = _fields(b, bits, N, K), ops.matrix_transpose(ops.reshape_to(scales, (N, blocks)))
    if zeros is None or zeros.dtype == UINT8:
        middle = np.full((blocks, N), 1 << bits - 1, UINT8)
        zero = ops.const(middle) if zeros is None else _fields(zeros, bits, N, blocks)
        weight = ops.dequantize(integers, scale, zero, axis=0, block=block_size)
    else:  # zero points that are floats
        zero = ops.matrix_transpose(ops.reshape_to(zeros, (N, blocks)))
        steps = ops.astype(integers, a.dtype) - spread(zero, integers, 0, block_size)
        weight = steps * spread(scale, integers, 0, block_size)
    return plus(ops.matmul_any_rank(a, weight), bias)


def _fields(packed: Node, bits: int, columns: int, rows: int) -> Node:
    """The matrix whose columns are packed one after another, low bits first, each padded to whole bytes or blocks."""
    value: Array | None = ops.value_of(packed)
    if value is None or value.dtype != UINT8:
        raise UnsupportedError("the weights and the zero points of MatMulNBits must be uint8 constants")
    known = _unpacked_weights.setdefault(packed, {})
    if (bits, columns, rows) not in known:
        fields = np.stack([value >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], -1).reshape(columns, -1)
        if fields.shape[1] < rows:
            raise ValueError(f"{packed.type} does not hold {rows} values of {bits} bits for each of {columns} columns")
        known[bits, columns, rows] = ops.constant(value=np.ascontiguousarray(fields[:, :rows].T))
    return known[bits, columns, rows]


def _unpacked(packed: Node, bits: int) -> Node:
    """Along the last axis, low bits first."""
    fields = ops.shift_right(ops.expand_dims(packed, -1), ops.const(range(0, 8, bits), UINT8)) & (1 << bits) - 1
    return ops.reshape_to(fields, (*packed.shape[:-1], packed.shape[-1] * (8 // bits)))


@microsoft("MatMulBnb4")
def _matmul_bnb4(
    a: Node,
    b: Node,
    absmax: Node,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Node:
    """The blocks run on across rows, and the high bits come first. `training_mode` changes no value."""
    pairs = ops.flip(_unpacked(ops.reshape_to(b, (b.size, 1)), 4), 1)
    codes = ops.slice_axis(ops.reshape_to(pairs, (pairs.size,)), 0, 0, N * K)
    values = ops.gather(ops.const(one_of("quant_type", str(quant_type), _CODE_BOOKS), a.dtype), codes, axis=0)
    weight = ops.reshape_to(values * spread(ops.reshape_to(absmax, (absmax.size,)), values, 0, block_size), (N, K))
    return ops.matmul_any_rank(a, folded(ops.matrix_transpose(weight) if transB else weight))


def _is_packed(data: Node, scales: Node, bits: int, axis: int, block: int) -> bool:
    """Whether a byte holds several values. UINT4 has been widened to uint8 too, so the scales have to tell."""

    def fits(per_byte: int) -> bool:
        shape = [*data.shape[:-1], data.shape[-1] * per_byte]
        shape[axis] = -(-shape[axis] // block)
        return tuple(shape) == scales.shape

    packed, plain = data.dtype == UINT8 and fits(8 // bits), bits == 4 and fits(1)
    if packed and plain:
        raise UnsupportedError(f"GatherBlockQuantized needs a block_size below twice the {data.shape[-1]} of a row")
    if not packed and not plain:
        raise ShapeError(f"{scales.type} does not have a scale for each {block} values of {bits} bits in {data.type}")
    return packed


@microsoft("GatherBlockQuantized")
def _gather_block_quantized(
    data: Node,
    indices: Node,
    scales: Node,
    zeros: Node | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Node:
    """Only what is gathered is decoded. An index out of range gives zeros."""
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"GatherBlockQuantized is read with 2, 4 or 8 bits, not {bits}")
    axis, blocked = (ops.axis_in(each, data.ndim) for each in (gather_axis, quantize_axis))
    is_packed, count = _is_packed(data, scales, bits, blocked, block_size), data.shape[axis]
    if is_packed and axis == data.ndim - 1:
        raise UnsupportedError("GatherBlockQuantized cannot have its packed axis as its gather_axis")
    indices = ops.astype(indices, INT64)
    is_inside = (indices >= -count) & (indices < count)
    rows = indices % count
    q = ops.gather(data, rows, axis=axis)
    q = _unpacked(q, bits) if is_packed else q

    def for_values(parameter: Node) -> Node:
        if axis == blocked:
            return ops.gather(parameter, rows // block_size, axis=axis)
        moved = blocked + (indices.ndim - 1 if blocked > axis else 0)
        return spread(ops.gather(parameter, rows, axis=axis), q, moved, block_size)

    if zeros is None:
        zero = ops.const(1 << bits - 1 if is_packed else 0, scales.dtype)
    else:
        zeros = ops.slice_axis(_unpacked(zeros, bits), -1, 0, scales.shape[-1]) if is_packed else zeros
        zero = ops.astype(for_values(zeros), scales.dtype)
    y = (ops.astype(q, scales.dtype) - zero) * for_values(scales)
    return ops.where(ops.reshape_to(is_inside, (*indices.shape, *[1] * (data.ndim - axis - 1))), y, 0)
