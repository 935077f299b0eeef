"""Inputs as the command line gives them: `float32[8,3]`, `x.npy`, `xs.npz` or `0.5`, each perhaps after `name=`."""

import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple, TypeAlias

import numpy as np

from graphc.errors import GraphcError, ParseError
from graphc.ir import Array, DType, TensorType, is_complex, is_float, parse_type

Input: TypeAlias = TensorType | Array | bool | int | float


class Inputs(NamedTuple):
    ordered: list[Input]
    named: dict[str, Input]
    archives: dict[str, list[str]]
    """Each `.npz` that was given whole, with the names in it."""


def parse_inputs(texts: Sequence[str]) -> Inputs:
    inputs = Inputs([], {}, {})
    for text in texts:
        name, equals, value = text.partition("=")
        named: dict[str, Input] = {}
        if equals and not os.path.isfile(text):
            named[name] = _parse_input(value)
        elif text.lower().endswith(".npz"):
            inputs.archives[text] = list(arrays := _read_archive(text))
            # What `run` and np.savez call the arrays that have only a position.
            if any(list(arrays) == [f"{prefix}{i}" for i in range(len(arrays))] for prefix in ("output", "arr_")):
                inputs.ordered.extend(arrays.values())
            else:
                named |= arrays
        else:
            inputs.ordered.append(_parse_input(text))
        for name in named.keys() & inputs.named.keys():
            raise GraphcError(f"the input {name!r} was given twice")
        inputs.named.update(named)
    return inputs


def restored(given: Input, dtype: DType) -> Input:
    """Files hold bfloat16 as float32, so an input of that dtype takes a float32 array that holds only such values."""
    if dtype.name == "bfloat16" and isinstance(given, np.ndarray) and given.dtype == np.float32:
        high, low = np.divmod(given.view(np.uint32), 1 << 16)
        if not low.any():
            return np.asarray(high, np.uint16).view(dtype)
    return given


def filled(given: Input, rng: np.random.Generator) -> Array | bool | int | float:
    """Random values for a type: floats are standard normal, and the rest 0 or 1, which most indices may be."""
    if not isinstance(given, TensorType):
        return given
    if is_complex(given.dtype):
        return given.store(rng.standard_normal(given.shape) + 1j * rng.standard_normal(given.shape))
    values = rng.standard_normal(given.shape) if is_float(given.dtype) else rng.integers(2, size=given.shape)
    return given.store(values)


def _parse_input(text: str) -> Input:
    if text.lower().endswith(".npy"):
        with _reading(text, "a .npy file"), open(text, "rb") as file:
            return _read_array(file)
    if member := re.fullmatch(r"(.*?\.npz)(?::(.*))?", text, re.IGNORECASE):
        return _one_of(*member.groups())
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    with suppress(ValueError):
        return int(text) if re.fullmatch(r"[-+]?[0-9]+", text) else float(text)
    if "[" not in text:
        raise ParseError(
            f"cannot read the input {text!r}; give a type such as float32[8,3], a .npy or .npz file, or a number"
        )
    try:
        return parse_type(text)
    except ParseError as error:
        raise ParseError(f"cannot read the input {text!r}: {error.reason}") from None


def _one_of(path: str, name: str | None) -> Array:
    arrays = _read_archive(path)
    if name is None and len(arrays) == 1:
        (name,) = arrays
    if name not in arrays:
        raise GraphcError(f"name one array, as in {path}:NAME; {path} holds: {', '.join(arrays) or 'none'}")
    return arrays[name]


def _read_archive(path: str) -> dict[str, Array]:
    with _reading(path, "a .npz file"), zipfile.ZipFile(path) as archive:
        return {name.removesuffix(".npy"): _read_array(archive.open(name)) for name in archive.namelist()}


def _read_array(file: IO[bytes]) -> Array:
    array = np.lib.format.read_array(file, allow_pickle=False)
    return array.astype(TensorType.of(array).dtype, copy=False)


@contextmanager
def _reading(path: str, kind: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GraphcError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # NumPy lets several kinds of error out of a damaged header
        raise ParseError(f"{path} is not {kind} of numbers: {error}") from None
