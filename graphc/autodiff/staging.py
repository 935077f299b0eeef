"""Traces a function in the middle of eager code, for transforms that must see it whole. Gradients flow through it."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.execution import Action
from graphc.ir import Graph
from graphc.ir.sizes import assuming
from graphc.ops.open_sizes import with_bound_sizes
from graphc.tracing.arrays.array import in_form
from graphc.tracing.capture.places import Place
from graphc.tracing.control.bodies import Leaf, as_leaf, map_traced, nodes_of
from graphc.tracing.control.flow import Caution
from graphc.tracing.numpy.nodes import as_node
from graphc.tracing.recorder import Recorder, recorder
from graphc.tracing.tensor import wrap
from graphc.tracing.trace import Trace
from graphc.tracing.trees import map_leaves

from .lifting import Function, wraps


def staged(
    tape: Recorder, function: Function, args: Sequence[object], kwargs: Mapping[str, object], level: int | None = None
) -> Any:
    """A tree of leaves, whose nodes are the tape's. With a `level` they, and their gradients, are computed natively."""
    trace = Trace(caution=Caution(unrolls=True, follows=True))  # it serves one call, and there is no second try
    trace.differentiators |= tape.differentiators
    named = [*((f"input{i}", x) for i, x in enumerate(args)), *kwargs.items()]

    @wraps(function)
    def with_leaves_for_results(*args: object, **kwargs: object) -> object:
        result = function(*args, **kwargs)
        with (active := recorder()).step():
            assert isinstance(active, Trace)
            return map_leaves(lambda value: as_leaf(active, value), result)

    try:
        trace.run(
            with_leaves_for_results,
            [Place(None, Action.ARGUMENT, i, x, name, True) for i, (name, x) in enumerate(named)],
            tuple(kwargs),
        )
        if trace.changes.stores or any(storage.written for storage in trace.arrays.values()):
            raise UnsupportedError(
                "here a transformed function cannot write to arrays outside it; return their new values"
            )
        with assuming(trace.assumptions):
            result, assigned = trace.result, list(trace.assigned.values())
            checks = [trace.flow.token.node] * trace.flow.has_checks
            outputs = with_bound_sizes([*nodes_of(result), *map(trace.node_of, assigned), *checks])
        inputs = [ops.input(type=node.type) for node in trace.inputs]
        body = Graph(inputs, Graph(trace.inputs, outputs).inline(inputs), name=getattr(function, "__name__", "staged"))
        operands = [as_node(tape.operand(place.value)) for place in trace.inputs.values()]
    finally:
        trace.release()
    if any(node.tensor_type.is_open for node in outputs):
        raise UnsupportedError("here a result's size cannot depend on values; call the transform inside graphc.trace")
    nodes = iter(ops.unpack(ops.call(*operands, body=body, level=level)))
    result = map_traced(lambda leaf: Leaf(next(nodes), leaf.form), result)
    for tensor, node in zip(assigned, nodes):
        tape.assign(tensor, node)
    return result


def realized(tape: Recorder, tree: object) -> Any:
    """The Tensors, arrays and numbers of a tree that `staged` gave."""

    def value(leaf: Leaf) -> object:
        return wrap(tape, leaf.node) if leaf.form is None else in_form(tape.concrete(leaf.node, "").copy(), leaf.form)

    return map_traced(value, tree)
