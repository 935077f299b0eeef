import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.functional as F
import graphc.module as M
from graphc import ops, random


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        (0, 0, [0x6B200159, 0x99BA4EFE]),
        (2**64 - 1, 2**64 - 1, [0x1CB996FC, 0xBB002BE7]),
        (0x13198A2E03707344, 0x243F6A8885A308D3, [0xC4923A9C, 0x483DF7A0]),
    ],
)
def test_threefry_gives_the_published_answers(backend, key, counter, expected):
    inputs = [ops.input(type=graphc.ir.TensorType(np.dtype(np.uint64), ()), name=name) for name in ("key", "offset")]
    run = graphc.compile(graphc.Graph(inputs, ops.unpack(ops.random.threefry(*inputs, shape=(3,)))), backend=backend)
    words = run(np.array(key, np.uint64), np.array((counter - 2) % 2**64, np.uint64))
    assert [word[2] for word in words] == expected


def test_traced_and_eager_code_draw_the_same_stream(backend):
    def draw():
        return (
            *(random.uniform(size=(3, 37)), random.uniform(size=5, dtype="float64"), random.uniform(-0.3, 7, 500)),
            *(random.normal(1, 2, 500), random.permutation(9), random.uniform()),
        )

    def stream(function):
        random.seed(2**63 + 5)
        return [value.numpy() for _ in range(3) for value in function()]

    for traced, eager in zip(stream(graphc.trace(draw, backend=backend)), stream(draw)):
        assert_array_equal(traced, eager, strict=True)


def test_distributions():
    uniform, normal = random.uniform(-1, 3, 100_000).numpy(), random.normal(2, 3, 100_000).numpy()
    assert_allclose(np.histogram(uniform, 10, (-1, 3))[0], 10_000, rtol=0.04)
    assert_allclose([np.mean(normal < 2 + 3 * z) for z in (-2, -1, 0, 1)], [0.0228, 0.1587, 0.5, 0.8413], atol=0.005)
    assert abs(np.corrcoef(uniform[1:], uniform[:-1])[0, 1]) < 0.015
    assert sorted(random.permutation(50).tolist()) == list(range(50))
    assert random.uniform(size=20_000, dtype="float16").max().item() < 1


def test_dropout_is_neither_frozen_nor_merged(mode):
    difference, x = mode(lambda x: F.dropout(x, 0.5) - F.dropout(x, 0.5)), F.ones(100)
    first, second = difference(x).numpy(), difference(x).numpy()
    assert first.any() and not np.array_equal(first, second)


@pytest.mark.parametrize("chance", [0.0, 0.75, 1.0])
def test_dropout_scales_what_it_keeps_and_so_does_its_gradient(mode, chance):
    def total(x, chance):
        y = F.dropout(x, chance)
        return y.sum(), y

    gradient, y = mode(graphc.grad(total, has_aux=True))(F.ones(10_000), chance)
    assert_array_equal(gradient.numpy(), y.numpy())
    assert np.mean(y.numpy() == 0) == pytest.approx(chance, abs=0.02)
    assert_allclose(y.numpy()[y.numpy() != 0] * (1 - chance), 1)
    assert M.Dropout(chance).eval()(F.ones(3)).tolist() == [1, 1, 1]


def test_a_bad_seed_is_refused():
    with pytest.raises(graphc.GraphcError, match="a seed must be"):
        random.seed(-1)
