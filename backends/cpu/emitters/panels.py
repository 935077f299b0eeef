"""Decodes a panel of a quantized right onto the stack, where the tiles that follow read it as plain floats."""

from graphc.ir import FLOAT32, TensorType

from ...kernels.formulas import Formula, Load, load
from ...kernels.products import ProductLoops
from ...loops.index import Index, indices
from ...memory.regions import Region, Space
from ..schedules import TileSchedule
from .kernel import KernelBuilder, Span
from .point import Point


def panel_place(loops: ProductLoops, tile: TileSchedule) -> Load:
    """Where a term of right lies once its panel is decoded."""
    panel = Region.of(TensorType(FLOAT32, (*(var.extent for var in loops.depth), tile.width)), Space.LOCAL)
    return load(panel, [*indices(loops.depth), divmod(Index.of(loops.column), tile.width)[1]])


def decode_panel(
    kernel: KernelBuilder, loops: ProductLoops, right: Formula, place: Load, panel: Span, lanes: int
) -> None:
    """Right is packed, so whole vectors can be read. The fields of a word are written out, each with its own shift."""
    block, word, field = loops.depth
    with kernel.count(block.extent) as at_block, kernel.count(word.extent) as at_word:
        for first in range(0, panel.count, lanes):
            vector = Point(kernel).at(loops.column, Span(panel.start + first, lanes, lanes))
            for number in range(field.extent):
                point = vector.given({block: at_block, word: at_word, field: Index(number)})
                point.store(place, point.value(right))
