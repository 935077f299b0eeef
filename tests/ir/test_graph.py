import subprocess
import sys

import networkx
import numpy as np
import pytest

from graphc import Graph, GraphcError, ops
from graphc.errors import ShapeError, VerifyError
from graphc.ir import FLOAT32, Literal, Origin, TensorType, building_at, verify


def vector(name):
    return ops.input(type=TensorType(FLOAT32, (3,)), name=name)


def test_the_verifier_names_what_is_wrong():
    x, y = vector("x"), vector("y")
    for graph, message in [
        (Graph([x], [x + y]), "reads 'y', which is not one of its inputs"),
        (Graph([x, x], [x]), "lists one input twice"),
        (Graph([x, vector("x")], [x]), "2 inputs named 'x'"),
        (Graph([-x], []), "as an input"),
        (Graph([x], [x, x], output_names="aa"), "2 outputs named 'a'"),
        (Graph([x], [ops.call(x, body=Graph([y], [y]))]), "not a tensor"),
        (Graph([x], ops.unpack(ops.call(x, body=Graph([y], [x + y], name="inner")))), "inner reads 'x'"),
    ]:
        with pytest.raises(VerifyError, match=message):
            verify(graph)


def test_nodes_are_immutable_and_have_no_truth_value():
    node = ops.sum(vector("x"))
    with pytest.raises(AttributeError):
        node.operands = ()
    with pytest.raises(AttributeError):
        node.attrs.axes = ()
    with pytest.raises(GraphcError, match="no truth value"):
        bool(node)


def test_constants_compare_by_their_bits():
    assert Literal(np.array(np.nan)) == Literal(np.array(np.nan))
    assert Literal(np.array(0.0)) != Literal(np.array(-0.0))
    assert Literal(np.zeros(1, np.int32)) != Literal(np.zeros(1, np.float32))


def test_an_error_quotes_the_line_of_python_source_only(tmp_path):
    for name, quoted in [("model.py", True), ("notes.txt", False)]:
        (tmp_path / name).write_text("y = a @ b\n")
        with pytest.raises(ShapeError) as raised, building_at(Origin(str(tmp_path / name), 1, "f")):
            vector("a") @ vector("b")
        assert f"{name}:1 in f" in str(raised.value)
        assert ("y = a @ b" in str(raised.value)) == quoted


def test_to_networkx_keeps_each_use():
    x = vector("x")
    square = x * x
    network = Graph([x], [y := square + x]).to_networkx()
    assert list(networkx.topological_sort(network)) == [x, square, y]
    assert set(network.edges) == {(x, square, 0), (x, square, 1), (square, y, 0), (x, y, 1)}


def test_importing_graphc_loads_no_dependency_but_numpy():
    code = "import sys, graphc; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "numpy" in loaded
    assert not loaded & {"llvmlite", "ml_dtypes", "networkx", "onnx", "platformdirs", "rich", "safetensors", "typer"}
