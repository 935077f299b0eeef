import numpy as np
import pytest

import graphc
from graphc import Graph, ops
from graphc.errors import PassError
from graphc.ir import FLOAT32, Origin, TensorType, building_at
from graphc.rewrite import EXACT, Log, Refusal, resolve_pipeline, rule, uses

x = ops.input(type=TensorType(FLOAT32, (3,)), name="x")


def names(graph):
    return [node.op.name for node in graph.nodes]


@rule(ops.sin, numerics=EXACT)
def sine_to_cosine(node):
    return Refusal("it is shared") if uses(node) > 1 else ops.cos(*node.operands)


def test_firings_are_numbered_and_a_limit_stops_after_any_of_them():
    graph = Graph([x], [ops.sin(ops.sin(ops.sin(x)))])
    for limit in range(4):
        result = graphc.optimize(graph, passes=[sine_to_cosine], log=(log := Log(limit)))
        assert names(result) == ["cos"] * limit + ["sin"] * (3 - limit)
        assert [firing.number for firing in log.firings] == list(range(1, limit + 1))


def test_a_refusal_is_logged_with_its_reason():
    shared = ops.sin(x)
    graphc.optimize(Graph([x], [shared * shared]), passes=[sine_to_cosine], log=(log := Log()))
    assert log.runs[0].refusals == [("sine_to_cosine", shared, "it is shared")]


def test_a_replacement_inherits_the_origin():
    with building_at(origin := Origin("model.py", 7, "forward")):
        graph = Graph([x], [ops.sin(x)])
    assert graphc.optimize(graph, passes=[sine_to_cosine]).outputs[0].origin == origin


def test_rules_reach_the_bodies_of_branches():
    body = Graph([x], [ops.sin(x)])
    graph = Graph([x], ops.unpack(ops.cond(ops.sum(x) > 0, x, then=body, otherwise=body)))
    assert ops.sin not in {node.op for node in graphc.optimize(graph, passes=[sine_to_cosine]).walk()}


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        (lambda node: ops.sin(*node.operands), "keeps firing"),
        (lambda node: ops.sum(node), r"replaced sin of float32\[3\] by float32\[\]"),
        (lambda node: 1.0, "returned 1.0, not a node"),
        (lambda node: ops.input(type=node.type, name="stray"), "broke the graph.*stray"),
    ],
)
def test_a_rule_that_misbehaves_is_named(replace, message):
    replace.__name__ = "culprit"
    with pytest.raises(PassError, match=f"culprit.*{message}"):
        graphc.optimize(Graph([x], [ops.sin(x)]), passes=[rule(ops.sin, numerics=EXACT)(replace)])


def test_a_pipeline_extends_a_level():
    level = [step.name for step in resolve_pipeline(2)]
    steps = resolve_pipeline(passes="O2, -fuse, layout{format=nchw}")
    assert [step.name for step in steps] == [name for name in level if name != "fuse"] + ["layout"]
    assert steps[-1].options == {"format": "nchw"}


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ("fold,csee", "unknown pass 'csee'; did you mean 'cse'"),
        ("layout{form=nhwc}", "no option 'form'"),
        ("layout{format}", "needs a value"),
        ("fold cse", "cannot read the pipeline"),
        ("O7", "no level 7"),
        ([3], "not 3"),
        ([lambda graph: None], "returned None"),
        ([lambda graph: graph.with_outputs([ops.sum(x)])], "changed the types"),
    ],
)
def test_a_bad_pipeline_is_explained(passes, message):
    with pytest.raises(PassError, match=message):
        graphc.optimize(Graph([x], [x]), passes=passes)


def test_a_deep_graph_needs_no_recursion():
    y = x
    for _ in range(1500):
        y = -y * 1
    result = graphc.compile(Graph([x], [y]), 1, "interpreter")
    assert not result.graph.nodes
    np.testing.assert_array_equal(result([1, 2, 3]), [1, 2, 3])
