"""Takes a call's arguments apart, and guards all but the contents of their tensors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from graphc.errors import TraceError
from graphc.execution import Action, CallPlan

from .state import PLAIN, Holder, is_record, joined
from .tensors import check_tensor


class Found(NamedTuple):
    value: Any
    register: int
    path: str


class Arguments:
    """They may be tensors, plain values, modules and functions, and containers or plain objects that hold those."""

    def __init__(self, plan: CallPlan, named: list[tuple[str, object]]) -> None:
        self._plan, self.values = plan, [value for _, value in named]
        self.tensors: list[Found] = []
        self.containers: list[Found] = []
        self.holders: list[tuple[Holder, int]] = []
        """Each with the register of its container."""
        self.callables: list[object] = []
        """They are guarded by identity, and count as state."""
        self._met: dict[int, int] = {}
        registers = [plan.add(Action.ARGUMENT, detail=position) for position in range(len(named))]
        self.description = tuple(self._of(value, register, name) for (name, value), register in zip(named, registers))
        if len(self._met) > 1:
            registers = [found.register for found in (*self.tensors, *self.containers) if id(found.value) in self._met]
            plan.add(Action.OTHER, *registers, detail=len(registers), subject="which arguments are one object")

    def _of(self, value: Any, register: int, path: str) -> object:
        plan = self._plan
        if isinstance(value, PLAIN):
            plan.add(Action.EQUALS, register, detail=value, subject=path)
            return type(value), repr(value)
        if not isinstance(value, tuple):
            if id(value) in self._met:
                plan.add(Action.SAME, register, self._met[id(value)], subject=path)
                return self._met[id(value)]
            if callable(value):
                plan.add(Action.IS, register, detail=value, subject=path)
                self.callables.append(value)
                return callable
            self._met[id(value)] = register
        if isinstance(value, torch.Tensor):
            _check_argument(value, path)
            self.tensors.append(Found(value, register, path))
            requires_grad = plan.add(Action.ATTRIBUTE, register, detail="requires_grad", subject=path)
            plan.add(Action.IS, requires_grad, detail=False, subject=path)
            return value.dtype, value.ndim
        plan.add(Action.TYPE, register, detail=type(value), subject=path)
        self.containers.append(Found(value, register, path))
        if isinstance(value, tuple | list):
            plan.add(Action.LENGTH, register, detail=len(value), subject=path)
            contents, fetch = dict(enumerate(value)), Action.ELEMENT
        else:
            if not isinstance(value, dict):
                if not is_record(value):
                    raise TraceError(f"{path} is a {type(value).__name__}, which cannot be an argument of PyTorch code")
                register = plan.add(Action.ATTRIBUTE, register, detail="__dict__", subject=path)
            contents, fetch = value if isinstance(value, dict) else vars(value), Action.ENTRY
            plan.add(Action.KEYS, register, detail=tuple(contents), subject=path)
        if not isinstance(value, tuple):
            self.holders.append((Holder(value if isinstance(value, list) else contents, path), register))
        return type(value), self._of_contents(contents, fetch, register, path)

    def _of_contents(self, contents: Mapping[Any, Any], fetch: Action, container: int, path: str) -> object:
        return tuple(
            (key, self._of(item, self._plan.add(fetch, container, detail=key, subject=path), joined(path, key)))
            for key, item in contents.items()
        )


def _check_argument(tensor: torch.Tensor, path: str) -> None:
    check_tensor(tensor, path)
    if tensor.requires_grad:
        raise TraceError(
            f"{path} requires a gradient, but graphc.trace compiles PyTorch code for inference; pass {path}.detach(), "
            'or train with torch.compile(model, backend="graphc")'
        )
