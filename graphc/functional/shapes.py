"""Functions that rearrange, join and select elements."""

from collections.abc import Sequence

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import Node
from graphc.tracing.numpy import joining
from graphc.tracing.numpy.shapes import as_shape
from graphc.tracing.tensor import Tensor, data, on_tensors

from .operands import Axes, ShapeLike, TensorLike, as_tensor, check_choice, fixed, in_dtype, promoted

_PAD_MODES = {"constant": "constant", "replicate": "edge", "reflect": "reflect", "circular": "wrap"}


def reshape(inp: TensorLike, target_shape: ShapeLike) -> Tensor:
    return as_tensor(inp).reshape(as_shape(target_shape))


def flatten(inp: TensorLike, start_axis: int = 0, end_axis: int = -1) -> Tensor:
    return as_tensor(inp).flatten(start_axis, end_axis)


def transpose(inp: TensorLike, pattern: Sequence[int]) -> Tensor:
    return as_tensor(inp).transpose(pattern)


def broadcast_to(inp: TensorLike, shape: ShapeLike) -> Tensor:
    return on_tensors(ops.broadcast_to)(as_tensor(inp), as_shape(shape))


@on_tensors
def swapaxes(inp: TensorLike, axis1: int, axis2: int) -> Node:
    return ops.swap_axes(data(inp), axis1, axis2)


@on_tensors
def expand_dims(inp: TensorLike, axis: int | Sequence[int]) -> Node:
    return ops.expand_dims(data(inp), axis)


@on_tensors
def squeeze(inp: TensorLike, axis: Axes = None) -> Node:
    return ops.squeeze(data(inp), axis)


@on_tensors
def flip(inp: TensorLike, axis: Axes = None) -> Node:
    return ops.flip(data(inp), axis)


def _parts(inps: Sequence[TensorLike]) -> list[Node]:
    if not isinstance(inps, list | tuple) or not inps:
        raise ShapeError("the Tensors to join must be a list or a tuple of at least one")
    return promoted(*inps)


@on_tensors
def concat(inps: Sequence[TensorLike], axis: int = 0) -> Node:
    return ops.concat(*_parts(inps), axis=axis)


@on_tensors
def stack(inps: Sequence[TensorLike], axis: int = 0) -> Node:
    return ops.stack(_parts(inps), axis)


@on_tensors
def split(inp: TensorLike, nsplits_or_sections: int | Sequence[int], axis: int = 0) -> list[Node]:
    """Into that many parts, the longer ones first, or at those positions."""
    return ops.split_into(data(inp), nsplits_or_sections, axis)


def repeat(inp: TensorLike, repeats: TensorLike, axis: int | None = None) -> Tensor:
    """`repeats` is one count, or one for each element along the axis."""
    counts = repeats.numpy() if isinstance(repeats, Tensor) else repeats
    return on_tensors(joining.repeat)(as_tensor(inp), counts, axis)


@on_tensors
def tile(inp: TensorLike, reps: int | Sequence[int]) -> Node:
    x, counts = data(inp), as_shape(reps)
    x = ops.reshape_to(x, (1,) * (len(counts) - x.ndim) + x.shape)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = ops.tile(x, [count if a == axis else 1 for a in range(x.ndim)])  # so the gradient is summed axis by axis
    return x


@on_tensors
def pad(
    src: TensorLike, pad_width: Sequence[tuple[int, int]], mode: str = "constant", constant_value: float = 0
) -> Node:
    """`pad_width` has a (before, after) pair for each leading axis. Modes: constant, replicate, reflect, circular."""
    check_choice("mode", mode, _PAD_MODES)
    x = data(src)
    if not all(isinstance(pair, Sequence) for pair in pad_width):
        raise ShapeError(f"pad needs a (before, after) pair for each leading axis, not {pad_width}")
    padding = [*pad_width, *[(0, 0)] * (x.ndim - len(pad_width))]
    value = constant_value if type(constant_value) is int else fixed("constant_value", constant_value)
    padded = ops.pad(x, padding=padding, value=value)
    return padded if mode == "constant" else ops.pad_by_copying(x, padding, _PAD_MODES[mode])


def _indices(x: Node, axis: int, index: Node) -> list[Node]:
    axis = ops.axis_in(axis, x.ndim)
    if index.ndim != x.ndim or any(n > x.shape[a] for a, n in enumerate(index.shape) if a != axis):
        raise ShapeError(f"an index of {index.type} does not fit {x.type} beside axis {axis}")
    return ops.indices_along_axis(index, axis, index.shape)


@on_tensors
def gather(inp: TensorLike, axis: int, index: TensorLike) -> Node:
    """For axis 1: `result[i, j] = inp[i, index[i, j]]`."""
    return ops.gather(data(inp), *_indices(data(inp), axis, data(index)), axis=0)


@on_tensors
def scatter(inp: TensorLike, axis: int, index: TensorLike, source: TensorLike) -> Node:
    """A copy of `inp` with, for axis 1, `result[i, index[i, j]] = source[i, j]`."""
    x, index = data(inp), data(index)
    return ops.scatter(x, ops.broadcast_to(in_dtype(source, x.dtype), index.shape), *_indices(x, axis, index), axis=0)
