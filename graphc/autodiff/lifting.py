"""What the transforms share: where a transformed function runs, and the way between its values and nodes."""

import functools
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import DTypeError, GraphcError, UnsupportedError
from graphc.ir import Node, is_float
from graphc.tracing import trace
from graphc.tracing.arrays.array import Form, in_form, new_array
from graphc.tracing.capture.stand_ins import stand_in
from graphc.tracing.numpy.nodes import as_node
from graphc.tracing.recorder import Recorder, current_recorder
from graphc.tracing.tensor import Tensor, wrap
from graphc.tracing.trees import children_of, leaves, with_leaves

from .recording import hold_recording, release_recording

Function = Callable[..., Any]


def wraps(fun: object) -> Callable[[Function], Function]:
    """A trace reads `__module__` to tell the user's package, and to spot NumPy's functions, which this is not."""
    if not callable(fun):
        raise GraphcError(f"only a function has a gradient, or can be transformed, not {fun!r}")
    replaced = isinstance(fun, np.ufunc) or stand_in(fun) is not fun
    return functools.wraps(fun, ("__name__", "__doc__") if replaced else functools.WRAPPER_ASSIGNMENTS, updated=())


def differentiating(fun: Function, transform: Function, pick: Callable[[Sequence[object]], object]) -> Function:
    """`transform(recorder, fun, *args, **kwargs)` as a function of the arguments. `pick` gives those that vary.

    Outside a trace, Tensors are differentiated op by op, and a function on NumPy values is traced and compiled.
    """

    @wraps(fun)
    def recorded(*args: object, **kwargs: object) -> object:
        active = hold_recording(owner := object())
        try:
            return transform(active, stand_in(fun), *args, **kwargs)
        finally:
            release_recording(owner)

    compiled = functools.cache(lambda: trace(recorded))  # eager Tensors never need a back end

    @wraps(fun)
    def differentiated(*args: object, **kwargs: object) -> object:
        active = current_recorder.get()
        tensors = [isinstance(leaf, Tensor) for leaf in leaves(pick(args))]
        if all(tensors) or (active is not None and active.symbolic):
            return recorded(*args, **kwargs)
        if active is not None and any(tensors):
            raise UnsupportedError("while gradients are being recorded, grad takes Tensors or arrays, but not both")
        outside = copy_context()
        outside.run(current_recorder.set, None)
        return outside.run(compiled(), *args, **kwargs)

    return differentiated


def positions_of(argnums: int | Sequence[int], count: int, name: str = "argnums") -> list[int]:
    listed = argnums if isinstance(argnums, Sequence) else [argnums]
    if not all(isinstance(i, int) and -count <= i < count for i in listed):
        raise GraphcError(f"{name}={argnums!r} does not name any of the {count} arguments given by position")
    return [i % count for i in listed]


def varied(args: Sequence[object], argnums: int | Sequence[int]) -> dict[int, object]:
    return {i: args[i] for i in positions_of(argnums, len(args))}


def values_of(tree: object) -> list[Any]:
    """None is an empty tree."""
    return [leaf for leaf in leaves(tree) if leaf is not None]


def with_values(tree: object, values: Sequence[object]) -> Any:
    remaining = iter(values)
    return with_leaves(tree, [None if leaf is None else next(remaining) for leaf in leaves(tree)])


def shaped_like(active: Recorder, tree: object, nodes: Sequence[Node]) -> Any:
    return with_values(tree, [like(active, leaf, node) for leaf, node in zip(values_of(tree), nodes, strict=True)])


def like(active: Recorder, example: object, node: Node) -> object:
    """`node` as the kind of value that `example` is, as far as its axes allow."""
    if isinstance(example, Tensor):
        return wrap(active, node)
    is_array = isinstance(example, np.ndarray) or node.ndim
    form = Form.ARRAY if is_array else Form.NUMPY_SCALAR if isinstance(example, np.generic) else Form.PYTHON_SCALAR
    return new_array(active, node, form) if active.symbolic else in_form(np.array(active.concrete(node, "")), form)


def node_of(active: Recorder, value: object, what: str) -> Node:
    if not isinstance(value, Tensor | np.ndarray | np.generic | float | int):
        raise DTypeError(f"{what} must be numbers, arrays or Tensors, not {type(value).__name__}")
    return as_node(active.operand(value))


def watch(active: Recorder, tree: object) -> tuple[Any, list[Node]]:
    """The tree with nodes of its own, so that other ways to the same values, as through a closure, do not count."""
    with active.step():
        watched = [ops.identity(_variable(active, leaf)) for leaf in values_of(tree)]
        return shaped_like(active, tree, watched), watched


def _variable(active: Recorder, value: object) -> Node:
    if not isinstance(value, Tensor | np.ndarray | np.generic | float):
        raise DTypeError(f"a gradient needs floats, arrays or Tensors to vary, not {type(value).__name__}")
    node = as_node(active.operand(value))
    if not is_float(node.dtype):
        raise DTypeError(f"a {node.dtype.name} argument has no gradient; convert it to a float dtype")
    return node


def call_watching(
    active: Recorder, fun: Function, args: Sequence[object], kwargs: dict[str, object], argnums: int | Sequence[int]
) -> tuple[Any, list[Node], Callable[[Sequence[object]], object]]:
    """The result, the nodes of the arguments that `argnums` names, and what arranges a value for each like them."""
    positions, chosen = positions_of(argnums, len(args)), varied(args, argnums)
    variables, watched = watch(active, chosen)

    def arranged(values: Sequence[object]) -> object:
        found = with_values(chosen, values)
        return tuple(found[i] for i in positions) if isinstance(argnums, Sequence) else found[positions[0]]

    return fun(*(variables.get(i, argument) for i, argument in enumerate(args)), **kwargs), watched, arranged


def without_aux(result: Any, has_aux: bool) -> Any:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise GraphcError("with has_aux, the function must return a pair: (result, aux)")
    return result[0] if has_aux else result


def outputs_of(active: Recorder, result: object) -> list[Node]:
    values = values_of(result)
    if not active.symbolic and not all(isinstance(value, Tensor) for value in values):
        raise DTypeError("a function of Tensors must return a Tensor: NumPy's functions and .item() end the gradient")
    return [node_of(active, value, "the function's results") for value in values]


def matching(tree: object, model: object, what: str) -> list[Any]:
    """The part of `tree` in the place of each value of `model`. A None in `tree` stands for all that lies below it."""
    ours, theirs = children_of(tree), children_of(model)
    if model is None or theirs is None or tree is None:
        if ours is not None:
            raise GraphcError(f"{what} has a {type(tree).__name__} where one value belongs")
        return [tree] * len(values_of(model))
    if ours is None or ours.keys() != theirs.keys():
        found = f"a {type(tree).__name__}" + f" of {len(ours or ())}" * (ours is not None)
        raise GraphcError(f"{what} must be a {type(model).__name__} of {len(theirs)} here, not {found}")
    return [part for key in theirs for part in matching(ours[key], theirs[key], what)]
