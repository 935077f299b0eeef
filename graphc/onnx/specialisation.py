"""Builds a model's graph for inputs of given types, and finds the inputs whose values decide its shapes."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphc import ops
from graphc.errors import OpenSizeError, ShapeError, UnsupportedError
from graphc.ir import Array, Graph, Node, TensorType
from graphc.ir.signature import typical_sizes
from graphc.ir.sizes import Assumptions, assuming, is_open
from graphc.ir.specialize import under_assumptions
from graphc.ops.open_sizes import with_bound_sizes

from .importer import Importer
from .model import Block, Model
from .randomness import STATE, within
from .values import MAX_DECIDING_ELEMENTS, Constants, Value, ValueNeeded, constants


class Specialisation(NamedTuple):
    graph: Graph
    deciding: Mapping[str, Array]
    """The inputs whose values decided a shape. They are constants in the graph, and not among its inputs."""


def specialise(
    model: Model,
    types: Mapping[str, TensorType],
    values: Mapping[str, Array],
    start: Assumptions | None = None,
    varying: Container[str] | None = None,
) -> Specialisation:
    """The graph for inputs of these types. It reads `values` only for the inputs that turn out to decide a shape.

    `start` has the examples and the hints of the open sizes. The inputs that are `varying` decide sizes at run time
    where they can, and so does data. With None, whatever can be a constant is.
    """
    start, deciding = start or Assumptions(), dict[str, Array]()
    small = {
        name for name, value in values.items() if value.size <= MAX_DECIDING_ELEMENTS and not _is_state(model, name)
    }
    policy = Constants(small, exact=True) if varying is None else Constants({n for n in small if n not in varying})
    while True:
        inputs = {name: ops.input(type=type, name=name) for name, type in types.items() if name not in deciding}
        fixed = {name: ops.constant(value=value) for name, value in deciding.items()}
        assumptions = Assumptions(
            hints=typical_sizes(t.shape for t in types.values()) | start.hints, examples=start.examples, guards=True
        )
        token = constants.set(policy)
        try:
            with assuming(assumptions), within(inputs[STATE] if model.draws else None):
                outputs = Importer(model, model.opsets, {}).build(model.main, inputs | fixed, {})
                graph = _graph_of(model.main, list(inputs.values()), outputs)
                graph = graph.with_outputs(with_bound_sizes(graph.outputs))
        except ValueNeeded as need:
            if (names := {node.attrs.name for node in need.inputs}) <= small:
                deciding |= {name: np.array(values[name]) for name in names}
            else:
                raise _refusal(model, need, values) from None
        except (OpenSizeError, ShapeError):
            if policy.exact or not assumptions.bindings:
                raise
            policy = Constants(small, exact=True)
        else:
            return Specialisation(under_assumptions(graph, assumptions), deciding)
        finally:
            constants.reset(token)


def _is_state(model: Model, name: str) -> bool:
    return model.draws and name == STATE


def _refusal(model: Model, need: ValueNeeded, values: Mapping[str, Array]) -> UnsupportedError:
    def could_decide(node: Node) -> bool:
        """Data does not, since each new value would be compiled."""
        name = node.attrs.name
        size = values[name].size if name in values else node.size
        return bool(name) and not _is_state(model, name) and (is_open(size) or size <= MAX_DECIDING_ELEMENTS)

    if all(map(could_decide, need.inputs)):
        advice = "give those values too, or compile the file itself, which specialises on them"
    else:
        advice = f"this must be fixed, and only inputs of up to {MAX_DECIDING_ELEMENTS} elements may decide it"
    error = UnsupportedError(f"{need.args[0]}; {advice}")
    error.origin = need.origin
    return error


def _graph_of(block: Block, inputs: Sequence[Node], outputs: Sequence[Value]) -> Graph:
    tensors = [value for value in outputs if isinstance(value, Node)]
    if others := [name for name, value in zip(block.outputs, outputs) if not isinstance(value, Node)]:
        raise UnsupportedError(f"the output {others[0]!r} is not a tensor; graphc returns tensors")
    names = [name if block.outputs.index(name) == i else f"{name}.{i}" for i, name in enumerate(block.outputs)]
    return Graph(inputs, tensors, name=block.name or "main", output_names=names)
