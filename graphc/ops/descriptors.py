"""MegEngine's op objects, for the builders of subgraphs. Each builds ordinary nodes when it is applied."""

from collections.abc import Callable
from dataclasses import dataclass

from numpy.typing import DTypeLike

from graphc.errors import ShapeError
from graphc.ir import INT32, Node, ancestors, evaluate

from . import reductions, statistics
from .casts import astype
from .open_sizes import size_vector
from .sources import axis_in, input
from .views import reshape_to

_REDUCTIONS: dict[str, Callable[..., Node]] = {
    "sum": reductions.sum,
    "sum_sqr": lambda x, **attrs: reductions.sum(x * x, **attrs),
    "product": reductions.prod,
    "mean": statistics.mean,
    "max": reductions.max,
    "min": reductions.min,
}


@dataclass(frozen=True)
class GetVarShape:
    """The operand's shape, or the size of one axis, as an int32 vector."""

    axis: int | None = None

    def __call__(self, x: Node) -> Node:
        return size_vector(x.shape if self.axis is None else [x.shape[axis_in(self.axis, x.ndim)]], INT32)


@dataclass(frozen=True)
class TypeCvt:
    dtype: DTypeLike

    def __call__(self, x: Node) -> Node:
        return astype(x, self.dtype)


@dataclass(frozen=True)
class Reduce:
    """Reduces `axis` to size 1, or all axes if it is None. A second operand is the shape to reduce to instead."""

    mode: str = "sum"
    axis: int | None = None

    def __post_init__(self) -> None:
        if self.mode not in _REDUCTIONS:
            raise ShapeError(f"unknown reduction {self.mode!r}; use one of {', '.join(_REDUCTIONS)}")

    def __call__(self, x: Node, target: Node | None = None) -> Node:
        if target is None:
            return _REDUCTIONS[self.mode](x, axes=self.axis, keepdims=True)
        if target.dtype.kind not in "iu" or any(node.op is input for node in ancestors([target])):
            raise ShapeError("the shape to reduce to must be integers that follow from shapes and constants alone")
        shape = tuple(evaluate([target])[0].ravel().tolist())
        padded = (1,) * (x.ndim - len(shape)) + shape
        if len(padded) != x.ndim or any(size not in (1, whole) for size, whole in zip(padded, x.shape)):
            raise ShapeError(f"cannot reduce {x.type} to {list(shape)}")
        axes = [axis for axis, size in enumerate(padded) if size != x.shape[axis]]
        return reshape_to(_REDUCTIONS[self.mode](x, axes=axes, keepdims=True), shape)
