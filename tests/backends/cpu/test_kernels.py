"""Native kernels against the interpreter, on shapes that reach every edge of a tile and of a vector."""

import dataclasses
import itertools

import numpy as np
import pytest
from random_schedules import MACHINES

import graphc
from graphc import ops
from graphc.backends.llvm import NativeExecutable
from graphc.ir import Graph, TensorType, evaluate_graph
from graphc.target import host_target


def check(build, shapes, seed, dtype="float32", level=2, constant=()):
    """Small integers make every sum exact, so the comparison is too."""
    rng = np.random.default_rng(seed)
    machine = list(MACHINES.values())[seed % len(MACHINES)]
    arrays = [rng.integers(-3, 4, shape).astype(dtype) for shape in shapes]
    nodes = [ops.const(a) if i in constant else ops.input(type=TensorType.of(a)) for i, a in enumerate(arrays)]
    graph = Graph([node for node in nodes if node.op is ops.input], build(*nodes))
    feeds = [array for i, array in enumerate(arrays) if i not in constant]
    # LLVM can run any machine's schedule on this CPU, masked loads and stores included.
    shape = {name: getattr(machine, name) for name in ("vector_bytes", "vector_registers", "has_masks")}
    target = dataclasses.replace(host_target(), **shape)
    results = NativeExecutable(graphc.optimize(graph, level), target)(*feeds)
    for result, expected in zip(results, evaluate_graph(graph, feeds), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("seed", range(45))
def test_matmul(seed):
    rng = np.random.default_rng(seed)
    m, k, n = (int(rng.choice([1, 2, 3, 7, 16, 37, 100, 250])) for _ in range(3))
    left, right = [((), ()), ((3,), ()), ((2, 1), (3,)), ((), (2,))][seed % 4]
    flip_a, flip_b = rng.integers(2, size=2)

    def build(a, b, bias):
        product = (ops.matrix_transpose(a) if flip_a else a) @ (ops.matrix_transpose(b) if flip_b else b)
        return [ops.relu(product + bias)]

    shapes = [(*left, *[m, k][:: 1 - 2 * flip_a]), (*right, *[k, n][:: 1 - 2 * flip_b]), (n,)]
    dtype = ["float32", "float64", "int32", "float32", "int8"][seed % 5]
    check(build, shapes, seed, dtype, constant=[(), (0,), (1,)][rng.integers(3)])


@pytest.mark.parametrize(("m", "k", "n"), [(300, 400, 333), (9, 4096, 20), (4, 0, 4), (0, 3, 5), (1, 700, 700)])
def test_matmul_blocks(m, k, n):
    check(lambda a, b: [a @ b], [(m, k), (k, n)], seed=1)


@pytest.mark.parametrize("seed", range(45))
def test_convolution_and_its_gradients(seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.choice([1, 2, 2, 2, 3]))
    groups, inputs, outputs = [(1, 3, 20), (1, 17, 5), (2, 3, 9), (19, 1, 1), (5, 1, 2), (1, 1, 1), (1, 8, 70)][
        seed % 7
    ]
    window, strides, dilations = (rng.integers(1, top, rank).tolist() for top in (4, 4 - rank // 2, 3))
    geometry = {"strides": strides, "dilations": dilations, "padding": rng.integers(3, size=(rank, 2)).tolist()}
    size = rng.integers(5, 40 // rank, rank).tolist()

    def build(x, weight):
        y = ops.conv(x, weight, groups=groups, **geometry)
        return [ops.relu(y), *ops.backpropagate([y], [ops.sign(y)], [x] if seed % 2 else [x, weight])]

    shapes = [(int(rng.integers(1, 4)), groups * inputs, *size), (groups * outputs, inputs, *window)]
    check(build, shapes, seed, level=0 if seed % 5 == 0 else 2, constant=(1,) * (seed % 2))


def test_weight_gradient_over_a_large_batch():
    check(lambda x, dy: [ops.conv_weight_grad(x, dy, window=3, padding=1)], [(12, 3, 30, 30), (12, 16, 30, 30)], seed=1)


@pytest.mark.parametrize("seed", range(18))
def test_pooling_and_its_gradient(seed):
    window, stride, padding = [(3, 2, 1), (2, 2, 0), (4, 1, 2), (3, 3, 1), (2, 1, 0), (5, 5, 0)][seed // 3]

    def build(x):
        y = (ops.max_pool if seed % 2 else ops.sum_pool)(x, window=window, strides=stride, padding=padding)
        return [y, *ops.backpropagate([y], [y], [x])]

    check(build, [(2, 19, 10 + seed % 2, 10)], seed, level=0 if seed % 4 == 0 else 2)


@pytest.mark.parametrize("shape", [(3, 5, 7, 2), (8, 33, 20, 20), (70_001, 1, 1, 3), (2, 3, 300, 300)])
def test_reductions_over_every_set_of_axes(shape):
    def build(x):
        subsets = [axes for count in range(1, 5) for axes in itertools.combinations(range(4), count)]
        return [
            x - ops.max(x * i, axes=axes, keepdims=True) if i % 3 else ops.sum(x, axes=axes)
            for i, axes in enumerate(subsets)
        ]

    check(build, [shape], seed=sum(shape))


@pytest.mark.parametrize("tile", [2, 4])
@pytest.mark.parametrize(
    ("size", "padding", "after"), [((8, 12), 1, ops.relu), ((7, 10), 0, ops.relu), ((4, 4), 1, ops.erf)]
)
def test_winograd(tile, size, padding, after):
    rng = np.random.default_rng(0)
    image, weight = (rng.standard_normal(shape, np.float32) for shape in [(2, 19, *size), (21, 19, 3, 3)])
    x = ops.input(type=TensorType.of(image))
    graph = Graph([x], [after(ops.conv_winograd(ops.abs(x), ops.const(weight), padding=padding, tile=tile))])
    (expected,) = evaluate_graph(graph, [image])
    np.testing.assert_allclose(graphc.compile(graph, passes="layout,fuse")(image), expected, atol=1e-4)
    np.testing.assert_allclose(graphc.compile(graph, 0)(image), expected, atol=1e-4)
