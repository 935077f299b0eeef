"""Rewrites the primitives that ONNX lacks in terms of those that it has."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ops
from graphc.ir import BOOL, INT32, INT64, Graph, Node, Op, Shape, TensorType, TupleType, is_float, is_half, value_range
from graphc.ir.signature import bound_by
from graphc.ir.sizes import Dim, is_open, same, symbols_of
from graphc.ops.casts import on_wide_operands
from graphc.ops.slicing import Padding, span_of
from graphc.ops.statistics import widened
from graphc.ops.windows import image_padding, output_size, reach, taps

from ..closures import parameters_like

_ONLY_FOR_WIDE_INTEGERS = {
    *(ops.sum, ops.prod, ops.max, ops.min, ops.cumsum, ops.argsort, ops.argmax, ops.argmin),
    *(ops.matmul, ops.pow, ops.where, ops.maximum, ops.minimum),
}
_TOTALS = ops.sum, ops.prod, ops.mean, ops.cumsum, ops.cumprod, ops.sum_pool, ops.avg_pool
"""ONNX does not say in which precision these accumulate."""


def lowered(graph: Graph) -> list[Node]:
    """The outputs of the graph, once each node has been lowered by one step."""
    built: dict[Node, Any] = {node: node for node in graph.inputs}
    bound = {
        name for node in graph.nodes for name in bound_by(node)
    }  # what has such a size needs the node that binds it
    for original in graph.nodes:
        operands = [built[operand] for operand in original.operands]
        with original.site():
            if original.op is ops.item and isinstance(operands[0], list):
                built[original] = operands[0][original.attrs.index]
            elif original.op is ops.scan and not original.attrs.length:  # ONNX Runtime cannot scan nothing
                carries = original.attrs.carries
                built[original] = [*operands[:carries], *map(_empty_like, ops.unpack(original)[carries:])]
            elif original.op is ops.fused:
                results = original.attrs.body.inline(operands)
                built[original] = results if isinstance(original.type, TupleType) else results[0]
            elif _is_empty(original) and symbols_of(*original.shape).isdisjoint(bound):
                built[original] = _empty_like(original.with_operands(operands))
            else:
                built[original] = _lowered_node(original.with_operands(operands))
    return [built[output] for output in graph.outputs]


def _is_empty(node: Node) -> bool:
    """Runtimes stumble over ops on empty tensors."""
    return bool(node.operands) and not isinstance(node.type, TupleType) and not node.size


def _empty_like(node: Node) -> Node:
    if not node.tensor_type.is_open:
        return ops.const(np.empty(node.shape, node.dtype))
    is_plain = node.op is ops.broadcast and node.operands[0].op is ops.constant
    return node if is_plain else ops.zeros_like(node)


def _lowered_node(node: Node) -> Node:
    if (node.op in _TOTALS or (node.op is ops.scatter and node.attrs.mode != "set")) and is_half(node.dtype):
        return ops.astype(on_wide_operands(node), node.dtype)  # ONNX Runtime also lacks a half scatter of max or min
    if node.op in _LOWERINGS and (result := _LOWERINGS[node.op](*node.operands, **node.attrs)) is not None:
        return result
    if node.op in _BOOLEAN and node.operands[0].dtype == BOOL:
        return _BOOLEAN[node.op](*node.operands)
    if node.op in _ONLY_FOR_WIDE_INTEGERS and _is_narrow(node):
        wide = INT64 if node.operands[-1].dtype.itemsize >= 4 else INT32
        operands = [x if node.op is ops.where and i == 0 else ops.astype(x, wide) for i, x in enumerate(node.operands)]
        return ops.astype(node.with_operands(operands), node.dtype)
    return node


def _is_narrow(node: Node) -> bool:
    """Whether its dtype is one that ONNX, or ONNX Runtime, has few ops for. int64 holds every value of these."""
    dtype = node.operands[-1].dtype
    return not is_float(dtype) and (dtype.itemsize < 4 or dtype == np.uint32)


_BOOLEAN: dict[Op, Callable[..., Node]] = {
    **dict.fromkeys([ops.add, ops.maximum], ops.bit_or),
    **dict.fromkeys([ops.mul, ops.minimum], ops.bit_and),
    ops.less: lambda a, b: ~a & b,
    ops.less_equal: lambda a, b: ~a | b,
}


def _is_negative(x: Node) -> Node:
    """-0 is."""
    return (x < 0) | (1 / x < 0)


def _copysign(x: Node, sign: Node) -> Node:
    return ops.abs(x) * ops.where(_is_negative(sign), ops.const(-1, x.dtype), 1)


def _log1p(x: Node) -> Node:
    """Dividing by what was really added to 1 cancels the rounding of that sum."""
    added = (x + 1) - 1
    return ops.where(ops.equal(added, 0) | ops.equal(x, math.inf), x, ops.log(x + 1) * (x / added))


def _arctan2(y: Node, x: Node) -> Node:
    slope = ops.where(ops.equal(ops.abs(y), ops.abs(x)), ops.sign(ops.abs(y)), ops.abs(y / x))
    return ops.copysign(ops.where(_is_negative(x), math.pi - ops.arctan(slope), ops.arctan(slope)), y)


def _hypot(a: Node, b: Node) -> Node:
    large, small = ops.maximum(ops.abs(a), ops.abs(b)), ops.minimum(ops.abs(a), ops.abs(b))
    ratio = ops.where(ops.equal(large, small), 1, small / large)
    return large * ops.sqrt(1 + ratio * ratio)


def _opposes(remainder: Node, divisor: Node) -> Node:
    return ops.not_equal(remainder, 0) & ((remainder < 0) ^ (divisor < 0))


def _float_mod(a: Node, b: Node) -> Node | None:
    if not is_float(a.dtype):
        return None
    rest = ops.fmod(a, b)
    return ops.where(_opposes(rest, b), rest + b, rest)


def _float_floor_div(a: Node, b: Node) -> Node | None:
    if not is_float(a.dtype):
        return None
    rest = ops.fmod(a, b)
    floor = ops.rint((a - rest) / b) - ops.astype(_opposes(rest, b), a.dtype)
    return ops.where(ops.equal(b, 0), a / b, ops.copysign(floor, a / b))  # a zero has the sign of the quotient


def _unsigned(x: Node) -> Node:
    return ops.astype(x, np.uint64 if x.dtype.itemsize == 8 else np.uint32)


def _shift(op: Op, x: Node, amount: Node) -> Node | None:
    """ONNX shifts unsigned integers, and by less than their width."""
    if x.dtype == _unsigned(x).dtype:
        return None
    if op is ops.shift_left or x.dtype.kind == "u":
        return ops.astype(op(_unsigned(x), _unsigned(amount)), x.dtype)
    fill = -ops.astype(x < 0, x.dtype)
    return ops.astype(_unsigned(x ^ fill) >> _unsigned(amount), x.dtype) ^ fill


def _running(combine: Op, x: Node, *, axis: int) -> Node:
    """Each round combines every element with the one twice as far behind it."""
    if is_open(x.shape[axis]):
        so_far, gap = parameters = parameters_like([x.tensor_type, TensorType(INT64, ())])
        behind = ops.gather(so_far, ops.maximum(ops.iota(size=x.shape[axis]) - gap, 0), axis=axis)
        further = ops.where(ops.positions(x.shape, axis) < gap, so_far, combine(so_far, behind))
        condition, body = Graph(parameters, [gap < x.shape[axis]]), Graph(parameters, [further, gap * 2])
        return ops.unpack(ops.while_loop(x, ops.const(1, INT64), condition=condition, body=body))[0]
    for distance in (2**step for step in range(max(x.shape[axis] - 1, 0).bit_length())):
        combined = combine(ops.slice_axis(x, axis, distance, None), ops.slice_axis(x, axis, 0, -distance))
        x = ops.concat(ops.slice_axis(x, axis, 0, distance), combined, axis=axis)
    return x


def _check_index(indices: Node, *, size: int, negative: bool, failure: str) -> Node:
    """A gather from one zero fails where the check would. `size` may be far too large for an array."""
    wide = ops.astype(indices, INT64)
    is_outside = (wide >= size) | (wide < (-size if negative else 0))
    return indices + ops.gather(ops.const([0], indices.dtype), ops.astype(is_outside, INT64), axis=0)


def _indexed_first(x: Node, axis: int, count: int) -> Node:
    return ops.transpose(x, axes=[*range(axis, axis + count), *range(axis), *range(axis + count, x.ndim)])


def _indexed_back(x: Node, axis: int, count: int) -> Node:
    return _indexed_first(x, count, axis)


def _gather(x: Node, *indices: Node, axis: int) -> Node | None:
    """GatherND indexes leading axes."""
    if axis == 0 or len(indices) == 1:
        return None
    picked = ops.gather(_indexed_first(x, axis, len(indices)), *indices, axis=0)
    return _indexed_back(picked, axis, max(index.ndim for index in indices))


def _scatter(x: Node, updates: Node, *indices: Node, axis: int, mode: str) -> Node | None:
    if axis == 0:
        return None
    updates = _indexed_first(updates, axis, max(index.ndim for index in indices))
    written = ops.scatter(_indexed_first(x, axis, len(indices)), updates, *indices, axis=0, mode=mode)
    return _indexed_back(written, axis, len(indices))


def _update_slice(x: Node, update: Node, *, starts: tuple[int, ...], steps: tuple[int, ...]) -> Node:
    cut = [axis for axis in range(x.ndim) if update.shape[axis] != x.shape[axis] or steps[axis] != 1]
    if not cut or not update.size:
        return x if cut else update
    axes = range(cut[0], cut[-1] + 1)
    if is_open(*(size for axis in axes for size in (starts[axis], update.shape[axis]))):
        shape = tuple(update.shape[axis] for axis in axes)
        places = (ops.positions(shape, i) * steps[axis] + starts[axis] for i, axis in enumerate(axes))
        return ops.scatter(x, update, *places, axis=cut[0])
    spans = [starts[axis] + steps[axis] * np.arange(update.shape[axis]) for axis in axes]
    return ops.scatter(x, update, *map(ops.const, np.ix_(*spans)), axis=cut[0])


def _conv_weight_grad(
    x: Node, y: Node, *, window: Shape, strides: Shape, padding: Padding, dilations: Shape, groups: int
) -> Node:
    """A convolution in which the batch is summed over, and y is the weight."""
    batch, channels, *size = x.shape
    grouped = ops.reshape_to(x, (batch, groups, channels // groups, *size))
    images = ops.reshape_to(
        ops.transpose(grouped, axes=[2, 1, 0, *range(3, grouped.ndim)]), (channels // groups, groups * batch, *size)
    )
    found = ops.conv(
        images, ops.move_axis(y, 0, 1), strides=dilations, padding=padding, dilations=strides, groups=groups
    )
    return ops.move_axis(
        ops.slice(found, **ops.region_of(found.shape, [slice(None)] * 2 + list(map(slice, window)))), 0, 1
    )


def _is_open_padding(padding: Padding) -> bool:
    """ONNX has it as an attribute."""
    return is_open(*itertools.chain(*padding))


def _conv(x: Node, weight: Node, *, padding: Padding, **attrs: object) -> Node | None:
    return ops.conv(ops.pad(x, padding=image_padding(padding)), weight, **attrs) if _is_open_padding(padding) else None


def unreached(
    y: Node, weight: Node, *, size: Shape, strides: Shape, padding: Padding, dilations: Shape, groups: int
) -> list[Dim]:
    """For a `conv_transpose`: how much of each padded axis lies beyond the last window."""
    axes = zip(size, padding, y.shape[2:], strides, map(reach, weight.shape[2:], dilations))
    return [n + sum(pair) - (count - 1) * stride - window for n, pair, count, stride, window in axes]


def _conv_transpose(y: Node, weight: Node, *, size: Shape, padding: Padding, **attrs: Any) -> Node | None:
    """If its margins are open, it gives all that the windows reach, and that is cut to size."""
    rest = unreached(y, weight, size=size, padding=padding, **attrs)
    if not is_open(*rest) and not _is_open_padding(padding):
        return None
    reached = ops.conv_transpose(y, weight, size=[n + sum(p) - r for n, p, r in zip(size, padding, rest)], **attrs)
    whole = ops.pad(reached, padding=image_padding(tuple((0, amount) for amount in rest)))
    starts = [before for before, _ in image_padding(padding)]
    return ops.slice(whole, starts=starts, sizes=(*whole.shape[:2], *size), steps=(1,) * y.ndim)


def pads_within_window(window: tuple[int, ...], padding: tuple[tuple[int, int], ...]) -> bool:
    """Runtimes refuse a pool whose padding is as wide as its window."""
    return not (is_open(*window) or _is_open_padding(padding)) and all(
        max(pair) < size for pair, size in zip(padding, window)
    )


def _pool_by_taps(combine: Op, padded: Node, window: Shape, **geometry: Shape) -> Node:
    size = output_size(padded.shape[2:], window, padding=((0, 0),) * len(window), **geometry)
    if padded.tensor_type.is_open:
        region = {"sizes": (*padded.shape[:2], *size), "steps": (1, 1, *geometry["strides"])}
        firsts = ((0, 0, *map(operator.mul, tap, geometry["dilations"])) for tap in np.ndindex(*window))
        return functools.reduce(combine, (ops.slice(padded, starts=starts, **region) for starts in firsts))
    seen = (ops.slice(padded, **ops.region_of(padded.shape, key)) for _, key in taps(window, size, **geometry))
    return functools.reduce(combine, seen)


def _open_window(reduce: Op, x: Node, *, window: Shape, padding: Padding, **geometry: Shape) -> Node:
    """ONNX's windows are fixed, so each one's elements are gathered, an axis at a time."""
    x = ops.pad(x, padding=image_padding(padding), value=0 if reduce is ops.sum else value_range(x.dtype)[0])
    size = output_size(x.shape[2:], window, padding=((0, 0),) * len(window), **geometry)
    for axis, (shape, stride, dilation) in enumerate(
        zip(zip(size, window), geometry["strides"], geometry["dilations"]), 2
    ):
        if same(shape, (1, x.shape[axis])):
            x = reduce(x, axes=axis, keepdims=True)
        else:
            places = ops.positions(shape, 0) * stride + ops.positions(shape, 1) * dilation
            x = reduce(ops.gather(x, places, axis=axis), axes=axis + 1)
    return x


def _max_pool(x: Node, *, window: Shape, padding: Padding, **geometry: Shape) -> Node | None:
    if is_open(*window, *geometry["strides"]):
        return _open_window(ops.max, x, window=window, padding=padding, **geometry)
    pooled_by_onnx = is_float(x.dtype) or x.dtype in (np.int8, np.uint8)
    if pooled_by_onnx and pads_within_window(window, padding):
        return None
    padded = ops.pad(x, padding=image_padding(padding), value=value_range(x.dtype)[0])
    if pooled_by_onnx:
        return ops.max_pool(padded, window=window, **geometry)
    return _pool_by_taps(ops.maximum, padded, window, **geometry)


def _sum_pool(x: Node, *, window: Shape, padding: Padding, **geometry: Shape) -> Node:
    if is_open(*window, *geometry["strides"]):
        return _open_window(ops.sum, x, window=window, padding=padding, **geometry)
    padded = ops.pad(x, padding=image_padding(padding))
    if is_float(x.dtype):
        return ops.avg_pool(padded, window=window, **geometry) * math.prod(window)
    return _pool_by_taps(ops.add, padded, window, **geometry)


def _argselect(x: Node, axis: int, count: int, last: bool) -> Node:
    return span_of(ops.argsort(x, axis=axis), axis, x.shape[axis] - count if last else 0, count)


_LOWERINGS: dict[Op, Callable[..., Node | None]] = {
    ops.reformat: lambda x, format: x,
    ops.after: lambda x, event: x,
    ops.fma: lambda a, b, c: a * b + c,
    ops.neg: lambda x: 0 - x if x.dtype.kind == "u" else None,
    ops.trunc: lambda x: ops.where(x < 0, ops.ceil(x), ops.floor(x)),
    ops.copysign: _copysign,
    ops.mod: _float_mod,
    ops.floor_div: _float_floor_div,
    ops.exp2: lambda x: ops.pow(2, x),
    ops.expm1: lambda x: ops.tanh(x * 0.5) * (ops.exp(x) + 1),
    ops.log2: lambda x: ops.log(x) / math.log(2),
    ops.log10: lambda x: ops.log(x) / math.log(10),
    ops.log1p: _log1p,
    ops.cbrt: lambda x: ops.sign(x) * ops.abs(x) ** (1 / 3),
    ops.arctan2: _arctan2,
    ops.hypot: _hypot,
    ops.shift_left: functools.partial(_shift, ops.shift_left),
    ops.shift_right: functools.partial(_shift, ops.shift_right),
    ops.cumprod: functools.partial(_running, ops.mul),
    ops.cummax: functools.partial(_running, ops.maximum),
    ops.cummin: functools.partial(_running, ops.minimum),
    ops.argsort: lambda x, axis: ops.argsort(widened(x), axis=axis) if is_half(x.dtype) else None,
    ops.argselect: _argselect,
    ops.check_index: _check_index,
    ops.gather: _gather,
    ops.scatter: _scatter,
    ops.update_slice: _update_slice,
    ops.conv: _conv,
    ops.conv_transpose: _conv_transpose,
    ops.conv_weight_grad: _conv_weight_grad,
    ops.max_pool: _max_pool,
    ops.sum_pool: _sum_pool,
}
