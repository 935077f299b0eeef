"""Methods of ufuncs."""

import functools
from collections.abc import Callable

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import BOOL, FLOAT32, Graph, Node, TensorType, is_half

from . import indexing, reductions, sequences
from .nodes import Axes, Casting, DTypeLike, Operand, merged_in_front
from .registry import NO_VALUE, Aliasing, Nested, implements, unsupported
from .ufuncs import UFUNCS, Signature, apply_ufunc, converted

_REDUCTIONS: dict[np.ufunc, reductions.Reduction] = {
    np.add: reductions.sum,
    np.multiply: reductions.prod,
    np.maximum: reductions.max,
    np.minimum: reductions.min,
    np.logical_or: reductions.any,
    np.logical_and: reductions.all,
}
_ACCUMULATIONS: dict[np.ufunc, reductions.Reduction] = {
    np.add: sequences.cumsum,
    np.multiply: sequences.cumprod,
    np.maximum: lambda x, axis, dtype: ops.cummax(x, axis=axis),
    np.minimum: lambda x, axis, dtype: ops.cummin(x, axis=axis),
}
_SCATTER_MODES: dict[np.ufunc, str] = {np.add: "add", np.multiply: "mul", np.maximum: "max", np.minimum: "min"}


def _in_result_dtype(ufunc: np.ufunc, x: Node, dtype: DTypeLike) -> Node:
    return ops.astype(x, ufunc.reduce(np.ones(1, x.dtype), dtype=dtype).dtype)


def _running(ufunc: np.ufunc, x: Node, where: Node | None = None) -> Node:
    """Each partial result down the first axis. `where` says which rows after the first take part."""
    if x.shape[0] < 2:
        return x
    if is_half(x.dtype) and ufunc is not np.nextafter:  # a total in half precision would saturate
        return ops.astype(_running(ufunc, ops.astype(x, FLOAT32), where), x.dtype)
    first, rest = ops.split(x, [1, x.shape[0] - 1], 0)
    sequences = [rest] if where is None else [rest, where]
    total, row, *taken = inputs = [ops.input(type=TensorType(s.dtype, x.shape[1:])) for s in (first, *sequences)]
    result = ops.astype(apply_ufunc(ufunc, total, row), x.dtype)
    step = Graph(inputs, [ops.where(*taken, result, total) if taken else result] * 2, name=ufunc.__name__)
    start = ops.squeeze(first, 0)
    found = ops.scan(start, *sequences, body=step, length=rest.shape[0], carries=1, sequences=len(sequences))
    return ops.concat(first, ops.item(found, index=1), axis=0)


def _reduce(
    ufunc: np.ufunc,
    array: Node,
    axis: Axes = 0,
    dtype: DTypeLike = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = NO_VALUE,
    where: Node | None = None,
) -> Node:
    x = _in_result_dtype(ufunc, array, dtype)
    axes = ops.axes_in(axis if x.ndim else None, x.ndim)
    if ufunc in _REDUCTIONS:
        initial = None if initial is NO_VALUE else initial
        options: dict[str, object] = {"dtype": x.dtype} if ufunc in (np.add, np.multiply) else {}
        total = _REDUCTIONS[ufunc]
        if initial is not None and ufunc in (np.logical_or, np.logical_and):
            return apply_ufunc(ufunc, total(x, axes, keepdims=keepdims, where=where), initial)
        options |= {} if initial is None else {"initial": initial}
        return total(x, axes, keepdims=keepdims, where=where, **options)
    if initial is NO_VALUE:  # the identity takes part, and may change a lone element: hypot(0, -3) is 3
        initial = None if ufunc.identity is None else ufunc.reduce(np.ones(0, x.dtype), dtype=x.dtype)
    rows = merged_in_front(x, axes)
    shape = rows.shape[1:]
    if where is not None:
        where = (
            None if where.ndim == 0 and ops.value_of(where) else merged_in_front(ops.broadcast_to(where, x.shape), axes)
        )
    if initial is not None:
        rows = ops.concat(ops.broadcast_to(reductions.start(initial, x), [1, *shape]), rows, axis=0)
    elif where is not None or rows.shape[0] == 0:
        raise ShapeError(f"np.{ufunc.__name__}.reduce needs an `initial` value for `where`, or for an empty axis")
    last = ops.reshape_to(ops.slice_axis(_running(ufunc, rows, where), 0, -1, None), shape)
    return ops.expand_dims(last, axes) if keepdims else last


def _accumulate(ufunc: np.ufunc, array: Node, axis: int = 0, dtype: DTypeLike = None) -> Node:
    if array.ndim == 0:
        raise ShapeError("cannot accumulate on a scalar")
    x, axis = _in_result_dtype(ufunc, array, dtype), axis or 0
    if ufunc in _ACCUMULATIONS:
        return _ACCUMULATIONS[ufunc](x, axis, x.dtype)
    return ops.move_axis(_running(ufunc, ops.move_axis(x, axis, 0)), 0, axis)


def _outer(
    ufunc: np.ufunc,
    A: Node,
    B: Node,
    *,
    dtype: DTypeLike = None,
    casting: Casting = "same_kind",
    signature: Signature = None,
) -> Node:
    columns = ops.reshape_to(A, A.shape + (1,) * B.ndim)
    return apply_ufunc(ufunc, columns, B, dtype=dtype, casting=casting, signature=signature)


def _at(ufunc: np.ufunc, a: Node, indices: Nested, b: Node) -> Node:
    if not np.can_cast(b.dtype, a.dtype, "same_kind") and not {a.dtype.kind, b.dtype.kind} <= {"i", "u"}:
        raise unsupported(f"np.{ufunc.__name__}.at of {b.dtype.name} into {a.dtype.name}", "cast the values first")
    if ufunc is np.subtract:
        return indexing.write(a, indices, -ops.astype(b, a.dtype), "add")
    mode = _SCATTER_MODES[ufunc]
    if mode in ("max", "min"):  # unlike a sum, these would differ if the values wrapped first
        b = converted(ops.Weak(b), a.dtype)
    return indexing.write(a, indices, b, {"add": "max", "mul": "min"}.get(mode, mode) if a.dtype == BOOL else mode)


_METHODS: dict[str, tuple[Callable[..., Node], Callable[..., None]]] = {
    "reduce": (_reduce, lambda array, axis=0, dtype=None, out=None, keepdims=False, initial=NO_VALUE, where=True: None),
    "accumulate": (_accumulate, lambda array, axis=0, dtype=None, out=None: None),
    "outer": (_outer, lambda A, B, /, *, out=None, where=True: None),
}

for _ufunc in UFUNCS:
    if _ufunc.nin == 2 and _ufunc.nout == 1 and _ufunc.signature is None:
        for _name, (_method, _signature) in _METHODS.items():
            implements(getattr(_ufunc, _name), signature=_signature)(functools.partial(_method, _ufunc))
for _ufunc in (*_SCATTER_MODES, np.subtract):
    implements(_ufunc.at, aliasing=Aliasing.IN_PLACE)(functools.partial(_at, _ufunc))
