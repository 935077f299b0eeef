"""Writes the ops that make and move elements."""

import itertools
from collections import defaultdict

import numpy as np

from graphc import ops
from graphc.ir import FLOAT32, INT32, INT64, Graph, Node
from graphc.ir.graph import symbols_in
from graphc.ir.sizes import is_open, same
from graphc.ops.elementwise import broadcast_shapes

from ..operators.windows import unpaired
from .writer import Operand, Writer, writes

BEFORE_THE_FIRST = np.iinfo(np.int64).min
"""The end of a backward slice that includes the first element."""


@writes(ops.iota)
def _iota(writer: Writer, node: Node) -> None:
    dtype = node.dtype if node.dtype in (INT32, INT64, FLOAT32) and not is_open(node.size) else INT64
    bounds = [writer.scalar(bound) if is_open(bound) else np.array(bound, dtype) for bound in (0, node.size, 1)]
    if dtype == node.dtype:
        writer.emit("Range", *bounds, to=node)
    else:
        writer.cast(writer.emit("Range", *bounds), node.dtype, node)


@writes(ops.size)
def _size(writer: Writer, node: Node) -> None:
    writer.emit("Squeeze", [node.attrs.value], [0], to=node)


def _cut_axis(node: Node) -> int | None:
    """The axis of a slice that cuts only one, of a fixed size, in steps of 1."""
    if node.op is not ops.slice or set(node.attrs.steps) != {1} or not node.size:
        return None
    cut = [axis for axis, (part, whole) in enumerate(zip(node.shape, node.operands[0].shape)) if part != whole]
    if len(cut) != 1 or is_open(node.attrs.starts[cut[0]], node.shape[cut[0]], node.operands[0].shape[cut[0]]):
        return None
    return cut[0]


def _picked_axis(node: Node) -> int | None:
    """The axis of a reshape that only drops what a slice has left of it."""
    (x,) = node.operands
    axis = _cut_axis(x)
    if axis is None or x.shape[axis] != 1:
        return None
    return axis if x.shape[:axis] + x.shape[axis + 1 :] == node.shape else None


@writes(ops.reshape)
def _reshape(writer: Writer, node: Node) -> None:
    (x,) = node.operands
    if (axis := _picked_axis(node)) is not None:
        writer.emit("Gather", *x.operands, np.array(x.attrs.starts[axis], np.int64), axis=axis, to=node)
    else:
        writer.emit("Reshape", x, node.shape, allowzero=int(node.tensor_type.is_open or not node.size), to=node)


@writes(ops.transpose)
def _transpose(writer: Writer, node: Node) -> None:
    writer.emit("Transpose", *node.operands, to=node, **({"perm": node.attrs.axes} if node.ndim else {}))


@writes(ops.broadcast)
def _broadcast(writer: Writer, node: Node) -> None:
    writer.emit("Expand", *node.operands, node.shape, to=node)


@writes(ops.concat)
def _concat(writer: Writer, node: Node) -> None:
    writer.emit("Concat", *node.operands, axis=node.attrs.axis, to=node)


@writes(ops.pad)
def _pad(writer: Writer, node: Node) -> None:
    writer.emit("Pad", *node.operands, unpaired(node.attrs.padding), np.array(node.attrs.value, node.dtype), to=node)


def _splits(graph: Graph) -> dict[Node, list[Node]]:
    """For each slice that one Split can give along with others: all of those, in the order of the program."""
    groups: dict[tuple[Node, int], list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if (axis := _cut_axis(node)) is not None:
            groups[node.operands[0], axis].append(node)
    found: dict[Node, list[Node]] = {}
    for (_, axis), parts in groups.items():
        spans = sorted((part.attrs.starts[axis], part.attrs.starts[axis] + part.shape[axis]) for part in parts)
        if len(parts) > 1 and all(end <= start for (_, end), (start, _) in itertools.pairwise(spans)):
            found |= dict.fromkeys(parts, parts)
    return found


@writes(ops.slice)
def _slice(writer: Writer, node: Node) -> None:
    if _splits not in writer.memo:
        writer.memo[_splits] = _splits(writer.graph)
    if parts := writer.memo[_splits].get(node):
        writer.name(parts[0])  # the Split is written at the first of them
        if node is parts[0]:
            _split(writer, parts)
    elif not node.ndim:
        writer.emit("Identity", *node.operands, to=node)
    elif symbols_in((node.attrs, node.operands[0].type)):
        _open_slice(writer, node)
    else:
        starts, steps = node.attrs.starts, node.attrs.steps
        ends = [start + size * step for start, size, step in zip(starts, node.shape, steps)]
        ends = [end if end >= 0 else BEFORE_THE_FIRST for end in ends]
        writer.emit("Slice", *node.operands, starts, ends, range(node.ndim), steps, to=node)


def _open_slice(writer: Writer, node: Node) -> None:
    """A backward one is cut forwards and then reversed, since ONNX gives a negative bound another meaning."""
    (x,), spans = node.operands, zip(node.attrs.starts, node.shape, node.attrs.steps)
    cuts = []
    for axis, (start, size, step) in enumerate(spans):
        first = start if step > 0 else start + (size - 1) * step
        if not same((first, size, abs(step)), (0, x.shape[axis], 1)):
            cuts.append((first, first + size * abs(step), axis, abs(step)))
    flips = [(-1, BEFORE_THE_FIRST, axis, -1) for axis, step in enumerate(node.attrs.steps) if step < 0]
    if not cuts and not flips:
        writer.emit("Identity", x, to=node)
    cut = writer.emit("Slice", x, *zip(*cuts), to=None if flips else node) if cuts else x
    if flips:
        writer.emit("Slice", cut, *zip(*flips), to=node)


def _split(writer: Writer, parts: list[Node]) -> None:
    (x,), axis = parts[0].operands, _cut_axis(parts[0])
    assert axis is not None
    named = {part.attrs.starts[axis]: writer.name(part) for part in parts}
    edges = sorted({0, x.shape[axis], *named, *(part.attrs.starts[axis] + part.shape[axis] for part in parts)})
    outputs = [named.get(start) or writer.temporary() for start in edges[:-1]]
    writer.emit("Split", x, np.diff(edges).tolist(), axis=axis, to=outputs)


def _index_tuples(writer: Writer, indices: list[Node]) -> Operand:
    """The indices, broadcast together and stacked on a last axis."""
    shape = broadcast_shapes("indexing", *(index.shape for index in indices))
    values = [value for index in indices if (value := ops.value_of(index)) is not None]
    if len(values) == len(indices):
        return np.stack(np.broadcast_arrays(*values), axis=-1).astype(np.int64)
    columns = []
    for index in indices:
        column: Operand = index if index.dtype == INT64 else writer.cast(index, INT64)
        column = column if index.shape == shape else writer.emit("Expand", column, shape)
        columns.append(writer.emit("Unsqueeze", column, [-1]))
    return columns[0] if len(columns) == 1 else writer.emit("Concat", *columns, axis=-1)


@writes(ops.gather)
def _gather(writer: Writer, node: Node) -> None:
    x, *indices = node.operands
    if len(indices) > 1:
        writer.emit("GatherND", x, _index_tuples(writer, indices), to=node)
    else:
        index = indices[0] if indices[0].dtype in (INT32, INT64) else writer.cast(indices[0], INT64)
        writer.emit("Gather", x, index, axis=node.attrs.axis, to=node)


@writes(ops.scatter)
def _scatter(writer: Writer, node: Node) -> None:
    x, updates, *indices = node.operands
    reduction = "none" if node.attrs.mode == "set" else node.attrs.mode
    writer.emit("ScatterND", x, _index_tuples(writer, indices), updates, reduction=reduction, to=node)
