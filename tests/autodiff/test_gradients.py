"""GradManager, grad and subgraph_fn."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
import graphc.functional as F
from graphc import GraphcError, grad, ops, subgraph_fn, tensor, value_and_grad
from graphc.autodiff import GradManager


def test_callbacks_run_in_order_before_gradients_accumulate(mode):
    x = tensor([1.0, 2.0])
    manager = GradManager().attach(x, callbacks=[lambda _, g: g + 1, lambda _, g: g.astype("float64") * 2])

    @mode
    def step():
        with manager:
            manager.backward([x * x, x.sum()], [None, 2.0])

    for turn in 1, 2, 3:
        step()
        assert x.grad.tolist() == [10 * turn, 14 * turn] and x.grad.dtype == np.float32


def test_what_ends_a_gradient(mode):
    @mode
    def run(x):
        before = x * 100
        with GradManager().attach(x) as manager:
            manager.backward(x * x.detach() + x * x.numpy() + tensor(x) + before)
        return x.grad

    assert run(tensor([3.0])).item() == 6


def test_a_write_in_place_is_differentiated(mode):
    @mode
    def run(x):
        with GradManager().attach(x) as manager:
            y = same = x * 2
            y *= x
            y[0] = 5
            manager.backward(same)
        return x.grad

    assert run(tensor([1.0, 2.0])).tolist() == [0, 8]


def test_nested_managers_give_second_derivatives(mode):
    @mode
    def run(x):
        with GradManager().attach(x, grad_req="write") as outer:
            with GradManager().attach(x) as inner:
                inner.backward(x**3)
            outer.backward(x.grad)
        return x.grad

    assert run(tensor([2.0, 3.0])).tolist() == [12, 18]


def test_nothing_is_computed_for_null_tensors():
    x, weight = F.ones((1, 1, 4, 4)), F.ones((1, 1, 3, 3))

    def step():
        with GradManager().attach([x, weight], grad_req=["null", "write"]) as manager:
            manager.backward(F.conv2d(x, weight))

    used = {node.op for node in graphc.trace(step, backend="interpreter").graph().nodes}
    assert ops.conv_weight_grad in used and ops.conv_transpose not in used


def test_a_manager_does_not_hoard_the_inputs_of_past_steps():
    manager = GradManager().attach(kept := tensor(1.0))
    for _ in range(10):
        with manager.attach(x := tensor(2.0)):
            manager.backward(x * kept)
    assert (kept.grad.item(), len(manager.attached_tensors())) == (20, 2)


def test_misuse_of_a_manager_is_named_and_leaves_it_usable():
    x = tensor([1.0, 2.0])
    manager = GradManager().attach(x)
    with pytest.raises(GraphcError, match="needs a recording"):
        manager.backward(x)
    for y, dy, message in (x, np.ones(3), "shape of y"), (x.numpy(), None, "needs a Tensor"), ([x], [1, 1], "each"):
        with pytest.raises(GraphcError, match=message), manager:
            manager.backward(y, dy)
    with pytest.raises(GraphcError, match="cannot have the shape"):
        x.grad = np.ones(3)
    with manager:
        manager.backward(x * 3)
    assert x.grad.tolist() == [3, 3]


def regression(params, x, scale):
    error = np.tanh(x @ params["w"] + params["b"][0])
    return scale * np.sum(error * error), {"error": error}


def check_regression(transform):
    rng = np.random.default_rng(0)
    params, x = {"w": rng.random(3), "b": (np.float64(0.1), None)}, rng.random((4, 3))
    (value, aux), (gradients, of_scale) = transform(value_and_grad(regression, (0, -1), has_aux=True))(params, x, 2.0)
    wanted, error = regression(params, x, 2.0)[0], np.tanh(x @ params["w"] + 0.1)
    slope = 4 * error * (1 - error**2)
    assert_allclose([value, of_scale, gradients["b"][0]], [wanted, wanted / 2, slope.sum()], rtol=1e-12)
    assert_allclose(gradients["w"], slope @ x, rtol=1e-12)
    assert_allclose(aux["error"], error, rtol=1e-12)
    assert (type(gradients["w"]), type(of_scale), gradients["b"][1]) == (np.ndarray, float, None)


def test_grad_of_numpy_code_inside_a_trace(backend):
    check_regression(graphc.trace(backend=backend))


def test_grad_of_numpy_code_compiles_itself_with_llvm():
    check_regression(lambda f: f)
    assert grad(grad(np.sin))(0.5) == pytest.approx(-np.sin(0.5))
    assert grad(math.exp)(1.0) == pytest.approx(math.e)
    x = tensor([1.0])
    with GradManager().attach(x) as manager:
        manager.backward(x * grad(lambda v: v * v)(4.0))
    assert x.grad.item() == 8


def test_gradients_of_gradients(mode):
    assert mode(grad(grad(grad(lambda x: x**4))))(tensor(2.0)).item() == 48
    assert mode(grad(lambda x: x * grad(lambda y: x + y)(x)))(tensor(3.0)).item() == 1
    gradient, aux = mode(grad(lambda x, y: (y * 2, "aux"), has_aux=True))(F.ones(2), tensor(1.0))
    assert (gradient.tolist(), aux) == ([0, 0], "aux")


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: (F.batch_norm(x, training=True) ** 3).sum(),
        lambda x: (F.layer_norm(x, 3) ** 3).sum(),
        lambda x: F.cross_entropy(x, np.array([0, 2, 1, 1])),
        lambda x: F.binary_cross_entropy_with_logits(F.elu(x), 0.25),
    ],
)
def test_second_derivatives_pass_finite_differences(mode, loss):
    x, direction = np.random.default_rng(0).standard_normal((2, 4, 3))
    along = mode(grad(lambda x: (grad(loss)(x) * direction).sum()))(tensor(x))
    ahead, behind = (grad(loss)(tensor(x + h * direction)).numpy() for h in (1e-6, -1e-6))
    assert_allclose(along.numpy(), (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-7)


def test_eager_grad_may_branch_and_hold_a_manager():
    def function(x):
        with GradManager().attach(other := tensor(1.0)) as manager:
            manager.backward(other * 5)
        return x * other.grad if x > 0 else -x

    assert [grad(function)(tensor(x)).item() for x in (1.0, -1.0)] == [5, -1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grad(lambda x: x)(F.ones(2)), "without axes"),
        (lambda: grad(lambda x: x)(tensor(1)), "float dtype"),
        (lambda: grad(lambda x: x)(1), "not int"),
        (lambda: grad(lambda x: x, argnums=1)(1.0), "argnums=1"),
        (lambda: grad(lambda x: (x, x))(tensor(1.0)), "has_aux"),
        (lambda: grad(lambda x: x, has_aux=True)(tensor(1.0)), "a pair"),
        (lambda: grad(lambda x: x.item())(tensor(1.0)), "end the gradient"),
    ],
)
def test_misuse_of_grad_is_named(call, message):
    with pytest.raises(GraphcError, match=message):
        call()


PATHS = pytest.mark.parametrize("path", [{"interpret": True}, {}, {"gopt_level": 2}], ids=["ops", "node", "llvm"])


def gradients(mode, function, *values):
    @mode
    def run(*inputs):
        with GradManager().attach(inputs) as manager:
            outputs = function(*inputs)
            manager.backward(outputs)
        return outputs, [x.grad for x in inputs]

    return [[None if x is None else x.tolist() for x in part] for part in run(*map(tensor, values))]


@PATHS
def test_has_grad_stops_an_output(mode, path):
    @subgraph_fn("pair", "float32", None, 2, **path)
    def pair(inputs, f, c):
        a, b = inputs
        return (f("fma4", a, a, f("relu", a), c(2)), f("max", f(ops.neg, a), f("abs", b))), (True, False)

    assert gradients(mode, pair, [3.0, -1.0], 0.5) == [[[15, 1], [0.5, 1]], [[8, -2], None]]


@PATHS
def test_custom_gradients(mode, path):
    @subgraph_fn("straight_through", "float32", None, 3, custom_grad=True, **path)
    def straight_through(inputs, f, c):
        x, scale, shift = inputs
        rounded = f("floor", x)
        (dy,) = yield (f("fma3", rounded, scale, shift),), (True,)
        yield f("*", dy, scale), f("*", dy, rounded), None

    assert gradients(mode, straight_through, [1.5, 2.5], 3.0, 1.0) == [[[4, 7]], [[3, 3], 3, None]]


def test_a_subgraph_is_one_node_without_shape_arithmetic():
    @subgraph_fn("mean", "float32", None, 1)
    def mean(inputs, f, c):
        count = f(ops.TypeCvt("float32"), f(ops.Reduce("product", 0), f(ops.GetVarShape(), inputs[0])))
        return [f("/", f(ops.Reduce("sum"), inputs[0], c([1], "int32")), count)], [True]

    (call,) = (
        node
        for node in graphc.trace(mean, backend="interpreter").graph(F.ones((2, 3))).nodes
        if node.op is not ops.item
    )
    assert {node.op.name for node in call.attrs.body.nodes} == {"sum", "reshape", "constant", "div"}
    assert mean(np.arange(5, dtype=np.float32))[0].tolist() == [2]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda inputs, f, c: ([f("%%", *inputs)], [True]), "no op '%%'"),
        (lambda inputs, f, c: inputs, r"\(outputs, has_grad\)"),
        (lambda inputs, f, c: ([f(ops.Reduce("sum"), *inputs, c([2], "int32"))], [True]), "cannot reduce"),
        (lambda inputs, f, c: (yield), "custom_grad"),
    ],
)
def test_bad_builders_are_named(build, message):
    with pytest.raises(GraphcError, match=message):
        subgraph_fn("bad", "float32", None, 1)(build)(F.ones(3))
