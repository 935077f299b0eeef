"""How the ops that move elements, and the products, take a batch."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import INT64, Dim, Graph, Node, Op
from graphc.ir.sizes import greatest, is_open
from graphc.ops import linalg
from graphc.ops.callbacks import pure_callback
from graphc.ops.slicing import span_of


class Operand(NamedTuple):
    node: Node
    is_batched: bool
    """Whether it has the batch in front, or is the same for every row."""


class Batch(NamedTuple):
    size: Dim

    def whole(self, x: Operand) -> Node:
        return x.node if x.is_batched else ops.broadcast_to(x.node, (self.size, *x.node.shape))

    def aligned(self, x: Operand, rank: int) -> Node:
        """Shaped to broadcast against batches of values with `rank` axes."""
        if not x.is_batched:
            return x.node
        return ops.reshape_to(x.node, (self.size, *(1,) * (rank + 1 - x.node.ndim), *x.node.shape[1:]))


def _with(node: Node, *operands: Node, **changes: object) -> Node:
    return node.op(*operands, **{**node.attrs, **changes})


def elementwise(batch: Batch, node: Node, *operands: Operand) -> Node:
    return _with(node, *(batch.aligned(x, node.ndim) for x in operands))


def shifted_axes(batch: Batch, node: Node, *operands: Operand) -> Node:
    changes = {"axis": node.attrs.axis + 1} if "axis" in node.attrs else {"axes": [a + 1 for a in node.attrs.axes]}
    return _with(node, *map(batch.whole, operands), **changes)


def _in_front(**firsts: object) -> Callable[..., Node]:
    """For an op whose attributes have an entry for each axis. None stands for the size of the batch."""

    def rule(batch: Batch, node: Node, *operands: Operand) -> Node:
        changes = {name: (batch.size if first is None else first, *node.attrs[name]) for name, first in firsts.items()}
        return _with(node, *map(batch.whole, operands), **changes)

    return rule


def _paired(batch: Batch, indices: Sequence[Operand]) -> list[Node]:
    """Each row's number, and then the indices, so that a row reads only its own array."""
    rank = max(index.node.ndim - index.is_batched for index in indices)
    return [batch.aligned(x, rank) for x in (Operand(ops.iota(size=batch.size), True), *indices)]


def _gather(batch: Batch, node: Node, x: Operand, *indices: Operand) -> Node:
    axis = node.attrs.axis
    if not any(index.is_batched for index in indices):
        return ops.gather(x.node, *(index.node for index in indices), axis=axis + 1)
    source = ops.move_axis(x.node, 0, axis) if x.is_batched else x.node
    return ops.move_axis(ops.gather(source, *_paired(batch, indices)[not x.is_batched :], axis=axis), axis, 0)


def _scatter(batch: Batch, node: Node, x: Operand, updates: Operand, *indices: Operand) -> Node:
    axis = node.attrs.axis
    if not any(index.is_batched for index in indices):
        return _with(node, batch.whole(x), batch.whole(updates), *(index.node for index in indices), axis=axis + 1)
    moved = (ops.move_axis(batch.whole(each), 0, axis) for each in (x, updates))
    return ops.move_axis(_with(node, *moved, *_paired(batch, indices)), axis, 0)


def _check_index(batch: Batch, node: Node, x: Operand) -> Node:
    """A named check that only 0 passes needs no row by itself, so none is stored."""
    if node.attrs.size != 1 or node.attrs.negative or not node.attrs.failure:
        return _with(node, x.node)
    failures = ops.sum(ops.astype(ops.not_equal(x.node, 0), INT64))
    return ops.broadcast_to(ops.astype(_with(node, failures), node.dtype), x.node.shape)


def _matmul(batch: Batch, node: Node, a: Operand, b: Operand) -> Node:
    left, right = batch.aligned(a, node.ndim), batch.aligned(b, node.ndim)
    if left.shape[-1] == 1:  # an outer product, as in a gradient for each sample
        return left * right
    if not a.is_batched and left.ndim == 2:  # the shared side goes right, so that the batch gives the rows
        return ops.matrix_transpose(ops.matrix_transpose(right) @ ops.matrix_transpose(left))
    return left @ right


def _stacks_of_matrices(batch: Batch, node: Node, *operands: Operand) -> Node:
    """For an op whose leading axes broadcast."""
    rank = max(x.node.ndim - x.is_batched for x in operands)
    return _with(node, *(batch.aligned(x, rank) for x in operands))


def _merged(x: Node, axis: int) -> Node:
    """With the batch as the outer part of one of a row's axes."""
    moved = ops.move_axis(x, 0, axis)
    return ops.reshape_to(moved, (*moved.shape[:axis], x.shape[0] * moved.shape[axis + 1], *moved.shape[axis + 2 :]))


def _parted(batch: Batch, node: Node, merged: Node, axis: int) -> Node:
    return ops.move_axis(ops.reshape_to(merged, (*node.shape[:axis], batch.size, *node.shape[axis:])), axis, 0)


def _more_images(batch: Batch, node: Node, x: Operand, *others: Operand) -> Node:
    return _parted(batch, node, _with(node, _merged(x.node, 0), *(other.node for other in others)), 0)


def _convolution(batch: Batch, node: Node, first: Operand, second: Operand) -> Node:
    """Where each row has a weight of its own, each is a group."""
    has_weight = node.op is not ops.conv_weight_grad
    if has_weight and not second.is_batched:
        return _more_images(batch, node, first, second)
    if (groups := node.attrs.groups * int(batch.size)) == 0:
        return ops.full((0, *node.shape), 0, node.dtype)
    operands = _merged(batch.whole(first), 1), _merged(batch.whole(second), int(not has_weight))
    return _parted(batch, node, _with(node, *operands, groups=groups), int(has_weight))


def _true_positions(batch: Batch, node: Node, mask: Operand) -> Node:
    if node.shape == (1,) and not is_open(length := mask.node.shape[1]) and length:  # the first needs no sort
        return ops.min(ops.where(mask.node, ops.iota(size=length), length), axes=1, keepdims=True) % length
    spare = greatest(node.size - mask.node.shape[1], 0)
    order = span_of(ops.argsort(ops.pad(~mask.node, padding=[(0, 0), (0, spare)], value=True), axis=1), 1, 0, node.size)
    return ops.where(ops.iota(size=node.size) < ops.sum(ops.astype(mask.node, INT64), axes=1, keepdims=True), order, 0)


def _suppression(batch: Batch, node: Node, boxes: Operand, scores: Operand, *thresholds: Operand) -> Node:
    if any(x.is_batched for x in thresholds):
        raise UnsupportedError("vmap cannot map the thresholds of non_max_suppression")
    images = (_merged(batch.whole(x), 0) for x in (boxes, scores))
    return _parted(batch, node, _with(node, *images, *(x.node for x in thresholds)), 0)


def _callback(batch: Batch, node: Node, *operands: Operand) -> Node:
    if (method := node.attrs.vmap_method) is None:
        raise UnsupportedError("under vmap, pure_callback needs a `vmap_method`, such as 'sequential'")
    if method.startswith("sequential"):
        rows = [ops.input(type=x.type) for x in node.operands]
        order = sorted(range(len(rows)), key=lambda position: not operands[position].is_batched)
        body = Graph([rows[position] for position in order], ops.unpack(node.copy_onto(rows)), name="callback")
        sections = {"carries": 0, "sequences": sum(x.is_batched for x in operands)}
        return ops.scan(*(operands[position].node for position in order), body=body, length=batch.size, **sections)
    leading = {"broadcast_all": (batch.size,), "expand_dims": (1,), "legacy_vectorized": ()}[method]
    nodes = (x.node if x.is_batched else ops.broadcast_to(x.node, (*leading, *x.node.shape)) for x in operands)
    return _with(node, *nodes, results=[y.with_shape((batch.size, *y.shape)) for y in node.attrs.results])


BATCHED_OPS: dict[Op, Callable[..., Node]] = {
    ops.reformat: lambda batch, node, x: x.node,
    ops.check_index: _check_index,
    ops.reshape: _in_front(shape=None),
    ops.slice: _in_front(starts=0, sizes=None, steps=1),
    ops.update_slice: _in_front(starts=0, steps=1),
    ops.pad: _in_front(padding=(0, 0)),
    ops.broadcast: lambda batch, node, x: ops.broadcast_to(batch.aligned(x, node.ndim), (batch.size, *node.shape)),
    ops.transpose: lambda batch, node, x: ops.transpose(x.node, axes=[0, *(axis + 1 for axis in node.attrs.axes)]),
    **dict.fromkeys([ops.concat, ops.order_statistics], shifted_axes),
    ops.gather: _gather,
    ops.scatter: _scatter,
    ops.matmul: _matmul,
    **dict.fromkeys([ops.attention, linalg.solve, linalg.det, linalg.slogdet, linalg.cholesky], _stacks_of_matrices),
    linalg.solve_triangular: _stacks_of_matrices,
    pure_callback: _callback,
    ops.true_positions: _true_positions,
    ops.non_max_suppression: _suppression,
    **dict.fromkeys([ops.max_pool, ops.sum_pool, ops.avg_pool], _more_images),
    **dict.fromkeys([ops.conv, ops.conv_transpose, ops.conv_weight_grad], _convolution),
}
