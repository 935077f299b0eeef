import functools
import json
import math
import operator
import pickle
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tracing_checks import assert_same, normal

import graphc
import graphc.functional as F
from graphc import ops
from graphc.autodiff import GradManager
from graphc.errors import ShapeError, TraceError, TraceWarning
from graphc.module import BatchNorm1d, Linear, ReLU, Sequential
from graphc.optimizer import Adam
from graphc.rewrite import EXACT, graph_pass
from graphc.tracing.tensor import on_tensors

pytestmark = pytest.mark.filterwarnings("error::graphc.errors.TraceWarning")

W = normal(6, 4)
PROGRAMS = """
x.mean(0), x.sum() / len(x), x.var(0), x.shape, x.size, x / math.sqrt(len(x)), np.tanh(x @ W), np.any(x > 1, 0)
x[1:] - x[:-1], x[-1], x[::2], x[::-1], x.T.ravel(), x.reshape(len(x), 2, 3).transpose(1, 0, 2).reshape(2, -1)
np.zeros(x.shape) + x, np.arange(len(x)), np.eye(len(x)) @ x, np.tril(x @ x.T), np.pad(x, 2, "reflect"), max(len(x), 4)
x[: 2**63 - 1], min(len(x), 2**63), len(x) < 10**30, np.uint64(2) * len(x), x.astype("i1") + len(x)
np.pad(x, ((0, -len(x) % 4), (0, 0))).reshape(-1, 4, 6), np.triu(x, len(x) - 3), np.tril(x, 4 - len(x))
x[x > 0], np.nonzero(x > 0), np.unique(np.round(x), return_counts=True), np.repeat(x, (x[:, 0] > 0) * 2, axis=0)
graphc.scan(lambda c, row: (c + np.cumsum(row[row > 0]).sum(), c * row), np.zeros(()), x), np.sort(x, 0)
"""


def variants(traced):
    return len(traced._variants)


@pytest.mark.parametrize("source", PROGRAMS.strip().splitlines())
def test_changing_sizes_are_compiled_twice(source, backend):
    function = eval(f"lambda x: ({source})", {"np": np, "math": math, "graphc": graphc, "W": W, "__name__": __name__})
    traced = graphc.trace(function, backend=backend)
    for rows in (5, 7, 40, 1, 2, 17, 5):
        x = normal(rows, 6, seed=rows)
        assert_same(traced(x), function(x), loosened=100)
    assert variants(traced) == 2


def test_only_the_axes_that_vary_are_opened():
    traced = graphc.trace(lambda x, w: x @ w)
    for rows in (2, 3):
        traced(normal(rows, 6), W)
    exact, opened = (variant.executable.graph for variant in traced._variants)
    assert not exact.symbols
    assert [str(node.type) for node in opened.inputs] == ["float64[x_0,6]", "float64[6,4]"]


@pytest.mark.parametrize(("dynamic", "count"), [(False, 4), (True, 1), ({"x": {0: "batch"}}, 1), ({"x": [-2]}, 1)])
def test_dynamic(dynamic, count):
    traced = graphc.trace(lambda x: np.tanh(x @ W).sum(0), dynamic=dynamic)
    for rows in (3, 1, 0, 50):
        assert_same(traced(normal(rows, 6)), np.tanh(normal(rows, 6) @ W).sum(0), loosened=10)
    assert variants(traced) == count


def test_named_axes_must_agree():
    traced = graphc.trace(lambda x, y: x + y, dynamic={"x": {0: "batch"}, "y": {0: "batch"}})
    assert "%x: float64[batch], %y: float64[batch]" in str(traced.graph(normal(2), normal(2)))
    traced(normal(2), normal(2))
    with pytest.raises(ShapeError, match="axis 0 of 'y' has the size 4, but must have batch = 3, as axis 0 of 'x'"):
        traced(normal(3), normal(4))
    with pytest.raises(TraceError, match="dynamic names 'z'"):
        graphc.trace(lambda x: x, dynamic={"z": [0]})
    with pytest.raises(graphc.GraphcError, match="dynamic is None, True, False or a mapping"):
        graphc.trace(dynamic="batch")


def test_a_size_of_one_still_broadcasts_and_a_misfit_is_still_an_error(backend):
    traced = graphc.trace(lambda x, y: x * y, backend=backend)
    for a, b in [(3, 3), (4, 4), (1, 5), (6, 1), (1, 1), (7, 7), (0, 1)]:
        assert_same(traced(normal(a), normal(b)), normal(a) * normal(b))
    with pytest.raises(ShapeError, match="8 != 9"):
        traced(normal(8), normal(9))


def test_python_sees_ints(backend):
    def function(x):
        n = len(x)
        looped = sum(x[i] for i in range(n)) if n > 3 else -x[0]
        return looped, f"{x.shape}", {3: "three"}.get(n), isinstance(n, int), json.dumps(n), n << 70, [0] * n

    traced = graphc.trace(function, backend=backend)
    for n in (2, 3, 4, 5, 3):
        got, expected = traced(normal(n)), function(normal(n))
        assert got[1:] == expected[1:]
        assert_same(got[0], expected[0])


def test_a_size_that_python_keeps_is_an_int():
    @functools.cache
    def ramp(n):
        return np.arange(n) * 2.0

    def function(x):
        if len(x) > 3:
            log["calls"] += "x"
            log["long"].append(types.SimpleNamespace(size=len(x)))
        if x.shape not in tables:
            tables[x.shape] = 1.5
        with ThreadPoolExecutor(1) as worker:
            return x * ramp(len(x)) * tables[x.shape] + worker.submit(operator.mul, len(x), 3).result()

    traced, log, tables = graphc.trace(function, backend="interpreter"), {"calls": "", "long": []}, {(2,): 1.5}
    with warnings.catch_warnings(action="ignore"):
        for n in (2, 3, 3, 2, 4, 2, 5, 3):
            assert_same(traced(np.ones(n)), np.arange(n) * 3.0 + 3 * n)
    assert (log["calls"], json.dumps([[entry.size for entry in log["long"]], list(tables)])) == (
        "xx",
        "[[4, 5], [[2], [3], [4], [5]]]",
    )


def test_a_worker_that_reads_a_size_fixes_it():
    def function(x):
        with ThreadPoolExecutor(1) as worker:
            return x + worker.submit(operator.mul, len(x), 3).result()

    traced = graphc.trace(function, backend="interpreter")
    with warnings.catch_warnings(action="ignore"):
        assert [traced(np.zeros(n))[0] for n in (2, 3, 4)] == [6, 9, 12]


def test_a_branch_on_a_size_is_guarded():
    traced = graphc.trace(lambda x: x.sum() if len(x) % 2 else x.max())
    for n in range(2, 12):
        assert_same(traced(normal(n)), normal(n).sum() if n % 2 else normal(n).max())
    assert variants(traced) == 3


def test_a_position_becomes_a_run_time_value(backend):
    def attend(cache, position, row):
        cache[position] = row
        return cache[: position + 1].mean(0), cache[max(position - 2, 0) : position + 1].sum(), position * 0.5

    traced, ours, theirs = graphc.trace(attend, backend=backend), np.zeros((12, 3)), np.zeros((12, 3))
    for position in range(12):
        row = normal(3, seed=position)
        assert_same(traced(ours, position, row), attend(theirs, position, row))
    assert variants(traced) == 2
    assert_same(traced(ours, -2, row), attend(theirs, -2, row))
    with pytest.raises(IndexError, match="index 12 is out of bounds"):
        traced(ours, 12, row)
    assert_same(ours, theirs)


def test_a_counter_stays_exact():
    class Hash:
        def __init__(self):
            self.steps = self.value = 0

        def step(self, x):
            self.steps += 1
            self.value = self.value * 1000 + self.steps
            return x * self.steps

    ours, theirs = Hash(), Hash()
    traced = graphc.trace(ours.step)
    with warnings.catch_warnings(action="ignore"):
        for _ in range(12):
            assert traced(2.0) == theirs.step(2.0)
            assert vars(ours) == vars(theirs)
    assert type(ours.value) is int and ours.value > 2**64


def test_a_short_last_batch_is_compiled_once_more():
    def trained(wrap):
        graphc.random.seed(0)
        model = Sequential(Linear(6, 8), BatchNorm1d(8), ReLU(), Linear(8, 3))
        manager, optimizer = GradManager().attach(model.parameters()), Adam(model.parameters(), lr=0.01)

        @wrap
        def step(x, label):
            with manager:
                loss = F.cross_entropy(F.dropout(model(x), 0.25), label)
                manager.backward(loss)
            optimizer.step().clear_grad()
            return loss, x.flatten()

        results = [
            step(graphc.tensor(normal(n, 6, dtype="f4", seed=n)), graphc.tensor(np.arange(n) % 3))
            for n in (16, 16, 5, 16, 9, 2, 33)
        ]
        assert [flat.shape for _, flat in results[-2:]] == [(12,), (198,)]
        return step, [loss.item() for loss, _ in results]

    (step, losses), (_, expected) = trained(graphc.trace), trained(lambda function: function)
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
    assert variants(step) == 2


def test_a_gradient_flows_through_a_selection():
    traced = graphc.trace(graphc.grad(lambda x: (np.sort(x[x > 0])[-2:] ** 2).sum()))
    for n in (9, 12, 30):
        x = normal(n)
        assert_same(traced(x), np.where(x >= np.sort(x)[-2], 2 * np.maximum(x, 0), 0))


def test_room_for_a_selection_grows():
    traced, x = graphc.trace(lambda x, limit: np.add.outer(x[x < limit], x[x < limit])[-1:]), np.arange(10.0**6)
    for limit in (3.0, 0.0, 3000.0, 10.0):
        assert_same(traced(x, limit), np.add.outer(x[x < limit], x[x < limit])[-1:])
    assert variants(traced) == 1


def test_a_failed_call_writes_nothing():
    def function(x, y):
        x[0] = 7
        x[x > 100] = y

    x = normal(2000)
    with pytest.raises(ShapeError, match=r"0 == 2|2 == 0"):
        graphc.trace(function)(x, normal(2))
    assert_same(x, normal(2000))


def test_plug_ins_see_open_sizes_only_if_they_ask():
    seen = []

    def look(graph):
        seen.append(bool(graph.symbols))
        return graph

    def infer(x):
        seen.append(x.is_open)
        return x

    twice = graphc.ir.Op("twice_at_fixed_sizes", infer, lambda x: x * 2)
    try:
        with_op = graphc.trace(on_tensors(twice), backend="interpreter")
        with_pass = graphc.trace(np.negative, passes=[look])
        for n in (2, 3, 4):
            assert_same(with_op(graphc.tensor(normal(n))).numpy(), normal(n) * 2)
            assert_same(with_pass(normal(n)), -normal(n))
    finally:
        del graphc.ir.OPS[twice.name]
    assert not any(seen)
    asking = graphc.trace(np.negative, passes=[graph_pass(numerics=EXACT, open_sizes=True)(look)], dynamic=True)
    asking(normal(2))
    del graphc.rewrite.registered_passes()["look"]
    assert seen[-1]


@pytest.mark.parametrize("source", ["x[2]", "x.reshape(-1, 2)", "1 / len(x)", "x + np.ones(4)", "x.max()"])
@pytest.mark.parametrize("sizes", [(4, 3, 2, 4, 0, 1, 6), (4, 0, 1, 6, 3)])
def test_an_error_that_is_caught_holds_only_for_its_sizes(source, sizes):
    attempt = eval(f"lambda x: {source}", {"np": np, "__name__": __name__})

    def function(x):
        try:
            return attempt(x)
        except (ValueError, IndexError, ZeroDivisionError):
            return -x

    traced = graphc.trace(function, backend="interpreter")
    for x in map(normal, sizes):
        assert_same(traced(x), function(x))


@pytest.mark.parametrize("source", ["np.roll(y, 2)", "np.percentile(y, [10, 75])", "np.median(y[::-1])"])
def test_a_selection_may_have_any_size(source, backend):
    function = eval(f"lambda x: (lambda y: ({source}))(x[x > 0])", {"np": np, "__name__": __name__})
    traced = graphc.trace(function, backend=backend)
    for count in range(1, 6):
        x = np.arange(6.0) + count - 5
        assert_same(traced(x), function(x))


@pytest.mark.parametrize(
    "source",
    [
        "result = y[:, 0], y[:, 1]",
        "c = y[:, 1]; result = np.sort(c), y.sum(0), y",
        "c = y[:, 1:]; s = np.sort(c, 0); c += 1; y[0] = 5; y[:, 1] *= 2; result = s, c.sum(), y",
        "c = y[:, 1:]; d = c[:, 0]; d += 1; s = np.sort(y, 0); d[::2] = 7; result = s, c, y, d * 2",
        "y[...] = 2; result = np.outer(y, y)",
        "v = x[x > 0]; r = v.ravel(); r += 1; result = v",
        "i = (y > 0) * 1; result = i[i[:, 1]]",
    ],
)
def test_views_of_a_selection_share_its_memory(source):
    exec(f"def function(x): y = x[x[:, 0] > 0]; {source}; return result", scope := {"np": np, "__name__": __name__})
    traced = graphc.trace(scope["function"], backend="interpreter")
    for rows in (9, 14, 20):
        x = normal(rows, 3, seed=rows)
        assert_same(traced(x), scope["function"](x))


def test_an_open_view_of_an_empty_array(backend):
    traced = graphc.trace(lambda x: x[(x > 0).sum() :][1:, 0], backend=backend, dynamic=False)
    assert traced(normal(0, 4)).shape == (0,)


@pytest.mark.parametrize("source", ["all[-9:]", "all[(x > 0).sum() % 3 :]", "all.reshape(-1)[3:].reshape(-1, 3)"])
def test_a_view_with_open_sizes_can_be_kept(source):
    window = eval(f"lambda all, x: {source}", {"__name__": __name__})

    def push(state, x):
        state.all = np.concatenate([state.window, x])
        state.window = window(state.all, x)
        return state.window.sum(0)

    traced = graphc.trace(push, backend="interpreter")
    ours, theirs = (types.SimpleNamespace(all=normal(2, 3), window=normal(2, 3)) for _ in range(2))
    for rows in (3, 2, 5, 1, 4, 7, 6, 8):
        x = normal(rows, 3, seed=rows)
        assert_same(traced(ours, x), push(theirs, x))
        assert_same(ours.window, theirs.window)
        assert np.shares_memory(ours.window, ours.all)
    assert variants(traced) <= 4


def test_asking_in_vain_warns():
    with pytest.warns(TraceWarning, match="fixed after all"):
        assert graphc.trace(lambda x: json.dumps(len(x)), dynamic=True)(normal(3)) == "3"


def test_a_declared_graph():
    text = "graph f(%x: float32[n,2], %y: float32[m,2]) where n <= 8 { %0 = add(%x, %y)  return %0 }"
    for dynamic in (None, False):
        compiled = pickle.loads(pickle.dumps(graphc.compile(graphc.parse(text), dynamic=dynamic)))
        for n, m in [(3, 3), (0, 0), (1, 5)]:
            x, y = normal(n, 2, dtype="f4"), normal(m, 2, dtype="f4", seed=1)
            assert_same(compiled(x, y), x + y)
        with pytest.raises(
            ShapeError, match=r"m is 4 \(axis 0 of the input 'y'\) and n is 3 \(axis 0 of the input 'x'"
        ):
            compiled(normal(3, 2, dtype="f4"), normal(4, 2, dtype="f4"))
        with pytest.raises(ShapeError, match="needs n <= 8, but n is 9"):
            compiled(*[normal(9, 2, dtype="f4")] * 2)


def test_a_call_that_is_too_large_is_refused():
    x = ops.input(type=graphc.ir.parse_type("float32[0,n]"))
    n = x.shape[1]
    compiled = graphc.compile(graphc.Graph([x], [ops.full((n, n, n), 1, "float32")]))
    assert compiled(np.zeros((0, 3), "f4")).sum() == 27
    with pytest.raises(MemoryError, match=f"n is {2**22}"):
        compiled(np.zeros((0, 2**22), "f4"))


def test_a_negative_power_of_an_empty_length_raises():
    traced = graphc.trace(lambda x: len(x) ** -0.5)
    assert [traced(normal(n)) for n in (4, 16, 1)] == [0.5, 0.25, 1]
    with pytest.raises(ZeroDivisionError):
        traced(normal(0))


def test_what_is_kept_is_a_view_at_the_sizes_at_which_numpys_is():
    kept = {}
    traced = graphc.trace(lambda x: kept.update(flat=x.T.ravel()))
    for rows in (2, 3, 4, 1):
        traced(x := normal(rows, 3))
        assert np.shares_memory(kept["flat"], x) == np.shares_memory(x.T.ravel(), x)
