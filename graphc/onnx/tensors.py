"""ONNX's element types and tensors, wherever their bytes are kept."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from graphc.errors import ParseError, UnsupportedError
from graphc.ir import DTYPE_NAMES, Array, DType, as_dtype
from graphc.ir.limits import LimitError

from . import nibbles
from .model_file import ModelFile

_ONNX_SPELLING = {"float32": "FLOAT", "float64": "DOUBLE"}
_CODES: dict[str, int] = {
    name: getattr(onnx.TensorProto, _ONNX_SPELLING.get(name, name.upper())) for name in DTYPE_NAMES
}
_NAMES = {code: name for name, code in _CODES.items()}
_LFS_POINTER = b"version https://git-lfs"


def dtype_of(code: int, subject: str = "a tensor") -> DType:
    if code not in _NAMES:
        known = code in onnx.TensorProto.DataType.values()
        name = onnx.TensorProto.DataType.Name(code).lower() if known else f"number {code}"
        raise UnsupportedError(f"{subject} has the element type {name}; graphc has {', '.join(DTYPE_NAMES)}")
    return as_dtype(_NAMES[code])


def code_of(dtype: DType) -> int:
    return nibbles.CODES.get(dtype.name) or _CODES[dtype.name]


def refuse_lfs_pointer(path: Path | str, content: bytes) -> None:
    if content.startswith(_LFS_POINTER):
        raise ParseError(
            f"{path} is a Git LFS pointer, not the file that it stands for; fetch that with `git lfs pull`"
        )


def read_tensor(tensor: onnx.TensorProto, model: ModelFile | None, widen: bool = False) -> Array:
    """With `widen` it holds 4-bit integers, which become 8-bit ones."""
    dtype = (
        nibbles.WIDE_DTYPES[tensor.data_type] if widen else dtype_of(tensor.data_type, f"the tensor {tensor.name!r}")
    )
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"its shape is {list(tensor.dims)}")
        count = math.prod(tensor.dims)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            stored = _read_side_file(tensor, dtype, -(-count // 2) if widen else count, model)
        elif model and (data := model.raw_data(tensor)) is not None:
            stored = data.view(dtype)
        else:
            return numpy_helper.to_array(tensor).astype(dtype) if widen else numpy_helper.to_array(tensor)
        return (nibbles.unpacked(stored, dtype)[:count] if widen else stored).reshape(tuple(tensor.dims))
    except ParseError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise ParseError(f"the tensor {tensor.name!r} is damaged: {error}") from None


def read_sparse_tensor(tensor: onnx.SparseTensorProto, model: ModelFile | None) -> Array:
    values, indices = read_tensor(tensor.values, model), read_tensor(tensor.indices, model)
    try:
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    except (ValueError, IndexError) as error:
        raise ParseError(f"the sparse tensor {tensor.values.name!r} is damaged: {error}") from None
    except MemoryError as error:
        raise LimitError(f"the sparse tensor {tensor.values.name!r} is too large to make dense: {error}") from None
    return dense


def _read_side_file(tensor: onnx.TensorProto, dtype: DType, count: int, model: ModelFile | None) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = entries.get("location", ""), int(entries.get("offset", 0))
    subject = f"the tensor {tensor.name!r} is kept in the side file {location!r}"
    if model is None or (snapshot := model.snapshot) is None:
        raise ParseError(f"{subject}, which a model in memory cannot find; give the model's path instead")
    path = snapshot.path.parent / location
    # A download cache links the model and its side files into one other folder, so that folder counts too.
    folders = snapshot.path.parent.resolve(), snapshot.path.resolve().parent
    if Path(location).is_absolute() or not any(map(path.resolve().is_relative_to, folders)):
        raise ParseError(f"{subject}, which lies outside the model's folder")
    if not path.is_file():
        raise ParseError(f"{subject}, which is missing from {folders[0]}")
    if int(entries.get("length", 0)) not in (0, count * dtype.itemsize) or offset < 0:
        raise ParseError(f"{subject}, but its offset and length do not fit its shape")
    try:
        file = snapshot.side_file(path)
        file.seek(0)
        refuse_lfs_pointer(path, file.read(len(_LFS_POINTER)))
        if (size := file.seek(0, os.SEEK_END)) < (end := offset + count * dtype.itemsize):
            raise ParseError(f"{subject}, which is truncated: it has {size} bytes, not {end}")
        file.seek(offset)
        return np.fromfile(file, dtype, count)
    except OSError as error:
        raise ParseError(f"{subject}, which cannot be read: {error.strerror}") from None
