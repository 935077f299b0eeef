"""Cuts a convolution's outputs into sets that each see the same taps, and so are an ordinary, unpadded convolution."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from graphc import ops
from graphc.ir import Node
from graphc.ir.sizes import is_open

_THIN_BORDER = 3
_MAX_SEGMENTS = 25
_WEIGHT_ROWS = 16
"""Reading a weight costs as much as multiplying it with so many rows."""
_MAX_SEPARATE_PHASES = 4


@dataclass
class Segment:
    """Neighbouring outputs along one axis, with those of their taps that are inside the image."""

    outputs: range
    taps: range


def _segments(outputs: int, size: int, window: int, stride: int, before: int, dilation: int) -> list[Segment]:
    def inside(output: int) -> range:
        start = output * stride - before
        return range(max(-(start // dilation), 0), min(-((start - size) // dilation), window))

    # Only where a tap enters or leaves the image can anything change.
    edges = (-((tap * dilation - before - end) // stride) for tap in range(window) for end in (0, size))
    cuts = sorted({0, outputs, *(edge for edge in edges if 0 < edge < outputs)})
    return [Segment(range(first, stop), inside(first) or range(0)) for first, stop in itertools.pairwise(cuts)]


def segments_by_axis(node: Node) -> list[list[Segment]] | None:
    """For a convolution that would spend much of its time on its padding, as one with a large dilation does."""
    if node.op is not ops.conv:
        return None
    (x, weight), attrs, ends = node.operands, node.attrs, sum(node.attrs.padding, ())
    if is_open(*x.shape[2:], *weight.shape, *ends, *attrs.strides, *attrs.dilations) or max(ends) <= _THIN_BORDER:
        return None
    geometry = node.shape[2:], x.shape[2:], weight.shape[2:], attrs.strides, ends[::2], attrs.dilations
    found = list(map(_segments, *geometry))
    if math.prod(map(len, found)) > _MAX_SEGMENTS or not x.size:
        return None
    work = sum(
        math.prod(len(s.taps) for s in block) * (math.prod(len(s.outputs) for s in block) + _WEIGHT_ROWS)
        for block in itertools.product(*found)
    )
    return found if work < 0.7 * math.prod(weight.shape[2:]) * (math.prod(node.shape[2:]) + _WEIGHT_ROWS) else None


@dataclass
class Phase:
    """The outputs `first, first + stride, ...` of a transposed convolution along one axis."""

    first: int
    count: int
    taps: range
    """Those that reach these outputs, last first."""
    start: int
    """The input that the first of those taps carries to the first output."""
    spacing: int
    width: int = 1
    """How many neighbouring phases it stands for. Each reads the same inputs as the one before, with the next taps."""


def _phases(size: int, window: int, stride: int, before: int, dilation: int) -> Iterator[Phase]:
    step = stride // math.gcd(stride, dilation)
    for first in range(stride if is_open(size) else min(stride, size)):
        reaching = [tap for tap in range(window) if (first + before - tap * dilation) % stride == 0]
        taps = range(reaching[-1], -1, -step) if reaching else range(0)
        start = (first + before - taps.start * dilation) // stride if reaching else 0
        yield Phase(first, (size - first + stride - 1) // stride, taps, start, step * dilation // stride)


def _merged(phases: Sequence[Phase]) -> list[Phase]:
    merged = [*phases[:1]]
    for phase in phases[1:]:
        last = merged[-1]
        is_next = list(phase.taps) == [tap + last.width for tap in last.taps]
        if is_next and (phase.count, phase.start) == (last.count, last.start):
            merged[-1] = replace(last, width=last.width + 1)
        else:
            merged.append(phase)
    return merged


def phases_by_axis(node: Node) -> list[list[Phase]]:
    """Each combination of them is a kernel, so where they are many, those that are alike become a loop."""
    attrs = node.attrs
    geometry = zip(node.shape[2:], node.operands[1].shape[2:], attrs.strides, attrs.padding, attrs.dilations)
    found = [list(_phases(size, taps, stride, before, step)) for size, taps, stride, (before, _), step in geometry]
    return found if math.prod(map(len, found)) <= _MAX_SEPARATE_PHASES else list(map(_merged, found))
