"""Deformable convolution, with groups of channels and of offsets that do and do not line up."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from graphc.onnx import InferenceSession


@pytest.mark.parametrize(("group", "offset_group"), [(1, 1), (2, 3), (6, 2)])
def test_it_matches_onnx_runtime(group, offset_group):
    node = helper.make_node(
        "DeformConv", ["x", "w", "offset", "bias", "mask"], ["y"], group=group, offset_group=offset_group
    )
    rng = np.random.default_rng(0)

    def shapes(n, height, width, rows, columns):
        return {
            "x": (n, 6, height, width),
            "w": (12, 6 // group, 2, 3),
            "offset": (n, 12 * offset_group, rows, columns),
            "bias": (12,),
            "mask": (n, 6 * offset_group, rows, columns),
        }

    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, s) for name, s in shapes(*"nhwrc").items()]
    graph = helper.make_graph([node], "g", inputs, [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * 4)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10).SerializeToString()
    ours, theirs = InferenceSession(model), onnxruntime.InferenceSession(model)
    for n, height, width in [(2, 5, 7), (3, 6, 9), (4, 8, 6)]:
        sized = shapes(n, height, width, height - 1, width - 2)
        feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in sized.items()}
        np.testing.assert_allclose(ours.run(None, feeds)[0], theirs.run(None, feeds)[0], rtol=1e-4, atol=1e-5)
