"""The lines of a composite that is written out survive `recognize` and `decompose`."""

import pickle

import numpy as np
import pytest
from scipy.special import erf

import graphc
from graphc import ops
from graphc.errors import Origin
from graphc.ir import FLOAT32, Graph, TensorType, building_at
from graphc.ir.origins import composites_of


def softmax(x):
    top = x.max(axis=-1, keepdims=True)
    shifted = x - top
    powers = np.exp(shifted)
    total = powers.sum(axis=-1, keepdims=True)
    return powers / total


def log_softmax(x):
    shifted = x - x.max(axis=-1, keepdims=True)
    powers = np.exp(shifted)
    logarithm = np.log(powers.sum(axis=-1, keepdims=True))
    return shifted - logarithm


def layer_norm(x):
    mean = x.mean(axis=-1, keepdims=True)
    variance = x.var(axis=-1, keepdims=True)
    centred = x - mean
    root = np.sqrt(variance + 1e-5)
    return centred / root


def gelu(x):
    argument = x / 2**0.5
    curve = erf(argument)
    half = 0.5 * x
    return half * (1 + curve)


def attention(x):
    product = x @ x.T
    scores = product * 0.3
    logits = scores + x
    return softmax(logits) @ x


def decomposed(function):
    return graphc.optimize(graphc.trace(function).graph(np.ones((4, 4), np.float32)), passes="O1,recognize,decompose")


def first_word(node):
    return node.origin.with_source().partition(":  ")[2].split()[0]


SOFTMAX = "max:top sub:shifted exp:powers sum:total div:return mul:return"


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (softmax, SOFTMAX),
        (log_softmax, "max:shifted sub:shifted exp:powers sum:logarithm log1p:logarithm sub:return"),
        (layer_norm, "sum:mean sub:centred mul:variance sum:variance add:root sqrt:root mul:return"),
        (gelu, "mul:half mul:argument erf:curve add:return mul:return"),
        (attention, f"matmul:product mul:scores add:logits {SOFTMAX} matmul:return"),
    ],
)
def test_each_piece_has_its_own_line(function, expected):
    for graph in (decomposed(function), pickle.loads(pickle.dumps(decomposed(function)))):
        pieces = [node for node in graph.nodes if function.__name__ in composites_of(node.origin)]
        found = iter(f"{node.op.name}:{first_word(node)}" for node in pieces)
        assert [step for step in expected.split() if step not in found] == []  # in this order, among others


def test_the_text_holds_plain_origins():
    graph = decomposed(attention)
    (power,) = (node for node in graph.nodes if node.op is ops.exp)
    assert composites_of(power.origin) == ("attention", "softmax")
    assert [node.origin for node in graphc.parse(str(graph)).nodes] == [node.origin for node in graph.nodes]


def test_the_pieces_of_a_subgraph_keep_their_lines_and_learn_its_name():
    x, inner = (ops.input(type=TensorType(FLOAT32, (4,))) for _ in range(2))
    with building_at(Origin("cell.py", 3)):
        body = Graph([inner], [ops.tanh(inner)], name="cell")
    with building_at(Origin("model.py", 9)):
        graph = Graph([x], ops.unpack(ops.call(ops.exp(x), body=body)))
    origins = [node.origin for node in graphc.optimize(graph, passes="decompose").nodes]
    assert [(origin.line, composites_of(origin)) for origin in origins] == [(9, ()), (3, ("cell",))]
