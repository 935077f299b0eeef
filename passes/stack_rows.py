"""A loop that fills an array row by row stacks the rows instead, so the array needs no first values."""

from collections.abc import Sequence

from graphc import ops
from graphc.ir import Graph, Node
from graphc.ir.signature import counter_of, in_body_of
from graphc.ir.sizes import same
from graphc.rewrite import EXACT, fire, graph_pass
from graphc.rewrite.rebuild import replace_tuples

from .dependences import accesses_of, are_independent, with_forwarded_reads
from .sections import Section


@graph_pass(numerics=EXACT)
def stack_rows(graph: Graph) -> Graph:
    """Makes a stacked result of a carry whose row i is written at step i, and read by no later step."""

    def replaced(loop: Node) -> Sequence[Node] | None:
        results = _stacked(loop) if loop.op is ops.scan else None
        return results if results and fire("stack_rows", loop, results[0]) else None

    return replace_tuples(graph, replaced)


def _stacked(loop: Node) -> list[Node] | None:
    counter, carries, rows = counter_of(loop), loop.attrs.carries, dict[int, Node]()
    if counter is None:
        return None
    with in_body_of(loop):
        body = with_forwarded_reads(loop.attrs.body)
        for carry, array in enumerate(loop.operands[:carries]):
            accesses = accesses_of(body, carry)
            if not accesses or len(accesses.writes) > 1 or (accesses.reads and array.op is ops.input):
                continue  # the caller's array is better updated where it is
            ((section, row),) = accesses.writes.items()
            is_filled = same(array.shape[:1], (loop.attrs.length,)) and _is_row(section, counter, array)
            if is_filled and are_independent(accesses, counter, loop.attrs.reverse):
                rows[carry] = ops.reshape_to(row, row.shape[1:])
    if not rows:
        return None
    kept = [position for position in range(len(body.outputs)) if position not in rows]
    passed = [*(position for position in range(len(body.inputs)) if position not in rows), *rows]
    body = Graph(
        [body.inputs[at] for at in passed], [*(body.outputs[at] for at in kept), *rows.values()], name=body.name
    )
    stacking = loop.with_operands([loop.operands[at] for at in passed], {"body": body, "carries": carries - len(rows)})
    results = dict(zip([*kept, *rows], ops.unpack(stacking)))
    return [results[position] for position in sorted(results)]


def _is_row(section: Section, index: int, array: Node) -> bool:
    return same(section, [(index, 1, 1), *((0, size, 1) for size in array.shape[1:])])
