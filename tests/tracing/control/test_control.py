from collections import namedtuple

import numpy as np
import pytest
from tracing_checks import assert_same, check, normal

import graphc
from graphc import cond, scan, while_loop
from graphc.errors import ShapeError, TraceError, UnsupportedError

State = namedtuple("State", "position count")


def test_untraced_they_are_plain_python():
    assert_same(scan(lambda c, x: (c + x, c), 0.0, np.arange(4.0)), (np.float64(6), np.array([0.0, 0, 1, 3])))
    assert_same(scan(lambda c, x: (c + x, c), 0.0, np.arange(3.0), reverse=True)[1], np.array([3.0, 2, 0]))
    assert while_loop(lambda n: n < 100, lambda n: n * 2, 1) == 128
    assert cond(False, lambda x: 1 / 0, lambda x: x + 1, 2) == 3


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [0, 1, 5])
def test_scan_with_nested_values_and_a_closure(backend, length, reverse):
    def run(matrix, xs, gain):
        def step(carry, x):
            state = carry["state"]
            position = np.tanh(matrix @ state.position + x[0] * gain) * np.exp(gain)
            return {"state": State(position, state.count + 1), "nothing": None}, (position.sum(), [x[1] > 0])

        return scan(step, {"state": State(np.zeros(3), 0), "nothing": None}, (xs, xs[:, 0]), reverse=reverse)

    check(run, normal(3, 3), normal(length, 3), 0.5, backend=backend)


def test_a_python_scalar_in_the_carry_takes_the_type_that_it_meets(backend):
    check(lambda xs: scan(lambda c, x: (c + x, c), 0, xs), normal(4, dtype=np.float32), backend=backend)
    check(lambda dt: scan(lambda t, _: (t + dt, t), 0, length=3), 0.25, backend=backend)


def test_a_body_may_write_to_its_carry_and_swap_it(backend):
    def run(a, b):
        def step(carry, i):
            a, b = carry
            a[i] += b[i - 1]
            return (b, a), a

        return scan(step, (a, b), np.arange(4)), a

    check(run, normal(4), normal(4, seed=1), backend=backend)


def test_a_carry_is_matched_by_key(backend):
    def run(x):
        return scan(lambda c, _: ({"b": c["a"], "a": c["b"] * 2}, None), {"a": x, "b": x + 1}, length=3)[0]["a"]

    check(run, normal(2), backend=backend)


@pytest.mark.parametrize("a", [0.3, 1.0, 50.0])
def test_while_loop(backend, a):
    def root(a):
        return while_loop(lambda s: abs(s[0] ** 2 - a) > 1e-12, lambda s: ((s[0] + a / s[0]) / 2, s[1] + 1), (a, 0))

    check(root, a, backend=backend)


@pytest.mark.parametrize("i", [1, 7])
def test_only_the_chosen_branch_can_fail(backend, i):
    check(lambda x, i: cond(i < len(x), lambda: x[i], lambda: x[0] * 0), normal(3), np.int64(i), backend=backend)


def test_nesting(backend):
    def collatz_steps(starts):
        def step(state):
            return cond(state[0] % 2, lambda n: 3 * n + 1, lambda n: n // 2, state[0]), state[1] + 1

        return scan(lambda _, n: (None, while_loop(lambda s: s[0] != 1, step, (n, 0))[1]), None, starts)[1]

    assert graphc.trace(collatz_steps, backend=backend)(np.array([1, 6, 27])).tolist() == [0, 8, 111]


def test_tensors(backend):
    weight = graphc.tensor(normal(3, 3, dtype=np.float32))

    def run(h, xs):
        def step(h, x):
            h += x
            return cond(h.sum() > 0, lambda: h @ weight, lambda: -h), h.max()

        return scan(step, h, xs)

    check(run, graphc.tensor([1.0, 2.0, 3.0]), graphc.tensor(normal(4, 3, dtype=np.float32)), backend=backend)


def test_gradients_through_scan_and_cond(backend):
    def loss(rates, xs):
        def step(y, x):
            y = cond(x > 0, lambda y: np.sin(y * rates[0]) + x, lambda y: y * rates[1], y)
            return y, y * y

        return scan(step, 1.0, xs)[1].sum()

    rates, xs = np.array([0.7, -0.4]), normal(8)
    expected = [(loss(rates + h, xs) - loss(rates - h, xs)) / 2e-6 for h in np.eye(2) * 1e-6]
    np.testing.assert_allclose(graphc.trace(graphc.grad(loss), backend=backend)(rates, xs), expected, rtol=1e-6)
    with pytest.raises(UnsupportedError, match="or scan"):
        graphc.grad(lambda x: while_loop(lambda y: y < 9, lambda y: y * 2, x))(1.0)


def test_the_body_is_recorded_once_and_constant_work_leaves_it():
    graph = graphc.trace(lambda x, k: scan(lambda c, _: (c * np.exp(k), None), x, length=10**6)[0]).graph(
        normal(2), 0.5
    )
    (loop,) = (node for node in graph.nodes if node.op is graphc.ops.scan)
    assert [node.op.name for node in loop.attrs.body.nodes] == ["mul"]


def writes_an_array(x):
    total = np.zeros(3)
    scan(lambda c, v: (c, np.add(total, v, out=total)), 0, x)
    return total


def rebinds_a_name(x):
    total = 0.0

    def step(carry, v):
        nonlocal total
        total += v
        return carry, None

    scan(step, 0, x)
    return total


def appends(x):
    seen = []
    cond(x[0] > 0, lambda: seen.append(1), lambda: None)
    return len(seen)


def writes_a_tensor(x):
    total = graphc.tensor(0.0)
    scan(lambda c, v: (c, total.__iadd__(1)), 0, x)
    return total


@pytest.mark.parametrize("function", [writes_an_array, rebinds_a_name, appends, writes_a_tensor])
def test_a_write_to_outer_state_is_refused(function):
    with pytest.raises(TraceError, match=r"(?s)the body of a .*test_control.py:\d+"):
        graphc.trace(function, backend="interpreter")(normal(3))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: scan(lambda c, v: (c + x, None), 0.0, x), TraceError, r"carry of one type, not float64\[\]"),
        (lambda x: scan(lambda c, v: ((c, c), None), 0.0, x), TraceError, "one structure"),
        (lambda x: scan(lambda c, v: c, 0.0, x), TraceError, "must return a pair"),
        (lambda x: scan(lambda c, v: (c, v), 0.0, x, length=2), ShapeError, "one length"),
        (lambda x: cond(x > 0, lambda: 1, lambda: 2), TraceError, "one number"),
        (lambda x: cond(x[0] > 0, lambda: x, lambda: x[1:]), TraceError, "results of one type"),
    ],
)
def test_misuse(function, error, message):
    with pytest.raises(error, match=message):
        graphc.trace(function, backend="interpreter")(normal(3))
