"""Runs a pipeline, or finds its result in the disk cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from operator import attrgetter

from graphc.ir import Graph, Literal, Node
from graphc.ir.limits import check_limits
from graphc.ir.node import BUILT_IN_OPS
from graphc.rewrite import Pass, Pipeline, optimize, resolve_pipeline
from graphc.rewrite.rules import is_built_in
from graphc.target import current_tuning

from . import derived, disk_cache
from .phases import timed

digest = attrgetter("digest")


def describe(
    graph: Graph, of_constant: Callable[[Literal], object], of_node: Callable[[Node], object]
) -> Iterator[object]:
    """The graph as plain values, for a key. The functions say what else matters about a constant and a node."""
    numbers = {node: number for number, node in enumerate((*graph.inputs, *graph.nodes))}
    for node in numbers:
        yield node.op.name, [numbers[operand] for operand in node.operands], of_node(node)
        for value in node.attrs.values():
            if isinstance(value, Graph):
                yield list(describe(value, of_constant, of_node))
            else:
                yield (
                    (value.array.dtype.name, value.array.shape, of_constant(value))
                    if isinstance(value, Literal)
                    else value
                )
    yield graph.name, graph.output_names, [numbers[node] for node in graph.outputs]
    yield graph.conditions, sorted(graph.hints.items())


def literals_in(nodes: Iterable[Node]) -> list[Literal]:
    return [value for node in nodes for value in node.attrs.values() if isinstance(value, Literal)]


def describe_pipeline(steps: Sequence[Pass]) -> object:
    """For a key. None if that could not tell when a pass changes: it is someone else's, or reads a file of samples."""
    functions = [function for step in steps for function in (step.function, *(rule.function for rule in step.rules))]
    if not all(map(is_built_in, functions)) or any(step.options.get("samples") is not None for step in steps):
        return None
    return [(step.name, step.options, [rule.name for rule in step.rules]) for step in steps], current_tuning()


def optimized(graph: Graph, opt_level: int, passes: Pipeline | None, keeps_graph: bool = True) -> Graph:
    steps = resolve_pipeline(opt_level, passes)
    check_limits(graph)
    nodes = list(graph.walk())
    pipeline = describe_pipeline(steps) if BUILT_IN_OPS.issuperset(node.op for node in nodes) else None
    key, sources = None, literals_in(nodes)
    if keeps_graph and steps and pipeline and disk_cache.folder():
        with timed("cache"):
            key = disk_cache.key_of(pipeline, *describe(graph, digest, lambda node: node.origin))
            if (found := derived.read(key, sources)) is not None:
                return found
    with timed("optimize") if steps else nullcontext():
        result = optimize(graph, opt_level, passes=passes)
    if key:
        with timed("cache"):
            derived.write(key, result, sources)
    return result
