"""What a session says about its model, in ONNX Runtime's terms."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import onnx
from onnx import shape_inference


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str | None]
    """An open size is its name, or None. The list is empty if the rank is open."""


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def metadata_of(proto: onnx.ModelProto) -> ModelMetadata:
    graph, custom = proto.graph, {entry.key: entry.value for entry in proto.metadata_props}
    version = proto.model_version if proto.HasField("model_version") else 2**63 - 1
    return ModelMetadata(
        proto.producer_name, graph.name, graph.doc_string, proto.domain, proto.doc_string, version, custom
    )


def node_args(values: Iterable[onnx.ValueInfoProto]) -> list[NodeArg]:
    return [NodeArg(value.name, _type_name(value.type), _shape(value.type)) for value in values]


def inferred_outputs(content: bytes) -> list[NodeArg]:
    """The outputs of a serialized model as it declares them, with what ONNX's shape inference can add."""
    proto = inferred = onnx.ModelProto.FromString(content)
    with suppress(shape_inference.InferenceError, onnx.checker.ValidationError):
        inferred = shape_inference.infer_shapes(content)
    declared = node_args([*proto.graph.input, *proto.graph.value_info, *proto.graph.output])
    names = {size for each in declared for size in each.shape}  # inference makes up others
    return [
        NodeArg(each.name, each.type, [size if isinstance(size, int) or size in names else None for size in each.shape])
        for each in node_args(inferred.graph.output)
    ]


def _shape(type: onnx.TypeProto) -> list[int | str | None]:
    return [
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param or None
        for size in type.tensor_type.shape.dim
    ]


def _type_name(type: onnx.TypeProto) -> str:
    match type.WhichOneof("value"):
        case "tensor_type":
            return f"tensor({_element_name(type.tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({_type_name(type.sequence_type.elem_type)})"
        case "map_type":
            return f"map({_element_name(type.map_type.key_type)},{_type_name(type.map_type.value_type)})"
        case "optional_type":
            return f"optional({_type_name(type.optional_type.elem_type)})"
    return "undefined"


def _element_name(code: int) -> str:
    return onnx.TensorProto.DataType.Name(code).lower() if code in onnx.TensorProto.DataType.values() else "undefined"
