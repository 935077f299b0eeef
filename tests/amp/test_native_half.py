"""float16 and bfloat16 in machine code, with and without conversion instructions."""

import itertools
import platform
import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

import graphc
import graphc.module as M
from graphc import Graph, amp, ops, tensor
from graphc.ir import TensorType

HALVES = [np.dtype(np.float16), np.dtype(bfloat16)]
FLOATS = [*HALVES, np.dtype(np.float32), np.dtype(np.float64)]
CPUS = ["", "haswell", "x86-64"] if platform.machine().lower() in ("x86_64", "amd64") else [""]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=CPUS)
def any_cpu(request, monkeypatch):
    monkeypatch.setenv("GRAPHC_CPU", request.param)


def every_value(half):
    return np.arange(2**16, dtype=np.uint16).view(half)


def hard_values(source, half):
    """Each value of `half`, each tie between two of them, and the nearest values of `source` on either side."""
    exact = every_value(half).astype(np.float64)
    steps = np.unique(exact[np.isfinite(exact)])
    steps = np.concatenate([[2 * steps[0] - steps[1]], steps, [2 * steps[-1] - steps[-2]]])
    values = np.concatenate([exact, (steps[:-1] + steps[1:]) / 2, [1e300, -1e-300]]).astype(source)
    return np.concatenate([values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)])


def compiled(function, *arrays):
    inputs = [ops.input(type=TensorType.of(array)) for array in arrays]
    return graphc.compile(Graph(inputs, function(*inputs)))


def assert_same_bits(found, expected):
    nan = np.isnan(expected)
    assert found.dtype == expected.dtype and (np.isnan(found) == nan).all()
    np.testing.assert_array_equal(found[~nan].view(f"u{found.itemsize}"), expected[~nan].view(f"u{found.itemsize}"))


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(FLOATS, 2)), ids=str)
def test_casts_round_as_numpy_and_ml_dtypes_do(any_cpu, source, target):
    if source in HALVES:
        x = every_value(source)
    elif target in HALVES:
        x = hard_values(source, target)
    else:
        singles = np.random.default_rng(0).integers(0, 2**32, 10_001, np.uint32).view(np.float32)
        ties = (singles.astype(np.float64) + np.nextafter(singles, np.inf)) / 2
        x = np.concatenate([singles, ties, np.nextafter(ties, np.inf), [1e300, 1e-300]]).astype(source)
    assert_same_bits(compiled(lambda x: [ops.cast(x, dtype=target)], x)(x), x.astype(target))


def test_no_conversion_calls_a_helper(any_cpu):
    sources = [*FLOATS, np.int8, np.int64, np.uint64, np.bool_]
    arrays = [np.ones(shape, dtype) for dtype in sources for shape in ((), (3, 19))]

    def everything(*inputs):
        casts = [ops.cast(x, dtype=dtype) for x in inputs for dtype in sources if x.dtype in HALVES or dtype in HALVES]
        halves = [x for x in inputs if x.dtype in HALVES and x.ndim]
        return casts + [y for x in halves for y in (ops.where(x > 0, x, 2), x @ ops.matrix_transpose(x), ops.max(x))]

    run = compiled(everything, *arrays)
    assert not re.findall(r"__(?:trunc|extend|gnu_|float|fix)\w+", run.executable.listing("asm"))
    assert all(np.isin(result.astype(np.float32), (1, 19)).all() for result in run(*arrays))


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_arithmetic_rounds_once_for_each_op(any_cpu, half):
    a = every_value(half)
    b = np.random.default_rng(0).permutation(a)
    found = compiled(lambda a, b: [a + b, a * b - a, a / b, ops.sqrt(a)], a, b)(a, b)
    for ours, theirs in zip(found, [a + b, a * b - a, a / b, np.sqrt(a)]):
        assert_same_bits(ours, theirs)


@pytest.mark.parametrize("half", HALVES, ids=str)
@pytest.mark.parametrize("level", [0, 2])
def test_nextafter_takes_a_step_of_its_own_dtype(backend, half, level):
    a = every_value(half)
    b = np.random.default_rng(0).permutation(a)
    inputs = [ops.input(type=TensorType.of(a)) for _ in range(2)]
    run = graphc.compile(Graph(inputs, [ops.nextafter(*inputs)]), level, backend)
    assert_same_bits(run(a, b), np.nextafter(a, b))
    assert_same_bits(run(a, a), a)


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_sums_and_products_accumulate_in_float32(any_cpu, half):
    def totals(x):
        image = ops.reshape_to(x, (1, 200, 10, 10))
        return [ops.sum(x), x @ ops.matrix_transpose(x), ops.conv(image, image)]

    x = np.ones((1, 20_000), half)
    assert [total.item() for total in compiled(totals, x)(x)] == [half.type(20_000)] * 3


@pytest.mark.parametrize("half", HALVES, ids=str)
@pytest.mark.parametrize("batch", [1, 9])
def test_weights_stay_narrow_when_packed(any_cpu, half, batch):
    model = M.Sequential(M.Conv2d(16, 64, 3), M.BatchNorm2d(64), M.ReLU(), M.Flatten(), M.Linear(256, 128)).eval()
    x = np.random.default_rng(0).standard_normal((batch, 16, 4, 4), np.float32)
    graph = graphc.trace(model).graph(tensor(x))
    wide, narrow = graphc.compile(graph), graphc.compile(graph, passes=amp.pipeline(half))
    assert narrow.executable.constant_bytes == pytest.approx(wide.executable.constant_bytes / 2, rel=0.01)
    np.testing.assert_allclose(narrow(x), wide(x), atol=5e-3 if half == np.float16 else 4e-2)
