"""Runs a graph with open sizes through static code, which is compiled for each set of shapes."""

from collections.abc import Callable
from functools import lru_cache

from graphc.ir import Array, Graph, Shape
from graphc.ir.graph import symbols_in
from graphc.ir.specialize import for_shapes
from graphc.rewrite import Pipeline, resolve_pipeline
from graphc.rewrite.registry import backend_takes_open_sizes
from graphc.transforms.counters import without_counters

from .executable import Executable
from .profile import Profile

_MAX_SHAPES = 256


def takes_open_sizes(opt_level: int, backend: str, passes: Pipeline | None) -> bool:
    """A plug-in sees open sizes only if it has asked to."""
    return backend_takes_open_sizes(backend) and all(p.takes_open_sizes for p in resolve_pipeline(opt_level, passes))


def ops_take_open_sizes(graph: Graph) -> bool:
    strangers = (node for node in graph.walk() if not node.op.takes_open_sizes)
    return not any(symbols_in((node.attrs, *(x.type for x in node.operands))) for node in strangers)


def as_plugins_take(graph: Graph, backend: str) -> Graph:
    """A loop's counter is an open size, even in a graph whose inputs are all fixed."""
    return graph if backend_takes_open_sizes(backend) and ops_take_open_sizes(graph) else without_counters(graph)


class PerShape(Executable):
    def __init__(self, graph: Graph, compile: Callable[[Graph], Executable]) -> None:
        super().__init__(graph)

        @lru_cache(_MAX_SHAPES)
        def executable(*shapes: Shape) -> Executable:
            return compile(for_shapes(graph, shapes))

        self._executable = executable

    def __call__(self, *inputs: Array) -> list[Array]:
        return self._executable(*(array.shape for array in inputs))(*inputs)

    def profile(self, *inputs: Array) -> Profile | None:
        return self._executable(*(array.shape for array in inputs)).profile(*inputs)
