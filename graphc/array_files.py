"""Named arrays in safetensors files."""

import hashlib
import json
import os
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphc.errors import DTypeError, GraphcError, ParseError
from graphc.files import replacing

Arrays = Mapping[str, NDArray[Any]]

_CODES = {
    **{f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{"bool": "BOOL", "bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2"},
}
_NAMES = {code: name for name, code in _CODES.items()} | {
    **{"F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz"},
    **{"F8_E8M0": "float8_e8m0fnu", "C64": "complex64"},
}
"""Older versions of the library do not know the added ones, so they are read but never written."""
_ALIGNMENT = 8
_RESERVED = "__metadata__"


def write_arrays(arrays: Arrays, path: str | os.PathLike[str]) -> None:
    """Streams the arrays. The library's writers build the file in memory, where they may abort, or make it private."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines(_pieces(arrays))


def digest_of(arrays: Arrays) -> str:
    """The SHA-256 of the file that `write_arrays` writes."""
    digest = hashlib.sha256()
    for piece in _pieces(arrays):
        digest.update(piece)
    return digest.hexdigest()


def read_arrays(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """Not by the library's NumPy reader, which lacks the 8-bit floats."""
    import ml_dtypes  # noqa: F401  (it teaches NumPy their names, and bfloat16)
    from safetensors import SafetensorError, deserialize

    try:
        with open(path, "rb") as file:
            entries = dict(deserialize(file.read()))  # type: ignore[no-untyped-call, unused-ignore]
        return {
            name: np.frombuffer(entry["data"], _NAMES[entry["dtype"]]).reshape(entry["shape"])
            for name, entry in sorted(entries.items())
        }
    except KeyError as error:
        raise ParseError(f"{path} holds an array of the dtype {error}, which graphc cannot read") from None
    except OSError as error:
        raise GraphcError(f"cannot read {path}: {error.strerror or error}") from None
    except (SafetensorError, OverflowError, TypeError, ValueError) as error:
        raise ParseError(f"{path} is not a safetensors file that graphc can read: {error}") from None
    except BaseException as error:
        if type(error).__name__ == "PanicException":  # how the library reports an allocation that failed
            raise MemoryError(f"out of memory while reading {path}") from None
        raise


def _pieces(arrays: Arrays) -> Iterator[bytes | memoryview]:
    names = sorted(arrays, key=lambda name: (-arrays[name].itemsize, name))  # widest first keeps all aligned
    header, end = {}, 0
    for name in names:
        array = arrays[name]
        if array.dtype.name not in _CODES:
            raise DTypeError(f"{name!r} is {array.dtype}, but only these can be saved: {', '.join(_CODES)}")
        if name == _RESERVED or name.encode(errors="replace").decode() != name:
            raise GraphcError(f"a safetensors file cannot hold an array named {name!r}")
        span = end, (end := end + array.nbytes)
        header[name] = {"dtype": _CODES[array.dtype.name], "shape": array.shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    yield struct.pack("<Q", len(text)) + text
    for array in map(arrays.__getitem__, names):
        native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
        yield np.ascontiguousarray(array, native).reshape(-1).view(np.uint8).data
