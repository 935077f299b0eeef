import gc

import numpy as np

import graphc

collections = [0]


def count_collection(phase, info):
    collections[0] += 1


def test_a_callback_of_the_collector_is_no_part_of_the_function():
    """JAX has one. To follow it would set context variables while CPython is in the middle of setting another."""

    def collecting(row):
        gc.collect(0)
        return row * 2

    gc.callbacks.append(count_collection)
    try:
        assert graphc.trace(lambda x: graphc.vmap(collecting)(x))(np.ones((2, 1))).tolist() == [[2], [2]]
    finally:
        gc.callbacks.remove(count_collection)
    assert collections[0]
