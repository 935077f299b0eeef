"""Quantizes a graph, and measures what that does to its results."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from graphc import ops
from graphc.errors import PassError
from graphc.ir import Array, Graph, Node, is_inexact
from graphc.quantization.plan import Plan, make_plan
from graphc.quantization.running import results_of
from graphc.quantization.samples import Call, Samples, calls_from
from graphc.quantization.settings import checked_settings
from graphc.rewrite.keeping import kept_by

from .sources import Source

_MEASURED_CALLS = 16
_LISTED_LAYERS = 5


@dataclass(frozen=True)
class OutputError:
    name: str
    relative: float
    """The norm of the difference over the norm of the float result; for integers, the share that differ."""
    largest: float


@dataclass(frozen=True)
class LayerError:
    name: str
    op: str
    form: str
    error: float
    """The largest relative error of any output, when this layer alone is quantized."""


@dataclass(frozen=True)
class QuantizationReport:
    mode: str
    measured_on: str
    bytes_before: int
    bytes_after: int
    outputs: list[OutputError]
    layers: list[LayerError]
    """The worst first."""
    skipped: list[dict[str, str]]

    def as_json(self) -> str:
        """JSON has no infinity, so an error that is not finite is null."""
        fields = asdict(self, dict_factory=lambda pairs: {k: None if v == math.inf else v for k, v in pairs})
        return json.dumps(fields, indent=1) + "\n"

    def __str__(self) -> str:
        forms = ", ".join(f"{count} {form}" for form, count in Counter(layer.form for layer in self.layers).items())
        lines = [f"quantized: {forms}"]
        lines += [f"left {n}: {reason}" for reason, n in Counter(entry["reason"] for entry in self.skipped).items()]
        lines.append(f"constants: {self.bytes_before / 1e6:.3g} MB became {self.bytes_after / 1e6:.3g} MB")
        lines += ["", f"error on {self.measured_on}"]
        rows = [(x.name, f"{x.relative:.2e}", f"{x.largest:.2e}") for x in self.outputs]
        lines += _table([("output", "relative", "largest"), *rows])
        lines += ["", "layers that cause most of it, each quantized alone"]
        worst = [(x.name, x.op, x.form, f"{x.error:.2e}") for x in self.layers[:_LISTED_LAYERS]]
        return "\n".join([*lines, *_table([("layer", "op", "form", "relative"), *worst])]) + "\n"


class Quantized(NamedTuple):
    graph: Graph
    report: QuantizationReport


def quantize_source(
    source: Source,
    mode: str | None = None,
    *,
    samples: Samples | None = None,
    keep: str | Iterable[str] = (),
    block: int = 32,
    full_range: bool = False,
) -> Quantized:
    """As `graphc.quantize`, with a report that is measured on the samples, in any mode, or on the source's inputs."""
    settings = checked_settings(mode, samples is not None, keep, block, full_range)
    graph = source.graph()
    for name in settings.keep:
        if not any(kept_by(node, [name]) for node in graph.walk()):
            raise PassError(f"keep names {name!r}, which is no op, module or ONNX node of {graph.name}")
    calls = [source.arrays(graph)] if samples is None else calls_from(samples, graph)
    plan = make_plan(graph, settings, calls)
    if not plan.edits:
        reasons = "; ".join(f"{_name_of(layer)}: {reason}" for layer, reason in list(plan.skipped.items())[:3])
        raise PassError(f"there is nothing to quantize: {reasons or 'no product or lookup has a constant weight'}")
    quantized, measured = plan.result(), calls[:: -(-len(calls) // _MEASURED_CALLS)]
    if samples is None:
        inputs = "the given inputs" if source.has_values else "random inputs; --calibrate gives real ones"
    else:
        inputs = "the samples" if len(measured) == len(calls) else f"{len(measured)} of the samples' {len(calls)} calls"
    errors, layers = _measure(plan, measured)
    skipped = [{"name": _name_of(node), "op": node.op.name, "reason": why} for node, why in plan.skipped.items()]
    sizes = _stored_bytes(plan.graph), _stored_bytes(quantized)
    return Quantized(quantized, QuantizationReport(str(settings.mode), inputs, *sizes, errors, layers, skipped))


def _measure(plan: Plan, calls: Sequence[Call]) -> tuple[list[OutputError], list[LayerError]]:
    """One compiled graph serves every choice of layers. Each layer alone is tried on the first call only."""
    forms = {edit.layer: edit.form for edit in reversed(plan.edits)}
    layers, count = sorted(forms, key=lambda layer: layer.order), len(forms)
    trials = [[*call, np.full(count, is_on)] for is_on in (False, True) for call in calls]
    trials += [[*calls[0], np.arange(count) == position] for position in range(count)]
    results = results_of(plan.switchable(layers), trials)
    expected, found = list(islice(results, len(calls))), list(islice(results, len(calls)))
    blamed = []
    for layer, alone in zip(layers, results):
        error = max(output.relative for output in _errors(plan.graph, expected[:1], [alone]))
        blamed.append(LayerError(_name_of(layer), layer.op.name, forms[layer], error))
    return _errors(plan.graph, expected, found), sorted(blamed, key=lambda layer: -layer.error)


def _errors(graph: Graph, expected: Sequence[Sequence[Array]], found: Sequence[Sequence[Array]]) -> list[OutputError]:
    outputs = zip(graph.output_names, zip(*expected), zip(*found))
    return [OutputError(name, *_distance(wanted, given)) for name, wanted, given in outputs]


def _distance(expected: Sequence[Array], found: Sequence[Array]) -> tuple[float, float]:
    if any(a.shape != b.shape for a, b in zip(expected, found)):
        return math.inf, math.inf
    wide = np.complex128 if expected[0].dtype.kind == "c" else np.float64
    a, b = (np.concatenate([array.ravel() for array in arrays]).astype(wide) for arrays in (expected, found))
    finite = np.isfinite(a)  # a masked score stays masked
    difference = np.abs(a[finite] - b[finite])
    if not difference.any():
        return 0.0, 0.0
    if not np.isfinite(difference).all():
        return math.inf, math.inf
    if not is_inexact(expected[0].dtype):
        return float(np.mean(difference > 0)), float(difference.max())
    norm = float(np.linalg.norm(a[finite]))
    return float(np.linalg.norm(difference)) / norm if norm else math.inf, float(difference.max())


def _stored_bytes(graph: Graph) -> int:
    """As ONNX stores them, where the integers of blocks take 4 bits if they fit."""
    nodes = list(graph.walk())
    sizes = {node.attrs.value: node.tensor_type.nbytes for node in nodes if node.op is ops.constant}
    for node in nodes:
        if node.op is ops.dequantize and node.attrs.block and all(x.op is ops.constant for x in node.operands):
            literals = [x.attrs.value for x in node.operands[::2]]
            if all(int(x.array.max(initial=0)) - int(x.array.min(initial=0)) < 16 for x in literals):
                sizes |= {x: x.array.size // 2 for x in literals}
    return sum(sizes.values())


def _name_of(node: Node) -> str:
    """What `keep` matches, if it has a name."""
    return (node.origin.name or str(node.origin)) if node.origin else node.op.name


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
