"""The autocast pass, its safety analysis, and level 3."""

import random

import numpy as np
import pytest

import graphc
import graphc.functional as F
import graphc.module as M
from graphc import Graph, GraphcError, amp, ops, tensor
from graphc.analysis import prologue_nodes
from graphc.autodiff import GradManager
from graphc.ir import TensorType, evaluate_graph, verify
from graphc.optimizer import SGD
from graphc.rewrite import Log
from graphc.testing import random_graph, random_inputs

EYE = np.eye(2, dtype=np.float32)


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def products(graph):
    return [node.dtype.name for node in graph.walk() if node.op.precision.name == "LOW"]


def reasons(graph, passes="O3"):
    graphc.optimize(graph, passes=passes, log=(log := Log()))
    return [f"{r.node.op.name}: {r.reason}" for run in log.runs if run.name == "autocast" for r in run.refusals]


def mlp():
    return M.Sequential(M.Linear(8, 16), M.ReLU(), M.Linear(16, 16), M.Tanh(), M.Linear(16, 4), M.Softmax(1))


STEPS = [
    lambda a, b, w: a @ b,
    lambda a, b, w: F.linear(a, w, w[0]),
    lambda a, b, w: F.conv2d(a.reshape(1, 4, 2, 2), w.reshape(4, 4, 1, 1), w[1]).reshape(4, 4),
    lambda a, b, w: F.batch_norm(a, weight=w[0], training=True),
    lambda a, b, w: F.batch_norm(a, w[0], abs(w[1])),
    lambda a, b, w: F.layer_norm(a, 4, weight=w[0], bias=w[1]),
    lambda a, b, w: F.max_pool2d(a.reshape(1, 1, 4, 4), 3, 1, 1)[0, 0],
    lambda a, b, w: F.softmax(a),
    lambda a, b, w: F.gelu(a) + F.relu(b),
    lambda a, b, w: F.tanh(a) * 0.5 - 1,
    lambda a, b, w: a * b,
    lambda a, b, w: a**2,
    lambda a, b, w: F.exp(-abs(a)),
    lambda a, b, w: F.where(a > b, a, b.T),
    lambda a, b, w: F.concat([a[:2], b[2:]]),
    lambda a, b, w: a - b.sum(0),
    lambda a, b, w: a - b.mean(0),
    lambda a, b, w: a + b.var(),
    lambda a, b, w: F.cumsum(a, 1),
    lambda a, b, w: a + F.mse_loss(a, b),
    lambda a, b, w: a[np.array([1, 0, 3, 3])],
]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_without_safety_it_gives_the_dtypes_of_autocast(dtype):
    def ops_and_dtypes(graph):
        return [
            (n.op, [x.dtype for x in n.operands if x.op is not ops.batch_norm_training])
            for n in graph.nodes
            if n.op not in (ops.cast, ops.constant)
        ]

    for seed in range(60):
        rng = random.Random(seed)
        steps = [(rng.choice(STEPS), rng.randint(0, count)) for count in range(8)]

        def program(x, w, steps=steps):
            values = [x]
            for step, other in steps:
                values.append(step(values[-1], values[other], w))
            return values[-1].astype("float32")

        traced, inputs = graphc.trace(program, backend="interpreter"), (tensor(normal(4, 4)), tensor(normal(4, 4).T))
        ours = graphc.optimize(traced.graph(*inputs), passes=f"autocast{{dtype={dtype},safe=false}}")
        with amp.autocast(low_prec_dtype=dtype):
            assert ops_and_dtypes(ours) == ops_and_dtypes(traced.graph(*inputs)), seed


@pytest.mark.parametrize("options", ["dtype=float16", "dtype=bfloat16", "safe=false"])
def test_any_graph_keeps_its_signature_and_runs(options):
    for seed in range(120):
        graph = random_graph(seed, 14, ["float32"] if seed % 2 else ["float32", "float16", "float64", "int32"])
        result = graphc.optimize(graph, passes=f"autocast{{{options}}}")
        verify(result)
        values = evaluate_graph(result, random_inputs(graph))
        assert [(v.dtype, v.shape) for v in values] == [(n.dtype, n.shape) for n in graph.outputs]


def test_a_chain_of_layers_is_cast_at_its_ends_and_its_weights_are_folded():
    graph = graphc.optimize(graphc.trace(mlp()).graph(tensor(normal(2, 8))), passes="O3,-fuse")
    assert products(graph) == ["float16"] * 3
    assert [node.dtype.name for node in graph.nodes if node.op is ops.cast] == ["float16", "float32"]


def test_a_live_weight_is_cast_once_in_the_prologue():
    x, weight = (ops.input(type=TensorType.of(normal(8, 8)), stable=stable) for stable in (False, True))
    graph = graphc.optimize(Graph([x, weight], [ops.relu(x @ weight) @ weight]), 3)
    assert [node.operands for node in prologue_nodes(graph) if node.op is ops.cast] == [(weight,)]


def test_an_edit_to_a_weight_is_seen(backend):
    layer = M.Linear(2, 2, bias=False)
    forward = graphc.trace(layer, opt_level=3, backend=backend)
    for value in (1, 1, 2, 2, 3):
        if layer.weight[0, 0].item() != value:
            layer.weight[...] = EYE * value
        np.testing.assert_array_equal(forward(tensor(EYE)).numpy(), EYE * value, strict=True)


def normalised(h):
    centred = h - h.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


HAZARDS = {
    "epsilon": (lambda h: h / (abs(h) + 1e-12), [0, 0], "add: the constant 1e-12 underflows float16"),
    "rms norm": (lambda h: h / np.sqrt((h * h).mean()), [-800, 800], "mul: a square overflows"),
    "dot with itself": (lambda h: h / np.sqrt(h @ h.T), [-800, 800], "matmul: a square overflows"),
    "layer norm": (normalised, [-800, 800], None),
    "mask": (lambda h: (m := np.where(h > 5, h, -1e9)) - m.max(), [1, 1], "where: the constant 1e+09 overflows"),
    "large factor": (lambda h: h * 1000, [-800, 800], "mul: the product may leave"),
    "quotient": (lambda h: 100 / h, [2.0**-12, 1], "div: the quotient may leave"),
    "saturated gate": (lambda h: np.log(1 - np.tanh(h)), [5, 1], "tanh: its result goes to sub"),
    "unnormalised weights": (lambda h: np.exp(h) @ EYE, [20, 1], "matmul: it reads exp"),
    "tiny weights": (lambda h: h @ (EYE * np.float32(1e-9)), [3, 1], "matmul: the constant 1e-09 underflows"),
    "phase": (np.sin, [2049.5, 1], "matmul: sin needs all the digits"),
    "index": (lambda h: h.astype(np.int32), [2049, 1], "matmul: a cast to int32 needs all the digits"),
}


@pytest.mark.parametrize("name", HAZARDS)
def test_what_float16_would_break_stays_in_float32(backend, name):
    function, values, reason = HAZARDS[name]
    x = np.float32([values])
    graph = graphc.trace(lambda x: function(x @ EYE)).graph(x)
    np.testing.assert_allclose(graphc.compile(graph, 3, backend)(x), function(x), 1e-3, strict=True)
    assert reason is None or any(reason in found for found in reasons(graph)), reasons(graph)
    unsafe = graphc.compile(graph, backend=backend, passes="autocast{safe=false}")(x)
    assert not np.allclose(unsafe, function(x), 1e-4, 0)


def test_a_float_argument_may_be_an_epsilon(backend):
    ratio = graphc.trace(lambda x, eps: (h := x @ EYE) / (abs(h) + eps), opt_level=3, backend=backend)
    assert not ratio(0 * EYE, 1e-12).any()


def test_a_precision_that_the_user_chose_stays(backend):
    x = np.full((2, 2), 1e10, "bfloat16")
    np.testing.assert_array_equal(graphc.trace(lambda x: x @ x, opt_level=3, backend=backend)(x), x @ x.astype(x.dtype))


@pytest.mark.parametrize(
    ("keep", "expected"),
    [("2", [16, 32, 16]), ("0+4", [32, 16, 32]), (["matmul"], [32, 32, 32]), ("relu", [16, 16, 16])],
)
def test_keep_exempts_ops_and_modules(keep, expected):
    graph = graphc.trace(mlp()).graph(tensor(normal(2, 8)))
    passes = [step for step in amp.pipeline(keep=keep) if step.name != "fuse"]
    assert products(graphc.optimize(graph, passes=passes)) == [f"float{bits}" for bits in expected]
    assert any("exempts it" in reason for reason in reasons(graph, passes))


def test_keep_takes_whole_names_and_all_below_them():
    model = M.Sequential(M.Sequential(M.Linear(2, 2)), *(M.Linear(2, 2) for _ in range(10)))
    graph = graphc.optimize(graphc.trace(model).graph(tensor(EYE)), passes="autocast{keep=0+1}")
    assert products(graph) == ["float32"] * 2 + ["float16"] * 9


@pytest.mark.parametrize("options", ["dtype=float32", "dtype=nothing", "safe=maybe"])
def test_bad_options_are_named(options):
    with pytest.raises(GraphcError, match=f"autocast takes {options.partition('=')[0]}="):
        graphc.optimize(random_graph(0), passes=f"autocast{{{options}}}")


def test_attention_runs_its_products_low_and_its_mask_wide(backend):
    x = ops.input(type=TensorType.of(normal(4, 8)))
    query, key, value = (x @ ops.const(normal(8, 8) / n) for n in (2, 3, 4))
    graph = Graph([x], [ops.attention(query, key, value, ops.const(np.full(4, -1e5), np.float32), scale=0.25)])
    assert products(graphc.optimize(graph, 3)) == ["float16"] * 3  # the three projections are merged
    expected = graphc.compile(graph, backend="interpreter")(normal(4, 8))
    np.testing.assert_allclose(graphc.compile(graph, 3, backend)(normal(4, 8)), expected, atol=2e-2)


def test_every_prefix_of_its_firings_is_a_sound_graph():
    graph, x = graphc.trace(mlp()).graph(tensor(normal(2, 8))), normal(2, 8)
    graphc.optimize(graph, passes="autocast", log=(log := Log()))
    for limit in range(log.count + 1):
        partial = graphc.optimize(graph, passes="autocast", log=Log(limit))
        assert (partial is graph) == (limit == 0)
        np.testing.assert_allclose(evaluate_graph(partial, [x]), evaluate_graph(graph, [x]), atol=2e-3)


def test_tiny_gradients_survive_level_3_and_a_frozen_stem_is_narrowed(backend):
    stem = M.Conv2d(2, 4, 1)
    head = M.Sequential(M.Conv2d(4, 4, 3), M.BatchNorm2d(4), M.MaxPool2d(2), M.Flatten(), M.Linear(16, 8), mlp())
    manager, x = GradManager().attach(head.parameters(), grad_req="write"), tensor(normal(4, 2, 6, 6))

    def gradients(x):
        with manager:
            manager.backward(F.mse_loss(head(stem(x)), 0) * 1e-9)
        return [parameter.grad for parameter in head.parameters()]

    traced = graphc.trace(gradients, opt_level=3, backend=backend)
    assert products(graphc.optimize(traced.graph(x), 3)).count("float16") == 1
    found, expected = (np.concatenate([g.numpy().ravel() for g in f(x)]) for f in (traced, gradients))
    assert np.linalg.norm(found * 1e9 - expected * 1e9) < 0.01 * np.linalg.norm(expected * 1e9)


@pytest.mark.parametrize(("dtype", "expected"), [("float16", "float32"), ("bfloat16", "bfloat16")])
def test_a_training_step_keeps_its_weights_in_float32(backend, dtype, expected):
    layer, x = M.Linear(1, 1, bias=False), F.ones((1, 1))
    layer.weight[...] = 1
    manager, optimizer = GradManager().attach(layer.parameters()), SGD(layer.parameters(), 2.0**-20)

    @graphc.trace(passes=amp.pipeline(dtype), backend=backend)
    def step(x):
        with manager:
            manager.backward(F.mse_loss(layer(x), 0))
        optimizer.step().clear_grad()

    assert set(products(graphc.optimize(step.graph(x), passes=amp.pipeline(dtype)))) == {expected}
    step(x)
    assert layer.weight.item() == 1 - 2.0**-19


FINITE_ALGEBRA = {
    "x * 0": lambda x: x * 0,
    "0 / x": lambda x: 0 / x,
    "x + 0": lambda x: x + 0,
    "x - x": lambda x: x - x,
    "log(exp(x))": lambda x: np.log(np.exp(x)),
    "expm1(log1p(x))": lambda x: np.expm1(np.log1p(x)),
    "sqrt(x) ** 2": lambda x: np.sqrt(x) ** 2,
}


@pytest.mark.parametrize("name", FINITE_ALGEBRA)
def test_finite_algebra_is_for_level_3_alone(backend, name):
    x, function = np.float32([0.5, 2, 7]), FINITE_ALGEBRA[name]
    graph = graphc.trace(function).graph(x)
    left = {level: {n.op for n in graphc.optimize(graph, passes=f"O{level},-fuse").nodes} for level in (2, 3)}
    assert left[3] <= {ops.constant, ops.broadcast} and not left[2] <= {ops.constant, ops.broadcast}
    np.testing.assert_allclose(graphc.compile(graph, 3, backend)(x), function(x), 1e-6)


def test_level_3_keeps_tests_for_nan_and_the_sign_under_a_root(backend):
    x = np.float32([np.nan, np.inf, -3])
    found = graphc.trace(lambda x: (np.isnan(x), np.isfinite(x), np.sqrt(x * x)), opt_level=3, backend=backend)(x)
    np.testing.assert_array_equal(found, [np.isnan(x), np.isfinite(x), abs(x)])


def test_slices_of_one_projection_are_neither_a_square_nor_a_gradient():
    def attend(x, weight):
        query, key, value = np.split(x @ weight, 3, 1)
        return query @ key.T @ value

    assert products(graphc.optimize(graphc.trace(attend).graph(normal(4, 4), normal(4, 12)), 3)) == ["float16"] * 3
