import pytest

import graphc
from graphc import Graph, lab, testing
from graphc.errors import GraphcError
from graphc.rewrite import Log, registered_passes


def graph_of(body):
    return graphc.parse(f"graph f(%x: float32[4], %y: float32[4]) {{ {body} return %r }}")


def test_numbering_and_order_are_no_difference():
    a = graph_of("%a = exp(%x) %b = sin(%y) %r = sub(%a, %b)")
    b = graph_of("%7 = sin(%y) %3 = exp(%x) %r = sub(%3, %7)")
    assert lab.diff(a, b) == ""


def test_a_change_does_not_spread_to_all_that_follows():
    tail = "%b = tanh(%a) %c = sin(%b) %d = tanh(%c) %r = add(%d, %y)"
    assert lab.diff(graph_of(f"%a = exp(%x) {tail}"), graph_of(f"%n = neg(%x) %a = log(%n) {tail}")).splitlines() == [
        "- %0 = exp(%x) : float32[4]",
        "+ %0 = neg(%x) : float32[4]",
        "+ %1 = log(%0) : float32[4]",
        "~ %2 = tanh(%1) : float32[4]",
    ]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("%r = sub(%x, %y)", "%r = sub(%y, %x)"),
        ("%r = cumsum(%x, axis=0)", "%r = cumprod(%x, axis=0)"),
        ("%r = constant(value=float32[](0))", "%r = constant(value=float32[](-0.0))"),
        ("%a = exp(%x) %b = exp(%x) %r = add(%a, %b)", "%a = exp(%x) %r = add(%a, %a)"),
        tuple(f"%r = fused(%x, body=graph k(%a: float32[4]) {{ %b = {op}(%a) return %b }})" for op in ("sin", "cos")),
    ],
)
def test_small_differences_show(before, after):
    assert lab.diff(graph_of(before), graph_of(after))


@pytest.mark.parametrize("seed", range(20))
def test_a_graph_differs_from_its_text_in_nothing_and_from_its_reversal_in_its_return(seed):
    graph = graphc.optimize(testing.random_graph(seed))
    assert lab.diff(graph, graphc.parse(str(graph))) == ""
    if graph.outputs != graph.outputs[::-1]:
        assert lab.diff(graph, Graph(graph.inputs, graph.outputs[::-1]))


def logged(graph):
    graphc.optimize(graph, log=(log := Log()))
    return log


def test_why_gives_firings_and_refusals():
    graph = graph_of("%z = constant(value=float32[](0)) %a = mul(%x, %z) %b = add(%a, %y) %r = exp(%b)")
    log = logged(graph)
    assert "algebra: multiply_by_zero refused mul: NaN or infinity times 0 is NaN" in lab.why(graph, log, "%1")
    assert "multiply_add: contract fired: add became fma" in lab.why(graph, log, "add")
    assert "fuse: fuse fired: one kernel of fma, exp" in lab.why(graph, log, "exp")
    assert "contract" not in lab.why(graph, log, "exp")
    with pytest.raises(GraphcError, match="no node is called '%9'"):
        lab.why(graph, log, "%9")


def test_why_covers_layout_and_fusion():
    volume = graphc.parse(
        "graph f(%x: float32[1,2,4,4,4], %w: float32[2,2,1,1,1]) { %a = conv(%x, %w) %b = sum(%a) return %b }"
    )
    assert "layout refused conv: there is no channels-last format" in lab.why(volume, logged(volume), "%0")
    assert "fuse refused sum: only elementwise work" in lab.why(volume, logged(volume), "%1")


def test_statistics_follow_the_log():
    graph = graph_of("%a = exp(%x) %b = exp(%x) %r = add(%a, %b)")
    graphc.optimize(graph, passes="fold,cse", log=(log := Log()))
    rows = [(row["pass"], row["firings"], row["nodes_before"], row["nodes_after"]) for row in lab.statistics(log)]
    assert rows == [("fold", {}, 3, 3), ("cse", {"cse": 1}, 3, 2)]
    assert lab.diff_of_passes(log).splitlines()[:2] == ["== cse: cse", "- %1 = exp(%x) : float32[4]"]


def test_the_catalogue_has_every_pass():
    entries = {entry["name"]: entry for entry in lab.catalogue()}
    assert entries.keys() == registered_passes().keys()
    assert (entries["layout"]["levels"], entries["layout"]["options"]) == ([2, 3], {"format": "nhwc"})
    assert all(entry["description"] for entry in entries.values() if entry["levels"])
    assert {"name": "contract", "numerics": "ROUNDING"}.items() <= entries["multiply_add"]["rules"][0].items()
