"""What the registries hold, and what a log says: in all, and about one node."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from graphc import ops
from graphc.errors import GraphcError
from graphc.ir import Graph, Node, node_names
from graphc.rewrite import Firing, Log, PassRun, registered_levels, registered_passes, resolve_pipeline

from .diffs import node_texts


def catalogue() -> list[dict[str, Any]]:
    """Every pass, in the order in which the levels first run it, with its rules."""
    levels = {level: [step.name for step in resolve_pipeline(level)] for level in sorted(registered_levels())}
    passes = registered_passes()
    names = dict.fromkeys([*(name for level in reversed(levels.values()) for name in level), *passes])
    return [
        {
            "name": name,
            "levels": [level for level, run in levels.items() if name in run],
            "options": passes[name].defaults,
            "numerics": passes[name].numerics.name,
            "description": passes[name].description,
            "rules": [
                {"name": rule.name, "numerics": rule.numerics.name, "description": rule.description}
                for rule in passes[name].rules
            ],
        }
        for name in names
        if name in passes
    ]


def describe_catalogue() -> str:
    rows = [("pass or rule", "levels", "numerics", "description")]
    for entry in catalogue():
        options = ",".join(f"{name}={value}" for name, value in entry["options"].items())
        name = entry["name"] + f"{{{options}}}" * bool(options)
        levels = " ".join(f"O{level}" for level in entry["levels"]) or "-"
        rows.append((name, levels, entry["numerics"], entry["description"]))
        rules = [rule for rule in entry["rules"] if rule["name"] != entry["name"]]
        rows += [(f"  {rule['name']}", "", rule["numerics"], rule["description"]) for rule in rules]
    return _table(rows)


def statistics(log: Log) -> list[dict[str, Any]]:
    return [
        {
            "pass": run.name,
            "firings": dict(Counter(firing.rule for firing in run.firings).most_common()),
            "refusals": len(run.refusals),
            "nodes_before": len(run.before.nodes),
            "nodes_after": len((run.after or run.before).nodes),
            "seconds": run.seconds,
        }
        for run in log.runs
    ]


def describe_statistics(log: Log) -> str:
    rows = [("pass", "firings", "refusals", "nodes", "ms", "rules")]
    for run in statistics(log):
        nodes, firings = f"{run['nodes_before']} -> {run['nodes_after']}", run["firings"]
        rules = ", ".join(f"{rule} {count}" for rule, count in firings.items())
        counts = str(sum(firings.values())), str(run["refusals"])
        rows.append((run["pass"], *counts, nodes, f"{run['seconds'] * 1e3:.1f}", rules))
    return _table(rows)


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)


def find_nodes(graph: Graph, text: str) -> list[Node]:
    """The nodes that `text` means: a number as in `%12`, an op, a name from the model, or `model.py:14`."""

    def meanings(node: Node) -> Iterator[str]:
        yield node.op.name
        if origin := node.origin:
            yield from (origin.name, f"{origin.file}:{origin.line}", f"{os.path.basename(origin.file)}:{origin.line}")

    found = [node for node, name in node_names(graph).items() if text in (name, f"%{name}")]
    found = found or [node for node in graph.nodes if text and text in meanings(node)]
    if not found:
        raise GraphcError(
            f"no node is called {text!r}; give a number from dump --stage traced, an op, "
            "an ONNX node's name, a module's path or file.py:LINE"
        )
    return found


def why(graph: Graph, log: Log, text: str) -> str:
    """For each node of the original `graph` that `text` means: what fired on it or its successors, and what refused."""
    texts, lines = node_texts(graph), []
    for node in find_nodes(graph, text):
        lines.append(texts[node] + (f"  @ {node.origin.with_source()}" if node.origin else ""))
        events = Counter(f"{run.name}: {event}" for run in log.runs for event in _events(run, node))
        lines += [f"  {event}" + f" ({count} times)" * (count > 1) for event, count in events.items()]
        if silent := sorted({run.name for run in log.runs} - {event.partition(":")[0] for event in events}):
            lines.append(f"  nothing matched in: {', '.join(silent)}")
    return "".join(f"{line}\n" for line in lines)


def _events(run: PassRun, node: Node) -> Iterator[str]:
    """What stands in for a node inherits its place in the program, and is known by that."""

    def is_heir(other: Node) -> bool:
        return other.order[0] == node.order[0]

    heirs = {_identity(other) for other in run.before.walk() if is_heir(other)}
    for firing in run.firings:
        result = firing.replacement
        if result.op is ops.fused:
            if any(_identity(member) in heirs for member in result.attrs.body.nodes if member.operands):
                members = [member.op.name for member in result.attrs.body.nodes if member.operands]
                yield f"{firing.rule} fired: one kernel of {', '.join(members)}"
        elif is_heir(firing.node):
            yield f"{firing.rule} fired: {_change(firing)}"
        elif any(is_heir(x) and x is not result and x not in result.operands for x in firing.node.operands):
            yield f"{firing.rule} fired on its user: {_change(firing)}"
    for refusal in run.refusals:
        if is_heir(refusal.node):
            yield f"{refusal.rule} refused {refusal.node.op.name}: {refusal.reason}"
    before = {other.type for other in run.before.nodes if is_heir(other)}
    if run.after and not any(is_heir(firing.node) for firing in run.firings):
        after = [other for other in run.after.nodes if is_heir(other) and other.op is not ops.fused]
        yield from (f"{other.op.name} became {other.type}" for other in after if other.type not in before)


def _identity(node: Node) -> object:
    """A fused group holds copies."""
    return node.op, node.origin, node.type


def _change(firing: Firing) -> str:
    return f"{firing.node.op.name} became {firing.replacement.op.name} of {firing.replacement.type}"
