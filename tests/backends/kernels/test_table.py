"""An op runs natively by its row in the table, and never by its name."""

import importlib
import math
import subprocess
import sys

import numpy as np
import pytest

import graphc
from graphc import ops
from graphc.backends.kernels import Elementwise, Inline, libm, register_lowering, registry
from graphc.errors import GraphcError, UnsupportedError
from graphc.ir import OPS, Graph, Kind, Op, TensorType

X = np.array([0.5, 4.0, 5.0])


@pytest.fixture(autouse=True)
def forget_new_ops():
    known = dict(OPS)
    yield
    for name in OPS.keys() - known:
        registry.PLUGGED_IN.discard(OPS[name])
        registry.LOWERINGS.pop(OPS.pop(name), None)


def run(op, x=X, level=2):
    node = ops.input(type=TensorType.of(x))
    return graphc.compile(Graph([node], [op(node) * 2]), level)(x)


def test_every_primitive_has_a_row():
    importlib.import_module("graphc.backends.cpu.lowering")  # it adds the rows whose kernels call C
    built_in = [op for op in OPS.values() if op.infer.__module__.startswith("graphc.") and op.name in ops.__all__]
    assert {op.name for op in built_in if not op.expand and op not in registry.LOWERINGS} == {
        "input",
        "item",
        "fused",
        "real",
        "imag",
        "as_pairs",
        "from_pairs",
    }


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("name", ["gamma", "y1", "round", "asin", "load", "any", "quot"])
def test_an_elementwise_op_without_a_row_is_refused(name, level):
    with pytest.raises(UnsupportedError, match=f"cannot run {name}; give the op an `expand`, or a lowering"):
        run(ops.unary(name, np.negative), level=level)


@pytest.mark.parametrize("kind", [Kind.VIEW, Kind.ASSEMBLY, Kind.REDUCTION, Kind.CONTRACTION, Kind.OPAQUE])
def test_so_is_an_op_of_any_other_kind(kind):
    with pytest.raises(UnsupportedError, match="cannot run computed"):
        run(Op("computed", lambda x: x, np.flip, kind=kind, follows=lambda node: [(None,)], window=lambda node: ()))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_one_row_gives_an_op_native_code(dtype):
    gamma = ops.unary("gamma", np.vectorize(math.gamma))
    register_lowering(gamma, Elementwise(libm("tgamma")))
    np.testing.assert_allclose(
        run(gamma, X.astype(dtype)), [2 * math.sqrt(math.pi), 12, 48], rtol=np.finfo(dtype).eps * 4
    )


def test_a_new_view_is_index_arithmetic():
    reverse = Op("reverse", lambda x: x, np.flip, kind=Kind.VIEW, follows=lambda node: [(None,)])
    register_lowering(reverse, Inline(lambda formulas, node, at: formulas.at(*node.operands, [at[0] * -1 + 2])))
    assert run(reverse).tolist() == [10, 8, 1]


def test_a_row_of_the_wrong_form_is_refused():
    with pytest.raises(GraphcError, match=r"must be Elementwise\("):
        register_lowering(ops.unary("twice", np.negative), lambda x: x + x)


def test_a_row_that_would_never_be_used_is_refused():
    with pytest.raises(GraphcError, match="sigmoid has an `expand`"):
        register_lowering(ops.sigmoid, Elementwise(abs))


@pytest.mark.parametrize(
    ("emit", "error", "message"),
    [
        (lambda x: x // 2, TypeError, "unsupported operand"),
        (lambda x: x << x, GraphcError, "shift_left"),
        (lambda x: None, GraphcError, "lowering of mistaken must return a value"),
        (libm("tgama"), GraphcError, "cannot link"),
    ],
)
def test_a_mistake_in_a_row_is_an_error(emit, error, message):
    register_lowering(op := ops.unary("mistaken", np.negative), Elementwise(emit))
    with pytest.raises(error, match=message):
        run(op)


EDITED = """
import sys, numpy as np, graphc
from graphc.backends.kernels import Elementwise, register_lowering
register_lowering(op := graphc.ops.unary("scaled", np.negative), Elementwise(lambda x: x * int(sys.argv[1])))
print(graphc.compile(graphc.parse("graph f(%x: float32[]) { %0 = scaled(%x) return %0 }"))(1.0))
"""


def test_an_edited_row_never_gets_cached_code(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    assert [float(subprocess.check_output([sys.executable, "-c", EDITED, n])) for n in "23"] == [2, 3]
