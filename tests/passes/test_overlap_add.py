"""A transposed convolution to a few channels, against PyTorch's."""

import numpy as np
import pytest
import torch

import graphc
from graphc import Graph, ops
from graphc.ir import TensorType


@pytest.mark.parametrize(
    ("size", "window", "stride", "padding", "dilation", "extra", "backend"),
    [
        ((5, 6), (3, 3), 1, 0, 1, 0, "interpreter"),
        ((5, 6), (4, 4), 2, 1, 1, 0, "llvm"),
        ((5, 4), (3, 2), 3, 2, 2, 2, "llvm"),
        ((1, 2), (5, 5), 1, 2, 1, 0, "interpreter"),  # some taps fall wholly in the padding
        ((3, 3), (2, 2), 4, 0, 1, 3, "interpreter"),  # and some results get no tap
        ((9,), (16,), 8, 4, 1, 0, "interpreter"),
    ],
)
def test_shifted_taps_add_up(size, window, stride, padding, dilation, extra, backend):
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((2, 32, *size)), rng.standard_normal((32, 3, *window))
    peer = getattr(torch.nn.functional, f"conv_transpose{len(size)}d")
    expected = peer(torch.tensor(x), torch.tensor(weight), None, stride, padding, extra, 1, dilation).numpy()
    image, geometry = ops.input(type=TensorType.of(x)), {"strides": stride, "padding": padding, "dilations": dilation}
    graph = Graph([image], [ops.conv_transpose(image, ops.const(weight), size=expected.shape[2:], **geometry)])
    assert ops.conv_transpose not in {node.op for node in graphc.optimize(graph).walk()}
    np.testing.assert_allclose(graphc.compile(graph, backend=backend)(x), expected, atol=1e-12)
