"""`vmap`, with JAX's signature."""

import functools
from collections.abc import Sequence
from typing import Any

from graphc import ops
from graphc.errors import GraphcError, ShapeError
from graphc.ir import Dim
from graphc.ir.sizes import as_dim, require
from graphc.ops.open_sizes import with_bound_sizes
from graphc.tracing import trace
from graphc.tracing.arrays.array import as_size
from graphc.tracing.capture.stand_ins import stand_in
from graphc.tracing.control.bodies import Leaf, as_leaf, record, wrapped
from graphc.tracing.recorder import current_recorder
from graphc.tracing.trace import Trace
from graphc.tracing.trees import children_of, leaves, with_leaves
from graphc.transforms.batched_ops import Batch
from graphc.transforms.vmap import vectorize

from .lifting import Function, wraps
from .staging import realized, staged


def vmap(
    fun: Function, in_axes: Any = 0, out_axes: Any = 0, axis_name: object = None, axis_size: int | None = None
) -> Function:
    """`fun` applied to every row of a batch at once, with each op on the whole batch.

    `in_axes` gives the axis to map for each argument, or for each part of one, and None for what all rows share.
    Keyword arguments are mapped over axis 0. `out_axes` says where the batch goes in the results.
    """
    if axis_name is not None:
        raise GraphcError("vmap has no collectives to give an axis_name to; reduce its result instead")

    @wraps(fun)
    def recorded(*args: object, **kwargs: object) -> object:
        active = current_recorder.get()
        assert isinstance(active, Trace)
        with active.step():
            axes = [
                *_axes_for(tuple(in_axes) if type(in_axes) is list else in_axes, args, "in_axes"),
                *[0] * len(leaves(kwargs)),
            ]
            return _mapped(active, stand_in(fun), (args, kwargs), axes, out_axes, axis_size)

    compiled = functools.cache(lambda: trace(recorded))

    @wraps(fun)
    def mapped(*args: object, **kwargs: object) -> object:
        if (active := current_recorder.get()) is None:
            return compiled()(*args, **kwargs)
        return (
            recorded(*args, **kwargs) if active.symbolic else realized(active, staged(active, recorded, args, kwargs))
        )

    return mapped


def _axes_for(axes: Any, tree: object, what: str) -> list[int | None]:
    """An axis for each leaf. One number, or None, stands for all that lies below its place."""
    if (given := children_of(axes)) is None:
        if axes is not None and not hasattr(type(axes), "__index__"):
            raise GraphcError(f"{what} holds ints and None, not {axes!r}")
        return [axes if axes is None else int(axes)] * len(leaves(tree))
    if (parts := children_of(tree)) is None or parts.keys() != given.keys():
        found = "one value" if parts is None else f"a {type(tree).__name__} of {len(parts)}"
        raise GraphcError(f"{what} has {axes!r} for {found}")
    return [axis for key, part in parts.items() for axis in _axes_for(given[key], part, what)]


def _mapped(active: Trace, fun: Function, call: object, axes: Sequence[int | None], out_axes: Any, size: Any) -> object:
    given = leaves(call)
    batches = {
        i: _leading(as_leaf(active, x), axis)
        for i, (x, axis) in enumerate(zip(given, axes))
        if axis is not None and x is not None
    }
    batch = Batch(_common_size([leaf.node.shape[0] for leaf in batches.values()], size))

    def on_rows(*rows: object) -> object:
        args, kwargs = with_leaves(call, [dict(zip(batches, rows)).get(i, x) for i, x in enumerate(given)])
        return fun(*args, **kwargs)

    body = record(active, "vmap", on_rows, *(leaf.row() for leaf in batches.values()))
    outputs = with_bound_sizes(body.outputs, varying=set(body.inputs))
    found = iter(vectorize(outputs, dict(zip(body.inputs, (leaf.node for leaf in batches.values()))), batch.size))
    results, nodes = leaves(body.result), []
    for position, (leaf, axis) in enumerate(zip(results, _axes_for(out_axes, body.result, "out_axes"))):
        if type(leaf) is Leaf:
            if (result := next(found)).is_batched and axis is None:
                raise ShapeError(f"out_axes is None for a result, {leaf.node.type}, that differs from row to row")
            results[position] = leaf if axis is None else leaf.stacked()
            nodes.append(result.node if axis is None else ops.move_axis(batch.whole(result), 0, axis))
    return wrapped(active, with_leaves(body.result, results), nodes)


def _leading(leaf: object, axis: int) -> Leaf:
    if type(leaf) is not Leaf or not -leaf.node.ndim <= axis < leaf.node.ndim:
        found = leaf.node.type if type(leaf) is Leaf else f"a {type(leaf).__name__}"
        raise ShapeError(f"vmap cannot map axis {axis} of {found}; give None in in_axes for what all rows share")
    return Leaf(ops.move_axis(leaf.node, axis, 0), leaf.form)


def _common_size(sizes: list[Dim], asked: Any) -> Dim:
    sizes = sizes if asked is None else [*sizes, as_dim(as_size(asked))]
    if not sizes:
        raise ShapeError("vmap needs an argument to map, or an axis_size")
    if not all(require(size == sizes[0]) for size in sizes):
        raise ShapeError(f"vmap needs one size for the axes that it maps, but they have {', '.join(map(str, sizes))}")
    return sizes[0]
