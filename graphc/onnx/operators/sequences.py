"""Sequences and optional values inside a model. Their structure is known, so they are Python's."""

from graphc import ops
from graphc.errors import BoundsError, ParseError
from graphc.ir import INT64, Node
from graphc.ir.limits import check_node_count

from ..registry import converter
from ..values import TensorSequence, Value, number, sizes
from .shapes import pieces_of

converter("SequenceConstruct")(lambda *items: TensorSequence(items))
converter("SequenceEmpty")(lambda dtype=None: TensorSequence())
converter("SequenceLength")(lambda items: ops.const(len(items), INT64))
converter("OptionalHasElement")(lambda value=None: ops.const(value is not None))


def _place(position: Node, length: int, last: int) -> int:
    if not -length <= (index := number(position)) <= last:
        raise BoundsError(f"position {index} is out of bounds for a sequence of {length} tensors")
    return int(index + length if index < 0 else index)


@converter("SequenceAt")
def _sequence_at(items: TensorSequence, position: Node) -> Node:
    return items[_place(position, len(items), len(items) - 1)]


@converter("SequenceInsert")
def _sequence_insert(items: TensorSequence, item: Node, position: Node | None = None) -> TensorSequence:
    place = len(items) if position is None else _place(position, len(items), len(items))
    return TensorSequence((*items[:place], item, *items[place:]))


@converter("SequenceErase")
def _sequence_erase(items: TensorSequence, position: Node | None = None) -> TensorSequence:
    place = _place(ops.const(-1) if position is None else position, len(items), len(items) - 1)
    return TensorSequence((*items[:place], *items[place + 1 :]))


@converter("SplitToSequence")
def _split_to_sequence(x: Node, split: Node | None = None, *, axis: int, keepdims: int) -> TensorSequence:
    if split is not None and split.ndim:
        return TensorSequence(pieces_of(x, sizes(split), axis))
    length, each = x.shape[ops.axis_in(axis, x.ndim)], 1 if split is None else number(split)
    check_node_count(length // each)
    pieces = pieces_of(x, [min(each, length - start) for start in range(0, length, each)], axis)
    return TensorSequence(pieces if keepdims or split is not None else (ops.squeeze(piece, axis) for piece in pieces))


@converter("ConcatFromSequence")
def _concat_from_sequence(items: TensorSequence, *, axis: int, new_axis: int) -> Node:
    return ops.stack(items, axis) if new_axis else ops.concat(*items, axis=axis)


@converter("Optional")
def _optional(value: Value = None, *, type: object = None) -> list[Value]:
    return [value]


@converter("OptionalGetElement")
def _optional_get_element(value: Value = None) -> list[Value]:
    if value is None:
        raise ParseError("OptionalGetElement reads an empty optional")
    return [value]
