"""An update costs its own size, and no one sees that the array was overwritten."""

import numpy as np
import pytest
from random_updates import random_program

import graphc
from graphc.backends.cpu.lowering import lower
from graphc.backends.memory.steps import cycles_of


@pytest.mark.parametrize("seed", range(24))
def test_random_programs_give_numpys_values(seed):
    source, program, arguments = random_program(seed)
    traced = graphc.trace(program, opt_level=seed % 3)
    for i in (2, 5, 2):
        ours, theirs = arguments(i), arguments(i)
        for found, expected in zip([*traced(*ours), *ours], [*program(*theirs), *theirs], strict=True):
            assert np.array_equal(found, expected), source


@pytest.mark.parametrize("seed", range(8))
def test_their_gradients_are_those_of_finite_differences(seed):
    source, program, arguments = random_program(seed, differentiable=True)

    def loss(a, b, r, i):
        return sum(np.sin(result).sum() for result in program(a.copy(), b.copy(), r.copy(), i))

    (*point, i), direction = arguments(2), arguments(3)[:3]
    gradients = graphc.trace(graphc.grad(loss, (0, 1, 2)))(*point, i)
    ahead, behind = (loss(*(x + step * dx for x, dx in zip(point, direction)), i) for step in (1e-7, -1e-7))
    slope = sum(np.vdot(gradient, dx) for gradient, dx in zip(gradients, direction))
    assert slope == pytest.approx((ahead - behind) / 2e-7, rel=1e-4, abs=1e-4), source


def write_row(table, i, x):
    table[i] = np.tanh(table[i - 1] + x[i])
    return table


def by_scan(x):
    return graphc.scan(lambda table, i: (write_row(table, i, x), ()), np.zeros_like(x), np.arange(len(x)))[0]


def by_branch(x):
    def step(table, i):
        return graphc.cond(x[i, 0] > 0, lambda table: write_row(table, i, x), lambda table: table, table), ()

    return graphc.scan(step, np.zeros_like(x), np.arange(len(x)))[0]


def gradient_of(fill):
    return graphc.grad(lambda x: (fill(x) ** 2).sum())


@pytest.mark.parametrize("fill", [by_scan, by_branch, gradient_of(by_scan)], ids=["scan", "cond", "gradient"])
def test_filling_a_table_is_linear_in_work_and_memory(fill):
    short, long = (lower(graphc.optimize(graphc.trace(fill).graph(np.ones((n, 8))))) for n in (400, 4000))
    assert cycles_of(long.steps) < 12 * cycles_of(short.steps)
    assert long.arena_bytes < 12 * short.arena_bytes


@pytest.mark.parametrize(
    "rows", [range(40), range(39, -1, -1), range(1, 40), [*range(20), *range(19, 40)], range(-1, 39)], ids=str
)
@pytest.mark.parametrize("axis", [0, 1])
def test_an_array_that_is_filled_by_an_unrolled_loop(rows, axis):
    def fill(x):
        table = np.full((40, 40), 7.0)
        for step, i in enumerate(rows):
            table.swapaxes(0, axis)[i] = x * step + table[i - 1] % 5
        return table

    assert np.array_equal(graphc.trace(fill)(np.arange(40.0) % 3), fill(np.arange(40.0) % 3))


def test_a_result_that_is_a_reshape_of_the_array_keeps_its_values():
    def function(x, i):
        table = x + 1
        before = table.reshape(-1).copy()
        table[i] = 0
        return before, table @ table.T

    x = np.ones((40, 8))
    for found, expected in zip(graphc.trace(function)(x, np.int64(3)), function(x, 3)):
        assert np.array_equal(found, expected)


def test_a_failing_call_writes_nothing():
    @graphc.trace
    def write_two(table, i, j):
        table[i] = 1
        table[j] += table[i]

    table = np.zeros((300, 8))
    for _ in range(3):
        with pytest.raises(IndexError):
            write_two(table, np.int64(1), np.int64(300))
        assert not table.any()
    for _ in range(3):
        write_two(table, np.int64(1), np.int64(2))
    assert table.sum(1).tolist()[:4] == [0, 8, 24, 0]


def test_a_failure_late_in_a_loop_writes_nothing():
    @graphc.trace
    def mark(table, rows):
        def step(table, i):
            table[i] += 1
            return table, ()

        table[...] = graphc.scan(step, table, rows)[0]

    table = np.zeros((300, 8))
    for count in (1, 2, 3):
        mark(table, np.array([0, 1, 2]))
        with pytest.raises(IndexError):
            mark(table, np.array([0, 1, 300]))
        assert table.sum() == 24 * count


def test_an_earlier_value_of_a_tensor_is_kept():
    @graphc.trace
    def write(table, i):
        table[i] = 1.0

    table, earlier = graphc.tensor(np.zeros((300, 8))), []
    for i in range(4):
        earlier.append(table.detach())
        write(table, np.int64(i))
    assert [each.numpy().sum() for each in (*earlier, table)] == [0, 8, 16, 24, 32]


def test_a_row_may_come_from_the_array_that_it_is_written_to():
    @graphc.trace
    def write(table, i, row):
        table[i] = row[::-1]

    ours, theirs = (np.arange(2400.0).reshape(300, 8) for _ in range(2))
    for i in range(3):
        write(ours, np.int64(i), np.ones(8))
        theirs[i] = 1
    with pytest.raises(graphc.errors.TraceError, match="overlap"):
        write(ours, np.int64(5), ours[5])
    assert np.array_equal(ours, theirs)


def test_a_branch_may_give_its_operand_another_shape():
    def regrouped(x, i):
        def written(x):
            x = x.copy()
            x[i] = 0
            return x.reshape(50, 6)

        return graphc.cond(i > 2, written, lambda x: x.reshape(50, 6), np.sin(x))

    traced, x = graphc.trace(regrouped), np.arange(300.0).reshape(30, 10)
    for i in map(np.int64, (1, 4)):
        np.testing.assert_allclose(traced(x, i), regrouped(x, i))
