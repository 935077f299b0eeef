"""The released home of the math functions."""

from graphc._moved import reexport

__all__ = ["FUNCTIONS", "from_libm", "lane_by_lane"]  # noqa: F822
__getattr__ = reexport(__name__, dict.fromkeys(__all__, "graphc.backends.loops.vector_math"))
