"""Halos: an image that a convolution will pad is stored with that border from the start, which saves a copy."""

from collections.abc import Iterator

import numpy as np

from graphc import ops
from graphc.ir import Format, Graph, Node, is_half

from ..cpu.kernel import Axis, Kernel, Launch
from ..cpu.point import Point, index_value
from ..loops.index import Index, Var, unflatten
from ..memory.regions import Padding, Region
from .formulas import Number, load
from .products import transposed_padding
from .winograd import winograd_padding

_ZEROED_AT_ONCE = 32


def wanted_halos(graph: Graph) -> dict[Node, Padding]:
    halos: dict[Node, Padding] = {}
    for image, padding in _paddings(graph):
        if image.ndim == 4 and image.format is Format.NHWC and image.size and not is_half(image.dtype):
            widest = np.maximum(padding, halos.get(image, 0))
            halos[image] = tuple(map(tuple, widest.tolist()))
    return {image: halo for image, halo in halos.items() if np.any(halo)}


def _paddings(graph: Graph) -> Iterator[tuple[Node, Padding]]:
    for node in graph.nodes:
        if node.op is ops.fused:
            operands = dict(zip(node.attrs.body.inputs, node.operands))
            yield from ((operands[x], padding) for x, padding in _paddings(node.attrs.body) if x in operands)
        elif node.op is ops.conv or node.op is ops.conv_weight_grad:
            yield node.operands[0], node.attrs.padding
        elif node.op is ops.conv_transpose:
            yield node.operands[0], transposed_padding(node)
        elif node.op is ops.conv_winograd:
            yield node.operands[0], winograd_padding(node)


def with_halo(image: Node, halo: Padding) -> Region:
    (top, bottom), (left, right) = halo
    batch, channels, height, width = image.shape
    whole = Region.of(image.tensor_type.with_shape((batch, channels, top + height + bottom, left + width + right)))
    return whole._replace(shape=image.shape, offset=top * whole.strides[2] + left * whole.strides[3], halo=halo)


def halo_kernel(image: Region) -> Launch:
    """Zeroes the border. Each line of the padded image is a task, for the thread that writes its inside."""
    (top, _), (left, right) = image.halo
    whole, kernel = image.padded(image.halo), Kernel([image.buffer])
    batch, channels, height, width = whole.shape
    flat = whole._replace(shape=(batch * height, width * channels), strides=(width * channels, 1))

    def zero(line: Index, start: int, count: int) -> None:
        along = Var(count * channels)
        for span in Axis(along, _ZEROED_AT_ONCE).spans(kernel):
            point = Point(kernel).at(along, span)
            point.store(load(flat, [line, Index.of(along) + start * channels]), point.value(Number(image.dtype, 0)))

    with kernel.count(batch * height, kernel.divide(batch * height)) as line:
        row = index_value(kernel.builder, unflatten(line, [batch, height])[1] - top)
        with kernel.builder.when((row >= 0) & (row < image.shape[2])):
            zero(line, 0, left)
            zero(line, width - right, right)
        with kernel.builder.otherwise():
            zero(line, 0, width)
    return kernel.launch()
