"""DLPack for the dtypes that NumPy's own exchange refuses. They travel as unsigned integers, under their own code."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_UNSIGNED = 1
_CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}
_KINDS = {"i": 0, "u": _UNSIGNED, "f": 2, "c": 5, "b": 6}
_DESCRIBER_OFFSET = 40
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
"""Of `dl_tensor.dtype.code`, by the name of the capsule."""

# Prototypes of their own, since the attributes of `pythonapi` are shared with the whole process.
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def to_capsule(array: NDArray[Any], **options: Any) -> object:
    """`array.__dlpack__(**options)`, for bfloat16 too."""
    if array.dtype.name not in _CODES:
        return array.__dlpack__(**options)
    return _with_code(array.view(f"u{array.itemsize}").__dlpack__(**options), _CODES[array.dtype.name])


def type_code(dtype: np.dtype[Any]) -> int:
    """The bits of its `DLDataType`."""
    return (_CODES[dtype.name] if dtype.name in _CODES else _KINDS[dtype.kind]) | dtype.itemsize * 8 << 8 | 1 << 16


def describer_of(library_type: Any) -> int:
    """The address of `dltensor_from_py_object_no_sync` in a tensor type's C exchange API."""
    api = _pointer_of(library_type.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    return ctypes.c_size_t.from_address(api + _DESCRIBER_OFFSET).value


def as_array(value: object, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """`np.asarray`, which also takes what another library offers only through DLPack, such as PyTorch's bfloat16."""
    if hasattr(value, "__dlpack__") and not isinstance(getattr(value, "dtype", None), np.dtype):
        name = str(getattr(value, "dtype", "")).rpartition(".")[2]
        if name in _CODES or not hasattr(value, "__array__"):
            value = imported(value.__dlpack__)
    return np.asarray(value, dtype)


class _AsUnsigned:
    """Shows NumPy a producer's tensor in a dtype that it knows, and remembers the true one."""

    def __init__(self, export: Callable[..., object]) -> None:
        self._export = export
        self.dtype_name: str | None = None

    def __dlpack__(self, **options: object) -> object:
        capsule = self._export(**options)
        self.dtype_name = next((name for name, code in _CODES.items() if code == _code_of(capsule).value), None)
        return _with_code(capsule, _UNSIGNED) if self.dtype_name else capsule


def imported(export: Callable[..., object]) -> NDArray[np.generic]:
    """Takes a tensor's `__dlpack__`."""
    producer: Any = _AsUnsigned(export)
    array = np.from_dlpack(producer)
    if producer.dtype_name:
        import ml_dtypes  # noqa: F401  (it teaches NumPy the names)
    return array.view(producer.dtype_name or array.dtype)


def _code_of(capsule: object) -> ctypes.c_uint8:
    name = _name_of(capsule)
    return ctypes.c_uint8.from_address(_pointer_of(capsule, name) + _CODE_OFFSETS[name])


def _with_code(capsule: object, code: int) -> object:
    _code_of(capsule).value = code
    return capsule
