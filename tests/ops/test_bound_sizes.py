"""A size that depends on values belongs to the node that binds it."""

import numpy as np
import pytest

import graphc
from graphc import Graph, ops
from graphc.errors import ShapeError, VerifyError
from graphc.ir import FLOAT32, TensorType, verify
from graphc.ir.sizes import Assumptions, assuming, symbol
from graphc.ops.open_sizes import with_bound_sizes

X = np.array([1, -2, 3, 4, -5, 6], "float32")


def vector(size):
    return ops.input(type=TensorType(FLOAT32, (size,)))


def positive(x):
    return ops.gather(x, ops.flat_nonzero(x > 0), axis=0)


def closed(function, size):
    with assuming(Assumptions(records=True)):
        return Graph([x := vector(size)], with_bound_sizes([function(x)]))


def test_no_result_need_have_the_size(backend):
    compiled = graphc.compile(closed(lambda x: ops.max(positive(x)), symbol("n")), backend=backend)
    assert (compiled(X), compiled(X[:3])) == (6, 3)


def test_two_nodes_may_bind_one_name(backend):
    x, y = vector(2), vector(6)
    graph = Graph([x, y], [*closed(positive, 2).inline([x]), *closed(positive, 6).inline([y])])
    assert [result.tolist() for result in graphc.compile(graph, backend=backend)(X[:2], X)] == [[1], [1, 3, 4, 6]]


def test_two_nodes_may_ask_opposite_things_of_one_name(backend):
    x, y = vector(0), vector(symbol("n"))
    none, some = closed(positive, 0), closed(lambda x: ops.max(positive(x)), symbol("n"))
    results = graphc.compile(Graph([x, y], [*none.inline([x]), *some.inline([y])]), backend=backend)(X[:0], X)
    assert [result.tolist() for result in results] == [[], 6]


def test_a_body_binds_its_own_sizes_once(backend):
    def totals(x):
        row = vector(3)
        body = Graph([row], with_bound_sizes([ops.sum(positive(row))]))
        return ops.unpack(ops.scan(ops.reshape_to(x, (2, 3)), body=body, length=2, carries=0, sequences=1))[0]

    assert graphc.compile(closed(totals, 6), backend=backend)(X).tolist() == [4, 10]


@pytest.mark.parametrize("backend", ["interpreter", "llvm", "emulator"])
def test_a_count_that_cannot_be_large_enough_is_refused(backend):
    def windows(x):
        pooled = ops.sum_pool(ops.reshape_to(kept := positive(x), (1, 1, kept.size)), window=[4])
        return ops.sort(ops.sort(ops.broadcast_to(pooled, (40, *pooled.shape[1:])), 0) * 2, 2)

    compiled = graphc.compile(closed(windows, symbol("n")), backend=backend)
    with pytest.raises(ShapeError, match="must hold"):
        compiled(X[:1])
    assert compiled(X).ravel().tolist() == [28] * 40


def test_a_condition_may_fail_whatever_the_count(backend):
    graph = closed(lambda x: ops.max(ops.slice_axis(x, 0, 0, ops.size_from(ops.sum(x)))), symbol("n"))
    with pytest.raises(ShapeError):
        graphc.compile(graph, backend=backend)(X[:0])


@pytest.mark.parametrize("size", [6, symbol("n")], ids=str)
def test_a_call_may_bind_a_size_that_nothing_reads(size):
    body, x = closed(lambda x: ops.sum(positive(x)), size), vector(size)
    both = Graph(body.inputs, [*body.outputs, body.inputs[0] * 2])
    compiled = graphc.compile(Graph([x], ops.unpack(ops.call(x, body=both))[1:]), 0)
    assert compiled(X).tolist() == (X * 2).tolist()


def test_a_loop_cannot_return_a_size_that_its_body_binds():
    rows = ops.input(type=TensorType(FLOAT32, (2, 3)))
    graph = Graph([rows], ops.unpack(ops.scan(rows, body=closed(positive, 3), length=2, carries=0, sequences=1)))
    with pytest.raises(VerifyError, match="a result of scan cannot have the size count0"):
        verify(graph)


def test_the_size_of_an_input_cannot_be_bound():
    x, y = vector(3), vector(symbol("count0"))
    with pytest.raises(VerifyError, match="binds the size count0, which an input has already"):
        verify(Graph([x, y], closed(positive, 3).inline([x])))
