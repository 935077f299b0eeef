"""Any legal schedule gives the interpreter's values."""

import dataclasses
from collections import Counter

import numpy as np
import pytest
from random_schedules import RandomScheduler

import graphc
from graphc import ops, testing
from graphc.backends.cpu.schedules import (
    DotProducts,
    SplitDepth,
    SplitReduction,
    StreamSchedule,
    SweepSchedule,
    TileSchedule,
)
from graphc.backends.llvm import NativeExecutable
from graphc.errors import VerifyError
from graphc.ir import Graph, parse_type
from graphc.rewrite import ROUNDING
from graphc.target import host_target


def graph_of(function, *types):
    inputs = [ops.input(type=parse_type(f"float32{type}")) for type in types]
    return Graph(inputs, [function(*inputs)])


WEIGHT = np.random.default_rng(0).standard_normal((5, 3, 3, 3), np.float32)
GRAPHS = [
    graph_of(lambda a, b: ops.relu(a @ b + 1), "[2,7,12]", "[12,19]"),
    graph_of(lambda x: ops.tanh(ops.conv(x, ops.const(WEIGHT), padding=1)), "[2,3,5,7]"),
    graph_of(lambda x, w: ops.conv(x, w, groups=6, strides=2), "[1,6,9,7]", "[6,1,3,3]"),
    graph_of(lambda x, dy: ops.conv_weight_grad(x, dy, window=2), "[2,3,5,5]", "[2,4,4,4]"),
    graph_of(lambda x: ops.conv_winograd(x, ops.const(WEIGHT), padding=1, tile=2), "[1,3,6,5]"),
    graph_of(lambda x: ops.softmax(x, axis=1), "[3,37,2]"),
    graph_of(lambda x: ops.sum(ops.pad(x, padding=[(1, 0), (0, 0), (2, 3)]), axes=(0, 2)), "[11,3,30]"),
    graph_of(lambda x: ops.cumsum(ops.max_pool(x, window=4, padding=1), axis=2), "[1,3,6,7]"),
]


def test_random_schedules_give_the_interpreters_values():
    used = Counter()
    for seed in range(160):
        graph = GRAPHS[seed // 2 % len(GRAPHS)] if seed % 2 else testing.random_graph(seed, size=6)
        inputs, scheduler = testing.random_inputs(graph, seed), RandomScheduler(seed, host_target())
        executable = NativeExecutable(
            graphc.optimize(graph, passes="layout,fuse" if seed % 3 else ""), scheduler=scheduler
        )
        assert not testing.Expected(graph, inputs, ROUNDING).mismatch(executable(*inputs)), seed
        used += scheduler.used
    assert used.total() >= 500 and len(used) == len(
        [SweepSchedule, SplitReduction, StreamSchedule, TileSchedule, DotProducts, SplitDepth]
    )


def test_a_supplied_schedule_is_obeyed_and_printed():
    def smaller(kernel, proposal):
        return dataclasses.replace(proposal, rows=3, vectors=1, lanes=4)

    listing = NativeExecutable(graph_of(ops.matmul, "[9,8]", "[8,4]"), scheduler=smaller).listing("loops")
    assert "# schedule: tile 3 rows x 1 vectors of 4;" in listing
    assert listing.count("float32x4 = fma") == 3


@pytest.mark.parametrize(
    ("graph", "change", "reason"),
    [
        (0, lambda schedule: dataclasses.replace(schedule, rows=99), "rows fit"),
        (0, lambda schedule: dataclasses.replace(schedule, lanes=3), "power of two"),
        (0, lambda schedule: dataclasses.replace(schedule, lanes=65536), "power of two"),
        (0, lambda schedule: dataclasses.replace(schedule, unroll=10**10), "written out"),
        (0, lambda schedule: dataclasses.replace(schedule, rows=2.5), "rows is of the type int"),
        (0, lambda schedule: dataclasses.replace(schedule, tail="peel"), "tail is of the type Tail"),
        (5, lambda schedule: dataclasses.replace(schedule, parallel=False), "parallel is of the type"),
        (0, lambda schedule: SplitDepth((5,)), "parts divide"),
        (0, lambda schedule: SplitReduction(2), "not one for a Product"),
        (5, lambda schedule: dataclasses.replace(schedule, rows=()), "only within their group"),
        (5, lambda schedule: dataclasses.replace(schedule, parallel=9), "tasks are cut"),
    ],
)
def test_an_illegal_schedule_is_refused_with_its_reason(graph, change, reason):
    with pytest.raises(VerifyError, match=reason):
        NativeExecutable(GRAPHS[graph], scheduler=lambda kernel, proposal: change(proposal))
