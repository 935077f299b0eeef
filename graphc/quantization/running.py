"""Runs a graph on samples."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from graphc.errors import UnsupportedError
from graphc.execution import Compiled
from graphc.ir import Array, Graph, TensorType, evaluate_graph
from graphc.ir.signature import binding_axes
from graphc.ir.sizes import assuming
from graphc.ir.specialize import for_shapes

from .samples import Call

_ELEMENTS_WORTH_COMPILING = 10**7


def results_of(graph: Graph, calls: Sequence[Call]) -> Iterator[Sequence[Array]]:
    """Natively, unless the interpreter would finish before the compiler."""
    with assuming(None):
        first = for_shapes(graph, [array.shape for array in calls[0]]) if binding_axes(graph) else graph
        run = partial(evaluate_graph, graph)
        elements = sum(node.size for node in first.nodes if isinstance(node.type, TensorType))
        if elements * len(calls) > _ELEMENTS_WORTH_COMPILING:
            with suppress(UnsupportedError):  # not every platform runs native code
                run = partial(_call, Compiled(graph, passes="O2,-winograd"))
    for call in calls:
        with assuming(None):
            results = run(call)
        yield results


def _call(function: Compiled, call: Call) -> list[Array]:
    results = function(*call)
    return list(results) if isinstance(results, tuple) else [results]
