"""Writes a graph's nodes, from its outputs backwards, so that one ONNX node can absorb several of graphc's."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import onnx
from onnx import helper

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import FLOAT64, INT64, Array, DType, Graph, Literal, Node, Op, TensorType, TupleType
from graphc.rewrite import expand_composites

from ..registry import find_schema
from ..schemas import attribute_protos
from ..tensors import code_of
from .lowering import lowered

Operand: TypeAlias = "Node | str | Array | Sequence[int] | None"
"""A node, the name of a value, a constant (a list stands for int64), or an input that is left out."""

_Write = TypeVar("_Write", bound=Callable[["Writer", Node], object])


class _Entry(NamedTuple):
    write: Callable[[Writer, Node], object]
    when: Callable[[Node, int], bool]


_writers: dict[Op, _Entry] = {}


def writes(*targets: Op, when: Callable[[Node, int], bool] = lambda node, opset: True) -> Callable[[_Write], _Write]:
    """Registers how to write an op. A composite has its definition written instead, unless `when(node, opset)`."""

    def register(write: _Write) -> _Write:
        _writers.update(dict.fromkeys(targets, _Entry(write, when)))
        return write

    return register


def value_info(name: str, type: TensorType) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, code_of(type.dtype), type.shape)


class Document:
    """What a model's graphs share: the opset, the names and the constants."""

    def __init__(self, opset: int, reserved: Iterable[str]) -> None:
        self.opset = opset
        self._taken = set(reserved)
        self._repeats: Counter[str] = Counter()
        self._constants: dict[Literal, str] = {}

    @property
    def arrays(self) -> dict[str, Array]:
        return {name: literal.array for literal, name in self._constants.items()}

    def fresh_name(self, hint: str) -> str:
        name = hint
        while name in self._taken:
            self._repeats[hint] += 1
            name = f"{hint}_{self._repeats[hint]}"
        self._taken.add(name)
        return name

    def constant_name(self, value: Literal, hint: str = "constant") -> str:
        if value not in self._constants:
            self._constants[value] = self.fresh_name(hint)
        return self._constants[value]

    def write(
        self, graph: Graph, inputs: Sequence[str], outputs: Sequence[str], own: int | None = None
    ) -> onnx.GraphProto:
        """A subgraph declares its first `own` inputs, and reads the others from the graphs around it."""
        return Writer(self, self._writable(graph), inputs).graph_proto(outputs, own)

    def _writable(self, graph: Graph) -> Graph:
        def lacks_writer(node: Node, first_result: Node) -> bool:
            return node.op not in _writers or not _writers[node.op].when(node, self.opset)

        while True:
            plain = graph.with_outputs(lowered(graph))
            if (result := expand_composites(plain, lacks_writer)).outputs == graph.outputs:
                return result
            graph = result


class Writer:
    def __init__(self, document: Document, graph: Graph, inputs: Sequence[str]) -> None:
        self.document = document
        self.graph = graph
        self.memo: dict[Hashable, Any] = {}
        """For what a pattern works out once per graph."""
        self._names: dict[Node, str] = dict(zip(graph.inputs, inputs, strict=True))
        self._results: dict[Node, dict[int, str]] = {}
        self._needed: set[Node] = set()
        self._protos: list[onnx.NodeProto] = []
        self._hint = ""

    def graph_proto(self, outputs: Sequence[str], own: int | None) -> onnx.GraphProto:
        for name, node in zip(outputs, self.graph.outputs, strict=True):
            if node.op is not ops.constant:
                self._names.setdefault(node, name)
            if self.name(node) != name:
                self.emit("Identity", node, to=name)
        groups = [self._protos]
        for node in reversed(self.graph.nodes):
            if node in self._needed:
                self._protos = []
                self._write(node)
                groups.append(self._protos)
        inputs = [value_info(self._names[node], node.tensor_type) for node in self.graph.inputs[:own]]
        results = [value_info(name, node.tensor_type) for name, node in zip(outputs, self.graph.outputs)]
        return helper.make_graph(list(itertools.chain(*reversed(groups))), self.graph.name, inputs, results)

    def _write(self, node: Node) -> None:
        with node.site():
            self._hint = _hint_for(node)
            if node.op is ops.item:
                self._write_item(node)
            elif node.op in _writers:
                _writers[node.op].write(self, node)
            else:
                raise UnsupportedError(f"ONNX cannot express {node.op.name}")

    def _write_item(self, node: Node) -> None:
        """The first item to ask for a result names it."""
        (source,) = node.operands
        self._needed.add(source)
        name = self._results.setdefault(source, {}).setdefault(node.attrs.index, self.name(node))
        if name != self.name(node):
            self._protos.append(helper.make_node("Identity", [name], [self.name(node)]))

    def name(self, value: Operand) -> str:
        """The name of a value, which is from now on needed."""
        if value is None or isinstance(value, str):
            return value or ""
        if not isinstance(value, Node):
            return self.document.constant_name(
                Literal(value if isinstance(value, np.ndarray) else np.array(value, INT64))
            )
        if value.op is ops.constant:
            return self.document.constant_name(value.attrs.value, _hint_for(value))
        if value not in self._names:
            self._names[value] = self.document.fresh_name(f"{_hint_for(value)}_output")
        self._needed.add(value)
        return self._names[value]

    def result_names(self, node: Node) -> list[str]:
        """A name for each result of a node that gives a tuple."""
        assert isinstance(node.type, TupleType)
        named = self._results.get(node, {})
        return [named.get(index) or self.temporary() for index in range(len(node.type.items))]

    def temporary(self) -> str:
        return self.document.fresh_name(f"{self._hint}_step")

    def emit(
        self, op_type: str, *inputs: Operand, to: Node | str | Sequence[str] | None = None, **attrs: object
    ) -> str:
        """Adds an ONNX node whose output is the value of `to`, or else a temporary. Gives that output's name."""
        outputs = [self.name(to) or self.temporary()] if to is None or isinstance(to, Node | str) else list(to)
        names = list(map(self.name, inputs))
        while names and not names[-1]:
            names.pop()
        proto = helper.make_node(op_type, names, outputs, self.document.fresh_name(self._hint))
        schema = find_schema(op_type, self.document.opset)
        if schema is None:
            raise UnsupportedError(f"the installed onnx package has no {op_type}")
        for position, value in enumerate(inputs):
            if isinstance(value, Node) and not takes(op_type, self.document.opset, value.dtype, position):
                raise UnsupportedError(f"ONNX's {op_type} does not take {value.dtype.name}")
        proto.attribute.extend(attribute_protos(schema, attrs))
        self._protos.append(proto)
        return outputs[0]

    def cast(self, value: Operand, dtype: DType, to: Node | None = None, op_type: str = "Cast") -> str:
        name = self.emit(op_type, value, to=to)
        self._protos[-1].attribute.append(helper.make_attribute("to", code_of(dtype)))
        return name

    def splice(self, subgraph: onnx.GraphProto) -> None:
        """Adds the nodes of a subgraph that declares no inputs."""
        self._protos.extend(subgraph.node)


def takes(op_type: str, opset: int, dtype: DType, position: int = 0) -> bool:
    schema = find_schema(op_type, opset)
    spelling = onnx.TensorProto.DataType.Name(code_of(dtype)).lower()
    return schema is not None and f"tensor({spelling})" in schema.inputs[min(position, len(schema.inputs) - 1)].types


def fits_attribute(value: float, node: Node) -> bool:
    """ONNX's attributes are float32, and rounding to that would show in a float64 result."""
    return node.dtype != FLOAT64 or float(np.float32(value)) == value


def _hint_for(node: Node) -> str:
    return (node.origin and node.origin.name) or node.op.name
