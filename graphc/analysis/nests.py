"""The second half of fusion: which stages share loops. The `fuse` pass and the native back end both ask here.

Every loop of a stage gets a label, and loops that move in step get the same one. A nest runs over its rows, the
labels that all its stages have, and finishes each row with a series of sweeps over the remaining labels.

The stages of a softmax over `x: [64, 1000]`, with the label i for the first axis and j for the second:

    top[i]   = max(x[i, j] for j)             starts a nest. Its rows are {i}, and its first sweep runs over {i, j}
    e[i, j]  = exp(x[i, j] - top[i])          needs the finished `top`, but only of its own row: a second sweep
    total[i] = sum(e[i, j] for j)             reads `e` in step, so it joins the second sweep
    y[i, j]  = e[i, j] / total[i]             a third sweep

That is one kernel, in which `top`, `e` and `total` take room for one row. A further stage `sum(y[i, j] for i)` would
leave no row in common, and so starts the next nest.
"""

import math
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field

from graphc import ops
from graphc.ir import FLOAT32, Graph, Kind, Node
from graphc.ir.sizes import hint, is_open
from graphc.ops.failures import is_barrier
from graphc.target import Tuning, current_tuning

from .stages import Read, Stage, find_stages

_MAX_MEMBERS = 300
_MAX_REDUCTIONS_IN_A_SWEEP = 6
_MIN_ROWS = 8

Labels = dict[int, int]
"""From a stage's loop axes to labels. Axes of extent 1 have none."""


@dataclass
class Sweep:
    labels: frozenset[int]
    stages: list[Stage] = field(default_factory=list)
    reduced: frozenset[int] = frozenset()


class Nest:
    def __init__(self, first: Stage, tuning: Tuning | None = None) -> None:
        self._tuning = tuning or current_tuning()
        self.extents: list[int] = []
        """By label."""
        self.labels: dict[Stage, Labels] = {}
        self.sweeps: list[Sweep] = []
        self.stages: dict[Node, Stage] = {}
        self._source_labels: dict[Node, Labels] = {}
        labels = self._align(first)
        self.rows = frozenset(label for axis, label in labels.items() if axis < first.node.ndim)
        self.contraction = first.node if first.node.op.kind is Kind.CONTRACTION else None
        self._add(first, labels, None)

    @property
    def members(self) -> list[Node]:
        return [node for stage in self.stages.values() for node in stage.members]

    def join(self, stage: Stage) -> str | None:
        """Adds `stage`, or returns the reason why it cannot be added."""
        if len(self.members) + len(stage.members) > _MAX_MEMBERS:
            return f"the kernel would hold more than {_MAX_MEMBERS} ops"
        labels = self._align(stage)
        inside = [read for read in stage.reads if read.source in self.stages]
        rows = self.rows & {label for axis, label in labels.items() if axis < stage.node.ndim}
        for read in inside:
            rows &= self._in_step(read, labels)
        sweep = self._sweep_for(stage, labels, inside)
        if self.contraction is not None:
            if sweep is None or stage.reduces or not inside:
                return f"only elementwise work on each result of {self.contraction.op.name} fits in its registers"
        elif reason := self._objection(stage, labels, rows, sweep):
            return reason
        self.rows = rows
        self._add(stage, labels, sweep)
        return None

    def _align(self, stage: Stage) -> Labels:
        labels: Labels = {}
        for read in sorted(stage.reads, key=lambda read: (read.source not in self.stages, -hint(read.source.size))):
            for axis, label in self._labels_of(read.source).items():
                own = read.axes[axis]
                if own is not None and own not in labels and label not in labels.values():
                    labels[own] = label
        for axis, extent in enumerate(stage.extents):
            if extent != 1 and axis not in labels:
                labels[axis] = len(self.extents)
                self.extents.append(extent)
        return labels

    def _labels_of(self, source: Node) -> Labels:
        if source in self.stages:
            return {axis: label for axis, label in self.labels[self.stages[source]].items() if axis < source.ndim}
        return self._source_labels.get(source, {})

    def _in_step(self, read: Read, labels: Labels) -> set[int]:
        """The labels along which a reader is at the same position as the stage that it reads."""
        theirs = self._labels_of(read.source).items()
        return {label for axis, label in theirs if (own := read.axes[axis]) is not None and labels.get(own) == label}

    def _sweep_for(self, stage: Stage, labels: Labels, inside: list[Read]) -> Sweep | None:
        """The last sweep with the same loops in which all that `stage` reads is ready."""
        reduced = _reduced(stage, labels)
        for sweep in reversed(self.sweeps):
            here = [read for read in inside if self.stages[read.source] in sweep.stages]
            ready = all(not self.stages[r.source].reduces and self._in_step(r, labels) == sweep.labels for r in here)
            has_room = sum(other.reduces for other in sweep.stages) < _MAX_REDUCTIONS_IN_A_SWEEP
            agrees = not reduced or (has_room and sweep.reduced in (reduced, frozenset()))
            if ready and agrees and sweep.labels == set(labels.values()):
                return sweep
            if here:
                break
        return None

    def _objection(self, stage: Stage, labels: Labels, rows: frozenset[int], sweep: Sweep | None) -> str | None:
        loops = [s.labels for s in self.sweeps] + [frozenset(labels.values())] * (sweep is None)
        if all(later == rows for later in loops[1:]) and (sweep is self.sweeps[0] or rows == self.rows):
            return None
        labelled = self.labels | {stage: labels}
        largest = max(labelled, key=_work)
        work, count = _work(largest), hint(math.prod(self.extents[label] for label in rows))
        caches, costs = self._tuning.caches, self._tuning.costs
        if _is_small(largest, self._tuning):
            return None
        if not rows:
            return "it needs all of the earlier result, so no outer loop can be shared"
        if labelled[largest].get(_innermost_axis(largest)) in rows:
            if sum(each != rows for each in loops) == 1:
                return "the shared loop runs along memory, and only one sweep would have to cross it"
            if work // count * caches.line > caches.second // 2:
                return "the shared loop runs along memory, so one step of it would not stay in cache"
            count //= caches.line // FLOAT32.itemsize
        if count < _MIN_ROWS and work > costs.serial_kernel_elements:
            return "the shared loop is too short to divide among threads"
        return None

    def _add(self, stage: Stage, labels: Labels, sweep: Sweep | None) -> None:
        if sweep is None:
            self.sweeps.append(sweep := Sweep(frozenset(labels.values())))
        sweep.stages.append(stage)
        sweep.reduced |= _reduced(stage, labels)
        self.stages[stage.node], self.labels[stage] = stage, labels
        for source, axes in stage.reads:
            known = {axis: labels[own] for axis, own in enumerate(axes) if own is not None and own in labels}
            self._source_labels.setdefault(source, known)


def find_nests(
    graph: Graph,
    refused: Callable[[Node, str], None] = lambda node, reason: None,
    tuning: Tuning | None = None,
    apart: Set[Node] = frozenset(),
) -> list[Nest]:
    """Groups the graph's stages. No nest reads, even through other nodes, what a later nest computes."""
    tuning = tuning or current_tuning()
    stages = {stage.node: stage for stage in find_stages(graph, apart)}
    nests: list[Nest] = []
    home: dict[Node, int] = {}
    ready_after: dict[Node, int] = {}
    last_reader: dict[Node, int] = {}
    barrier = 0
    """Work that follows a check of the program's own may not join a nest from before it, and so fail first."""

    def earliest(node: Node) -> int:
        return home.get(node, ready_after.get(node, -1) + 1)

    for node in _placement_order(graph, stages):
        if node not in stages:
            # An op outside all nests runs between them, after those that it reads.
            ready_after[node] = max((home.get(o, ready_after.get(o, -1)) for o in node.operands), default=-1)
            barrier = len(nests) if node.op is ops.check_index and is_barrier(node.attrs.failure) else barrier
            continue
        stage = stages[node]
        sources = [read.source for read in stage.reads]
        first = max([barrier, *map(earliest, sources)])
        related = [home[s] for s in sources if s in home]
        related += [last_reader[s] for s in sources if s in last_reader and hint(s.size) * 2 >= _work(stage)]
        related += [len(nests) - 1] * _is_small(stage, tuning)
        candidates = [] if node.op.kind is Kind.CONTRACTION or not _work(stage) else related
        if node.op.kind is Kind.CONTRACTION and not home.keys().isdisjoint(sources):
            refused(node, "it reads each element of its operands many times, so they are stored first")
        for index in dict.fromkeys(index for index in candidates if index >= first):
            if (reason := nests[index].join(stage)) is None:
                home[node] = index
                break
            refused(node, reason)
        else:
            home[node] = len(nests)
            nests.append(Nest(stage, tuning))
        last_reader.update(dict.fromkeys(sources, home[node]))
    return nests


def _placement_order(graph: Graph, stages: dict[Node, Stage]) -> Iterator[Node]:
    """Program order, but a stage that reads only inputs waits for its first user, when it has more nests to join."""
    waiting: dict[Node, None] = {}
    inlined = {member for stage in stages.values() for member in stage.members} - stages.keys()
    for node in graph.nodes:
        sources = [read.source for read in stages[node].reads] if node in stages else node.operands
        if node in stages and not any(source.operands for source in sources):
            waiting[node] = None
        elif node not in inlined or node.op.kind is Kind.VIEW:
            for source in sorted(waiting.keys() & sources, key=lambda source: source.order):
                del waiting[source]
                yield source
            yield node
    yield from waiting


def _reduced(stage: Stage, labels: Labels) -> frozenset[int]:
    return frozenset(label for axis, label in labels.items() if axis >= stage.node.ndim)


def _work(stage: Stage) -> int:
    return hint(math.prod(stage.extents))


def _is_small(stage: Stage, tuning: Tuning) -> bool:
    """Such a stage gives up its threads, which one with an open size may come to need."""
    return not is_open(*stage.extents) and _work(stage) <= tuning.costs.small_kernel_elements


def _innermost_axis(stage: Stage) -> int:
    """The loop axis that runs along memory."""
    node = stage.node
    if stage.reduces and node.op.follows:
        walked, axes = node.operands[0], node.op.follows(node)[0]
    else:
        walked, axes = node, tuple(range(node.ndim))
    innermost = next(
        (axes[axis] for axis in reversed(walked.tensor_type.order) if walked.shape[axis] not in (0, 1)), None
    )
    return -1 if innermost is None else innermost
