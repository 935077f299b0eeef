"""The converters, by family. Importing one registers it."""

from . import control, creation, elementwise, gradients, indexing, layers, random, recurrent, reductions, shapes

__all__ = [
    "control",
    "creation",
    "elementwise",
    "gradients",
    "indexing",
    "layers",
    "random",
    "recurrent",
    "reductions",
    "shapes",
]
