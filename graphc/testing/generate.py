"""Random graphs. The same seed gives the same graph."""

from collections.abc import Sequence
from contextlib import suppress
from random import Random
from typing import Any

from graphc import ops
from graphc.errors import ShapeError, UnsupportedError
from graphc.ir import BOOL, DTYPE_NAMES, INT32, Graph, Kind, Node, Op, TensorType, ancestors
from graphc.ir.sizes import assuming, is_open
from graphc.ops.elementwise import ANY

from .builder import Builder
from .open_builder import OpenBuilder, random_assumptions
from .recipes import all_recipes, folded_layer, recipe
from .sizing import with_carriers

_REUSE = 0.9
_MAX_ELEMENTS = 20_000
_MAX_OUTPUTS = 4
_ATTEMPTS = 100
_NESTING = ops.cond, ops.scan, ops.while_loop, ops.call, ops.item
_FOR_OPEN_SIZES = ops.size, ops.true_positions, ops.with_sizes
_RESIZING = ops.pad, ops.concat, ops.update_slice, ops.slice, ops.max_pool, ops.conv
_COMMON = ops.add, ops.sub, ops.mul, ops.div, ops.maximum, ops.where, ops.cast, ops.sum, ops.matmul, ops.conv


def random_graph(
    seed: int | Random, size: int = 10, dtypes: Sequence[str] = DTYPE_NAMES, *, open_sizes: bool = False
) -> Graph:
    """About `size` ops of any kind, with odd, empty and broadcast shapes. No input makes it raise or run for ever.

    With `open_sizes` it does raise for sizes that its ops cannot take, such as an empty axis that is indexed.
    """
    rng = seed if isinstance(seed, Random) else Random(seed)
    # A few dtypes at a time, most often with float32, so that values meet without a cast between every two.
    few = [rng.choice(dtypes) for _ in range(rng.randint(1, 2))]
    few += ["float32"] * rng.choice([0, 2, 4]) * ("float32" in dtypes)
    if open_sizes:
        return _open_graph(rng, size, few)
    builder = Builder(rng, few, reuse=_REUSE)
    _grow(builder, size, nest=True)
    return _graph_of(builder, _ends(builder))


def _open_graph(rng: Random, size: int, dtypes: Sequence[str]) -> Graph:
    while True:
        with assuming(random_assumptions(rng)) as assumptions:
            builder = OpenBuilder(rng, dtypes, reuse=_REUSE)
            _grow(builder, size, nest=True)
            graph = _graph_of(builder, builder.closed(_ends(builder)))
        if not graph.symbols.isdisjoint(assumptions.examples):
            return with_carriers(graph.with_conditions([], assumptions.hints))


def graph_of_few(seed: int, size: int, vocabulary: Sequence[Op], numbers: Sequence[float] = ()) -> Graph:
    """A random graph made mostly of these ops and scalars, in which a pattern of them is likely to occur."""
    rng = Random(seed)
    builder = Builder(rng, [rng.choice(["float32", rng.choice(DTYPE_NAMES)])], reuse=_REUSE, numbers=numbers)
    known = [op for op in vocabulary if op in all_recipes()] or list(_COMMON)
    for _ in range(size):
        builder.nodes += _results(builder, known if builder.chance(0.85) else _COMMON)
    return _graph_of(builder, _ends(builder))


def _ends(builder: Builder) -> list[Node]:
    read = {operand for node in ancestors(builder.nodes) for operand in node.operands}
    return [node for node in builder.nodes if node not in read or builder.chance(0.1)][-_MAX_OUTPUTS:]


def graphs(max_size: int = 10, dtypes: Sequence[str] = DTYPE_NAMES) -> Any:
    """A hypothesis strategy for `random_graph`."""
    from hypothesis import strategies  # only this function needs it

    return strategies.builds(
        random_graph, strategies.integers(0, 2**32), strategies.integers(1, max_size), strategies.just(dtypes)
    )


def sample_of(op: Op, seed: int, dtypes: Sequence[str] = DTYPE_NAMES) -> Graph:
    """A random graph that returns the results of one node of `op`, applied to inputs as far as can be."""
    if op not in all_recipes():
        raise UnsupportedError(f"there is no recipe for a random {op.name}")
    builder = Builder(Random(seed), dtypes, reuse=0)
    return _graph_of(builder, _results(builder, [op]))


def _graph_of(builder: Builder, outputs: Sequence[Node]) -> Graph:
    needed = set(ancestors(outputs))
    return Graph([node for node in builder.inputs if node in needed], outputs)


def _grow(builder: Builder, size: int, *, nest: bool) -> None:
    left_out = {ops.fused, *_NESTING * (not nest), *_FOR_OPEN_SIZES * (not isinstance(builder, OpenBuilder))}
    known = [op for op in all_recipes() if op not in left_out]
    structural = [op for op in known if op.kind is not Kind.ELEMENTWISE]
    views = [op for op in known if op.kind in (Kind.VIEW, Kind.ASSEMBLY)]
    groups = [known, known, structural, views, list(_COMMON)]
    if isinstance(builder, OpenBuilder):
        groups.append([*_RESIZING, *(ops.scan, ops.scan, ops.cond, ops.while_loop) * nest])
    for _ in range(size):
        if builder.chance(0.02):
            with suppress(ShapeError):
                builder.nodes.append(folded_layer(builder))
        elif isinstance(builder, OpenBuilder) and builder.nodes and builder.chance(0.25):
            with suppress(ShapeError):
                builder.nodes += [node for node in builder.layer() if builder.example(node.size) <= _MAX_ELEMENTS]
        else:
            builder.nodes += _results(builder, builder.rng.choice(groups))


def _results(builder: Builder, choices: Sequence[Op]) -> list[Node]:
    """A recipe may draw what does not fit, such as a window larger than its image. Then another is drawn."""
    recipes = all_recipes()
    for _ in range(_ATTEMPTS):
        op = builder.rng.choice(choices)
        with suppress(ShapeError):
            results = ops.unpack(node := recipes[op](builder, op))
            values = [*results, *node.operands * (op is not ops.item)]
            if all(builder.example(value.size) <= _MAX_ELEMENTS for value in values):
                return (
                    [ops.take_along_axis(node.operands[0], node, node.attrs.axis), node]
                    if op is ops.argsort
                    else results
                )
    raise UnsupportedError(f"no random {op.name} could be built")


def _body(b: Builder, parameters: Sequence[TensorType], results: Sequence[TensorType], extra: int = 0) -> Graph:
    """A random graph that returns values of the types `results`, and then `extra` of any type."""
    inputs = [ops.input(type=type) for type in parameters]
    inner = type(b)(b.rng, b.dtypes, reuse=1, given=inputs)
    _grow(inner, b.rng.randint(1, 3), nest=b.chance(0.15))
    outputs = [inner.exactly(type.dtype, type.shape) for type in results]
    return Graph(inputs, inner.closed([*outputs, *inner.nodes[::-1][:extra]]), name="body")


def _arguments(b: Builder, least: int) -> list[Node]:
    return [b.some(ANY, 0, 3) for _ in range(b.rng.randint(least, 2))]


def _types(nodes: Sequence[Node]) -> list[TensorType]:
    return [node.tensor_type for node in nodes]


@recipe(ops.call, ops.item)
def _call(b: Builder, op: Op) -> Node:
    arguments = _arguments(b, 1)
    node = ops.call(*arguments, body=_body(b, _types(arguments), [], extra=2))
    return node if op is ops.call else b.rng.choice(ops.unpack(node))


@recipe(ops.fused)
def _fused(b: Builder, op: Op) -> Node:
    x = b.some("f", 1)
    parameter = ops.input(type=x.type)
    return op(x, body=Graph([parameter], [ops.tanh(parameter) * parameter], name="kernel"))


@recipe(ops.cond)
def _cond(b: Builder, op: Op) -> Node:
    arguments = _arguments(b, 1)
    then = _body(b, _types(arguments), _types(arguments[:1]), extra=1)
    return op(b.exactly(BOOL, ()), *arguments, then=then, otherwise=_body(b, _types(arguments), _types(then.outputs)))


@recipe(ops.scan)
def _scan(b: Builder, op: Op) -> Node:
    carry, constants, sequence = _arguments(b, 0), _arguments(b, 0)[:1], b.some(ANY, 1, 3)
    if not is_open(sequence.shape[0]) and sequence.shape[0] > 5:
        sequence = ops.slice_axis(sequence, 0, 0, 5)
    parameters = [*_types(carry), TensorType(sequence.dtype, sequence.shape[1:]), *_types(constants)]
    body = _body(b, parameters, _types(carry), extra=b.rng.randint(not carry, 2))
    attrs = {"length": sequence.shape[0], "carries": len(carry), "sequences": 1, "reverse": b.chance(0.3)}
    return op(*carry, sequence, *constants, body=body, **attrs)


@recipe(ops.while_loop)
def _while_loop(b: Builder, op: Op) -> Node:
    carry, constants = _arguments(b, 1), _arguments(b, 0)[:1]
    step = _body(b, _types([*carry, *constants]), _types(carry))
    left = ops.input(type=TensorType(INT32, ()))
    condition = Graph([left, *step.inputs], [left > 0], name="condition")
    body = Graph([left, *step.inputs], [left - 1, *step.outputs], name="body")
    return op(b.exactly(INT32, ()) & 3, *carry, *constants, condition=condition, body=body)
