"""Lowers a graph for a CPU: each kernel gets a schedule, and is emitted by it."""

import itertools
from dataclasses import replace

from graphc import ops
from graphc.errors import VerifyError
from graphc.ir import INT64, Graph, Node, TensorType
from graphc.ir.signature import assumptions_of, requirements
from graphc.ir.sizes import Assumptions, Condition, assuming
from graphc.target import Target, current_target
from graphc.transforms.complex import with_real_signature

from ..kernels.complex import pairs_argument, pairs_region
from ..kernels.excess_precision import with_excess_precision
from ..kernels.forests import ForestWalk
from ..kernels.formulas import Formula, Load, load
from ..kernels.legalize import legalize
from ..kernels.lowering import Kernel, Lowering, Operand
from ..kernels.nest import LoopNest, split_reduction
from ..kernels.products import Product
from ..kernels.serial import BoundsCheck, Sort, Suppression, TruePositions
from ..loops.index import Index, extent_of
from ..loops.ir import Function
from ..loops.verifier import verify
from ..memory.arena import plan_arena
from ..memory.regions import Buffer, Padding, Region
from ..memory.steps import Launch, Regime, Step
from . import callbacks as callbacks
from . import collectives as collectives
from . import draws as draws
from . import lapack as lapack
from .emitters.forests import forest_kernel
from .emitters.handwritten import check_kernel, halo_kernel, true_positions_kernel
from .emitters.ordering import sort_kernel
from .emitters.streams import stream_kernel
from .emitters.suppression import suppression_kernel
from .emitters.sweeps import sweep_kernel
from .emitters.tiles import tile_kernel
from .plugins import LOOP_PASSES, SCHEDULERS, Scheduler, call_hook, name_of
from .program import Program
from .reuse import KernelCompiler, KernelMemo
from .schedules import (
    ByRows,
    CanonicalNest,
    DotProducts,
    Schedule,
    SplitDepth,
    SplitReduction,
    StreamSchedule,
    SweepSchedule,
    TileSchedule,
)
from .schedules.choose_sweeps import propose_for_nest
from .schedules.choose_tiles import propose_for_product
from .schedules.legality import check_schedule
from .schedules.names import kernel_name
from .schedules.stored import StoredSchedules
from .sharing import SharedPasses
from .storage import with_best_storage
from .strides import DENSE, Strides


def lower(
    graph: Graph,
    target: Target | None = None,
    scheduler: Scheduler | None = None,
    strides: Strides = DENSE,
    compiler: KernelCompiler | None = None,
    threads: int = 1,
) -> Program:
    """The program runs on any number of threads. It shares a loop's steps among no more than `threads`."""
    hints = {**graph.hints, **strides.hints}
    assumptions = assumptions_of(graph.with_conditions(requirements(graph), hints)) if graph.symbols else None
    with assuming(assumptions):
        legal = legalize(with_excess_precision(graph, target := target or current_target()))
        return _lowered(
            legal, _CpuLowering(target, scheduler, compiler or KernelCompiler(), threads), assumptions, strides
        )


def _lowered(graph: Graph, lowering: "_CpuLowering", assumptions: Assumptions | None, strides: Strides) -> Program:
    regions = strides.regions(graph)
    arguments: list[Operand] = [node if node.attrs.stable else region for node, region in zip(graph.inputs, regions)]
    homes = [pairs_region(region) for region in regions[len(arguments) :]]
    lowering.graph(with_real_signature(graph), [pairs_argument(x) for x in arguments], homes)
    offsets, arena_bytes = plan_arena(lowering.steps, lowering.failed_index.buffer)
    constants, open_graph = list(lowering.constants), graph if assumptions else None
    placed = constants, offsets, arena_bytes
    return Program(lowering.steps, *placed, lowering.target, None, open_graph, assumptions, strides)


class _CpuLowering(Lowering):
    def __init__(self, target: Target, scheduler: Scheduler | None, compiler: KernelCompiler, threads: int) -> None:
        super().__init__(target, threads)
        self.failed_index = Region.of(TensorType(INT64, (2,)))
        self._compiler, self._memo, self._passes = compiler, KernelMemo(compiler), SharedPasses(target)
        self._stored = scheduler if isinstance(scheduler, StoredSchedules) else None
        self._schedulers = [*SCHEDULERS, scheduler] if scheduler and not self._stored else list(SCHEDULERS)
        self._within: tuple[str, ...] = ()
        """With stored schedules: the names of the products that are being lowered."""
        self._rewritten: set[Function] = set()
        self._unzeroed: dict[Buffer, Region] = {}

    def haloed(self, image: Node, halo: Padding) -> Region:
        """The border is zeroed along with the first kernel that touches the image."""
        region = Region.with_halo(image.tensor_type, halo)
        self._unzeroed[region.buffer] = region
        return region

    def run(self, work: Kernel | Step) -> None:
        match work:
            case LoopNest():
                self._run_nest(work)
            case Product():
                if work.loops.results:
                    self._product(with_best_storage(self, work))
            case Sort():
                self.run(sort_kernel(work, self.target))
            case TruePositions():
                self.run(true_positions_kernel(work))
            case Suppression():
                self.run(suppression_kernel(work))
            case ForestWalk():
                self.run(forest_kernel(work))
            case BoundsCheck():
                self.run(check_kernel(work, self.failed_index))
            case Launch():
                halos = [halo_kernel(self._unzeroed.pop(b)) for b in work.buffers if b in self._unzeroed]
                work = self._compiler.compiled(self._after_loop_passes(work))
                self.steps.append(replace(work, node=self.subject, alongside=halos, names=self._within + work.names))
            case _:
                self.steps.append(work)

    def _after_loop_passes(self, launch: Launch) -> Launch:
        """Equal kernels share their function."""
        if LOOP_PASSES and launch.function not in self._rewritten:
            self._rewritten.add(launch.function)
            for loop_pass in LOOP_PASSES:
                call_hook("loop pass", loop_pass, launch.function)
                try:
                    verify([launch.function])
                except VerifyError as error:
                    raise VerifyError(f"the loop pass {name_of(loop_pass)} broke a kernel: {error}") from None
        return launch

    def _run_nest(self, nest: LoopNest) -> None:
        launches, joined = self._memo.launches(self._nest, nest), None
        # A copy may yet be marked as one to skip, and a border is zeroed by the first kernel that touches its image.
        may_share = self._passes.is_large(launches) and not (self._schedulers or self._unzeroed or nest.is_copy)
        if may_share:
            joined = self._passes.joined(nest, launches, self.steps)
        for launch in joined or launches:
            self.run(launch)
        if may_share and not joined:
            self._passes.note(nest, self.steps[-len(launches) :])

    def _scheduled(self, kernel: CanonicalNest | Product, schedule: Schedule) -> Schedule:
        if self._stored:
            schedule = self._stored(kernel, schedule)
        for scheduler in self._schedulers:
            check_schedule(kernel, schedule := call_hook("scheduler", scheduler, kernel, schedule), self.target)
        return schedule

    def _names(self, kernel: CanonicalNest | Product) -> tuple[str, ...]:
        return (kernel_name(kernel),) if self._stored else ()

    def _nest(self, nest: LoopNest) -> list[Launch]:
        canonical = CanonicalNest(nest)
        match self._scheduled(canonical, propose_for_nest(canonical, self.target)):
            case SplitReduction(chunks):
                launches = [launch for part in split_reduction(nest, chunks) for launch in self._nest(part)]
            case StreamSchedule() as stream:
                launches = [stream_kernel(canonical, stream)]
            case sweeps:
                assert isinstance(sweeps, SweepSchedule)
                launches = [sweep_kernel(canonical, sweeps)]
        for launch in launches:
            launch.names = self._names(canonical) + launch.names
        return launches

    def _product(self, product: Product) -> None:
        outer, self._within = self._within, self._within + self._names(product)
        self._run_product(product, self._scheduled(product, propose_for_product(product, self.target)))
        self._within = outer

    def _run_product(self, product: Product, chosen: Schedule) -> None:
        match chosen:
            case DotProducts():
                self.run(product.as_nest(self.region(product.right)))
            case SplitDepth(parts):
                partials, total = product.split_depth(parts)
                self.run(partials)
                self.run(total())
            case TileSchedule() as schedule:
                self._tiles(product, self._right(product, schedule), schedule)
            case ByRows(most, few, many):
                right, arms = self._right(product, many), []
                # Either kernel may be the first to touch an image.
                unzeroed = dict(self._unzeroed)
                for schedule in (few, many):
                    self._unzeroed = dict(unzeroed)
                    with self.collecting() as steps:
                        self._tiles(product, right, schedule)
                    arms.append(steps)
                self.run(Regime(Condition(extent_of(product.loops.rows), "<=", most), *arms))

    def _tiles(self, product: Product, right: Formula, schedule: TileSchedule) -> None:
        terms = product.left, right, product.dot, product.total
        self.run(*self._memo.launches(tile_kernel, product.loops, *terms, product.finished, schedule, self.target))

    def _right(self, product: Product, schedule: TileSchedule) -> Formula:
        def read(value: Operand, axes: list[Index]) -> Load:
            return (
                self._packed(product, value, axes, schedule.width)
                if schedule.packed
                else load(self.region(value), axes)
            )

        stored = read(product.right, product.right_axes)
        if product.decoding is None:
            return stored
        return product.decoding.formula(stored, *itertools.starmap(read, product.decoding.parameters))

    def _packed(self, product: Product, value: Operand, axes: list[Index], width: int) -> Load:
        """In panels of `width` columns, each stored in the order in which a tile reads it."""
        depth, leading = set(product.loops.depth), axes[:-1]
        first = next((axis for axis, index in enumerate(leading) if not depth.isdisjoint(index.terms)), len(leading))
        widens = product.is_plain and isinstance(value, Region)  # in the copy that is made anyway, and not in each tile

        def pack(x: Node) -> Node:
            x = ops.astype(x, product.total.dtype) if widens else x
            if spare := -x.shape[-1] % width:
                x = ops.pad(x, padding=[(0, 0)] * (x.ndim - 1) + [(0, spare)])
            return ops.move_axis(ops.reshape(x, shape=(*x.shape[:-1], x.shape[-1] // width, width)), -2, first)

        panel, within = divmod(Index.of(product.loops.column), width)
        return load(self.region(self.compute(pack, value)), [*leading[:first], panel, *leading[first:], within])
