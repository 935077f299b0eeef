"""`for` and `while` loops that stay loops in the graph, against the untraced function."""

import copy
import types

import numpy as np
import pytest
import random_control
from tracing_checks import assert_same, normal, trace_count

import graphc
from graphc.errors import UnsupportedError

pytestmark = pytest.mark.filterwarnings("error::graphc.errors.TraceWarning")


def smooth(x):
    y = np.zeros_like(x)
    for i in range(1, len(x)):
        y[i] = 0.9 * y[i - 1] + 0.1 * x[i]
    return y, i


def pairs(x):
    best, where = -np.inf, -1
    for i, (a, b) in enumerate(zip(x, reversed(x))):
        if a < 0:
            continue
        if a * b > best:
            best, where = a * b, i
    return best, where


def first_above(x):
    for i, value in enumerate(x):
        if value > 2.9:
            return i
    return -1


def until_spent(x):
    total = 0.0
    for value in x:
        total += abs(value)
        if total > 318:
            break
    else:
        total = -total
    return total


def newton(x):
    root, steps = np.ones_like(x), 0
    while np.abs(root * root - x * x).max() > 1e-6:
        root = (root + x * x / root) / 2
        steps += 1
    return root, steps


def triangular(x):
    lower, y = x.reshape(-1, 2)[:, 0], np.zeros(len(x) // 2)
    for i in range(len(y)):
        y[i] = lower[i] - lower[:i] @ y[:i] / len(y)
    return y


def edges(x):
    y = np.zeros_like(x)
    for i in range(len(x)):
        if i > 0:
            y[i] += x[:i].max() + x[i - 1]
        if i + 1 < len(x):
            y[i] -= x[i + 1]
    return y


def insertion_sort(x):
    x = x[:60]
    for i in range(1, len(x)):
        value, j = x[i], i
        while j > 0 and x[j - 1] > value:
            x[j] = x[j - 1]
            j -= 1
        x[j] = value


def through_views(x):
    grid = x.reshape(-1, 4)
    for i, row in enumerate(grid):
        other = grid[int(abs(row[0]) * 9)]
        row[1] += other[::-1][i % 4]
        grid.T[2:][1, i] = other[1:3].sum()
        other[2:] *= 0.5


def double_buffers(x):
    old, new = x.copy(), x.copy()
    for _ in range(100):
        new[1:-1] = (old[:-2] + old[2:]) / 2
        old, new = new, old
    return old


LOOPS = [smooth, pairs, first_above, until_spent, newton, triangular, edges, insertion_sort]


@pytest.mark.parametrize("function", [*LOOPS, through_views, double_buffers])
def test_a_loop_is_traced_once_and_stays_small(function, backend):
    traced = graphc.trace(function, backend=backend)
    for seed in range(1 if backend == "interpreter" else 4):
        ours, theirs = normal(400, seed=seed), normal(400, seed=seed)
        np.testing.assert_allclose(*map(flat, (traced(ours), function(theirs))), rtol=1e-11, atol=1e-11)
        assert_same(ours, theirs)
    assert trace_count(traced) == 1
    assert len(list(traced.graph(ours).walk())) < 250


def flat(result):
    return np.hstack(result) if isinstance(result, tuple) else 0 if result is None else result


@pytest.mark.parametrize("function", [smooth, pairs, triangular, edges])
def test_one_trace_serves_arrays_of_any_length(function):
    traced = graphc.trace(function)
    for length in (400, 500, 900, 36, 1200):
        x = normal(length)
        np.testing.assert_allclose(flat(traced(x)), flat(function(x)), rtol=1e-11, atol=1e-11)
    assert trace_count(traced) == 2


def test_a_million_steps_make_the_graph_of_a_thousand():
    def logistic(x, steps):
        for _ in range(steps):
            x = 2.5 * x * (1 - x)
        return x

    traced = graphc.trace(logistic)
    assert len({len(list(traced.graph(0.3, steps).walk())) for steps in (10**3, 10**6)}) == 1
    assert traced(0.3, 10**6) == pytest.approx(0.6)


def test_a_body_writes_to_attributes():
    def feed(state, x):
        for value in x:
            state.count += 1
            state.mean += (value - state.mean) / state.count
            state.bins[int(value > 0)] += 1

    ours = types.SimpleNamespace(count=0, mean=0.0, bins=np.zeros(2, int))
    theirs, traced = copy.deepcopy(ours), graphc.trace(feed)
    for seed in range(5):
        traced(ours, normal(300, seed=seed))
        feed(theirs, normal(300, seed=seed))
    assert_same(vars(ours), vars(theirs))


def test_an_int_that_outgrows_64_bits_is_still_pythons():
    def power(x):
        total = 1
        for _ in x:
            total *= 3
        return total

    assert graphc.trace(power)(np.ones(400)) == 3**400


def test_a_loop_that_grows_a_list_is_unrolled():
    def totals(x):
        found = [x[0]]
        for value in x:
            found.append(found[-1] * 0.5 + value)
        return np.array(found)

    assert_same(graphc.trace(totals, backend="interpreter")(normal(120)), totals(normal(120)))


def test_a_step_that_fails_leaves_the_arguments_alone(backend):
    def roots(x):
        for i in range(len(x)):
            if x[i] < 0:
                raise ValueError(f"x[{i}] is negative")
            x[i] = np.sqrt(x[i])

    traced, x = graphc.trace(roots, backend=backend), np.full(400, 16.0)
    traced(x)
    x[[250, 300]] = -1
    with pytest.raises(ValueError, match=r"^x\[250\] is negative$"):
        traced(x)
    assert set(x.tolist()) == {4, -1}


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_draws_in_loops_and_branches_are_numpys(make):
    def walk(generator, x):
        for _ in range(500):
            step = generator.normal()
            if generator.random() < np.exp(-step * x):
                x += step * generator.uniform(0, 0.1)
        while generator.random() < 0.9:
            x += 1
        return x

    ours, theirs, traced = make(1), make(1), graphc.trace(walk)
    for _ in range(3):
        assert traced(ours, 0.5) == pytest.approx(walk(theirs, 0.5), rel=1e-9)
    assert ours.random() == theirs.random()
    assert trace_count(traced) == 1


def rectified(x):
    total = 0.0
    for i in range(1, len(x)):
        if x[i] > 0:
            total += x[i] ** 2 * x[i - 1]
    return total


def nested(x):
    grid, total = x.reshape(20, 20), 0.0
    for i in range(20):
        for j in range(i):
            total += np.sin(grid[i, j] * grid[j, i])
    return total


@pytest.mark.parametrize(
    "function",
    [rectified, nested, until_spent, lambda x: smooth(x)[0] @ x, lambda x: triangular(x).sum(), lambda x: edges(x) @ x],
)
def test_gradients_match_finite_differences(function):
    x, direction = normal(400) * 1.2, normal(400, seed=1)
    slope = (function(x + 1e-6 * direction) - function(x - 1e-6 * direction)) / 2e-6
    assert graphc.trace(graphc.grad(function))(x) @ direction == pytest.approx(slope, rel=1e-6)


def test_the_gradient_of_a_read_costs_only_what_is_read():
    graph = graphc.optimize(graphc.trace(graphc.grad(rectified)).graph(normal(400)), 1)
    bodies = [node.attrs.body for node in graph.nodes if node.op.name == "scan"]
    on_the_whole = {x.op.name for body in bodies for x in body.walk() if str(x.type) == "float64[400]"}
    assert on_the_whole == {"update_slice", "item"}


def test_a_traced_while_has_no_gradient():
    with pytest.raises(UnsupportedError, match="while_loop has no gradient"):
        graphc.trace(graphc.grad(lambda x: newton(x)[0].sum()))(np.ones(3))


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_do_as_python_does(seed):
    assert random_control.fault_of(seed) is None


def clock(x):
    now = 1.7e9
    for value in x:
        now += 1.0
        if value > 50:
            now = value
    return now - 1.7e9, now > 1.7e9 + 100


def halves_or_triples(x):
    return sum_of(x, lambda value: value / 2 if value % 2 == 0 else 3 * value + 1)


def sum_of(x, term):
    total = 0
    for value in x:
        total += term(value)
    return total


def least(x):
    found = np.inf
    for value in x:
        found = min(found, value)
    return found


def hashed(x):
    state = 1
    for value in x:
        state = ((state ^ int(value)) * 6364136223846793005 + 1442695040888963407) & (2**61 - 1)
    return state


def primes_below(x):
    is_prime = np.ones(len(x), bool)
    for i in range(2, int(x[0])):
        if is_prime[i]:
            is_prime[i * i :: i] = False
    return is_prime[2:].sum()


@pytest.mark.parametrize(
    ("function", "x"),
    [
        *((clock, np.eye(400, dtype=np.float32)[200] * value) for value in (0, 60)),
        *((function, np.arange(400) + 2**60 * (function is least)) for function in (halves_or_triples, least, hashed)),
        (primes_below, np.full(4000, 64)),
    ],
)
def test_pythons_numbers_keep_their_values(function, x):
    traced = graphc.trace(function)
    assert np.array(traced(x)).tolist() == np.array(function(x)).tolist()
    assert len(list(traced.graph(x).walk())) < 250


def test_a_python_int_does_not_wrap_with_a_narrow_one(monkeypatch):
    monkeypatch.setattr(random_control.loops, "_UNROLLED_STEPS", 1)

    def function(x):
        total = 0
        for value in x:
            if value == 255:
                total += value
            else:
                total += 50
        return total

    assert graphc.trace(function, backend="interpreter")(np.zeros(8, np.uint8)) == 400


def test_an_int_from_an_array_that_outgrows_64_bits_is_an_error():
    with pytest.raises(graphc.GraphcError, match="outgrown 64 bits"):
        graphc.trace(lambda x: int(x[0]) ** 2 * 200)(np.array([10**9]))


def test_the_square_of_a_large_int_that_changes():
    square = graphc.trace(lambda x, n: x + n * n % 1000)
    assert [square(0.0, n) for n in (850624225, 511821624, 3)] == [625, 376, 9]
