"""The named results of a run, as text, JSON or a file."""

import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from graphc.errors import GraphcError
from graphc.files import replacing
from graphc.ir import Array, TensorType


def describe_results(results: Mapping[str, Array], *, values: bool = True) -> str:
    """Each result's name and type, and then its values, of which a large array shows only the corners."""
    return "".join(
        f"{name}: {TensorType.of(array)}\n" + (f"{np.array2string(_portable(array))}\n" if values else "")
        for name, array in results.items()
    )


def results_as_json(results: Mapping[str, Array]) -> str:
    """JSON has no NaN or infinity, so those are the strings "nan", "inf" and "-inf". A complex number is a pair."""

    def entry(array: Array) -> dict[str, object]:
        plain = np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else _portable(array)
        values = np.where(np.isfinite(plain), plain.astype(object), plain.astype(str).astype(object))
        return {"dtype": array.dtype.name, "shape": array.shape, "values": values.tolist()}

    return json.dumps({name: entry(array) for name, array in results.items()}) + "\n"


def save_results(results: Mapping[str, Array], path: str | os.PathLike[str]) -> None:
    """Writes a `.npz` file, or a `.npy` file if there is one result."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".npz", ".npy"):
        raise GraphcError(f"cannot tell what to write to {path}: the name must end in .npz or .npy")
    if suffix == ".npy" and len(results) != 1:
        raise GraphcError(f"cannot write {len(results)} results to {path}: use .npz, or .npy for exactly one")
    with replacing(path) as temporary, temporary.open("wb") as file:
        if suffix == ".npy":
            np.save(file, _portable(*results.values()))
            return
        with zipfile.ZipFile(file, "w") as archive:  # np.savez would mistake some names for its own parameters
            for name, array in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _portable(array))


def _portable(array: Array) -> Array:
    """NumPy's files cannot hold bfloat16, and float32 holds all of its values."""
    return array.astype(np.float32) if array.dtype.kind == "V" else array
