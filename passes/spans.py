"""Bounds inference: which rows of its operands an op needs, to give a block of the rows of its result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphc import ops
from graphc.ir import Kind, Node
from graphc.ir.sizes import Dim, is_open, same


class Span(NamedTuple):
    """Rows along an axis, in terms of a block of the rows of a chain's last op."""

    axis: int
    stride: int = 1
    low: int = 0
    extra: int = 0

    def start(self, first: Dim) -> Dim:
        return self.stride * first + self.low

    def size(self, block: Dim) -> Dim:
        return self.stride * block + self.extra

    @staticmethod
    def covering(spans: Sequence[Span | None]) -> Span | None:
        """None stands for a whole array."""
        parts = [span for span in spans if span]
        if len(parts) < len(spans) or len({(span.axis, span.stride) for span in parts}) > 1:
            return None
        low = min(span.low for span in parts)
        return parts[0]._replace(low=low, extra=max(span.low + span.extra for span in parts) - low)


def operand_spans(node: Node, span: Span) -> list[Span | None] | None:
    """None if the op cannot give a part of its result, and for an operand of which it needs all."""
    if node.op is ops.conv:
        return _through_conv(node, span)
    if node.op is ops.matmul:
        if span.axis == node.ndim - 1:
            return None
        left, right = (_aligned(x, node, span) for x in node.operands)
        return [left, right if span.axis < node.ndim - 2 else None]
    is_local = node.op.kind in (Kind.ELEMENTWISE, Kind.REDUCTION) and not node.op.effect
    if not (is_local or node.op in (ops.transpose, ops.reshape, ops.broadcast, ops.reformat)) or not node.op.follows:
        return None
    spans = [span._replace(axis=axes.index(span.axis)) if span.axis in axes else None for axes in node.op.follows(node)]
    return spans if any(spans) or node.op is ops.broadcast else None


def _aligned(operand: Node, node: Node, span: Span) -> Span | None:
    axis = span.axis + operand.ndim - node.ndim
    return span._replace(axis=axis) if axis >= 0 and same(operand.shape[axis], node.shape[span.axis]) else None


def _through_conv(conv: Node, span: Span) -> list[Span | None] | None:
    if span.axis < 2:
        return None if span.axis else [span, None]
    at, taps = span.axis - 2, conv.operands[1].shape[span.axis]
    stride, (before, after), reach = (
        conv.attrs.strides[at],
        conv.attrs.padding[at],
        (taps - 1) * conv.attrs.dilations[at],
    )
    if is_open(before, after, reach):
        return None
    return [
        Span(span.axis, span.stride * stride, span.low * stride - before, (span.extra - 1) * stride + reach + 1),
        None,
    ]


def applied_to_spans(node: Node, operands: Sequence[Node], span: Span, block: int) -> Node:
    """The op on those rows of its operands."""
    if node.op in (ops.reshape, ops.broadcast):
        shape = [span.size(block) if axis == span.axis else size for axis, size in enumerate(node.shape)]
        return node.with_operands(operands, {"shape": shape})
    if node.op is ops.conv and span.axis:
        padding = [(0, 0) if axis == span.axis else pair for axis, pair in enumerate(node.attrs.padding, 2)]
        return node.with_operands(operands, {"padding": padding})
    return node.copy_onto(operands)
