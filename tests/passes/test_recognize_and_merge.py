"""The passes that find spelled-out composites, and that merge matmuls."""

import math

import numpy as np
import pytest

import graphc
from graphc import ops
from graphc.ir import Graph, TensorType
from graphc.passes.merge_matmuls import merge_matmuls
from graphc.passes.recognize import recognize
from graphc.rewrite import Log

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 4, 4)).astype(np.float32)


def weight(*shape):
    return ops.const(RANDOM.standard_normal(shape), "float32")


def rewritten(function, step, backend="interpreter", log=None):
    """The ops left by the pass, once it is shown to keep the results."""
    x = ops.input(type=TensorType.of(X))
    results = function(x)
    graph = Graph([x], results if isinstance(results, list) else [results])
    result = graphc.optimize(graph, passes=["O1", step, "fold"], log=log)
    expected = graphc.compile(graph, 0, "interpreter")(X)
    np.testing.assert_allclose(graphc.compile(result, 0, backend)(X), expected, rtol=1e-5, atol=1e-5)
    return [node.op.name for node in result.nodes if node.op is not ops.constant]


def mean(x, axis=-1):
    return ops.mean(x, axes=axis, keepdims=True)


def total(x, axis=-1):
    return ops.sum(x, axes=axis, keepdims=True)


def shifted(x, axis=-1):
    return x - ops.max(x, axes=axis, keepdims=True)


def variance(x, axis=-1):
    return mean((x - mean(x)) ** 2, axis)


def tanh_gate(x, cubic=0.044715):
    return 1 + ops.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3))


SPELLINGS = [
    ("layer_norm", lambda x: (x - mean(x)) / ops.sqrt(variance(x) + 1e-3)),
    ("layer_norm", lambda x: ops.rsqrt(1e-3 + variance(x)) * (x - mean(x))),
    ("layer_norm", lambda x: (x - mean(x)) * (1 / ops.sqrt(ops.var(x, axes=-1, keepdims=True) + 1e-3))),
    ("gelu", lambda x: x * (ops.erf(x / math.sqrt(2)) + 1) * 0.5),
    ("gelu", lambda x: x / 2 * (1 + ops.erf(math.sqrt(0.5) * x))),
    ("gelu", lambda x: x * (0.5 * tanh_gate(x))),
    ("gelu", lambda x: 0.5 * x * (1 + ops.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))),
    ("softmax", lambda x: ops.exp(shifted(x, 1)) / total(ops.exp(shifted(x, 1)), 1)),
    ("log_softmax", lambda x: shifted(x) - ops.log(total(ops.exp(shifted(x))))),
    ("attention", lambda x: ops.softmax(x @ ops.matrix_transpose(x) / 3 + weight(4, 4)) @ x),
    ("attention", lambda x: ops.softmax((x * 0.3) @ (ops.matrix_transpose(x) * 0.7)) @ x),
]
LOOKALIKES = [
    lambda x: (x - mean(x)) / ops.sqrt(variance(x, 1) + 1e-3),
    lambda x: (x - mean(x)) / (ops.sqrt(variance(x)) + 1e-3),
    lambda x: (x - mean(x)) / ops.sqrt(ops.var(x, axes=-1, keepdims=True, ddof=1) + 1e-3),
    lambda x: x * (ops.erf(x / 1.41) + 1) * 0.5,
    lambda x: x * (ops.erf(ops.abs(x) / math.sqrt(2)) + 1) * 0.5,
    lambda x: x * (0.5 * tanh_gate(x, 0.05)),
    lambda x: ops.exp(shifted(x)) / total(ops.exp(shifted(x)), 1),
    lambda x: ops.exp(x) / total(ops.exp(x)),
    lambda x: ops.softmax(x @ x, axis=1) @ x,
    lambda x: [ops.softmax(x @ x) @ x, ops.softmax(x @ x)],
]


@pytest.mark.parametrize(("name", "function"), SPELLINGS)
def test_a_spelling_becomes_its_composite(name, function, backend):
    assert [op for op in rewritten(function, recognize, backend) if op != "transpose"] == [name]


@pytest.mark.parametrize("function", LOOKALIKES)
def test_a_lookalike_stays(function):
    assert rewritten(function, recognize) == rewritten(function, "cse")


def test_projections_merge_with_their_biases(backend):
    ops_left = rewritten(lambda x: [ops.sum(x @ weight(4, n) + weight(n)) for n in (2, 3, 5)], merge_matmuls, backend)
    assert sorted(ops_left) == ["bias_add", "matmul", *["slice"] * 3, *["sum"] * 3]


def test_a_product_that_is_also_used_bare_keeps_its_own_bias():
    def function(x):
        first, second = x @ weight(4, 3), x @ weight(4, 3)
        return [first, first + weight(3), second + weight(3)]

    assert sorted(rewritten(function, merge_matmuls)) == ["add", "add", "matmul", "slice", "slice"]


def test_right_sides_that_change_are_not_merged():
    log = Log()
    ops_left = rewritten(lambda x: [x @ ops.sum(x, axes=0), x @ weight(4, 4)], merge_matmuls, log=log)
    assert ops_left.count("matmul") == 2
    assert any("changes from call to call" in refusal.reason for run in log.runs for refusal in run.refusals)
