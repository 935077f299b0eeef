"""NumPy's functions, written on nodes. Importing a family registers its functions."""

from . import (
    assignment,
    creation,
    joining,
    linalg,
    matrices,
    padding,
    pointwise,
    products,
    reductions,
    selection,
    sequences,
    shapes,
    sorting,
    statistics,
    ufunc_methods,
    ufuncs,
)
from .registry import IMPLEMENTATIONS

__all__ = [
    "IMPLEMENTATIONS",
    "assignment",
    "creation",
    "joining",
    "linalg",
    "matrices",
    "padding",
    "pointwise",
    "products",
    "reductions",
    "selection",
    "sequences",
    "shapes",
    "sorting",
    "statistics",
    "ufunc_methods",
    "ufuncs",
]
