"""A graph at each stage of its compilation."""

import itertools
import os
from enum import StrEnum

from graphc import api
from graphc.errors import GraphcError, PassError
from graphc.execution import Compiled
from graphc.execution.per_shape import PerShape
from graphc.ir import Graph, abridged
from graphc.rewrite import Log, Pipeline, find_backend, find_pass, optimize, resolve_pipeline


class Stage(StrEnum):
    TRACED = "traced"
    OPTIMIZED = "optimized"
    LOOPS = "loops"
    LLVM = "llvm"
    ASM = "asm"


def listing(
    graph: Graph, stage: Stage, opt_level: int = 2, backend: str = "llvm", passes: Pipeline | None = None
) -> str:
    """The text of one stage. Graphs come without the elements of their large constants."""
    steps = resolve_pipeline(opt_level, passes)
    find_backend(backend)
    if stage in (Stage.TRACED, Stage.OPTIMIZED):
        return abridged(graph if stage == Stage.TRACED else optimize(graph, passes=steps))
    executable = Compiled(graph, backend=backend, passes=steps).executable
    if isinstance(executable, PerShape):
        raise GraphcError("a plug-in takes only fixed sizes, so each shape has code of its own; give one with -i")
    if (text := executable.listing(str(stage))) is None:
        raise GraphcError(f"the back end {backend!r} has no stage {str(stage)!r}")
    return text


def graph_after(graph: Graph, name: str, opt_level: int = 2, passes: Pipeline | None = None) -> Graph:
    """The graph after the pipeline's last run of the pass `name`."""
    steps = resolve_pipeline(opt_level, passes)
    runs = [position for position, step in enumerate(steps) if step.name == name]
    if not runs:
        names = ", ".join(dict.fromkeys(step.name for step in steps)) or "nothing"
        raise PassError(f"this pipeline does not run {find_pass(name).name}; it runs: {names}")
    return optimize(graph, passes=steps[: runs[-1] + 1])


def optimize_for(
    path: str | os.PathLike[str] | None,
    graph: Graph,
    opt_level: int = 2,
    passes: Pipeline | None = None,
    log: Log | None = None,
) -> Graph:
    """Optimizes a graph that is to be saved to `path`. For ONNX, whose ops are composites, it stops at `decompose`."""
    steps = resolve_pipeline(opt_level, passes)
    if path is not None and api.is_onnx(path):
        steps = list(itertools.takewhile(lambda step: step.name != "decompose", steps))
    return optimize(graph, passes=steps, log=log)
