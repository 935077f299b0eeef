"""At O3 the back end chooses the arithmetic, and only spares work that the casts would add."""

import dataclasses

import numpy as np
import pytest
from random_schedules import MACHINES

import graphc
import graphc.functional as F
from graphc import amp
from graphc.backends.cpu.emulator import emulate
from graphc.backends.cpu.lowering import lower

RNG = np.random.default_rng(0)
PLAIN = MACHINES["avx2"]
WITH_DOTS = dataclasses.replace(MACHINES["avx512"], dots=("vdpbf16ps",))


def normal(*shape):
    return RNG.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.5)


def at_o3(function, *arguments):
    return graphc.optimize(graphc.trace(function).graph(*arguments), passes=amp.pipeline("bfloat16"))


def constant_dtypes(graph):
    return {node.dtype.name for node in lower(graph, PLAIN).constants}


def test_a_small_network_converts_nothing():
    first, second, x = normal(24, 32), normal(32, 4), normal(2, 24)
    graph = at_o3(lambda x: np.maximum(x @ first + first[0], 0) @ second, x)
    assert "bfloat16" in str(graph)
    assert "bfloat16" not in str(lower(graph, PLAIN))
    for target in (PLAIN, WITH_DOTS):
        np.testing.assert_allclose(
            emulate(graph, target)(x)[0], np.maximum(x @ first + first[0], 0) @ second, atol=0.02
        )


@pytest.mark.parametrize(("rows", "stored"), [(1, "bfloat16"), (512, "float32")])
def test_a_large_weight_stays_narrow_if_reading_it_is_most_of_the_work(rows, stored):
    weight = normal(512, 512)
    assert constant_dtypes(at_o3(lambda x: x @ weight, normal(rows, 512))) == {stored}


def test_a_narrow_convolution_gets_winograd():
    weight, x = graphc.tensor(normal(32, 32, 3, 3)), normal(1, 32, 24, 24)
    graph = at_o3(lambda x: F.conv2d(x, weight, padding=1), x)
    assert [node.dtype.name for node in graph.walk() if node.op.name == "conv_winograd"] == ["bfloat16"]
    np.testing.assert_allclose(graphc.compile(graph, 0)(x), F.conv2d(x, weight, padding=1).numpy(), atol=0.1)


def test_a_weight_is_cast_ahead_of_a_loop():
    def recurrent(h, weight):
        return graphc.scan(lambda h, _: (np.tanh(h @ weight), None), h, length=3)[0]

    h, weight = normal(2, 16), normal(16, 16)
    graph = at_o3(recurrent, h, weight)
    body = next(node.attrs.body for node in graph.nodes if node.op.name == "scan")
    assert [str(node.type) for node in body.inputs[1:]] == ["bfloat16[16,16]"]
    for target in (PLAIN, WITH_DOTS):
        np.testing.assert_allclose(emulate(graph, target)(h, weight)[0], recurrent(h, weight), atol=0.02)


def test_the_casts_of_amp_are_all_kept():
    @graphc.trace(opt_level=3)
    @amp.autocast()
    def product(a):
        return F.matmul(a, a).astype("float32")

    assert np.isinf(product(F.full((4, 4), 300.0)).numpy()).all()


X, W = (np.random.default_rng(n).standard_normal((n, 16), np.float32) for n in (4, 16))


@pytest.mark.parametrize("then", [lambda h: h, lambda h: h + X.astype("f2")])
def test_the_users_cast_after_a_layer_rounds(then):
    y = graphc.trace(lambda x: then((x @ W).astype("f2")).astype("f4"), opt_level=3)(X)
    np.testing.assert_array_equal(y, y.astype("f2"))


@pytest.mark.parametrize(
    "pick",
    [
        lambda h: np.maximum.accumulate(h, axis=1),
        lambda h: np.sort(h, axis=1)[:, -3:-2],
        lambda h: np.median(h[:, :5], axis=1, keepdims=True),
    ],
)
def test_a_value_equals_what_is_picked_from_it(pick):
    def count(x):
        return ((h := x @ W) == pick(h)).sum(1)

    np.testing.assert_array_equal(graphc.trace(count, opt_level=3)(X), count(X))
