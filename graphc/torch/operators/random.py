"""Random tensors. PyTorch draws them before the call, in the order in which its own ops would."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from graphc import ops
from graphc.errors import OpenSizeError, UnsupportedError
from graphc.ir import Node
from graphc.ir.sizes import is_open

from ..registry import converts


def _drawn(fill: Callable[..., torch.Tensor], *options: Any, call: Any, importer: Any) -> Node:
    """`fill` is the method that writes the numbers into an empty tensor, in the order of its memory."""
    example = call.meta["val"][0] if isinstance(call.meta["val"], list | tuple) else call.meta["val"]
    if any(isinstance(option, Node) for option in options):
        raise UnsupportedError(f"graphc cannot compile {call.target} with parameters that the graph computes")
    shape, strides = ([importer.sizes.of(size) for size in sizes] for sizes in (example.shape, example.stride()))
    if is_open(*shape, *strides, *options):
        raise OpenSizeError("PyTorch draws random numbers of an open shape")
    empty = partial(torch.empty_strided, shape, strides, dtype=example.dtype)
    return importer.draw(empty, lambda: fill(empty(), *options))


def _filling(names: str, fill: Callable[..., torch.Tensor]) -> None:
    """For ops whose first argument gives only the shape."""

    @converts(names)
    def convert(_: object, *options: Any, call: Any, importer: Any) -> Node:
        if options and options[-1] is None:  # the default generator
            options = options[:-1]
        return _drawn(fill, *options, call=call, importer=importer)


_filling("rand rand_like uniform", torch.Tensor.uniform_)
_filling("randn randn_like normal_functional", torch.Tensor.normal_)
_filling("bernoulli.p", torch.Tensor.bernoulli_)
_filling("exponential", torch.Tensor.exponential_)


@converts("randint randint.low")
def _randint(*arguments: Any, call: Any, importer: Any) -> Node:
    return _drawn(torch.Tensor.random_, *(0, *arguments[:-1])[-2:], call=call, importer=importer)


@converts("native_dropout")
def _dropout(x: Node, p: float, is_training: bool | None, *, call: Any, importer: Any) -> list[Node]:
    if is_training is False or p in (0, 1):
        keeps = is_training is False or p == 0
        return [x if keeps else x * 0, ops.full(x.shape, keeps, bool)]
    kept = _drawn(torch.Tensor.bernoulli_, 1 - p, call=call, importer=importer)
    return [x * (kept / (1 - p)), kept]
