"""Sums of half-precision values do not stop growing, as they would at 2,048 in float16 and at 256 in bfloat16."""

import functools

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper
from onnx.reference import ReferenceEvaluator

import graphc
import graphc.functional as F
import graphc.module as M
from graphc import amp, ops
from graphc.autodiff import GradManager
from graphc.ir import Graph, TensorType, as_dtype

N = 3072
"""Both dtypes hold it exactly."""
SAME = np.zeros(N, int)
WAYS = {"backend": "interpreter"}, {"opt_level": 0}, {"opt_level": 2}


@pytest.fixture(params=["float16", "bfloat16"])
def half(request):
    return as_dtype(request.param)


def scattered(x, ufunc=np.add):
    totals = np.zeros_like(x[:1])
    ufunc.at(totals, SAME, x)
    return totals


SUMS = {
    "add.at": scattered,
    "subtract.at": lambda x: -scattered(x, np.subtract),
    "bincount": lambda x: np.bincount(SAME, x[:, 0]),
    "outer axis": lambda x: x.sum(0),
    "mean": lambda x: x.mean(0) * N,
    "cumsum": lambda x: np.cumsum(x, 0)[-1],
    "product": lambda x: x.T @ x,
    "einsum": lambda x: np.einsum("ij,ij->j", x, x),
}


@pytest.mark.parametrize("name", SUMS)
def test_sums_in_each_back_end(name, half):
    for way in WAYS:
        assert_array_equal(graphc.trace(SUMS[name], **way)(np.ones((N, 3), half)).astype(float), N)


def test_a_scattered_product_is_rounded_once(half):
    def product(x):
        result = np.ones_like(x[:1])
        np.multiply.at(result, SAME[: len(x)], x)
        return result

    x = np.array([2.0**15] * 2 + [2.0**-14] * 2 + [1 + 2**-7] * 100, half)
    for way in WAYS:
        assert graphc.trace(product, **way)(x) == x.astype(float).prod().astype(half)


def scanned(step):
    return lambda x: graphc.scan(functools.partial(step, x), x, length=N)[1]


USES = {
    "index": lambda x: x[SAME],
    "take_along_axis": lambda x: np.take_along_axis(x, SAME, 0),
    "repeat": lambda x: np.repeat(x, N),
    "repeat by counts": lambda x: np.repeat(x, [N]),
    "tile": lambda x: np.tile(x, N),
    "broadcast": lambda x: np.broadcast_to(x, N),
    **{mode: functools.partial(np.pad, pad_width=(0, N - 1), mode=mode) for mode in ("edge", "reflect", "wrap")},
    "closed over by a scan": scanned(lambda x, carry, _: (carry, carry * 0 + x)),
    "carried by a scan": scanned(lambda x, carry, _: (carry, carry)),
}


@pytest.mark.parametrize("name", USES)
def test_the_gradient_of_a_value_with_many_uses(name, half):
    gradient = graphc.grad(lambda x: USES[name](x).astype(np.float32).sum())
    for way in WAYS[::2]:
        found = graphc.trace(gradient, **way)(np.ones(1, half))
        assert found.dtype == half and found == N


def through_additions(x, count):
    values = [x]
    while len(values) < count:
        values.append((values[-1] + 0).reshape(1))
    return values


@pytest.mark.parametrize("uses", [lambda x, count: [x] * count, through_additions])
def test_chains_of_gradient_additions(uses, half):
    """The large term comes first, and each of the others is too small to change it."""
    x, large = graphc.tensor([1], half), 2048 if half == np.float16 else 256
    with GradManager().attach(x) as manager:
        *small, last = uses(x, 33)
        manager.backward([*(y * 1 for y in small), last * large])
    assert x.grad.dtype == half and x.grad.item() == large + 32


def test_the_gradient_of_overlapping_windows():
    x = graphc.tensor(np.pad([[[[1.0]]]], [(0, 0), (0, 0), (17, 17), (17, 17)]), "bfloat16")
    assert graphc.grad(lambda x: F.max_pool2d(x, 18, 1).sum())(x).max().item() == 18 * 18


def test_the_gradient_of_an_embedding(half):
    table = graphc.tensor([[1, 1]], half)
    assert_array_equal(graphc.grad(lambda table: F.embedding(SAME, table).sum())(table).numpy(), [[N, N]])


@pytest.mark.parametrize("run", [lambda step: step, graphc.trace])
def test_gradients_under_autocast(run, half):
    layer = M.Linear(1, 1)
    manager = GradManager().attach([layer.weight])

    def step(x):
        with amp.autocast(low_prec_dtype=half), manager:
            manager.backward(layer(x)[SAME].sum())

    run(step)(F.ones((1, 1)))
    assert layer.weight.grad.item() == N


def test_level_3_scatters_in_float32(half):
    """The total would overflow float16."""
    traced = graphc.trace(lambda x, w: scattered(x @ w), passes=amp.pipeline(dtype=half.name))
    assert traced(np.full((N, 1), 33, "f4"), np.ones((1, 1), "f4")) == 33 * N


def test_level_3_keeps_a_loop_of_additions_in_float32(half):
    x = np.array([[2048]] + [[1]] * 40, "f4")
    traced = graphc.trace(
        lambda x, w: functools.reduce(np.add, x @ w), passes=amp.pipeline(dtype=half.name), backend="interpreter"
    )
    assert traced(x, np.ones((1, 1), "f4")) == 2088


@pytest.mark.parametrize("name", ["add.at", "outer axis", "mean", "cumsum"])
def test_exported_sums_do_not_rely_on_the_runtime(name, half):
    """ONNX's reference evaluator adds in the dtype that it is given."""
    x = np.ones((N, 3), half)
    graph = graphc.trace(lambda x: SUMS[name](x)).graph(x)
    (found,) = ReferenceEvaluator(graphc.onnx.to_model(graph)).run(None, {"x": x})
    assert_allclose(found.astype(float), N)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs"),
    [
        ("Sum", ["zero", *["one"] * N], {}),
        ("ScatterElements", ["zero", "same", "ones"], {"reduction": "add"}),
        ("ScatterND", ["zero", "tuples", "ones"], {"reduction": "add"}),
    ],
)
def test_imported_sums(op_type, inputs, attrs):
    arrays = {"zero": np.zeros(1, "f2"), "one": np.ones(1, "f2"), "ones": np.ones(N, "f2")}
    arrays |= {"same": SAME, "tuples": SAME[:, None]}
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT16, [1])
    constants = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    graph = helper.make_graph([helper.make_node(op_type, inputs, ["y"], **attrs)], "g", [], [y], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    assert graphc.onnx.compile(model, 0, "interpreter")() == N


def test_pools_and_convolutions(half):
    x = ops.input(type=TensorType(half, (1, 1, 48, 64)))
    sums = [
        ops.sum_pool(x, window=(48, 64)),
        ops.conv(x, x),
        ops.conv_weight_grad(x, x, window=(1, 1)),
        ops.conv_transpose(x, x, size=(1, 1), padding=((47, 47), (63, 63))),
    ]
    assert [y.item() for y in graphc.compile(Graph([x], sums))(np.ones(x.shape, half))] == [N] * 4


def test_other_running_totals_and_short_filters(backend):
    def function(ones, taps):
        return np.subtract.reduce(ones), np.hypot.reduce(ones), np.correlate(ones[:3], taps)[0]

    found = graphc.trace(function, backend=backend)(np.ones(4098, np.float16), np.float16([2048, 1, 1]))
    assert found == (-4096, 64, 2050)
