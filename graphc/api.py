"""Compiling a graph, or the file that holds one."""

from graphc.execution import Compiled
from graphc.ir import Graph
from graphc.rewrite import Pipeline


def compile(source: Graph, opt_level: int = 2, backend: str = "llvm", *, passes: Pipeline | None = None) -> Compiled:
    """A function of the graph's inputs, by position or by name. One result comes bare, and several as a tuple."""
    return Compiled(source, opt_level, backend, passes)
