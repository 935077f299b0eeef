"""Changes of dtype, and the ops that change nothing but the flow of gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphc.errors import DTypeError
from graphc.ir import (
    BOOL,
    INT32,
    INT64,
    Array,
    DType,
    Kind,
    Node,
    Op,
    TensorType,
    Trait,
    as_dtype,
    common_dtype,
    is_complex,
    is_float,
    is_inexact,
    working_dtype,
)

from .complex import real_part
from .elementwise import ANY, COMPLEX, follows_broadcast, unary
from .sources import const, is_weak, weak_as, weak_dtype


def _cast_type(x: TensorType, *, dtype: DType, inserted: bool = False, optional: bool = False) -> TensorType:
    if is_complex(x.dtype) and not is_complex(dtype) and dtype != BOOL:
        raise DTypeError(f"{x.dtype.name} cannot be used as {dtype.name} here; take its .real, or its abs()")
    return x.with_dtype(dtype)


def _canonical_dtype(operands: Sequence[Node], attrs: dict[str, Any]) -> Sequence[Node]:
    attrs["dtype"] = as_dtype(attrs["dtype"])
    if attrs.get("optional") is False:
        del attrs["optional"]
    return operands


def truncation_dtype(dtype: DType) -> DType:
    """The signed integer that a float passes through on its way to the integer `dtype`."""
    return INT32 if dtype.itemsize < 4 or dtype == INT32 else INT64


def _convert(x: Array, *, dtype: DType, inserted: bool, optional: bool = False) -> Array:
    if not is_float(x.dtype) or is_inexact(dtype) or dtype == BOOL:
        return x.astype(dtype)
    # C leaves floats that do not fit undefined. Every CPU gets what NumPy gives on x86.
    x, signed = x.astype(np.float64), truncation_dtype(dtype)
    if dtype == np.uint64:
        x = np.where(x >= 2.0**63, x - 2.0**64, x)
    least = float(np.iinfo(signed).min)
    return np.where(np.abs(x) < -least, x, least).astype(signed).astype(dtype)


def _cast_vjp(dy: Node, node: Node) -> list[Node]:
    dtype = node.operands[0].dtype
    return [cast(dy if is_complex(dtype) else real_part(dy), dtype=dtype, inserted=node.attrs.inserted)]


cast: Op = Op(
    "cast",
    _cast_type,
    _convert,
    kind=Kind.ELEMENTWISE,
    prepare=_canonical_dtype,
    vjp=_cast_vjp,
    follows=follows_broadcast,
    ulps=0,
)
"""A cast that a pass `inserted` may be merged away. The user's own never is.

An `optional` one leaves the precision to the back end. After one that narrows, that may go on in the wider dtype, and a
weight that one widens may be stored in either.
"""


def is_optional_cast(node: Node) -> bool:
    return node.op is cast and bool(node.attrs.get("optional"))


def _bitcast_type(x: TensorType, *, dtype: DType) -> TensorType:
    if dtype.itemsize != x.dtype.itemsize or BOOL in (dtype, x.dtype) or is_complex(dtype) or is_complex(x.dtype):
        raise DTypeError(f"bitcast cannot read {x.dtype.name} as {dtype.name}")
    return x.with_dtype(dtype)


bitcast = Op(
    "bitcast",
    _bitcast_type,
    lambda x, *, dtype: x.view(dtype),
    kind=Kind.ELEMENTWISE,
    prepare=_canonical_dtype,
    vjp=lambda dy, node: [None],
    follows=follows_broadcast,
    cost=0,
    traits=Trait.JUMPS,
    ulps=0,
)
"""The same bits in another dtype of the same width."""

identity = unary("identity", np.asarray, ANY + COMPLEX, vjp=lambda dy, x, y: dy, expand=lambda x: x, cost=0)
"""Its operand."""
stop_gradient = unary("stop_gradient", np.asarray, ANY + COMPLEX, expand=lambda x: x, cost=0)
"""Its operand, through which no gradient flows."""


def astype(x: Node, dtype: DTypeLike | None) -> Node:
    """`x` itself if it has the dtype, else a cast."""
    return x if x.dtype == as_dtype(dtype) else cast(x, dtype=dtype)


def on_wide_operands(node: Node) -> Node:
    """The same op, with its half-precision operands in float32."""
    return node.with_operands([astype(x, working_dtype(x.dtype)) for x in node.operands])


def promote(*values: Any) -> list[Node]:
    """Nodes, arrays and Python scalars as nodes of the dtype that NumPy 2 gives their sum."""
    values = tuple(v if isinstance(v, Node) or is_weak(v) else const(v) for v in values)
    dtype = common_dtype(*[value.dtype for value in values if isinstance(value, Node)] or [BOOL])
    for value in values:
        if not isinstance(value, Node):
            dtype = weak_dtype(value, dtype)
    return [astype(value, dtype) if isinstance(value, Node) else weak_as(value, dtype) for value in values]
