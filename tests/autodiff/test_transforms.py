"""The function transforms, against JAX."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

import graphc
import graphc.functional as F
from graphc import Tensor, ops
from graphc.autodiff import GradManager
from graphc.backends.cpu.lowering import lower
from graphc.errors import DTypeError, GraphcError, ShapeError, UnsupportedError
from graphc.ir import evaluate_graph
from graphc.tracing.trees import leaves

NAMES = "vmap", "grad", "jvp", "vjp", "jacfwd", "jacrev", "hessian", "custom_vjp", "custom_jvp", "remat"
OURS = SimpleNamespace(
    np=np, **{name: getattr(graphc, name) for name in (*NAMES, "scan", "cond", "while_loop")}, jit=graphc.trace
)


@pytest.fixture(scope="module")
def theirs():
    import jax  # it takes seconds, and most workers never need it

    control = {name: getattr(jax.lax, name) for name in ("scan", "cond", "while_loop")}
    with jax.enable_x64():
        yield SimpleNamespace(np=jax.numpy, **{name: getattr(jax, name) for name in NAMES}, **control, jit=jax.jit)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def assert_close(found, expected):
    assert len(leaves(found)) == len(leaves(expected))
    for ours, theirs in zip(leaves(found), leaves(expected)):
        ours = ours.numpy() if isinstance(ours, Tensor) else ours
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)


def dense(m):
    w = np.cos(np.arange(9.0)).reshape(3, 3)
    return lambda x: m.np.tanh(w @ x) * m.np.sum(m.np.exp(x[::-1]) / (1 + x[0] ** 2))


def scanned(m):
    return lambda x: m.scan(lambda c, t: (m.np.sin(c * t + x), c.sum()), x, x)[1]


def branching(m):
    return lambda x: m.cond(x[0] > 0, lambda v: m.np.cos(v) * v[1], lambda v: v**3, x)


def with_own_gradient(m):
    f = m.custom_vjp(lambda x: m.np.sin(x))
    f.defvjp(lambda x: (f(x), x), lambda x, dy: (2 * m.np.cos(x) * dy,))
    return lambda x: f(x * x[0])


def with_own_tangent(m):
    f = m.custom_jvp(lambda x, y: m.np.sin(x) * y)
    f.defjvp(lambda p, t: (f(*p), 2 * m.np.cos(p[0]) * p[1] * t[0] + m.np.sin(p[0]) * t[1]))
    return lambda x: f(x, x[::-1])


def rematerialized(m):
    return lambda x: m.remat(dense(m))(m.remat(scanned(m))(x))


# Each takes a function of three numbers that gives three, to another such.
STEPS = {
    "vmap": lambda m, f: lambda x: m.vmap(f)(m.np.stack([x, -x * 0.5])).sum(0),
    "grad": lambda m, f: m.grad(lambda x: (f(x) ** 2).sum()),
    "vjp": lambda m, f: lambda x: m.vjp(f, x)[1](m.np.cos(x))[0],
    "jacrev": lambda m, f: lambda x: m.jacrev(f)(x) @ x,
    "jvp": lambda m, f: lambda x: m.jvp(f, (x,), (m.np.cos(x),))[1],
    "jacfwd": lambda m, f: lambda x: m.jacfwd(f)(x) @ x,
}


@pytest.mark.parametrize("function", [dense, scanned, branching, with_own_gradient, with_own_tangent, rematerialized])
def test_every_pair_of_transforms_agrees_with_jax(function, theirs):
    names = ["vmap", "grad"] if function is with_own_gradient else ["vmap", "grad", "jvp"]  # JAX refuses the third

    def nestings(m):
        return lambda x: [STEPS[outer](m, STEPS[inner](m, function(m)))(x) for outer, inner in product(names, names)]

    x = normal(3)
    assert_close(graphc.trace(nestings(OURS), backend="interpreter")(x), theirs.jit(nestings(theirs))(x))


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (dense, ["jacfwd", "vmap", "jacrev"]),
        (scanned, ["vmap", "jacrev", "jacfwd"]),
        (branching, ["vjp", "vmap", "jvp"]),
        (with_own_tangent, ["jacrev", "jacfwd", "vmap"]),
    ],
)
def test_three_deep_in_native_code(function, names, theirs):
    def nested(m):
        f = function(m)
        for name in names:
            f = STEPS[name](m, f)
        return f

    assert_close(graphc.trace(nested(OURS))(x := normal(3)), theirs.jit(nested(theirs))(x))


def halvings(m):
    return lambda x: m.while_loop(lambda s: s[0] > 0.1, lambda s: (s[0] / 2, m.np.sin(s[1]) + x), (x * x, x))[1]


PARAMETERS = {"b": normal(2), "w": [normal(3, 2), 0.5]}


def layer(m):
    return lambda p, x: {"mean": x.mean(), "y": m.np.tanh(x @ p["w"][0] + p["b"]) * p["w"][1]}


CALLS = {
    "shared parameters": lambda m: m.vmap(layer(m), in_axes=(None, 1), out_axes={"mean": 0, "y": -1})(
        PARAMETERS, normal(3, 4)
    ),
    "a tree of axes": lambda m: m.vmap(layer(m), ({"b": 0, "w": None}, None))(
        {**PARAMETERS, "b": normal(4, 2)}, normal(3)
    ),
    "keywords": lambda m: m.vmap(lambda x, y: x * y)(normal(4), y=normal(4, 2)),
    "a size alone": lambda m: m.vmap(lambda: m.np.ones(2), axis_size=3)(),
    "an unmapped result": lambda m: m.vmap(lambda x, y: (x + y, y * 2), (0, None), (0, None))(normal(4), normal(2)),
    "an index for each row": lambda m: m.vmap(lambda x, i: x[i])(normal(3, 4), np.array([3, -1, 0])),
    "loops of different lengths": lambda m: m.vmap(halvings(m))(np.array([0.1, 1.0, 9.0])),
    "forward through a loop": lambda m: m.vmap(m.jacfwd(halvings(m)))(np.array([0.1, 1.0, 9.0])),
    "forward on a tree": lambda m: m.jacfwd(layer(m), argnums=(0, 1))(PARAMETERS, normal(3)),
    "reverse on a tree": lambda m: m.jacrev(layer(m), argnums=(1, 0))(PARAMETERS, normal(3)),
    "a Hessian of a tree": lambda m: m.hessian(lambda p: layer(m)(p, np.arange(3.0))["y"].sum())(PARAMETERS),
    "aux": lambda m: m.jacfwd(lambda x: (x**2, x + 1), has_aux=True)(normal(2)),
    "jvp of floats": lambda m: m.jvp(lambda a, b: (a * m.np.sin(b), a), (2.0, 3.0), (1.0, 0.5), has_aux=True),
    "vjp of a tree": lambda m: m.vjp(layer(m), PARAMETERS, normal(3))[1]({"mean": 2.0, "y": normal(2)}),
    "a gradient for each sample": lambda m: m.vmap(m.grad(lambda p, x: layer(m)(p, x)["y"].sum()), (None, 0))(
        PARAMETERS, normal(4, 3)
    ),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_call_on_numpy_values_agrees_with_jax(call, theirs):
    assert_close(CALLS[call](OURS), CALLS[call](theirs))


def test_a_rule_may_have_arguments_that_are_not_differentiated(theirs):
    def clipped(m):
        f = m.custom_vjp(lambda limit, x: x, nondiff_argnums=(0,))
        f.defvjp(lambda limit, x: (x, None), lambda limit, _, dy: (m.np.clip(dy, -limit, limit),))
        return m.grad(lambda x: (f(0.5, x) ** 2).sum())(normal(5))

    def partial(m):
        f = m.custom_jvp(lambda x, y: x * y)
        f.defjvps(lambda t, result, x, y: 3 * t * result, None)
        return m.grad(f, (0, 1))(2.0, 5.0)

    assert_close([clipped(OURS), partial(OURS)], [clipped(theirs), partial(theirs)])


@pytest.mark.parametrize("name", STEPS)
def test_eager_tensors_give_what_arrays_do(name):
    on_tensors = SimpleNamespace(**{**vars(OURS), "np": F})
    found = STEPS[name](on_tensors, lambda x: F.tanh(x * x[0]))(Tensor(x := normal(3), dtype="float64"))
    assert isinstance(found, Tensor)
    assert_close(found, STEPS[name](OURS, lambda x: np.tanh(x * x[0]))(x))


def test_a_grad_manager_sees_through_eager_transforms():
    w, rows = Tensor(normal(3), dtype="float64"), normal(4, 3)
    with (manager := GradManager().attach([w])):
        mapped = graphc.vmap(lambda row: (row * w).sum() ** 2)(Tensor(rows, dtype="float64"))
        manager.backward(mapped.sum() + graphc.jvp(F.sin, (w,), (w,))[1].sum())
    x = w.numpy()
    assert_close(w.grad, 2 * (rows @ x) @ rows + np.cos(x) - x * np.sin(x))


def test_a_branch_that_a_row_does_not_take_cannot_fail_or_spoil_it():
    def guarded(x, i):
        return graphc.cond(i < 3, lambda: np.sqrt(x[i]), lambda: x[0])

    x, i = np.array([[4.0, 9, 16], [-1, -1, -1]]), np.array([1, 7])
    assert_close(graphc.grad(lambda x: graphc.vmap(guarded)(x, i).sum())(x), np.array([[0, 1 / 6, 0], [1, 0, 0]]))


def test_a_batched_product_is_one_op():
    w = normal(3, 3)
    graph = graphc.trace(graphc.vmap(lambda x: np.tanh(x @ w))).graph(normal(50, 3))
    assert [node.op for node in graph.walk() if node.op in (ops.matmul, ops.scan)] == [ops.matmul]


def test_one_compilation_serves_every_batch():
    f = graphc.trace(graphc.vmap(graphc.grad(lambda x: np.tanh(x).prod())))
    for rows in (2, 3, 5, 8):
        y = np.tanh(x := normal(rows, 3))
        assert_close(f(x), y.prod(1, keepdims=True) / y * (1 - y * y))


def test_remat_cuts_the_arena_to_a_third():
    weights, x = [normal(16, 64) / 4, normal(64, 16) / 8], normal(256, 16)

    def block(w, x):
        return x + np.tanh(x @ w[0]) @ w[1] / 8

    def gradient(block):
        def loss(blocks, x):
            for w in blocks:
                x = block(w, x)
            return (x * x).mean()

        graph = graphc.trace(graphc.grad(loss)).graph([[w + 0 for w in weights] for _ in range(50)], x)
        return graphc.optimize(graph)

    whole, lean = gradient(block), gradient(graphc.remat(block))
    assert lower(lean).arena_bytes <= lower(whole).arena_bytes / 3
    assert_close(graphc.compile(lean, 0)(*weights * 50, x), evaluate_graph(whole, [*weights * 50, x]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: graphc.vmap(np.add)(normal(3), normal(4)), ShapeError, "they have 3, 4"),
        (lambda: graphc.vmap(np.add, (0, 2))(normal(3), normal(3)), ShapeError, "cannot map axis 2"),
        (lambda: graphc.vmap(np.add, (0,))(normal(3), normal(3)), GraphcError, "in_axes has"),
        (lambda: graphc.vmap(np.sin, out_axes=None)(normal(3)), ShapeError, "differs from row to row"),
        (
            lambda: graphc.vmap(lambda x: np.sort(x[x > 0])[:2].sum())(normal(3, 3)),
            UnsupportedError,
            "size cannot depend",
        ),
        (lambda: graphc.jvp(np.sin, (normal(3),), (normal(2),)), ShapeError, "cannot have the shape"),
        (lambda: graphc.jacfwd(lambda x: np.maximum.accumulate(x))(normal(3)), UnsupportedError, "no gradient"),
        (lambda: graphc.jacrev(lambda x: x > 0)(normal(3)), DTypeError, "float results"),
        (lambda: graphc.grad(graphc.custom_vjp(np.sum))(normal(3)), GraphcError, "call its defvjp"),
    ],
)
def test_an_error_names_its_cause_and_the_users_line(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert f"test_transforms.py:{call.__code__.co_firstlineno}" in str(caught.value).replace('", line ', ":")
