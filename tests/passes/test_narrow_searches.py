"""Searches along long axes, which may look at only a part of them again, or stop early."""

import numpy as np
import pytest

import graphc
from graphc import ops

LENGTH = 16 * 1024 + 100
PLACES = 0, 1023, 1024, LENGTH - 1000, LENGTH - 101, LENGTH - 100, LENGTH - 1


@pytest.mark.parametrize(("length", "backend"), [(LENGTH, "llvm"), (LENGTH - 100, "interpreter")])
@pytest.mark.parametrize("extreme", [2, -2, np.nan, np.inf])
def test_the_first_extreme_wins(length, backend, extreme):
    x = np.random.default_rng(0).uniform(-1, 1, (len(PLACES), length)).astype(np.float32)
    for row, place in zip(x, PLACES):
        row[place::700] = extreme
    function = graphc.trace(lambda x: (x.argmax(1), x.argmin(1, keepdims=True)), backend=backend)
    assert ops.gather in {node.op for node in graphc.optimize(function.graph(x)).walk()}
    for got, expected in zip(function(x), (x.argmax(1), x.argmin(1, keepdims=True))):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_masks_are_settled_by_one_element_anywhere():
    def searches(mask, other):
        return mask.argmax(), mask.any(), (~mask).all(), (mask & other).any(), np.stack([mask, other]).any(1)

    function = graphc.trace(searches)
    for place in (*PLACES, LENGTH):
        mask, other = np.arange(LENGTH) == place, np.arange(LENGTH) == LENGTH - 1
        for got, expected in zip(function(mask, other), searches(mask, other)):
            np.testing.assert_array_equal(got, expected, strict=True)


def test_a_true_element_does_not_settle_the_minimum_of_a_mask():
    function = graphc.trace(lambda mask: (mask.min(), mask.argmin()))
    for place in (*PLACES, LENGTH):
        mask = np.arange(LENGTH) != place
        assert function(mask) == (mask.min(), mask.argmin())


def test_the_first_true_of_each_row_in_a_loop_needs_no_sort():
    masks = np.arange(LENGTH) >= np.array([*PLACES, LENGTH])[:, None]
    row = ops.input(type=graphc.ir.TensorType.of(masks[0]))
    batch = ops.input(type=graphc.ir.TensorType.of(masks))
    body = graphc.Graph([row], [ops.true_positions(row, size=1)])
    graph = graphc.Graph([batch], ops.unpack(ops.scan(batch, body=body, length=len(masks), carries=0, sequences=1)))
    assert not {ops.argsort, ops.argselect} & {node.op for node in graphc.optimize(graph).walk()}
    np.testing.assert_array_equal(graphc.compile(graph)(masks), masks.argmax(1, keepdims=True))
