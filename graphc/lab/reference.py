"""The reference of every op, made from the registry. `graphc ops --markdown` prints the manual's page."""

import ast
import inspect
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from itertools import pairwise
from types import ModuleType
from typing import Any

from graphc.errors import GraphcError
from graphc.ir import OPS, Op
from graphc.rewrite import load_installed_plugins
from graphc.rewrite.registry import unknown_name

_INTRODUCTION = """# Ops

`graphc ops --markdown > docs/ops.md` writes this page from the registry. `graphc ops NAME` prints one entry, and takes
`--plugin`. Build a node with `graphc.ops.NAME(operands..., attribute=value)`, or write it in [the text form](ir.md).

A **composite** is defined by other ops, which `decompose` puts in its place. A primitive's kind says how it
reads its operands, and so [how it fuses](architecture.md#fusion). A composite without a gradient of its own takes that
of its definition. `...` marks an attribute that has no default.
"""
_KINDS = "source", "elementwise", "view", "assembly", "reduction", "contraction", "opaque", "composite"


def op_reference(names: Sequence[str] = ()) -> list[dict[str, Any]]:
    """The entries of those ops, or of all."""
    load_installed_plugins()
    import_module("graphc.distributed.ops")  # it defines the only ops that are not in `graphc.ops`
    for name in set(names) - OPS.keys():
        raise GraphcError(unknown_name("op", name, OPS))
    described = _descriptions()
    return [_entry(OPS[name], described.get(OPS[name], "")) for name in names or sorted(OPS)]


def _entry(op: Op, description: str) -> dict[str, Any]:
    return {
        "name": op.name,
        "signature": f"{op.name}({', '.join(_parameters(op))})",
        "kind": "composite" if op.expand else op.kind.name.lower(),
        "gradient": op.vjp is not None,
        "autocast": op.precision.name.lower(),
        "description": " ".join(
            (description or inspect.getdoc(op.expand or op.evaluate) or "").split("\n\n")[0].split()
        ),
    }


def _parameters(op: Op) -> Iterator[str]:
    for parameter in inspect.signature(op.infer).parameters.values():
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield "*" * (parameter.kind is parameter.VAR_POSITIONAL) + parameter.name
        else:
            default = parameter.default
            yield f"{parameter.name}={'...' if default is parameter.empty else getattr(default, 'name', repr(default))}"


def _descriptions() -> dict[Op, str]:
    """An op is described by the string that follows its assignment."""
    modules = (module for module in list(sys.modules.values()) if isinstance(module, ModuleType))
    homes = [module for module in modules if any(type(value) is Op for value in list(vars(module).values()))]
    pairs = ((vars(module).get(name), text) for module in homes for name, text in _attribute_docstrings(module))
    return {op: text for op, text in pairs if type(op) is Op}


@cache
def _attribute_docstrings(module: ModuleType) -> list[tuple[str, str]]:
    try:
        statements = ast.parse(inspect.getsource(module)).body
    except (OSError, TypeError):
        return []
    found = []
    for pair in pairwise(statements):
        match pair:
            case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)), ast.Expr(
                ast.Constant(str(text))
            ):
                found.append((name, text))
    return found


def describe_ops(entries: Sequence[dict[str, Any]]) -> str:
    def facts(entry: dict[str, Any]) -> str:
        return ", ".join([entry["kind"], *["gradient"] * entry["gradient"], f"autocast {entry['autocast']}"])

    return "".join(
        f"{x['signature']}  [{facts(x)}]\n" + f"    {x['description']}\n" * bool(x["description"]) for x in entries
    )


def ops_page(entries: Sequence[dict[str, Any]]) -> str:
    lines = [_INTRODUCTION]
    for kind in _KINDS:
        lines += [f"## {kind.capitalize()}", "", "| Op | Own gradient | Under autocast | Gives |", "|---|---|---|---|"]
        for entry in (entry for entry in entries if entry["kind"] == kind):
            cells = f"`{entry['signature']}`", "yes" * entry["gradient"], entry["autocast"], entry["description"]
            lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
        lines.append("")
    return "\n".join(lines)
