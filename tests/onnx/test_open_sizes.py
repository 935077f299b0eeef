"""Converters on open sizes and on sizes that follow from data: one loaded graph serves many, as in ONNX Runtime."""

import numpy as np
import pytest
from onnx_checks import assert_results, model_of, normal, run_onnxruntime

import graphc
from graphc.errors import ShapeError

IMAGE, MATRIX, VECTOR = "float[N, 2, H, W] x", "float[N, M] x", "float[N] x"
IMAGES = [[normal(*shape)] for shape in [(1, 2, 3, 3), (2, 2, 10, 7), (3, 2, 4, 13)]]
MATRICES = [[normal(*shape)] for shape in [(1, 1), (3, 8), (7, 2)]]
VECTORS = [[normal(n)] for n in (0, 1, 2, 9, 70)]
SEQUENCES = [[normal(*shape, 2)] for shape in [(1, 1), (5, 3), (2, 4)]]
i64, f32 = np.int64, np.float32


def case(name, inputs, body, feeds, outputs="y", opset=20, native=False, **initializers):
    model = model_of(f"({inputs}) => ({outputs}) {{ {body} }}", opset, **initializers)
    return pytest.param(model, feeds, "llvm" if native else "interpreter", id=name)


def each(first, *rest):
    return [[first, *map(i64, row)] for row in rest]


def resize(name, attrs, native=False, **given):
    operands = "x, , scales" if "scales" in given else "x, , , sizes"
    return case(f"resize {name}", IMAGE, f"y = Resize<{attrs}>({operands})", IMAGES, native=native, **given)


def window(op, attrs, **weights):
    return case(f"{op} {attrs}", IMAGE, f"y = {op}<{attrs}>({', '.join(['x', *weights])})", IMAGES, **weights)


def detections(images, classes, count, most, overlap, threshold):
    """With many equal scores, and boxes whose corners come in any order."""
    rng = np.random.default_rng(count)
    boxes, scores = rng.integers(0, 12, (images, count, 4)), rng.integers(-8, 8, (images, classes, count)) / 8
    return [f32(boxes), f32(scores), i64([most]), f32([overlap]), f32([threshold])]


def regions(count, height):
    corners = np.random.default_rng(count).uniform(-3, 17, (count, 2, 2))
    return [normal(2, 2, height, 9), f32(np.sort(corners, 1).reshape(count, 4)), np.arange(count) % 2]


NMS = "float[B, N, 4] boxes, float[B, C, N] scores, int64[1] most, float[1] iou, float[1] least"
DETECTIONS = [
    detections(*row)
    for row in [
        (1, 1, 1, 5, 0.5, -2),
        (2, 3, 70, 9, 0.25, 0),
        (1, 2, 200, 2**62, 0.5, -2),
        (2, 1, 33, 0, 0, 0),
        (1, 2, 40, 9, 0, 2),
    ]
]
ROIS, REGIONS = "float[2, 2, H, 9] x, float[R, 4] rois, int64[R] images", [regions(1, 5), regions(9, 14), regions(0, 3)]
ROUNDED = [[np.round(x)] for (x,) in [*MATRICES, [normal(30, 2)]]]
HITS = "high = Greater(x, zero)  at = NonZero(high)  count = Size(at)"
LOOP_BODY = "body = step(int64 i, bool c, float total) => (bool more, float[] next, float[] out)"

CASES = [
    case("many sizes by data", "int64[5] s", "y = ConstantOfShape(s)", [[i64([2, 3, 1, 40, 2])]], native=True),
    case("nonzero", MATRIX, "y = NonZero(x)", [*ROUNDED, [normal(0, 3)], [normal(3, 0)]], native=True),
    case(
        "compress",
        f"{MATRIX}, bool[K] c",
        "y = Compress<axis = -1>(x, c)",
        [[normal(2, 5), normal(k) > 0] for k in (0, 3, 5, 9)],
    ),
    case("unique", MATRIX, "a, b, c, d = Unique<sorted = 0>(x)", ROUNDED, "a, b, c, d", native=True),
    case("unique rows", MATRIX, "a, b, c, d = Unique<axis = 0>(x)", ROUNDED, "a, b, c, d"),
    case("nms", NMS, "y = NonMaxSuppression(boxes, scores, most, iou, least)", DETECTIONS, native=True),
    case("nms centres", NMS, "y = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, iou)", DETECTIONS),
    case("roi", ROIS, "y = RoiAlign<output_height = 2, output_width = 3>(x, rois, images)", REGIONS, native=True),
    case("roi max", ROIS, 'y = RoiAlign<mode = "max", output_height = 3>(x, rois, images)', REGIONS),
    case("roi sampled", ROIS, "y = RoiAlign<sampling_ratio = 2>(x, rois, images)", REGIONS),
    case(
        "topk",
        f"{MATRIX}, int64[1] k",
        "a, b = TopK(x, k)  c, d = TopK<largest = 0>(x, k)",
        [*each(np.round(normal(3, 40)), [[0]], [[1]], [[7]], [[40]]), [normal(2, 0), i64([0])]],
        "a, b, c, d",
        native=True,
    ),
    resize(
        "doubled", 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"', scales=f32([1, 1, 2, 3])
    ),
    resize("linear", 'mode = "linear"', native=True, scales=f32([1, 1, 1.5, 0.7])),
    resize("cubic", 'mode = "cubic", exclude_outside = 1, axes = [2, 3]', sizes=i64([5, 7])),
    resize(
        "corners", 'mode = "linear", coordinate_transformation_mode = "align_corners", axes = [2, 3]', sizes=i64([6, 1])
    ),
    resize("aspect", 'mode = "linear", keep_aspect_ratio_policy = "not_larger", axes = [2, 3]', sizes=i64([9, 9])),
    resize("antialias", 'mode = "linear", antialias = 1', scales=f32([1, 1, 0.5, 0.5])),
    case(
        "resize by data",
        f"{IMAGE}, float[4] s",
        'y = Resize<mode = "linear">(x, , s)',
        [[x, f32([1, 1, s, 2])] for (x,), s in zip(IMAGES, (2, 0.5, 1.25))],
    ),
    case("upsample", IMAGE, 'y = Upsample<mode = "linear">(x, s)', IMAGES, opset=9, s=f32([1, 1, 2, 2])),
    case("pad", IMAGE, 'y = Pad<mode = "reflect">(x, p)', IMAGES, p=i64([0, 0, 2, -1, 0, 0, 1, 1])),
    case(
        "pad by data",
        f"{VECTOR}, int64[2] p",
        "y = Pad(x, p)",
        each(normal(5), [[0, 0]], [[2, -1]], [[-3, 4]]),
        native=True,
    ),
    window("Conv", 'auto_pad = "SAME_LOWER", strides = [2, 3]', w=normal(3, 2, 3, 4)),
    window("ConvTranspose", "strides = [2, 3], pads = [1, 0, 1, 2], output_padding = [1, 0]", w=normal(2, 3, 3, 4)),
    window("ConvTranspose", 'auto_pad = "SAME_UPPER", strides = [2, 2]', w=normal(2, 3, 3, 4)),
    window("MaxPool", "kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1"),
    window("AveragePool", "kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, pads = [1, 1, 1, 1]"),
    window("AveragePool", 'kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_UPPER"'),
    window("InstanceNormalization", "epsilon = 0.1", s=normal(2), b=normal(2)),
    case("global pools", IMAGE, "a = GlobalAveragePool(x)  b = GlobalMaxPool(x)", IMAGES, "a, b"),
    case(
        "grid",
        f"{IMAGE}, float[N, 3, K, 2] g",
        'y = GridSample<padding_mode = "reflection">(x, g)',
        [[x, normal(len(x), 3, 4, 2)] for (x,) in IMAGES],
    ),
    case("extremes", VECTOR, "a = ReduceMax(x)  b = ReduceL2(x)", VECTORS, "a, b"),
    case("split", VECTOR, "a, b = Split<num_outputs = 2>(x)", VECTORS[2:], "a, b"),
    case("slice", VECTOR, "y = Slice(x, a, b)", VECTORS, a=i64([-5]), b=i64([8])),
    *(
        case(
            f"slice by data in steps of {step}",
            f"{VECTOR}, int64[1] a, int64[1] b",
            "y = Slice(x, a, b, axes, step)",
            [
                [normal(n), i64([a]), i64([b])]
                for n in (0, 7)
                for a in (-99, -2, 1, 99)
                for b in (-(2**63), -3, 5, 2**63 - 1)
            ],
            native=step == 1,
            axes=i64([0]),
            step=i64([step]),
        )
        for step in (1, 2, -2)
    ),
    case(
        "range",
        "int64 a, int64 b, int64 c",
        "y = Range(a, b, c)",
        [list(i64(row)) for row in [(0, 5, 2), (4, -3, -3), (4, 0, 1)]],
    ),
    case(
        "range of floats",
        "float a, float b",
        "y = Range(a, b, c)",
        [list(f32(row)) for row in [(0, 1), (2, 1)]],
        c=f32(0.3),
    ),
    case(
        "reshape by data",
        f"{MATRIX}, int64[2] s",
        "y = Reshape(x, s)",
        each(normal(4, 6), [[3, 8]], [[0, -1]], [[-1, 2]]),
    ),
    case(
        "expand by data",
        "float[N, 1] x, int64[2] s",
        "y = Expand(x, s)",
        each(normal(3, 1), [[3, 4]], [[1, 2]], [[1, 1]]),
    ),
    case(
        "expand as exported",
        "float[1, M] x, float[N] z",
        "n = Shape(z)  s = Concat<axis = 0>(n, rest)  kept = Equal(s, rest)  t = Where(kept, one, s)  y = Expand(x, t)",
        [[normal(1, m), normal(n)] for m, n in [(1, 1), (3, 5), (2, 0)]],
        rest=i64([-1]),
        one=i64([1]),
    ),
    case("tile", f"{MATRIX}, int64[2] r", "y = Tile(x, r)", each(normal(2, 3), [[1, 1]], [[3, 2]], [[0, 2]])),
    case("trilu and einsum", MATRIX, 't = Trilu(x)  y = Einsum<equation = "ij,kj->ik">(t, x)', MATRICES),
    case(
        "lstm",
        "float[T, B, 2] x",
        'y = LSTM<hidden_size = 3, direction = "bidirectional">(x, w, r)',
        SEQUENCES,
        w=normal(2, 12, 2),
        r=normal(2, 12, 3),
    ),
    case(
        "attention",
        "float[B, 2, S, 4] q, float[B, 1, T, 4] k",
        "y = Attention<is_causal = 1>(q, k, k)",
        [[normal(b, 2, s, 4), normal(b, 1, t, 4)] for b, s, t in [(1, 1, 1), (2, 3, 5), (3, 4, 4)]],
        opset=23,
    ),
    case(
        "stft", "float[1, N, 1] x", "y = STFT(x, hop, w)", [[normal(1, n, 1)] for n in (8, 30)], hop=i64(3), w=normal(8)
    ),
    case(
        "if on a size",
        VECTOR,
        """n = Size(x)  long = Greater(n, two)
        y = If(long) <then_branch = t() => (float[] a) { a = Neg(x) },
                      else_branch = e() => (float[] b) { b = Abs(x) }>""",
        VECTORS,
        two=i64(2),
    ),
    case(
        "if with unlike shapes",
        VECTOR,
        f"""{HITS}  many = Greater(count, two)
        y = If(many) <then_branch = t() => (float[] a) {{ low = Not(high)  a = Compress(x, low) }},
                      else_branch = e() => (float[] b) {{ b = Concat<axis = 0>(x, x) }}>""",
        VECTORS,
        native=True,
        zero=f32(0),
        two=i64(2),
    ),
    case(
        "loop over a size",
        VECTOR,
        f"""n = Size(x)  last, y = Loop(n, , zero) <{LOOP_BODY} {{
            more = Identity(c)  end = Unsqueeze(i, origin)  before = Slice(x, origin, end)
            out = ReduceSum<keepdims = 0>(before)  next = Add(total, out) }}>""",
        VECTORS[1:],
        "last, y",
        native=True,
        zero=f32(0),
        origin=i64([0]),
    ),
    case(
        "loop until a value",
        "float x",
        f"""last, y = Loop(, go, x) <{LOOP_BODY} {{
            next = Add(total, total)  more = Less(next, limit)  out = Neg(next) }}>""",
        [[f32(x)] for x in (0.1, 7, 1000)],
        "last, y",
        go=np.bool_(True),
        limit=f32(100),
    ),
    case(
        "durations",
        "float[1, N] x",
        """e = Exp(x)  d = Ceil(e)  ends = CumSum(d, one)  sum = ReduceSum<keepdims = 0>(d)  n = Cast<to = 7>(sum)
        r = Range(zero, n, one)  t = Cast<to = 1>(r)  length = Unsqueeze(n, origin)  s = Concat<axis = 0>(length, unit)
        column = Reshape(t, s)  passed = Less(column, ends)  path = Cast<to = 1>(passed)
        ones = ConstantOfShape<value = float[1] {1}>(s)  y = Add(path, ones)""",
        [[normal(1, n)] for n in (1, 5, 30)],
        native=True,
        zero=i64(0),
        one=i64(1),
        origin=i64([0]),
        unit=i64([1]),
    ),
]


@pytest.mark.parametrize(("model", "feeds", "backend"), CASES)
def test_one_graph_serves_every_size(model, feeds, backend):
    run = graphc.compile(graphc.onnx.load(model), backend=backend)
    for inputs in feeds:
        assert_results(run(*inputs), run_onnxruntime(model, *inputs), 1e-4)


def test_a_branch_that_changes_the_rank_is_guarded_and_the_sizes_stay_open():
    text = f"""({MATRIX}) => (y) {{ s = Shape<start = 1>(x)  single = Equal(s, one)
        y = If(single) <then_branch = t() => (a) {{ a = Squeeze(x, one) }},
                        else_branch = e() => (b) {{ b = Neg(x) }}> }}"""
    run = graphc.onnx.compile(model_of(text, one=i64([1])), backend="interpreter", dynamic=True)
    for shape in [(2, 3), (4, 1), (5, 9), (7, 1), (1, 2)]:
        x = normal(*shape)
        assert_results(run(x), [x[:, 0] if shape[1] == 1 else -x])
    assert len(run.executables) == 2


@pytest.mark.parametrize(
    ("body", "value", "error", "message"),
    [
        ("y = ConstantOfShape(n)", -1, ShapeError, "0 <= -1"),
        ("y, i = TopK(x, n)", 4, ShapeError, "4 <= 3"),
        ("y = Range(n, n, n)", 0, ValueError, "steps of 0"),
    ],
)
def test_a_value_that_gives_no_size(body, value, error, message, backend):
    run = graphc.compile(graphc.onnx.load(model_of(f"(float[3] x, int64[1] n) => (y) {{ {body} }}")), backend=backend)
    with pytest.raises(error, match=message):
        run(normal(3), i64([value]))
