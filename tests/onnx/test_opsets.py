"""Every version of every op whose signature or meaning changed, imported and written back, against ONNX Runtime."""

import itertools
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import defs
from onnx_checks import assert_results, model_of, normal, one_node, run_onnxruntime

import graphc
from graphc.onnx.registry import NEWEST_OPSET, OLDEST_OPSET, find_converter

IMAGE, CUBE, SQUARE, NONE = normal(1, 4, 6, 4), normal(2, 3, 4), normal(3, 3), np.float32([])
SCALES, STEPS = np.float32([1, 1, 1.5, 2]), np.float32([0.1, 0.2, 0.3])
PLACES, BOXES = np.array([[2], [0]]), np.float32([[0.5, 1, 3, 4]])
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


def row(op_types, *inputs, outputs=1, opsets=range(NEWEST_OPSET + 1), **named):
    return [(op_type, inputs, outputs, opsets, named) for op_type in op_types.split()]


# A named value is an attribute or an input, whichever a version takes, and is dropped where it takes neither.
TABLE = [
    *row("Softmax LogSoftmax Hardmax", CUBE),
    *row("Softmax LogSoftmax Hardmax", CUBE, axis=1),
    *row("ArgMax ArgMin", CUBE.round()),
    *row(" ".join(f"Reduce{name}" for name in REDUCTIONS), np.abs(CUBE)),
    *row(" ".join(f"Reduce{name}" for name in REDUCTIONS), np.abs(CUBE), axes=[1], keepdims=0),
    *row("AveragePool LpPool MaxPool", IMAGE, **WINDOW),
    *row("AveragePool LpPool MaxPool", IMAGE, **WINDOW, ceil_mode=1, outputs=2),
    *row("ConvTranspose", IMAGE, normal(4, 1, 3, 3), strides=[2, 2], output_shape=[12, 8]),
    *row("BatchNormalization", CUBE, *[STEPS] * 4),
    *row("BatchNormalization", CUBE, *[np.abs(CUBE[0])] * 4, spatial=0, opsets=[7]),
    *row("GroupNormalization", IMAGE, normal(2), normal(2, seed=1), num_groups=2, opsets=[18]),
    *row("GroupNormalization", IMAGE, normal(4), normal(4, seed=1), num_groups=2, opsets=[21]),
    *row("MeanVarianceNormalization", IMAGE),
    *row("Cast", CUBE * 9, to=onnx.TensorProto.INT32),
    *row("CastLike", CUBE * 9, PLACES),
    *row("Celu", np.float32(-1), alpha=-0.5),
    *row("Clip", CUBE, max=np.float32(0.5)),
    *row("Dropout", CUBE, ratio=np.float32(0.5)),
    *row("DFT", IMAGE[..., :2]),
    *row("DepthToSpace SpaceToDepth", IMAGE, blocksize=2),
    *row("QuantizeLinear", CUBE, STEPS[0]),
    *row("QuantizeLinear", CUBE, STEPS, np.int8([1, 2, 3]), opsets=range(13, 29)),
    *row("DequantizeLinear", np.int8(CUBE * 9), STEPS[0]),
    *row("GatherND", SQUARE, PLACES),
    *row("ScatterND", SQUARE, PLACES, normal(2, 3)),
    *row("Scatter ScatterElements", SQUARE, PLACES, normal(2, 1)),
    *row("OneHot", PLACES, np.int64(3), STEPS[:2]),
    *row("Gemm", SQUARE, SQUARE, STEPS),
    *row("RNN", CUBE, normal(1, 2, 4), normal(1, 2, 2), hidden_size=2),
    *row("GRU", CUBE, normal(1, 6, 4), normal(1, 6, 2), hidden_size=2),
    *row("LSTM", CUBE, normal(1, 8, 4), normal(1, 8, 2), hidden_size=2),
    *row("GridSample", IMAGE, normal(1, 3, 3, 2)),
    *row("RoiAlign", IMAGE, BOXES, [0], sampling_ratio=2),
    *row("Upsample Resize", IMAGE, roi=NONE, scales=SCALES),
    *row("Upsample Resize", IMAGE, roi=NONE, scales=SCALES, mode="linear"),
    *row("Resize", IMAGE, NONE, NONE, [1, 4, 9, 5], opsets=[11]),
    *row("Resize", IMAGE, NONE, SCALES, coordinate_transformation_mode="tf_half_pixel_for_nn", opsets=[11]),
    *row("Pad", CUBE, pads=[0, 1, 0, 0, 0, 2], value=3.0, constant_value=np.float32(3)),
    *row("Range", np.int64(1), 9, 3),
    *row("Reshape", CUBE, [0, -1]),
    *row("Shape", CUBE),
    *row("Slice", CUBE, starts=[1], ends=[-1], axes=[2]),
    *row("Split", CUBE, split=[1, 3], axis=2, outputs=2),
    *row("Squeeze Unsqueeze", IMAGE, axes=[0]),
    *row("TopK", CUBE, k=2, K=[2], outputs=2),
]
TESTED_ELSEWHERE = {"Constant", "Scan"}
NO_KERNEL = {("DequantizeLinear", 28), ("QuantizeLinear", 28), ("RoiAlign", 22), ("Scatter", 11), ("Upsample", 10)}
"""ONNX Runtime lacks these and the newest opset. Each must give what the version before it gave."""

VERSIONS = defaultdict(dict)
for _schema in sorted(defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
    if not _schema.domain and _schema.since_version <= NEWEST_OPSET:
        VERSIONS[_schema.name][max(_schema.since_version, OLDEST_OPSET)] = _schema


def signature(schema):
    return [formal.name for formal in schema.inputs], {n: a.default_value for n, a in schema.attributes.items()}


def model_for(schema, opset, inputs, outputs, named):
    inputs = [*inputs, *(named.get(formal.name) for formal in schema.inputs[len(inputs) :])]
    while inputs[-1] is None:
        inputs.pop()
    attrs = {name: np.asarray(value).tolist() for name, value in named.items() if name in schema.attributes}
    return one_node(schema.name, opset, *inputs, outputs=min(outputs, schema.max_output), **attrs)


@pytest.mark.parametrize(("op_type", "inputs", "outputs", "opsets", "named"), TABLE, ids=[case[0] for case in TABLE])
def test_each_version_of_an_op_keeps_its_meaning(op_type, inputs, outputs, opsets, named):
    versions = [(opset, schema) for opset, schema in VERSIONS[op_type].items() if opset in opsets]
    assert versions
    for opset, schema in versions:
        model = model_for(schema, opset, inputs, outputs, named)
        runs = opset < NEWEST_OPSET and (op_type, opset) not in NO_KERNEL
        if runs:
            expected = run_onnxruntime(model, inputs[0])
        assert_results(graphc.onnx.compile(model, 0, "interpreter")(inputs[0]), expected)
        exported = graphc.onnx.to_model(graphc.onnx.load(model, values={"x": inputs[0]}))
        onnx.checker.check_model(exported, full_check=True)
        if runs:
            assert_results(run_onnxruntime(exported, *inputs[: len(exported.graph.input)]), expected)


def test_the_table_has_every_op_whose_signature_changed():
    changed = {
        op_type
        for op_type, versions in VERSIONS.items()
        if find_converter(op_type, NEWEST_OPSET)
        and any(signature(old) != signature(new) for old, new in itertools.pairwise(versions.values()))
    }
    assert changed - {case[0] for case in TABLE} == TESTED_ELSEWHERE


@pytest.mark.parametrize(
    ("op_type", "opset", "inputs", "expected"),
    [
        ("OneHot", 9, [[-1, 1], 2, [0, 1]], [[[0, 0], [0, 1]]]),
        ("OneHot", 11, [[-1, 1], 2, [0, 1]], [[[0, 1], [0, 1]]]),
        ("Dropout", 7, [STEPS], [STEPS, np.ones(3, np.float32)]),
        ("Dropout", 10, [STEPS], [STEPS, np.ones(3, bool)]),
    ],
)
def test_changes_in_which_onnxruntime_does_not_follow_the_standard(op_type, opset, inputs, expected):
    model, x = one_node(op_type, opset, *inputs, outputs=len(expected)), np.asarray(inputs[0])
    expected = list(map(np.asarray, expected))
    assert_results(graphc.onnx.compile(model, 0, "interpreter")(x), expected)
    assert_results(run_onnxruntime(graphc.onnx.to_model(graphc.onnx.load(model)), x), expected)


def test_outputs_without_names_do_not_make_an_old_batch_norm_train():
    model = one_node("BatchNormalization", 9, CUBE, *[STEPS] * 4)
    expected = run_onnxruntime(model, CUBE)
    model.graph.node[0].output.extend([""] * 4)
    assert_results(graphc.onnx.compile(model, 0, "interpreter")(CUBE), expected)


def test_the_batched_scan_of_opset_8():
    text = """(float[2, 4] s, float[2, 3, 4] x) => (last, all) {
        last, all = Scan<num_scan_inputs = 1, directions = [1], body = body(float[4] total, float[4] row) => (a, b) {
            a = Add(total, row)
            b = Neg(a)
        }>(, s, x)
    }"""
    model, inputs = model_of(text, 8), (normal(2, 4), CUBE)
    assert_results(graphc.onnx.compile(model, 0, "interpreter")(*inputs), run_onnxruntime(model, *inputs))
