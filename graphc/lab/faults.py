"""A fault that `check` has found, and the files that reproduce it."""

import inspect
import os
import re
from dataclasses import dataclass
from pathlib import Path

from graphc import api
from graphc.errors import GraphcError
from graphc.execution.schedules import options_of
from graphc.files import replacing
from graphc.ir import Array, Graph, abridged
from graphc.rewrite import Pass, registered_passes
from graphc.rewrite.plugins import imported_files
from graphc.testing.subject import Subject

from .results import save_results

_SHOWN_ELEMENTS = 32
_TEST = '''"""Fails until the fault that `graphc check` found is mended."""

from pathlib import Path

import numpy as np

import graphc
from graphc import lab, rewrite
{imports}
HERE = Path(__file__).parent


def test_{name}():
    for plugin in {plugins!r}:
        rewrite.load_plugin(HERE / plugin)
    graph = graphc.load(HERE / "{name}.gir")
    with np.load(HERE / "{name}.npz") as saved:
        inputs = [saved[name].astype(node.dtype) for name, node in zip(graph.input_names, graph.inputs)]
    verdict = lab.check(graph, inputs, passes={passes!r}, backend={backend}, timeout={timeout!r})
    assert verdict.fault is None, str(verdict)
'''


@dataclass(frozen=True)
class Fault:
    kind: str
    """One of "rule", "pass", "kernel" and "backend"; or a plug-in's "lowering", "scheduler" or "loop pass"."""
    culprit: str
    """The name of the rule, the pass, the back end, the lowering's op or the hook."""
    summary: str
    symptom: str
    """What goes wrong in the small case: `graph` on `inputs`, put through `subject`."""
    graph: Graph
    inputs: list[Array]
    subject: Subject

    def __str__(self) -> str:
        count = len(self.graph.nodes)
        lines = [self.summary, f"shrunk to {count} node{'s' * (count != 1)}: {self.symptom}", abridged(self.graph)]
        named = zip(self.graph.input_names, self.inputs)
        lines += [f"%{name} = {array!s}" for name, array in named if array.size <= _SHOWN_ELEMENTS]
        return "\n".join(lines).rstrip()

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes the small case as `.gir`, its inputs as `.npz`, and a pytest file, whose path it returns."""
        folder, name = Path(folder), re.sub(r"\W", "_", f"{self.kind}_{self.culprit}", flags=re.ASCII)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise GraphcError(f"cannot make the folder {folder}: {error.strerror}") from None
        api.save(self.graph, folder / f"{name}.gir")
        save_results(dict(zip(self.graph.input_names, self.inputs)), folder / f"{name}.npz")
        steps = self.subject.steps
        files = dict.fromkeys([*imported_files(), *(file for step in steps for file in _unregistered_source(step))])
        backend, imports = repr(self.subject.backend or "interpreter"), ""
        if schedules := options_of(self.subject.backend or "").get("schedules"):
            schedules.save(folder / f"{name}.json")
            backend = f'with_schedules({backend}, HERE / "{name}.json")'
            imports = "from graphc.execution.schedules import with_schedules\n"
        text = _TEST.format(
            name=name,
            plugins=[os.path.relpath(file, os.path.realpath(folder)) for file in files],
            passes=",".join(map(str, steps)),
            backend=backend,
            imports=imports,
            timeout=self.subject.timeout,
        )
        with replacing(test := folder / f"test_{name}.py") as temporary:
            temporary.write_bytes(text.encode())
        return test


def _unregistered_source(step: Pass) -> list[Path]:
    """The file of a rule that was handed over as an object, which the test has to load to know it by name."""
    known = {rule for known in registered_passes().values() for rule in known.rules}
    files = [inspect.getsourcefile(rule.function) for rule in step.rules if rule not in known]
    return [Path(os.path.realpath(file)) for file in files if file and os.path.isfile(file)]
