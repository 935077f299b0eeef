"""The difference between two graphs, as text."""

from collections.abc import Callable
from typing import TypeAlias

from graphc.ir import Graph, Node, nested_graphs, node_names
from graphc.ir.printer import format_graph
from graphc.rewrite import Log
from graphc.testing.matching import Changes, changes

from .pairing import PassChanges, changes_by_pass

_Pairing: TypeAlias = Callable[[Graph, Graph], Changes]


def diff(before: Graph, after: Graph) -> str:
    """Empty if only numbering, order and origins differ.

    `-` marks a node that went, in the numbers of `before`. `+` marks one that came, and `~` one that reads other
    operands or has another format, in the numbers of `after`. Changes in a loop or a branch are indented below it.
    """
    return _diff(before, after, _changes_by_structure)


def diff_of_passes(log: Log) -> str:
    """What each pass that changed the graph did."""
    diffs = [(run, _diff(run.before, run.after, changes_by_pass)) for run in log.runs if run.after and run.changed]
    return "".join(
        f"== {run.name}: {', '.join(dict.fromkeys(firing.rule for firing in run.firings)) or 'no firings'}\n{text}"
        for run, text in diffs
        if text
    )


def _changes_by_structure(before: Graph, after: Graph) -> Changes:
    """A loop or a branch that has no equal is compared with the first of its kind that has none either."""
    found = changes(before, after)
    pairs, left = dict(found.pairs), [old for old in found.removed if nested_graphs(old)]
    for new in found.added:
        if old := [old for old in left if (old.op, old.type) == (new.op, new.type)]:
            pairs[new] = old[0]
            left.remove(old[0])
    return PassChanges(before, after, pairs)


def _diff(before: Graph, after: Graph, pairing: _Pairing) -> str:
    found = pairing(before, after)
    old, new = node_texts(before), node_texts(after)
    marks = dict.fromkeys(found.added, "+") | dict.fromkeys(found.altered, "~")
    # Each line goes below the nearest node above it that both graphs have, so what went stands by what came.
    places = {node: place for place, node in enumerate(new)}
    kept = {old_node: places[new_node] for new_node, old_node in found.pairs.items()}
    entries, anchor = list[tuple[float, list[str]]](), -1
    for node in old:
        anchor = kept.get(node, anchor)
        if node not in kept:
            entries.append((anchor + 0.5, _marked("-", old[node])))
    for node, place in places.items():
        if node not in found.pairs:
            entries.append((place, _marked("+", new[node])))
        elif (inner := _inside(found.pairs[node], node, pairing)) or node in marks:
            entries.append((place, [f"{marks.get(node, ' ')} {without_bodies(new[node])}", *inner]))
    entries.sort(key=lambda entry: entry[0])
    lines = [line for _, own in entries for line in own]
    conditions = [dict.fromkeys(map(str, graph.conditions)) for graph in (before, after)]
    for mark, own, others in zip("-+", conditions, reversed(conditions)):
        lines += [f"{mark} where {condition}" for condition in own if condition not in others]
    if found.returns_differ:
        lines.append(f"~ {_lines(after)[-2].strip()}")
    return "".join(f"{line}\n" for line in lines)


def _inside(before: Node, after: Node, pairing: _Pairing) -> list[str]:
    old, new, nothing = nested_graphs(before), nested_graphs(after), Graph([], [])
    lines = []
    for name in old | new:
        if text := _diff(old.get(name, nothing), new.get(name, nothing), pairing):
            lines += [f"    {name}:", *(f"{line[0]}    {line[1:]}" for line in text.rstrip("\n").split("\n"))]
    return lines


def _marked(mark: str, text: str) -> list[str]:
    return [f"{mark} {line}" for line in text.split("\n")]


def node_texts(graph: Graph) -> dict[Node, str]:
    """Each input and node as `.gir` shows it, without its origin."""
    names = node_names(graph)
    texts = {node: f"%{names[node]}: {node.type}{' stable' * node.attrs.stable}" for node in graph.inputs}
    entries: list[str] = []
    for line in _lines(graph)[2:-2]:
        if line.startswith("  %"):
            entries.append(line[2:])
        else:
            entries[-1] += f"\n{line[2:]}"
    return texts | dict(zip(graph.nodes, entries, strict=True))


def without_bodies(text: str) -> str:
    """A node's text on one line, with dots for what its graphs hold."""
    return "...".join(line for line in text.split("\n") if not line.startswith(" "))


def _lines(graph: Graph) -> list[str]:
    return format_graph(graph, origins=False, stash=lambda literal: "...").rstrip("\n").split("\n")
