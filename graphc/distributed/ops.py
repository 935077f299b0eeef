"""The collectives as ops. Each takes a token and gives the next one, and that chain is what keeps them in order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import DTypeError, ShapeError, TraceError, UnsupportedError
from graphc.ir import INT32, Array, Format, Node, Op, TensorType, TupleType, evaluate
from graphc.ops.checks import require
from graphc.tracing.recorder import Recorder, new_tensor, recorder
from graphc.tracing.tensor import Tensor

from .job import DATATYPES, REDUCTIONS, mpi, rank
from .keys import EXTREMES, as_keys, from_keys

_MAX_COUNT = 2**31 - 1
_TOKEN_TYPE = TensorType(INT32, ())

_token = new_tensor(Tensor, np.zeros((), INT32), _TOKEN_TYPE)
"""State that every collective reads and writes. A trace makes it an input and an output, so none is dead code."""


def in_order(active: Recorder, op: Op, x: Node, **attrs: object) -> Node:
    """Applies a collective after all those that came before it."""
    token, result = ops.unpack(op(active.node_of(_token), x, **attrs))
    try:
        active.assign(_token, token)
    except TraceError:
        raise TraceError(f"{op.name} cannot be used in the body of a cond, scan or while_loop") from None
    return result


def stop_unless(active: Recorder, condition: Node, failure: str) -> None:
    """Has the call raise `failure`, before its next collective, unless `condition` holds everywhere."""
    active.assign(_token, require(active.node_of(_token), condition, failure))


def _result_type(token: TensorType, x: TensorType) -> TupleType:
    """Ranks may store an operand differently, so what travels is in the default format."""
    ops.nested.check_types("the token of a collective", [token], [_TOKEN_TYPE])
    if x.dtype.name not in DATATYPES:
        raise DTypeError(f"a collective cannot carry {x.dtype.name}")
    if x.size > _MAX_COUNT:
        raise ShapeError(f"a collective carries {_MAX_COUNT:,} elements at most, not {x.size:,}")
    return TupleType((token, x.with_format(Format.DEFAULT)))


def _all_reduce_type(token: TensorType, x: TensorType, *, mode: str = "sum") -> TupleType:
    if mode not in REDUCTIONS:
        raise ShapeError(f"the mode of all_reduce must be one of {', '.join(REDUCTIONS)}, not {mode!r}")
    return _result_type(token, x)


def _message(x: Array) -> list[Any]:
    return [np.array(x, order="C"), getattr(mpi(), DATATYPES[x.dtype.name])]


def _run_all_reduce(token: Array, x: Array, *, mode: str) -> tuple[Array, Array]:
    message = _message(evaluate([as_keys(ops.const(x), mode)])[0] if mode in EXTREMES else x)
    mpi().COMM_WORLD.Allreduce(mpi().IN_PLACE, message, getattr(mpi(), REDUCTIONS[mode]))
    return token, evaluate([from_keys(ops.const(message[0]), x.dtype)])[0] if mode in EXTREMES else message[0]


def _all_reduce_vjp(gradients: Sequence[Node], node: Node) -> list[Node | None]:
    """Of the sum of every rank's loss."""
    if node.attrs.mode != "sum":
        raise UnsupportedError(f"all_reduce has no gradient in the mode {node.attrs.mode!r}")
    return [None, in_order(recorder(), all_reduce, gradients[1])]


all_reduce: Op = Op("all_reduce", _all_reduce_type, _run_all_reduce, vjp=_all_reduce_vjp, effect=True)
"""Its operand, combined over all processes. The token keeps collectives in order."""


def _from_rank_type(token: TensorType, x: TensorType, *, root: int = 0) -> TupleType:
    return _result_type(token, x)


def _run_from_rank(token: Array, x: Array, *, root: int) -> tuple[Array, Array]:
    mpi().COMM_WORLD.Bcast(message := _message(x), root)
    return token, message[0]


def _from_rank_vjp(gradients: Sequence[Node], node: Node) -> list[Node | None]:
    return [None, ops.where(rank() == node.attrs.root, in_order(recorder(), all_reduce, gradients[1]), 0)]


from_rank = Op("from_rank", _from_rank_type, _run_from_rank, vjp=_from_rank_vjp, effect=True)
"""MPI's broadcast."""
