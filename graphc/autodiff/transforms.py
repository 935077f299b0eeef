"""`grad` and `value_and_grad`, with JAX's signatures, for functions on NumPy arrays or on Tensors."""

import functools
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import DTypeError, GraphcError, ShapeError, UnsupportedError
from graphc.ir import Node, is_float
from graphc.ops.views import or_zeros
from graphc.tracing import trace
from graphc.tracing.arrays.array import Form, new_array
from graphc.tracing.capture.stand_ins import stand_in
from graphc.tracing.numpy.nodes import as_node
from graphc.tracing.recorder import Recorder, current_recorder
from graphc.tracing.tensor import Tensor, wrap
from graphc.tracing.trees import leaves, with_leaves
from graphc.transforms.vjp import backpropagate

from .recording import hold_recording, release_recording


def value_and_grad(
    fun: Callable[..., object], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives `fun`'s scalar result, and its gradient for each argument that `argnums` names.

    An argument may be nested tuples, lists and dicts, and its gradient has the same structure. With `has_aux`, `fun`
    returns `(result, aux)`, and the new function `((result, aux), gradient)`. Outside a trace, Tensors are
    differentiated op by op, and a function on NumPy values is traced and compiled.
    """
    if not callable(fun):
        raise GraphcError(f"only a function has a gradient, not {fun!r}")

    @_wraps(fun)
    def recorded(*args: object, **kwargs: object) -> object:
        active = hold_recording(owner := object())
        try:
            return _differentiate(active, fun, args, kwargs, argnums, has_aux)
        finally:
            release_recording(owner)

    compiled = functools.cache(lambda: trace(recorded))  # eager Tensors never need a back end

    @_wraps(fun)
    def differentiated(*args: object, **kwargs: object) -> object:
        active = current_recorder.get()
        tensors = [isinstance(leaf, Tensor) for leaf in leaves([args[i] for i in _positions(argnums, len(args))])]
        if all(tensors) or (active is not None and active.symbolic):
            return recorded(*args, **kwargs)
        if active is not None and any(tensors):
            raise UnsupportedError("while gradients are being recorded, grad takes Tensors or arrays, but not both")
        outside = copy_context()
        outside.run(current_recorder.set, None)
        return outside.run(compiled(), *args, **kwargs)

    return differentiated


def grad(fun: Callable[..., object], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """As `value_and_grad`, without the value. With `has_aux` the new function gives `(gradient, aux)`."""
    both = value_and_grad(fun, argnums, has_aux)

    @_wraps(fun)
    def gradient(*args: object, **kwargs: object) -> object:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def _wraps(fun: Callable[..., object]) -> Callable[[Callable[..., object]], Callable[..., Any]]:
    """A trace reads `__module__` to tell the user's package, and to spot NumPy's functions, which this is not."""
    replaced = isinstance(fun, np.ufunc) or stand_in(fun) is not fun
    return functools.wraps(fun, ("__name__", "__doc__") if replaced else functools.WRAPPER_ASSIGNMENTS, updated=())


def _positions(argnums: int | Sequence[int], count: int) -> list[int]:
    listed = argnums if isinstance(argnums, Sequence) else [argnums]
    if not all(isinstance(i, int) and -count <= i < count for i in listed):
        raise GraphcError(f"argnums={argnums!r} does not name any of the {count} arguments given by position")
    return [i % count for i in listed]


def _differentiate(
    active: Recorder,
    fun: Callable[..., object],
    args: Sequence[object],
    kwargs: dict[str, object],
    argnums: int | Sequence[int],
    has_aux: bool,
) -> tuple[object, object]:
    positions = _positions(argnums, len(args))
    chosen = {i: args[i] for i in positions}
    given = [leaf for leaf in leaves(chosen) if leaf is not None]

    def shaped_like_chosen(nodes: Sequence[Node]) -> dict[int, object]:
        values = (_like(active, leaf, node) for leaf, node in zip(given, nodes))
        return with_leaves(chosen, [None if leaf is None else next(values) for leaf in leaves(chosen)])

    with active.step():
        # Nodes of their own, so that other ways from `fun` to the same values, as through a closure, do not count.
        watched = [ops.identity(_variable(active, leaf)) for leaf in given]
        variables = shaped_like_chosen(watched)
    result = stand_in(fun)(*(variables.get(i, argument) for i, argument in enumerate(args)), **kwargs)
    with active.step():
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise GraphcError("with has_aux, the function must return a pair: (result, aux)")
        output = _scalar_result(active, result[0] if has_aux else result)
        found = backpropagate([output], [ops.const(1, output.dtype)], watched)
        gradients = shaped_like_chosen([ops.in_format(or_zeros(g, x), x.format) for g, x in zip(found, watched)])
    return result, tuple(gradients[i] for i in positions) if isinstance(argnums, Sequence) else gradients[positions[0]]


def _variable(active: Recorder, value: object) -> Node:
    if not isinstance(value, Tensor | np.ndarray | np.generic | float):
        raise DTypeError(f"a gradient needs floats, arrays or Tensors to vary, not {type(value).__name__}")
    node = as_node(active.operand(value))
    if not is_float(node.dtype):
        raise DTypeError(f"a {node.dtype.name} argument has no gradient; convert it to a float dtype")
    return node


def _like(active: Recorder, example: object, node: Node) -> object:
    """`node` as the kind of value that `example` is."""
    if isinstance(example, Tensor):
        return wrap(active, node)
    if isinstance(example, np.ndarray):
        return new_array(active, node)
    return new_array(active, node, Form.NUMPY_SCALAR if isinstance(example, np.generic) else Form.PYTHON_SCALAR)


def _scalar_result(active: Recorder, value: object) -> Node:
    if not isinstance(value, Tensor | np.ndarray | np.generic | float):
        hint = "; to return more, use has_aux=True" if isinstance(value, tuple | list) else ""
        raise DTypeError(f"the function must return one float, not a {type(value).__name__}{hint}")
    if not active.symbolic and not isinstance(value, Tensor):
        raise DTypeError("a function of Tensors must return a Tensor: NumPy's functions and .item() end the gradient")
    output = as_node(active.operand(value))
    if output.shape or not is_float(output.dtype):
        raise ShapeError(f"a gradient needs a float result without axes, not {output.type}; sum it")
    return output
