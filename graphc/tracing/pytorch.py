"""Tells PyTorch's modules and tensors without importing it. They have a front end of their own."""

import importlib
import sys
from typing import Any


def front_end() -> Any:
    """It stands above the tracer, and is found by name as a back end is."""
    return importlib.import_module("graphc.torch")


def is_module(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def holds_tensors(value: object) -> bool:
    """Whether it is one of PyTorch's, or a container that holds one."""
    if "torch" not in sys.modules:
        return False
    if isinstance(value, tuple | list | dict):
        return any(map(holds_tensors, value.values() if isinstance(value, dict) else value))
    return isinstance(value, getattr(sys.modules["torch"], "Tensor", ()))
