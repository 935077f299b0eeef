"""What the functions here make of their arguments, once `on_tensors` has turned Tensors and arrays into nodes."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, SupportsFloat, SupportsIndex, TypeAlias

from graphc import ops
from graphc.errors import GraphcError, TraceError
from graphc.ir import FLOAT32, DType, Node, Shape, is_float
from graphc.tracing.numpy.nodes import as_node
from graphc.tracing.tensor import Tensor, data, on_tensors

TensorLike: TypeAlias = Any
"""A Tensor, an array, a number, or nested lists of numbers."""

ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
Axes: TypeAlias = int | tuple[int, ...] | list[int] | None


def promoted(*values: TensorLike) -> list[Node]:
    """In one dtype, which Python scalars adapt to."""
    adapts = not all(map(ops.is_weak, values))
    return ops.promote(*(value if adapts and ops.is_weak(value) else data(value) for value in values))


def floats(*values: TensorLike) -> list[Node]:
    """In the widest float dtype among them, or float32 if there is none."""
    nodes = [value if ops.is_weak(value) else data(value) for value in values]
    real = [node for node in nodes if isinstance(node, Node) and is_float(node.dtype)]
    return [in_dtype(node, ops.promote(*real)[0].dtype if real else FLOAT32) for node in nodes]


def real(value: TensorLike) -> Node:
    return floats(value)[0]


def in_dtype(value: TensorLike, dtype: DType) -> Node:
    return ops.weak_as(value, dtype) if ops.is_weak(value) else ops.astype(as_node(value), dtype)


def fixed(name: str, value: SupportsFloat) -> float:
    """A number that becomes an attribute of an op, and so cannot wait until run time."""
    if isinstance(value, Node | ops.Weak):
        raise TraceError(f"{name} must be a Python number that is known while tracing, not an argument or a Tensor")
    return float(value)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise GraphcError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_probability(name: str, value: float) -> None:
    """One that a trace knows only at run time passes."""
    if issubclass(type(value), int | float) and not 0 <= value <= 1:
        raise GraphcError(f"{name} must lie between 0 and 1, not {value}")


def as_tensor(inp: TensorLike) -> Tensor:
    return inp if isinstance(inp, Tensor) else on_tensors(data)(inp)


def has_shape(x: Tensor, shape: Shape) -> bool:
    return x.ndim == len(shape) and all(size == wanted for size, wanted in zip(x.shape, shape))


def named(name: str, function: Callable[..., Node]) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    return on_tensors(function)
