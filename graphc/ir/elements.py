"""The elements of a constant as text, both ways, without the loss of a bit."""

import re
from collections.abc import Sequence

import numpy as np

from .dtypes import BOOL, Array, DType, is_complex, is_float, real_dtype, value_range, working_dtype

_INTEGER = re.compile(r"[-+]?[0-9]{1,20}")
_DECIMAL = re.compile(r"[-+]?(?:[0-9.][0-9.eE+-]*|inf|nan)")


def real_elements(array: Array) -> Array:
    """A complex element is written as two: its real part, and then its imaginary one."""
    return np.ascontiguousarray(array).view(real_dtype(array.dtype)) if is_complex(array.dtype) else array


def format_elements(array: Array) -> list[str]:
    """The shortest digits that read back to the same bits, or else the bits themselves, as for an unusual NaN."""
    flat = array.ravel()
    if not is_float(flat.dtype):
        return [str(value).lower() for value in flat.tolist()]
    with np.errstate(all="ignore"):
        texts: list[str] = (
            (flat.astype(working_dtype(flat.dtype)) if flat.dtype.kind == "V" else flat).astype(str).tolist()
        )
    for position in np.flatnonzero(_bits(parse_elements(texts, flat.dtype)) != _bits(flat)):
        texts[position] = hex(_bits(flat)[position])
    return texts


def is_element(text: str, dtype: DType) -> bool:
    if dtype == BOOL:
        return text in ("true", "false")
    if not is_float(dtype):
        least, greatest = value_range(dtype)
        return bool(_INTEGER.fullmatch(text)) and least <= int(text) <= greatest
    return len(text) <= 2 + 2 * dtype.itemsize if text.startswith("0x") else bool(_DECIMAL.fullmatch(text))


def parse_elements(texts: Sequence[str], dtype: DType) -> Array:
    """A vector, from tokens that have passed `is_element`."""
    if not is_float(dtype):
        return np.array([text == "true" if dtype == BOOL else int(text) for text in texts], dtype)
    with np.errstate(all="ignore"):
        values = np.array([0.0 if text.startswith("0x") else float(text) for text in texts]).astype(dtype)
    for position, text in enumerate(texts):
        if text.startswith("0x"):
            _bits(values)[position] = int(text, 16)
    return values


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")
