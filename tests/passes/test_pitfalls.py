"""Small graphs for which other compilers have given wrong answers, with the right ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
from graphc import Graph, ops
from graphc.ir import TensorType

nan, inf = np.nan, np.inf


def graph_of(function, *arrays):
    inputs = [ops.input(type=TensorType.of(array)) for array in arrays]
    results = function(*inputs)
    return Graph(inputs, results if isinstance(results, list) else [results])


@pytest.fixture(params=[0, 1, 2], ids=["O0", "O1", "O2"])
def run(request, backend):
    return lambda function, *arrays: graphc.compile(graph_of(function, *arrays), request.param, backend)(*arrays)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def normalized(y, axis=1):
    """Batch norm with constant statistics, of a node or of an array."""
    mean, var, gain, shift = np.float32(np.random.default_rng(0).uniform(0.5, 2, (4, y.shape[axis])))
    if isinstance(y, graphc.ir.Node):
        return ops.batch_norm(y, *map(ops.const, (mean, var, gain, shift)), axis=axis)
    return np.moveaxis((np.moveaxis(y, axis, -1) - mean) / np.sqrt(var + 1e-5) * gain + shift, -1, axis)


def pointwise(x, weight):
    return np.einsum("nchw,oc->nohw", x, weight[:, :, 0, 0])


def close(found, expected):
    assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_algebra_remembers_nan_infinity_and_negative_zero(run):
    times_zero, plus_zero, difference = run(lambda x: [x * 0, x + 0, x - x], np.float32([nan, inf, 1, -0.0]))
    assert_array_equal(times_zero, [nan, nan, 0, 0])
    assert np.signbit(times_zero[3]) and not np.signbit(plus_zero[3])
    assert_array_equal(difference, [nan, nan, 0, 0])


def test_a_fused_integer_wraps(run):
    assert run(lambda x: ops.cast(x * 2, dtype="int16"), np.uint8([128])) == 0


def test_integer_division_never_traps(run):
    least = np.iinfo(np.int64).min
    quotient, remainder = run(lambda a, b: [a // b, a % b], np.int64([1, least]), np.int64([0, -1]))
    assert (quotient.tolist(), remainder.tolist()) == ([0, least], [0, 0])


def test_the_folder_agrees_with_the_kernel(run):
    def remainders(a, b):
        return [a % 3, ops.fmod(b, 3)]

    a, b = np.array(-5), np.array(-5.5)
    assert run(remainders, a, b) == run(lambda: remainders(ops.const(a), ops.const(b))) == (1, -2.5)


def test_a_lossy_cast_stays(run):
    there_and_back = run(lambda x: ops.astype(ops.astype(x, "float16"), "float32"), np.float32([1e-12, 123456.7]))
    assert_array_equal(there_and_back, [0, inf])


def test_folding_leaves_a_shared_weight_alone(run):
    x, y, weight = normal(1, 3, 4, 4), normal(2, 3, 4, 4), normal(5, 3, 1, 1)

    def both(x, y):
        shared = ops.const(weight)
        return [normalized(ops.conv(x, shared)), ops.conv(y, shared)]

    first, second = run(both, x, y)
    close(first, normalized(pointwise(x, weight)))
    close(second, pointwise(y, weight))


def test_folding_finds_the_channels_of_a_grouped_transposed_convolution(run):
    x, weight = normal(2, 4, 3), normal(4, 3, 1)

    def layer(x):
        return normalized(ops.conv_transpose(x, ops.const(weight), size=[3], groups=2))

    unfolded = np.einsum("ngiw,gio->ngow", x.reshape(2, 2, 2, 3), weight.reshape(2, 2, 3)).reshape(2, 6, 3)
    close(run(layer, x), normalized(unfolded))
    assert ops.batch_norm not in {n.op for n in graphc.optimize(graph_of(layer, x), passes="fold_batch_norm").nodes}


@pytest.mark.parametrize("axis", [0, 1])
def test_folding_into_a_square_matmul_minds_the_axis(run, axis):
    x, weight = normal(4, 4), normal(4, 4).T
    close(run(lambda x: normalized(x @ ops.const(weight) + 1, axis), x), normalized(x @ weight + 1, axis))


def test_a_batch_norm_without_running_statistics_is_not_folded(run):
    x, weight = normal(2, 3, 4, 4), normal(5, 3, 1, 1)
    gain, shift = ops.full([5], 1, "float32"), ops.full([5], 0, "float32")
    found = run(lambda x: ops.unpack(ops.batch_norm_training(ops.conv(x, ops.const(weight)), gain, shift))[0], x)
    y = pointwise(x, weight)
    close(found, (y - y.mean((0, 2, 3), keepdims=True)) / np.sqrt(y.var((0, 2, 3), keepdims=True) + 1e-5))


def test_a_fused_addend_is_not_lost(run):
    x, weight, addend = normal(1, 4, 3, 3), normal(6, 2, 1, 1), normal(1, 6, 3, 3)
    halves = [pointwise(x[:, :2], weight[:3]), pointwise(x[:, 2:], weight[3:])]
    close(run(lambda x: ops.conv(x, ops.const(weight), groups=2) + addend, x), np.concatenate(halves, 1) + addend)


def test_axes_stay_logical_under_the_layout_pass(run):
    x, weight = normal(2, 3, 4, 5), normal(7, 3, 1, 1)
    found = run(lambda x: ops.argmin(ops.conv(x, ops.const(weight)), axis=1), x)
    assert_array_equal(found, pointwise(x, weight).argmin(1), strict=True)


def test_operands_in_different_formats_may_meet(run):
    x, dy = normal(2, 3, 4, 5), normal(2, 3, 4, 5)[::-1]
    statistics = x.mean((0, 2, 3)), x.var((0, 2, 3)), normal(3)
    plain = run(lambda *operands: ops.unpack(ops.batch_norm_grad(*operands)), dy, x, *statistics)
    mixed = run(
        lambda dy, *rest: ops.unpack(ops.batch_norm_grad(ops.reformat(dy, format="nhwc"), *rest)), dy, x, *statistics
    )
    for found, expected in zip(mixed, plain, strict=True):
        close(found, expected)


def test_a_float16_sum_is_accumulated_wide(run):
    assert run(ops.sum, np.ones(20_000, np.float16)) == 20_000


def test_idle_lanes_stay_out_of_a_reduction(backend, cpu):
    rows = [np.abs(normal(length)) + 1 for length in range(1, 71)]
    graph = graph_of(lambda *rows: [y for row in rows for y in (ops.min(row), ops.argmin(row, axis=0))], *rows)
    assert graphc.compile(graph, backend=backend)(*rows) == tuple(y for row in rows for y in (row.min(), row.argmin()))


def test_argmax_takes_the_first_tie_or_nan(run):
    assert run(lambda x: ops.argmax(x, axis=1), np.float32([[1, 5, 5, 3], [1, nan, 3, nan]])).tolist() == [1, 1]


def test_an_empty_product_is_zeros(run):
    assert_array_equal(run(ops.matmul, normal(4, 0), normal(0, 4)), np.zeros((4, 4), np.float32), strict=True)


def test_no_pooling_window_holds_padding_alone(run):
    padding = ops.ceil_mode_padding((3,), (2,), (2,), ((1, 1),), (1,))
    found = run(lambda x: ops.max_pool(x, window=2, strides=2, padding=padding), np.float32([[[1, 2, 3]]]))
    assert found.tolist() == [[[1, 3]]]


def test_same_padding_counts_the_dilation(run):
    x, padding = normal(1, 1, 22), ops.same_padding((22,), (3,), (1,), (2,))
    found = run(lambda x: ops.conv(x, ops.const([[[1, 2, 3]]], "float32"), padding=padding, dilations=2), x)
    close(found[0, 0], np.correlate(x[0, 0], [1, 0, 2, 0, 3], "same"))


def test_indices_are_checked_at_run_time(run):
    def take(x, indices):
        return ops.gather(x, indices, axis=0)

    assert run(take, np.arange(1, 6), np.array([-1, -3, 0])).tolist() == [5, 3, 1]
    for bad in (5, -6, 2**40):
        with pytest.raises(IndexError):
            run(take, np.arange(1, 6), np.array([0, bad]))


@pytest.mark.parametrize("suffix", [".gir", ".onnx"])
def test_folding_does_not_bloat_a_file(tmp_path, suffix):
    gigabyte = ops.reshape(ops.full((2**14, 2**14), 1, "float32"), shape=[-1])
    graph = Graph([], [ops.exp(gigabyte), gigabyte + ops.iota(size=2**28, dtype="float32")])
    graphc.save(graphc.optimize(graph), tmp_path / f"m{suffix}")
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 2000
