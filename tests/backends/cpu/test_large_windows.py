"""Large windows, dilations and strides, each of which has a lowering of its own."""

import numpy as np
import pytest
import torch
from onnx_checks import assert_like_onnxruntime, normal, one_node
from pytorch_checks import assert_matches, eager

import graphc
import graphc.functional as F
from graphc import ops
from graphc.backends.cpu.emulator import Emulator
from graphc.backends.cpu.lowering import lower
from graphc.ir import Graph, TensorType, evaluate_graph
from graphc.target import named_target

T = torch.nn.functional


def integers(*shape, dtype="float32"):
    """Small ones make every sum exact, and many maxima equal."""
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


def graph_of(build, x):
    node = ops.input(type=TensorType.of(x))
    return Graph([node], [build(node)])


def check(build, x):
    graph = graph_of(build, x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(graphc.compile(graph)(x), evaluate_graph(graph, [x])[0], strict=True)


@pytest.mark.parametrize(
    ("op", "dtype"), [(ops.max_pool, "float32"), (ops.max_pool, "int8"), (ops.sum_pool, "float32")]
)
@pytest.mark.parametrize(
    ("size", "geometry"),
    [
        ((20, 23), {"window": (7, 5), "strides": (2, 1), "padding": ((3, 0), (1, 6))}),
        ((200,), {"window": 47, "dilations": 2, "padding": 9}),
        ((300,), {"window": 100, "strides": 3}),
    ],
)
def test_pools(op, dtype, size, geometry):
    check(lambda x: op(x, **geometry), integers(2, 3, *size, dtype=dtype) * integers(*size, dtype=dtype))


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_gradients_of_pools(name):
    options = {"count_include_pad": False} if name == "avg_pool2d" else {"dilation": (1, 2)}
    assert_matches(
        lambda x: getattr(F, name)(x, (7, 6), (2, 3), (3, 1), **({} if name == "avg_pool2d" else options)),
        lambda x: getattr(T, name)(x, (7, 6), (2, 3), (3, 1), **options),
        [integers(2, 3, 16, 21)],
        modes=(eager, graphc.trace),
    )


def test_the_gradient_of_a_pool_does_not_grow_with_its_window():
    def nodes(window):
        x = ops.input(type=TensorType.of(integers(1, 1, 64, 64)))
        y = ops.max_pool(x, window=window) + ops.sum_pool(x, window=window)
        return len(Graph([x], ops.backpropagate([y], [y], [x])).nodes)

    assert nodes(40) <= nodes(8)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_convolutions_that_mostly_see_padding(dtype):
    weight = integers(9, 16, 3, 2, dtype=dtype)
    weight[0, 1, 0, 0] = np.inf  # times the padding, it is NaN
    geometry = {"dilations": (12, 9), "strides": (1, 2), "padding": ((12, 12), (14, 8))}
    check(lambda x: ops.conv(x, ops.const(weight), **geometry), integers(2, 16, 10, 13, dtype=dtype))


def test_such_a_convolution_with_dot_instructions():
    x, weight = integers(1, 16, 9, dtype="bfloat16"), ops.const(integers(16, 16, 3, dtype="bfloat16"))
    graph = graph_of(lambda x: ops.conv(x, weight, dilations=8, padding=8), x)
    (result,) = Emulator(graph, lower(graph, named_target("znver4", "x86_64-linux-gnu")))(x)
    np.testing.assert_array_equal(result, evaluate_graph(graph, [x])[0])


@pytest.mark.parametrize(
    ("op_type", "shape", "constants", "attrs"),
    [
        ("ConvTranspose", (2, 3, 4, 5), [normal(3, 9, 6, 8)], {"strides": [3, 5], "pads": [0, 2, 0, 1]}),
        ("ConvTranspose", (1, 6, 7), [normal(6, 1, 37)], {"strides": [16], "pads": [5, 3]}),
        ("ConvTranspose", (1, 6, 7), [normal(6, 1, 3)], {"strides": [7], "group": 6, "output_padding": [4]}),
        ("ConvTranspose", (1, 4, 7), [normal(4, 3, 5)], {"strides": [6], "group": 2, "dilations": [4]}),
        ("MaxPool", (2, 2, 9, 14), [], {"kernel_shape": [7, 6], "pads": [3, 1, 0, 2], "outputs": 2}),
        ("Col2Im", (2, 40, 12), [[9, 8], [5, 4]], {"strides": [2, 2], "pads": [1, 0, 1, 0]}),
    ],
)
def test_against_onnxruntime(op_type, shape, constants, attrs):
    x = integers(*shape)
    assert_like_onnxruntime(one_node(op_type, 18, x, *constants, **attrs), x, backend="llvm")


def test_antialiasing_with_many_taps():
    x = normal(1, 2, 70, 45)
    model = one_node("Resize", 18, x, None, None, [1, 2, 3, 4], mode="linear", antialias=1)
    assert_like_onnxruntime(model, x, backend="llvm")
