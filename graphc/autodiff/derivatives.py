"""`jvp`, `vjp`, Jacobians and Hessians, with JAX's signatures."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import DTypeError, GraphcError, ShapeError, TraceError
from graphc.ir import Graph, Node, ancestors, is_float
from graphc.ir.sizes import require_same
from graphc.ops.views import or_zeros
from graphc.tracing.capture.stand_ins import stand_in
from graphc.tracing.control.bodies import nodes_of
from graphc.tracing.recorder import Recorder, Tape, current_recorder, recorder
from graphc.tracing.tensor import Tensor, wrap
from graphc.transforms.batched_ops import Batch
from graphc.transforms.jvp import push_forward
from graphc.transforms.vjp import backpropagate
from graphc.transforms.vmap import vectorize

from .lifting import (
    Function,
    call_watching,
    differentiating,
    like,
    matching,
    node_of,
    outputs_of,
    shaped_like,
    values_of,
    varied,
    watch,
    with_values,
    without_aux,
    wraps,
)
from .recording import hold_recording, release_recording
from .staging import realized, staged

_NATIVE_LEVEL = 2


def jvp(fun: Function, primals: Sequence[object], tangents: Sequence[object], has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and its derivative in the direction of `tangents`; with `has_aux`, the aux comes third."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise GraphcError("jvp takes its primals and its tangents as tuples or lists, with an entry for each argument")
    return _forward(fun if isinstance(fun, Hashable) else functools.partial(fun), has_aux)(
        tuple(primals), tuple(tangents)
    )


@functools.lru_cache(maxsize=64)
def _forward(fun: Function, has_aux: bool) -> Function:
    def transform(active: Recorder, fun: Function, primals: tuple[object, ...], tangents: object) -> object:
        variables, watched = watch(active, primals)
        with active.step():
            seeds = _fitted(active, matching(tangents, primals, "tangents"), watched, "tangent")
        result = fun(*variables)
        with active.step():
            own = without_aux(result, has_aux)
            values, found = push_forward(
                outputs_of(active, own), {x: t for x, t in zip(watched, seeds) if t is not None}
            )
            pair = (
                shaped_like(active, own, values) if active.symbolic else own,
                shaped_like(active, own, [*map(or_zeros, found, values)]),
            )
            return (*pair, result[1]) if has_aux else pair

    return differentiating(fun, transform, lambda args: args[0])


def _fitted(active: Recorder, values: Sequence[object], nodes: Sequence[Node], what: str) -> list[Node | None]:
    """A tangent or a cotangent for each node, in its dtype. None stays None."""

    def fit(value: object, node: Node) -> Node:
        given = node_of(active, value, f"{what}s")
        if not require_same(given.shape, node.shape):
            raise ShapeError(f"a {what} for {node.type} cannot have the shape {list(given.shape)}")
        return ops.astype(given, node.dtype)

    return [
        None if value is None or not is_float(node.dtype) else fit(value, node) for value, node in zip(values, nodes)
    ]


def vjp(fun: Function, *primals: object, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function from its cotangent to a tuple of the primals'. Any aux comes third."""
    outer = current_recorder.get()
    if (outer is not None and outer.symbolic) or all(isinstance(leaf, Tensor) for leaf in values_of(primals)):
        active = hold_recording(owner := object())
        try:
            variables, watched = watch(active, primals)
            result = stand_in(fun)(*variables)
            with active.step():
                outputs = outputs_of(active, without_aux(result, has_aux))
        finally:
            release_recording(owner)
    else:
        active = Tape()
        result, outputs, watched = _natively(active, fun, primals, has_aux)
    own = without_aux(result, has_aux)

    def pull_back(cotangent: object) -> object:
        now = recorder()
        with now.step():
            seeds = _fitted(now, matching(cotangent, own, "the cotangent"), outputs, "cotangent")
            found = list(map(or_zeros, backpropagate(outputs, seeds, watched), watched))
            return shaped_like(now, primals, found if now is active else _moved(found, active, seeds))

    return (own, pull_back, result[1]) if has_aux else (own, pull_back)


def _natively(
    tape: Tape, fun: Function, primals: Sequence[object], has_aux: bool
) -> tuple[Any, list[Node], list[Node]]:
    """For NumPy values outside a trace. The tape keeps what was read, so the cotangent may come at any time."""

    @wraps(fun)
    def on_arrays(*tensors: Tensor) -> object:
        active = recorder()
        with active.step():
            arguments = shaped_like(active, primals, [active.node_of(tensor) for tensor in tensors])
        return stand_in(fun)(*arguments)

    tape.differentiators.add(on_arrays)
    watched = watch(tape, primals)[1]
    tree = staged(tape, on_arrays, [wrap(tape, node) for node in watched], {}, _NATIVE_LEVEL)
    return realized(tape, tree), nodes_of(without_aux(tree, has_aux)), watched


def _moved(nodes: Sequence[Node], tape: Recorder, seeds: Sequence[Node | None]) -> list[Node]:
    """Nodes of a recording that has ended, with what it read as constants."""
    own = [seed for seed in seeds if seed is not None]
    inputs = [node for node in ancestors(nodes, stop=set(own)) if node.op is ops.input]
    if tape.symbolic:
        raise TraceError("the function that vjp gave has outlived its trace; call it inside the traced function")
    constants = [ops.in_format(ops.constant(value=tape.concrete(node, "")), node.format) for node in inputs]
    return Graph([*inputs, *dict.fromkeys(own)], nodes).inline([*constants, *dict.fromkeys(own)])


def jacfwd(
    fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """A function that gives the Jacobian, a column at a time: for functions with more results than arguments.

    It has the result's structure, and in each place of that the arguments', with axes `(*result's, *argument's)`.
    """

    def blocks(outputs: Sequence[Node], watched: Sequence[Node]) -> list[list[Node]]:
        columns = [_over_a_basis(x, outputs, lambda t, x=x: push_forward(outputs, {x: t})[1]) for x in watched]  # type: ignore[misc]
        return [
            [
                ops.reshape_to(ops.move_axis(column[i], 0, -1), (*y.shape, *x.shape))
                for x, column in zip(watched, columns)
            ]
            for i, y in enumerate(outputs)
        ]

    return _jacobian(fun, argnums, has_aux, holomorphic, blocks)


def jacrev(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """As `jacfwd`, a row at a time: for functions with more arguments than results. Integers have no Jacobian."""

    def blocks(outputs: Sequence[Node], watched: Sequence[Node]) -> list[list[Node]]:
        rows = [_over_a_basis(y, watched, lambda dy, y=y: backpropagate([y], [dy], watched)) for y in outputs]  # type: ignore[misc]
        return [
            [ops.reshape_to(block, (*y.shape, *x.shape)) for x, block in zip(watched, row)]
            for y, row in zip(outputs, rows)
        ]

    return _jacobian(fun, argnums, has_aux, holomorphic, blocks)


def hessian(
    fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """`jacfwd(jacrev(fun))`."""
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)


def _over_a_basis(varying: Node, others: Sequence[Node], linear: Callable[[Node], Sequence[Node | None]]) -> list[Node]:
    """What a linear map gives for each unit vector of the shape of `varying`, stacked."""
    count, dtype = varying.size, varying.dtype
    if not varying.ndim:
        return [ops.expand_dims(node, 0) for node in map(or_zeros, linear(ops.const(1, dtype)), others)]
    basis = ops.reshape_to(
        ops.astype(ops.equal(ops.diagonal_offsets((count, count)), 0), dtype), (count, *varying.shape)
    )
    found = map(or_zeros, linear(unit := ops.input(type=varying.type)), others)
    return list(map(Batch(count).whole, vectorize(list(found), {unit: basis}, count)))


def _jacobian(
    fun: Function,
    argnums: int | Sequence[int],
    has_aux: bool,
    holomorphic: bool,
    blocks: Callable[[Sequence[Node], Sequence[Node]], list[list[Node]]],
) -> Function:
    if holomorphic:
        raise DTypeError("holomorphic=True needs derivatives by complex numbers, which graphc does not take")

    def transform(active: Recorder, fun: Function, /, *args: object, **kwargs: object) -> object:
        result, watched, arranged = call_watching(active, fun, args, kwargs, argnums)
        with active.step():
            own = without_aux(result, has_aux)
            outputs = outputs_of(active, own)
            for node in (node for node in outputs if not is_float(node.dtype)):
                raise DTypeError(f"a Jacobian needs float results, not {node.type}; return others with has_aux=True")
            rows = zip(values_of(own), blocks(outputs, watched))
            found = with_values(own, [arranged([like(active, _kind_of(y), block) for block in row]) for y, row in rows])
            return (found, result[1]) if has_aux else found

    return differentiating(fun, transform, lambda args: varied(args, argnums))


def _kind_of(result: object) -> object:
    return result if isinstance(result, Tensor) else np.float64(0)
