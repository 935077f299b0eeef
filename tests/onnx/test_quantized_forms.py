"""4-bit tensors, and the ops that ONNX Runtime's quantizers write."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import graphc
from graphc.errors import UnsupportedError
from graphc.ir import evaluate_graph
from graphc.onnx.export import saving

RNG = np.random.default_rng(0)


def integers(dtype, *shape, low=None, high=None):
    limits = ml_dtypes.iinfo(dtype)
    return RNG.integers(limits.min if low is None else low, high or limits.max + 1, shape).astype(dtype)


def floats(*shape):
    return RNG.uniform(0.01, 0.03, shape).astype(np.float32)


def model_of(op_type, operands, fed=0, domain="com.microsoft", **attrs):
    """The operand at `fed` is the model's input, and the others are initializers."""
    names = ["" if x is None else f"x{position}" for position, x in enumerate(operands)]
    given = helper.make_tensor_value_info(
        names[fed], helper.np_dtype_to_tensor_dtype(operands[fed].dtype), operands[fed].shape
    )
    stored = [numpy_helper.from_array(x, name) for x, name in zip(operands, names) if name not in ("", names[fed])]
    node = helper.make_node(op_type, names, ["y"], domain=domain, **attrs)
    graph = helper.make_graph([node], "m", [given], [helper.make_empty_tensor_value_info("y")], stored)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def in_onnxruntime(model, x):
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {model.graph.input[0].name: x})[0]


def run(source, x):
    return evaluate_graph(graphc.onnx.load(source), [x])[0]


def grid(scale=0.05, zero=120, dtype=np.uint8):
    return np.array(scale, np.float32), np.array(zero, dtype)


IMAGE, ROWS, REAL = integers(np.uint8, 2, 4, 6, 6), integers(np.uint8, 5, 40), RNG.standard_normal((2, 3, 40), "f4")
MATRIX = integers(np.int8, 40, 7, low=-64, high=64)  # whose pairs of products no CPU saturates
COLUMNS = MATRIX, floats(7), np.zeros(7, np.int8)
POOL = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
BLOCKS = {"K": 40, "N": 7, "block_size": 16}
NIBBLES = REAL, integers(np.uint8, 7, 3, 8), floats(7, 3)
CASES = [
    ("QLinearAdd", [IMAGE, *grid(), IMAGE[0, :, :1], *grid(0.03, 7), *grid(0.09)], {}),
    (
        "QLinearMul",
        [IMAGE.view("i1"), *grid(0.05, 1, "i1"), IMAGE.view("i1")[1], *grid(0.1, 3, "i1"), *grid(0.4, -3, "i1")],
        {},
    ),
    ("QLinearSigmoid", [IMAGE, *grid(), *grid(1 / 256, 0)], {}),
    ("QLinearLeakyRelu", [IMAGE, *grid(), *grid(0.03, 30)], {"alpha": 0.2}),
    ("QLinearSoftmax", [IMAGE, *grid(), *grid(1 / 256, 0)], {"opset": 13, "axis": 1}),
    ("QLinearSoftmax", [IMAGE, *grid(), *grid(1 / 256, 0)], {"opset": 11, "axis": 2}),
    ("QLinearGlobalAveragePool", [IMAGE, *grid(), *grid(0.02)], {}),
    ("QLinearGlobalAveragePool", [IMAGE, *grid(), *grid(0.02)], {"channels_last": 1}),
    ("QLinearAveragePool", [IMAGE, *grid(), *grid(0.04)], POOL),
    ("QLinearAveragePool", [IMAGE, *grid(), *grid(0.04)], POOL | {"channels_last": 1, "count_include_pad": 1}),
    ("QLinearConcat", [*grid(0.06), IMAGE, *grid(), IMAGE[:, :1], *grid(0.02, 9)], {"axis": 1, "fed": 2}),
    ("QGemm", [ROWS, *grid(), *COLUMNS, integers(np.int32, 7, low=-9000, high=9000)], {"alpha": 0.5}),
    ("QGemm", [ROWS.T, *grid(), MATRIX.T, *COLUMNS[1:], None, *grid(0.4)], {"transA": 1, "transB": 1}),
    ("DynamicQuantizeMatMul", [REAL, *COLUMNS, floats(7)], {}),
    ("MatMulIntegerToFloat", [ROWS, MATRIX, grid()[0], floats(7), grid()[1], COLUMNS[2] + 2, floats(7)], {}),
    ("MatMulNBits", NIBBLES, BLOCKS),
    ("MatMulNBits", [*NIBBLES, integers(np.uint8, 7, 2), None, floats(7)], BLOCKS),
    ("MatMulNBits", [*NIBBLES, floats(7, 3) * 300], BLOCKS),
    ("MatMulNBits", [REAL, integers(np.uint8, 7, 3, 16), floats(7, 3)], BLOCKS | {"bits": 8}),
    ("MatMulNBits", [REAL, integers(np.uint8, 7, 3, 4), floats(7, 3)], BLOCKS | {"bits": 2}),
]


@pytest.mark.parametrize(("op_type", "operands", "attrs"), CASES, ids=[case[0] for case in CASES])
def test_an_op_of_onnx_runtime(op_type, operands, attrs):
    model, x = model_of(op_type, operands, **attrs), operands[attrs.get("fed", 0)]
    found, expected = run(model, x), in_onnxruntime(model, x)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    tolerance = 1e-5 * np.abs(expected).max() if found.dtype == np.float32 else 1
    np.testing.assert_allclose(found.astype(float), expected, rtol=0, atol=tolerance)


def test_reordered_blocks_are_refused():
    with pytest.raises(UnsupportedError, match="g_idx"):
        run(model_of("MatMulNBits", [*NIBBLES, None, np.zeros(40, np.int32)], **BLOCKS), REAL)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("aside", [False, True])
def test_4_bit_weights_are_read_and_written(dtype, aside, tmp_path, monkeypatch):
    operands = integers(dtype, 47, 51), (scale := floats(3, 51)), integers(dtype, 3, 51)
    model = model_of("DequantizeLinear", operands, fed=1, domain="", axis=0, block_size=16)
    if aside:
        monkeypatch.setattr(saving, "_MAX_EMBEDDED_BYTES", 0)
    graphc.save(graphc.onnx.load(model), path := tmp_path / "m.onnx")
    written, expected = onnx.load(path), in_onnxruntime(model, scale)
    assert (tmp_path / "m.onnx.data").exists() == aside
    assert [numpy_helper.to_array(tensor).dtype for tensor in written.graph.initializer] == [dtype, dtype]
    np.testing.assert_array_equal(in_onnxruntime(written, scale), expected)
    np.testing.assert_array_equal(run(path, scale), expected)


def test_4_bits_are_refused_where_their_width_would_show():
    model = model_of("QuantizeLinear", [REAL, floats(), integers(ml_dtypes.int4, 1)], domain="")
    with pytest.raises(UnsupportedError, match="int4"):
        graphc.onnx.load(model)
