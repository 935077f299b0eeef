"""Arrays to feed a graph: ordinary values, edge values, and every awkward way to lie in memory."""

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

from graphc.errors import GraphcError
from graphc.ir import BOOL, Array, DType, Graph, TensorType, is_complex, is_float, real_dtype, value_range

from .sizing import fitting_sizes, type_at

LAYOUTS = "dense", "strided", "reversed", "transposed", "unaligned", "read_only"

_EDGE_SHARE = 0.15


def edge_values(dtype: DType) -> Array:
    """The values of `dtype` at which code most often goes wrong."""
    if dtype == BOOL:
        return np.array([False, True])
    if is_complex(dtype):
        parts = edge_values(real_dtype(dtype))
        return np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()
    if not is_float(dtype):
        least, greatest = map(int, value_range(dtype))
        values = [0, 1, 2, -1, least, least + 1, greatest - 1, greatest, 8 * dtype.itemsize]
        return np.array([value for value in values if value >= least], dtype)
    info = ml_dtypes.finfo(dtype)
    limits = [float(limit) for limit in (info.max, info.smallest_normal, info.smallest_subnormal)]
    magnitudes = np.array([0, 0.5, 1, 2.5, 100, 30000, np.inf, *limits])
    return np.array([np.nan, *magnitudes, *-magnitudes]).astype(dtype)


def random_array(type: TensorType, rng: np.random.Generator, *, edges: bool = False) -> Array:
    """Standard normal floats, or small integers. With `edges`, about one element in seven is an edge value."""
    if is_complex(type.dtype):
        pairs = TensorType(real_dtype(type.dtype), (*type.shape, 2))
        return random_array(pairs, rng, edges=edges).view(type.dtype)[..., 0]
    if is_float(type.dtype):
        values: Array = rng.standard_normal(type.shape)
    else:
        values = rng.integers(-9 * (type.dtype.kind == "i"), 2 if type.dtype == BOOL else 10, type.shape)
    array = np.array(values).astype(type.dtype)
    if edges:
        chosen = np.asarray(rng.random(type.shape) < _EDGE_SHARE)
        array[chosen] = rng.choice(edge_values(type.dtype), int(chosen.sum()))
    return array


def laid_out(array: Array, layout: str) -> Array:
    """A new array with the same values, which lies in memory in one of the `LAYOUTS`."""
    match layout:
        case "dense" | "read_only":
            result = np.empty(array.shape, array.dtype)
        case "strided":
            result = _every(2, np.zeros([2 * size for size in array.shape], array.dtype))
        case "reversed":
            result = _every(-1, np.empty(array.shape, array.dtype))
        case "transposed":
            result = np.empty(array.shape, array.dtype, order="F")
        case "unaligned":
            result = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
        case _:
            raise GraphcError(f"unknown layout {layout!r}; use one of {', '.join(LAYOUTS)}")
    result[...] = array
    result.flags.writeable = layout != "read_only"
    return result


def _every(step: int, array: Array) -> Array:
    key: Any = (*[slice(None, None, step)] * array.ndim, ...)
    return array[key]


def random_inputs(
    graph: Graph, seed: int = 0, *, edges: bool = False, awkward: bool = False, sizes: Mapping[Any, int] | None = None
) -> list[Array]:
    """An array for each input. With `awkward`, each has a layout drawn from `LAYOUTS`.

    `sizes` gives the open sizes by name. Without it they are drawn too.
    """
    rng, sizes = np.random.default_rng(seed), fitting_sizes(graph, seed) if sizes is None else sizes
    arrays = [random_array(type_at(node.tensor_type, sizes), rng, edges=edges) for node in graph.inputs]
    return [laid_out(array, rng.choice(LAYOUTS)) for array in arrays] if awkward else arrays
