"""Each case is the body of a graph, and the body that a pass must leave. Values are checked too."""

import itertools
import re

import pytest

import graphc
from graphc import Graph, ops, testing
from graphc.ir import DTYPE_NAMES, TensorType, as_dtype, format_graph
from graphc.passes.decompose import KERNELS
from graphc.rewrite import Log, find_pass

INPUTS = "%x: float32[2,3], %y: float32[2,3], %v: float32[3], %n: int8[3], %p: bool[], %image: float32[1,2,5]"
ROW = "starts=[{}, 0], sizes=[1, 3], steps=[1, 1]"
IDENTITY = "graph a(%a: float32[2,3]) { return %a }"
NEGATION = "graph b(%a: float32[2,3]) { %b = neg(%a) return %b }"
KERNEL = "%w = constant(value=float32[1,2,2](1, 2, 3, 4))"


def graph_of(body):
    """`float32(2)` stands for a scalar constant, and the graph returns %r, or else the one name in `body`."""
    scalars = list(dict.fromkeys(re.findall(r"(?<![=\w])(float32|int8|bool)\(([^)]*)\)", body)))
    for number, (dtype, value) in enumerate(scalars):
        body = f"%{number} = constant(value={dtype}[]({value})) " + body.replace(f"{dtype}({value})", f"%{number}")
    return graphc.parse(f"graph f({INPUTS}) {{ {body + ' return %r' if '=' in body else 'return ' + body} }}")


def structure(graph):
    """The outputs as expressions, so that the order of independent nodes does not count."""

    def expression(node):
        attrs = {name: format_graph(v) if isinstance(v, Graph) else v for name, v in node.attrs.items()}
        return node.op, attrs, [expression(operand) for operand in node.operands]

    return [expression(node) for node in graph.outputs], len(graph.nodes)


ALGEBRA = [
    ("drop_identity", "%r = stop_gradient(%x)", "%x"),
    ("drop_one", "%r = mul(float32(1), %x)", "%x"),
    ("drop_zero", "%r = add(%x, float32(-0.0))", "%x"),
    ("drop_zero", "%r = sub(%x, float32(0))", "%x"),
    ("multiply_by_zero", "%r = mul(%n, int8(0))", "%r = broadcast(int8(0), shape=[3])"),
    ("cancel_negations", "%a = neg(%n) %r = neg(%a)", "%n"),
    ("absorb_negation", "%a = neg(%x) %r = add(%a, %y)", "%r = sub(%y, %x)"),
    ("divide_by_power_of_two", "%r = div(%x, float32(-4))", "%r = mul(%x, float32(-0.25))"),
    ("shift_for_division", "%r = floor_div(%n, int8(4))", "%r = shift_right(%n, int8(2))"),
    ("shift_for_division", "%r = mod(%n, int8(4))", "%r = bit_and(%n, int8(3))"),
    ("square", "%r = pow(%x, float32(2))", "%r = mul(%x, %x)"),
    ("decided_where", "%r = where(bool(false), %x, %v)", "%r = broadcast(%v, shape=[2, 3])"),
    ("drop_cast", "%a = cast(%x, dtype=float64) %r = cast(%a, dtype=float32)", "%x"),
    (
        "broadcast_late",
        "%a = broadcast(%v, shape=[2, 3]) %r = exp(%a)",
        "%a = exp(%v) %r = broadcast(%a, shape=[2, 3])",
    ),
    ("reduce_one_element", "%r = max(%image, axes=0, keepdims=true)", "%image"),
    (
        "decided_cond",
        f"%c = cond(bool(false), %x, then={IDENTITY}, otherwise={NEGATION}) %r = item(%c, index=0)",
        "%r = neg(%x)",
    ),
    ("drop_idle_view", "%r = pad(%v, padding=[[0, 0]])", "%v"),
    ("keep_last_view", "%a = reshape(%x, shape=[6]) %r = reshape(%a, shape=[3, 2])", "%r = reshape(%x, shape=[3, 2])"),
    (
        "merge_transposes",
        "%a = transpose(%image, axes=[1, 2, 0]) %r = transpose(%a, axes=[0, 2, 1])",
        "%r = transpose(%image, axes=[1, 0, 2])",
    ),
    (
        "view_of_uniform",
        "%a = broadcast(%p, shape=[2, 3]) %r = transpose(%a, axes=[1, 0])",
        "%r = broadcast(%p, shape=[3, 2])",
    ),
    (
        "merge_slices",
        "%a = slice(%v, starts=[2], sizes=[3], steps=[-1]) %r = slice(%a, starts=[1], sizes=[2], steps=[1])",
        "%r = slice(%v, starts=[1], sizes=[2], steps=[-1])",
    ),
    (
        "slice_of_concat",
        f"%a = concat(%x, %y, axis=0) %r = slice(%a, {ROW.format(3)})",
        f"%r = slice(%y, {ROW.format(1)})",
    ),
    (
        "slice_of_update",
        f"%a = slice(%y, {ROW.format(0)}) %b = update_slice(%x, %a, starts=[0, 0], steps=[1, 1]) "
        f"%r = slice(%b, {ROW.format(1)})",
        f"%r = slice(%x, {ROW.format(1)})",
    ),
    ("update_all_or_nothing", "%r = update_slice(%x, %y, starts=[0, 0], steps=[1, 1])", "%y"),
    (
        "overwritten_update",
        "%a = update_slice(%x, %y, starts=[1, 0], steps=[-1, 1]) "
        "%r = update_slice(%a, %x, starts=[1, 0], steps=[-1, 1])",
        "%r = update_slice(%x, %x, starts=[1, 0], steps=[-1, 1])",
    ),
    (
        "updates_to_concat",
        "%a0 = broadcast(%v, shape=[9, 3]) %b = reshape(%v, shape=[1, 3]) "
        + " ".join(f"%a{i + 1} = update_slice(%a{i}, %b, starts=[{i}, 0], steps=[1, 1])" for i in range(8))
        + " %r = update_slice(%a8, %b, starts=[8, 0], steps=[1, 1])",
        f"%b = reshape(%v, shape=[1, 3]) %r = concat({'%b, ' * 9}axis=0)",
    ),
    (
        "select_for_sort",
        "%a = argsort(%v, axis=0) %r = slice(%a, starts=[2], sizes=[1], steps=[1])",
        "%r = argselect(%v, axis=0, count=1, last=true)",
    ),
    (
        "select_values",
        "%a = sorted_values(%v, axis=0) %r = slice(%a, starts=[2], sizes=[1], steps=[1])",
        "%a = iota(size=1, dtype=int64) %b = constant(value=int64[](2)) %c = add(%a, %b) "
        "%r = order_statistics(%v, %c, axis=0)",
    ),
    ("drop_empty_pieces", "%a = constant(value=float32[0]()) %r = concat(%a, %v, axis=0)", "%v"),
    (
        "gather_one_index",
        "%r = gather(%x, int8(-1), axis=0)",
        f"%a = slice(%x, {ROW.format(1)}) %r = reshape(%a, shape=[3])",
    ),
    (
        "pad_into_conv",
        f"{KERNEL} %a = pad(%image, padding=[[0, 0], [0, 0], [1, 2]]) %r = conv(%a, %w, padding=1)",
        f"{KERNEL} %r = conv(%image, %w, padding=[[2, 3]])",
    ),
]


def check(name, before, after):
    graph, log = graph_of(before), Log()
    result = graphc.optimize(graph, passes=name, log=log)
    assert structure(result) == structure(graph_of(after)), str(result)
    testing.assert_equivalent(graph, result, numerics=find_pass(name).numerics)
    return log


@pytest.mark.parametrize(("rule", "before", "after"), ALGEBRA, ids=[case[0] for case in ALGEBRA])
def test_algebra(rule, before, after):
    assert rule in {firing.rule for firing in check("algebra", before, after).firings}


def test_every_rule_of_algebra_has_a_case():
    assert {rule.name for rule in find_pass("algebra").rules} == {case[0] for case in ALGEBRA}


@pytest.mark.parametrize(
    "body",
    [
        "%r = add(%x, float32(0))",
        "%r = sub(%x, float32(-0.0))",
        "%r = sub(float32(0), %x)",
        "%r = mul(%x, float32(0))",
        "%r = div(float32(1), %x)",
        "%r = div(%x, float32(3))",
        "%a = cast(%x, dtype=float16) %r = cast(%a, dtype=float32)",
        "%r = slice(%v, starts=[2], sizes=[3], steps=[-1])",
        "%a = neg(%v) %r = update_slice(%v, %a, starts=[2], steps=[-1])",
        "%a = concat(%x, %y, axis=0) %r = slice(%a, starts=[1, 0], sizes=[2, 3], steps=[1, 1])",
        f"{KERNEL} %a = pad(%image, padding=[[0, 0], [0, 0], [1, 2]], value=1) %r = conv(%a, %w)",
    ],
)
def test_algebra_leaves_what_it_would_change(body):
    check("algebra", body, body)


@pytest.mark.parametrize("source", DTYPE_NAMES)
def test_two_casts_in_a_row_keep_every_edge_value(source):
    values = testing.edge_values(as_dtype(source))
    x = ops.input(type=TensorType.of(values))
    graph = Graph([x], [ops.cast(ops.cast(x, dtype=a), dtype=b) for a, b in itertools.product(DTYPE_NAMES, repeat=2)])
    testing.assert_equivalent(graph, graphc.optimize(graph, passes="algebra"), [values])


def test_fold():
    check("fold", "%a = mul(float32(2), float32(3)) %r = add(%x, %a)", "%r = add(%x, float32(6))")


def test_fold_leaves_a_bad_index_for_the_call_to_report():
    graph = graph_of("%a = constant(value=float32[2](1, 2)) %r = gather(%a, int8(2), axis=0)")
    compiled = graphc.compile(graph, backend="interpreter")
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        compiled(*testing.random_inputs(graph))


def test_cse():
    check("cse", "%a = add(%x, %y) %b = add(%y, %x) %r = mul(%a, %b)", "%a = add(%x, %y) %r = mul(%a, %a)")
    for body in [
        "%a = sub(%x, %y) %b = sub(%y, %x) %r = mul(%a, %b)",
        "%a = mul(%x, float32(0)) %b = mul(%x, float32(-0.0)) %r = concat(%a, %b, axis=0)",
    ]:
        check("cse", body, body)


def test_dce_keeps_the_carries_that_a_result_depends_on():
    loop = "%s = scan({}, body=graph step({}) {{ %d = add(%a, %b) {} }}, length=3, carries={}, sequences=0) "
    a, b, c = (f"%{name}: float32[2,3]" for name in "abc")
    check(
        "dce",
        loop.format("%x, %x, %y", f"{c}, {a}, {b}", "%e = exp(%c) return %e, %d, %b, %e", 3) + "%r = item(%s, index=1)",
        loop.format("%x, %y", f"{a}, {b}", "return %d, %b", 2) + "%r = item(%s, index=0)",
    )


def test_decompose():
    check("decompose", "%r = relu(%x)", "%r = maximum(%x, float32(0))")
    check("decompose", f"%c = call(%x, body={NEGATION}) %r = item(%c, index=0)", "%r = neg(%x)")


def test_decompose_reaches_into_loops_and_branches():
    for seed in range(40):
        nodes = graphc.optimize(testing.random_graph(seed), passes="decompose").walk()
        assert not any(node.op.expand and node.op not in KERNELS for node in nodes)
