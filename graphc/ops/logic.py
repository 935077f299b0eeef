"""Comparisons, bit operations (which on bool are the logical ones), and selection."""

from collections.abc import Sequence

import numpy as np

from graphc.errors import DTypeError
from graphc.ir import BOOL, Kind, Node, Op, Precision, TensorType

from .elementwise import ANY, BITS, COMPLEX, INTEGERS, binary, broadcast_type, follows_broadcast, shared_dtype, unary
from .sources import as_nodes

equal = binary("equal", np.equal, ANY + COMPLEX, result=BOOL, commutative=True)
not_equal = binary("not_equal", np.not_equal, ANY + COMPLEX, result=BOOL, commutative=True)
less = binary("less", np.less, ANY, result=BOOL)
less_equal = binary("less_equal", np.less_equal, ANY, result=BOOL)

bit_and = binary("bit_and", np.bitwise_and, BITS, commutative=True)
bit_or = binary("bit_or", np.bitwise_or, BITS, commutative=True)
bit_xor = binary("bit_xor", np.bitwise_xor, BITS, commutative=True)
invert = unary("invert", np.invert, BITS)
shift_left = binary("shift_left", np.left_shift, INTEGERS)
shift_right = binary("shift_right", np.right_shift, INTEGERS)


def _where_type(condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
    if condition.dtype != BOOL:
        raise DTypeError(f"where needs a bool condition, not {condition}")
    return broadcast_type("where", shared_dtype("where", (x, y)), (condition, x, y))


def _where_operands(operands: Sequence[object], attrs: dict[str, object]) -> list[Node]:
    return as_nodes(operands[:1]) + as_nodes(operands[1:])


where: Op = Op(
    "where",
    _where_type,
    np.where,
    kind=Kind.ELEMENTWISE,
    prepare=_where_operands,
    vjp=lambda dy, node: [None, where(node.operands[0], dy, 0), where(node.operands[0], 0, dy)],
    follows=follows_broadcast,
    precision=Precision.WIDEST,
    ulps=0,
)


def isnan(x: Node) -> Node:
    return not_equal(x, x)
