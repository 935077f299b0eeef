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


class _WithSwitch(_types.ModuleType):
    enabled = property(lambda _: _state.present_policy() is not None, lambda _, value: _state.set_enabled(value))


_sys.modules[__name__].__class__ = _WithSwitch

__all__ = [
    "GradScaler",
    "autocast",
    "convert_module_format",
    "convert_tensor_format",
    "enabled",
    "init",
    "pipeline",
    "register_float_function",
    "register_half_function",
    "register_promote_function",
]
