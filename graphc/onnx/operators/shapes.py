"""Ops that move elements by rules that follow from shapes."""

import functools
import math
from collections.abc import Sequence
from contextlib import nullcontext

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import Node
from graphc.ir.limits import check_node_count
from graphc.ir.sizes import Dim, current_assumptions, is_open, larger, proved, require, same, smaller, structurally
from graphc.ops.elementwise import broadcast_shapes
from graphc.ops.slicing import span_of

from ..registry import converter
from ..values import Integer, Integers, as_node, as_size, integers, is_size, numbers, one_of, scalar, sizes

_OPEN_ENDS = 2**31 - 1, 2**63 - 1
"""To ONNX Runtime, and so to the models that were tried on it, these end a backward slice too."""


@converter("Reshape")
def _reshape(x: Node, shape: Node, *, allowzero: int = 0) -> Node:
    wanted = [size if allowzero else _or_copied(size, x, axis) for axis, size in enumerate(integers(shape))]
    return ops.reshape_to(x, [as_size(_or_inferred(wanted, axis, x)) for axis in range(len(wanted))])


def _or_inferred(wanted: Sequence[Integer], axis: int, x: Node) -> Integer:
    """A size that depends on values may turn out to be -1, unless another is."""
    size = wanted[axis]
    if not isinstance(size, Node) or is_size(size) or any(type(other) is int and other == -1 for other in wanted):
        return size
    others = functools.reduce(ops.mul, map(as_node, [*wanted[:axis], *wanted[axis + 1 :]]), ops.const(1))
    return ops.where(ops.equal(size, -1) & (others > 0), as_node(x.size) // others, size)


def _or_copied(size: Integer, x: Node, axis: int) -> Integer:
    """0 stands for the operand's size. An open size that is not that one anyway must not come to be 0."""
    if isinstance(size, Node) and not is_size(size):
        return ops.where(ops.equal(size, 0), as_node(x.shape[axis]), size) if axis < x.ndim else size
    if not is_open(size := as_size(size)):
        return size or x.shape[axis]
    return size if axis >= x.ndim or same(size, x.shape[axis]) or require(size > 0) else x.shape[axis]


@converter("Flatten")
def _flatten(x: Node, *, axis: int) -> Node:
    axis = axis if axis == x.ndim else ops.axis_in(axis, x.ndim)
    return ops.reshape_to(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converter("Squeeze")
def _squeeze(x: Node, axes: Integers = None) -> Node:
    return ops.squeeze(x, numbers(axes) or None)


@converter("Unsqueeze")
def _unsqueeze(x: Node, axes: Integers) -> Node:
    return ops.expand_dims(x, numbers(axes))


@converter("Transpose")
def _transpose(x: Node, *, perm: list[int] | None = None) -> Node:
    return ops.transpose(x, axes=perm or range(x.ndim)[::-1])


@converter("Expand", whole=False)
def _expand(x: Node, shape: Node) -> Node:
    wanted = integers(shape)
    own = ((1,) * len(wanted) + x.shape)[x.ndim :]
    return ops.broadcast_to(x, broadcast_shapes("Expand", x.shape, tuple(map(_or_kept, wanted, own))))


def _or_kept(size: Integer, own: Dim) -> Dim:
    """1 stands for the operand's size."""
    if isinstance(size, Node) and not is_size(size) and not same(own, 1):
        return as_size(ops.where(ops.equal(size, 1), as_node(own), size))
    return as_size(size)


@converter("Tile")
def _tile(x: Node, repeats: Node) -> Node:
    return ops.tile(x, sizes(repeats))


@converter("Concat")
def _concat(*parts: Node, axis: int) -> Node:
    # ONNX Runtime skips an empty part whatever its other sizes, and exporters rely on that.
    full = [part for part in parts if not same(part.size, 0)]
    return ops.concat(*(full or parts), axis=axis)


def pieces_of(x: Node, sizes: Sequence[int], axis: int) -> list[Node]:
    if not require(sum(sizes) == x.shape[ops.axis_in(axis, x.ndim)]) or not all(require(n >= 0) for n in sizes):
        raise ShapeError(f"cannot split axis {axis} of {x.type} into {list(sizes)}")
    return ops.split(x, sizes, axis)


@converter("Split", whole=False)
def _split(x: Node, split: Integers = None, *, axis: int, outputs: int, num_outputs: int = 0) -> list[Node]:
    length, count = x.shape[ops.axis_in(axis, x.ndim)], num_outputs or outputs
    each = -(-length // count)
    check_node_count(count)
    if is_open(length) and split is None and not num_outputs:  # the parts must be equal
        return pieces_of(x, [length // count] * count, axis)
    return pieces_of(x, sizes(split) or [larger(smaller(each, length - i * each), 0) for i in range(count)], axis)


@converter("Slice")
def _slice(x: Node, starts: Integers, ends: Integers, axes: Integers = None, steps: Integers = None) -> Node:
    firsts, keys = integers(starts), [slice(None)] * x.ndim
    sliced = ops.axes_in(numbers(axes) or range(len(firsts)), x.ndim)
    for axis, start, end, step in zip(sliced, firsts, integers(ends), numbers(steps) or [1] * len(firsts), strict=True):
        if not (_has_known_sign(start) and _has_known_sign(end)):
            x = _sliced_at_run_time(x, axis, start, end, step)
            continue
        # Unlike Python, ONNX moves a start before the first element onto it, even for a backward step.
        first = larger(as_size(start) + x.shape[axis], 0) if step < 0 and proved(start < 0) else start
        keys[axis] = slice(first, None if step < 0 and not is_open(end) and end in _OPEN_ENDS else end, step)
    # A bound may well pass the end of an open axis, so that is not guarded. That a table is long enough may be.
    with structurally() if any(is_open(x.shape[axis]) for axis in sliced) else nullcontext():
        return ops.slice(x, **ops.region_of(x.shape, keys))


def _has_known_sign(bound: Integer) -> bool:
    """That of a size which follows from the inputs' is guarded."""
    if isinstance(bound, Node):
        return False
    if current_assumptions().can_guess(bound):
        bool(bound < 0)
    return proved(bound >= 0) or proved(bound < 0)


def _sliced_at_run_time(x: Node, axis: int, start: Integer, end: Integer, step: int) -> Node:
    length, first, last = x.shape[axis], as_node(start), as_node(end)
    if step == 0:
        raise ShapeError("Slice cannot take steps of 0")
    first, stop = (ops.where(bound < 0, bound + length, bound) for bound in (first, last))
    if step < 0:  # as a forward slice of the mirror image
        stop = ops.where(ops.equal(last, _OPEN_ENDS[0]) | ops.equal(last, _OPEN_ENDS[1]), -1, ops.maximum(stop, -1))
        x, first, stop, step = ops.flip(x, axis), length - 1 - ops.maximum(first, 0), length - 1 - stop, -step
    first, stop = ops.clip(first, 0, length), ops.clip(stop, 0, length)
    count = as_size(-(ops.minimum(first - stop, 0) // step), length)
    if step == 1:
        return span_of(x, axis, as_size(first, length), count)
    return ops.gather(x, ops.iota(size=count) * step + first, axis=axis)


_BLOCKS_TO_SPACE = {"DCR": (0, 3, 4, 1, 5, 2), "CRD": (0, 1, 4, 2, 5, 3)}
_BLOCKS_TO_DEPTH = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}


@converter("DepthToSpace")
def _depth_to_space(x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    batch, channels, height, width = x.shape
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    blocks = ops.reshape_to(x, (batch, *((*block, depth) if mode == "DCR" else (depth, *block)), height, width))
    moved = ops.transpose(blocks, axes=one_of("mode", mode, _BLOCKS_TO_SPACE))
    return ops.reshape_to(moved, (batch, depth, height * blocksize, width * blocksize))


@converter("SpaceToDepth")
def _space_to_depth(x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = ops.reshape_to(x, (batch, channels, rows, blocksize, columns, blocksize))
    moved = ops.transpose(blocks, axes=one_of("mode", mode, _BLOCKS_TO_DEPTH))
    return ops.reshape_to(moved, (batch, channels * blocksize**2, rows, columns))


@converter("Trilu")
def _trilu(x: Node, k: Node | None = None, *, upper: int) -> Node:
    diagonal, offset = ops.diagonal_offsets(x.shape[-2:]), 0 if k is None else scalar(k)
    return ops.where(diagonal >= offset if upper else diagonal <= offset, x, False)
