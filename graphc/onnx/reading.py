"""From a file, bytes or a protobuf to a `Model`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from graphc import ops
from graphc.errors import DTypeError, ParseError, UnsupportedError
from graphc.files import Snapshot, read_snapshot
from graphc.ir import Origin, building_at

from .model import Block, Function, Input, Model, Operation, Opsets, Reference
from .model_file import ModelFile
from .nibbles import only_dequantized
from .tensors import dtype_of, read_sparse_tensor, read_tensor, refuse_lfs_pointer

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


def read_model(source: Source) -> Model:
    return _read_proto(source, None) if isinstance(source, onnx.ModelProto) else read_with_skeleton(source)[0]


def read_with_skeleton(source: Source) -> tuple[Model, onnx.ModelProto]:
    """The model, and its protobuf without the large weights."""
    if isinstance(source, onnx.ModelProto):
        source = source.SerializeToString()
    if isinstance(source, bytes | bytearray | memoryview):
        return _read_file(bytes(source))
    if not isinstance(source, str | os.PathLike):
        raise DTypeError(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")
    try:
        return read_snapshot(Path(source), _read_file)
    except OSError as error:
        raise ParseError(f"cannot read {source}: {error.strerror}") from None


def _read_proto(proto: onnx.ModelProto, file: ModelFile | None) -> Model:
    # Exporters write the opsets last, so a file that was cut between two fields lacks them.
    if not proto.HasField("graph") or not proto.opset_import:
        subject = file.name if file else "the model"
        raise ParseError(f"{subject} is empty, truncated or no ONNX model: it lacks a graph or an opset")
    main, opsets = _read_graph(proto.graph, file), _read_opsets(proto.opset_import)
    if main.free_names:
        raise ParseError(f"the model reads {', '.join(map(repr, sorted(main.free_names)))}, which nothing defines")
    declared = sorted(proto.graph.input, key=lambda value: value.name in main.initializers)
    functions = {(_domain(f.domain), f.name, f.overload): read_function(f, opsets, file) for f in proto.functions}
    return Model(main, {value.name: _read_input(value) for value in declared}, opsets, functions)


def _read_file(source: Snapshot | bytes) -> tuple[Model, onnx.ModelProto]:
    file = ModelFile(source)
    refuse_lfs_pointer(file.name, file.skeleton)
    try:
        proto = onnx.ModelProto.FromString(file.skeleton)
    except DecodeError:
        raise ParseError(f"{file.name} is truncated or no ONNX model: its {file.size} bytes do not parse") from None
    return _read_proto(proto, file), proto


def read_function(proto: onnx.FunctionProto, outer: Opsets, file: ModelFile | None = None) -> Function:
    operations = _in_order([_read_node(node, file) for node in proto.node], proto.output)
    _check_names(proto.name, *proto.input, *proto.output)
    body = Block(proto.name, tuple(proto.input), tuple(proto.output), operations, {})
    defaults = {attribute.name: read_attribute(attribute, file) for attribute in proto.attribute_proto}
    return Function(body, defaults, {**outer, **_read_opsets(proto.opset_import)})


def read_attribute(proto: onnx.AttributeProto, file: ModelFile | None = None) -> object:
    """A number, a string or a list of them; a constant node for a tensor; a `Block` for a graph."""
    _check_names(proto.name, proto.ref_attr_name)
    if proto.ref_attr_name:
        return Reference(proto.ref_attr_name)
    match proto.type:
        case onnx.AttributeProto.TENSOR:
            return ops.constant(value=read_tensor(proto.t, file))
        case onnx.AttributeProto.SPARSE_TENSOR:
            return ops.constant(value=read_sparse_tensor(proto.sparse_tensor, file))
        case onnx.AttributeProto.GRAPH:
            return _read_graph(proto.g, file)
        case onnx.AttributeProto.STRING:
            return proto.s.decode(errors="replace")
        case onnx.AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in proto.strings]
    return onnx.helper.get_attribute_value(proto)


def _check_names(*names: object) -> None:
    """protobuf hands over a string that is not UTF-8 as bytes."""
    for name in names:
        if isinstance(name, bytes):
            raise ParseError(f"the model is damaged: the name {name!r} is not UTF-8 text")


def _domain(name: str) -> str:
    _check_names(name)
    return "" if name == "ai.onnx" else name


def _read_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> Opsets:
    return {_domain(entry.domain): entry.version for entry in imports}


def _read_input(value: onnx.ValueInfoProto) -> Input:
    if (kind := value.type.WhichOneof("value")) != "tensor_type":
        what = kind.removesuffix("_type") if kind else "unknown"
        raise UnsupportedError(f"the input {value.name!r} is of {what} type; graphc takes tensors")
    tensor = value.type.tensor_type
    sizes = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param or "?"
        for size in tensor.shape.dim
    )
    _check_names(*sizes)
    dtype = dtype_of(tensor.elem_type, f"the input {value.name!r}")
    return Input(value.name, dtype, sizes if tensor.HasField("shape") else None)


def _read_graph(proto: onnx.GraphProto, file: ModelFile | None) -> Block:
    widened = only_dequantized(proto)
    arrays = {tensor.name: read_tensor(tensor, file, tensor.name in widened) for tensor in proto.initializer}
    arrays |= {tensor.values.name: read_sparse_tensor(tensor, file) for tensor in proto.sparse_initializer}
    initializers = {}
    for name, array in arrays.items():
        with building_at(Origin(name=name)):
            initializers[name] = ops.constant(value=array)
    inputs, outputs = (tuple(value.name for value in values) for values in (proto.input, proto.output))
    _check_names(proto.name, *inputs, *outputs, *arrays)
    operations = _in_order([_read_node(node, file) for node in proto.node], outputs)
    vectors = frozenset(value.name for value in proto.input if len(value.type.tensor_type.shape.dim) == 1)
    return Block(proto.name, inputs, outputs, operations, initializers, vectors)


def _read_node(proto: onnx.NodeProto, file: ModelFile | None) -> Operation:
    _check_names(proto.op_type, proto.name, *proto.input, *proto.output)
    with building_at(Origin(name=proto.name) if proto.name else None):
        attrs = {attribute.name: read_attribute(attribute, file) for attribute in proto.attribute}
    inputs, outputs = tuple(proto.input), tuple(proto.output)
    return Operation(proto.op_type, _domain(proto.domain), proto.overload, proto.name, inputs, outputs, attrs)


def _in_order(operations: Sequence[Operation], outputs: Iterable[str]) -> tuple[Operation, ...]:
    """The operations that `outputs` need, operands first, and otherwise in the order of the file."""
    producers = {name: operation for operation in operations for name in operation.outputs if name}

    def operands_first(roots: Iterable[Operation]) -> dict[Operation, None]:
        entered: set[Operation] = set()
        done: dict[Operation, None] = {}
        pending = list(roots)[::-1]
        while pending:
            if (operation := pending[-1]) in entered:
                done[pending.pop()] = None
            else:
                entered.add(operation)
                operands = (producers[name] for name in operation.reads if name in producers)
                pending.extend(operand for operand in operands if operand not in entered)
        return done

    needed = operands_first(producers[name] for name in outputs if name in producers)
    return tuple(operands_first(operation for operation in operations if operation in needed))
