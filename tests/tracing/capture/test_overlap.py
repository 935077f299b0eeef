"""The guards on what overlaps what, among many arrays and Tensors."""

import warnings

import numpy as np
import pytest

import graphc
import graphc.module as M
from graphc.autodiff import GradManager
from graphc.errors import TraceError
from graphc.optimizer import Adam

COUNT, WRITTEN = 40, 10


def bump_some_and_total(values):
    for value in values[:WRITTEN]:
        value += 1
    return sum(values)


@pytest.mark.filterwarnings("ignore::graphc.errors.TraceWarning")
@pytest.mark.parametrize("make", [np.array, graphc.tensor], ids=["arrays", "tensors"])
def test_any_two_of_many_arguments_may_be_one(backend, make):
    traced, rng = graphc.trace(bump_some_and_total, 0, backend), np.random.default_rng(0)
    for first, second in [(0, 0), (0, COUNT - 1), (WRITTEN - 1, WRITTEN), (3, 7), (20, 30), (0, 0)]:
        order, results = rng.permutation(COUNT), []
        order[second] = order[first]
        for function in (bump_some_and_total, traced):
            pool = [make([float(number)]) for number in range(COUNT)]
            results.append([function([pool[i] for i in order]).item(), *(value.item() for value in pool)])
        assert results[0] == results[1]


def test_an_overlap_with_a_written_array_is_found_wherever_it_lies(backend):
    traced, rng = graphc.trace(bump_some_and_total, 0, backend), np.random.default_rng(0)
    for _ in range(60):
        starts, memory = rng.permutation(COUNT) * 8, np.zeros(8 * COUNT + 1)
        assert traced([memory[start : start + 2] for start in starts]).tolist() == [WRITTEN] * 2
        moved, met = rng.choice(COUNT, 2, replace=False)
        starts[moved] = starts[met] + 1
        views = [memory[start : start + 2] for start in starts]
        if min(moved, met) < WRITTEN:
            with pytest.raises(TraceError, match="overlaps"):
                traced(views)
        else:
            np.testing.assert_array_equal(traced(views), sum(views))


def test_arrays_may_interleave(backend):
    traced, memory = graphc.trace(bump_some_and_total, 0, backend), np.zeros((3, COUNT))
    assert [traced(list(memory.T))[0] for _ in range(3)] == [WRITTEN, 2 * WRITTEN, 3 * WRITTEN]


def test_a_deep_model_has_guards_in_step_with_its_depth_and_is_not_taken_for_a_loop():
    def guards(depth):
        model = M.Sequential(*(M.Linear(1, 1) for _ in range(depth)))
        manager, optimizer = GradManager().attach(model.parameters()), Adam(model.parameters(), lr=0.1)

        @graphc.trace(symbolic=False)
        def step(x):
            with manager:
                manager.backward(model(x))
            optimizer.step().clear_grad()

        with warnings.catch_warnings(action="error"):
            step(graphc.tensor([[1.0]]))
        return sum(len(each.registers) for each in next(iter(step._variants)).plan.steps)

    assert guards(80) < 8 * guards(10)
