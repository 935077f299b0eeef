"""`grad` and `value_and_grad`, with JAX's signatures, for functions on NumPy arrays or on Tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import DTypeError, ShapeError
from graphc.ir import Node, is_float
from graphc.ops.views import or_zeros
from graphc.tracing.recorder import Recorder
from graphc.tracing.tensor import Tensor
from graphc.transforms.vjp import backpropagate

from .lifting import Function, call_watching, differentiating, like, outputs_of, values_of, varied, without_aux, wraps


def value_and_grad(
    fun: Callable[..., object], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives `fun`'s scalar result, and its gradient for each argument that `argnums` names.

    An argument may be nested tuples, lists and dicts, and its gradient has the same structure. With `has_aux`, `fun`
    returns `(result, aux)`, and the new function `((result, aux), gradient)`. Outside a trace, Tensors are
    differentiated op by op, and a function on NumPy values is traced and compiled.
    """

    def differentiate(active: Recorder, fun: Function, /, *args: object, **kwargs: object) -> object:
        result, watched, arranged = call_watching(active, fun, args, kwargs, argnums)
        with active.step():
            output = _scalar_result(active, without_aux(result, has_aux))
            found = backpropagate([output], [ops.const(1, output.dtype)], watched)
            gradients = [ops.in_format(or_zeros(g, x), x.format) for g, x in zip(found, watched)]
            given = values_of(varied(args, argnums))
            return result, arranged([like(active, *pair) for pair in zip(given, gradients)])

    return differentiating(fun, differentiate, lambda args: varied(args, argnums))


def grad(fun: Callable[..., object], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """As `value_and_grad`, without the value. With `has_aux` the new function gives `(gradient, aux)`."""
    both = value_and_grad(fun, argnums, has_aux)

    @wraps(fun)
    def gradient(*args: object, **kwargs: object) -> object:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def _scalar_result(active: Recorder, value: object) -> Node:
    if not isinstance(value, Tensor | np.ndarray | np.generic | float):
        hint = "; to return more, use has_aux=True" if isinstance(value, tuple | list) else ""
        raise DTypeError(f"the function must return one float, not a {type(value).__name__}{hint}")
    (output,) = outputs_of(active, value)
    if output.shape or not is_float(output.dtype):
        raise ShapeError(f"a gradient needs a float result without axes, not {output.type}; sum it")
    return output
