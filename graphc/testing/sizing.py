"""Values for a graph's open sizes."""

from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import BOOL, Array, Graph, TensorType, nested_graphs
from graphc.ir.signature import assumptions_of, binding_axes, bound_by, bound_within, requirements
from graphc.ir.sizes import Dim, Symbol, substitute, symbols_of
from graphc.ir.sizes.polynomial import of_atom
from graphc.ir.specialize import for_shapes

Sizes = dict[Symbol, int]

_TINY = 0, 0, 1, 1, 2, 3
_SMALL = *range(1, 14), 15, 16, 17
_AT_EDGES = 7, 8, 9, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65
_LARGE = 96, 127, 128, 129, 255, 257, 513, 1025, 4099, 20_011
_DRAWS = 400
_WORK_OF_A_STEP = 300
_UNBOUNDED_COUNT = 16


def drawn_sizes(graph: Graph, seed: int = 0, most_work: int = 300_000) -> Iterator[Sizes]:
    """Distinct values that need not meet the requirements: 0, 1, the edges of vectors and tiles, and large ones."""
    rng, names, seen = Random(seed), list(binding_axes(graph)), set[tuple[int, ...]]()
    for draw in range(_DRAWS):
        leading = rng.choice(names) if names else None
        pool = (_SMALL, _TINY, _AT_EDGES, _LARGE)[len(seen) % 4 if draw % 4 else rng.randrange(4)]
        values = [rng.choice(pool if name == leading else rng.choice([pool, _TINY, _SMALL, _SMALL])) for name in names]
        sizes = dict(zip(names, values))
        exists = all(substitute(size, sizes) >= 0 for node in graph.inputs for size in node.shape)
        if exists and (key := tuple(values)) not in seen and work_at(graph, sizes) <= most_work:
            seen.add(key)
            yield sizes


def fitting_sizes(graph: Graph, seed: int = 0) -> Sizes:
    """Values that meet the graph's requirements: drawn ones if they are found, or else its hints."""
    if not binding_axes(graph):
        return {}
    conditions, hints = requirements(graph), assumptions_of(graph).hints
    typical = {name: hints[name] for name in binding_axes(graph)}
    most_work = max(work_at(graph, dict.fromkeys(typical, max(_AT_EDGES))), work_at(graph, typical))
    for sizes in (*drawn_sizes(graph, seed, most_work), typical):
        if all(condition.substituted(sizes) is not False for condition in conditions):
            return sizes
    raise ShapeError(f"found no sizes for {graph.name}, which needs {' and '.join(map(str, conditions))}; give some")


def type_at(type: TensorType, sizes: Mapping[Any, int]) -> TensorType:
    """`sizes` may be given by name."""
    names = symbols_of(*type.shape)
    values = {name: sizes[key] for name in names for key in (name, name.name) if key in sizes}
    if missing := names - values.keys():
        raise ShapeError(f"no value was given for the size {min(missing)} of {type}")
    return type.with_shape([substitute(size, values) for size in type.shape])


def for_inputs(graph: Graph, inputs: Sequence[Array]) -> Graph:
    """The graph with no open sizes but those that depend on values."""
    return for_shapes(graph, map(np.shape, inputs)) if binding_axes(graph) else graph


def with_carriers(graph: Graph) -> Graph:
    """With an empty input for each open size that no axis of an input gives, and no hints for sizes that it lacks."""
    lacking = sorted(graph.symbols - {*binding_axes(graph), *bound_within(graph)})
    carriers = [ops.input(type=TensorType(BOOL, (0, of_atom(name))), name=f"size_{name.name}") for name in lacking]
    hints = {name: value for name, value in graph.hints.items() if name in graph.symbols}
    return graph.with_outputs(graph.outputs, [*graph.inputs, *carriers]).with_conditions(graph.conditions, hints)


def work_at(graph: Graph, sizes: Mapping[Symbol, int]) -> int:
    """About how many elements a run reads and computes, with each size that depends on values at its bound."""
    values = dict(sizes)

    def value(size: Dim) -> int:
        return max(substitute(size, dict.fromkeys(symbols_of(size), _UNBOUNDED_COUNT) | values), 0)

    total = 0
    for node in (*graph.inputs, *graph.nodes):
        for name, bound in zip(bound_by(node), node.attrs.get("bounds", ())):
            values[name] = _UNBOUNDED_COUNT if bound is None else value(bound)
        midway = {name: value(node.attrs.length) // 2 for name in symbols_of(node.attrs.get("counter"))}
        inner = sum(work_at(body, values | midway) for body in nested_graphs(node).values())
        if node.op is ops.scan:
            inner = value(node.attrs.length) * (inner + _WORK_OF_A_STEP * len(node.attrs.body.nodes))
        total += inner + (value(node.size) if isinstance(node.type, TensorType) else 0)
    return total
