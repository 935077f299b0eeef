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
    """Whether it is one of PyTorch's, or a container that holds one. A container may hold itself."""
    pending, entered = [value] * ("torch" in sys.modules), set[int]()
    while pending:
        if isinstance(item := pending.pop(), getattr(sys.modules["torch"], "Tensor", ())):
            return True
        if isinstance(item, tuple | list | dict) and id(item) not in entered:
            entered.add(id(item))
            pending += item.values() if isinstance(item, dict) else item
    return False
