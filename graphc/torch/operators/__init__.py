"""The converters, by family. Importing one registers it."""

from . import bags, control, creation, elementwise, gradients, indexing, layers, random, recurrent, reductions, shapes

__all__ = [
    "bags",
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
