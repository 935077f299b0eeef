"""`graphc bench`: the time to compile and to call, and where in the kernels that time goes."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any

from graphc import api, ops
from graphc.errors import GraphcError, PassError
from graphc.execution import Compiled, KernelProfile, Profile, phase_seconds, timed
from graphc.ir import Array, Graph, Kind, Node, evaluate_graph
from graphc.rewrite import Pipeline, resolve_pipeline

from .racing import BUILDS, Call, Comparison, compare, seconds_of
from .sizes import describe_sizes
from .sources import Source

_ROUNDS, _ROUND_SECONDS = 7, 0.05
_SETTLE_SECONDS = 0.05


class Peer(StrEnum):
    NUMPY = "numpy"
    ONNXRUNTIME = "onnxruntime"


@dataclass
class Benchmark:
    compile_seconds: dict[str, float]
    """By phase."""
    call_seconds: dict[str, float]
    """For graphc, and for the peer if there is one."""
    profile: Profile | None
    sizes: dict[str, int] = field(default_factory=dict)
    """The values of the open sizes."""
    comparison: Comparison | None = None
    """The time with a second pipeline, over that with the first."""

    def as_json(self) -> str:
        report: dict[str, Any] = {"compile_seconds": self.compile_seconds, "call_seconds": self.call_seconds}
        if self.sizes:
            report["sizes"] = self.sizes
        if self.comparison:
            ratio, low, high, _ = self.comparison
            report["comparison"] = {
                "ratio": ratio,
                "low": low,
                "high": high,
                "beyond_noise": self.comparison.is_beyond_noise,
            }
        if self.profile:
            report["arena_bytes"], report["limits"] = self.profile.arena_bytes, self.profile.limits._asdict()
            report["kernels"] = list(map(_kernel_row, self.profile.kernels))
        return json.dumps(report, indent=1) + "\n"

    def __str__(self) -> str:
        phases = ", ".join(f"{phase} {seconds * 1e3:.1f}" for phase, seconds in self.compile_seconds.items())
        lines = [f"compile  {sum(self.compile_seconds.values()) * 1e3:.1f} ms ({phases})"]
        if self.sizes:
            lines.append(f"sizes    {describe_sizes(self.sizes)}")
        for engine, seconds in self.call_seconds.items():
            is_peer = engine != "graphc" and not self.comparison
            ratio = f", {seconds / self.call_seconds['graphc']:.2f} times graphc's" * is_peer
            lines.append(f"call     {seconds * 1e6:,.2f} us with {engine}{ratio}")
        if self.comparison:
            lines.append(f"verdict  {_verdict(self.comparison)}")
        if self.profile:
            limits = self.profile.limits
            lines += [
                f"arena    {self.profile.arena_bytes:,} bytes",
                f"machine  {limits.cpu}: {limits.flops_on_one_core / 1e9:.0f} GFLOP/s on one core; "
                f"with {limits.threads} threads {limits.flops / 1e9:.0f} GFLOP/s, "
                f"{limits.cache_bytes_per_second / 1e9:.0f} GB/s from cache, "
                f"{limits.memory_bytes_per_second / 1e9:.0f} GB/s from memory",
                f"\n{'us':>10} {'GFLOP/s':>8} {'GB/s':>7} {'threads':>7}  kernel",
            ]
            for row in map(_kernel_row, self.profile.kernels):
                figures = f"{row['seconds'] * 1e6:10.2f} {row['gflops']:8.1f} {row['gbps']:7.1f}"
                lines.append(
                    f"{figures} {limits.threads if row['parallel'] else 1:7}  {row['kernel']}  {row['origin']}".rstrip()
                )
        return "\n".join(lines) + "\n"


def _verdict(comparison: Comparison) -> str:
    ratio, low, high, _ = comparison
    figures = f"it takes {ratio:.2f} times as long, between {low:.2f} and {high:.2f}"
    if not comparison.is_beyond_noise:
        return f"the second pipeline is within the noise of the first: {figures}"
    return f"the second pipeline is {'slower' if ratio > 1 else 'faster'}, beyond the noise: {figures}"


def _kernel_row(kernel: KernelProfile) -> dict[str, Any]:
    node, nanoseconds = kernel.node, max(kernel.seconds * 1e9, 1)
    members: Sequence[Node] = [] if node is None else node.attrs.body.nodes if node.op is ops.fused else [node]
    names = dict.fromkeys(m.op.name for m in members if m is node or (m.operands and m.op.kind is not Kind.VIEW))
    return {
        "kernel": "copy" if node is None else f"{'+'.join(names)} {node.type}",
        "origin": "" if node is None else str(node.origin or ""),
        "seconds": kernel.seconds,
        "gflops": kernel.flops / nanoseconds,
        "gbps": kernel.bytes / nanoseconds,
        "parallel": kernel.parallel,
        "schedule": kernel.schedule,
    }


def bench(
    source: Source,
    opt_level: int = 2,
    backend: str = "llvm",
    passes: Pipeline | None = None,
    against: Peer | Pipeline | None = None,
) -> Benchmark:
    """`against` is another engine, or a second pipeline."""
    peer = next((peer for peer in Peer if peer == against), None)
    second = None if peer or against is None else _second_pipeline(against, opt_level)
    with phase_seconds() as phases:
        with timed("read"):
            graph = source.graph()
        compiled = Compiled(graph, opt_level, backend, passes)
    inputs = source.arrays(graph)
    calls: dict[str, Call] = {"graphc": partial(compiled, *inputs)}
    if peer is Peer.NUMPY:
        calls[peer] = source.untraced() or partial(evaluate_graph, graph, inputs)
    elif peer is Peer.ONNXRUNTIME:
        calls[peer] = _onnxruntime_call(graph, inputs)
    if second is None:
        seconds, comparison = _race(calls), None
    else:
        graphs = compiled.graph, Compiled(graph, opt_level, backend, second).graph
        comparison = compare(*([partial(Compiled(g, 0, backend), *inputs) for _ in range(BUILDS)] for g in graphs))
        label = against if isinstance(against, str) else "the second pipeline"
        seconds = dict(zip(["graphc", label], comparison.seconds))
    sizes = {name.name: value for name, value in source.sizes.items()}
    return Benchmark(dict(phases), seconds, compiled.executable.profile(*inputs), sizes, comparison)


def _second_pipeline(against: Pipeline, opt_level: int) -> Pipeline:
    try:
        return resolve_pipeline(opt_level, against)
    except PassError as error:
        raise PassError(f"--against takes {', '.join(Peer)} or a pipeline, such as O2,-fuse: {error}") from None


def _race(calls: dict[str, Call]) -> dict[str, float]:
    """The engines take turns, so that drift hits them alike."""
    rounds: dict[str, list[float]] = {engine: [] for engine in calls}
    for _ in range(_ROUNDS):
        for engine, call in calls.items():
            time.sleep(_SETTLE_SECONDS * (len(calls) > 1))  # the other engine's threads spin for a while
            rounds[engine].append(seconds_of(call, _ROUND_SECONDS))
    return {engine: statistics.median(times) for engine, times in rounds.items()}


def _onnxruntime_call(graph: Graph, inputs: Sequence[Array]) -> Callable[[], object]:
    try:
        import onnxruntime
    except ImportError:
        raise GraphcError("--against onnxruntime needs that package: pip install onnxruntime") from None
    onnxruntime.disable_telemetry_events()
    with tempfile.TemporaryDirectory() as folder:
        api.save(graph, path := Path(folder, "model.onnx"))
        try:
            session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise GraphcError(f"ONNX Runtime cannot run this graph: {error}") from None
    return partial(session.run, None, dict(zip(graph.input_names, inputs)))
