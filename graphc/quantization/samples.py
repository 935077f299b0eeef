"""Samples of a graph's inputs, as people save them, sorted into calls."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from graphc.dlpack import as_array
from graphc.errors import GraphcError, PassError
from graphc.ir import Array, Graph, TensorType, is_float, kind_of
from graphc.ir.signature import binding_axes
from graphc.ir.sizes import is_open
from graphc.ir.specialize import for_shapes

Samples: TypeAlias = str | os.PathLike[str] | Array | Mapping[str, Any] | Sequence[Any]
"""A .npz or .npy file, an array, or an array for each input by name or in a tuple; or a list of any of those."""
Call: TypeAlias = list[Array]

_ROWS_PER_CALL = 4
"""Of a batch of open size. All the activations of a call are held at once."""


def calls_from(samples: Samples, graph: Graph) -> list[Call]:
    if isinstance(samples, list):
        if not samples:
            raise PassError("the list of samples is empty")
        return [call for part in samples for call in calls_from(part, graph)]
    types = {name: node.tensor_type for name, node in zip(graph.input_names, graph.inputs)}
    is_file = isinstance(samples, str | os.PathLike)
    try:
        arrays = _by_input(_read(samples) if isinstance(samples, str | os.PathLike) else samples, list(types))
        calls = _split({name: _converted(name, arrays[name], type) for name, type in types.items()}, types)
        if binding_axes(graph):
            for shapes in {tuple(array.shape for array in call) for call in calls}:
                for_shapes(graph, shapes)
    except GraphcError as error:
        raise PassError(f"cannot use the samples{f' in {samples}' if is_file else ''}: {error}") from None
    return calls


def _read(path: str | os.PathLike[str]) -> Array | dict[str, Array]:
    try:
        with open(path, "rb") as file:
            if not zipfile.is_zipfile(file):
                if Path(path).suffix == ".npz":
                    raise GraphcError("it is cut short, or is not a .npz or .npy file of numbers")
                file.seek(0)
                return np.lib.format.read_array(file, allow_pickle=False)
            with zipfile.ZipFile(file) as archive:
                return {name.removesuffix(".npy"): _member(archive, name) for name in archive.namelist()}
    except OSError as error:
        raise GraphcError(error.strerror or str(error)) from None
    except (GraphcError, MemoryError):
        raise
    except Exception as error:  # NumPy lets several kinds of error out of a damaged header
        raise GraphcError(f"it is not a .npz or .npy file of numbers: {error}") from None


def _member(archive: zipfile.ZipFile, name: str) -> Array:
    try:
        return np.lib.format.read_array(archive.open(name), allow_pickle=False)
    except ValueError as error:
        raise GraphcError(f"{name.removesuffix('.npy')!r} is not an array of numbers: {error}") from None


def _by_input(given: object, names: Sequence[str]) -> Mapping[str, object]:
    listed = f"the inputs are: {', '.join(names) or 'none'}"
    if isinstance(given, Mapping):
        if not given:
            raise GraphcError(f"there are no arrays; {listed}")
        if given.keys() == set(names) or list(given) != [f"arr_{i}" for i in range(len(given))]:
            if unknown := [name for name in given if name not in names]:
                raise GraphcError(f"the array {unknown[0]!r} is for no input; {listed}")
            if missing := [name for name in names if name not in given]:
                raise GraphcError(f"there is no array for the input {missing[0]!r}; {listed}")
            return given
        given = tuple(given.values())
    ordered = given if isinstance(given, tuple) else (given,)
    if len(ordered) != len(names):
        raise GraphcError(f"the number of unnamed arrays is {len(ordered)}, but {listed}")
    return dict(zip(names, ordered))


def _converted(name: str, value: object, type: TensorType) -> Array:
    try:
        given = as_array(value)
    except (TypeError, ValueError) as error:
        raise GraphcError(f"{name!r} is not an array: {error}") from None
    # Integers for a float input are most likely pixels that were not normalized.
    if given.dtype.fields or kind_of(given.dtype) not in {"i": "iu", "u": "iu"}.get(
        kind_of(type.dtype), kind_of(type.dtype)
    ):
        raise GraphcError(f"{name!r} is {given.dtype}, but that input is {type}; give the values that the model takes")
    # An empty cache of keys is a fair sample, so only the first axis and the fixed ones must have elements.
    if given.ndim and not len(given):
        raise GraphcError(f"{name!r} is empty: its shape is {list(given.shape)}")
    with np.errstate(over="ignore"):
        array = given.astype(type.dtype, copy=False)
    wrong = ~np.isfinite(array) if is_float(type.dtype) else array != given
    if wrong.any():
        place = tuple(map(int, np.argwhere(wrong)[0]))
        cause = f"does not fit {type.dtype}" if np.isfinite(given[place]) else "is not finite"
        raise GraphcError(f"{name!r} holds {given[place]} at {list(place)}, which {cause}")
    return array


def _split(arrays: Mapping[str, Array], types: Mapping[str, TensorType]) -> list[Call]:
    # A batch of open size may be cut anywhere, if every input has it.
    firsts = {types[name].shape[:1] if array.ndim == types[name].ndim else () for name, array in arrays.items()}
    rows = _ROWS_PER_CALL if len(firsts) == 1 else 1
    columns = {name: _pieces(name, array, types[name], rows) for name, array in arrays.items()}
    counts = {name: len(arrays[name] if rows > 1 and _is_batch(arrays[name], types[name]) else column)
              for name, column in columns.items()}  # fmt: skip
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
        raise GraphcError(f"the inputs differ in their numbers of samples: {listed}")
    if not any(array.size for array in arrays.values()):
        raise GraphcError(f"{next(iter(arrays))!r} is empty")
    return list(map(list, zip(*columns.values())))


def _is_batch(array: Array, type: TensorType) -> bool:
    return array.ndim == type.ndim > 0 and is_open(type.shape[0])


def _pieces(name: str, array: Array, type: TensorType, open_rows: int) -> list[Array]:
    def fits(shape: Sequence[int], wanted: Sequence[int]) -> bool:
        return len(shape) == len(wanted) and all(is_open(size) or size == own for own, size in zip(shape, wanted))

    if array.ndim and fits(array.shape[1:], type.shape):
        return [array[position, ...] for position in range(len(array))]
    if array.ndim == type.ndim == 0:
        return [array]
    if array.ndim == type.ndim and fits(array.shape[1:], type.shape[1:]):
        rows = open_rows if _is_batch(array, type) else type.shape[0]
        if rows and (_is_batch(array, type) or len(array) % rows == 0):
            return [array[start : start + rows] for start in range(0, len(array), rows)]
    raise GraphcError(
        f"{name!r} has the shape {list(array.shape)}, but that input is {type}; "
        "stack whole inputs along a new first axis, or along their own"
    )
