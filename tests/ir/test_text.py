import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphc
from graphc import Graph, ops, testing
from graphc.errors import ParseError
from graphc.ir import FLOAT32, Origin, TensorType, abridged, as_dtype, building_at, nested_graphs, same_bits

VERSION_1 = (Path(__file__).parent / "fixtures" / "version1.gir").read_text()


def assert_identical(a, b):
    assert (a.name, a.input_names, a.output_names) == (b.name, b.input_names, b.output_names)
    assert [(x.type, x.attrs.stable) for x in a.inputs] == [(x.type, x.attrs.stable) for x in b.inputs]
    twin = dict(zip([*a.inputs, *a.nodes], [*b.inputs, *b.nodes], strict=True))
    for node in a.nodes:
        other, bodies = twin[node], nested_graphs(node)
        assert (node.op, node.type, node.origin) == (other.op, other.type, other.origin)
        assert tuple(map(twin.get, node.operands)) == other.operands
        assert node.attrs == type(node.attrs)({**other.attrs, **bodies})
        for name, body in bodies.items():
            assert_identical(body, other.attrs[name])
    assert tuple(map(twin.get, a.outputs)) == b.outputs


def test_a_version_1_file_keeps_its_meaning():
    graph = graphc.parse(VERSION_1)
    peaks, odd = graphc.compile(graph, backend="interpreter")(np.arange(6, dtype=np.float32).reshape(2, 3), 2.0)
    np.testing.assert_array_equal(peaks, np.int16([4, 14]), strict=True)
    assert odd.view(np.uint32).tolist() == [0x3EAAAAAB, 0x80000000, 0x7FC00001]
    assert graph.nodes[1].origin == Origin("/home/ada/model.py", 5, "step", "encoder.0")
    assert str(graph) == VERSION_1


@given(testing.graphs(), st.sampled_from([0, 2]))
@settings(max_examples=60)
def test_random_graphs_round_trip(graph, level):
    graph = graphc.optimize(graph, level)
    assert_identical(graph, graphc.parse(str(graph)))


@pytest.mark.parametrize("dtype", graphc.ir.DTYPE_NAMES)
def test_constants_keep_every_bit(dtype):
    dtype = as_dtype(dtype)
    values = testing.edge_values(dtype)
    if dtype.kind != "b":
        noise = np.frombuffer(np.random.default_rng(0).bytes(4000 * dtype.itemsize), dtype)
        values = np.concatenate([values, noise])
    (node,) = graphc.parse(str(Graph([], [ops.const(values)]))).outputs
    assert same_bits(ops.value_of(node), values)


def test_a_float32_whose_shortest_digits_round_twice():
    values = np.uint32([0x15AE43FD, 0x15AE43FE]).view(np.float32)
    assert same_bits(ops.value_of(*graphc.parse(str(Graph([], [ops.const(values)]))).outputs), values)


@pytest.mark.parametrize("value", [-0.0, 1e-320, 1 / 3, 1e22, np.inf, np.nan, -np.nan, 2**64 - 1, -(2**63), True])
def test_attributes_keep_every_bit(value):
    x = ops.input(type=TensorType(as_dtype("float64"), (1,)))
    graph = Graph([x], [ops.pad(x, padding=[(1, 1)], value=value)])
    assert_identical(graph, graphc.parse(str(graph)))


NAMES = st.text() | st.sampled_from(["0", "return", "in", "graph", "input1", "output1", "a/b.py", "c/b.py", "\udc80"])


@given(st.lists(NAMES, min_size=7, max_size=7))
def test_any_name_round_trips(names):
    x = ops.input(type=TensorType(FLOAT32, ()), name=names[0])
    with building_at(Origin(names[1], 3, names[2], names[3])):
        y = -x
    with building_at(Origin(names[4])):
        graph = Graph([x], [y * x], name=names[5], output_names=names[6:])
    assert_identical(graph, graphc.parse(str(graph).encode().decode()))


@pytest.mark.parametrize(
    "retyped",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " # note\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("  ", "\t").replace(" = ", "\t=\u00a0"),
        lambda text: "\n\n" + text.replace("\n", "  \n\n"),
        lambda text: '# "title\n' + text.replace("\n", " // a note } #\n") + "# the end",
        lambda text: text.strip().removeprefix("gir 1"),
        lambda text: re.sub(r"\) : [^@\n]*", ") ", text).replace(", inserted=false", ""),
    ],
)
def test_the_way_it_was_typed_does_not_matter(retyped):
    assert str(graphc.parse(retyped(VERSION_1))) == VERSION_1


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("%0 = ngg(%x)", 6, "unknown op 'ngg'; did you mean 'neg'"),
        ("%0 = neg(%y)", 10, "%y is not defined"),
        ("%x = neg(%x)", 1, "%x is defined twice"),
        ("%0 = neg(x)", 11, "an operand starts with %"),
        ("%0 = neg(%x %x)", 13, "expected ',' or ')'"),
        ("%0 = neg(%x, %x)", 6, "neg takes 1 operand"),
        ("%0 = matmul(%x)", 6, "matmul takes 2 operands, not 1"),
        ("%0 = sum(axes=[0])", 6, "sum takes 1 operand, not 0"),
        ("%0 = matmul(%x, %x)", 6, "3 != 2"),
        ("%0 = neg(%x) : float32[3]", 16, "neg gives float32[2,3] here, not float32[3]"),
        ("%0 = neg(%x) : float[2,3]", 16, "expected a dtype"),
        ("%0 = sum(%x, axis=0)", 6, "sum has no attribute 'axis'"),
        ("%0 = sum(%x, axes=0, axes=1)", 22, "given twice"),
        ('%0 = sum(%x, keepdims="no")', 6, "'keepdims' of sum must be bool"),
        ("%0 = reshape(%x)", 6, "needs the attribute 'shape'"),
        ("%0 = reshape(%x, shape=[2.0, 3])", 6, "'shape' of reshape must be [int, ...]"),
        ("%0 = call(%x, body=1)", 6, "'body' of call must be Graph"),
        ("%0 = input(type=float32[])", 6, "inputs are declared"),
        ("%0 = constant(value=int8[2](1))", 21, "has 2 elements, but 1 are given"),
        ("%0 = constant(value=int8[](128))", 28, "expected an element of int8[]"),
        ("%0 = constant(value=float16[](0x12345))", 31, "expected an element of float16[]"),
        ("%0 = constant(value=int8[99999999999,99999999999]())", 25, "too large"),
        ("%0 = broadcast(%x, shape=[999999999999999, 2, 3])", 6, "too large"),
        ("%0 = iota(size=" + "9" * 5000 + ")", 16, "does not fit in 64 bits"),
        ("%0 = reshape(%x, shape=[" + "1, " * 70 + "6])", 6, "64 axes at most"),
        ("%0 = reshape(%x, shape=" + "[" * 10_000, 72, "nest 48 deep at most"),
        ('%0 = reformat(%x, format="nhwc)', 26, "not closed"),
        (r'%0 = neg(%x) @ "C:\model.py":1', 16, "bad escape"),
        ("return a=%x, a=%x }", 14, "two outputs named 'a'"),
        ("return %x } graph", 13, "expected the end of the text"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_errors_give_the_place_and_the_cause(line, column, message):
    with pytest.raises(ParseError, match=re.escape(message)) as raised:
        graphc.parse(f"gir 1\r\ngraph f(%x: float32[2,3]) {{\r\n{line}\n  return %0\n}}")
    assert (raised.value.line, raised.value.column) == (3, column)
    assert str(raised.value).startswith(f"<text>:3:{column}: ")


def test_a_later_version_is_refused():
    with pytest.raises(ParseError, match="reads versions 1 to 3 of the text form, not 4"):
        graphc.parse(VERSION_1.replace("gir 1", "gir 4"))


def test_graphs_nested_too_deep_are_refused():
    with pytest.raises(ParseError, match="deep at most"):
        graphc.parse("graph f() { %0 = call(body=" * 5000)


def test_an_abridged_text_is_not_taken_for_a_whole_one():
    with pytest.raises(ParseError, match="abridged"):
        graphc.parse(abridged(Graph([], [ops.const(np.ones(1000))])))


def test_a_long_chain_needs_no_recursion():
    lines = "".join(f"%{i + 1} = neg(%{i})\n" for i in range(3000))
    assert len(graphc.parse(f"graph f(%0: int8[]) {{ {lines} return %3000 }}").nodes) == 3000


def test_damaged_text_gives_a_parse_error_or_a_graph():
    rng = np.random.default_rng(0)
    spare = ["-1", "0", "none", "true", '"x"', "[]", "1e400", "int8", "float32[1](1)", "%0", "%3", "\0", "99999", "é"]
    accepted = 0
    for seed in range(60):
        tokens = re.findall(r'%?[\w.+-]+|"[^"]*"|\S', str(testing.random_graph(seed, 2)) if seed else VERSION_1)
        for _ in range(20 if len(tokens) < 600 else 0):
            damaged, at = list(tokens), rng.integers(len(tokens))
            damaged[at : at + rng.integers(3)] = [rng.choice(tokens if rng.integers(2) else spare)][: rng.integers(4)]
            try:
                graph = graphc.parse(" ".join(damaged))
            except ParseError as error:
                assert error.line == 1
            else:
                accepted += 1
                assert_identical(graph, graphc.parse(str(graph)))
    assert accepted
