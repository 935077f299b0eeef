"""One description of the machine steers the passes and the back end."""

from dataclasses import replace

import numpy as np

import graphc
from graphc import ops
from graphc.ir import Graph, parse_type
from graphc.target import current_target, host_target, named_target, targeting


def test_the_default_is_the_host_unless_a_cpu_is_named(monkeypatch):
    monkeypatch.delenv("GRAPHC_CPU", raising=False)
    assert current_target() is host_target()
    with targeting(neon := named_target("generic", "aarch64-linux-gnu")):
        assert current_target() is neon
    assert (neon.vector_bytes, neon.vector_registers, neon.has_fma, neon.is_x86) == (16, 32, True, False)


def test_passes_and_schedules_follow_the_target():
    x = ops.input(type=parse_type("float32[1,64,32,32]"))
    graph, host = Graph([x], [ops.conv(x, ops.const(np.ones((64, 64, 3, 3), "float32")), padding=1)]), host_target()
    assert "conv_winograd" in str(graphc.optimize(graph))
    with targeting(
        replace(host, vector_bytes=16, vector_registers=6, costs=replace(host.costs, winograd_kernels=1e12))
    ):
        compiled = graphc.compile(graph)
    assert "conv_winograd" not in str(compiled.graph)
    assert "tile 4 rows x 1 vectors of 4" in compiled.executable.listing("loops")
    assert compiled(np.ones(x.shape, "float32"))[0, 0, 1, 1] == 576
