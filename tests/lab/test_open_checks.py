"""`check` and profiles on graphs with open sizes."""

import numpy as np
import pytest

import graphc
from graphc import lab, ops
from graphc.backends.llvm import profiler
from graphc.ir import INT64, TensorType
from graphc.ir.sizes import Assumptions, assuming, is_open
from graphc.ops.open_sizes import with_bound_sizes
from graphc.rewrite import EXACT, rule

GRAPH = """graph f(%x: float32[n,m]) {
  %0 = reshape(%x, shape=[(n*m)])
  %1 = exp(%0)
  %2 = cumsum(%1, axis=0)
  %3 = abs(%2)
  return %3
}"""


@rule(ops.cumsum, numerics=EXACT, open_sizes=True)
def takes_an_open_size_for_one(node):
    return node.operands[0] if is_open(node.size) else None


@rule(ops.cumsum, numerics=EXACT)
def wrong_when_long(node):
    return node.operands[0] if node.size > 100 else None


def test_a_fault_that_needs_open_sizes_is_shrunk_with_them(tmp_path):
    fault = lab.check(graphc.parse(GRAPH), passes=[takes_an_open_size_for_one]).fault
    assert fault.culprit == "takes_an_open_size_for_one" and fault.graph.symbols and len(fault.graph.nodes) == 1
    assert graphc.load(fault.save(tmp_path).with_name("rule_takes_an_open_size_for_one.gir")).symbols


def test_a_rule_for_fixed_sizes_is_tried_at_each_shape():
    verdict = lab.check(graphc.parse(GRAPH), passes=[wrong_when_long], backend="interpreter")
    assert verdict.fault.culprit == "wrong_when_long" and "found with n=33, m=19" in str(verdict)


def test_edge_values_are_kept_from_a_size_with_no_bound():
    count = ops.input(type=TensorType(INT64, ()))
    with assuming(Assumptions(guards=True)):
        graph = graphc.Graph([count], with_bound_sizes([ops.iota(size=ops.size_from(ops.abs(count)))]))
    verdict = lab.check(graph, backend="interpreter")
    assert verdict.fault is None and list(verdict.trials) == ["random"]


def test_conditions_that_no_sizes_meet_are_named():
    with pytest.raises(graphc.GraphcError, match="found no values for n, where f needs"):
        lab.check(graphc.parse("graph f(%x: float32[n]) where n*n == 7 { return %x }"))


def test_a_profile_counts_the_work_of_its_own_call(monkeypatch):
    monkeypatch.setattr(profiler, "measure_limits", lambda target, load: None)
    text = "graph f(%x: float32[n,64], %w: float32[64,32]) { %0 = matmul(%x, %w) %1 = cumsum(%0, axis=0) return %1 }"
    executable, weight = graphc.compile(graphc.parse(text)).executable, np.ones((64, 32), np.float32)
    for n in (1, 300):
        profile = executable.profile(np.ones((n, 64), np.float32), weight)
        (product,) = (kernel for kernel in profile.kernels if kernel.node.op is ops.matmul)
        assert (product.flops, product.bytes) == (2 * n * 64 * 32, 4 * (n * 64 + 64 * 32 + n * 32))
        assert n * 32 * 4 <= profile.arena_bytes <= n * 32 * 4 + 256
