"""The difference between two graphs, as text."""

from graphc.ir import Graph, Node, node_names
from graphc.ir.printer import format_graph
from graphc.rewrite import Log
from graphc.testing.matching import changes


def diff(before: Graph, after: Graph) -> str:
    """Empty if only numbering, order and origins differ.

    `-` marks a node that went, in the numbers of `before`. `+` marks one that came, and `~` one that reads other
    operands or has another format, in the numbers of `after`.
    """
    found = changes(before, after)
    old, new = node_texts(before), node_texts(after)
    marks = dict.fromkeys(found.added, "+") | dict.fromkeys(found.altered, "~")
    # Each line goes below the nearest node above it that both graphs have, so what went stands by what came.
    places = {node: place for place, node in enumerate(new)}
    kept = {old_node: places[new_node] for new_node, old_node in found.pairs.items()}
    entries, anchor = [], -1
    for node in old:
        anchor = kept.get(node, anchor)
        if node not in kept:
            entries.append((anchor + 0.5, "-", old[node]))
    entries += [(places[node], mark, new[node]) for node, mark in marks.items()]
    entries.sort(key=lambda entry: entry[0])
    lines = [f"{mark} {line}" for _, mark, text in entries for line in text.split("\n")]
    conditions = [dict.fromkeys(map(str, graph.conditions)) for graph in (before, after)]
    for mark, own, others in zip("-+", conditions, reversed(conditions)):
        lines += [f"{mark} where {condition}" for condition in own if condition not in others]
    if found.returns_differ:
        lines.append(f"~ {_lines(after)[-2].strip()}")
    return "".join(f"{line}\n" for line in lines)


def diff_of_passes(log: Log) -> str:
    """What each pass that changed the graph did."""
    diffs = [(run, diff(run.before, run.after)) for run in log.runs if run.after and run.changed]
    return "".join(
        f"== {run.name}: {', '.join(dict.fromkeys(firing.rule for firing in run.firings)) or 'no firings'}\n{text}"
        for run, text in diffs
        if text
    )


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


def _lines(graph: Graph) -> list[str]:
    return format_graph(graph, origins=False, stash=lambda literal: "...").rstrip("\n").split("\n")
