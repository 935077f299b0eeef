"""The element types of the IR. They are NumPy's dtypes, with bfloat16 from ml_dtypes."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from graphc.errors import DTypeError

Array: TypeAlias = np.ndarray[Any, Any]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)

DTYPE_NAMES = (
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float16", "bfloat16", "float32", "float64"),
)
"""Those that passes and back ends compute in."""
ALL_DTYPE_NAMES = (*DTYPE_NAMES, "complex64", "complex128")
_canonical: dict[object, DType] = {}


def as_dtype(spec: DTypeLike | None) -> DType:
    """The supported dtype that `spec` names, in native byte order."""
    try:
        return _canonical[spec]
    except (KeyError, TypeError):
        pass
    if isinstance(spec, str) and spec == "bfloat16":
        import ml_dtypes  # noqa: F401  (slow to load; it teaches NumPy the name)
    try:
        name = np.dtype(spec).name
    except (TypeError, ValueError):
        name = repr(spec)
    if name not in ALL_DTYPE_NAMES:
        raise DTypeError(f"{name} is not a supported dtype; use one of {', '.join(ALL_DTYPE_NAMES)}")
    return _canonical.setdefault(spec, np.dtype(name))


def kind_of(dtype: DType) -> str:
    """NumPy's letter for the dtype's kind (b, i, u, f or c), with bfloat16 counted as a float."""
    return "f" if dtype.kind == "V" else dtype.kind


def is_float(dtype: DType) -> bool:
    return kind_of(dtype) == "f"


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    return kind_of(dtype) in "fc"


def real_dtype(dtype: DType) -> DType:
    """That of the parts of a complex number. Any other dtype is its own."""
    return dtype if not is_complex(dtype) else FLOAT32 if dtype == COMPLEX64 else FLOAT64


def complex_dtype(dtype: DType) -> DType:
    """What a Python complex makes of `dtype`."""
    return COMPLEX64 if is_inexact(dtype) and real_dtype(dtype).itemsize <= 4 else COMPLEX128


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def working_dtype(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` is carried out in: float32 for half precision."""
    return FLOAT32 if is_half(dtype) else dtype


def value_range(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value, which are the identities of max and min."""
    if is_float(dtype):
        return -np.inf, np.inf
    if dtype == BOOL:
        return False, True
    if is_complex(dtype):
        raise DTypeError(f"{dtype.name} has no order here; compare .real, or abs()")
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def common_dtype(*dtypes: DType) -> DType:
    """NumPy's promotion, extended to the pairs with bfloat16 that NumPy refuses."""
    try:
        return as_dtype(np.result_type(*dtypes))
    except np.exceptions.DTypePromotionError:
        return as_dtype(np.result_type(*map(working_dtype, dtypes)))
