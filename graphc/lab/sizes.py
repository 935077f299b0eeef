"""Values for open sizes that the user has not given, and pieces of graphs that have open sizes."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import BOOL, Array, Graph, TensorType, specialize
from graphc.ir.signature import assumptions_of, binding_axes, bound_within, requirements, sizes_of_call
from graphc.ir.sizes import Condition, Symbol, is_open
from graphc.ir.sizes.polynomial import constant_of, of_atom
from graphc.testing.reference import SMALL_WORK
from graphc.testing.shrink import Case
from graphc.testing.surgery import work_of

Sizes: TypeAlias = dict[Symbol, int]

_REACH = 1024
_MAX_TRIES = 50_000
_SMALL, _PAST_A_VECTOR = (3, 5, 7, 6), (33, 19, 17, 35)


def describe_sizes(sizes: Mapping[Symbol, int] | Mapping[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in sizes.items())


def has_unbounded_size(graph: Graph) -> bool:
    """An edge value could make it ask for any amount of memory."""
    return any(bound is None for node in graph.walk() if node.op.binds_sizes for bound in node.attrs.bounds)


def typical_sizes_of(graph: Graph, fixed: Mapping[Symbol, int]) -> Sizes:
    """`fixed`, and for each other symbol of the inputs a value near its hint."""
    return nearest_sizes(graph, assumptions_of(graph).hints, fixed)


def nearest_sizes(graph: Graph, wanted: Mapping[Symbol, int], fixed: Mapping[Symbol, int]) -> Sizes:
    """Values near the `wanted` ones that meet the graph's requirements. It is for the call to judge the `fixed`."""
    names = list(binding_axes(graph))
    free = [name for name in names if name not in fixed]
    axes = [Condition(0, "<=", size) for node in graph.inputs for size in node.shape if is_open(size)]
    conditions = [c for c in (*requirements(graph), *axes) if c.symbols <= set(names)] if free else []
    constants = {abs(constant_of(c.slack)) + shift for c in conditions for shift in (0, 1)}
    tries = itertools.count()

    def completed(values: Sizes, left: Sequence[Symbol]) -> Sizes | None:
        if not left:
            return {name: values[name] for name in names}
        name, later = left[0], left[1:]
        decided = [c for c in conditions if name in c.symbols and c.symbols.isdisjoint(later)]
        near = {*range(max(wanted[name] - _REACH, 0), wanted[name] + _REACH), *range(_REACH), *constants}
        for value in sorted(near, key=lambda value: (value == 0 < wanted[name], abs(value - wanted[name]), value)):
            if next(tries) > _MAX_TRIES:
                break
            chosen = {**values, name: value}
            if all(c.substituted(chosen) for c in decided) and (found := completed(chosen, later)):
                return found
        return None

    if (sizes := completed(dict(fixed), free)) is None:
        needs = " and ".join(str(c) for c in conditions if c not in axes)
        raise ShapeError(f"found no values for {', '.join(free)}, where {graph.name} needs {needs}; give them with -i")
    return sizes


def sizes_to_try(graph: Graph, given: Mapping[Any, int]) -> list[Sizes]:
    """As near as the graph allows to: small sizes, ones, an empty axis, sizes past a vector's end, and typical ones."""
    names = list(binding_axes(graph))
    small, larger = (dict(zip(names, itertools.cycle(values))) for values in (_SMALL, _PAST_A_VECTOR))
    for key in given.keys() - {*names, *(name.name for name in names)}:
        raise ShapeError(f"{graph.name} has no open size {key!r}; it has: {', '.join(names)}")
    first = nearest_sizes(
        graph, small, {name: given[key] for name in names for key in (name, name.name) if key in given}
    )

    def candidates() -> Iterator[Sizes]:
        for wanted in (small, dict.fromkeys(names, 1), small | {names[0]: 0}, larger, assumptions_of(graph).hints):
            with suppress(ShapeError):
                yield nearest_sizes(graph, wanted, {})

    most_work = 2 * work_of(specialize(graph, first)) + 20 * SMALL_WORK
    others = [sizes for sizes in candidates() if work_of(specialize(graph, sizes)) <= most_work]
    return list({tuple(sizes.values()): sizes for sizes in (first, *others)}.values())


def standing_alone(part: Graph, whole: Graph) -> Graph:
    """A piece of `whole`, under the same conditions. It gets one more input for each size that its own do not give."""
    if not part.symbols:
        return part
    bound = set(bound_within(part))
    missing = sorted(part.symbols - bound - binding_axes(part).keys())
    inputs = [ops.input(type=TensorType(BOOL, (of_atom(name),)), name=f"size_{name.name}") for name in missing]
    conditions = [condition for condition in whole.conditions if condition.symbols <= part.symbols - bound]
    hints = {name: value for name, value in assumptions_of(whole).hints.items() if name in part.symbols}
    alone = part.with_outputs(part.outputs, [*part.inputs, *inputs]).with_conditions(conditions, hints)
    with suppress(ShapeError):  # trials fall back on the hints
        hints |= typical_sizes_of(alone, {})
    return alone.with_conditions(conditions, hints)


def case_of(part: Graph, arrays: Sequence[Array], whole: Graph, inputs: Sequence[Array]) -> Case:
    """`standing_alone`, with its inputs in a call of `whole`. Raises if it lacks a size that depends on values."""
    alone, sizes = standing_alone(part, whole), sizes_of_call(whole, [array.shape for array in inputs])
    added = [name for name, (position, _) in binding_axes(alone).items() if position >= len(arrays)]
    for name in set(added) - sizes.keys():
        raise ShapeError(f"the size {name} gets its value outside this piece")
    return alone, [*arrays, *(np.zeros(sizes[name], BOOL) for name in added)]
