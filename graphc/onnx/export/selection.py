"""Writes the ops that search for elements. Their results have a given size, while ONNX's hold just what is found."""

import numpy as np

from graphc import ops
from graphc.ir import INT32, Node

from .writer import Writer, writes


@writes(ops.true_positions)
def _true_positions(writer: Writer, node: Node) -> None:
    found = writer.emit("Squeeze", writer.emit("NonZero", *node.operands), [0])
    zeros = writer.emit("Expand", [0], node.shape)
    writer.emit("Slice", writer.emit("Concat", found, zeros, axis=0), [0], node.shape, to=node)


@writes(ops.non_max_suppression)
def _non_max_suppression(writer: Writer, node: Node) -> None:
    """ONNX takes a box's corners in either order, and only the scores that exceed its threshold."""
    (boxes, scores, overlap, least), emit = node.operands, writer.emit
    (images, classes, count), lowest = node.shape, np.array(-np.inf, np.float32)
    low, high = (emit("Slice", boxes, [start], [start + 2], [2]) for start in (0, 2))
    finite = emit("Max", scores, np.array(np.finfo(np.float32).min))
    found = emit(
        "NonMaxSuppression",
        emit("Concat", low, emit("Max", low, high), axis=2),
        emit("Where", emit("GreaterOrEqual", scores, least), finite, lowest),
        [count],
        emit("Clip", overlap, np.array(0, np.float32), np.array(1, np.float32)),
        lowest,
    )
    # Each row is an image, a class and a box. A box's place among those of its group is its row less the group's first.
    image, kind, box = (emit("Gather", found, np.array(column, np.int64), axis=1) for column in range(3))
    group, ones = emit("Add", emit("Mul", image, [classes]), kind), emit("Expand", [1], emit("Shape", box))
    members = emit("ScatterElements", emit("Expand", [0], [images * classes]), group, ones, reduction="add")
    firsts, rows = (emit("CumSum", counts, np.array(0, np.int64), exclusive=1) for counts in (members, ones))
    places = emit("Add", emit("Mul", group, [count]), emit("Sub", rows, emit("Gather", firsts, group)))
    kept = emit("ScatterElements", emit("Expand", [-1], [node.size]), places, box)
    writer.cast(emit("Reshape", kept, node.shape, allowzero=1), INT32, node)
