"""Writes an op that was imported as one `call` the way it came."""

from graphc import ops
from graphc.ir import Node

from ..definitions import Definition, Original
from ..registry import find_converter, find_schema
from ..schemas import complaint_about, completed_attributes
from .writer import Writer, writes


def _original(node: Node) -> Original | None:
    return node.attrs.body.original if node.op is ops.call and isinstance(node.attrs.body, Definition) else None


def opset_needed_by(node: Node) -> int:
    original = _original(node)
    schema = original and find_schema(original.op_type, original.opset)
    return schema.since_version if schema else 0


def _means_the_same(node: Node, opset: int) -> bool:
    """Whether the node as it was read is valid in `opset`, with the same converter and the same defaults."""
    if (original := _original(node)) is None:
        return False
    op_type, inputs, attrs = original.op_type, original.inputs, original.attrs
    then, now = find_schema(op_type, original.opset), find_schema(op_type, opset)
    if then is None or now is None or now.deprecated or complaint_about(now, inputs, attrs):
        return False
    converter = find_converter(op_type, opset)
    if then.since_version != now.since_version and not (
        converter and converter is find_converter(op_type, original.opset)
    ):
        return False
    return completed_attributes(then, inputs, attrs).items() <= completed_attributes(now, inputs, attrs).items()


@writes(ops.call, when=_means_the_same)
def _call(writer: Writer, node: Node) -> None:
    original, results = node.attrs.body.original, iter(writer.result_names(node))
    inputs = (node.operands[place] if isinstance(place, int) else place for place in original.inputs)
    outputs = [next(results) if wanted else "" for wanted in original.outputs]
    writer.emit(original.op_type, *inputs, to=outputs, **original.attrs)
