"""ONNX's 4-bit integers, which graphc holds in 8 bits."""

from collections.abc import Iterable

import ml_dtypes
import numpy as np
import onnx

from graphc.ir import Array, DType

WIDE_DTYPES: dict[int, DType] = {onnx.TensorProto.INT4: np.dtype(np.int8), onnx.TensorProto.UINT4: np.dtype(np.uint8)}
CODES: dict[str, int] = {"int4": onnx.TensorProto.INT4, "uint4": onnx.TensorProto.UINT4}


def fits(array: Array) -> bool:
    low = -8 if array.dtype == np.int8 else 0
    return array.dtype in WIDE_DTYPES.values() and bool(array.size and low <= array.min() and array.max() < low + 16)


def narrowed(array: Array) -> Array:
    return array.astype(ml_dtypes.int4 if array.dtype == np.int8 else ml_dtypes.uint4)


def packed(array: Array) -> Array:
    """Two to a byte, the first in the low bits."""
    flat = array.ravel().view(np.uint8) & 15
    pairs = flat[::2].copy()
    pairs[: len(flat) // 2] |= flat[1::2] << 4
    return pairs


def unpacked(pairs: Array, dtype: DType) -> Array:
    """Along the last axis, which doubles."""
    pairs = pairs.view(dtype)
    return np.stack([pairs << 4 >> 4, pairs >> 4], -1).reshape(*pairs.shape[:-1], 2 * pairs.shape[-1])


def only_dequantized(graph: onnx.GraphProto) -> set[str]:
    """The 4-bit initializers whose width nothing can tell, since they are only ever dequantized."""
    names = {tensor.name for tensor in graph.initializer if tensor.data_type in WIDE_DTYPES}
    return names and names - {value.name for value in graph.input} - set(_read_otherwise(graph))


def _read_otherwise(graph: onnx.GraphProto) -> Iterable[str]:
    yield from (value.name for value in graph.output)
    for node in graph.node:
        is_dequantize = node.op_type == "DequantizeLinear" and node.domain in ("", "ai.onnx")
        is_gather = (node.domain, node.op_type) == ("com.microsoft", "GatherBlockQuantized")
        yield from node.input[1:2] if is_dequantize else node.input[1:3] if is_gather else node.input
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _read_otherwise(attribute.g)
