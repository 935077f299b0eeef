import contextlib

import numpy as np
import pytest

import graphc
from graphc import ops, testing
from graphc.ir import evaluate_graph
from graphc.rewrite import PRECISION, ROUNDING


def graph_of(body, type="float32[4]"):
    return graphc.parse(f"graph f(%x: {type}) {{ {body} return %y }}")


def nudged(array, ulps):
    return (array.view(np.int32) + ulps).view(np.float32)


X = np.float32([0.1, 0.7, 1.3, 2.9])


@pytest.mark.parametrize(
    ("body", "allowed", "refused"),
    [
        ("%y = add(%x, %x)", 0, 1),
        ("%y = sqrt(%x)", 0, 1),
        ("%y = exp(%x)", 4, 17),
        ("%y = sum(%x, keepdims=true)", 2, 9),
    ],
)
def test_the_tolerance_is_a_few_ulp_at_most(body, allowed, refused):
    graph = graph_of(body)
    expected, (value,) = testing.Expected(graph, [X]), evaluate_graph(graph, [X])
    assert expected.mismatch(nudged(value, allowed)) is None
    assert "output0[0] is" in expected.mismatch(nudged(value, refused))


def test_precision_allows_for_the_narrow_dtype_and_no_more():
    graph, halves = graph_of("%y = add(%x, %x)"), (2 * X.astype(np.float16)).astype(np.float32)
    assert testing.Expected(graph, [X], ROUNDING).mismatch(halves)
    assert testing.Expected(graph, [X], PRECISION).mismatch(halves) is None
    assert testing.Expected(graph, [X], PRECISION).mismatch(halves * np.float32(1.003))
    assert testing.Expected(graph, [X * 20_000], PRECISION).decided == 0.75


def test_cancellation_widens_the_tolerance_and_a_near_tie_decides_nothing():
    x = np.float32([1e-6, 1e-6, 1e-6, 1])
    difference = "%e = exp(%x) %one = constant(value=float32[](1)) "
    assert testing.Expected(graph_of(difference + "%y = sub(%e, %one)"), [x]).mismatch(np.expm1(x)) is None
    assert testing.Expected(graph_of(difference + "%y = less(%one, %e)"), [x * 0.1]).decided == 0.25


@pytest.mark.parametrize(("right", "wrong"), [(0.0, -0.0), (np.nan, 0), (np.inf, np.nan), (np.inf, -np.inf)])
def test_special_values_must_match(right, wrong):
    expected = testing.Expected(graph_of("%y = abs(%x)", "float32[]"), [np.float32(right)])
    assert expected.mismatch(np.array(right, np.float32)) is None
    assert expected.mismatch(np.array(wrong, np.float32))
    assert "is float64[]" in expected.mismatch(np.array(right))


def test_most_elements_of_random_graphs_are_held_to_something():
    graphs = [testing.random_graph(seed) for seed in range(60)]
    assert np.mean([testing.Expected(graph, testing.random_inputs(graph), ROUNDING).decided for graph in graphs]) > 0.8


def test_a_planted_fault_is_found_and_shrunk():
    @graphc.rewrite.rule(ops.sub, numerics=ROUNDING)
    def swap(node):
        return -node.operands[0] + node.operands[1]

    def fails(graph, inputs):
        wrong = graphc.optimize(graph, passes=[swap])
        with contextlib.suppress(graphc.errors.BoundsError):  # the difference was an index
            return testing.Expected(graph, inputs, ROUNDING).mismatch(evaluate_graph(wrong, inputs))

    cases = ((graph := testing.random_graph(seed, 14), testing.random_inputs(graph)) for seed in range(100))
    small, inputs = testing.shrink(*next(case for case in cases if fails(*case)), fails)
    assert fails(small, inputs)
    assert [node.op for node in small.nodes if node.operands] == [ops.sub]


def test_layouts_are_as_awkward_as_they_say():
    array = np.arange(6.0).reshape(2, 3)
    laid = {layout: testing.laid_out(array, layout) for layout in testing.LAYOUTS}
    assert all(np.array_equal(copy, array) for copy in laid.values())
    assert not any(laid[layout].flags.c_contiguous for layout in ("strided", "reversed", "transposed"))
    assert not laid["unaligned"].flags.aligned
    assert not laid["read_only"].flags.writeable


def test_folding_a_batch_norm_may_remove_an_overflow():
    graph = graphc.parse("""graph main(%x: float16[1,1]) {
      %0 = constant(value=float16[1,1](4))
      %1 = matmul(%x, %0)
      %zero = constant(value=float16[1](0))
      %one = constant(value=float16[1](1))
      %small = constant(value=float16[1](0.125))
      %2 = batch_norm(%1, %zero, %one, %small, %zero)
      return %2
    }""")
    x, finite = np.full((1, 1), 30000, np.float16), np.full((1, 1), 15000, np.float16)
    assert testing.Expected(graph, [x], ROUNDING).mismatch(finite) is None
    assert "not inf" in testing.Expected(graph, [x]).mismatch(finite)


def test_a_negative_base_has_a_power_only_if_its_exponent_may_round_to_a_whole_number():
    graph = graphc.parse("graph f(%x: float32[1]) { %0 = expm1(%x)  %1 = pow(%x, %0)  return %1 }")
    for x, may_be_whole in [(np.float32([-17]), True), (np.float32([-5]), False)]:
        assert (testing.Expected(graph, [x]).mismatch(1 / x) is None) == may_be_whole
