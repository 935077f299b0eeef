"""Writes a graph's nodes, from its outputs backwards, so that one ONNX node can absorb several of graphc's."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import FLOAT64, INT64, Array, DType, Graph, Literal, Node, Op, TensorType, TupleType
from graphc.ir.graph import symbols_in
from graphc.ir.signature import binding_axes, bound_by
from graphc.ir.sizes import Dim, Symbol, is_open, symbols_of
from graphc.ir.sizes.polynomial import lone_atom, of_atom
from graphc.rewrite import expand_composites

from ..nibbles import narrowed
from ..registry import find_schema
from ..schemas import attribute_protos
from ..tensors import code_of
from .lowering import lowered
from .sizes import SizeArithmetic

Operand: TypeAlias = "Node | str | Array | Sequence[int] | None"
"""A node, the name of a value, a constant, a list of sizes (as int64), or an input that is left out."""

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


def value_info(name: str, type: TensorType, given: Collection[Symbol]) -> onnx.ValueInfoProto:
    """A size that the `given` symbols do not decide has no name, since a runtime may trust like names to be equal."""

    def dimension(size: Dim) -> int | str | None:
        if not is_open(size):
            return size
        if not symbols_of(size).issubset(given):
            return None
        return atom.name if isinstance(atom := lone_atom(size), Symbol) else str(size)

    return helper.make_tensor_value_info(name, code_of(type.dtype), list(map(dimension, type.shape)))


class Document:
    """What a model's graphs share: the opset, the names and the constants."""

    def __init__(self, opset: int, reserved: Iterable[str]) -> None:
        self.opset = opset
        self._taken = set(reserved)
        self._repeats: Counter[str] = Counter()
        self._constants: dict[tuple[Literal, bool], str] = {}
        self.writers: list[Writer] = []
        """Those at work, from the main graph's to the innermost."""

    @property
    def arrays(self) -> dict[str, Array]:
        return {name: narrowed(x.array) if narrow else x.array for (x, narrow), name in self._constants.items()}

    def fresh_name(self, hint: str) -> str:
        name = hint
        while name in self._taken:
            self._repeats[hint] += 1
            name = f"{hint}_{self._repeats[hint]}"
        self._taken.add(name)
        return name

    def constant_name(self, value: Literal, hint: str = "constant", narrow: bool = False) -> str:
        """A `narrow` one is stored in 4 bits."""
        if (value, narrow) not in self._constants:
            self._constants[value, narrow] = self.fresh_name(hint)
        return self._constants[value, narrow]

    def write(
        self, graph: Graph, inputs: Sequence[str], outputs: Sequence[str], own: int | None = None
    ) -> onnx.GraphProto:
        """A subgraph declares its first `own` inputs, and reads the others from the graphs around it."""
        self.writers.append(Writer(self, self._writable(graph), inputs))
        proto = self.writers[-1].graph_proto(outputs, own)
        self.writers.pop()
        return proto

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
        self._main: Writer = document.writers[0] if document.writers else self
        self._given: dict[Symbol, tuple[int, int]] = binding_axes(self._main.graph)
        self._prelude: list[onnx.NodeProto] = []
        """In the main graph: computes the sizes that the inputs' shapes decide, for every graph to read."""
        self._given_sizes = SizeArithmetic(self._emit_ahead, self._read_axis)
        self._binders = [node for node in graph.nodes if node.op.binds_sizes]
        """Those that do not come after the node that is being written."""
        self._bound: dict[tuple[Node, Symbol], str] = {}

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
            if node.op.binds_sizes:
                self._binders.pop()
        inputs = [value_info(self._names[node], node.tensor_type, self._given) for node in self.graph.inputs[:own]]
        results = [value_info(name, node.tensor_type, self._given) for name, node in zip(outputs, self.graph.outputs)]
        nodes = itertools.chain(self._prelude, *reversed(groups))
        return helper.make_graph(list(nodes), self.graph.name, inputs, results)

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
        if isinstance(value, list | tuple) and is_open(*value):
            if symbols_of(*value).issubset(self._given):
                return self._main._given_sizes.vector(value)
            return SizeArithmetic(self.emit, self.symbol).vector(value)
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

    def own(self, value: Node | Array, narrow: bool = False) -> str:
        """As `name`, but a constant is put in this very graph, where runtimes that fuse weights look for it.

        A `narrow` one is stored in 4 bits.
        """
        array = ops.value_of(value) if isinstance(value, Node) else value
        if array is not None and self is not self._main:
            name, tensor = self.temporary(), numpy_helper.from_array(narrowed(array) if narrow else array)
            self._protos.append(helper.make_node("Constant", [], [name], value=tensor))
            return name
        if narrow and isinstance(value, Node):
            return self.document.constant_name(value.attrs.value, _hint_for(value), narrow=True)
        return self.name(value)

    def scalar(self, size: Dim) -> Operand:
        return self.emit("Squeeze", [size], [0]) if is_open(size) else np.array(size, INT64)

    def symbol(self, name: Symbol) -> str:
        """The vector that holds a symbol's value here. The node that binds one must write it."""
        for writer in reversed(self.document.writers):
            for node in reversed(writer._binders):
                if name in bound_by(node):
                    writer._needed.add(node)
                    if (node, name) not in writer._bound:
                        writer._bound[node, name] = self.document.fresh_name(name.name)
                    return writer._bound[node, name]
        if name not in self._given:
            raise UnsupportedError(f"the size {name} is used where nothing that ONNX can express gives it")
        return self.name([of_atom(name)])

    @property
    def known_symbols(self) -> set[Symbol]:
        binders = (node for writer in self.document.writers for node in writer._binders)
        return {*self._given, *(name for node in binders for name in bound_by(node))}

    def _read_axis(self, name: Symbol) -> str:
        position, axis = self._given[name]
        return self._emit_ahead("Shape", self.graph.inputs[position], start=axis, end=axis + 1)

    def _emit_ahead(self, op_type: str, *inputs: Operand, **attrs: Any) -> str:
        saved, self._protos, self._hint = (self._protos, self._hint), self._prelude, "size"
        name = self.emit(op_type, *inputs, **attrs)
        self._protos, self._hint = saved
        return name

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
        for name, setting in attrs.items():
            if symbols_in(tuple(setting) if isinstance(setting, list) else setting):
                raise UnsupportedError(f"ONNX's {op_type} needs a fixed {name}, not {setting}; fix those sizes")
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
