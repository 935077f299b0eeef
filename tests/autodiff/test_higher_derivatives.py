"""Derivatives that are easily lost: each is right or an error, and never a silent zero."""

import numpy as np
import pytest

import graphc
from graphc import grad, jacfwd
from graphc.errors import GraphcError, UnsupportedError


def doubling_jvp():
    f = graphc.custom_jvp(lambda x: np.exp(x))
    f.defjvps(lambda t, y, x: 2 * y * t)
    return f


def doubling_vjp():
    f = graphc.custom_vjp(lambda x: np.exp(x))
    f.defvjp(lambda x: (f(x), f(x)), lambda y, dy: (2 * y * dy,))
    return f


@pytest.mark.parametrize("derivative", [grad, jacfwd])
@pytest.mark.parametrize("make", [doubling_jvp, doubling_vjp])
def test_a_rule_that_calls_its_function_gives_three_derivatives_and_fails_at_the_fourth(make, derivative):
    third = derivative(derivative(derivative(make())))
    assert third(0.0) == 8
    with pytest.raises(GraphcError, match="only up to order 3"):
        derivative(third)(0.0)


@pytest.mark.parametrize("derivative", [grad, jacfwd])
def test_a_closure_with_no_derivative_fails_in_both_modes(derivative):
    def outer(w):
        f = graphc.custom_vjp(lambda x: np.maximum.accumulate(x * w).sum())
        f.defvjp(lambda x: (f(x), x), lambda x, dy: (x * dy,))
        return f(np.ones(2))

    with pytest.raises(GraphcError, match="closes over a value"):
        derivative(outer)(np.ones(2))


@pytest.mark.parametrize("rule", [lambda t, y, x: t * t, lambda t, y, x: np.clip(t, -1, 1)])
def test_a_jvp_rule_that_is_not_linear_has_no_gradient(rule):
    f = graphc.custom_jvp(lambda x: x)
    f.defjvps(rule)
    assert graphc.jvp(f, (1.0,), (3.0,))[1] == rule(3.0, 1.0, 1.0)
    with pytest.raises(UnsupportedError, match="not linear in the tangents"):
        grad(f)(1.0)


def test_a_gradient_rule_that_is_a_step_has_no_forward_derivative():
    f = graphc.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, dy: (np.where(dy > 0, 1.0, -1.0),))
    with pytest.raises(UnsupportedError, match="not plainly linear"):
        jacfwd(f)(1.0)


def test_a_linear_jvp_rule_may_loop_and_branch():
    f = graphc.custom_jvp(lambda x: 2 * x)

    @f.defjvp
    def rule(primals, tangents):
        (x,), (t,) = primals, tangents
        looped, _ = graphc.scan(lambda carry, _: (carry * x, None), t, None, length=2)
        return f(x), graphc.cond(x > 0, lambda: looped / x, lambda: -t) + graphc.remat(lambda t: t * x)(t)

    assert grad(f)(3.0) == 6


@pytest.mark.parametrize("derivative", [grad, jacfwd])
def test_the_rule_of_a_linear_function_may_apply_it_to_the_seed(derivative):
    forward, backward = graphc.custom_jvp(lambda x: 2 * x), graphc.custom_vjp(lambda x: 2 * x)
    forward.defjvps(lambda t, y, x: forward(t))
    backward.defvjp(lambda x: (backward(x), None), lambda _, dy: (backward(dy),))
    assert derivative(forward)(3.0) == derivative(backward)(3.0) == 2


def test_nondiff_argnums_must_name_arguments():
    f = graphc.custom_vjp(lambda x: x, nondiff_argnums=(3,))
    with pytest.raises(GraphcError, match="nondiff_argnums"):
        grad(f)(1.0)


def test_the_hessian_of_cumprod_is_right_at_several_zeros():
    hessian = graphc.hessian(lambda x: np.cumprod(x).sum())
    steps = np.eye(4)
    for x in np.array([[0.0, 2, 0, 3], [0, 0, 0, 2], [3, 0, 0, 0], [2, 0, 3, 4]]):
        # It is linear in each element, so differences are exact.
        def f(step, x=x):
            return np.cumprod(x + step).sum()

        expected = [[f(a + b) - f(a) - f(b) + f(0) for a in steps] for b in steps]
        np.testing.assert_allclose(hessian(x), expected)


def test_the_hessian_of_a_power_is_right_at_an_exponent_of_zero():
    def power(x):
        return x[0] ** x[1]

    np.testing.assert_allclose(graphc.hessian(power)(np.array([2.0, 0])), [[0, 0.5], [0.5, np.log(2) ** 2]])
    assert not graphc.vmap(grad(power))(np.array([[0.0, 0], [1e-320, 0]]))[:, 0].any()


@pytest.mark.parametrize(
    ("function", "curvature"), [(lambda x: np.logaddexp(0.0, x), 0.25), (np.sinc, -(np.pi**2) / 3)]
)
def test_a_smooth_function_keeps_its_curvature_where_its_formula_branches(function, curvature):
    assert graphc.hessian(function)(0.0) == pytest.approx(curvature)
