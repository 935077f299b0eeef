"""What the accesses of loop nests have in common: the same elements, or the same rows."""

from collections.abc import Iterator

from graphc.ir.sizes import proved

from ...kernels.formulas import Load
from ...loops.index import Index, Var
from ...memory.regions import Buffer
from .canonical import CanonicalBody, CanonicalNest, is_local


def accesses(nest: CanonicalNest) -> Iterator[tuple[Load, Index]]:
    """Its loads and its stores, each with its offset."""
    return ((access, body.indices[access][0]) for body in nest.bodies for access in body.accesses)


def stores(nest: CanonicalNest) -> set[Load]:
    return {store for body in nest.bodies for store in body.stores}


def in_step(nest: CanonicalNest) -> Iterator[tuple[Buffer, Buffer]]:
    """A buffer that is read and one that is written, if they could be one: no element is read after its store."""
    written = stores(nest)
    for position, body in enumerate(nest.bodies):
        assignments = body.source.assignments
        for assignment in assignments:
            store, offset = assignment.destination, body.indices[assignment.destination][0]
            is_once = offset.terms.keys() == {*nest.rows, *body.kept, *body.reduced} and not assignment.combiner
            # A body works out its steps, and so reads all that those need, before it stores anything.
            reads_first = len(assignments) == 1 or all(a.value in body.source.steps for a in assignments)
            if is_local(store) or not (is_once and reads_first):
                continue
            if any(other.buffer is store.buffer and other is not store for other in written):
                continue
            verdicts: dict[Buffer, bool] = {}
            for number, each in enumerate(nest.bodies):
                for access in (access for access in each.accesses if access not in written):
                    own = each.indices[access][0]
                    is_before = number < position and _by_row(own, each) == _by_row(offset, body)
                    agrees = access.dtype == store.dtype and (is_before or (number == position and own == offset))
                    verdicts[access.buffer] = verdicts.get(access.buffer, True) and agrees
            yield from ((buffer, store.buffer) for buffer, agrees in verdicts.items() if agrees)


def _by_row(offset: Index, body: CanonicalBody) -> object:
    """The same for two offsets if they cover the same elements in each row."""
    own = [(var.extent, offset.stride(var)) for var in (*body.kept, *body.reduced)]
    others = {atom: factor for atom, factor in offset.terms.items() if atom not in (*body.kept, *body.reduced)}
    return offset.constant, others, own


def in_one_row(first: Index, first_row: Var, second: Index, second_row: Var) -> bool:
    """Whether the two offsets can be equal only where the two variables are."""
    stride = first.stride(first_row)
    if not stride or second.stride(second_row) != stride:
        return False
    apart = (first - Index.of(first_row) * stride), (second - Index.of(second_row) * stride)
    gaps = apart[0].high - apart[1].low, apart[1].high - apart[0].low
    return any(all(proved(gap < step) for gap in gaps) for step in (stride, -stride))
