"""A float32 that a branch may have left as a Python number. Arithmetic among such numbers is done in both precisions.

After `t = 1.7e9; if reset: t = x[0]`, `t + 1` rounds to float32 only in the calls that have been reset.
"""

import functools
from typing import Any

import numpy as np

from ..numpy.registry import Args
from .array import Form, as_form, is_python_scalar, is_traced
from .dispatch import call_numpy


def _twin_of(value: Any) -> tuple[Any, Any] | None:
    return (True, value) if is_python_scalar(value) else value._view.storage.twin if is_traced(value) else None


def with_twin(ufunc: np.ufunc, operands: Args, result: Any) -> Any:
    twins = [twin for twin in map(_twin_of, operands) if twin]
    if len(twins) < len(operands) or not is_traced(result) or result.dtype.kind not in "bf":
        return result
    is_python = functools.reduce(lambda a, b: call_numpy(np.logical_and, (a, b), {}), (flag for flag, _ in twins))
    exact = call_numpy(ufunc, tuple(call_numpy(np.multiply, (x, np.float64(1)), {}) for _, x in twins), {})
    chosen: Any = as_form(np.where(is_python, exact.astype(result.dtype), result), Form.NUMPY_SCALAR)
    if result.dtype.kind == "f":
        chosen._view.storage.twin = as_form(is_python, Form.PYTHON_SCALAR), as_form(exact, Form.PYTHON_SCALAR)
    return chosen
