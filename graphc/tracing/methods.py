"""The released home of `METHODS`."""

from graphc._moved import reexport

__all__ = ["METHODS"]  # noqa: F822
__getattr__ = reexport(__name__, dict.fromkeys(__all__, "graphc.tracing.arrays.methods"))
