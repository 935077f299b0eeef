"""Kernels that once failed or reached past their buffers, each kept small. The emulator reports any stray access."""

from dataclasses import replace

import numpy as np
import pytest

import graphc
from graphc import Graph, ops, testing
from graphc.backends.cpu.emulator import emulate
from graphc.ir import FLOAT32, INT64, TensorType
from graphc.ir.sizes import symbol

n, m = symbol("n"), symbol("m")


def test_kernels_that_differ_only_in_the_type_of_a_number_stay_apart():
    def step(dtype):
        return ops.unpack(ops.scan(body=Graph([], [ops.const(1, dtype)]), length=3, carries=0, sequences=0))[0]

    graph = Graph([], map(step, ["float32", "float16", "float64", "int8", "int32"]))
    for executable in emulate(graph), graphc.compile(graph, 0):
        assert [result.tolist() for result in executable()] == [[1, 1, 1]] * 5


def without_breaks(nest, schedule):
    """So that one vector lies across the start of the update."""

    def whole(axes):
        return tuple(replace(axis, breaks=(), lanes=8) for axis in axes)

    bodies = tuple((whole(kept), reduced) for kept, reduced in schedule.bodies)
    return replace(schedule, rows=whole(schedule.rows), bodies=bodies)


@pytest.mark.parametrize(
    "inner",
    [
        lambda x, places: ops.gather(ops.const(np.arange(37), FLOAT32), places, axis=0),
        lambda x, places: ops.gather(x, places, axis=0),
        lambda x, places: ops.reshape_to(ops.broadcast_to(x, (m, n)), [m * n]),
    ],
    ids=["no indices", "nothing to index", "a remainder"],
)
def test_an_empty_update_reads_nothing(inner):
    x, places = ops.input(type=TensorType(FLOAT32, (n,))), ops.input(type=TensorType(INT64, (m,)))
    part, whole = inner(x, places), ops.input(type=TensorType(FLOAT32, (symbol("k"),)))
    graph = Graph([x, places, whole], [ops.update_slice(ops.exp(whole), part, starts=[whole.size // 2], steps=[1]) * 2])
    emulator = emulate(graphc.optimize(graph), scheduler=without_breaks)
    for sizes in {"n": 0, "m": 0, "k": 3}, {"n": 2, "m": 0, "k": 5}, {"n": 3, "m": 2, "k": 13}:
        inputs = testing.random_inputs(graph, sizes=sizes)
        inputs[1][:] = 1
        testing.assert_equivalent(graph, emulator, inputs)


def test_open_tasks_may_have_no_work():
    def in_tasks(nest, schedule):
        return replace(schedule, parallel=schedule.rows[0].number, cycles=np.inf)

    graph = Graph([x := ops.input(type=TensorType(FLOAT32, (0, n, n)))], [ops.sum(x, axes=(0, 2))])
    assert emulate(graph, scheduler=in_tasks)(np.zeros((0, 3, 3), "float32"))[0].tolist() == [0, 0, 0]
