"""The ops that ONNX Runtime's optimizers write, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import graphc
from graphc.errors import BoundsError, GraphcError, ShapeError, UnsupportedError

RNG = np.random.default_rng(0)
HEADS, SIZE, WIDTH = 4, 16, 64
LOWEST = float(np.finfo(np.float32).min)
DEFAULT_DOMAIN = "LayerNormalization", "SimplifiedLayerNormalization"


def normal(*shape, scale=1.0):
    return (RNG.standard_normal(shape) * scale).astype(np.float32)


def below(limit, *shape, dtype=np.int32):
    return RNG.integers(0, limit, shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int32)


def model_of(op_type, operands, fed=(0,), outputs="y", open_axes=None, **attrs):
    """Each letter of `outputs` names one, and a dash leaves one out. What is not `fed` is an initializer."""
    names = ["" if x is None else f"x{position}" for position, x in enumerate(operands)]
    inputs, stored = [], []
    for position, (name, x) in enumerate(zip(names, operands)):
        if name and position in fed:
            shape = [None if axis in (open_axes or {}).get(position, ()) else n for axis, n in enumerate(x.shape)]
            inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape))
        elif name:
            stored.append(numpy_helper.from_array(x, name))
    domain = "" if op_type in DEFAULT_DOMAIN else "com.microsoft"
    node = helper.make_node(op_type, names, [name.strip("-") for name in outputs], domain=domain, **attrs)
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(
        helper.make_graph([node], "m", inputs, results, stored), opset_imports=opsets, ir_version=10
    )


def feeds_of(model, operands):
    return {value.name: operands[int(value.name[1:])] for value in model.graph.input}


def in_onnxruntime(model, operands):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds_of(model, operands))


def in_graphc(model, operands):
    return graphc.onnx.compile(model, 0, "interpreter")(**feeds_of(model, operands))


def assert_close(found, expected):
    for ours, theirs in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        share = 2e-3 if ours.dtype == np.float16 else 1e-5
        tolerance = 1 if ours.dtype.itemsize == 1 else share * np.abs(theirs).max(initial=0)
        np.testing.assert_allclose(ours.astype(float), theirs, rtol=0, atol=tolerance, equal_nan=False)


X, ROW, OTHER_ROW = normal(2, 5, WIDTH), normal(WIDTH), normal(WIDTH)
PROJECTION = X, normal(WIDTH, 3 * WIDTH, scale=0.15), normal(3 * WIDTH)
QKV, CROSS = (X, normal(2, 5, WIDTH), normal(2, 5, WIDTH)), (X, normal(2, 7, WIDTH), normal(2, 7, 32))
PAST = normal(2, 2, HEADS, 3, SIZE)
CACHES = np.cos(angles := normal(40, SIZE // 2)), np.sin(angles)
HALF_CACHES = [cache[:, :4].copy() for cache in CACHES]
IDS, TABLES = (below(9, 2, 5), below(2, 2, 5)), (normal(9, 8), normal(7, 8), normal(2, 8), normal(8), normal(8))
IMAGE, FILTERS = normal(2, 4, 6, 6), normal(6, 2, 3, 3)
BYTES, GRID = below(256, 2, 6, 6, 4, dtype=np.uint8), (np.array(0.02, "f4"), np.array(120, "u1"))
H = {"num_heads": HEADS}


def attention_cases():
    masks = ints(3, 5), ints(4, 5, 1, 2), below(2, 2, 5), below(2, 2, 5, 5), ints([1], [1])
    for mask in (None, *masks):
        yield "Attention", [*PROJECTION, mask], H
        yield "Attention", [*PROJECTION, mask], H | {"unidirectional": 1, "mask_filter_value": -3.0, "scale": 0.1}
    yield "Attention", [*PROJECTION, ints(0, 2)], H | {"mask_filter_value": LOWEST}
    yield "Attention", [*PROJECTION, ints(3, 5), None, normal(1, HEADS, 5, 5)], H
    yield "Attention", [X, normal(WIDTH, 56, scale=0.1), normal(56)], H | {"qkv_hidden_sizes": [16, 16, 24]}
    yield "Attention", [*PROJECTION, below(2, 2, 8) | 1, PAST], H | {"unidirectional": 1, "outputs": "yp"}
    weights = below(128, WIDTH, 3 * WIDTH, dtype=np.int8) - 64  # whose pairs of products no CPU saturates
    quantized = below(256, 2, 5, WIDTH, dtype=np.uint8), weights, PROJECTION[2], GRID[0]
    yield "QAttention", [*quantized, GRID[0] / 9, ints(3, 5), GRID[1], np.array(2, "i1")], H
    scales = np.abs(normal(3 * WIDTH, scale=0.002))
    yield "QAttention", [*quantized, scales, None, GRID[1], None, PAST], H | {"unidirectional": 1, "outputs": "yp"}

    for mask in (None, ints(3, 7), ints(3, 7, 0, 5, 10, 0, 7, 14), below(2, 2, 7) | ints(1, *[0] * 6)):
        yield "MultiHeadAttention", [*CROSS, normal(160), mask], H
    yield "MultiHeadAttention", [*CROSS, None, below(2, 2, 5, 7), normal(2, 1, 5, 7)], H | {"mask_filter_value": -2.0}
    yield "MultiHeadAttention", [*CROSS], H | {"unidirectional": 1}
    yield "MultiHeadAttention", [X[:, :1], *CROSS[1:]], H | {"unidirectional": 1}
    yield "MultiHeadAttention", [X, *PAST, PROJECTION[2]], H
    yield "MultiHeadAttention", [*QKV, PROJECTION[2], None, None, *PAST], H | {"unidirectional": 1, "outputs": "ykv"}
    yield "MultiHeadAttention", [x.astype("f2") for x in QKV] + [None, ints(0, 2)], H | {"mask_filter_value": LOWEST}

    for interleaved in (0, 1):
        turn = {"interleaved": interleaved}
        yield "RotaryEmbedding", [X, below(40, 2, 5, dtype=np.int64), *CACHES], turn
        yield "RotaryEmbedding", [PAST[0], np.array([7]), *CACHES], turn
        yield "RotaryEmbedding", [X, np.array([2]), *HALF_CACHES], turn | H | {"rotary_embedding_dim": 8}


def grouped(new, past, lengths, total=None, packed=False):
    """The first seven operands of GroupQueryAttention, with two groups."""
    batch = len(lengths)
    tokens = [normal(batch, new, width) for width in (WIDTH, 2 * SIZE, 2 * SIZE)]
    pasts = [None, None] if past is None else list(normal(2, batch, 2, past, SIZE))
    tokens = [np.concatenate(tokens, -1), None, None] if packed else tokens
    return [*tokens, *pasts, ints(*lengths) - 1, np.array(total or max(lengths), np.int32)]


GROUPS = H | {"kv_num_heads": 2, "outputs": "ykv"}
ROTARY = GROUPS | {"do_rotary": 1}


def grouped_cases():
    steps = (5, None, [5, 5]), (5, 0, [5]), (1, 6, [7, 4]), (3, 4, [7]), (1, 9, [3, 6]), (4, 9, [4, 4])
    for step in steps:
        yield grouped(*step), GROUPS
        yield [*grouped(*step, packed=True), *CACHES], ROTARY | {"local_window_size": 3, "scale": 0.4}
    for step in steps[:4]:
        new, batch, total = step[0], len(step[2]), max(step[2])
        yield [*grouped(*step), *CACHES], ROTARY | {"rotary_interleaved": 1, "softcap": 1.5}
        yield [*grouped(*step), *CACHES, below(40, batch, new, dtype=np.int64)], ROTARY
        yield [*grouped(*step), None, None, None, normal(1, HEADS, new, total)], GROUPS | {"softcap": 2.0}
        yield [*grouped(*step), None, None, None, normal(batch, 1, new, total), normal(HEADS)], GROUPS
        yield grouped(*step), GROUPS | {"smooth_softmax": 1}
        yield grouped(*step), GROUPS | {"causal": 0}


def normalization_cases():
    yield "LayerNormalization", [X, ROW, OTHER_ROW], {"outputs": "ymv"}
    yield "LayerNormalization", [X, X[0]], {"axis": 1, "epsilon": 0.1}
    yield "SimplifiedLayerNormalization", [X, ROW], {"outputs": "yv"}
    yield "SimplifiedLayerNormalization", [X, X[1]], {"axis": 1, "epsilon": 0.1}
    yield "SkipLayerNormalization", [*QKV[:2], ROW], {}
    yield "SkipLayerNormalization", [X, QKV[1][0], ROW, OTHER_ROW, ROW], {"outputs": "y--s", "epsilon": 0.1}
    yield "SkipLayerNormalization", [x.astype("f2") for x in (*QKV[:2], ROW, OTHER_ROW)], {}
    yield "SkipLayerNormalization", [*QKV[:2], ROW], {"outputs": "ymv"}
    yield "SkipSimplifiedLayerNormalization", [*QKV[:2], ROW], {"outputs": "ymv"}
    yield "SkipSimplifiedLayerNormalization", [*QKV[:2], ROW, OTHER_ROW], {"outputs": "y--s", "epsilon": 0.1}
    yield "EmbedLayerNormalization", [*IDS, *TABLES, below(2, 2, 5)], {"outputs": "yms"}
    yield "EmbedLayerNormalization", [*IDS, *TABLES, None, below(7, 1, 5)], {"outputs": "ym"}
    yield "EmbedLayerNormalization", [IDS[0], None, *TABLES[:2], None, *TABLES[3:]], {"outputs": "ym"}
    tables = [below(256, *table.shape, dtype=np.uint8) for table in TABLES]
    grids = [*(GRID[0] * n for n in range(1, 6)), *(GRID[1] + n for n in range(5))]
    yield "QEmbedLayerNormalization", [*IDS, *tables, below(2, 2, 5), *grids], {"outputs": "ym"}


def fused_cases():
    yield from ((name, [X], {}) for name in ("Gelu", "FastGelu", "QuickGelu"))
    yield from ((name, [X, ROW], {}) for name in ("BiasGelu", "FastGelu"))
    yield "QuickGelu", [X], {"alpha": 1.0}
    conv = {"group": 2, "pads": [1, 1, 1, 1]}
    yield "FusedConv", [IMAGE, FILTERS, normal(6), normal(2, 6, 6, 6)], conv | {"activation": "Relu"}
    yield "FusedConv", [IMAGE, FILTERS], conv | {"activation": "HardSwish"}
    for name, parameters in {"Clip": [-1.0, 2.0], "LeakyRelu": [0.3], "HardSigmoid": [0.1, 0.4]}.items():
        yield "FusedConv", [IMAGE, FILTERS], conv | {"activation": name, "activation_params": parameters}
    gemm = {"transB": 1, "alpha": 0.1, "beta": 2.0}
    yield "FusedGemm", [*X, normal(5)], gemm | {"activation": "Tanh"}
    yield "FusedGemm", [*X], gemm | {"activation": "Selu", "activation_alpha": 0.3, "activation_gamma": 2.0}
    yield "FusedMatMul", [X, X], {"transA": 1, "alpha": 0.3}
    yield "FusedMatMul", [X, ROW], {"transB": 1}
    yield "FusedMatMul", [normal(5, 2, 3, 4), normal(6, 2, 3, 4)], {"transBatchA": 1, "transBatchB": 1, "transB": 1}


def quantized_cases():
    yield "QuantizeLinear", [X, *GRID], {}
    yield "DequantizeLinear", [BYTES, np.abs(normal(4)), BYTES[0, 0, 0]], {"axis": 3}
    yield "QLinearWhere", [BYTES > 99, BYTES, *GRID, BYTES[0], GRID[0] * 2, GRID[1], GRID[0] * 3, GRID[1]], {}
    yield "NhwcMaxPool", [BYTES], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}
    filters = below(128, 5, 4, 3, 3, dtype=np.int8) - 64, GRID[0], np.array(0, "i1")
    yield "QLinearConv", [BYTES, *GRID, *filters, GRID[0] * 9, GRID[1], below(99, 5)], {"channels_last": 1}
    for quant_type in (0, 1):
        attrs = {"K": WIDTH, "N": 7, "block_size": 128, "quant_type": quant_type}
        yield "MatMulBnb4", [X, below(256, 7 * WIDTH // 2, dtype=np.uint8), normal(4)], attrs
    rows, blocks = np.array([[8, -1, 0], [3, 9, -10]]), {"block_size": 16, "fed": (1,)}
    for bits in (2, 4, 8):
        data, zeros = below(256, 9, 6 * bits, dtype=np.uint8), below(256, 9, -(-3 * bits // 8), dtype=np.uint8)
        yield "GatherBlockQuantized", [data, rows, normal(9, 3)], blocks | {"bits": bits}
        yield "GatherBlockQuantized", [data, rows, normal(9, 3), zeros], blocks | {"bits": bits}
    for dtype in (ml_dtypes.int4, ml_dtypes.uint4):
        data, zeros = below(16, 9, 40).astype(dtype), below(16, 9, 3).astype(dtype)
        yield "GatherBlockQuantized", [data, rows, normal(9, 3)], blocks
        yield "GatherBlockQuantized", [data, rows * 3, normal(9, 3), zeros], blocks | {"gather_axis": 1}
    for grid in [(2,), (2, 24)]:
        weights = [below(128, 2, depth, 24, dtype=np.int8) - 64 for depth in (WIDTH, 6)]
        parameters = [np.abs(normal(*grid, scale=0.005)), np.zeros(grid, np.int8)] * 2
        attrs = {"hidden_size": 6, "direction": "bidirectional", "outputs": "yhc"}
        yield "DynamicQuantizeLSTM", [X, *weights, normal(2, 48), None, normal(2, 5, 6), None, None, *parameters], attrs


CASES = [
    *attention_cases(),
    *(("GroupQueryAttention", *case) for case in grouped_cases()),
    *normalization_cases(),
    *fused_cases(),
    *quantized_cases(),
]


@pytest.mark.parametrize(("op_type", "operands", "attrs"), CASES, ids=[case[0] for case in CASES])
def test_an_op_gives_what_onnx_runtime_does(op_type, operands, attrs):
    operands = [None if x is None else np.asarray(x) for x in operands]
    model = model_of(op_type, operands, **attrs)
    assert_close(in_graphc(model, operands), in_onnxruntime(model, operands))


def test_packed_heads_are_those_of_the_separate_form():
    """ONNX Runtime takes the packed forms only on a GPU."""
    heads = [x.reshape(2, 5, HEADS, SIZE) for x in QKV]
    separate = [*QKV, PROJECTION[2], ints(3, 5)]
    expected = in_onnxruntime(model_of("MultiHeadAttention", separate, **H), separate)
    for packed in ([np.stack(heads, 3), None, None], [X, np.stack(heads[1:], 3), None]):
        operands = [*packed, *separate[3:]]
        assert_close(in_graphc(model_of("MultiHeadAttention", operands, **H), operands), expected)


def test_a_mask_for_the_greatest_length_is_cut_to_the_positions():
    square = below(2, 2, 1, 12, 12) | np.eye(12, dtype=np.int32)
    whole, cut = ([*PROJECTION, mask, PAST] for mask in (square, square[:, 0, 3:8, :8].copy()))
    expected = in_onnxruntime(model_of("Attention", cut, outputs="yp", **H), cut)
    assert_close(in_graphc(model_of("Attention", whole, outputs="yp", **H), whole), expected)


def test_attention_with_rotary_is_its_parts():
    """ONNX Runtime turns the heads of an Attention only on a GPU."""
    angles = np.arange(8)[:, None] * 10000.0 ** (-np.arange(0, 8, 2) / 8)
    q, k, v = np.split(X @ PROJECTION[1] + PROJECTION[2], 3, -1)
    turn = [np.array([3]), np.cos(angles).astype("f4"), np.sin(angles).astype("f4")]
    rotary = model_of("RotaryEmbedding", [q, *turn], rotary_embedding_dim=8, **H)
    parts = [*(in_onnxruntime(rotary, [x])[0] for x in (q, k)), v, None, None, None, *PAST]
    expected = in_onnxruntime(model_of("MultiHeadAttention", parts, outputs="ykv", **H), parts)
    operands = [*PROJECTION, None, PAST]
    model = model_of("Attention", operands, outputs="yp", do_rotary=1, rotary_embedding_dim=8, **H)
    assert_close(in_graphc(model, operands), [expected[0], np.stack(expected[1:])])


def test_padding_and_unwritten_cache_rows_do_not_reach_the_tokens():
    operands = grouped(4, 9, [4, 2])
    model = model_of("GroupQueryAttention", operands, range(7), **GROUPS)
    expected = in_onnxruntime(model, operands)[0]
    operands[3][:] = operands[4][:] = np.nan
    found = in_graphc(model, operands)[0]
    assert_close((found[0], found[1, :2]), [expected[0], expected[1, :2]])


def grouped_step(new, past, batch):
    return [*grouped(new, past, [past + new] * batch), *CACHES]


def attention_step(new, past, batch):
    mask = below(2, batch, past + new) | ints(1, *[0] * (past + new - 1))
    return [normal(batch, new, WIDTH), *PROJECTION[1:], mask, normal(2, batch, HEADS, past, SIZE)]


def multi_head_step(new, past, batch):
    lengths = below(past + new, batch) + 1
    return [*normal(3, batch, new, WIDTH), None, lengths, None, *normal(2, batch, HEADS, past, SIZE)]


TOKENS, CACHED, CAUSAL = dict.fromkeys(range(3), (0, 1)), (0, 2), H | {"unidirectional": 1}
DECODERS = [
    ("GroupQueryAttention", grouped_step, TOKENS | {3: CACHED, 4: CACHED, 5: (0,), 6: ()}, ROTARY),
    ("Attention", attention_step, {0: (0, 1), 3: (0, 1), 4: (1, 3)}, CAUSAL | {"outputs": "yp"}),
    ("MultiHeadAttention", multi_head_step, TOKENS | {4: (0,), 6: CACHED, 7: CACHED}, CAUSAL | {"outputs": "ykv"}),
]


@pytest.mark.parametrize(("op_type", "step", "open_axes", "attrs"), DECODERS, ids=[case[0] for case in DECODERS])
def test_one_native_compile_serves_a_prompt_and_the_steps_after_it(op_type, step, open_axes, attrs):
    model = model_of(op_type, step(1, 1, 1), open_axes, open_axes=open_axes, **attrs)
    compiled = graphc.onnx.compile(model, dynamic=True)
    for sizes in [(5, 0, 2), (1, 5, 2), (1, 6, 3), (3, 7, 1), (1, 0, 1), (1, 30, 1)]:
        operands = step(*sizes)
        assert_close(compiled(**feeds_of(model, operands)), in_onnxruntime(model, operands))
    assert len(compiled.executables) == 1


STEP = grouped(1, 6, [7])
REFUSED = [
    ("Attention", PROJECTION, H | {"past_present_share_buffer": 1}, UnsupportedError, "past_present_share_buffer"),
    ("Attention", PROJECTION, H | {"sparsity": 1}, UnsupportedError, "Attention with the attribute 'sparsity'"),
    ("Attention", PROJECTION, {"num_heads": 5}, ShapeError, "5 heads"),
    ("Attention", [*PROJECTION, ints(1, 2, 3)], H, ShapeError, "neither the ends"),
    ("MultiHeadAttention", QKV, H | {"outputs": "ykvs"}, UnsupportedError, "with qk"),
    ("MultiHeadAttention", [*QKV, None, None, None, PAST[0]], H, ShapeError, "only one of the two"),
    ("GroupQueryAttention", STEP, GROUPS | {"k_quant_type": "PER_TENSOR"}, UnsupportedError, "k_quant_type"),
    ("GroupQueryAttention", STEP, GROUPS | {"sliding_window_cache": 1}, UnsupportedError, "sliding_window_cache"),
    ("GroupQueryAttention", STEP, ROTARY, ShapeError, "needs cos_cache"),
    ("GroupQueryAttention", grouped(1, 6, [9], total=7), GROUPS, GraphcError, "seqlens_k must be below"),
    ("RotaryEmbedding", [X, np.array([38]), *CACHES], {}, BoundsError, "index 40"),
    ("RotaryEmbedding", [X, np.array([0]), *CACHES], {"is_packed_batching": 1}, UnsupportedError, "is_packed_batching"),
    ("EmbedLayerNormalization", [-IDS[0], IDS[1], *TABLES], {}, BoundsError, "index -"),
    ("FusedConv", [IMAGE, FILTERS], {"group": 2, "activation": "Mish"}, UnsupportedError, "Mish"),
]


@pytest.mark.parametrize(("op_type", "operands", "attrs", "error", "message"), REFUSED, ids=[c[-1] for c in REFUSED])
def test_an_error_names_its_cause(op_type, operands, attrs, error, message):
    with pytest.raises(error, match=message):
        in_graphc(model_of(op_type, operands, **attrs), operands)
