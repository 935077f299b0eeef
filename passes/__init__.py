"""The built-in passes, one to a file. Importing this package registers them and the levels."""

from . import levels, quantize

__all__ = ["levels", "quantize"]
