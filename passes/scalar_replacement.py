"""Scalar replacement: parts of a carried array become carries of their own, which can then stay in registers."""

from collections.abc import Callable, Sequence

from graphc import ops
from graphc.analysis.updates import is_large
from graphc.ir import Format, Graph, Node
from graphc.ir.signature import counter_of, in_body_of
from graphc.ir.sizes import proved, symbols_of
from graphc.rewrite import EXACT, fire, graph_pass
from graphc.rewrite.rebuild import replace_tuples

from .dependences import Accesses, accesses_of, substituting, with_forwarded_reads
from .sections import (
    Section,
    are_apart,
    forwarded_read,
    last_write,
    read_within,
    section_of,
    sliced,
    substituted,
    symbols_in_section,
    updated,
)

_MAX_PIECES = 16


@graph_pass(numerics=EXACT)
def scalar_replacement(graph: Graph) -> Graph:
    """Carries `c[i, j]` through a loop that writes only there, and `y[i - 1]` from the step that wrote it."""

    def replaced(loop: Node) -> Sequence[Node] | None:
        if loop.op is not ops.scan:
            return None
        results = with_fixed_sections_carried(loop, _with_recurrences_carried)
        is_same = not results or all(x.op is ops.item and x.operands[0] is loop for x in results)
        return results if results and not is_same and fire("scalar_replacement", loop, results[0]) else None

    return replace_tuples(graph, replaced)


def with_fixed_sections_carried(loop: Node, results_of: Callable[[Node], list[Node] | None]) -> list[Node] | None:
    """The scan's results, by way of one that carries those sections. `results_of` gives that one's, or gives up."""
    with in_body_of(loop):
        found = _first_fixed(loop)
    if found is None:
        return results_of(loop)
    carry, sections, body = found
    array, others = loop.operands[carry], [*loop.operands[:carry], *loop.operands[carry + 1 :]]
    pieces = [forwarded_read(array, section) for section in sections]
    narrowed = loop.with_operands(
        [*pieces, *others, array], {"body": body, "carries": loop.attrs.carries - 1 + len(pieces)}
    )
    if (results := with_fixed_sections_carried(narrowed, results_of)) is None:
        return None
    for section, piece in zip(sections, results):
        array = updated(array, section, piece)
    del results[: len(pieces)]
    return [*results[:carry], array, *results[carry:]]


def _first_fixed(loop: Node) -> tuple[int, list[Section], Graph] | None:
    counted, body = symbols_of(loop.attrs.get("counter")), loop.attrs.body
    if not any(node.op is ops.update_slice for node in body.outputs):
        return None
    body = with_forwarded_reads(body)
    for carry in range(loop.attrs.carries):
        accesses = accesses_of(body, carry) if is_large(body.inputs[carry].tensor_type) else None
        if accesses and len(accesses.writes) <= _MAX_PIECES:
            is_fixed = all(counted.isdisjoint(symbols_in_section(section)) for section in accesses.writes)
            if is_fixed and (narrowed := _narrowed(body, carry, accesses)):
                return carry, list(accesses.writes), narrowed
    return None


def _narrowed(body: Graph, carry: int, accesses: Accesses) -> Graph | None:
    """The pieces are its first carries, and the array is its last constant."""
    pieces = {section: ops.input(type=piece.type) for section, piece in accesses.writes.items()}
    known: dict[Node, Node] = {}
    for read in accesses.reads:
        for section, piece in pieces.items():
            if (found := read_within(piece, section_of(read), section)) is not None:
                known[read] = found
        if read not in known and not all(are_apart(section_of(read), section) for section in pieces):
            return None
    inputs = [*pieces.values(), *body.inputs[:carry], *body.inputs[carry + 1 :], body.inputs[carry]]
    outputs = [*accesses.writes.values(), *body.outputs[:carry], *body.outputs[carry + 1 :]]
    return Graph(inputs, substituting(outputs, known), name=body.name)


def _with_recurrences_carried(loop: Node) -> list[Node]:
    if (counter := counter_of(loop)) is None:
        return ops.unpack(loop)
    (name,), backwards = symbols_of(counter), loop.attrs.reverse
    first, following = {name: (loop.attrs.length - 1) * backwards}, {name: counter + (-1 if backwards else 1)}
    with in_body_of(loop):
        body = with_forwarded_reads(loop.attrs.body)
    firsts, nexts, inputs, given = list[Node](), list[Node](), list[Node](), dict[Node, Node]()
    for array, result, initial in zip(body.inputs, body.outputs[: loop.attrs.carries], loop.operands):
        reads = [x for x in body.nodes if x.op is ops.slice and x.operands[0] is array and not is_large(x.tensor_type)]
        for section in dict.fromkeys(map(section_of, reads)) if result.format is Format.DEFAULT else ():
            with in_body_of(loop):
                _, written = last_write(result, substituted(section, following))
            if written is not None and _lies_in(initial, substituted(section, first)):
                firsts.append(sliced(initial, substituted(section, first)))
                nexts.append(written)
                inputs.append(ops.input(type=written.type))
                given |= {read: inputs[-1] for read in reads if section_of(read) == section}
    if not firsts:
        return ops.unpack(loop)
    with in_body_of(loop):
        body = Graph([*inputs, *body.inputs], substituting([*nexts, *body.outputs], given), name=body.name)
    attrs = {"body": body, "carries": loop.attrs.carries + len(firsts)}
    return ops.unpack(loop.with_operands([*firsts, *loop.operands], attrs))[len(firsts) :]


def _lies_in(array: Node, section: Section) -> bool:
    """What the first step reads need not, if the loop has no step."""
    return all(proved(span.lowest >= 0) and proved(span.highest < size) for span, size in zip(section, array.shape))
