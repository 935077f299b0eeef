"""Functions that replace the elements that a mask or a diagonal picks."""

from graphc import ops
from graphc.errors import DTypeError, ShapeError
from graphc.ir import BOOL, Node, is_float
from graphc.ir.sizes import Dim, require_same
from graphc.ops.views import diagonal_offsets
from graphc.tracing.tensor import data, on_tensors

from .operands import TensorLike, in_dtype


@on_tensors
def masked_fill(inp: TensorLike, mask: TensorLike, value: TensorLike) -> Node:
    """`value` where `mask` holds, and `inp` elsewhere. The result has the shape and the dtype of `inp`."""
    x, chosen = data(inp), data(mask)
    if chosen.dtype != BOOL:
        raise DTypeError(f"masked_fill needs a mask of bools, not {chosen.type}")
    if type(value) is float and not is_float(x.dtype) and not value.is_integer():
        raise DTypeError(f"masked_fill cannot put {value} into {x.type}")
    filled = ops.where(chosen, in_dtype(value, x.dtype), x)
    if not require_same(filled.shape, x.shape):
        raise ShapeError(f"the mask and the value of masked_fill must broadcast to {x.type}, not to {filled.type}")
    return filled


def _offsets(name: str, x: Node) -> Node:
    if x.ndim < 2:
        raise ShapeError(f"{name} needs two axes or more, not {x.type}")
    return diagonal_offsets(x.shape[-2:])


@on_tensors
def tril(inp: TensorLike, diagonal: Dim = 0) -> Node:
    """Zeros above that diagonal of each matrix. Diagonal 1 is just above the main one."""
    x = data(inp)
    return ops.where(_offsets("tril", x) <= diagonal, x, ops.const(0, x.dtype))


@on_tensors
def triu(inp: TensorLike, diagonal: Dim = 0) -> Node:
    """Zeros below that diagonal of each matrix."""
    x = data(inp)
    return ops.where(_offsets("triu", x) >= diagonal, x, ops.const(0, x.dtype))
