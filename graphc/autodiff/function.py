"""`custom_vjp` as a class, the way MegEngine spells it."""

import copy
from abc import ABC, abstractmethod
from typing import Any

from graphc.errors import DTypeError
from graphc.tracing.capture.places import Stateful
from graphc.tracing.tensor import Tensor

from .custom import custom_vjp


class Function(Stateful, ABC):
    """A function on Tensors with a gradient of its own. What `forward` keeps on `self` lasts for that call alone."""

    @abstractmethod
    def forward(self, *inputs: Any) -> Any:
        """A Tensor, or a tuple of them."""

    @abstractmethod
    def backward(self, *gradients: Any) -> Any:
        """Takes a gradient for each result, and gives a gradient or None for each input."""

    def __call__(self, *inputs: Tensor) -> Any:
        for value in inputs:
            if not isinstance(value, Tensor):
                raise DTypeError(f"{type(self).__name__} takes Tensors, not {type(value).__name__}")
        return _apply(self, *inputs)


def _forward(function: Function, *inputs: Tensor) -> tuple[Any, Function]:
    call = copy.copy(function)
    return call.forward(*(+x for x in inputs)), call  # copies, so that `x *= 2` stays inside


def _backward(function: Function, call: Function, gradients: Any) -> tuple[Any, ...]:
    found = call.backward(*gradients) if isinstance(gradients, tuple | list) else call.backward(gradients)
    return tuple(found) if isinstance(found, tuple | list) else (found,)


def forward(function: Function, *inputs: Tensor) -> Any:
    return _forward(function, *inputs)[0]


_apply = custom_vjp(forward, nondiff_argnums=(0,))
_apply.defvjp(_forward, _backward)
