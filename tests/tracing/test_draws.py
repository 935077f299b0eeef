"""Draws from NumPy's generators, against NumPy: the same bits, and the same state afterwards."""

import copy
import pickle
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.random import randn

import graphc
from graphc import Graph, ops
from graphc.backends.memory.in_place import InPlacePlanner
from graphc.errors import TraceError, UnsupportedError
from graphc.ir import TensorType
from graphc.ops.bit_generators import state_words
from graphc.tracing.trees import leaves

pytestmark = pytest.mark.filterwarnings("error::graphc.errors.TraceWarning")

BITS = [np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64]
SHAPES = np.array([0.0, 0.004, 0.3, 1.0, 2.5, 40.0])
CHANCES = np.array([0.0, 0.01, 0.3, 0.5, 0.8, 1.0])
WEIGHTS = np.array([0.05, 0.0, 0.5, 0.25, 0.15, 0.05])


def state_of(rng):
    return pickle.dumps(rng.get_state(legacy=False) if hasattr(rng, "get_state") else rng.bit_generator.state)


def assert_same(found, expected):
    for position, (a, b) in enumerate(zip(leaves(found), leaves(expected), strict=True)):
        assert type(a) is type(b), position
        np.testing.assert_array_equal(a, b, strict=True, err_msg=f"result {position}")


def check(function, rng, *arguments, calls=3, compiles=1, **options):
    """The first call follows its plan in Python, and the others natively."""
    traced, twin = graphc.trace(function, **options), copy.deepcopy(rng)
    for _ in range(calls):
        assert_same(traced(rng, *copy.deepcopy(arguments)), function(twin, *copy.deepcopy(arguments)))
        assert state_of(rng) == state_of(twin)
    assert len(traced._variants) == compiles
    return traced


def shared_distributions(rng, shapes, chances):
    positive, many = shapes[1:], (60, 1)
    return [
        rng.random(),
        rng.standard_normal(50_000),
        rng.normal(shapes, 2.0),
        rng.normal(size=()),
        rng.uniform(-1, shapes, (2, 6)),
        rng.standard_exponential(50_000),
        rng.exponential(shapes[2]),
        rng.standard_gamma(shapes, (50, 6)),
        rng.gamma(shape=2.0, scale=shapes),
        rng.beta(positive[:, None] / 2, positive, (20, 5, 5)),
        rng.binomial(np.array([[0], [20], [70], [500], [10**6]]), chances, (300, 5, 6)),
        rng.poisson(shapes, (9, 6)),
        rng.poisson(),
        rng.geometric(chances[1:], (9, 5)),
        rng.negative_binomial(3, chances[1:]),
        rng.noncentral_chisquare(positive[:, None], shapes),
        rng.noncentral_f(3, 4, shapes),
        rng.triangular(-1, 0, shapes),
        [draw(1.0, positive) for draw in (rng.lognormal, rng.laplace, rng.gumbel, rng.logistic, rng.wald, rng.f)],
        [draw(positive[1:]) for draw in (rng.chisquare, rng.pareto, rng.power, rng.rayleigh, rng.standard_t)],
        rng.weibull(shapes),
        rng.standard_cauchy(many),
        rng.dirichlet(positive, 3),
        rng.dirichlet(positive / 500, 3),
        rng.multinomial(900, WEIGHTS, (2, 3)),
        rng.multinomial(1, WEIGHTS),
    ]


def generator_distributions(rng, shapes, chances):
    out = np.zeros((2, 3), np.float32)
    return [
        shared_distributions(rng, shapes, chances),
        rng.random(3, np.float32),
        rng.random(dtype="f"),
        rng.standard_normal(dtype=np.float32, out=out) is out,
        out,
        rng.standard_exponential(3, np.float32),
        rng.standard_exponential(3, method="inv"),
        rng.standard_gamma(2.0, 3, np.float32),
        rng.vonmises(0.0, shapes),
        rng.zipf(shapes[4:]),
        rng.logseries(chances[:5]),
        rng.hypergeometric(30, 50, [0, 5, 40]),
        rng.dirichlet(np.array([0.05, 0.01, 0.0, 0.0]), 2),
    ]


def integers_and_orders(rng, x, n):
    legacy = isinstance(rng, np.random.RandomState)
    integers, rows = rng.randint if legacy else rng.integers, x.copy()
    rng.shuffle(x[0])
    rng.shuffle(rows)
    found = [
        integers(7),
        integers(-3, n, 5),
        integers([1, 2**31 + 5, 2**32 - 1, 2**32, 2**32 + 1], size=(40, 5)),
        integers(0, 2, dtype=bool),
        integers(0, 2, 37, dtype=bool),
        integers(-128, 128, 5, np.int8),
        integers([1, 300, 5], [2, 60000, 9], (3, 3), np.uint16),
        integers(-(2**31), 2**31, 3, np.int32),
        integers(0, 2**64, 2, np.uint64),
        integers(n, 2**40 * n, 3),
        integers(0, 0, 0),
        x,
        rows,
        rng.permutation(9),
        rng.permutation(x),
        rng.choice(n),
        rng.choice(x[1]),
        rng.choice([3, 5, 8], (2, 2)),
        rng.choice(6, 40, p=WEIGHTS),
        rng.choice(x[1], 5, False, WEIGHTS),
        rng.choice(40, (5, 6), replace=False),
    ]
    if not legacy:
        found += [rng.choice(10_001, 300, False), rng.choice(10**12, 3, False), rng.choice(x, 2, axis=1)]
        found += [rng.permuted(x, axis=0), rng.permuted(x), rng.permutation(x, 1), integers(3, 3, endpoint=True)]
    return found


@pytest.mark.parametrize("backend", ["llvm", "interpreter"])
class TestNumbers:
    def test_a_generators_distributions(self, backend):
        check(generator_distributions, np.random.default_rng(0), SHAPES, CHANCES, backend=backend)

    def test_a_random_states_distributions(self, backend):
        check(shared_distributions, np.random.RandomState(0), SHAPES, CHANCES, backend=backend)

    @pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
    def test_integers_and_orders(self, make, backend):
        check(integers_and_orders, make(1), np.arange(24.0).reshape(4, 6), np.int64(11), backend=backend)

    @pytest.mark.parametrize("bits", BITS)
    def test_every_bit_generator_keeps_its_half_and_its_spare(self, bits, backend):
        def both(rng):
            return rng.randn(3), np.random.default_rng(rng._bit_generator).random(dtype=np.float32), rng.rand(701)

        check(both, np.random.RandomState(bits(2)), backend=backend)


@pytest.mark.filterwarnings("ignore:covariance")
@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_multivariate_normal(make):
    def function(rng, mean, cov):
        return rng.multivariate_normal(mean, cov, (2, 3), "raise"), rng.multivariate_normal([0, 1], [[2, 1], [1, 3]])

    traced, rng, twin = graphc.trace(function, backend="interpreter"), make(0), make(0)
    mean, cov = np.arange(3.0), np.array([[2.0, 0.5, 0.1], [0.5, 1.0, 0.2], [0.1, 0.2, 3.0]])
    for found, expected in zip(traced(rng, mean, cov), function(twin, mean, cov)):
        np.testing.assert_allclose(found, expected, rtol=1e-12, strict=True)
    with pytest.raises(ValueError, match="positive-semidefinite"):
        traced(rng, mean, -cov)
    assert state_of(rng) == state_of(twin)


def test_unused_and_equal_draws_advance_the_state():
    def function(rng):
        rng.random(5)
        return rng.random() - rng.random()

    check(function, np.random.default_rng(0), opt_level=3)


def test_open_sizes_and_sizes_that_are_drawn():
    def function(rng, x):
        few = rng.random(rng.integers(0, 3000))
        return x + rng.normal(x, 2.0), rng.permutation(x), rng.choice(x, 2, False), rng.integers(len(x)), few

    traced, rng, twin = graphc.trace(function, dynamic=True), np.random.default_rng(0), np.random.default_rng(0)
    for length in (5, 2, 70, 9, 30):
        assert_same(traced(rng, np.arange(length * 1.0)), function(twin, np.arange(length * 1.0)))
    assert (state_of(rng), len(traced._variants)) == (state_of(twin), 1)


def test_the_emulator_runs_draws():
    check(
        lambda rng: (rng.normal(size=200), rng.gamma(2.0), rng.permutation(5)),
        np.random.default_rng(0),
        backend="emulator",
    )


def test_the_gradient_of_a_shifted_and_scaled_draw():
    def total(p, rng):
        return rng.normal(p[0], p[1]) + rng.uniform(p[0], p[1]) + rng.exponential(p[1]) + rng.lognormal(p[0], p[1])

    point = np.array([0.5, 2.0])
    slopes = [
        (total(point + step, np.random.default_rng(0)) - total(point - step, np.random.default_rng(0))) / 2e-6
        for step in 1e-6 * np.eye(2)
    ]
    np.testing.assert_allclose(graphc.grad(total)(point, np.random.default_rng(0)), slopes, rtol=1e-7)
    with pytest.raises(UnsupportedError, match="gamma has no gradient"):
        graphc.grad(lambda shape: np.random.gamma(shape))(2.0)


def test_a_long_state_is_advanced_in_place_through_loops_and_branches():
    def graph_of(function, *models):
        return Graph(inputs := [ops.input(type=x.type) for x in models], function(*inputs))

    def drawn(state, total):
        state, value = ops.unpack(ops.draw(state, bits="MT19937", method="random", shape=(), dtype=total.dtype))
        return state, total + value

    def step(*carry):
        state, total = drawn(*carry)
        then, otherwise = graph_of(drawn, *carry), graph_of(lambda *same: same, *carry)
        return ops.unpack(ops.cond(total % 1 < 0.5, state, total, then=then, otherwise=otherwise))

    rng = np.random.Generator(np.random.MT19937(0))
    state = state_words("MT19937").of(rng.bit_generator)
    carry = [ops.input(type=TensorType.of(x)) for x in (state, np.zeros(()))]
    loop = ops.while_loop(*carry, condition=graph_of(lambda _, x: [x < 400], *carry), body=graph_of(step, *carry))
    assert InPlacePlanner().wanted(loop) == {0: 0}
    found, total = graphc.compile(Graph(carry, ops.unpack(loop)))(state, np.zeros(())), 0.0
    while total < 400:
        total += rng.random()
        total += rng.random() if total % 1 < 0.5 else 0
    assert_same(found, (state, np.array(total)))


class TestWhereGeneratorsAre:
    def test_another_of_the_same_kind_needs_no_compile(self):
        traced = graphc.trace(lambda rng: rng.normal(size=2))
        for seed, bits in enumerate([np.random.PCG64] * 3 + [np.random.MT19937] * 3):
            assert_same(traced(np.random.Generator(bits(seed))), np.random.Generator(bits(seed)).normal(size=2))
        assert len(traced._variants) == 2

    def test_attributes_closures_and_bound_methods(self):
        def program(rng):
            holder, uniform = SimpleNamespace(rng=rng), rng.uniform
            return lambda: (holder.rng.random(), uniform(), rng.random(), isinstance(rng, np.random.Generator))

        traced, plain = graphc.trace(program(np.random.default_rng(1))), program(np.random.default_rng(1))
        assert [traced() for _ in range(3)] == [plain() for _ in range(3)]

    def test_two_names_may_be_one_generator_or_two(self):
        def function(a, b):
            return a.random(), b.random(), a.random()

        def pairs():
            a, b = map(np.random.default_rng, (0, 1))
            return [(a, b), (b, a), (a, a), (b, b), (a, b), (a, np.random.Generator(a.bit_generator))] * 2

        traced = graphc.trace(function)
        assert [traced(*pair) for pair in pairs()] == [function(*pair) for pair in pairs()]

    def test_the_global_state(self):
        def function(rng):
            return randn(), np.random.rand(2), rng.normal(), np.random.randint(5), np.random.ranf()

        def run(function):
            np.random.seed(3)
            own, shared = np.random.RandomState(0), np.random.mtrand._rand
            return [(function(rng), np.random.randn()) for rng in (own, own, shared, shared, own)]

        assert_same(run(graphc.trace(function)), run(function))

    def test_a_captured_generator_can_be_returned_rebound_and_copied(self):
        holder = SimpleNamespace(rng=None)

        def function(rng):
            holder.rng = np.random.default_rng(rng)
            return holder.rng, copy.deepcopy(rng).random() == rng.random()

        traced = graphc.trace(function, backend="interpreter")
        for rng in map(np.random.default_rng, range(3)):
            assert (*traced(rng), holder.rng) == (rng, True, rng)

    def test_another_thread_draws_from_the_real_one_meanwhile(self):
        holder, drawn = SimpleNamespace(rng=np.random.default_rng(0)), []
        thread = threading.Thread(target=lambda: drawn.append(holder.rng.random()))
        with pytest.raises(TraceError, match="another thread"):
            graphc.trace(lambda: (holder.rng.random(), thread.start(), thread.join()))()
        assert drawn == [np.random.default_rng(0).random()]


class TestSeeds:
    @pytest.mark.parametrize("backend", ["llvm", "interpreter"])
    def test_a_seed_that_changes_is_a_run_time_value(self, backend):
        def function(seed):
            np.random.seed(seed)
            made = np.random.default_rng(seed), np.random.RandomState(seed + 1), np.random.default_rng(7)
            large = np.random.Generator(np.random.PCG64DXSM(np.uint64(seed) * np.uint64(2**50 + 1)))
            return [rng.normal(size=3) for rng in (*made, large, np.random)]

        traced = graphc.trace(function, backend=backend)
        for seed in (0, 1, 2, 12345, 16000):
            assert_same((traced(seed), np.random.randn()), (function(seed), np.random.randn()))
        assert len(traced._variants) == 2

    def test_other_seeds_are_part_of_the_trace(self):
        def function(seed):
            child = np.random.SeedSequence(seed).spawn(2)[1]
            made = np.random.default_rng([seed, 2]), np.random.default_rng(child), np.random.Philox(key=seed)
            return [np.random.default_rng(rng).random() for rng in made]

        traced = graphc.trace(function, backend="interpreter")
        assert [traced(seed) for seed in range(4)] == [function(seed) for seed in range(4)]

    def test_no_seed_gives_new_numbers_at_every_call(self):
        traced = graphc.trace(
            lambda: [np.random.default_rng().random(), np.random.default_rng().random(), np.random.RandomState().rand()]
        )
        numbers = np.array([traced() for _ in range(300)])
        assert len(np.unique(numbers)) == numbers.size
        assert abs(numbers.mean(0) - 0.5).max() < 0.12
        assert len(traced._variants) == 1


class TestFailures:
    @pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
    def test_a_failed_call_leaves_the_generator(self, make):
        def function(rng, x, scale, chance, index, weights):
            first = rng.normal(size=3)
            return first, rng.normal(0, scale), rng.binomial(3, chance), rng.choice(x, p=weights), x[index]

        good = {"x": np.ones(2), "scale": 1.0, "chance": 0.5, "index": np.int64(0), "weights": np.full(2, 0.5)}
        traced = check(function, rng := make(0), *good.values())
        before = state_of(rng)
        for bad in ({"scale": -0.0}, {"chance": np.nan}, {"weights": np.ones(2)}, {"index": np.int64(2)}):
            with pytest.raises((ValueError, IndexError)) as expected:
                function(make(0), *(good | bad).values())
            with pytest.raises(expected.type, match=None if "index" in bad else str(expected.value)[:25]) as raised:
                traced(rng, *(good | bad).values())
            assert (state_of(rng), raised.value.origin.file) == (before, __file__)

    @pytest.mark.parametrize(
        "draw",
        [
            lambda rng, x: rng.exponential(-x),
            lambda rng, x: rng.beta(1, x - 1),
            lambda rng, x: rng.poisson(x * 1e19),
            lambda rng, x: rng.uniform(x, 0),
            lambda rng, x: rng.uniform(0, x * np.inf),
            lambda rng, x: rng.triangular(0, 2, x),
            lambda rng, x: rng.normal(x, size=3),
            lambda rng, x: rng.random(-1),
            lambda rng, x: rng.random(dtype=int),
            lambda rng, x: rng.integers(x.astype(int), 1),
            lambda rng, x: rng.integers(x.astype(int) * 257, dtype=np.uint8),
            lambda rng, x: rng.integers(-1, 3, dtype=np.uint8),
            lambda rng, x: rng.binomial(x, 0.5),
            lambda rng, x: rng.choice(x, 3, replace=False),
            lambda rng, x: rng.choice(x[:0]),
            lambda rng, x: rng.choice(2, 2, False, x * [1, 0]),
            lambda rng, x: rng.multinomial(3, np.append(x, 0)),
            lambda rng, x: rng.dirichlet(-x),
            lambda rng, x: rng.randn(),
            lambda rng, x: np.random.default_rng(-x[0].astype(int)).random(),
            lambda rng, x: np.random.seed(x[0].astype(int) << 32),
        ],
    )
    def test_bad_parameters_raise_numpys_errors(self, draw):
        with pytest.raises((ValueError, TypeError, OverflowError, AttributeError)) as expected:
            draw(np.random.default_rng(0), np.ones(2))
        with pytest.raises(expected.type):
            graphc.trace(draw, backend="interpreter")(np.random.default_rng(0), np.ones(2))

    @pytest.mark.parametrize(
        ("function", "name"),
        [
            (lambda rng: rng.spawn(2), r"Generator\.spawn"),
            (lambda rng: rng.bit_generator.state, r"PCG64\.state"),
            (lambda rng: rng.shuffle([1, 2]), "shuffling a list"),
            (lambda rng: np.random.zipf(2.0), r"RandomState\.zipf"),
            (lambda rng: np.random.get_state(), r"RandomState\.get_state"),
            (lambda rng: np.random.default_rng(0), "cannot be returned or kept"),
            (lambda rng: np.random.SeedSequence(), "no entropy"),
        ],
    )
    def test_what_cannot_be_traced_is_refused_by_name(self, function, name):
        with pytest.raises(TraceError, match=name):
            graphc.trace(function)(np.random.default_rng(0))
