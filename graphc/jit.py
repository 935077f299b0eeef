"""Where MegEngine keeps `trace`."""

from graphc.errors import TraceError
from graphc.tracing import trace

__all__ = ["TraceError", "trace"]
