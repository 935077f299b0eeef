"""Gives a user's own function a place in the cast policy.

Each of the three takes a function and returns its wrapper, or takes a module and a name and puts the wrapper there.
Under autocast the wrapper casts the float arguments, and runs the function with autocast off.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np

from graphc.errors import DTypeError
from graphc.ir import FLOAT64, Array, DType, common_dtype, is_float, working_dtype
from graphc.tracing.recorder import without_autocast
from graphc.tracing.tensor import Tensor
from graphc.tracing.trees import leaves, map_leaves

from .state import present_policy

_Choice = Callable[[DType, Sequence[DType], DType], DType]
"""`(an argument's dtype, those of all float arguments, the low precision) -> the dtype to cast it to`."""


def register_half_function(owner: object, name: str | None = None) -> Callable[..., Any]:
    """The function gets its arguments in the low precision, as a matmul does."""
    return _register(owner, name, lambda own, every, low: own if own == FLOAT64 else low)


def register_float_function(owner: object, name: str | None = None) -> Callable[..., Any]:
    """The function gets its arguments in float32, as softmax does."""
    return _register(owner, name, lambda own, every, low: working_dtype(own))


def register_promote_function(owner: object, name: str | None = None) -> Callable[..., Any]:
    """The function gets its arguments in the widest of their dtypes, as addition does."""
    return _register(owner, name, lambda own, every, low: common_dtype(*every))


def _holds_floats(value: object) -> TypeGuard[Tensor | Array]:
    return isinstance(value, Tensor | np.ndarray) and is_float(value.dtype)


def _register(owner: object, name: str | None, choose: _Choice) -> Callable[..., Any]:
    function = owner if name is None else getattr(owner, name, None)
    if not callable(function):
        raise DTypeError(
            f"expected a function, not {owner!r}" if name is None else f"{owner!r} has no function {name!r}"
        )

    @functools.wraps(function)
    def under_policy(*args: object, **kwargs: object) -> object:
        if (policy := present_policy()) is None:
            return function(*args, **kwargs)
        every, low = [value.dtype for value in leaves((args, kwargs)) if _holds_floats(value)], policy.low

        def cast(value: object) -> object:
            if _holds_floats(value) and (dtype := choose(value.dtype, every, low)) != value.dtype:
                return value.astype(dtype)
            return value

        with without_autocast():
            args, kwargs = map_leaves(cast, (args, kwargs))
            return function(*args, **kwargs)

    if name is not None:
        setattr(owner, name, under_policy)
    return under_policy
