"""Writes an op that was imported as one `call` the way it came."""

from typing import Any

from graphc import ops
from graphc.ir import Node
from graphc.ir.sizes import is_open

from ..definitions import Definition, Original
from ..registry import find_converter, find_schema
from ..schemas import complaint_about, with_defaults
from ..values import numbers
from .writer import Writer, writes

CEIL_MODE_OPSET = 22
"""Before it, shape inference counts a window that starts in the padding."""


def _original(node: Node) -> Original | None:
    return node.attrs.body.original if node.op is ops.call and isinstance(node.attrs.body, Definition) else None


def opset_needed_by(node: Node) -> int:
    if (original := _original(node)) is None or (schema := find_schema(original.op_type, original.opset)) is None:
        return 0
    return max(schema.since_version, CEIL_MODE_OPSET if original.attrs.get("ceil_mode") else 0)


def _brought_up_to_date(node: Node) -> tuple[list[Node | None], dict[str, Any]]:
    """The inputs and attributes that say, in the opsets that are written, what the original said in its own."""
    original = node.attrs.body.original
    inputs = [node.operands[place] if isinstance(place, int) else place for place in original.inputs]
    attrs = dict(original.attrs)
    match original.op_type:
        case "Resize":  # opset 11 leaves an input out by making it empty
            inputs[1:] = [value if value is not None and value.size else None for value in inputs[1:]]
        case "GridSample":
            attrs["mode"] = attrs.get("mode", "linear").removeprefix("bi")
        case "RoiAlign" if original.opset < 16:
            attrs["coordinate_transformation_mode"] = "output_half_pixel"
        case "MeanVarianceNormalization":  # ONNX's checker does not find the default from inside the op's body
            attrs.setdefault("axes", [0, 2, 3])
    return inputs, attrs


def _is_portable_resize(node: Node, inputs: list[Any], attrs: dict[str, Any]) -> bool:
    """One mode ended with opset 12. And shape inference takes 10 * 0.7 for 6, where a runtime makes it 7."""
    if attrs.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        return False
    x, _, scales, *_ = *inputs, None, None
    (y,) = node.attrs.body.outputs
    scaled = zip(attrs.get("axes") or range(x.ndim), numbers(scales))
    return all(
        float(scale).is_integer() if is_open(x.shape[axis]) else int(x.shape[axis] * scale) == y.shape[axis]
        for axis, scale in scaled
    )


def _means_the_same(node: Node, opset: int) -> bool:
    """Whether the node is valid in `opset`, with the same converter and the same defaults."""
    if (original := _original(node)) is None:
        return False
    op_type, (inputs, attrs) = original.op_type, _brought_up_to_date(node)
    if op_type == "Resize" and not _is_portable_resize(node, inputs, attrs):
        return False
    then, now = find_schema(op_type, original.opset), find_schema(op_type, opset)
    if then is None or now is None or now.deprecated or complaint_about(now, inputs, attrs):
        return False
    converter = find_converter(op_type, opset)
    if then.since_version != now.since_version and not (
        converter and converter is find_converter(op_type, original.opset)
    ):
        return False
    return with_defaults(then, attrs).items() <= with_defaults(now, attrs).items()


@writes(ops.call, when=_means_the_same)
def _call(writer: Writer, node: Node) -> None:
    original, results = node.attrs.body.original, iter(writer.result_names(node))
    inputs, attrs = _brought_up_to_date(node)
    outputs = [next(results) if wanted else "" for wanted in original.outputs]
    writer.emit(original.op_type, *inputs, to=outputs, **attrs)
