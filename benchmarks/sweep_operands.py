"""The shapes of the sweep, and the arrays that its cases name."""

import functools
import re
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np


class Shape(NamedTuple):
    rows: int
    columns: int
    dtype: type
    image: tuple[int, int, int, int]
    squares: tuple[int, ...]
    """Square matrices, or a stack of them."""


SHAPES = {
    "small": Shape(4, 6, np.float64, (1, 4, 8, 8), (4, 4)),
    "large": Shape(600, 512, np.float64, (1, 64, 56, 56), (200, 200)),
    "thin": Shape(50_000, 3, np.float32, (1, 1, 400, 400), (2000, 3, 3)),
    "wide": Shape(3, 50_000, np.float64, (1, 1024, 8, 8), (50, 16, 16)),
    "odd": Shape(127, 251, np.float32, (3, 5, 67, 53), (37, 37)),
}

_OPERANDS = {
    "x y z": lambda rng, s: rng.standard_normal(s[:2]),
    "p": lambda rng, s: rng.uniform(0.05, 0.95, s[:2]),
    "big": lambda rng, s: rng.uniform(1.5, 9, s[:2]),
    "near1": lambda rng, s: rng.uniform(0.999, 1.001, s[:2]),
    "nans": lambda rng, s: np.where(np.add.outer(range(s[0]), range(s[1])) % 7 == 3, np.nan, rng.random(s[:2])),
    "c": lambda rng, s: rng.standard_normal(s[:2]) + 1j * rng.standard_normal(s[:2]),
    "k j": lambda rng, s: rng.integers(1, 1000, s[:2]),
    "bits": lambda rng, s: rng.integers(0, 3, s[:2]),
    "octets": lambda rng, s: rng.integers(0, 128, s[:2], np.uint8),
    "b d": lambda rng, s: rng.random(s[:2]) < 0.5,
    "v w": lambda rng, s: rng.standard_normal(s.rows * s.columns),
    "row": lambda rng, s: rng.standard_normal(s.columns),
    "column": lambda rng, s: rng.standard_normal(s.rows),
    "few": lambda rng, s: np.sort(rng.standard_normal(5)),
    "some": lambda rng, s: np.sort(rng.standard_normal(min(s.rows * s.columns, 300))),
    "rows": lambda rng, s: rng.permutation(s.rows),
    "columns": lambda rng, s: rng.permutation(s.columns),
    "places": lambda rng, s: rng.permutation(s.rows * s.columns),
    "orders": lambda rng, s: rng.random(s[:2]).argsort(1),
    "right": lambda rng, s: rng.standard_normal((s.columns, min(s.rows, 64))),
    "xyz": lambda rng, s: rng.standard_normal((s.rows, 3)),
    "m n": lambda rng, s: rng.standard_normal(s.squares) / s.squares[-1] + np.eye(s.squares[-1]),
    "spd": lambda rng, s: (a := rng.standard_normal(s.squares)) @ a.mT / s.squares[-1] + np.eye(s.squares[-1]),
    "image other": lambda rng, s: rng.standard_normal(s.image),
    "pixels": lambda rng, s: rng.integers(0, 128, s.image, np.uint8),
    "grid": lambda rng, s: rng.uniform(-1, 1, (s.image[0], *s.image[2:], 2)),
}
_MAKERS = {name: make for names, make in _OPERANDS.items() for name in names.split()}


class Pair(NamedTuple):
    ours: Callable[[], object]
    theirs: Callable[[], object]
    is_determined: bool = True
    """Whether the values can be compared, and not only their types."""


@functools.cache
def _operand(name: str, shape: Shape) -> np.ndarray:
    array = _MAKERS[name](np.random.default_rng(zlib.crc32(name.encode())), shape)
    dtype = {"f": shape.dtype, "c": np.result_type(shape.dtype, np.complex64)}.get(array.dtype.kind, array.dtype)
    return array.astype(dtype)


def operands_of(source: str, shape: Shape) -> dict[str, np.ndarray]:
    """Copies of the arrays that `source` names."""
    names = dict.fromkeys(re.findall(r"(?<![.\w'])\w+\b(?![='])", source))
    return {name: _operand(name, shape).copy() for name in names if name in _MAKERS}


def lines_of(tables: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Each case with each shape. A table's key lists its shapes, and semicolons or lines part its cases."""
    for shapes, table in tables.items():
        for source in filter(None, map(str.strip, re.split("[;\n]", table))):
            yield from ((source, shape) for shape in shapes.split())


def arrays_of(result: object) -> list[np.ndarray]:
    if isinstance(result, tuple | list):
        return [array for part in result for array in arrays_of(part)]
    return [] if result is None else [np.asarray(result)]
