"""What the installed `onnx` package says about an op: its signature, its defaults and its function body."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import onnx
from onnx import defs, helper

from graphc.errors import ParseError
from graphc.ir import Node
from graphc.ir.sizes import is_open

from .model import Function, Operation
from .reading import read_attribute, read_function
from .tensors import code_of
from .values import Value

Schema: TypeAlias = Any
"""A `defs.OpSchema`, whose type stubs leave out all that concerns function bodies."""


def complaint_about(schema: Schema, inputs: Sequence[object], attrs: Mapping[str, object]) -> str | None:
    """How a node fails to fit the schema, if it does. An input that is left out is None."""
    if not schema.min_input <= len(inputs) <= schema.max_input:
        return f"has {len(inputs)} inputs, but takes {', '.join(formal.name for formal in schema.inputs) or 'none'}"
    for formal, given in zip(schema.inputs, inputs):
        if given is None and formal.option == defs.OpSchema.FormalParameterOption.Single:
            return f"lacks its input {formal.name}"
    declared = schema.attributes
    if unknown := attrs.keys() - declared.keys():
        return f"has no attribute {min(unknown)!r}"
    if missing := [name for name, attribute in declared.items() if attribute.required and name not in attrs]:
        return f"lacks its attribute {missing[0]!r}"
    return None


def completed_attributes(schema: Schema, inputs: Sequence[object], attrs: Mapping[str, object]) -> dict[str, object]:
    """The attributes of a well-formed node, with the schema's defaults."""
    if complaint := complaint_about(schema, inputs, attrs):
        raise ParseError(f"{schema.name}, in its version of opset {schema.since_version}, {complaint}")
    return with_defaults(schema, attrs)


def with_defaults(schema: Schema, attrs: Mapping[str, object]) -> dict[str, object]:
    defaults = {name: attribute.default_value for name, attribute in schema.attributes.items() if name not in attrs}
    return {name: read_attribute(value) for name, value in defaults.items() if value.type} | dict(attrs)


def output_count(schema: Schema, names: Sequence[str]) -> int:
    """Optional outputs at the end that have no name are as good as absent."""
    if schema.outputs[-1].option == defs.OpSchema.FormalParameterOption.Variadic:
        return len(names)
    return max(position for position, name in enumerate(names, 1) if name)


def has_body(schema: Schema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def body_of(
    schema: Schema, opset: int, operation: Operation, inputs: Sequence[Value], attrs: Mapping[str, object]
) -> Function:
    """The function that defines the op, for these inputs and attributes."""
    fixed, dependent = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    versions = [*fixed, *dependent]
    version = max((version for version in versions if version <= opset), default=min(versions))
    if version in fixed:
        body = schema.get_function_with_opset_version(version)
    else:
        node = helper.make_node(schema.name, operation.inputs, operation.outputs)
        node.attribute.extend(attribute_protos(schema, attrs))
        types = [_type_proto(value).SerializeToString() for value in inputs]
        body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
    if not body:
        raise ParseError(f"ONNX does not define {schema.name} for these inputs and attributes")
    return read_function(onnx.FunctionProto.FromString(body), {"": version})


def attribute_protos(schema: Schema, attrs: Mapping[str, object]) -> list[onnx.AttributeProto]:
    types: dict[str, Any] = {name: int(attribute.type) for name, attribute in schema.attributes.items()}
    return [helper.make_attribute(name, value, attr_type=types[name]) for name, value in attrs.items()]


def _type_proto(value: Value) -> onnx.TypeProto:
    if isinstance(value, Node):
        return helper.make_tensor_type_proto(code_of(value.dtype), [str(n) if is_open(n) else n for n in value.shape])
    return onnx.TypeProto()
