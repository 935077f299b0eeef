"""Collectives on Tensors and arrays. Every rank must make the same calls, in one order, on one shape and dtype."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphc import ops
from graphc.errors import DTypeError, GraphcError
from graphc.ir import BOOL, INT32, Node, Op, is_float, working_dtype
from graphc.tracing.arrays.array import new_array
from graphc.tracing.recorder import Recorder, recorder
from graphc.tracing.tensor import Tensor, data, wrap

from . import ops as collective
from .job import REDUCTIONS, world_size

_UNEQUAL_GRADIENTS = (
    "a parameter has a gradient on some ranks only, which a traced step cannot follow; "
    "add 0 * parameter.sum() to the loss on the others"
)


def all_reduce(x: Tensor | ArrayLike, mode: str = "sum") -> Any:
    """The "sum", "mean", "prod", "max" or "min" of every rank's `x`. An array gives an array, all else a Tensor."""
    if mode != "mean" and mode not in REDUCTIONS:
        raise GraphcError(f"mode must be one of mean, {', '.join(REDUCTIONS)}, not {mode!r}")

    def reduced(active: Recorder, node: Node) -> Node:
        if (node.dtype == BOOL and mode == "sum") or (mode == "mean" and not is_float(node.dtype)):
            raise DTypeError(f"all_reduce cannot take the {mode} of {node.dtype.name} values; convert them first")
        total = exchanged(active, collective.all_reduce, node, mode="sum" if mode == "mean" else mode)
        return total / world_size() if mode == "mean" else total

    return _applied(reduced, x)


def broadcast(x: Tensor | ArrayLike, root: int = 0) -> Any:
    """The `x` of the rank `root`."""
    if not isinstance(root, int | np.integer) or not 0 <= root < world_size():
        raise GraphcError(f"root must be a rank from 0 to {world_size() - 1}, not {root!r}")
    return _applied(lambda active, node: exchanged(active, collective.from_rank, node, root=int(root)), x)


def average_gradient(tensor: Tensor, gradient: Tensor) -> Tensor:
    """A callback for `GradManager.attach`: each rank gets the mean of all ranks' gradients."""
    return all_reduce(gradient, "mean")


def _reached_on_any_rank(reached: Sequence[bool]) -> Sequence[bool]:
    """Without this, the gradient that only one rank has would be averaged with another rank's next."""
    if world_size() == 1:
        return reached
    active = recorder()
    with active.step():
        counts = exchanged(active, collective.all_reduce, ops.const(reached, INT32))
        if not active.symbolic:
            return (active.concrete(counts, "") > 0).tolist()
        collective.stop_unless(active, ops.equal(counts % world_size(), 0), _UNEQUAL_GRADIENTS)
        return reached


average_gradient.wanted_gradients = _reached_on_any_rank  # type: ignore[attr-defined]


def exchanged(active: Recorder, op: Op, x: Node, **attrs: object) -> Node:
    """A collective's result, in a dtype that MPI knows. A lone process has nothing to exchange."""
    x = ops.astype(x, INT32 if x.dtype == BOOL else working_dtype(x.dtype))
    return x if world_size() == 1 else collective.in_order(active, op, x, **attrs)


def _applied(function: Callable[[Recorder, Node], Node], x: Tensor | ArrayLike) -> Any:
    """Not `on_tensors`, under which autocast may build an op a second time."""
    active = recorder()
    with active.step():
        node = data(active.operand(x))
        result = ops.in_format(ops.astype(function(active, node), node.dtype), node.format)
        if not isinstance(x, np.ndarray):
            return wrap(active, result)
        return new_array(active, result) if active.symbolic else np.array(active.concrete(result, ""))
