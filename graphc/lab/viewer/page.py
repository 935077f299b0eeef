"""The page: one HTML file that holds its data, its style and its script."""

import base64
import hashlib
import html
import json
import os
from functools import cached_property
from importlib import resources
from pathlib import Path
from string import Template

from graphc.errors import GraphcError
from graphc.execution.lapack import with_lapack
from graphc.execution.per_shape import as_plugins_take
from graphc.files import replacing
from graphc.ir import Graph
from graphc.ir.limits import check_limits
from graphc.ir.signature import with_requirements
from graphc.rewrite import Log, PassRun, Pipeline, find_backend, optimize

from .content import Step, content_of
from .dot import to_dot
from .scene import Scene
from .tags import with_blank_origins

_SCRIPTS = "page.js", "camera.js", "drawing.js", "panel.js", "events.js"


def view(
    graph: Graph, opt_level: int = 2, backend: str = "llvm", *, passes: Pipeline | None = None, title: str = ""
) -> "View":
    """A picture of `graph` and of what each pass makes of it. A notebook shows it, and `save` writes it."""
    if not isinstance(graph, Graph):
        raise GraphcError(f"view takes a graph, not {type(graph).__name__}; get one from f.graph(...) or graphc.load")
    check_limits(graph)  # before anything recurses into it
    graph = with_blank_origins(graph)
    optimized = optimize(_as_compiled(graph, backend), opt_level, passes=passes, log=(log := Log()))
    title = (title or graph.name) + f" where {', '.join(map(str, graph.conditions))}" * bool(graph.conditions)
    return View(graph, optimized, [run for run in log.runs if run.changed], backend, title)


def _as_compiled(graph: Graph, backend: str) -> Graph:
    """What `execution.build` gives to the passes."""
    calls_lapack = getattr(find_backend(backend), "calls_lapack", False)
    graph = with_requirements(graph) if graph.symbols else graph
    return as_plugins_take(with_lapack(graph) if calls_lapack else graph, backend)


class View:
    def __init__(self, graph: Graph, optimized: Graph, runs: list[PassRun], backend: str, title: str) -> None:
        self._graph, self._optimized, self._runs, self._backend, self._title = graph, optimized, runs, backend, title

    @cached_property
    def dot(self) -> str:
        """The optimized graph, for Graphviz."""
        return to_dot(Scene(self._optimized))

    @cached_property
    def html(self) -> str:
        content = content_of(self._steps(), self._backend) | {"title": self._title, "backend": self._backend}
        data = json.dumps(content, separators=(",", ":"))
        script = "\n".join(map(_asset, _SCRIPTS))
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

    def _steps(self) -> list[Step]:
        steps = [Step("as written", self._graph)]

        def reach(graph: Graph) -> None:
            """The pipeline itself changes a graph between passes, as when it splits complex values."""
            if graph.outputs != steps[-1].graph.outputs:
                steps.append(Step("preparation", graph))

        for run in self._runs:
            reach(run.before)
            if run.after:
                steps.append(Step(run.name, run.after, [firing.rule for firing in run.firings]))
        reach(self._optimized)
        return steps


def _asset(name: str) -> str:
    return (resources.files(__package__) / name).read_text(encoding="utf-8")
