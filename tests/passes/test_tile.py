import numpy as np
import pytest
import torch
import torch.nn.functional as TF

import graphc
from graphc import Graph, ops
from graphc.backends.cpu.emulator import emulate
from graphc.ir import TensorType
from graphc.transforms.vjp import backward_graph

SMALL_TILES = "O2,-tile,tile{kilobytes=1,after=layout}"


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def graph_of(function, *arrays):
    inputs = [ops.input(type=TensorType.of(x)) for x in arrays]
    return Graph(inputs, [function(*inputs)])


def loops_in(graph):
    return sum(node.op is ops.scan for node in graph.walk())


def attention(q, k, v, bias):
    scores = q @ np.swapaxes(k, -1, -2) * 0.25 + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def attention_inputs(leading, rows, keys, bias):
    return normal(*leading, rows, 8), normal(*leading, keys, 8) + 1, normal(*leading, keys, 5), normal(*bias)


@pytest.mark.parametrize("threads", ["1", "3"])
@pytest.mark.parametrize(
    "sizes",
    [
        ((2, 3), 144, 300, (2, 1, 1, 300)),
        ((), 577, 200, (577, 200)),
        ((7,), 20, 30, (30,)),
        ((1, 6), 97, 99, (6, 97, 1)),
    ],
)
def test_attention_in_tiles(sizes, threads, monkeypatch):
    monkeypatch.setenv("GRAPHC_NUM_THREADS", threads)
    arrays = attention_inputs(*sizes)
    compiled = graphc.compile(graphc.trace(attention).graph(*arrays), passes=SMALL_TILES)
    assert loops_in(compiled.graph)
    np.testing.assert_allclose(compiled(*arrays), attention(*arrays), atol=2e-5)


def test_the_scores_are_never_stored(monkeypatch):
    arrays, results = attention_inputs((2,), 1200, 1000, (1000,)), []
    for threads in "12":
        monkeypatch.setenv("GRAPHC_NUM_THREADS", threads)
        compiled = graphc.compile(graphc.trace(attention).graph(*arrays))
        assert compiled.executable.arena_bytes < 1200 * 1000 * 4 / 2
        results.append(compiled(*arrays))
    np.testing.assert_array_equal(*results)


def test_one_program_serves_any_length(monkeypatch):
    monkeypatch.setenv("GRAPHC_NUM_THREADS", "2")
    traced = graphc.trace(attention, passes=SMALL_TILES, dynamic=True)
    for sizes in [((4,), 400, 300, (300,)), ((3,), 7, 9, (9,)), ((2,), 130, 2, (2,))]:
        arrays = attention_inputs(*sizes)
        np.testing.assert_allclose(traced(*arrays), attention(*arrays), atol=2e-5)


def test_scores_that_are_a_result_stay_whole():
    def both(a, b):
        return (scores := a @ b), scores.max(1)

    assert not loops_in(graphc.optimize(graphc.trace(both).graph(normal(300, 4), normal(4, 200)), passes=SMALL_TILES))


def test_tiles_inside_a_loop_read_its_counter(monkeypatch):
    def nearest(points, centres):
        total = np.zeros(points.shape[1], np.float32)
        for i in range(len(points)):
            total = total * 0.5 + (points[i] @ centres).min(1)
        return total

    monkeypatch.setenv("GRAPHC_NUM_THREADS", "2")
    arrays = normal(70, 384, 16), normal(16, 500)
    np.testing.assert_allclose(graphc.trace(nearest, passes=SMALL_TILES)(*arrays), nearest(*arrays), rtol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_a_chain_of_convolutions_in_tiles(seed, monkeypatch):
    monkeypatch.setenv("GRAPHC_NUM_THREADS", "2")
    rng = np.random.default_rng(seed)
    x = normal(rng.choice([1, 1, 3]), 4, *rng.integers(70, 110, 2))
    stride, dilation, padding = map(int, rng.integers([1, 1, 0], 3))
    layers = [
        (normal(8, 4, 3, 3) / 6, {"padding": 1}),
        (normal(8, 1, 3, 3) / 3, {"stride": stride, "dilation": dilation, "padding": padding, "groups": 8}),
        (normal(8, 8, 1, 1) / 3, {"padding": seed % 2}),
    ]

    def ours(x):
        for weight, options in layers:
            attrs = {{"stride": "strides", "dilation": "dilations"}.get(k, k): v for k, v in options.items()}
            x = ops.relu(ops.conv(x, ops.const(weight), **attrs) + 0.5)
        return x

    expected = torch.from_numpy(x)
    for weight, options in layers:
        expected = torch.relu(TF.conv2d(expected, torch.from_numpy(weight), **options) + 0.5)
    compiled = graphc.compile(graph_of(ours, x), passes=SMALL_TILES)
    assert loops_in(compiled.graph)
    np.testing.assert_allclose(compiled(x), expected, atol=2e-5)


def test_a_skip_connection_reads_part_of_a_wider_tile():
    first, second, x = normal(6, 2, 1, 1), normal(6, 6, 3, 3) / 7, normal(1, 2, 47, 12)

    def ours(x):
        h = ops.tanh(ops.conv(x, ops.const(first)) + 1)
        return ops.sum(ops.conv(h, ops.const(second), padding=1) * h, axes=[1])

    h = torch.tanh(TF.conv2d(torch.from_numpy(x), torch.from_numpy(first)) + 1)
    expected = (TF.conv2d(h, torch.from_numpy(second), padding=1) * h).sum(1)
    graph = graphc.optimize(graph_of(ours, x), passes=SMALL_TILES)
    assert loops_in(graph)
    for result in graphc.ir.evaluate_graph(graph, [x]), emulate(graph)(x), [graphc.compile(graph, 0)(x)]:
        np.testing.assert_allclose(result[0], expected, atol=2e-5)


def test_the_rows_that_fill_the_last_tile_do_not_spoil_a_gradient():
    def peak(q, k):
        return ((s := q @ k) / np.sqrt((s * s).sum(-1, keepdims=True))).max(-1)

    arrays = normal(101, 8), normal(8, 100)
    graph = graphc.trace(peak).graph(*arrays)
    tiled = graphc.optimize(graph, passes=SMALL_TILES)
    assert loops_in(tiled)
    expected, found = (graphc.ir.evaluate_graph(backward_graph(g), [*arrays, normal(101)]) for g in (graph, tiled))
    np.testing.assert_allclose(found[-1], expected[-1], atol=1e-5)
