import pytest
from hypothesis import HealthCheck, given, settings

import graphc
from graphc import testing
from graphc.rewrite import EXACT, PRECISION, ROUNDING

levels = pytest.mark.parametrize("level", [0, 1, 2, 3])


def check(graph, level, backend):
    compiled = graphc.compile(graph, level, backend)
    for edges in (False, True):
        inputs = testing.random_inputs(graph, edges=edges, awkward=True)
        before = [array.copy() for array in inputs]
        testing.assert_equivalent(graph, compiled, inputs, numerics=[EXACT, EXACT, ROUNDING, PRECISION][level])
        assert all(map(graphc.ir.same_bits, inputs, before))


@levels
@given(graph=testing.graphs(max_size=14))
@settings(max_examples=80)
def test_passes_keep_every_value(graph, level):
    check(graph, level, "interpreter")


@levels
@given(graph=testing.graphs(max_size=12))
@settings(max_examples=40, suppress_health_check=list(HealthCheck))
def test_llvm_agrees_with_the_interpreter(graph, level, cpu):
    check(graph, level, "llvm")


def test_the_generator_reaches_every_primitive_and_every_dtype():
    graphs = [testing.random_graph(seed) for seed in range(300)]
    nodes = [node for graph in graphs for node in graph.walk()]
    primitives = {op for op in graphc.ir.OPS.values() if not (op.expand or op.effect)} - {
        graphc.ops.input,
        graphc.ops.fused,
        graphc.ops.lapack.lapack,  # its results have no tolerance to be held to
        *(graphc.ops.draw, graphc.ops.seeded_state),  # checked against NumPy, bit for bit
        graphc.ops.after,  # only a gradient makes one
        *(graphc.ops.make_complex, graphc.ops.real, graphc.ops.imag, graphc.ops.as_pairs, graphc.ops.from_pairs),
        graphc.ops.stockham,  # its errors are relative to a whole row
    }
    for_open_sizes = {graphc.ops.size, graphc.ops.true_positions, graphc.ops.with_sizes}
    assert primitives - {node.op for node in nodes} == for_open_sizes
    inputs = [node for graph in graphs for node in graph.inputs]
    assert {node.dtype.name for node in inputs} == set(graphc.ir.DTYPE_NAMES)
    assert any(node.size == 0 for node in inputs)
    assert str(testing.random_graph(7)) == str(graphs[7])
