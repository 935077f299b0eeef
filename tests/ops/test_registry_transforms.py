"""Walks the registry of ops with forward mode and batching."""

from itertools import product

import numpy as np
import pytest
from op_samples import ALONE, FLOAT32_ONLY, NOT_DERIVATIVES, STEP, every_op, sample, smooth_samples

from graphc import Graph, ops, testing
from graphc.errors import UnsupportedError
from graphc.ir import TensorType, evaluate_graph, is_float
from graphc.ops.views import or_zeros
from graphc.transforms.batched_ops import Batch
from graphc.transforms.jvp import push_forward
from graphc.transforms.vjp import backward_graph, floats_of
from graphc.transforms.vmap import vectorize

ROWS = 3


def forward_graph(graph):
    seeds = {x: ops.input(type=x.type) for x in floats_of(graph.inputs)}
    outputs, tangents = push_forward(floats_of(graph.outputs), seeds)
    return Graph([*graph.inputs, *seeds.values()], list(map(or_zeros, tangents, outputs)))


def check_tangents(graph, arrays, rng, against_reverse_mode):
    directions = [np.asarray(rng.standard_normal(x.shape)) for x in arrays if is_float(x.dtype)]
    found = evaluate_graph(forward_graph(graph), arrays + directions)

    def shifted(step):
        remaining = iter(directions)
        results = evaluate_graph(
            graph, [np.asarray(x + step * next(remaining)) if is_float(x.dtype) else x for x in arrays]
        )
        return [y for y in results if is_float(y.dtype)]

    for tangent, above, below in zip(found, shifted(STEP), shifted(-STEP), strict=True):
        assert (tangent.shape, tangent.dtype) == (above.shape, above.dtype)
        noise = 1e-14 * np.abs(above).sum() / STEP
        np.testing.assert_allclose(tangent, (above - below) / (2 * STEP), rtol=1e-5, atol=noise + 1e-8)
    if against_reverse_mode:
        seeds = [np.asarray(rng.standard_normal(tangent.shape)) for tangent in found]
        gradients = evaluate_graph(backward_graph(graph), arrays + seeds)
        forward, reverse = (sum(map(np.vdot, *pair)) for pair in ((found, seeds), (gradients, directions)))
        assert forward == pytest.approx(reverse, rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("op", [op for op in ALONE if op.name not in NOT_DERIVATIVES | FLOAT32_ONLY], ids=repr)
def test_forward_mode_matches_finite_differences_and_reverse_mode(op):
    for graph, arrays in smooth_samples(op, rng := np.random.default_rng(0)):
        if op in (ops.cummax, ops.cummin, ops.lapack.lapack):
            with pytest.raises(UnsupportedError, match="no gradient"):
                forward_graph(graph)
            return
        check_tangents(graph, arrays, rng, against_reverse_mode=op is not ops.while_loop)


def batched_graph(graph, mapped):
    inputs = [ops.input(type=TensorType(x.dtype, (ROWS, *x.shape))) if m else x for x, m in zip(graph.inputs, mapped)]
    found = vectorize(graph.outputs, {row: x for row, x, m in zip(graph.inputs, inputs, mapped) if m}, ROWS)
    return Graph(inputs, list(map(Batch(ROWS).whole, found)))


def can_be_mapped(op, x):
    """Not the thresholds of a suppression, nor the mask that gives a size, nor what goes into NumPy's generators."""
    if op in (ops.draw, ops.seeded_state):
        return False
    return not (op is ops.non_max_suppression and not x.ndim) and not (op is ops.with_sizes and x.dtype == bool)


def loops_in(graph):
    return sum(node.op in (ops.scan, ops.while_loop) for node in graph.walk())


@every_op
def test_a_batched_op_matches_a_loop_whichever_operands_are_mapped(op):
    for seed, dtypes in enumerate([["float64"], ["float64"], ["float64"], ["int32"], ["float32"]]):
        graph = sample(op, seed, dtypes)
        draws = [testing.random_inputs(graph, seed + row) for row in range(ROWS)]
        choices = [[True, False] if can_be_mapped(op, x) else [False] for x in graph.inputs]
        for mapped in list(product(*choices))[:: max(1, 2 ** len(choices) // 8 - 1)]:
            rows = [[own if m else first for own, first, m in zip(row, draws[0], mapped)] for row in draws]
            arrays = [np.stack(column) if m else column[0] for column, m in zip(zip(*rows), mapped)]
            expected = [np.stack(column) for column in zip(*(evaluate_graph(graph, row) for row in rows))]
            testing.assert_equivalent(batched := batched_graph(graph, mapped), lambda *_, e=expected: e, arrays)
            assert not loops_in(batched) or loops_in(graph) or op.expand
