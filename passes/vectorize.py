"""Loops whose steps do not depend on each other become ops on whole arrays, which get vectors and threads.

for i in range(n): y[i] = f(x[i])        y[:n] = f(x[:n])
for v in x: total += f(v)                total += sum(f(x))
for v in x: h = g(h, f(v))               for w in f(x): h = g(h, w)
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from graphc import ops
from graphc.errors import ShapeError, UnsupportedError
from graphc.ir import Format, Graph, Kind, Node, TupleType, ancestors, nested_graphs
from graphc.ir.graph import symbols_in
from graphc.ir.signature import counter_of, in_body_of, step_requirements
from graphc.ir.sizes import (
    Dim,
    Size,
    assuming,
    current_assumptions,
    hint,
    is_open,
    is_unbounded,
    least,
    proved,
    symbols_of,
)
from graphc.ops.control import sections, stops_early
from graphc.ops.failures import is_barrier
from graphc.ops.slicing import span_of
from graphc.rewrite import ROUNDING, explain, fire, graph_pass
from graphc.rewrite.rebuild import replace_tuples

from .accumulations import Accumulation, accumulation_of
from .batched_steps import Steps, moving_axis, tiles
from .dependences import accesses_of, are_independent, substituting, with_forwarded_reads
from .if_convert import without_branches
from .scalar_replacement import with_fixed_sections_carried
from .sections import Section, section_of

_FEWEST_STEPS = 4
_BRANCH_BUDGET = 110
"""Every step pays for both sides, however rarely one is taken."""
_BUSY_STEP = 2**16
"""A step with an array of so many elements has work enough for vectors and threads."""
_BLOCK = 2**22
"""About the most elements that a value may have for all the steps that run at once, unless an operand has more."""
_WORTH_STORING = 20
"""What an element has to cost for it to be computed ahead of a loop."""


@graph_pass(numerics=ROUNDING)
def vectorize(graph: Graph) -> Graph:
    """Runs the independent steps of a scan at once. Of other scans, it does so with costly work that needs no carry."""

    def replaced(loop: Node) -> Sequence[Node] | None:
        if loop.op is not ops.scan or not loop.attrs.body.outputs:
            return None
        for attempt in (_at_once, _with_work_ahead):
            try:
                results = _requiring_nothing(loop, attempt)
            except (UnsupportedError, ShapeError) as refusal:
                if attempt is _at_once:
                    explain("vectorize", loop, refusal.args[0])
            else:
                return results if results and fire("vectorize", loop, results[0]) else None
        return None

    return replace_tuples(graph, replaced)


def _requiring_nothing(loop: Node, attempt: Callable[[Node], list[Node] | None]) -> list[Node] | None:
    """A loop with no steps requires nothing of its slices, and neither may what replaces it."""
    if hint(loop.attrs.length) < _FEWEST_STEPS or stops_early(loop.attrs.body, loop.attrs.carries):
        raise UnsupportedError("it is short, or may end early")
    with assuming(current_assumptions().recording()) as assumptions:
        known, results = len(assumptions.conditions), attempt(loop)
        is_checked = counter_of(loop) is not None and results and step_requirements(loop)
    if is_checked or len(assumptions.conditions) > known:
        raise UnsupportedError("its slices are not sure to fit")
    return results


@dataclass
class _Plan:
    """What becomes of each result of a scan, by its position."""

    writes: dict[int, dict[Section, Node]] = field(default_factory=dict)
    accumulations: dict[int, Accumulation] = field(default_factory=dict)
    lasts: dict[int, Node] = field(default_factory=dict)
    """Carries that each step replaces unread."""
    stacked: dict[int, Node] = field(default_factory=dict)

    @property
    def values(self) -> list[Node]:
        pieces = (piece for writes in self.writes.values() for piece in writes.values())
        terms = (accumulation.term for accumulation in self.accumulations.values())
        return [*pieces, *terms, *self.lasts.values(), *self.stacked.values()]

    def results(self, loop: Node, operands: Sequence[Node], first: Dim, count: Dim) -> list[Node]:
        """The carries after those steps, and what they stack."""
        steps, results = Steps(loop, operands, first, count), list(operands[: loop.attrs.carries])
        batched = dict(zip(self.values, steps.values(self.values)))
        for carry, writes in self.writes.items():
            for section, piece in writes.items():
                results[carry] = steps.written(results[carry], section, batched[piece])
        for carry, accumulation in self.accumulations.items():
            results[carry] = accumulation.total(results[carry], batched[accumulation.term])
        for carry, value in self.lasts.items():
            results[carry] = _last(results[carry], batched[value], loop.attrs.reverse)
        return [*results, *(batched[value] for value in self.stacked.values())]


def _last(first: Node, rows: Node, reverse: bool) -> Node:
    if not proved(rows.shape[0] > 0):
        rows = ops.concat(*(ops.expand_dims(first, 0), rows)[:: -1 if reverse else 1], axis=0)
    return ops.reshape_to(span_of(rows, 0, 0 if reverse else rows.shape[0] - 1, 1), first.shape)


def _at_once(loop: Node) -> list[Node] | None:
    if any(node.format is not Format.DEFAULT for node in loop.attrs.body.outputs):
        raise UnsupportedError("it has been given a layout")
    with in_body_of(loop):
        body = with_forwarded_reads(without_branches(loop.attrs.body, _BRANCH_BUDGET))
    return with_fixed_sections_carried(loop.with_operands(loop.operands, {"body": body}), _as_arrays)


def _as_arrays(loop: Node) -> list[Node]:
    with in_body_of(loop):
        plan = _planned(loop)
    length, block = loop.attrs.length, _steps_in_a_block(loop, plan.values)
    if block is None:
        return plan.results(loop, loop.operands, 0, length)
    if plan.stacked or loop.attrs.reverse:
        raise UnsupportedError("its steps together would need too much memory")
    counter = _block_counter(loop)
    blocks, inputs = (length + block - 1) // block, [ops.input(type=operand.type) for operand in loop.operands]
    count = block if not is_open(length) and length % block == 0 else least(block, length - counter * block)
    with assuming(current_assumptions().in_loop(counter, blocks)) as assumptions:
        known, body = len(assumptions.conditions), Graph(inputs, plan.results(loop, inputs, counter * block, count))
    if len(assumptions.conditions) > known:
        raise UnsupportedError("its slices are not sure to fit")
    attrs = {"length": blocks, "carries": loop.attrs.carries, "sequences": 0, "counter": counter}
    return ops.unpack(ops.scan(*loop.operands, body=body, **attrs))


def _block_counter(loop: Node) -> Size:
    counter = counter_of(loop)
    return current_assumptions().recording().new_counter(1) if counter is None else counter


def _planned(loop: Node) -> _Plan:
    body, carries, counter = loop.attrs.body, loop.attrs.carries, counter_of(loop)
    plan = _Plan(stacked=dict(enumerate(body.outputs[carries:], carries)))
    for carry, (given, result) in enumerate(zip(body.inputs, body.outputs[:carries])):
        if result is given:
            continue
        if counter is not None and (accesses := accesses_of(body, carry)):
            if not all(tiles(section, symbols_of(counter)) for section in accesses.writes):
                raise UnsupportedError("what its steps write is not one slice")
            if not are_independent(accesses, counter, loop.attrs.reverse):
                raise UnsupportedError("a step may read or write what an earlier one wrote")
            plan.writes[carry] = accesses.writes
        elif accumulation := accumulation_of(body, carry):
            plan.accumulations[carry] = accumulation
        else:
            plan.lasts[carry] = result
    nodes = ancestors(plan.values)
    if not {body.inputs[carry] for carry in (*plan.accumulations, *plan.lasts)}.isdisjoint(nodes):
        raise UnsupportedError("a step needs a carry from the one before")
    if not all(map(_can_be_batched, nodes)):
        raise UnsupportedError("its steps branch, loop while a condition holds, or have an effect")
    checks = [each.check for each in plan.accumulations.values() if each.check is not None]
    checks += (x for x in Graph(body.inputs, plan.values).walk() if x.op.index_operands)
    if len(checks) > 1 and not all(map(_is_graphcs_own, checks)):
        raise UnsupportedError("the first step to fail has to decide which exception is raised")
    return plan


def _is_graphcs_own(check: Node) -> bool:
    return not is_barrier(check.attrs.get("failure") or "")


def _can_be_batched(node: Node) -> bool:
    """Rows that branch apart would each pay for all the others."""
    if node.op is ops.scan:
        return all(map(_can_be_batched, node.attrs.body.nodes))
    return not (node.op.effect or nested_graphs(node))


def _varying(loop: Node, nodes: Sequence[Node]) -> list[Node]:
    """Those that differ from step to step though the carries stay as they are."""
    attrs, counted = loop.attrs, symbols_of(loop.attrs.get("counter"))
    varying = dict.fromkeys(sections(attrs.body.inputs, attrs.carries, attrs.sequences)[1])
    for node in nodes:
        if not (varying.keys().isdisjoint(node.operands) and counted.isdisjoint(symbols_in(node.attrs))):
            varying[node] = None
    return [node for node in nodes if node in varying]


def _steps_in_a_block(loop: Node, values: Sequence[Node]) -> int | None:
    """None if all can run at once."""
    nodes = _varying(loop, ancestors(values))
    nodes += (inner for node in nodes[:] for body in nested_graphs(node).values() for inner in body.walk())
    sizes = [node.size for node in (*nodes, *values) if not isinstance(node.type, TupleType)]
    length, most = loop.attrs.length, current_assumptions().facts.over_loops
    if max(map(hint, sizes), default=1) >= _BUSY_STEP:
        raise UnsupportedError("each step has work enough for vectors and threads")
    arrays = [x.size for x in (*loop.operands, *ops.unpack(loop))]
    if all(any(proved(length * size <= room) for room in (_BLOCK, *arrays)) for size in set(sizes)):
        return None
    if is_unbounded(*sizes):
        raise UnsupportedError("its steps together may need too much memory")
    block = max(_BLOCK // max(*map(most, sizes), 1), 1)
    fewer = range(block, max(block // 2, block - 4096), -1)
    return block if is_open(length) else next((each for each in fewer if length % each == 0), block)


def _with_work_ahead(loop: Node) -> list[Node] | None:
    attrs, counted = loop.attrs, symbols_of(loop.attrs.get("counter"))
    body, serial = attrs.body, set(attrs.body.inputs[: attrs.carries])
    for node in body.nodes:
        is_plain = node.op.kind in (Kind.SOURCE, Kind.ELEMENTWISE, Kind.VIEW, Kind.REDUCTION) and not node.op.effect
        moves = not counted.isdisjoint(symbols_in(node.attrs))
        is_even = not moves or node.op is ops.size or (node.op is ops.slice and moving_axis(section_of(node), counted))
        if not (is_plain and is_even and serial.isdisjoint(node.operands)):
            serial.add(node)
    read = {*body.outputs, *(operand for node in body.nodes if node in serial for operand in node.operands)}
    ahead = [node for node in _varying(loop, body.nodes) if node in read and node not in serial and _is_costly(node)]
    if not ahead or _steps_in_a_block(loop, ahead) is not None:
        return None
    sequences = Steps(loop, loop.operands, 0, attrs.length).values(ahead)
    rows = {node: ops.input(type=node.type) for node in ahead}
    with in_body_of(loop):
        inputs = [*body.inputs[: attrs.carries], *rows.values(), *body.inputs[attrs.carries :]]
        body = Graph(inputs, substituting(body.outputs, rows), name=body.name)
    operands = [*loop.operands[: attrs.carries], *sequences, *loop.operands[attrs.carries :]]
    return ops.unpack(ops.scan(*operands, **{**attrs, "body": body, "sequences": attrs.sequences + len(rows)}))


def _is_costly(value: Node) -> bool:
    """A value that fills a vector is computed as quickly in the loop."""
    cost = sum(node.op.cost for node in ancestors([value]) if node.op.kind is Kind.ELEMENTWISE)
    return proved(value.size < 4) and cost >= _WORTH_STORING and value.format is Format.DEFAULT
