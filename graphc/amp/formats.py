"""Storing Tensors with their channels last."""

import copy
from typing import TypeVar

from numpy.typing import ArrayLike

from graphc import ops
from graphc.errors import DTypeError
from graphc.ir import Format
from graphc.module import Module
from graphc.tracing.recorder import new_tensor, recorder
from graphc.tracing.tensor import Tensor

AnyModule = TypeVar("AnyModule", bound=Module)

_CONVERTED_RANKS = 4, 5


def convert_tensor_format(x: Tensor | ArrayLike, inplace: bool = True) -> Tensor:
    """`x` in nhwc, if its rank is 4 or 5. No value, shape or axis changes. An array gives a new Tensor."""
    source = x if isinstance(x, Tensor) else Tensor(x)
    active = recorder()
    with active.step():
        node = active.node_of(source)
        converted = ops.in_format(node, Format.NHWC) if node.ndim in _CONVERTED_RANKS else node
        if inplace and converted is node:
            return source
        result = source if inplace else new_tensor(type(source), None, converted.tensor_type)
        active.assign(result, converted)
    if inplace and (gradient := source.grad) is not None:
        source.grad = gradient  # a gradient takes the format of its tensor as it is stored
    return result


def convert_module_format(module: AnyModule, inplace: bool = True) -> AnyModule:
    """The module, or a copy of it, with every parameter and buffer converted."""
    if not isinstance(module, Module):
        raise DTypeError(f"convert_module_format takes a Module, not {type(module).__name__}")
    result = module if inplace else copy.deepcopy(module)
    for tensor in result.tensors():
        convert_tensor_format(tensor)
    return result
