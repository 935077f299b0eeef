"""The kernels that sort and select. Each row is ordered by one thread."""

from .kernel import sort_kernel

__all__ = ["sort_kernel"]
