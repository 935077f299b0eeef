"""Pooling over the spatial axes of (N, C, ...) images. Padding never wins a maximum."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc.ir import (
    INT32,
    Array,
    Format,
    Kind,
    Node,
    Op,
    Shape,
    TensorType,
    Trait,
    evaluate,
    is_float,
    value_range,
    working_dtype,
)
from graphc.ir.sizes import is_open, least

from . import reductions
from .arithmetic import add, maximum, minimum
from .casts import astype
from .composite import composite
from .elementwise import ANY, NUMBERS, shared_dtype
from .indexing import scatter, take_along_axis
from .logic import equal, isnan, where
from .slicing import Padding, pad, pad_array, slice, update_slice, windows
from .sources import constant, iota
from .statistics import widened
from .views import broadcast_to, expand_dims, full, positions, reshape_to
from .windows import ONES, UNPADDED, canonical_window, ceil_mode_padding, image_padding, output_size, reach, taps

_MAX_COUNTED_AHEAD = 2**24
"""Pixels. Only building the node must not take the memory of a larger image."""

_MAX_WRITTEN_TAPS = 32
"""The gradient of a window with more is not written out tap by tap, which would take long to compile."""


def _pool(
    name: str, combiner: Op, kinds: str, vjp: Callable[[Node, Node], list[Node]], traits: Trait = Trait.NONE
) -> Op:
    ufunc = reductions.UFUNCS[combiner]

    def infer(
        x: TensorType, *, window: Shape, strides: Shape = ONES, padding: Padding = UNPADDED, dilations: Shape = ONES
    ) -> TensorType:
        shared_dtype(name, [x], kinds)
        return x.with_shape((*x.shape[:2], *output_size(x.shape[2:], window, strides, padding, dilations)))

    def compute(x: Array, *, window: Shape, strides: Shape, padding: Padding, dilations: Shape) -> Array:
        size = output_size(x.shape[2:], window, strides, padding, dilations)
        fill = value_range(x.dtype)[0] if ufunc.identity is None else ufunc.identity
        padded = pad_array(x.astype(np.float64) if is_float(x.dtype) else x, padding=image_padding(padding), value=fill)
        seen = (padded[key] for _, key in taps(window, size, strides, dilations))
        return functools.reduce(ufunc, seen).astype(x.dtype)

    return Op(
        name,
        infer,
        compute,
        kind=Kind.REDUCTION,
        prepare=canonical_window,
        vjp=vjp,
        follows=lambda node: [(0, 1, *[None] * (node.ndim - 2))],
        window=lambda node: node.attrs.window,
        combiner=combiner,
        traits=traits,
        prefers=(Format.NHWC,),
    )


def along_one_axis(geometry: Mapping[str, Any], axis: int) -> dict[str, Any]:
    """The attributes of a pool that leaves all other axes of the image alone."""
    idle = {"window": 1, "strides": 1, "padding": (0, 0), "dilations": 1}
    return {name: [own if a == axis else idle[name] for a, own in enumerate(geometry[name], 2)] for name in idle}


def first_maxima(pool: Node, places: Node) -> Node:
    """The element of `places` that lies at the first maximum of each window, or -1 for a window of padding alone.

    That is the first maximum of the first row that has one, so the axes are searched one by one, from the last.
    """
    values = pool.operands[0]
    for axis in reversed(range(2, pool.ndim)):
        geometry, length = along_one_axis(pool.attrs, axis), values.shape[axis]
        count, stride, (before, _), dilation = (each[axis - 2] for each in geometry.values())
        pooled = max_pool(values, **geometry)
        padded = pad(values, padding=image_padding(geometry["padding"]), value=value_range(values.dtype)[0])
        runs = windows(padded, axis, reach(count, dilation))
        steps = [{axis: stride, axis + 1: dilation}.get(a, 1) for a in range(runs.ndim)]
        sizes = *pooled.shape[: axis + 1], count, *pooled.shape[axis + 1 :]
        seen = slice(runs, starts=(0,) * runs.ndim, sizes=sizes, steps=steps)
        at = positions(sizes, axis, INT32) * stride + (positions(sizes, axis + 1, INT32) * dilation - before)
        hit = (equal(seen, expand_dims(pooled, axis + 1)) | isnan(seen)) & (at >= 0)
        first = reductions.min(where(hit, at, length), axes=axis + 1)
        values, places = pooled, where(first < length, take_along_axis(places, minimum(first, length - 1), axis), -1)
    return places


def _padded(node: Node, value: float) -> Node:
    return pad(node.operands[0], padding=image_padding(node.attrs.padding), value=value)


def _steps(node: Node) -> Shape:
    return 1, 1, *(1 if n == 1 else stride for n, stride in zip(node.shape[2:], node.attrs.strides))


def _tap_regions(node: Node) -> list[dict[str, Shape]]:
    steps = _steps(node)
    return [
        {"starts": (0, 0, *map(operator.mul, tap, node.attrs.dilations)), "sizes": node.shape, "steps": steps}
        for tap in np.ndindex(*node.attrs.window)
    ]


def _unpadded(padded: Node, node: Node) -> Node:
    starts = [before for before, _ in image_padding(node.attrs.padding)]
    return slice(padded, starts=starts, sizes=node.operands[0].shape, steps=(1,) * node.ndim)


def _overlap_add(node: Node, shares: Sequence[Node]) -> Node:
    """Adds each tap's share of the gradient to the places that the tap read."""
    zeros = full(_padded(node, 0).shape, 0, working_dtype(node.dtype))
    placed = (
        update_slice(zeros, widened(share), starts=region["starts"], steps=region["steps"])
        for share, region in zip(shares, _tap_regions(node))
    )
    return astype(_unpadded(functools.reduce(Node.__add__, placed), node), node.dtype)


def _tiles_the_image(node: Node) -> bool:
    """Whether the windows lie side by side, so that a reshape gives each its own axes."""
    covered = tuple(n * k for n, k in zip(node.shape[2:], node.attrs.window))
    steps_match = all(n == 1 or s == k for n, s, k in zip(node.shape[2:], node.attrs.strides, node.attrs.window))
    return steps_match and max(node.attrs.dilations) == 1 and covered == _padded(node, 0).shape[2:]


def _tiled(node: Node, outer: Shape, inner: Shape) -> Shape:
    return (*node.shape[:2], *(size for pair in zip(outer, inner) for size in pair))


def _pooled_back(dy: Node, node: Node) -> Node:
    """Each place sums the windows that cover it: a pool of `dy`, spread out to where its windows end."""
    window, dilations = node.attrs.window, node.attrs.dilations
    ends = 0, 0, *(reach(count, dilation) - 1 for count, dilation in zip(window, dilations))
    zeros = full([size + end for size, end in zip(_padded(node, 0).shape, ends)], 0, dy.dtype)
    spread = update_slice(zeros, dy, starts=ends, steps=_steps(node))
    return _unpadded(sum_pool(spread, window=window, dilations=dilations), node)


def _sum_pool_vjp(dy: Node, node: Node) -> list[Node]:
    window, size = node.attrs.window, node.shape[2:]
    if not _tiles_the_image(node):
        if math.prod(window) > _MAX_WRITTEN_TAPS:
            return [_pooled_back(dy, node)]
        return [_overlap_add(node, [dy] * math.prod(window))]
    spread = broadcast_to(reshape_to(dy, _tiled(node, size, (1,) * len(size))), _tiled(node, size, window))
    return [_unpadded(reshape_to(spread, _padded(node, 0).shape), node)]


def _scattered_back(dy: Node, node: Node) -> Node:
    (x,) = node.operands
    places = first_maxima(node, reshape_to(iota(size=x.size), x.shape))
    shares = where(places < 0, 0, dy)
    return reshape_to(scatter(full((x.size,), 0, dy.dtype), shares, places, axis=0, mode="add"), x.shape)


def _max_pool_vjp(dy: Node, node: Node) -> list[Node]:
    """The whole gradient goes to the first maximum of each window."""
    window, size, padded = node.attrs.window, node.shape[2:], _padded(node, -math.inf)
    count = math.prod(window)
    if not _tiles_the_image(node):
        if count > _MAX_WRITTEN_TAPS:
            return [_scattered_back(dy, node)]
        winner = full(node.shape, count, INT32)
        for tap, region in reversed(list(enumerate(_tap_regions(node)))):
            seen = slice(padded, **region)
            winner = where(equal(seen, node) | isnan(seen), tap, winner)
        return [_overlap_add(node, [where(equal(winner, tap), dy, 0) for tap in range(count)])]
    ones = (1,) * len(size)
    tiles, per_window = reshape_to(padded, _tiled(node, size, window)), _tiled(node, size, ones)
    number = reshape_to(iota(size=count, dtype=INT32), _tiled(node, ones, window)[2:])
    hit = equal(tiles, reshape_to(node, per_window)) | isnan(tiles)
    winner = reductions.min(where(hit, number, count), axes=range(3, tiles.ndim, 2), keepdims=True)
    spread = where(equal(number, winner), reshape_to(dy, per_window), 0)
    return [_unpadded(reshape_to(spread, padded.shape), node)]


max_pool = _pool("max_pool", maximum, ANY, _max_pool_vjp)
"""The maximum of each window."""
sum_pool = _pool("sum_pool", add, NUMBERS, _sum_pool_vjp, traits=Trait.UNBOUNDED)
"""The sum of each window."""


@composite(prepare=canonical_window)
def avg_pool(
    x: Node,
    *,
    window: Shape,
    strides: Shape = ONES,
    padding: Padding = UNPADDED,
    dilations: Shape = ONES,
    count_padding: bool = False,
    ceil_mode: bool = False,
) -> Node:
    """`count_padding` counts `padding` in the divisor, though never what `ceil_mode` adds to it."""
    extended = ceil_mode_padding(x.shape[2:], window, strides, padding, dilations) if ceil_mode else padding
    geometry = {"window": window, "strides": strides, "dilations": dilations}
    totals = sum_pool(widened(x), padding=extended, **geometry)

    counted, uncounted = full((1, 1, *x.shape[2:]), 1, totals.dtype), extended
    if count_padding:
        inside = tuple((before, least(after, end)) for (before, after), (_, end) in zip(padding, extended))
        counted = pad(counted, padding=image_padding(inside), value=1)
        uncounted = tuple((0, end - after) for (_, after), (_, end) in zip(inside, extended))
    divisor = sum_pool(counted, padding=uncounted, **geometry)
    if is_open(*x.shape[2:]) and not any(map(any, uncounted)):
        return astype(totals / math.prod(window), x.dtype)
    pixels = math.prod(size + sum(pair) for size, pair in zip(x.shape[2:], extended))
    if is_open(pixels) or pixels > _MAX_COUNTED_AHEAD:
        return astype(totals / divisor, x.dtype)
    (counts,) = evaluate([divisor])
    return astype(totals / (counts.flat[0] if np.ptp(counts) == 0 else constant(value=counts)), x.dtype)
