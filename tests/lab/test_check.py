import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphc
from graphc import Graph, lab, ops, testing
from graphc.errors import GraphcError
from graphc.ir import FLOAT32, INT64, Node, TensorType, evaluate_graph
from graphc.rewrite import EXACT, FINITE, ROUNDING, Pass, load_plugin, rebuild, rule, scalar_of
from graphc.testing.reference import Reference

planted = load_plugin(Path(__file__).with_name("planted.py"))


def graph_of(function, *shapes):
    inputs = [ops.input(type=TensorType(FLOAT32, shape), name=f"x{i}") for i, shape in enumerate(shapes)]
    return Graph(inputs, [function(*inputs)])


def chain(x):
    for _ in range(10):
        x = ops.tanh(x + 1)
    return ops.abs(x) + x


@pytest.mark.parametrize(
    ("options", "kind", "culprit", "op"),
    [
        ({"passes": "wrong_sign,O2"}, "rule", "wrong_sign", ops.sub),
        ({"passes": "O2,dropped_epsilon{before=decompose}"}, "rule", "dropped_epsilon", ops.rsqrt),
        ({"passes": "O2,wrong_nhwc_axis{after=layout}"}, "rule", "wrong_nhwc_axis", ops.cumsum),
        ({"passes": "O2,wrong_on_nan{before=fuse}"}, "rule", "wrong_on_nan", ops.invert),
        ({"backend": "wrong_kernel"}, "kernel", "wrong_kernel", ops.sin),
    ],
)
def test_a_planted_fault_is_named_and_shrunk(options, kind, culprit, op):
    graph = planted.network()
    assert len(graph.nodes) >= 200
    fault = lab.check(graph, **options).fault
    assert (fault.kind, fault.culprit) == (kind, culprit)
    assert len(list(fault.graph.walk())) <= 10
    assert op in [node.op for node in fault.graph.walk()]
    assert max(array.size for array in fault.inputs) <= 8
    assert fault.subject.mismatch(fault.graph, fault.inputs)


@pytest.mark.parametrize("level", [0, 1, 2, 3])
def test_the_same_graph_without_a_fault_passes(level):
    verdict = lab.check(planted.network(6), opt_level=level)
    assert verdict.fault is None, str(verdict)
    assert verdict.trials["random"] == 1


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_raise_no_alarm(seed):
    verdict = lab.check(testing.random_graph(seed), backend="interpreter")
    assert verdict.fault is None, str(verdict)


def test_the_written_test_fails_until_the_rule_is_mended(tmp_path):
    plugin = tmp_path / "mine.py"
    plugin.write_text(
        "from graphc import ops, rewrite\n"
        "@rewrite.rule(ops.abs, numerics=rewrite.EXACT)\n"
        "def by_maximum(node):\n"
        "    (x,) = node.operands\n"
        "    return ops.where(x > 0, x, 0 + x)\n"
    )
    graphc.save(graph_of(ops.abs, (9,)), tmp_path / "m.gir")

    def python(*arguments):
        return subprocess.run([sys.executable, "-B", *arguments], cwd=tmp_path, capture_output=True, text=True)

    command = "check m.gir --plugin mine.py --passes by_maximum --backend interpreter -o case"
    checked = python("-c", "from graphc.cli import main; main()", *command.split())
    assert checked.returncode == 1, checked.stderr
    pytest_run = "-m", "pytest", "-q", "-p", "no:cacheprovider", "case/test_rule_by_maximum.py"
    assert "the rule by_maximum is wrong" in python(*pytest_run).stdout
    plugin.write_text(plugin.read_text().replace("0 + x", "0 - x"))
    assert "1 passed" in python(*pytest_run).stdout


def test_bisection_finds_the_one_wrong_firing_among_right_ones():
    @rule(ops.mul, numerics=EXACT)
    def times_as_sum(node):
        x, factor = node.operands
        return x + x if scalar_of(factor) in (2, 3) else None

    graph = graph_of(lambda x: ops.sin(ops.sin(ops.sin(x * 2) * 2) * 3) * 2, (5,))
    fault = lab.check(graph, passes=[times_as_sum], backend="interpreter").fault
    assert "firing 3," in fault.summary
    assert [scalar_of(node) for node in fault.graph.nodes] == [3, None]


def test_a_fault_inside_a_loop_is_found():
    body = graph_of(lambda x: x - (ops.cos(x) - x), (4,))
    graph = graph_of(lambda x: ops.unpack(ops.scan(x, body=body, length=3, carries=1, sequences=0))[0], (4,))
    fault = lab.check(graph, passes="wrong_sign", backend="interpreter").fault
    assert [node.op for node in fault.graph.nodes] == [ops.sub, ops.sub]


def test_a_pass_that_logs_no_firing_is_named():
    def silent(graph):
        return rebuild(graph, lambda node, original: node.operands[0] if node.op is ops.abs else node)

    fault = lab.check(graph_of(lambda x: ops.abs(chain(x) - 9), (7,)), passes=["O1", silent, "fuse"]).fault
    assert (fault.kind, fault.culprit, len(fault.graph.nodes)) == ("pass", "silent", 1)


@rule(ops.abs, numerics=EXACT)
def raises(node):
    return node.operands[1]


@rule(ops.abs, numerics=EXACT)
def changes_type(node):
    return ops.sum(node)


@rule(ops.abs, numerics=EXACT)
def keeps_firing(node):
    return ops.abs(*node.operands)


@rule(ops.abs, numerics=EXACT)
def spins(node):
    while True:
        pass


def strays(graph):
    stray = ops.input(type=graph.outputs[0].type, name="stray")
    return graph.with_outputs([stray]) if any(node.op is ops.abs for node in graph.nodes) else graph


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (raises, "the rule raises raised IndexError"),
        (changes_type, "the rule changes_type replaced abs"),
        (keeps_firing, "the rule keeps_firing keeps firing"),
        (spins, "the rule spins did not end"),
        (Pass.of_function(strays), "the pass strays broke the graph"),
    ],
)
def test_a_pass_that_misbehaves_is_named(step, message):
    fault = lab.check(graph_of(chain, (3,)), passes=[step], timeout=0.5 if step is spins else 60).fault
    assert message in fault.summary
    assert fault.culprit == step.name
    assert [node.op for node in fault.graph.nodes] == [ops.abs]


def reassociation(numerics):
    @rule(ops.add, numerics=numerics)
    def reassociate(node):
        match node.operands:
            case (Node(ops.add, (a, b)), c):
                return a + (b + c)

    return reassociate


def test_an_ill_conditioned_graph_is_held_to_the_class_that_fired():
    graph = graph_of(lambda a, b, c: a + b + c, (99,), (99,), (99,))
    large, small = np.random.default_rng(0).standard_normal((2, 99), np.float32) * np.float32([[1e6], [1e-2]])
    inputs = [large, -large, small]
    moved = graphc.optimize(graph, passes=[reassociation(ROUNDING)])
    assert not np.allclose(evaluate_graph(moved, inputs)[0], small, rtol=0.1)
    assert lab.check(graph, inputs, passes=[reassociation(ROUNDING)]).fault is None
    assert lab.check(graph, inputs, passes=[reassociation(EXACT)]).fault.culprit == "reassociate"


@pytest.mark.parametrize(("numerics", "passes"), [(FINITE, True), (ROUNDING, False)])
def test_only_a_finite_rule_may_forget_nan(numerics, passes):
    @rule(ops.sub, numerics=numerics)
    def cancel(node):
        return ops.zeros_like(node)

    verdict = lab.check(graph_of(lambda x: x - x, (8,)), passes=[cancel], backend="interpreter")
    assert (verdict.fault is None) == passes


def test_a_multiply_add_may_remove_an_overflow():
    graph = graphc.parse("graph f(%a: float64[], %b: float64[], %c: float64[]) { %y = fma(%a, %b, %c) return %y }")
    assert lab.check(graph, [4.0, 1e308, -np.inf]).fault is None


def test_an_attention_mask_leaves_the_results_judged():
    scores, mask = ops.input(type=TensorType(FLOAT32, (4, 32))), ops.input(type=TensorType(INT64, (32,)))
    masked = scores + (1 - ops.astype(mask, FLOAT32)) * float(np.finfo(np.float32).min)
    graph = Graph([scores, mask], [ops.softmax(masked, axis=1)])
    inputs = [np.ones((4, 32), np.float32), np.arange(32) % 2]
    (right,), reference = evaluate_graph(graph, inputs), Reference(graph, inputs, ROUNDING)
    assert reference.mismatch([right]) is None
    assert reference.mismatch([right * np.float32(1.001)])


def test_a_rule_may_rely_on_what_feeds_its_node():
    @rule(ops.abs, numerics=EXACT)
    def never_negative(node):
        (x,) = node.operands
        return x if x.op is ops.sqrt and x.operands[0].op is ops.exp else None

    verdict = lab.check(graph_of(lambda x: ops.abs(ops.sqrt(ops.exp(x))), (8,)), passes=[never_negative])
    assert (verdict.fault, verdict.firings) == (None, 1)


def test_given_inputs_are_the_only_ones_tried():
    graph = graph_of(lambda x: ~(x < 1), (2,))
    assert lab.check(graph, [np.float32([0, 2])], passes="wrong_on_nan").fault is None
    assert lab.check(graph, [np.float32([0, np.nan])], passes="wrong_on_nan").fault.culprit == "wrong_on_nan"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": [np.zeros(4, np.float32)]}, r"must be float32\[3\]"),
        ({"inputs": []}, "no value was given for 'x0'"),
        ({"timeout": 0}, "positive number of seconds"),
        ({"backend": "lvm"}, "did you mean 'llvm'"),
        ({"passes": "fols"}, "did you mean 'fold'"),
    ],
)
def test_bad_arguments_are_errors_and_not_faults(options, message):
    with pytest.raises(GraphcError, match=message):
        lab.check(graph_of(chain, (3,)), **options)
