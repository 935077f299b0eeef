"""An ONNX model in plain Python, so that the protobuf and its copy of the weights can be let go."""

from __future__ import annotations

import io
import pickle
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from graphc.errors import ShapeError
from graphc.ir import DType, Graph, Node, Origin, Shape, TensorType
from graphc.ir.sizes import same
from graphc.locks import cached_property

Opsets: TypeAlias = Mapping[str, int]
"""The version of each domain. The default domain is the empty string."""


class Reference(NamedTuple):
    """Inside a function: an attribute whose value the caller gives."""

    name: str


@dataclass(frozen=True, eq=False)
class Operation:
    """One ONNX node. An empty name stands for an input or an output that is left out."""

    op_type: str
    domain: str
    overload: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, object]

    @property
    def qualified_type(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def function_key(self) -> tuple[str, str, str]:
        return self.domain, self.op_type, self.overload

    @property
    def origin(self) -> Origin:
        return Origin(name=self.name or next(filter(None, self.outputs), self.op_type))

    @property
    def blocks(self) -> list[Block]:
        return [value for value in self.attrs.values() if isinstance(value, Block)]

    @property
    def reads(self) -> list[str]:
        """Its inputs, and whatever its subgraphs take from outside."""
        return [*filter(None, self.inputs), *(name for block in self.blocks for name in block.free_names)]


@dataclass(frozen=True, eq=False)
class Block:
    """An ONNX graph, or the body of a function. It holds the operations that its outputs need, operands first."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    operations: tuple[Operation, ...]
    initializers: Mapping[str, Node]
    vector_inputs: frozenset[str] = frozenset()
    """Those that are declared with one axis."""

    @property
    def required_inputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.inputs if name not in self.initializers)

    @cached_property
    def free_names(self) -> set[str]:
        read = {*self.outputs, *(name for operation in self.operations for name in operation.reads)}
        written = {name for operation in self.operations for name in operation.outputs}
        return read - {*self.inputs, *self.initializers, *written}


class Function(NamedTuple):
    body: Block
    defaults: Mapping[str, object]
    opsets: Opsets


class Input(NamedTuple):
    """What a model declares about one input. A size is a string where it is open, and `sizes` None if the rank is."""

    name: str
    dtype: DType
    sizes: tuple[int | str, ...] | None

    @property
    def fixed_shape(self) -> Shape | None:
        known = tuple(size for size in self.sizes or () if isinstance(size, int))
        return known if known == self.sizes else None

    def open_axes(self, rank: int) -> dict[int, str]:
        """Each with its name, or "" if it has none."""
        sizes = ("?",) * rank if self.sizes is None else self.sizes
        return {axis: "" if size == "?" else size for axis, size in enumerate(sizes) if isinstance(size, str)}

    def type_with(self, shape: Shape) -> TensorType:
        """The type of an argument of this shape, which must fit the declaration."""
        if self.sizes is not None and (
            len(shape) != len(self.sizes)
            or any(isinstance(a, int) and not same(a, b) for a, b in zip(self.sizes, shape))
        ):
            raise ShapeError(f"the input {self.name!r} must be {self}, not of shape {list(shape)}")
        return TensorType(self.dtype, shape)

    def __str__(self) -> str:
        return f"{self.dtype.name}[{'...' if self.sizes is None else ','.join(map(str, self.sizes))}]"


@dataclass(frozen=True, eq=False)
class Model:
    main: Block
    inputs: Mapping[str, Input]
    """Those that need a value come first, then those that have an initializer as their default."""
    opsets: Opsets
    functions: Mapping[tuple[str, str, str], Function]
    draws: bool = False
    """Whether it has random ops. Its last input is then their state."""
    derived_weights: dict[Hashable, list[Node | None]] = field(default_factory=dict)
    """The results of operations on weights alone, which every specialisation shares."""

    def __reduce__(self) -> tuple[object, ...]:
        """Without the derived weights, which come back when they are needed."""
        _ConstantPickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(
            (self.main, self.inputs, self.opsets, self.functions, self.draws)
        )
        return _unpickled, (stream.getvalue(),)


class _ConstantPickler(pickle.Pickler):
    """A node can be pickled only as part of a graph."""

    def reducer_override(self, value: object) -> Any:
        return (_only_output, (Graph([], [value]),)) if isinstance(value, Node) else NotImplemented


def _only_output(graph: Graph) -> Node:
    return graph.outputs[0]


def _unpickled(content: bytes) -> Model:
    return Model(*pickle.loads(content))
