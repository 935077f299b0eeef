"""What the passes on loops make of plain Python loops, and that the results stay Python's."""

import math

import numpy as np
import pytest
from tracing_checks import check, normal

import graphc


def piecewise(x):
    y = np.empty_like(x)
    for i in range(len(x)):
        if x[i] > 0.5:
            y[i] = math.log(x[i])
        elif x[i] < -1:
            y[i] = 0
        else:
            y[i] = x[i] ** 2
    return y


def statistics(x):
    count, total, best = 0, 0.0, x[0]
    for value in x:
        assert value < 100, "too large"
        if 0 < value < 1:
            count += 1
            total -= value
        best = max(best, value)
    return count, total, best, value


def shifted_in_place(x):
    for i in range(len(x) - 1):
        x[i] = x[i + 1] * 2


def backwards_windows(x):
    y = np.zeros(len(x) // 2)
    for i in range(len(y) - 5, -1, -1):
        y[i] = x[2 * i : 2 * i + 9 : 2] @ x[:5]
    return y


def product(x):
    a, c = x.reshape(20, 20), np.zeros((20, 20))
    for i in range(20):
        for k in range(20):
            for j in range(20):
                c[i, j] += a[i, k] * a[k, j]
    return c


def carried_forwards(x):
    for i in range(len(x) - 1):
        x[i + 1] = x[i] / 2 + 1


def running_total(x):
    total, y = 0.0, np.empty_like(x)
    for i, value in enumerate(x):
        total += np.exp(np.sin(value))
        y[i] = total
    return y


def relaxed(x):
    for step in range(203):
        x = 0.5 * x + step
    return x


def bubble_pass(x):
    for j in range(len(x) - 1):
        if x[j] > x[j + 1]:
            x[j], x[j + 1] = x[j + 1], x[j]


def optimized(function):
    return graphc.optimize(graphc.trace(function).graph(normal(400)))


def names_in(graph):
    return [node.op.name for node in graph.walk()]


def loop_of(function):
    return next(node for node in optimized(function).nodes if node.op.name == "scan")


INDEPENDENT = [piecewise, statistics, shifted_in_place, backwards_windows, product]


@pytest.mark.parametrize("function", [*INDEPENDENT, carried_forwards, running_total, relaxed, bubble_pass])
def test_the_results_are_pythons(function):
    check(function, normal(400), backend="llvm")


@pytest.mark.parametrize("function", INDEPENDENT)
def test_independent_steps_leave_no_loop(function):
    assert not {"scan", "cond", "gather"}.intersection(names_in(optimized(function)))


def test_three_loops_are_a_matmul():
    assert "matmul" in names_in(optimized(product))


@pytest.mark.parametrize("first", [np.nan, 0.0])
def test_the_greatest_passes_over_nan_as_python_does(first):
    def greatest(x):
        best = other = x[0]
        for value in x:
            best = max(best, value)
        for value in x:
            other = max(value, other)
        return best, other

    x = normal(400)
    x[[0, 390]] = first, np.nan
    check(greatest, x, backend="llvm")


def test_a_step_gets_what_the_one_before_wrote_as_a_carry():
    assert "slice" not in names_in(loop_of(carried_forwards).attrs.body)


def test_costly_work_is_done_ahead_and_the_rows_are_stacked():
    loop = loop_of(running_total)
    assert (names_in(loop.attrs.body), loop.attrs.carries) == (["add"], 1)


def test_elementwise_steps_are_taken_several_at_a_time():
    assert loop_of(relaxed).attrs.length == 203 // 16


def test_a_cheap_branch_is_a_select():
    assert "cond" not in names_in(optimized(bubble_pass))


def test_a_long_loop_is_vectorized_in_blocks():
    def leibniz(x, terms):
        for k in range(terms):
            x += (1 - 2 * (k % 2)) / (2 * k + 1)
        return 4 * x

    traced = graphc.trace(leibniz)
    assert traced(0.0, 10**7 + 19) == pytest.approx(math.pi + 1e-7, abs=1e-10)
    loops = [node for node in graphc.optimize(traced.graph(0.0, 10**7 + 19)).nodes if node.op.name == "scan"]
    assert [loop.attrs.length for loop in loops] == [3]
