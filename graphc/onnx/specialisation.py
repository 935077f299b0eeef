"""Builds a model's graph for inputs of given types, and finds the inputs whose values decide its shapes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import Array, Graph, Node, TensorType
from graphc.ir.signature import typical_sizes
from graphc.ir.sizes import Assumptions, assuming
from graphc.ir.specialize import under_assumptions
from graphc.ops.open_sizes import with_bound_sizes

from .importer import Importer
from .model import Block, Model
from .values import Value, ValueNeeded, can_be_constants

_MAX_DECIDING_ELEMENTS = 256


class Specialisation(NamedTuple):
    graph: Graph
    deciding: Mapping[str, Array]
    """The inputs whose values decided a shape. They are constants in the graph, and not among its inputs."""


def specialise(
    model: Model, types: Mapping[str, TensorType], values: Mapping[str, Array], start: Assumptions | None = None
) -> Specialisation:
    """The graph for inputs of these types. It reads `values` only for the inputs that turn out to decide a shape.

    `start` has the examples and the hints of the open sizes.
    """
    start, deciding = start or Assumptions(), dict[str, Array]()

    def are_given(inputs: Sequence[Node]) -> bool:
        """Inside a loop's body, unrolling will make its variables known."""
        names = [node.attrs.name for node in inputs]
        return not all(names) or (values.keys() >= set(names) and all(map(_may_decide, inputs)))

    while True:
        inputs = {name: ops.input(type=type, name=name) for name, type in types.items() if name not in deciding}
        constants = {name: ops.constant(value=value) for name, value in deciding.items()}
        assumptions = Assumptions(
            hints=typical_sizes(t.shape for t in types.values()) | start.hints, examples=start.examples, guards=True
        )
        token = can_be_constants.set(are_given)
        try:
            with assuming(assumptions):
                outputs = Importer(model, model.opsets, {}).build(model.main, inputs | constants, {})
                graph = _graph_of(model.main, list(inputs.values()), outputs)
                graph = graph.with_outputs(with_bound_sizes(graph.outputs))
        except ValueNeeded as need:
            deciding |= _deciding_values(need, values)
        else:
            return Specialisation(under_assumptions(graph, assumptions), deciding)
        finally:
            can_be_constants.reset(token)


def _may_decide(node: Node) -> bool:
    """Data does not, since each new value would be compiled."""
    return not node.tensor_type.is_open and node.size <= _MAX_DECIDING_ELEMENTS


def _deciding_values(need: ValueNeeded, values: Mapping[str, Array]) -> dict[str, Array]:
    names = [node.attrs.name for node in need.inputs]
    if not all(names) or not all(map(_may_decide, need.inputs)):
        advice = f"this must be fixed, and only inputs of up to {_MAX_DECIDING_ELEMENTS} elements may decide it"
    elif not values.keys() >= set(names):
        advice = "give those values too, or compile the file itself, which specialises on them"
    else:
        return {name: np.array(values[name]) for name in names}
    error = UnsupportedError(f"{need.args[0]}; {advice}")
    error.origin = need.origin
    raise error from None


def _graph_of(block: Block, inputs: Sequence[Node], outputs: Sequence[Value]) -> Graph:
    tensors = [value for value in outputs if isinstance(value, Node)]
    if others := [name for name, value in zip(block.outputs, outputs) if not isinstance(value, Node)]:
        raise UnsupportedError(f"the output {others[0]!r} is not a tensor; graphc returns tensors")
    names = [name if block.outputs.index(name) == i else f"{name}.{i}" for i, name in enumerate(block.outputs)]
    return Graph(inputs, tensors, name=block.name or "main", output_names=names)
