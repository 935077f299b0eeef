"""`subgraph_fn`: a function on Tensors that is built from ops, once for each set of input types."""

import functools
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

from numpy.typing import ArrayLike, DTypeLike

from graphc import ops
from graphc.errors import DTypeError, GraphcError, ShapeError
from graphc.ir import FLOAT32, OPS, DType, Graph, Node, TensorType, as_dtype, building_at, evaluate, is_inexact
from graphc.ir.origins import user_origin
from graphc.ops.views import or_zeros
from graphc.rewrite import resolve_pipeline
from graphc.tracing.numpy.nodes import Operand, as_node, as_operand
from graphc.tracing.recorder import without_autocast
from graphc.tracing.tensor import Tensor, check_device, on_tensors, true_divide

_SYMBOLS: dict[tuple[str, int], Callable[..., Node]] = {
    **{(name, 1): OPS[name] for name in ("abs", "exp", "log1p", "relu")},
    ("-", 1): ops.neg,
    ("+", 2): ops.add,
    ("-", 2): ops.sub,
    ("*", 2): ops.mul,
    ("/", 2): true_divide,
    ("//", 2): ops.floor_div,
    ("**", 2): ops.pow,
    ("max", 2): ops.maximum,
    ("min", 2): ops.minimum,
    ("fma3", 3): ops.fma,
    ("fma4", 4): lambda a, b, c, d: a * b + c * d,
}
_LONGEST_SHAPE = 64
_FUSING_LEVEL = 2


class _Definition(NamedTuple):
    body: Graph
    has_grad: Sequence[bool]
    """For each output."""
    backward: Graph | None
    gets_grad: Sequence[bool]
    """For each input."""


def subgraph_fn(
    name: str,
    dtype: DTypeLike | None,
    device: str | None,
    nr_inputs: int,
    gopt_level: int | None = None,
    *,
    interpret: bool = False,
    custom_grad: bool = False,
    jit_fusion: bool = False,
) -> Callable[[Callable[..., object]], Callable[..., list[Tensor]]]:
    """Decorates `build(inputs, f, c) -> (outputs, has_grad)`. `f(op, *args)` applies an op; `c(value)` is a constant.

    The result is one node that holds a graph, which eager code compiles at `gopt_level`, if that is given, or with
    `jit_fusion` at level 2. With `interpret` it is applied op by op instead. With `custom_grad`, `build` is a
    generator: it yields `(outputs, has_grad)`, is sent the outputs' gradients, and yields the inputs'.
    """
    check_device(device)
    constant_dtype = FLOAT32 if dtype is None else as_dtype(dtype)
    if gopt_level is not None:
        resolve_pipeline(gopt_level, None)
    if jit_fusion:
        gopt_level = max(gopt_level or 0, _FUSING_LEVEL)

    def decorate(build: Callable[..., object]) -> Callable[..., list[Tensor]]:
        @functools.lru_cache(maxsize=64)
        def definition(*types: TensorType) -> _Definition:
            return _define(name, build, types, constant_dtype, custom_grad)

        @on_tensors
        def apply(*arguments: Any) -> list[Node]:
            if len(arguments) != nr_inputs:
                raise GraphcError(f"{name} takes {nr_inputs} inputs, not {len(arguments)}")
            nodes = [ops.weak_as(x, constant_dtype) if ops.is_weak(x) else as_node(x) for x in arguments]
            body, has_grad, backward, gets_grad = definition(*(node.type for node in nodes))
            if interpret and backward is None:
                return _stopped(body.inline(nodes), has_grad)
            level = None if interpret else gopt_level
            node = ops.call(*_stopped(nodes, gets_grad), body=body, backward=backward, level=level)
            return _stopped(ops.unpack(node), has_grad)

        @functools.wraps(build)
        def call(*inputs: object) -> list[Tensor]:
            with without_autocast():  # the builder has chosen every dtype
                return apply(*inputs)

        del call.__wrapped__  # its signature is not the builder's
        return call

    return decorate


def _stopped(nodes: Sequence[Node], flows: Sequence[bool]) -> list[Node]:
    return [node if flow else ops.stop_gradient(node) for node, flow in zip(nodes, flows)]


def _apply_op(op: str | Callable[..., object], *arguments: object, **attrs: object) -> object:
    """The builder's `f`."""
    with building_at(user_origin()):
        operands: Sequence[Operand] = [as_operand(argument) for argument in arguments]
        if isinstance(op, str) and not attrs and (op, len(operands)) in _SYMBOLS:
            op, operands = _SYMBOLS[op, len(operands)], ops.promote(*operands)
        elif isinstance(op, str) and op in OPS:
            op = OPS[op]
        elif not callable(op):
            raise GraphcError(f"no op {op!r} takes {len(operands)} operands; use a symbol such as '+', or graphc.ops")
        result = op(*operands, **attrs)
        if not isinstance(result, Node):
            return result
        return _folded(result) if isinstance(result.type, TensorType) else ops.unpack(result)


def _folded(node: Node) -> Node:
    """Shape arithmetic leaves no node behind, at any level."""
    known = node.operands and all(operand.op is ops.constant for operand in node.operands)
    return ops.const(evaluate([node])[0]) if known and node.size <= _LONGEST_SHAPE and not node.op.effect else node


def _define(
    name: str, build: Callable[..., Any], types: Sequence[TensorType], dtype: DType, custom_grad: bool
) -> _Definition:
    def constant(value: ArrayLike, dtype: DTypeLike = dtype, device: str | None = None) -> Node:
        check_device(device)
        return ops.const(value, dtype)

    inputs = [ops.input(type=type, name=f"input{i}") for i, type in enumerate(types)]
    built = build(list(inputs), _apply_op, constant)
    if isinstance(built, Generator) != custom_grad:
        raise GraphcError(f"the builder of {name} must be a generator if, and only if, custom_grad is set")
    outputs, has_grad = _outputs(name, next(built, None) if custom_grad else built, custom_grad)
    body = Graph(inputs, outputs, name=name)
    if not custom_grad:
        return _Definition(body, has_grad, None, [True] * len(inputs))

    seeds = [ops.input(type=node.type) if is_inexact(node.dtype) else None for node in outputs]
    try:
        gradients = _nodes(built.send(seeds))
    except StopIteration:
        raise GraphcError(f"the builder of {name} must yield twice: the outputs, then the inputs' gradients") from None
    if len(gradients) != len(inputs):
        raise GraphcError(f"{name} must yield a gradient, or None, for each of {len(inputs)} inputs")
    results = [_input_gradient(name, g, x) for g, x in zip(gradients, inputs) if is_inexact(x.dtype)]
    backward = Graph([*inputs, *(seed for seed in seeds if seed is not None)], results, name=f"{name}_backward")
    return _Definition(body, has_grad, backward, [gradient is not None for gradient in gradients])


def _nodes(values: object) -> list[Any]:
    return list(values) if isinstance(values, Sequence) else [values]


def _outputs(name: str, built: object, may_be_bare: bool) -> tuple[list[Node], list[bool]]:
    """A generator may yield its outputs without `has_grad`."""
    match _nodes(built):
        case [outputs, has_grad] if all(isinstance(flag, bool) for flag in _nodes(has_grad)):
            outputs, has_grad = _nodes(outputs), _nodes(has_grad)
        case outputs:
            has_grad = [True] * len(outputs) * may_be_bare
    if len(outputs) != len(has_grad) or not all(isinstance(output, Node) for output in outputs):
        raise DTypeError(f"the builder of {name} must give (outputs, has_grad): results of f or c, and a bool for each")
    return outputs, has_grad


def _input_gradient(name: str, gradient: Node | None, x: Node) -> Node:
    gradient = ops.astype(as_node(or_zeros(gradient, x)), x.dtype)
    trailing = gradient.shape[gradient.ndim - x.ndim :]
    if gradient.ndim < x.ndim or any(size not in (1, whole) for size, whole in zip(x.shape, trailing)):
        raise ShapeError(f"{name} gives an input of {x.type} a gradient of {gradient.type}")
    return ops.sum_to(gradient, x.shape)
