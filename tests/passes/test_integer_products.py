"""Quantized models become products of bytes, and give the answers of the floats that they stand for."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import graphc

RNG = np.random.default_rng(0)


def integers(dtype, *shape):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def scales(*shape):
    return np.asarray(RNG.uniform(0.005, 0.02, shape), np.float32)


def model_of(nodes, x, constants):
    """Each node is an op, its inputs, and perhaps its attributes. Its result is named after its position."""
    protos = [
        helper.make_node(op, names.split(), [f"n{at}"], **dict(*attrs)) for at, (op, names, *attrs) in enumerate(nodes)
    ]
    given = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    result = helper.make_empty_tensor_value_info(f"n{len(nodes) - 1}")
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(protos, "model", [given], [result], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def check(tmp_path, nodes, x, constants, product, tolerance):
    (path := tmp_path / "model.onnx").write_bytes(model_of(nodes, x, constants).SerializeToString())
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # its fused products saturate
    (expected,) = onnxruntime.InferenceSession(path, options).run(None, {"x": x})
    graph = graphc.optimize(graphc.load(path))
    assert product in [node.op.name for node in graph.walk()]
    assert max(node.type.nbytes for node in graph.walk() if node.op.name == "constant") <= constants["w"].nbytes
    found = graphc.compile(graph, 0)(x)
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found.astype(float), expected, rtol=0, atol=tolerance)
    return graph


@pytest.mark.parametrize(
    ("activations", "weights", "groups", "is_symmetric"),
    [("u1", "i1", 1, True), ("i1", "i1", 16, True), ("u1", "u1", 2, False), ("i1", "u1", 16, False)],
)
def test_a_convolution_between_quantizers(tmp_path, activations, weights, groups, is_symmetric):
    constants = {
        **{"s": scales(), "z": integers(activations), "out": scales() * 20},
        **{"w": integers(weights, 16, 16 // groups, 3, 3), "ws": scales(16), "b": scales(16)},
        "wz": integers(weights, 16) * (not is_symmetric),
    }
    nodes = [
        *[("QuantizeLinear", "x s z"), ("DequantizeLinear", "n0 s z"), ("DequantizeLinear", "w ws wz", {"axis": 0})],
        *[("Conv", "n1 n2 b", {"pads": [1, 0, 1, 2], "group": groups}), ("Relu", "n3")],
        *[("QuantizeLinear", "n4 out z"), ("DequantizeLinear", "n5 out z")],
        *[("MaxPool", "n6", {"kernel_shape": [2, 2], "pads": [1, 1, 0, 0]}), ("QuantizeLinear", "n7 out z")],
    ]
    x = RNG.standard_normal((2, 16, 6, 5), np.float32)
    graph = check(tmp_path, nodes, x, constants, "conv_integer", tolerance=1)
    assert next(node for node in graph.walk() if node.op.name == "max_pool").dtype == activations


def test_a_transposed_weight_with_a_scale_for_each_output(tmp_path):
    constants = {
        "s": scales(),
        "z": integers("u1"),
        "w": integers("u1", 9, 40),
        "ws": scales(9),
        "wz": integers("u1", 9),
    }
    nodes = [
        *[("DequantizeLinear", "x s z"), ("DequantizeLinear", "w ws wz", {"axis": 0})],
        ("Gemm", "n0 n1", {"transB": 1}),
    ]
    check(tmp_path, nodes, integers("u1", 3, 40), constants, "matmul_integer", tolerance=1e-4)


@pytest.mark.parametrize(
    ("op", "shapes"), [("Conv", [(1, 8, 5, 5), (12, 8, 3, 3)]), ("MatMul", [(2, 3, 40), (40, 30)])]
)
def test_the_ops_on_integers(tmp_path, op, shapes):
    x, product, attrs = integers("u1", *shapes[0]), f"{op.lower()}_integer", {"pads": [1] * 4} if op == "Conv" else {}
    constants = {"w": integers("u1", *shapes[1]), "z": integers("u1"), "wz": integers("u1"), "s": scales()}
    check(tmp_path, [(f"{op}Integer", "x w z wz", attrs)], x, constants, product, tolerance=0)
    nodes = [(f"QLinear{op}", "x s z w s wz out z", attrs)]
    check(tmp_path, nodes, x, constants | {"out": scales() * 30}, product, tolerance=1)


@pytest.mark.parametrize(
    ("op", "shapes", "axis", "product"),
    [("MatMul", [(2, 64), (64, 48)], 1, "matmul"), ("Conv", [(1, 16, 4, 4), (48, 16, 3, 3)], 0, "conv")],
)
def test_a_weight_alone_stays_narrow(tmp_path, op, shapes, axis, product):
    nodes, constants = [("DequantizeLinear", "w ws", {"axis": axis}), (op, "x n0")], {"w": integers("i1", *shapes[1])}
    check(tmp_path, nodes, RNG.standard_normal(shapes[0], np.float32), constants | {"ws": scales(48)}, product, 1e-4)


def test_numpy_code_that_spells_it_out():
    def centred(a, b, zero):
        return (a.astype(np.int32) - zero.astype(np.int32)) @ (b.T.astype(np.int32) - 7)

    arguments = integers("i1", 5, 33), integers("u1", 12, 33), integers("i1", 5, 1)
    traced = graphc.trace(centred)
    np.testing.assert_array_equal(traced(*arguments), centred(*arguments))
    assert "matmul_integer" in str(graphc.optimize(traced.graph(*arguments)))
