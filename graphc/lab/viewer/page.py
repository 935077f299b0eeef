"""The page: one HTML file that holds its data, its style and its script."""

import base64
import hashlib
import html
import json
import os
import time
from collections import Counter
from functools import cached_property
from importlib import resources
from pathlib import Path
from string import Template

from graphc.errors import GraphcError
from graphc.execution.per_shape import as_plugins_take
from graphc.files import replacing
from graphc.ir import Graph, Node
from graphc.ir.signature import with_requirements
from graphc.rewrite import Log, PassRun, Pipeline, find_backend, optimize
from graphc.testing.matching import changes
from graphc.testing.surgery import kernels

from ..diffs import node_texts
from ..sizes import standing_alone
from .dot import to_dot
from .placement import place
from .scene import Box, Scene

_KERNEL_SECONDS = 15


def view(
    graph: Graph, opt_level: int = 2, backend: str = "llvm", *, passes: Pipeline | None = None, title: str = ""
) -> "View":
    """A picture of `graph` and of what each pass makes of it. A notebook shows it, and `save` writes it."""
    find_backend(backend)
    optimized = optimize(graph, opt_level, passes=passes, log=(log := Log()))
    title = (title or graph.name) + f" where {', '.join(map(str, graph.conditions))}" * bool(graph.conditions)
    return View(graph, optimized, [run for run in log.runs if run.changed], backend, title)


class View:
    def __init__(self, graph: Graph, optimized: Graph, runs: list[PassRun], backend: str, title: str) -> None:
        self._graph, self._optimized, self._runs, self._backend, self._title = graph, optimized, runs, backend, title

    @cached_property
    def dot(self) -> str:
        """The optimized graph, for Graphviz."""
        return to_dot(Scene(self._optimized))

    @cached_property
    def html(self) -> str:
        kernel_texts, kernel_of = self._kernels()
        scenes = [Scene(self._graph), *(Scene(run.after) for run in self._runs if run.after)]
        steps = [
            _step(run, before, scene, kernel_of if scene is scenes[-1] else {})
            for run, before, scene in zip([None, *self._runs], [None, *scenes], scenes)
        ]
        data = json.dumps({"title": self._title, "steps": steps, "kernels": kernel_texts}, separators=(",", ":"))
        script = _asset("page.js")
        return Template(_asset("page.html")).substitute(
            style=_asset("page.css"),
            data=data.replace("<", "\\u003c"),  # no name can end the element that holds it
            script=script,
            script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        suffix = Path(path).suffix.lower()
        if suffix not in (".html", ".dot"):
            raise GraphcError(f"cannot tell what to write to {path}: the name must end in .html or .dot")
        with replacing(path) as temporary:
            temporary.write_bytes((self.html if suffix == ".html" else self.dot).encode())

    def _repr_html_(self) -> str:
        size = "width: 100%; height: 600px; border: 1px solid #ccc"
        return f'<iframe sandbox="allow-scripts" style="{size}" srcdoc="{html.escape(self.html)}"></iframe>'

    def _kernels(self) -> tuple[list[str], dict[Node, int]]:
        """The loops of each node when it is compiled alone, for as many as there is time for."""
        compile_graph, deadline = find_backend(self._backend), time.monotonic() + _KERNEL_SECONDS
        numbers: dict[str, int] = {}
        listings: dict[tuple[str, ...], str] = {}
        kernel_of, whole = {}, with_requirements(self._optimized)
        for node, part, _ in kernels(self._optimized):
            key = tuple(node_texts(part).values())
            if key not in listings and time.monotonic() < deadline:
                executable = compile_graph(as_plugins_take(standing_alone(part, whole), self._backend))
                listings[key] = executable.listing("loops") or f"The back end {self._backend} has no loops."
            text = listings.get(key, "There was no time to compile this one; graphc dump --stage loops shows them all.")
            kernel_of[node] = numbers.setdefault(text, len(numbers))
        return list(numbers), kernel_of


def _asset(name: str) -> str:
    return (resources.files(__package__) / name).read_text(encoding="utf-8")


def _step(run: PassRun | None, before: Scene | None, scene: Scene, kernel_of: dict[Node, int]) -> dict[str, object]:
    placement, numbers = place(scene), {box: number for number, box in enumerate(scene.boxes)}
    marks: dict[Box | None, str] = {}
    previous: dict[Box | None, int] = {}
    removed = []
    if before is not None:
        found = changes(before.flat, scene.flat)
        marks |= {scene.box_of.get(node): "altered" for node in found.altered}
        marks |= {scene.box_of.get(node): "added" for node in found.added}
        removed = [before.box_of[node].text for node in found.removed if node in before.box_of]
        old_numbers = {node: number for number, node in enumerate(before.box_of)}
        previous = {scene.box_of.get(new): old_numbers[old] for new, old in found.pairs.items() if old in old_numbers}
    groups = {group: number for number, group in enumerate(placement.frames)}
    boxes = [
        {
            "title": box.title,
            "type": box.type,
            "text": box.text,
            "group": groups[box.owner] if box.is_fused else None,
            "source": box.source,
            "classes": " ".join([box.role, box.format, box.dtype, marks.get(box, "")]),
            "at": placement.boxes[box],
            "previous": previous.get(box),
            "kernel": None if box.role == "output" else kernel_of.get(box.owner),
        }
        for box in scene.boxes
    ]
    return {
        "name": run.name if run else "as written",
        "rules": Counter(firing.rule for firing in (run.firings if run else ())),
        "removed": removed,
        "boxes": boxes,
        "groups": [{"text": scene.texts[group], "at": frame} for group, frame in placement.frames.items()],
        "edges": [
            (numbers[operand], numbers[box], placement.routes.get((operand, box)))
            for box in scene.boxes
            for operand in box.operands
        ],
    }
