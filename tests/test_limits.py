"""Limits, memory that runs out, and saves that do not finish."""

import cProfile
import subprocess
import sys

import numpy as np
import pytest

import graphc
from graphc import ops
from graphc.ir import BOOL, FLOAT32, Graph, TensorType, limits
from graphc.ir.limits import LimitError
from graphc.ops import pooling


def scalar():
    return ops.input(type=TensorType(FLOAT32, ()))


def nested(depth):
    graph = Graph([x := scalar()], [x + 1])
    for _ in range(depth):
        x, y = scalar(), scalar()
        graph = Graph([x], ops.unpack(ops.cond(ops.astype(x, BOOL), x, then=graph, otherwise=Graph([y], [y]))))
    return graph


def test_nesting_up_to_the_limit_works(backend):
    graph = graphc.parse(str(nested(limits.MAX_NESTING)))
    assert graphc.compile(graph, 1, backend)(np.float32(2)) == 3
    with pytest.raises(LimitError, match="nest 48 deep at most"):
        graphc.compile(nested(2000), backend=backend)


def test_python_that_nests_too_deeply_is_refused():
    def branches(x, depth):
        return graphc.cond(x > 0, lambda x: branches(x, depth - 1), lambda x: x, x) if depth else x

    with pytest.raises(LimitError, match="nest 48 deep at most"):
        graphc.trace(branches)(np.float32(1), 400)
    chain = [np.ones(2)]
    for _ in range(2000):
        chain = [chain]
    with pytest.raises(LimitError, match="nested too deeply"):
        graphc.trace(lambda chain: 0)(chain)


def test_subgraphs_that_double_at_each_depth_are_refused():
    graph = Graph([x := scalar()], [x + 1])
    for _ in range(40):
        (once,) = ops.unpack(ops.call(x := scalar(), body=graph))
        graph = Graph([x], ops.unpack(ops.call(once, body=graph)))
    with pytest.raises(LimitError, match="200,000 ops at most"):
        graphc.compile(graph)


def test_a_python_loop_without_end_is_refused_at_its_line(monkeypatch):
    def runaway(x):
        while True:
            x = x + 1

    monkeypatch.setattr(limits, "MAX_NODES", 500)
    with pytest.raises(LimitError, match=r"graphc.scan(.|\n)*x = x \+ 1"):
        graphc.trace(runaway)(np.ones(2))


def test_rank_and_bytes():
    x = np.ones([2] + [1] * (limits.MAX_RANK - 1))
    assert graphc.trace(lambda x: (x + x).sum(axis=0))(x).item() == 4
    with pytest.raises(LimitError, match="64 axes at most"):
        graphc.compile(Graph([y := scalar()], [ops.reshape_to(y, [1] * 65)]))
    with pytest.raises(LimitError, match="too large"):
        graphc.trace(lambda x: (x[:, None] * x).sum())(np.ones(1_000_000))


def test_the_work_of_a_compile_grows_linearly():
    def calls(layers):
        def chain(x, weight):
            for i in range(layers):
                x = (np.abs(x) / x.sum(axis=1, keepdims=True) if i % 4 else np.tanh(x @ weight)) * 0.5 + x[::-1]
            return x

        graph, profile = graphc.trace(chain).graph(np.ones((8, 8)), np.ones((8, 8))), cProfile.Profile()
        profile.runcall(graphc.compile, graph)
        return sum(entry.callcount for entry in profile.getstats())

    _, few, many = map(calls, [4, 40, 320])
    assert many < 9 * few


def python(program, folder):
    prelude = "import os, resource, signal, numpy as np, pytest, graphc\n"
    return subprocess.run([sys.executable, "-c", prelude + program], cwd=folder, capture_output=True, text=True)


OUT_OF_MEMORY = """
resource.setrlimit(resource.RLIMIT_AS, (2**35, 2**35))
for body in (lambda x: x[:, None] * x, lambda x: np.cumsum(x[:, None] * x, axis=0)[-1]):
    function = graphc.trace(body)
    for _ in range(2):
        with pytest.raises(MemoryError, match=r"Unable to allocate [0-9.,]+ [MG]iB"):
            function(np.ones(100_000))
    assert function(np.ones(2)).sum() == 4
"""

FULL_DISK = """
def saves(size):
    weight = np.full((size, 2), size, np.float32)
    graph = graphc.trace(lambda x: x @ weight).graph(np.ones((1, size), np.float32))
    yield lambda: graphc.save(graph, "m.gir")
    yield lambda: graphc.save(graph, "m.onnx")
    yield lambda: graphc.build(graph, "m")
    yield lambda: graphc.checkpoint.save("m.safetensors", weight=graphc.tensor(weight))

def contents():
    return {name: open(name, "rb").read() for name in os.listdir() if not name.startswith(".")}

for save in saves(100):
    save()
before = contents()
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for save in saves(5000):
    with pytest.raises(graphc.GraphcError, match="cannot write"):
        save()
    assert sorted(os.listdir()) == sorted(before) and contents() == before

    if (child := os.fork()) == 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # the kernel now kills it in the middle of the write
        save()
    assert os.WTERMSIG(os.waitpid(child, 0)[1]) == signal.SIGXFSZ and contents() == before
    for name in set(os.listdir()) - set(before):
        os.remove(name)
"""


@pytest.mark.parametrize("program", [OUT_OF_MEMORY, FULL_DISK], ids=["out of memory", "a full disk and a kill"])
def test_exhaustion_loses_nothing(program, tmp_path):
    result = python(program, tmp_path)
    assert result.returncode == 0, result.stderr


def test_building_a_pool_takes_no_memory_for_its_image(backend, monkeypatch):
    huge = ops.input(type=TensorType(FLOAT32, (1, 1, 2**36)))
    assert ops.avg_pool(huge, window=3, padding=1).shape == huge.shape
    monkeypatch.setattr(pooling, "_MAX_COUNTED_AHEAD", 0)
    x = ops.input(type=TensorType(FLOAT32, (1, 1, 5)))
    pool = graphc.compile(Graph([x], [ops.avg_pool(x, window=3, padding=1)]), backend=backend)
    assert pool(np.float32([[[2, 4, 6, 8, 10]]])).tolist() == [[[3, 4, 6, 8, 9]]]
