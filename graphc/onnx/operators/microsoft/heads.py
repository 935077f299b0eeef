"""The layouts of attention: (batch, length, heads * size) between layers, and (batch, heads, length, size) within."""

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import Node
from graphc.ir.sizes import require


def split_heads(x: Node, heads: int) -> Node:
    if x.ndim != 3 or heads < 1 or not require(x.shape[2] % heads == 0):
        raise ShapeError(f"{x.type} is not a batch of sequences with {heads} heads")
    return ops.swap_axes(ops.reshape_to(x, (*x.shape[:2], heads, x.shape[2] // heads)), 1, 2)


def merge_heads(x: Node) -> Node:
    batch, heads, length, size = x.shape
    return ops.reshape_to(ops.swap_axes(x, 1, 2), (batch, length, heads * size))


def score_scale(query: Node, scale: float) -> float:
    """0 stands for the usual one."""
    return scale or float(int(query.shape[-1]) ** -0.5)


def both_or_neither(key: Node | None, value: Node | None) -> list[Node]:
    if (key is None) != (value is None):
        raise ShapeError("keys and values come together, and only one of the two is given")
    return [x for x in (key, value) if x is not None]
