"""Halos: an image that a convolution will pad is stored with that border from the start, which saves a copy."""

from collections.abc import Iterator

import numpy as np

from graphc import ops
from graphc.ir import Format, Graph, Node, is_half
from graphc.ir.sizes import is_open

from ..memory.regions import Padding
from .registry import LOWERINGS, Contraction


def wanted_halos(graph: Graph) -> dict[Node, Padding]:
    halos: dict[Node, Padding] = {}
    for image, padding in _paddings(graph):
        if is_open(*(end for pair in padding for end in pair)):
            continue
        if image.ndim == 4 and image.format is Format.NHWC and image.size and not is_half(image.dtype):
            widest = np.maximum(padding, halos.get(image, 0))
            halos[image] = tuple(map(tuple, widest.tolist()))
    return {image: halo for image, halo in halos.items() if np.any(halo)}


def _paddings(graph: Graph) -> Iterator[tuple[Node, Padding]]:
    for node in graph.nodes:
        if node.op is ops.fused:
            operands = dict(zip(node.attrs.body.inputs, node.operands))
            yield from ((operands[x], padding) for x, padding in _paddings(node.attrs.body) if x in operands)
        elif isinstance(row := LOWERINGS.get(node.op), Contraction) and (padding := row.padding(node)):
            yield node.operands[0], padding
