"""For each op, a way to make a random node of it. Elementwise ops share one, so a new one needs none."""

import math
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

from graphc import ops
from graphc.errors import GraphcError
from graphc.ir import (
    BOOL,
    DTYPE_NAMES,
    FLOAT32,
    INT64,
    OPS,
    Format,
    Graph,
    Kind,
    Node,
    Op,
    Shape,
    TensorType,
    as_dtype,
    is_complex,
    kind_of,
)
from graphc.ir.sizes import greatest, is_open, symbol
from graphc.ops.elementwise import ANY, FLOATS, NUMBERS
from graphc.ops.statistics import widened

from .builder import Builder

Recipe: TypeAlias = Callable[[Builder, Op], Node]

_recipes: dict[Op, Recipe] = {}


def recipe(*targets: Op) -> Callable[[Recipe], Recipe]:
    def register(function: Recipe) -> Recipe:
        _recipes.update(dict.fromkeys(targets, function))
        return function

    return register


def all_recipes() -> dict[Op, Recipe]:
    plain = [op for op in OPS.values() if op.kind is Kind.ELEMENTWISE and not op.attributes and _signature(op)[1]]
    return dict.fromkeys(plain, _elementwise) | _recipes


@cache
def _signature(op: Op) -> tuple[int, str]:
    """How many operands of one dtype an op takes, and of which kinds, found by trying."""

    def takes(arity: int, name: str) -> bool:
        try:
            op.check_operand_count(arity)
            return not is_complex(op.infer(*[TensorType(as_dtype(name), ())] * arity).dtype)  # type: ignore[union-attr]
        except GraphcError:
            return False

    for arity in (1, 2, 3):
        if kinds := "".join(
            kind_of(as_dtype(name)) for name in ("bool", "int8", "uint8", "float32") if takes(arity, name)
        ):
            return arity, kinds
    return 0, ""


def _elementwise(b: Builder, op: Op) -> Node:
    arity, kinds = _signature(op)
    x = b.some(kinds)
    operands = [x, *(b.operand_for(x, x.dtype) for _ in range(arity - 1))]
    return op(*(operands if b.chance(0.7) else operands[::-1]))


@recipe(ops.constant)
def _constant(b: Builder, op: Op) -> Node:
    return b.constant(b.dtype(ANY), b.shape(b.rng.randint(0, 3)))


@recipe(ops.iota)
def _iota(b: Builder, op: Op) -> Node:
    return op(size=b.size(), dtype=b.dtype(NUMBERS))


@recipe(ops.size)
def _size(b: Builder, op: Op) -> Node:
    return op(value=b.size())


@recipe(ops.true_positions)
def _true_positions(b: Builder, op: Op) -> Node:
    return op(b.some("b", 1, 1), size=b.size())


@recipe(ops.with_sizes)
def _with_sizes(b: Builder, op: Op) -> Node:
    """Its results have none of the sizes that it binds, so any node may follow."""
    x, count = b.some(ANY, 1), symbol("kept")
    mask = b.exactly(BOOL, x.shape[:1])
    inputs = whole, chosen = [ops.input(type=node.type) for node in (x, mask)]
    places = ops.true_positions(chosen, size=count)
    result = ops.scatter(whole, ops.flip(ops.gather(whole, places, axis=0), 0), places, axis=0, mode="set")
    attrs = {"binds": [count], "bounds": [x.shape[0] if b.chance(0.7) else None]}
    return op(ops.sum(ops.astype(mask, INT64)), x, mask, body=Graph(inputs, [result], name="sized"), **attrs)


@recipe(ops.where)
def _where(b: Builder, op: Op) -> Node:
    x = b.some(ANY)
    return op(b.operand_for(x, BOOL), x, b.operand_for(x, x.dtype))


@recipe(ops.cast)
def _cast(b: Builder, op: Op) -> Node:
    return op(b.some(ANY), dtype=b.dtype(ANY))


@recipe(ops.bitcast)
def _bitcast(b: Builder, op: Op) -> Node:
    x = b.some(NUMBERS)
    return op(x, dtype=b.rng.choice([name for name in DTYPE_NAMES[1:] if as_dtype(name).itemsize == x.dtype.itemsize]))


@recipe(ops.relu, ops.sigmoid, ops.softplus, ops.elu)
def _activation(b: Builder, op: Op) -> Node:
    return op(b.some(FLOATS))


@recipe(ops.gelu)
def _gelu(b: Builder, op: Op) -> Node:
    return op(b.some(FLOATS), approximate=b.chance(0.5))


@recipe(ops.reformat)
def _reformat(b: Builder, op: Op) -> Node:
    return op(b.some(ANY, 3, 5), format=b.rng.choice(list(Format)).value)


@recipe(ops.reshape)
def _reshape(b: Builder, op: Op) -> Node:
    x = b.some(ANY)
    shape, rest = [], x.size
    for _ in range(b.rng.randint(0, 3)):
        shape.append(b.rng.choice([n for n in range(1, 18) if rest % n == 0]))
        rest //= shape[-1]
    cut = b.rng.randint(0, x.ndim)
    return op(x, shape=[*shape, rest] if b.chance(0.6) else [*x.shape[:cut], math.prod(x.shape[cut:])])


@recipe(ops.transpose)
def _transpose(b: Builder, op: Op) -> Node:
    x = b.some(ANY, 2)
    return op(x, axes=b.rng.sample(range(x.ndim), x.ndim))


@recipe(ops.broadcast)
def _broadcast(b: Builder, op: Op) -> Node:
    x = b.some(ANY, 0, 3)
    return op(x, shape=[*b.shape(b.rng.randint(0, 1)), *(b.size() if n == 1 else n for n in x.shape)])


def _region(b: Builder, shape: Shape) -> dict[str, Shape]:
    return ops.region_of(shape, [b.span(size) for size in shape])


@recipe(ops.slice)
def _slice(b: Builder, op: Op) -> Node:
    x = b.some(ANY, 1)
    return op(x, **_region(b, x.shape))


@recipe(ops.update_slice)
def _update_slice(b: Builder, op: Op) -> Node:
    x = b.some(ANY, 1)
    region = _region(b, x.shape)
    return op(x, b.exactly(x.dtype, region.pop("sizes")), **region)


@recipe(ops.pad)
def _pad(b: Builder, op: Op) -> Node:
    x = b.some(ANY, 1)
    padding = [(b.rng.randint(0, 2), b.rng.randint(0, 2)) if b.chance(0.5) else (0, 0) for _ in x.shape]
    return op(x, padding=padding, value=b.rng.choice([0, 0, 1]))


@recipe(ops.concat)
def _concat(b: Builder, op: Op) -> Node:
    x = b.some(ANY, 1)
    axis = b.axis(x)
    sizes = [b.rng.choice([x.shape[axis], 0, 1, 3]) for _ in range(b.rng.randint(0, 2))]
    parts = [x, *(b.exactly(x.dtype, (*x.shape[:axis], size, *x.shape[axis + 1 :])) for size in sizes)]
    return op(*b.rng.sample(parts, len(parts)), axis=axis)


@recipe(ops.check_index)
def _check_index(b: Builder, op: Op) -> Node:
    size = greatest(b.size(), 1)
    return op(b.indices(size, b.shape(b.rng.randint(0, 2))), size=size)


@recipe(ops.gather, ops.scatter)
def _indexing(b: Builder, op: Op) -> Node:
    x = b.some(ANY, 1, 3)
    axis, shape = b.axis(x), b.shape(b.rng.randint(0, 2))
    if 0 in (sizes := x.shape[axis : axis + b.rng.randint(1, 2)]):
        shape = (0,)
    indices = [b.indices(greatest(size, 1), shape[i:] if x.size else shape) for i, size in enumerate(sizes)]
    picked = ops.gather(x, *indices, axis=axis)
    if op is ops.gather:
        return picked
    mode = b.rng.choice(["set", "set", "add", "add", "mul", "max", "min"])
    return op(x, b.exactly(x.dtype, picked.shape), *indices, axis=axis, mode=mode)


_KINDS_TAKEN = {
    **dict.fromkeys([ops.sum, ops.prod, ops.cumsum, ops.cumprod, ops.sum_pool], NUMBERS),
    **dict.fromkeys([ops.mean, ops.var, ops.std, ops.softmax, ops.log_softmax, ops.avg_pool], FLOATS),
}


@recipe(ops.sum, ops.prod, ops.max, ops.min, ops.mean, ops.var, ops.std)
def _reduction(b: Builder, op: Op) -> Node:
    x = b.some(_KINDS_TAKEN.get(op, ANY))
    return op(x, axes=b.axes(x), keepdims=b.chance(0.6))


@recipe(ops.cumsum, ops.cumprod, ops.cummax, ops.cummin, ops.argsort, ops.sorted_values)
@recipe(ops.argmax, ops.argmin, ops.softmax, ops.log_softmax)
def _along_axis(b: Builder, op: Op) -> Node:
    x = b.some(_KINDS_TAKEN.get(op, ANY), 1)
    return op(x, axis=b.axis(x))


@recipe(ops.argselect)
def _argselect(b: Builder, op: Op) -> Node:
    axis = b.axis(x := b.some(ANY, 1))
    return op(x, axis=axis, count=b.rng.randint(1, max(b.example(x.shape[axis]), 1)), last=b.rng.random() < 0.5)


@recipe(ops.order_statistics)
def _order_statistics(b: Builder, op: Op) -> Node:
    axis = b.axis(x := b.some(ANY, 1)) % x.ndim
    shape = [b.size() if a == axis else b.rng.choice([1, size]) for a, size in enumerate(x.shape)]
    return op(x, b.exactly(INT64, tuple(shape)), axis=axis)


@recipe(ops.non_max_suppression)
def _non_max_suppression(b: Builder, op: Op) -> Node:
    images, classes, length = b.size(), b.size(), b.size()
    corner, sides = (b.exactly(FLOAT32, (images, length, 2)) for _ in range(2))
    boxes = ops.concat(corner, corner + ops.abs(sides), axis=2)
    limits = ops.const(b.rng.random() / 2, FLOAT32), ops.const(b.rng.choice([-math.inf, 0]), FLOAT32)
    return op(boxes, b.exactly(FLOAT32, (images, classes, length)), *limits, count=b.size())


@recipe(ops.matmul)
def _matmul(b: Builder, op: Op) -> Node:
    x = b.some(NUMBERS, 2)
    batch = b.broadcastable(x.shape[:-2]) if b.chance(0.5) else ()
    if b.chance(0.3):
        return op(b.exactly(x.dtype, (*batch, b.size(), x.shape[-2])), x)
    if b.chance(0.3):
        return op(x, ops.matrix_transpose(b.exactly(x.dtype, (*batch, b.size(), x.shape[-1]))))
    return op(x, b.exactly(x.dtype, (*batch, x.shape[-1], b.size())))


def _window(b: Builder, x: Node) -> tuple[Shape, dict[str, object]]:
    window = tuple(b.rng.choice([1, 2, 3, 3]) for _ in x.shape[2:])
    return window, {
        "strides": [b.rng.choice([1, 1, 2, 3]) for _ in window],
        "padding": [(b.rng.randrange(taps), b.rng.randrange(taps)) for taps in window],
        "dilations": [b.rng.choice([1, 1, 1, 2]) for _ in window],
    }


@recipe(ops.max_pool, ops.sum_pool, ops.avg_pool)
def _pool(b: Builder, op: Op) -> Node:
    x = b.some(_KINDS_TAKEN.get(op, ANY), 3)
    window, attrs = _window(b, x)
    if op is ops.avg_pool:
        attrs |= {"count_padding": b.chance(0.5), "ceil_mode": b.chance(0.3)}
    return op(x, window=window, **attrs)


@recipe(ops.conv, ops.conv_transpose, ops.conv_weight_grad)
def _convolution(b: Builder, op: Op) -> Node:
    x = b.some(FLOATS if b.chance(0.9) else NUMBERS, 3, 5 if b.chance(0.1) else 4)
    (window, attrs), channels = _window(b, x), x.shape[1]
    divisors = (n for n in (2, 3, channels) if n and not is_open(n) and channels % n == 0)
    groups = attrs["groups"] = b.rng.choice([1, 1, *divisors])
    shape = groups * (b.size() if groups == 1 else b.rng.choice([1, 1, 2, 5])), channels // groups, *window
    weight = b.exactly(x.dtype, shape)
    y = ops.conv(x, weight, **attrs)
    if op is ops.conv_transpose:
        return op(b.exactly(x.dtype, y.shape), weight, size=x.shape[2:], **attrs)
    return y if op is ops.conv else op(x, b.exactly(x.dtype, y.shape), window=window, **attrs)


@recipe(ops.layer_norm)
def _layer_norm(b: Builder, op: Op) -> Node:
    x = b.some(FLOATS, 1)
    return op(x, axes=b.axes(x))


@recipe(ops.batch_norm, ops.batch_norm_training, ops.batch_norm_grad)
def _batch_norm(b: Builder, op: Op) -> Node:
    x = b.some(FLOATS, 2)
    axis = 1 if b.chance(0.7) else b.axis(x)
    mean, spread, weight, bias = (b.exactly(x.dtype, [x.shape[axis]]) for _ in range(4))
    var = ops.abs(spread) + 0.5
    if op is ops.batch_norm_grad:
        return op(b.exactly(x.dtype, x.shape), x, widened(mean), widened(var), weight, axis=axis)
    return op(x, mean, var, weight, bias, axis=axis) if op is ops.batch_norm else op(x, weight, bias, axis=axis)


def folded_layer(b: Builder) -> Node:
    """A layer with constant weights, then batch norm: what the other recipes would almost never put together."""
    op = b.rng.choice([ops.conv, ops.conv_transpose, ops.matmul])
    layer = _recipes[op](b, op)
    x = ops.astype(layer.operands[0], b.dtype(FLOATS))
    y = layer.with_operands([x, b.constant(x.dtype, layer.operands[1].shape)])
    axis = y.ndim - 1 if op is ops.matmul else 1
    mean, spread, gain, shift, bias = (b.constant(y.dtype, [y.shape[axis]]) for _ in range(5))
    y = y + ops.along_axis(bias, axis, y.ndim) if b.chance(0.5) else y
    return ops.batch_norm(y, mean, ops.abs(spread) + 0.5, gain, shift, axis=axis)
