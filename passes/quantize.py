"""Quantization as a pass. It is in no level, since it changes results by far more than rounding does."""

from collections.abc import Iterable

from graphc.errors import PassError
from graphc.ir import Graph
from graphc.quantization.plan import make_plan
from graphc.quantization.samples import Samples, calls_from
from graphc.quantization.settings import Mode, checked_settings
from graphc.rewrite import PRECISION, graph_pass


def _tolerance(*, mode: str | None, samples: Samples | None, **_: object) -> float:
    """A few times a layer's usual error. Calibrated ranges also clip, on inputs that are unlike the samples."""
    return 0.3 if mode == Mode.INT4 or samples is not None else 0.1 if mode == Mode.DYNAMIC else 0.05


@graph_pass(numerics=PRECISION, whole=True, tolerance=_tolerance)
def quantize(
    graph: Graph,
    *,
    mode: str | None = None,
    samples: Samples | None = None,
    keep: str | Iterable[str] = (),
    block: int = 32,
    full_range: bool = False,
) -> Graph:
    """Stores weights as 8-bit or 4-bit integers, and in the modes dynamic and static rounds activations to 8 bits."""
    settings = checked_settings(mode, samples is not None, keep, block, full_range)
    if samples is not None and settings.mode is not Mode.STATIC:
        raise PassError(f"samples calibrate the mode static; the mode {settings.mode} takes none")
    return make_plan(graph, settings, [] if samples is None else calls_from(samples, graph)).result()
