"""What ONNX's own node tests leave out: rare attributes and control flow, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest
from onnx_checks import assert_like_onnxruntime, assert_results, model_of, normal, one_node, op_names, run_onnxruntime

import graphc

IMAGE, CUBE, NONE = normal(1, 2, 5, 7), normal(2, 3, 4), np.float32([])


def single(op_type, opset, x, *constants, **attrs):
    return pytest.param(one_node(op_type, opset, x, *constants, **attrs), x, id=f"{op_type}-{opset}")


def scales(*values):
    return np.float32([1, 1, *values])


def recurrent(op_type, gates, states, directions=1, **attrs):
    weights = [normal(directions, gates * 4, size) * 0.5 for size in (2, 4)]
    initial = [normal(directions, 3, 4, seed=seed) for seed in range(states)]
    peepholes = [normal(directions, 12)] if op_type == "LSTM" else []
    constants = *weights, normal(directions, gates * 8), np.int32([5, 2, 1]), *initial, *peepholes
    return single(op_type, 14, normal(5, 3, 2), *constants, outputs=1 + states, hidden_size=4, **attrs)


STATISTICS = [np.abs(normal(3, 4, seed=seed)) for seed in range(4)]
CASES = [
    single("Clip", 7, CUBE, min=-0.5),
    single("Clip", 11, CUBE, None, np.float32(0.5)),
    single("Pad", 7, CUBE, pads=[0, 1, -1, 0, 2, 1], value=3.0),
    single("Pad", 7, CUBE, pads=[0, 1, 2, 0, 2, 1], mode="reflect"),
    single("Slice", 9, CUBE, starts=[1, -9], ends=[9, -1], axes=[1, 2]),
    single("Slice", 13, CUBE, [-9], [-(2**63)], [2], [-1]),
    single("Unsqueeze", 11, CUBE, axes=[-1, 0]),
    single("Split", 13, CUBE, outputs=2, axis=2),
    single("TopK", 9, CUBE.round(), outputs=2, k=2),
    single("ReduceMean", 13, np.int32([[-3, -4], [3, 4]]), axes=[1]),
    single("ReduceMean", 13, np.int32([2**30 + 4, 2**30 + 8])),
    single("Mean", 13, np.float16([6e4, 1]), np.float16([6e4, 2])),
    single("Gemm", 13, np.float16([[200] * 4]), np.float16([[200]] * 4), alpha=2**-7),
    single("Slice", 13, CUBE, [2], [2**63 - 1], [2], [-1]),
    single("Hardmax", 13, normal(2, 0)),
    single("AffineGrid", 20, normal(2, 3, 4), [2, 1, 2, 3, 4], align_corners=1),
    single("Resize", 13, normal(1, 1, 2, 10), None, scales(1, 0.7), mode="linear"),
    single("Resize", 13, normal(0, 1, 2, 2), None, None, [0, 1, 4, 4]),
    single("Div", 14, np.int32([-7, 7, -8]), np.int32([2, -2, 2])),
    single("BatchNormalization", 7, CUBE, *STATISTICS, spatial=0),
    single("GroupNormalization", 21, IMAGE, normal(2), normal(2, seed=1), num_groups=1),
    single("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
    single("Upsample", 9, IMAGE, scales(2.5, 3)),
    single("Resize", 10, IMAGE, scales(0.6, 0.7)),
    single("Resize", 11, IMAGE, NONE, NONE, [1, 2, 3, 11], mode="cubic"),
    single("Resize", 11, IMAGE, NONE, scales(2, 0.6), coordinate_transformation_mode="tf_half_pixel_for_nn"),
    *(
        single("Resize", 19, IMAGE, None, None, [1, 2, 3, 10], mode=mode, coordinate_transformation_mode=coordinates)
        for mode in ("nearest", "linear")
        for coordinates in ("asymmetric", "align_corners", "pytorch_half_pixel")
    ),
    single("MaxPool", 12, np.float32([[[1, 2, 3]]]), kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1),
    single("MaxPool", 12, IMAGE.round(), outputs=2, kernel_shape=[2, 3], pads=[1, 1, 0, 2]),
    single("AveragePool", 19, IMAGE, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1, count_include_pad=1),
    single("Conv", 11, IMAGE, normal(4, 1, 2, 2), normal(4), group=2, auto_pad="SAME_LOWER", strides=[2, 1]),
    single("ConvTranspose", 11, IMAGE, normal(2, 3, 3, 2), strides=[2, 3], pads=[1, 0, 2, 1], output_padding=[1, 2]),
    single("ConvTranspose", 11, IMAGE, normal(2, 2, 3, 3), normal(4), group=2, strides=[2, 2], auto_pad="SAME_LOWER"),
    single("GridSample", 16, IMAGE, normal(1, 3, 3, 2) * 2, padding_mode="reflection"),
    single("DynamicQuantizeLinear", 11, np.zeros(3, np.float32), outputs=3),
    recurrent("RNN", 1, 1, direction="reverse", activations=["Relu"]),
    recurrent("GRU", 3, 1, 2, direction="bidirectional", linear_before_reset=1),
    recurrent("GRU", 3, 1, clip=0.5),
    recurrent("LSTM", 4, 2, 2, direction="bidirectional", clip=0.7),
    recurrent("LSTM", 4, 2, input_forget=1),
    recurrent(
        "LSTM", 4, 2, activations=["HardSigmoid", "Elu", "Softsign"], activation_alpha=[0.3, 0.9], activation_beta=[0.4]
    ),
]


@pytest.mark.parametrize(("model", "x"), CASES)
def test_one_op_and_its_export(model, x, backend):
    assert_like_onnxruntime(model, x, backend=backend)
    exported = graphc.onnx.to_model(graphc.onnx.load(model))
    onnx.checker.check_model(exported, full_check=True)
    assert_results(run_onnxruntime(exported, x), run_onnxruntime(model, x))


def test_same_padding_counts_the_dilation(backend):
    text = '(float[1, 1, 22] x) => (float[1, 1, 22] y) { y = Conv<auto_pad = "SAME_UPPER", dilations = [2]>(x, w) }'
    x, weight = normal(1, 1, 22), normal(1, 1, 3)
    expected = np.correlate(x.ravel(), np.insert(weight.ravel(), [1, 2], 0), "same")
    assert_results(graphc.onnx.compile(model_of(text, w=weight), backend=backend)(x), [expected.reshape(x.shape)])


def test_an_affine_grid_of_one_row_lies_at_the_centre():
    identity = np.eye(2, 3, dtype=np.float32)[None]
    run = graphc.onnx.compile(one_node("AffineGrid", 20, identity, [1, 1, 1, 2], align_corners=1), 0, "interpreter")
    np.testing.assert_array_equal(run(identity), [[[[-1, 0], [1, 0]]]])


def branching(signature, condition, then, otherwise):
    return model_of(f"""{signature} => (y) {{
        {condition}
        y = If(c) <then_branch = then() => (a) {{ {then} }}, else_branch = otherwise() => (b) {{ {otherwise} }}>
    }}""")


def test_a_branch_on_data_is_taken_at_run_time(backend):
    condition = "zero = Constant<value = float {0}>()\n total = ReduceSum<keepdims = 0>(x)\n c = Less(zero, total)"
    model = branching("(float[500] x)", condition, "a = Mul(x, total)", "b = Neg(x)")
    run = graphc.onnx.compile(model, backend=backend)
    for x in (np.abs(normal(500)), -np.abs(normal(500))):
        assert_results(run(x), run_onnxruntime(model, x))
    assert len(run.executables) == 1


def test_a_branch_on_a_shape_is_decided(backend):
    condition = "size = Size(x)\n one = Constant<value_int = 1>()\n c = Equal(size, one)"
    model = branching("(float[N] x)", condition, "a = Squeeze(x)", "b = Concat<axis = 0>(x, x)")
    run = graphc.onnx.compile(model, backend=backend)
    assert [run(normal(size)).shape for size in (1, 3)] == [(), (6,)]


@pytest.mark.parametrize(
    "then", ["a = Concat<axis = 0>(x, x)", "s = Constant<value_ints = [2, 2]>()\n a = Reshape(x, s)"]
)
def test_a_small_input_picks_between_branches_of_different_shapes(then, backend):
    condition = "high = Constant<value_int = 16000>()\n c = Equal(rate, high)"
    model = branching("(float[N] x, int64 rate)", condition, then, "b = Neg(x)")
    run = graphc.onnx.compile(model, backend=backend)
    for size, rate in [(4, 16000), (4, 8000), (3, 8000), (4, 16000)]:
        assert_results(run(normal(size), rate), run_onnxruntime(model, normal(size), np.int64(rate)))


def looping(step, results="next", outputs="y"):
    return model_of(f"""(float[2] x, int64 n, bool go) => ({outputs}) {{
        limit = Constant<value = float {{20}}>()
        {outputs} = Loop(n, go, x) <body = body(int64 i, bool going, float[N] state) => (more, {results}) {{ {step} }}>
    }}""")


DOUBLING = "next = Add(state, state)\n top = ReduceMax<keepdims = 0>(next)\n more = Less(top, limit)"
LOOPS = {
    "while_loop": looping(DOUBLING),
    "scan": looping(
        "f = Cast<to = 1>(i)\n next = Add(state, f)\n z = Mul(next, x)\n more = Identity(going)", "next, z", "y, zs"
    ),
    "growing": looping("next = Concat<axis = 0>(state, x)\n more = Identity(going)"),
    "collecting": looping(DOUBLING, "next, top", "y, tops"),
}


@pytest.mark.parametrize("kind", LOOPS)
def test_loops(kind, backend):
    model, x = LOOPS[kind], np.float32([1, 3])
    run = graphc.onnx.compile(model, backend=backend)
    for trips in (1, 2, 9):
        assert_results(run(x, trips, True), run_onnxruntime(model, x, np.int64(trips), np.True_))
    for trips, go in [(0, True), (3, False)]:
        results = run(x, trips, go)
        np.testing.assert_array_equal(results[0] if isinstance(results, tuple) else results, x)


@pytest.mark.parametrize("kind", ["while_loop", "scan"])
def test_a_loop_of_fixed_shapes_stays_a_loop(kind):
    assert kind in op_names(graphc.onnx.load(LOOPS[kind], values={"n": 100_000, "go": True}))


def test_a_loop_body_that_takes_vectors_and_lists_its_initializer():
    text = """(float[3] x, int64[1] n, bool[1] go) => (y) {
        y = Loop(n, go) <body = body(int64[1] i, bool[1] going) => (more, picked) <float[1] w = {2}> {
            more = Identity(going)
            scaled = Mul(x, w)
            picked = Gather(scaled, i)
        }>
    }"""
    model, inputs = model_of(text), (normal(3), np.array([3]), np.array([True]))
    expected = run_onnxruntime(model, *inputs)
    model.graph.node[0].attribute[0].g.input.append(onnx.helper.make_tensor_value_info("w", 1, [1]))
    assert_results(graphc.onnx.compile(model, 0, "interpreter")(*inputs), expected)


@pytest.mark.parametrize(("axis", "backward"), list(itertools.product((0, 1), repeat=2)))
def test_scan_axes_and_directions(axis, backward, backend):
    text = f"""(float[3] s, float[3, 3] x) => (last, all) {{
        last, all = Scan<num_scan_inputs = 1, scan_input_axes = [{axis}], scan_output_axes = [{1 - axis}],
                         scan_input_directions = [{backward}], scan_output_directions = [{axis}],
                         body = body(float[3] total, float[3] row) => (next, seen) {{
            next = Add(total, row)
            seen = Mul(next, s)
        }}>(s, x)
    }}"""
    assert_like_onnxruntime(model_of(text), normal(3), normal(3, 3), backend=backend)


def test_sequences_inside_a_model(backend):
    text = """(float[5, 2] x) => (y, z) {
        two = Constant<value_int = 2>()
        back = Constant<value_int = -1>()
        parts = SplitToSequence(x, two)
        y = SequenceAt(parts, back)
        fewer = SequenceErase(parts)
        more = SequenceInsert(fewer, x, back)
        z = ConcatFromSequence<axis = 0>(more)
    }"""
    assert_like_onnxruntime(model_of(text), normal(5, 2), backend=backend)
