"""`if`, `and`, `or`, `not`, `return`, `assert` and `raise` on traced values, against the untraced function."""

import copy
import math
import traceback

import numpy as np
import pytest
from tracing_checks import assert_same, normal, trace_count

import graphc
from graphc.errors import TraceError, TraceWarning

pytestmark = pytest.mark.filterwarnings("error::graphc.errors.TraceWarning")

SAMPLES = [normal(5, seed=seed) * scale for seed, scale in enumerate([1, -1, 3, 0.1, -3, 0])]


def huber(r):
    if abs(r) <= 1:
        return 0.5 * r * r
    return abs(r) - 0.5


def helpers(x):
    return huber(x[0]) + huber(x.sum())


def ladder(x):
    if x[0] > 1 and x[1] > 0:
        y = x * 2
    elif not x[2] < 0 or -1 < x[3] <= 0.5:
        y = np.sin(x)
    else:
        y = -x
    return y + 1


def operands_of_and(x):
    return (x[0] > 0 and x[1] > 0) or x[2] > 0, x[3] or x[4], not x.any()


def writes_one_side(x):
    view = x[1:4]
    if x[0] > 0:
        view *= 2
    else:
        x[-1] = view.sum()


def guards_a_failure(x):
    position = int(x[0] * 4)
    return (x[position] if 0 <= position < len(x) else x[0]), math.sqrt(x[1]) if x[1] >= 0 else 0.0


def structures(x):
    return {"low": x.min(), "pair": (x, 1.0)} if x[0] > 0 else {"low": x.max(), "pair": (-x, 2.0)}


@pytest.mark.parametrize("function", [helpers, ladder, operands_of_and, writes_one_side, guards_a_failure, structures])
def test_one_trace_serves_every_side(function, backend):
    traced = graphc.trace(function, backend=backend)
    for x in SAMPLES:
        ours, theirs = x.copy(), x.copy()
        assert_same(traced(ours), function(theirs))
        assert_same(ours, theirs)
    assert trace_count(traced) == 1


def test_sides_that_cannot_be_merged_get_a_trace_each(backend):
    def describe(x):
        if x[0] > 0:
            return "rising", x[:2]
        return None if x[1] > 0 else [x.sum()]

    traced = graphc.trace(describe, backend=backend)
    for x in SAMPLES * 2:
        assert_same(traced(x), describe(x))
    assert trace_count(traced) <= 3


def test_too_many_paths_are_an_error_on_the_line():
    def spelled(x):
        return "".join("+" if value > 0 else "-" for value in x)

    traced = graphc.trace(spelled, backend="interpreter")
    with pytest.warns(TraceWarning, match="9 times"), pytest.raises(TraceError, match=r'(?s)"\+" if value > 0'):
        for seed in range(200):
            assert traced(x := normal(8, seed=seed)) == spelled(x)


class Schedule:
    def __init__(self):
        self.calls, self.rate = 0, 1.0

    def step(self, x):
        self.calls += 1
        if self.calls % 3 == 0:
            self.rate *= 0.5
        return x * self.rate


def test_a_counter_on_self_is_live_state(backend):
    ours, theirs = Schedule(), Schedule()
    traced = graphc.trace(ours.step, backend=backend)
    for _ in range(20):
        assert_same(traced(SAMPLES[0]), theirs.step(SAMPLES[0]))
    assert_same(vars(ours), vars(theirs))
    assert trace_count(traced) <= 3


class OverdrawnError(Exception):
    pass


class Account:
    def __init__(self):
        self.balances, self.transfers = np.full(3, 5.0), 0.0

    def pay(self, amounts):
        self.transfers += 1
        self.balances -= amounts
        assert (amounts >= 0).all(), "a negative amount"
        if self.balances.min() < 0:
            raise OverdrawnError(f"short by {-self.balances.min():.1f}")
        return self.balances.sum()


@pytest.mark.parametrize("fails_first", [False, True])
def test_a_failed_call_raises_the_users_exception_and_changes_nothing(backend, fails_first):
    account = Account()
    pay = graphc.trace(account.pay, backend=backend)
    for _ in range(0 if fails_first else 3):
        pay(np.ones(3))
    before = copy.deepcopy(vars(account))
    with pytest.raises(OverdrawnError, match=f"^short by {7.5 - account.balances[1]}$") as caught:
        pay(np.array([0, 7.5, 0]))
    assert "raise OverdrawnError" in "".join(traceback.format_exception(caught.value))
    with pytest.raises(AssertionError, match=r"^a negative amount"):
        pay(np.array([9, -1.0, 0]))
    assert_same(vars(account), before)
    assert pay(np.ones(3)) == before["balances"].sum() - 3


def test_an_exception_that_the_function_catches(backend):
    def checked_root(x):
        if x < 0:
            raise ValueError("negative")
        return np.sqrt(x)

    def lenient(x):
        try:
            return checked_root(x[0])
        except ValueError:
            return x[1]

    traced = graphc.trace(lenient, backend=backend)
    for x in SAMPLES:
        assert_same(traced(x), lenient(x))


def test_the_gradient_is_that_of_the_side_taken(backend):
    def loss(x):
        return np.sqrt(x[0]) * x[1] if x[0] > 0 else huber(x[0]) + x[2] ** 2

    gradient = graphc.trace(graphc.grad(loss), backend=backend)
    assert_same(gradient(np.array([4.0, 3, 5])), np.array([0.75, 2, 0]))
    assert_same(gradient(np.array([-4.0, 3, 5])), np.array([-1.0, 0, 10]))
    assert_same(gradient(np.array([-0.5, 3, 5])), np.array([-0.5, 0, 10]))


def test_each_row_of_vmap_takes_its_own_side(backend):
    rows = np.array(SAMPLES)
    assert_same(graphc.trace(graphc.vmap(ladder), backend=backend)(rows), np.array([ladder(x) for x in rows]))
