"""Nested and grouped GradManagers, and `Function`."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import graphc
import graphc.functional as F
from graphc.autodiff import Function, GradManager
from graphc.errors import GraphcError

X = np.array([0.3, 0.55, 2.0])


@pytest.fixture(params=["eager", "traced"])
def run(request):
    """Calls `function(x, *managers)`, to each of which x is attached."""

    def run(function, count=2):
        def attached(x):
            return function(x, *(GradManager().attach(x) for _ in range(count)))

        found = attached if request.param == "eager" else graphc.trace(attached, backend="interpreter")
        return found(graphc.tensor(X)).numpy()

    return run


@pytest.mark.parametrize("first", ["inner", "outer"])
def test_either_of_two_nested_managers_differentiates_the_others_gradient(first, run):
    """MegEngine's inner manager takes the outer one's gradient for a constant. PyTorch has no such order."""

    def both(x, outer, inner):
        one, two = (inner, outer) if first == "inner" else (outer, inner)
        with outer, inner:
            one.backward(F.cos(x))
            two.backward(x.grad)
        return x.grad

    x = torch.tensor(X, requires_grad=True)
    (slope,) = torch.autograd.grad(x.cos().sum(), x, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), x)
    assert_allclose(run(both), (slope + curvature).detach())


def test_to_each_manager_of_a_group_the_others_gradient_is_a_constant(run):
    def both(x, a, b):
        with a | b:
            a.backward(F.cos(x))
            slope, x.grad = x.grad, None
            b.backward(slope * x)
        return x.grad

    assert_allclose(run(both), -np.sin(X))


def test_a_manager_around_a_group_sees_through_it(run):
    def both(x, a, b, c, outer):
        with outer:
            with a | b | c:
                y = F.cos(x)
                a.backward(y)
                b.backward(y)
            slope, x.grad = x.grad, None
            outer.backward(slope)
        return x.grad

    assert_allclose(run(both, 4), -2 * np.cos(X))


def test_a_group_that_cannot_record_leaves_nothing_recording():
    manager = GradManager()
    with pytest.raises(GraphcError, match="already recording"), manager | manager:
        pass
    with manager:
        pass


class Skewed(Function):
    """Its gradient is not that of its values."""

    def forward(self, a, b):
        self.b = b
        return a * b, a + b

    def backward(self, of_product, of_sum):
        return of_product * self.b * 2 + of_sum * 5, None


class Sine(Function):
    def forward(self, x):
        self.x = x
        return F.sin(x.detach())

    def backward(self, gradient):
        return gradient * Sine()(self.x + np.pi / 2)


def test_one_function_serves_many_calls(run):
    skewed = Skewed()

    def gradient(x, manager):
        with manager:
            manager.backward(sum(skewed(x, x * x)) + skewed(x, 3 * x)[0])
        return x.grad

    assert_allclose(run(gradient, 1), 2 * X**2 + 5 + 6 * X)
    assert_allclose(skewed(graphc.tensor(X), graphc.tensor(X))[0].numpy(), X * X)
    assert vars(skewed) == {}
    with pytest.raises(TypeError, match="Skewed takes Tensors, not int"):
        skewed(graphc.tensor(X), 1)


def test_a_functions_backward_can_be_differentiated(run):
    def second(x):
        return graphc.grad(lambda x: graphc.grad(lambda x: Sine()(x).sum())(x).sum())(x)

    assert_allclose(run(second, 0), -np.sin(X))
