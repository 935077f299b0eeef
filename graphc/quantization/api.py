"""The entry point, which runs the pass."""

from collections.abc import Iterable

from graphc.errors import PassError
from graphc.ir import Graph
from graphc.rewrite import Log, find_pass, optimize

from .samples import Samples


def quantize(
    graph: Graph,
    mode: str | None = None,
    *,
    samples: Samples | None = None,
    keep: str | Iterable[str] = (),
    block: int = 32,
    full_range: bool = False,
    log: Log | None = None,
) -> Graph:
    """The graph with quantized layers, to compile or to save. Inputs and outputs keep their types.

    `mode` is "int8" or "int4" for weights alone, "dynamic", or "static", which is calibrated on `samples` and is the
    default if there are any. `keep` names the ops, module paths and ONNX nodes to leave as they are.
    """
    if not isinstance(graph, Graph):
        raise PassError(f"quantize takes a graph, not {type(graph).__name__}; get one from f.graph(...) or graphc.load")
    options = {"mode": mode, "samples": samples, "keep": keep, "block": block, "full_range": full_range}
    return optimize(graph, passes=[find_pass("quantize").with_options(**options)], log=log)
