"""The gradient of a recurrence does no product twice, and packs no weight at every step."""

import numpy as np
import pytest

import graphc
from graphc import ops
from graphc.backends.cpu.lowering import lower
from graphc.backends.memory.steps import Repeat, launches
from graphc.passes.stack_products import stack_products

RANDOM = np.random.default_rng(0)
W, XS = RANDOM.standard_normal((24, 24)) / 5, RANDOM.standard_normal((6, 8, 24))


def loss(w, xs):
    return graphc.scan(lambda h, x: (np.tanh(h @ w.T + x), None), xs[0], xs)[0].sum()


def by_hand(w, xs):
    states = [xs[0]]
    for x in xs:
        states.append(np.tanh(states[-1] @ w.T + x))
    total, dh = 0, 1
    for after, before in zip(states[:0:-1], states[-2::-1]):
        dz = dh * (1 - after**2)
        total, dh = total + dz.T @ before, dz @ w
    return total


@pytest.mark.parametrize("dynamic", [False, {"xs": {0: "steps", 1: "batch"}}])
def test_the_gradient_is_the_one_derived_by_hand(dynamic):
    gradient = graphc.trace(graphc.grad(loss), dynamic=dynamic)
    for xs in (XS, XS[:1, :1], XS[:3, :5]) if dynamic else (XS,):
        np.testing.assert_allclose(gradient(W, xs), by_hand(W, xs), rtol=1e-10, atol=1e-12)


def test_each_step_has_one_product_each_way_and_no_packing():
    graph = graphc.optimize(graphc.trace(graphc.grad(loss)).graph(W, XS))
    bodies = [node.attrs.body for node in graph.nodes if node.op is ops.scan]
    assert [sum(node.op is ops.matmul for node in body.walk()) for body in bodies] == [1, 1]
    for loop in (step for step in lower(graph).steps if isinstance(step, Repeat)):
        written_for = [launch.node for launch in launches([loop]) if launch.node.op is not ops.scan]
        assert len(written_for) == len(set(written_for))


def test_a_sum_that_keeps_nothing_of_its_steps_stays_in_constant_memory():
    def gram(h):
        return graphc.scan(lambda c, _: ((np.sin(c[0]), c[1] + c[0].T @ c[0]), None), (h, W), None, length=10**6)[0]

    graph = graphc.optimize(graphc.trace(gram).graph(XS[0]), passes=["O1", stack_products])
    assert max(node.size for node in graph.nodes if node.op is ops.item) == W.size


def test_a_matrix_that_an_outer_loop_changes_is_packed_again():
    def nested(w, h):
        def outer(carry, _):
            h = graphc.scan(lambda h, _: (np.tanh(h @ carry[0].T), None), carry[1], None, length=3)[0]
            return (carry[0] * 0.9 + h[0], h), None

        return graphc.scan(outer, (w, h), None, length=3)[0][1]

    np.testing.assert_allclose(graphc.trace(nested)(W, XS[0]), nested(W, XS[0]), rtol=1e-9, atol=1e-12)
