"""Walks the registry of ops. A new op fails here until `op_samples` can make a graph of it."""

from contextlib import nullcontext

import numpy as np
import pytest
from op_samples import (
    ALONE,
    FLOAT32_ONLY,
    NOT_DERIVATIVES,
    SAMPLES,
    STEP,
    WITHOUT_GRADIENT,
    every_op,
    sample,
    smooth_samples,
)

import graphc
from graphc import Graph, ops, testing
from graphc.errors import UnsupportedError
from graphc.ir import DTYPE_NAMES, OPS, TensorType, as_dtype, evaluate, evaluate_graph, evaluate_node, is_float
from graphc.rewrite import EXACT, ROUNDING
from graphc.transforms.vjp import backpropagate, backward_graph


def samples(op):
    """One for each dtype. Where the op does not take a dtype, another stands in."""
    dtypes = ["float32", "float64"] if op.name in SAMPLES else DTYPE_NAMES
    return [sample(op, seed, [dtype]) for seed, dtype in enumerate(dtypes)]


def side_by_side(graphs):
    """One graph that computes them all, and so takes one compilation."""
    inputs = [[ops.input(type=node.type) for node in graph.inputs] for graph in graphs]
    outputs = [node for graph, arguments in zip(graphs, inputs) for node in graph.inline(arguments)]
    return Graph([node for arguments in inputs for node in arguments], outputs)


@every_op
def test_the_inferred_type_is_that_of_numpys_result(op):
    for graph in samples(op):
        nodes = [node for node in graph.nodes if node.op is op]
        assert nodes
        known = dict(zip(graph.inputs, testing.random_inputs(graph)))
        for node in nodes:
            results = evaluate_node(node, evaluate(node.operands, known))
            found = [TensorType.of(array) for array in (results if isinstance(results, tuple) else [results])]
            assert found == [TensorType(result.dtype, result.shape) for result in ops.unpack(node)]


@every_op
def test_text_round_trip(op):
    for graph in samples(op)[-2:]:
        parsed, inputs = graphc.parse(str(graph)), testing.random_inputs(graph)
        assert str(parsed) == str(graph)
        assert all(map(graphc.ir.same_bits, evaluate_graph(parsed, inputs), evaluate_graph(graph, inputs)))


@every_op
@pytest.mark.parametrize(("level", "numerics"), [(0, EXACT), (2, ROUNDING)], ids=["O0", "O2"])
def test_compiled_code_agrees_with_the_definition(op, level, numerics, backend):
    graph = side_by_side(samples(op)[-2:] if level else samples(op))
    testing.assert_equivalent(graph, graphc.compile(graph, level, backend), numerics=numerics)


def check_gradient(graph, arrays, rng):
    """Compares the slope along a random direction for each input. Returns the backward graph and its inputs."""
    floats = [position for position, node in enumerate(graph.outputs) if is_float(node.dtype)]
    seeds = [np.asarray(rng.standard_normal(graph.outputs[position].shape)) for position in floats]
    backward = backward_graph(graph)
    gradients = iter(evaluate_graph(backward, arrays + seeds))

    def terms(position, shift):
        results = evaluate_graph(graph, [np.asarray(x + shift) if i == position else x for i, x in enumerate(arrays)])
        return np.concatenate([[], *((results[output] * seed).ravel() for output, seed in zip(floats, seeds))])

    for position, x in enumerate(arrays):
        if is_float(x.dtype):
            direction, gradient = rng.standard_normal(x.shape), next(gradients)
            assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
            above, below = terms(position, STEP * direction), terms(position, -STEP * direction)
            slopes = (above - below) / (2 * STEP)
            noise = 1e-14 * np.abs(above).sum() / STEP
            assert abs(slopes.sum() - (gradient * direction).sum()) <= 1e-5 * np.abs(slopes).sum() + noise + 1e-8
    return backward, arrays + seeds


@pytest.mark.parametrize("op", [op for op in ALONE if op.name not in NOT_DERIVATIVES | FLOAT32_ONLY], ids=repr)
def test_first_and_second_gradients_match_finite_differences(op):
    for graph, arrays in smooth_samples(op, rng := np.random.default_rng(0)):
        if op.name in WITHOUT_GRADIENT:
            with pytest.raises(UnsupportedError, match="no gradient"):
                backward_graph(graph)
            return
        check_gradient(*check_gradient(graph, arrays, rng), rng)


def test_the_gradient_of_a_product_with_blocks():
    q, scales = np.arange(80).reshape(16, 5) % 16 - 8, np.linspace(0.5, 2, 10).reshape(2, 5)
    x = ops.input(type=TensorType(as_dtype("float32"), (3, 16)))
    y = ops.matmul_blocks(x, ops.const(q, "int8"), ops.const(scales, "float32"), ops.const(np.zeros((2, 5)), "int8"))
    (found,) = evaluate_graph(
        backward_graph(Graph([x], [y])), [np.ones((3, 16), "f4"), seed := np.eye(3, 5, dtype="f4")]
    )
    np.testing.assert_allclose(found, seed @ (q * scales.repeat(8, 0)).T, rtol=1e-6)


def test_an_op_without_a_sample_fails():
    op = graphc.ir.Op("unsampled", lambda x: x, lambda x: x)
    try:
        with pytest.raises(UnsupportedError, match="no recipe for a random unsampled"):
            samples(op)
    finally:
        del OPS[op.name]


def test_reverse_mode_still_imports_from_ops():
    assert (ops.backpropagate, ops.backward_graph) == (backpropagate, backward_graph)


@pytest.mark.parametrize(("ulps", "passes"), [(4, True), (0, False)])
def test_an_op_declares_its_own_tolerance(ulps, passes):
    op = ops.unary("declared", np.cbrt, ulps=ulps)
    try:
        graph, arrays = Graph([x := ops.input(type=TensorType(as_dtype("float32"), (3,)))], [op(x)]), [np.ones(3, "f4")]
        with nullcontext() if passes else pytest.raises(AssertionError):
            testing.assert_equivalent(graph, lambda a: np.nextafter(np.cbrt(a), np.float32(9)), arrays)
    finally:
        del OPS[op.name]


def test_the_last_of_repeated_indices_wins_whatever_their_layout():
    updates, indices = np.asfortranarray(np.arange(4.0).reshape(1, 2, 2)), np.asfortranarray([[0, 1], [1, 2]])
    assert ops.scatter.evaluate(np.zeros((1, 3)), updates, indices, axis=1, mode="set").tolist() == [[0, 2, 3]]
