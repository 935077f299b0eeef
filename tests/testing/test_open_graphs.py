"""A sample of the campaign on open sizes, and proof that it sees faults."""

import numpy as np
import pytest
from random_sizes import OpenTrial

import graphc
from graphc import ops, testing
from graphc.backends.cpu.emulator import emulate
from graphc.backends.loops.builder import Builder
from graphc.backends.loops.interpreter import ExecutionError
from graphc.errors import ShapeError
from graphc.ir import TensorType, evaluate_graph
from graphc.ir.signature import binding_axes, bound_within
from graphc.rewrite import ROUNDING
from graphc.testing.recipes import all_recipes
from graphc.testing.reduce import reduced
from graphc.testing.reference import Reference

ROWS = "graph f(%x: float32[n,m]) {\n %0 = exp(%x)\n %1 = sum(%0, axes=[1])\n %2 = neg(%1)\n return %2, %0\n}"
WAYS = {"fenced": {"fenced": True}, "threads": {"schedules": True}, "emulated": {"emulated": True, "schedules": True}}


@pytest.mark.parametrize(("seed", "way"), list(enumerate([*WAYS] * 2)))
def test_one_compilation_serves_every_size(seed, way):
    trial = OpenTrial(testing.random_graph(seed, 3, open_sizes=True), seed, levels=[2], **WAYS[way])
    assert list(trial.faults()) == []
    assert trial.counts["judged"]


def test_the_generator_opens_every_primitive():
    graphs = [testing.random_graph(seed, 16, open_sizes=True) for seed in range(120)]
    nodes = [node for graph in graphs for node in graph.walk()]
    opened = {n.op for n in nodes for x in (n, *n.operands) if isinstance(x.type, TensorType) and x.type.is_open}
    structural = {op for op in all_recipes() if not (op.expand or op.kind is graphc.ir.Kind.ELEMENTWISE)}
    assert structural - opened <= {ops.constant, ops.fused, ops.size}
    assert all(map(binding_axes, graphs))
    assert any(bound_within(graph) and graph.outputs[0].type.is_open for graph in graphs)
    assert str(testing.random_graph(7, 16, open_sizes=True)) == str(graphs[7])


def test_the_emulator_sees_a_last_vector_that_reads_too_far(monkeypatch):
    load = Builder.load
    monkeypatch.setattr(Builder, "load", lambda self, at, dtype, lanes=1, count=0, **rest: load(self, at, dtype, lanes))
    with pytest.raises(ExecutionError, match="out of its bounds"):
        emulate(graphc.parse(ROWS))(np.ones((3, 5), "float32"))


def test_the_emulator_is_a_back_end_for_open_sizes():
    graph = graphc.parse(ROWS)
    compiled = graphc.compile(graph, backend="emulator")
    assert "def measure" in compiled.executable.listing("loops")
    for sizes in {"n": 0, "m": 3}, {"n": 2, "m": 19}:
        testing.assert_equivalent(graph, compiled, testing.random_inputs(graph, sizes=sizes), numerics=ROUNDING)


def test_inputs_meet_the_conditions():
    graph = graphc.parse("graph f(%x: int8[n,m], %y: int8[n+m]) where n > 20, m < 3 {\n return %x\n}")
    x, y = testing.random_inputs(graph)
    assert len(x) > 20 and x.shape[1] < 3 and len(y) == sum(x.shape)
    with pytest.raises(ShapeError, match="no value was given for the size m"):
        testing.random_inputs(graph, sizes={"n": 30})


def test_both_judges_take_sizes_that_depend_on_values():
    graph = next(
        g for seed in range(99) if bound_within(g := testing.random_graph(seed, 6, ["float32"], open_sizes=True))
    )
    results = evaluate_graph(graph, inputs := testing.random_inputs(graph))
    for judge in Reference(graph, inputs, ROUNDING), testing.Expected(graph, inputs):
        assert judge.mismatch(results) is None
        assert judge.mismatch([result[None] for result in results])


def test_a_fault_of_open_code_shrinks_to_its_op_and_stays_open():
    def fails(graph, inputs):
        is_open = any(node.op is ops.sum and node.operands[0].type.is_open for node in graph.nodes)
        return is_open and inputs[0].shape[1] > 4

    graph = graphc.parse(ROWS)
    small, (x,) = reduced((graph, testing.random_inputs(graph, sizes={"n": 9, "m": 40})), fails)
    assert [node.op for node in small.nodes] == [ops.sum]
    assert x.shape == (0, 5) and len(small.symbols) == 1
