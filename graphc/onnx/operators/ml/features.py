"""Ops that prepare features: scaling, imputing, selecting and encoding."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphc import ops
from graphc.errors import ParseError, ShapeError, UnsupportedError
from graphc.ir import FLOAT32, FLOAT64, INT64, Array, Node, is_float
from graphc.ir.sizes import require

from ...values import known, one_of
from .scores import as_rows, ml_converter

_NUMBERS_ONLY = "graphc has no tensors of strings, so {} must be of numbers"


def _per_feature(x: Node, name: str, values: Sequence[float]) -> Node:
    """One value for all features, or one for each."""
    if len(values) != 1 and not require(x.shape[-1] == len(values)):
        raise ShapeError(f"{name} has {len(values)} values, which do not fit the features {x.type}")
    return ops.constant(value=np.array(values, x.dtype))


@ml_converter("Scaler")
def _scaler(x: Node, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Node:
    x = x if x.dtype == FLOAT64 else ops.astype(x, FLOAT32)
    return ops.astype((x - _per_feature(x, "offset", offset)) * _per_feature(x, "scale", scale), FLOAT32)


@ml_converter("Imputer")
def _imputer(
    x: Node,
    *,
    imputed_value_floats: Sequence[float] = (),
    replaced_value_float: float = 0.0,
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_int64: int = 0,
) -> Node:
    if not is_float(x.dtype):
        return ops.where(
            ops.equal(x, replaced_value_int64), _per_feature(x, "imputed_value_int64s", imputed_value_int64s), x
        )
    is_missing = ops.isnan(x) if math.isnan(replaced_value_float) else ops.equal(x, replaced_value_float)
    return ops.where(is_missing, _per_feature(x, "imputed_value_floats", imputed_value_floats), x)


_NORMS: dict[str, Callable[[Node], Node]] = {
    "MAX": lambda x: ops.max(x, axes=-1, keepdims=True),
    "L1": lambda x: ops.sum(ops.abs(x), axes=-1, keepdims=True),
    "L2": lambda x: ops.sqrt(ops.sum(x * x, axes=-1, keepdims=True)),
}


@ml_converter("Normalizer")
def _normalizer(x: Node, *, norm: str = "MAX") -> Node:
    x = ops.astype(x, FLOAT32)
    divisor = one_of("norm", norm, _NORMS)(x)
    return x / ops.where(ops.equal(divisor, 0), 1, divisor)


@ml_converter("Binarizer")
def _binarizer(x: Node, *, threshold: float = 0.0) -> Node:
    return ops.astype((x if is_float(x.dtype) else ops.astype(x, FLOAT64)) > threshold, x.dtype)


@ml_converter("ArrayFeatureExtractor")
def _array_feature_extractor(x: Node, indices: Node) -> Node:
    indices = ops.check_index(ops.reshape_to(indices, (indices.size,)), size=x.shape[-1], negative=False)
    return ops.gather(ops.expand_dims(x, 0) if x.ndim == 1 else x, indices, axis=-1)


@ml_converter("FeatureVectorizer")
def _feature_vectorizer(*inputs: Node, inputdimensions: Sequence[int]) -> Node:
    """Each input is cut, or padded with zeros, to its dimension."""

    def fitted(x: Node, width: int) -> Node:
        rows = as_rows(ops.reshape_to(x, (x.shape[0], math.prod(x.shape[1:]))) if x.ndim > 2 else x)
        return ops.slice_axis(ops.pad(rows, padding=[(0, 0), (0, width)]), 1, 0, width)

    return ops.concat(*(fitted(*pair) for pair in zip(inputs, inputdimensions, strict=True)), axis=1)


@ml_converter("OneHotEncoder")
def _one_hot_encoder(
    x: Node, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Node:
    if cats_strings:
        raise UnsupportedError(_NUMBERS_ONLY.format("the categories of OneHotEncoder"))
    count = len(cats_int64s)
    places = _looked_up(ops.astype(x, INT64), np.array(cats_int64s, INT64), np.arange(count), count)
    if not zeros:
        places = ops.check_index(places, size=count, failure="unknown_category")
    return ops.astype(ops.equal(ops.expand_dims(places, x.ndim), ops.iota(size=count)), FLOAT32)


@ml_converter("LabelEncoder")
def _label_encoder(
    x: Node,
    *,
    keys_int64s: Sequence[int] = (),
    keys_floats: Sequence[float] = (),
    keys_tensor: Node | None = None,
    values_int64s: Sequence[int] = (),
    values_floats: Sequence[float] = (),
    values_tensor: Node | None = None,
    default_int64: int = -1,
    default_float: float = -0.0,
    default_tensor: Node | None = None,
    default_string: str = "",
    keys_strings: Sequence[str] = (),
    values_strings: Sequence[str] = (),
    classes_strings: Sequence[str] = (),
) -> Node:
    if keys_strings or values_strings or classes_strings:
        raise UnsupportedError(_NUMBERS_ONLY.format("the keys and values of LabelEncoder"))

    def given(integers: Sequence[int], floats: Sequence[float], tensor: Node | None) -> Array:
        if tensor is not None:
            return known(tensor).ravel()
        return np.array(floats, FLOAT32) if floats else np.array(integers, INT64)

    keys, values = given(keys_int64s, keys_floats, keys_tensor), given(values_int64s, values_floats, values_tensor)
    if keys.dtype != x.dtype or len(keys) != len(values):
        raise ParseError(f"{len(keys)} keys of {keys.dtype} do not fit {len(values)} values and the input {x.type}")
    default = default_float if is_float(values.dtype) else default_int64
    return _looked_up(x, keys, values, default if default_tensor is None else known(default_tensor).item())


def _looked_up(x: Node, keys: Array, values: Array, default: float) -> Node:
    """By a binary search. Of equal keys the first counts, and NaN equals NaN."""
    keys, firsts = np.unique(keys, return_index=True)
    values, table, last = values[firsts], ops.constant(value=keys), len(keys) - 1
    place = ops.full(x.shape, 0, INT64)
    for bit in reversed(range(last.bit_length())):
        further = ops.minimum(place + 2**bit, last)
        place = ops.where(ops.gather(table, further, axis=0) <= x, further, place)
    is_found = ops.equal(ops.gather(table, place, axis=0), x)
    result = ops.where(is_found, ops.gather(ops.constant(value=values), place, axis=0), default)
    return ops.where(ops.isnan(x), values[-1].item(), result) if np.isnan(keys[-1]) else result
