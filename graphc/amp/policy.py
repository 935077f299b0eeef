"""The cast policy: the dtypes that each op runs in. Eager autocast and the autocast pass both follow it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from numpy.typing import DTypeLike

from graphc import ops
from graphc.errors import DTypeError, GraphcError
from graphc.ir import (
    FLOAT32,
    FLOAT64,
    DType,
    Kind,
    Node,
    Precision,
    TensorType,
    ancestors,
    as_dtype,
    common_dtype,
    is_float,
    is_half,
    nested_graphs,
    working_dtype,
)
from graphc.ops.indexing import is_accumulating_scatter

BATCH_NORMS = ops.batch_norm, ops.batch_norm_training
_BANNED = {ops.losses.binary_cross_entropy: ops.losses.binary_cross_entropy_with_logits}


class BannedOpError(GraphcError, NotImplementedError):
    """An op that gives wrong answers in half precision, and has a safe form."""


@dataclass(frozen=True)
class Policy:
    low: DType
    narrows_batch_norm: bool = False
    widens_on_cpu: bool = False
    allow_banned: bool = False

    def dtypes(self, node: Node, operands: Sequence[Node]) -> list[DType | None]:
        """The dtype that `node` should read each of `operands` in, which replace its own. None means as it is."""
        floats = [operand for operand in operands if holds_floats(operand)]
        if not floats or node.op is ops.cast:
            return [None] * len(operands)
        if nested_graphs(node) or node.op in (ops.bitcast, ops.nextafter):
            return own_dtypes(node)  # their meaning depends on the dtype
        if node.op in BATCH_NORMS:
            narrows = self.narrows_batch_norm and floats[0].dtype != FLOAT64
            return [self.low if narrows else None, *own_dtypes(node)[1:]]
        dtype = self._running_dtype(node, floats)
        return [dtype if holds_floats(operand) else None for operand in operands]

    def _running_dtype(self, node: Node, floats: Sequence[Node]) -> DType:
        widest = common_dtype(*(x.dtype for x in [x for x in floats if not is_number(x)] or floats))
        match precision_of(node):
            case Precision.LOW:
                return widest if widest == FLOAT64 else self.low
            case Precision.FLOAT32:
                return working_dtype(widest)
            case Precision.AS_INPUT if node.op.kind is Kind.ELEMENTWISE:
                return floats[0].dtype
        return widest

    def __call__(self, results: Sequence[object], operands: Sequence[Node]) -> list[object]:
        """Rebuilds one Tensor op, which leads from `operands` to `results`, in the dtypes that it should run in."""
        built: dict[Node, Node] = {}
        casts = Casts()
        for node in ancestors([result for result in results if isinstance(result, Node)], stop=set(operands)):
            self._check_allowed(node, operands)
            present = [built.get(operand, operand) for operand in node.operands]
            built[node] = casts.retyped(node, present, self.dtypes(node, present))
        return [built.get(result, result) if isinstance(result, Node) else result for result in results]

    def _check_allowed(self, node: Node, given: Sequence[Node]) -> None:
        if node.op in _BANNED and not self.allow_banned:
            read = node.operands[0]
            if is_half((read if read in given else _before_widening(read)).dtype):
                raise BannedOpError(
                    f"{node.op.name} is unsafe in half precision, where probabilities near 1 round to 1; "
                    f"use {_BANNED[node.op].name}, or amp.init(allow_banned=True) to run it in float32"
                )

    def on_cpu(self, dtype: DType) -> DType:
        return working_dtype(dtype) if self.widens_on_cpu else dtype


def policy_of(low: DTypeLike, **options: bool) -> Policy:
    """Equal policies are one object, so that the guard of a compiled call finds them identical."""
    if not is_half(dtype := as_dtype(low)):
        raise DTypeError(f"the low precision must be float16 or bfloat16, not {dtype.name}")
    return _interned(Policy(dtype, **options))


@cache
def _interned(policy: Policy) -> Policy:
    return policy


def precision_of(node: Node) -> Precision:
    """Its op's class, but that a scatter which accumulates is classed with the sums."""
    return Precision.FLOAT32 if is_accumulating_scatter(node) else node.op.precision


def holds_floats(node: Node) -> bool:
    return isinstance(node.type, TensorType) and is_float(node.dtype)


def is_number(node: Node) -> bool:
    """Whether the node is what a Python float becomes. One adapts to the dtype that it meets."""
    return not node.shape and (node.op is ops.constant or (node.op is ops.cast and node.operands[0].dtype == FLOAT64))


def own_dtypes(node: Node) -> list[DType | None]:
    """The dtypes that leave `node` as it was built."""
    return [operand.dtype if holds_floats(operand) else None for operand in node.operands]


def _before_widening(node: Node) -> Node:
    widens = node.op is ops.cast and node.dtype == FLOAT32 and is_half(node.operands[0].dtype)
    return node.operands[0] if widens else node


class Casts:
    """Inserts casts, at most one for each value and dtype."""

    def __init__(self, optional: bool = False) -> None:
        """With `optional`, a back end may leave out those that narrow."""
        self._optional = optional
        self._made: dict[tuple[Node, DType], Node] = {}

    def to(self, node: Node, dtype: DType | None) -> Node:
        if dtype is None or node.dtype == dtype:
            return node
        if (source := _before_widening(node)).dtype == dtype:
            return source
        if (source, dtype) not in self._made:
            optional = self._optional and dtype.itemsize < source.dtype.itemsize
            self._made[source, dtype] = ops.cast(source, dtype=dtype, inserted=True, optional=optional)
        return self._made[source, dtype]

    def retyped(self, node: Node, operands: Sequence[Node], dtypes: Sequence[DType | None]) -> Node:
        """`node` on `operands`, each cast to its dtype."""
        is_idle = node.op is ops.cast and operands[0].dtype == node.dtype != node.operands[0].dtype
        if is_idle and not (self._optional and is_half(node.dtype)):  # which rounds what optional casts may not have
            return operands[0]
        with node.site():
            return node.with_operands(list(map(self.to, operands, dtypes)))
