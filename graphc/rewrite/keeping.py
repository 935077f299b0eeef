"""The option `keep` of the passes that trade precision."""

import re
from collections.abc import Iterable, Sequence

from graphc.errors import PassError
from graphc.ir import Node


def kept_names(keep: object) -> list[str]:
    """In a pipeline's text, commas end an option, so there the names are joined by + or by spaces."""
    if isinstance(keep, str | int):
        return re.findall(r"[^\s,+]+", str(keep))
    if isinstance(keep, Iterable) and all(isinstance(name, str) for name in keep):
        return list(keep)
    raise PassError(f"keep takes the names of ops and the paths of modules, not {keep!r}")


def kept_by(node: Node, names: Sequence[str]) -> str | None:
    """The reason to leave the node as it is, if one of the names covers it."""
    path = node.origin.name if node.origin else ""
    for name in names:
        if name in (node.op.name, path or str(node.origin)) or path.startswith((f"{name}.", f"{name}/")):
            return f"keep={name} exempts it"
    return None
