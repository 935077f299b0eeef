"""Mixed precision and channels-last storage."""

import sys as _sys
import types as _types

from . import state as _state
from .formats import convert_module_format, convert_tensor_format
from .functions import register_float_function, register_half_function, register_promote_function
from .levels import pipeline
from .scaler import GradScaler
from .state import autocast, init

enabled: bool
"""Whether autocast is on in this thread. Assign to it to switch."""
low_prec_dtype: str
"""The name of the low precision in this thread. It can be assigned too."""
high_prec_dtype: str
"""Always "float32"."""


class _WithSwitch(_types.ModuleType):
    enabled = property(lambda _: _state.present_policy() is not None, lambda _, value: _state.set_enabled(value))
    low_prec_dtype = property(lambda _: _state.low_dtype().name, lambda _, value: _state.set_low_dtype(value))
    high_prec_dtype = property(lambda _: "float32", lambda _, value: _state.check_high_dtype(value))


_sys.modules[__name__].__class__ = _WithSwitch

__all__ = [
    "GradScaler",
    "autocast",
    "convert_module_format",
    "convert_tensor_format",
    "enabled",
    "high_prec_dtype",
    "init",
    "low_prec_dtype",
    "pipeline",
    "register_float_function",
    "register_half_function",
    "register_promote_function",
]
