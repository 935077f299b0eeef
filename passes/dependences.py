"""What the steps of a loop read and write of an array that it carries, and whether they depend on each other.

c[i, j] += a[i, k] * b[k, j]        in a loop over k, one *fixed* section: it can be carried by itself
y[i] = x[i] + y[i + 1]              a *moving* section, and no step reads or writes what an earlier one wrote
y[i] = x[i] + y[i - 1]              a *recurrence*: a step reads just what the one before it wrote
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphc import ops
from graphc.ir import Format, Graph, Node, ancestors
from graphc.ir.sizes import Size, assuming, current_assumptions, symbols_of
from graphc.rewrite import rebuild

from .sections import Section, are_apart, forwarded_read, section_of, substituted, versions_of


class Accesses(NamedTuple):
    """Of one carry. No read sees a write of its own step."""

    reads: list[Node]
    """Slices of the array as the step got it."""
    writes: dict[Section, Node]
    """What each section holds when the step ends."""


def with_forwarded_reads(body: Graph) -> Graph:
    """A slice of what the step itself has written reads that, and others read the array as the step got it."""

    def visit(node: Node, original: Node) -> Node:
        is_late = node.op is ops.slice and node.operands[0].op is ops.update_slice
        return forwarded_read(node.operands[0], section_of(node)) if is_late else node

    return rebuild(body, visit)


def accesses_of(body: Graph, carry: int) -> Accesses | None:
    """None unless the body only slices and updates it. Its reads must have been forwarded."""
    array, *updates = versions_of(body.outputs[carry])
    if array is not body.inputs[carry] or not updates or updates[-1].format is not Format.DEFAULT:
        return None
    writes = {section: forwarded_read(updates[-1], section) for section in map(section_of, updates)}
    others = [*body.outputs[:carry], *body.outputs[carry + 1 :], *writes.values()]
    nodes = ancestors(others)
    reads = [node for node in nodes if array in node.operands]
    is_seen_whole = array in others or any(node.op is not ops.slice for node in reads)
    return None if is_seen_whole or not set(updates).isdisjoint(nodes) else Accesses(reads, writes)


def are_independent(accesses: Accesses, counter: Size, reverse: bool) -> bool:
    """Whether no step touches what a step before it wrote. The loop's body must be what is assumed."""
    (name,), outer = symbols_of(counter), current_assumptions()
    with assuming(outer.in_loop(counter, outer.counters[name])) as assumptions:
        lower = {name: assumptions.new_counter(counter)}
        return all(
            are_apart(write, substituted(later, lower)) if reverse else are_apart(substituted(write, lower), later)
            for write in accesses.writes
            for later in (*accesses.writes, *map(section_of, accesses.reads))
        )


def substituting(outputs: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    built = dict(replacements)
    for node in ancestors(outputs, stop=replacements):
        built[node] = node.with_operands([built[operand] for operand in node.operands])
    return [built[output] for output in outputs]
