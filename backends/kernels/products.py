"""Matmul and the convolutions, each described as a sum of products, and the choice of a kernel for that."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from graphc import ops
from graphc.ir import Node, Op, Shape, working_dtype

from ..cpu.tile_costs import Loops, Tile, choose_tile, extent_of
from ..cpu.tiles import tile_kernel
from ..loops.index import Index, Var, indices, variables
from ..loops.machine import CACHE_LINE
from ..memory.regions import Padding, Space
from .context import Held, Workshop
from .formulas import Apply, Formula, Given, Load, Place, cast, load
from .nest import Assignment, Body, LoopNest, new_place

Epilogue: TypeAlias = Callable[[Place, Formula], Body]

_UNPACKED_BYTES = 96 * 1024
_CHUNK_BYTES = 128 * 1024
_MAX_CHUNKS = 64
_FEW = 2
_FIRST_LEVEL_BYTES = 24 * 1024
_NEAR_SPLIT_CYCLES, _FAR_SPLIT_CYCLES = 0.75, 2.5  # from the first level of cache, and from beyond; fitted on Ice Lake
_PACKING_CYCLES = 10  # for each vector


@dataclass
class Product:
    loops: Loops
    left: Load
    right: Held
    right_axes: list[Index]
    """Where right is read. Its last axis is the column's."""
    place: list[Index]
    """Where the sum belongs in the result."""


def lower_contraction(shop: Workshop, node: Node, operands: Sequence[Held], epilogue: Epilogue) -> None:
    for product in _DESCRIPTIONS[node.op](shop, node, *operands):
        loops = product.loops
        if not extent_of([*loops.batch, *loops.rows, loops.column]):
            continue

        def finish(total: Formula, place: Place = product.place) -> Body:
            return epilogue(place, cast(total, node.dtype))

        if _is_dot(shop, product):
            right, dtype = load(shop.region(product.right), product.right_axes), working_dtype(node.dtype)
            _sum(shop, loops, loops.depth, Apply(dtype, "mul", (cast(product.left, dtype), cast(right, dtype))), finish)
        elif cut := _cut_depth(product):
            # Partial sums over parts of a long depth keep the operands in cache, and give threads their own work.
            product, chunks = cut
            partial = new_place(working_dtype(node.dtype), [*product.loops.batch, *loops.rows, loops.column])
            tiled(shop, product, lambda total, partial=partial: Body([Assignment(partial, total)]))  # type: ignore[misc]
            _sum(shop, loops, chunks, partial, finish)
        else:
            tiled(shop, product, finish)


def _sum(shop: Workshop, loops: Loops, over: list[Var], term: Formula, finish: Callable[[Formula], Body]) -> None:
    total = new_place(term.dtype, [], Space.LOCAL)
    bodies = [Body([Assignment(total, term, "add")], reduced=over), finish(total)]
    shop.run(LoopNest([*loops.batch, *loops.rows, loops.column], bodies))


def _is_dot(shop: Workshop, product: Product) -> bool:
    """Whether vectors are better laid along the depth: there are too few columns, or too few rows to pack for."""
    loops = product.loops
    if loops.terms < 2 * shop.machine.lanes(product.left.dtype) or product.left.offset.stride(loops.depth[-1]) != 1:
        return False
    if isinstance(product.right, Node):
        return loops.column.extent <= _FEW
    along_depth = product.right.locate(product.right_axes).stride(loops.depth[-1]) == 1
    return along_depth and min(loops.column.extent, extent_of(loops.rows)) <= _FEW


def _cut_depth(product: Product) -> tuple[Product, list[Var]] | None:
    loops = product.loops
    rows, columns = extent_of(loops.rows), loops.column.extent
    if isinstance(product.right, Node) or loops.terms < 4 * max(rows, columns):
        return None
    wanted = min(
        loops.terms * 2 * columns * product.left.dtype.itemsize // _CHUNK_BYTES, loops.terms // rows, _MAX_CHUNKS
    )
    aliases, chunks, depth = {}, [], []
    for var in loops.depth:
        parts = max(n for n in range(1, max(min(wanted, var.extent), 1) + 1) if var.extent % n == 0)
        chunks.append(Var(parts))
        depth.append(Var(var.extent // parts))
        aliases[var] = Index.of(chunks[-1]) * depth[-1].extent + Index.of(depth[-1])
        wanted = wanted // parts if parts == var.extent else 1
    if extent_of(chunks) == 1:
        return None
    left = replace(product.left, offset=product.left.offset.replacing(aliases))
    right_axes = [index.replacing(aliases) for index in product.right_axes]
    return replace(
        product, loops=replace(loops, batch=[*chunks, *loops.batch], depth=depth), left=left, right_axes=right_axes
    ), chunks


def tiled(shop: Workshop, product: Product, finish: Callable[[Formula], Body]) -> None:
    loops, total = product.loops, Given(working_dtype(product.left.dtype))
    epilogue = finish(total)
    tile = choose_tile(loops, product.left, epilogue, shop.machine)
    packed = _worth_packing(product, tile)
    if not packed and (split_cycles := _split_cycles(product, tile)):
        taller = choose_tile(loops, product.left, epilogue, shop.machine, split_cycles)
        vectors = extent_of([*loops.batch, *loops.depth, loops.column]) / tile.lanes
        packed = tile.cycles + vectors * _PACKING_CYCLES < taller.cycles
        tile = tile if packed else taller
    right = _packed(shop, product, tile.width) if packed else load(shop.region(product.right), product.right_axes)
    shop.launch(tile_kernel, loops, tile, product.left, right, packed, total, epilogue)


def _worth_packing(product: Product, tile: Tile) -> bool:
    right, loops = product.right, product.loops
    if not loops.terms or isinstance(right, Node):
        return loops.terms > 0
    if extent_of(loops.rows) <= tile.rows:
        return False  # each element is read once
    if right.strides[-1] != 1 and loops.column.extent > 1:
        return True
    large = loops.terms * loops.column.extent * right.dtype.itemsize > _UNPACKED_BYTES
    return large and loops.column.extent > 4 * tile.width and extent_of(loops.rows) > 8 * tile.rows


def _split_cycles(product: Product, tile: Tile) -> float:
    """Where a vector is as wide as a cache line, each that is not aligned lies in two. NumPy's arrays seldom are."""
    right, loops = product.right, product.loops
    if isinstance(right, Node) or tile.lanes * right.dtype.itemsize < CACHE_LINE or extent_of(loops.rows) == 1:
        return 0
    starts = [right.offset, *(stride for size, stride in zip(right.shape[:-1], right.strides) if size > 1)]
    if right.buffer.space is Space.ARENA and not any(start % tile.lanes for start in starts):
        return 0
    in_first_level = loops.terms * loops.column.extent * right.dtype.itemsize <= _FIRST_LEVEL_BYTES
    return _NEAR_SPLIT_CYCLES if in_first_level else _FAR_SPLIT_CYCLES


def _packed(shop: Workshop, product: Product, width: int) -> Load:
    """Right in panels of `width` columns, each stored in the order in which a tile reads it."""
    depth = set(product.loops.depth)
    leading = product.right_axes[:-1]
    first_depth = next((axis for axis, index in enumerate(leading) if not depth.isdisjoint(index.terms)), len(leading))

    def pack(x: Node) -> Node:
        if spare := -x.shape[-1] % width:
            x = ops.pad(x, padding=[(0, 0)] * (x.ndim - 1) + [(0, spare)])
        return ops.move_axis(ops.reshape(x, shape=(*x.shape[:-1], x.shape[-1] // width, width)), -2, first_depth)

    panel, within = divmod(Index.of(product.loops.column), width)
    return load(
        shop.region(shop.compute(pack, product.right)), [*leading[:first_depth], panel, *leading[first_depth:], within]
    )


def _matmul(shop: Workshop, node: Node, a: Held, b: Held) -> Iterator[Product]:
    *leading, row, column = result = variables(node.shape)
    depth = Var(node.operands[0].shape[-1])
    few_columns = column.extent <= _FEW < row.extent and (isinstance(a, Node) or a.strides[-2] == 1)
    if few_columns:  # then compute the transpose, with its vectors along the rows
        a, b, row, column = shop.view(ops.matrix_transpose, b), shop.view(ops.matrix_transpose, a), column, row

    def broadcast(shape: Shape) -> list[Index]:
        own = leading[len(leading) + 2 - len(shape) :]
        return [Index.of(var) if size > 1 else Index() for var, size in zip(own, shape)]

    right_axes = [*broadcast(b.shape), *indices([depth, column])]
    batch = [var for var in leading if Index.of(var) in right_axes and var.extent > 1]
    loops = Loops(batch, [*(var for var in leading if var not in batch), row], column, [depth])
    left = load(shop.padded(a, ()), [*broadcast(a.shape), *indices([row, depth])])
    yield Product(loops, left, b, right_axes, indices(result))


def _by_group(x: Node, axis: int, groups: int) -> Node:
    return ops.reshape(x, shape=(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _grouped(
    shop: Workshop,
    group: Var,
    channel: Var,
    rows: list[Var],
    depth: list[Var],
    left: Load,
    right: Held,
    place: list[Index],
) -> Product:
    """`right` has the axes (group, *depth, channel). With a channel or two in each, vectors run across groups."""
    axes = [group, *depth, channel]
    if channel.extent <= _FEW < group.extent:
        right = shop.view(lambda x: ops.transpose(x, axes=[x.ndim - 1, *range(1, x.ndim - 1), 0]), right)
        axes = [channel, *depth, group]
    return Product(Loops([axes[0]], rows, axes[-1], depth), left, right, indices(axes), place)


def _channel(group: Var, within: Var) -> Index:
    return Index.of(group) * within.extent + Index.of(within)


def _seen(node: Node, outputs: Sequence[Var], taps: Sequence[Var]) -> list[Index]:
    geometry = zip(indices(outputs), indices(taps), node.attrs.strides, node.attrs.dilations)
    return [out * stride + tap * dilation for out, tap, stride, dilation in geometry]


def _conv(shop: Workshop, node: Node, x: Held, weight: Held) -> Iterator[Product]:
    groups, (outputs, inputs, *window) = node.attrs.groups, weight.shape
    image, group, output, input = variables([node.shape[0], groups, outputs // groups, inputs])
    pixel, taps = variables(node.shape[2:]), variables(window)
    left = load(
        shop.padded(x, node.attrs.padding), [Index.of(image), _channel(group, input), *_seen(node, pixel, taps)]
    )
    right = shop.view(lambda w: ops.transpose(_by_group(w, 0, groups), axes=[0, *range(3, w.ndim + 1), 2, 1]), weight)
    place = [Index.of(image), _channel(group, output), *indices(pixel)]
    yield _grouped(shop, group, output, [image, *pixel], [*taps, input], left, right, place)


def _conv_weight_grad(shop: Workshop, node: Node, x: Held, dy: Held) -> Iterator[Product]:
    groups, (outputs, inputs, *window) = node.attrs.groups, node.shape
    image, group, output, input = variables([dy.shape[0], groups, outputs // groups, inputs])
    pixel, taps = variables(dy.shape[2:]), variables(window)
    left = load(
        shop.padded(x, node.attrs.padding), [Index.of(image), _channel(group, input), *_seen(node, pixel, taps)]
    )
    right = shop.view(lambda y: ops.transpose(_by_group(y, 1, groups), axes=[1, 0, *range(3, y.ndim + 1), 2]), dy)
    place = [_channel(group, output), Index.of(input), *indices(taps)]
    yield _grouped(shop, group, output, [*taps, input], [image, *pixel], left, right, place)


@dataclass
class _Phase:
    """The outputs `first, first + stride, ...` of a transposed convolution along one axis: an ordinary one."""

    first: int
    count: int
    taps: range
    """Those that reach these outputs, last first."""
    start: int
    """The input that the first of those taps carries to the first output."""
    spacing: int


def _phases(size: int, window: int, stride: int, before: int, dilation: int) -> Iterator[_Phase]:
    step = stride // math.gcd(stride, dilation)
    for first in range(min(stride, size)):
        reaching = [tap for tap in range(window) if (first + before - tap * dilation) % stride == 0]
        taps = range(reaching[-1], -1, -step) if reaching else range(0)
        start = (first + before - taps.start * dilation) // stride if reaching else 0
        yield _Phase(first, len(range(first, size, stride)), taps, start, step * dilation // stride)


def _phases_by_axis(node: Node) -> list[list[_Phase]]:
    attrs = node.attrs
    geometry = zip(node.shape[2:], node.operands[1].shape[2:], attrs.strides, attrs.padding, attrs.dilations)
    return [
        list(_phases(size, taps, stride, before, dilation)) for size, taps, stride, (before, _), dilation in geometry
    ]


def transposed_padding(node: Node) -> Padding:
    """What the input of a transposed convolution needs for all its phases."""
    return tuple(
        (
            max([0, *(-p.start for p in phases)]),
            max([0, *(p.start + p.count + (len(p.taps) - 1) * p.spacing - size for p in phases if p.taps)]),
        )
        for phases, size in zip(_phases_by_axis(node), node.operands[0].shape[2:])
    )


def _conv_transpose(shop: Workshop, node: Node, y: Held, weight: Held) -> Iterator[Product]:
    attrs, (inputs, outputs, *_), padding = node.attrs, weight.shape, transposed_padding(node)
    source = shop.padded(y, padding)
    for phases in itertools.product(*_phases_by_axis(node)):
        image, group, output, input = variables([node.shape[0], attrs.groups, outputs, inputs // attrs.groups])
        pixel, taps = variables([p.count for p in phases]), variables([len(p.taps) for p in phases])

        def arranged(w: Node, phases: Sequence[_Phase] = phases) -> Node:
            for axis, phase in enumerate(phases, 2):
                w = ops.slice_axis(w, axis, phase.taps.start, None if phase.taps else 0, phase.taps.step)
            return ops.transpose(_by_group(w, 0, attrs.groups), axes=[0, *range(3, w.ndim + 1), 1, 2])

        steps = zip(indices(pixel), indices(taps), phases, padding)
        seen = [out + tap * phase.spacing + (phase.start + before) for out, tap, phase, (before, _) in steps]
        left = load(source, [Index.of(image), _channel(group, input), *seen])
        spread = [out * stride + phase.first for out, stride, phase in zip(indices(pixel), attrs.strides, phases)]
        place = [Index.of(image), _channel(group, output), *spread]
        yield _grouped(shop, group, output, [image, *pixel], [*taps, input], left, shop.view(arranged, weight), place)


_DESCRIPTIONS: dict[Op, Callable[..., Iterator[Product]]] = {
    ops.matmul: _matmul,
    ops.conv: _conv,
    ops.conv_transpose: _conv_transpose,
    ops.conv_weight_grad: _conv_weight_grad,
}
