"""Inputs as the command line gives them: `float32[8,3]`, `x.npy` or `0.5`, each perhaps after `name=`."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from graphc.errors import GraphcError, ParseError
from graphc.ir import Array, TensorType, is_float, parse_type

Input: TypeAlias = TensorType | Array | bool | int | float


def parse_inputs(texts: Sequence[str]) -> tuple[list[Input], dict[str, Input]]:
    """Those given in order, and those given by name."""
    ordered: list[Input] = []
    named: dict[str, Input] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or os.path.isfile(text):
            ordered.append(_parse_input(text))
        elif name in named:
            raise GraphcError(f"the input {name!r} was given twice")
        else:
            named[name] = _parse_input(value)
    return ordered, named


def filled(given: Input, rng: np.random.Generator) -> Array | bool | int | float:
    """Random values for a type: floats are standard normal, and the rest 0 or 1, which most indices may be."""
    if not isinstance(given, TensorType):
        return given
    values = rng.standard_normal(given.shape) if is_float(given.dtype) else rng.integers(2, size=given.shape)
    return given.store(values)


def _parse_input(text: str) -> Input:
    if text.lower().endswith(".npy"):
        return _read_array(text)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    with suppress(ValueError):
        return int(text) if re.fullmatch(r"[-+]?[0-9]+", text) else float(text)
    if "[" not in text:
        raise ParseError(f"cannot read the input {text!r}; give a type such as float32[8,3], a .npy file or a number")
    try:
        return parse_type(text)
    except ParseError as error:
        raise ParseError(f"cannot read the input {text!r}: {error.reason}") from None


def _read_array(path: str) -> Array:
    try:
        with open(path, "rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise GraphcError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # NumPy lets several kinds of error out of a damaged header
        raise ParseError(f"{path} is not a .npy file of numbers: {error}") from None
    return array.astype(TensorType.of(array).dtype, copy=False)
