"""`check`: whether passes and a back end keep a graph's results, and if not, whose fault that is."""

import itertools
import json
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import GraphcError, PassError, ScheduleWarning
from graphc.execution.compiled import as_input, bind_inputs
from graphc.execution.extensions import extensions
from graphc.execution.per_shape import ops_take_open_sizes, takes_open_sizes
from graphc.ir import FLOAT32, Array, Graph, TensorType, specialize, verify
from graphc.ir.signature import binding_axes, sizes_of_call, with_requirements
from graphc.rewrite import EXACT, Log, Numerics, PassRun, Pipeline, find_backend, registered_passes, resolve_pipeline
from graphc.rewrite.rules import is_built_in
from graphc.testing import chaos
from graphc.testing.isolation import Died, guarded_here, supervised
from graphc.testing.subject import DEFAULT_TIMEOUT, Judge, Subject, states_tolerance
from graphc.testing.trials import trials

from .blame import blame_backend, blame_error, blame_pass, hurried
from .faults import Fault
from .pieces import try_firings, try_kernels, try_variants
from .sizes import Sizes, describe_sizes, has_unbounded_size, sizes_to_try
from .untried import untried_extensions, untried_passes

_BARE_SECONDS = 5.0


@dataclass
class Verdict:
    fault: Fault | None = None
    numerics: Numerics = EXACT
    """The loosest class among the rewrites, which set the tolerance."""
    firings: int = 0
    trials: dict[str, float] = field(default_factory=dict)
    """For each kind of input tried, the share of the results that rounding does not decide, and so were judged."""
    pieces: int = 0
    """How many firings and kernels were also tried by themselves."""
    sizes: list[dict[str, int]] = field(default_factory=list)
    """The values of the open sizes that were tried. A fault showed at the last."""
    variants: int = 0
    """How many times a rule was tried on shapes or dtypes that the graph does not have."""
    stretches: int = 0
    """If the graph is chaotic, in how many ways its steps were tried a few at a time."""
    tolerances: dict[str, float] = field(default_factory=dict)
    """What each pass that lost precision on purpose has stated, and was held to."""
    untried: list[str] = field(default_factory=list)
    """A sentence for each part of a plug-in that never ran, and of which the verdict so says nothing."""

    def as_json(self) -> str:
        fault = self.fault and {name: getattr(self.fault, name) for name in ("kind", "culprit", "summary", "symptom")}
        return json.dumps({**vars(self), "numerics": self.numerics.name, "fault": fault}, indent=1)

    def __str__(self) -> str:
        if self.fault:
            return str(self.fault) + "".join(f"\nfound with {describe_sizes(sizes)}" for sizes in self.sizes[-1:])
        tried = ", ".join(name + f" ({share:.0%} judged)" * (share < 0.995) for name, share in self.trials.items())
        firings = f"{self.firings} firing{'s' * (self.firings != 1)}, held to the class {self.numerics.name}"
        details = {
            "stated tolerances": ", ".join(f"{name} {share:g}" for name, share in self.tolerances.items()),
            "inputs": tried,
            "sizes": "; ".join(map(describe_sizes, self.sizes)),
            "firings and kernels that were also right by themselves": self.pieces,
            "trials of rules on other shapes and dtypes": self.variants,
            "rounding errors grow until they decide results, so trials of a few steps at a time": self.stretches,
        }
        lines = [f"not tried: {note}" for note in self.untried]
        lines.append(f"{'no fault in the rest' if self.untried else 'ok'}: {firings}")
        return "\n".join([*lines, *(f"{label}: {value}" for label, value in details.items() if value)])


def check(
    graph: Graph,
    inputs: Sequence[Array] | None = None,
    *,
    opt_level: int = 2,
    passes: Pipeline | None = None,
    backend: str = "llvm",
    seed: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
    sizes: Mapping[Any, int] | None = None,
) -> Verdict:
    """Compares the optimized, compiled graph with the original, and names and shrinks the cause of a mismatch.

    Without `inputs` it tries random and edge values: on the whole graph, on the piece around each kind of firing, on
    such pieces in other shapes and dtypes, and on each kernel. Open sizes get several values, which begin with those
    that `sizes` gives by name. It works in a child process, where a pass, or a compile and a call, may take `timeout`
    seconds, and more on a large graph.
    """
    verify(graph)
    find_backend(backend)
    if not 0 < timeout < math.inf:
        raise GraphcError(f"the timeout must be a positive number of seconds, not {timeout}")
    subject = Subject(tuple(resolve_pipeline(opt_level, passes)), backend, timeout)
    given = None if inputs is None else _as_inputs(graph, inputs)
    if not binding_axes(graph):
        tried = [Sizes()]
    elif given is None:
        tried = sizes_to_try(graph, sizes or {})
    else:
        tried = [sizes_of_call(graph, [array.shape for array in given])]
    stays_open = takes_open_sizes(opt_level, backend, passes) and ops_take_open_sizes(graph)
    if is_built_in(find_backend(backend)):  # here, so that what the back end prepares once is there for each child
        with ExitStack() as left_out:
            for extension in extensions():
                left_out.enter_context(extension.left_out())
            _refuse_bad_backend(subject)

    def work() -> Verdict:
        return _Check(seed).verdict(graph, subject, given, tried, stays_open)

    try:
        verdict, death = supervised(work, _unpicklable(graph, subject))
    except Died as unguarded:
        raise GraphcError(f"the check {unguarded}, outside the passes and the back end") from None
    if death and not verdict.fault:
        raise GraphcError(f"something {death}, but not when each pass and each call had a process of its own")
    return verdict


def _unpicklable(graph: Graph, subject: Subject) -> Iterator[object]:
    """What a fault may refer to that may hold the user's functions."""
    for step in (*subject.steps, *registered_passes().values()):
        yield from (step, *step.rules)
    for node in graph.walk():
        yield from node.attrs.values()


class _Check:
    def __init__(self, seed: int) -> None:
        self._seed, self._verdict = seed, Verdict()
        self._runs: list[PassRun] = []
        self._compiled: list[Graph] = []

    def verdict(
        self, graph: Graph, subject: Subject, given: list[Array] | None, tried: list[Sizes], stays_open: bool
    ) -> Verdict:
        verdict = self._verdict
        _refuse_bad_options(subject)
        _refuse_bad_backend(subject)
        graph = with_requirements(graph) if binding_axes(graph) else graph  # as for compiling
        if stays_open or not binding_axes(graph):
            verdict.fault = self._in_stages(graph, subject, given, tried)
        else:
            for sizes in tried:  # such a plug-in gets each shape by itself
                verdict.fault = self._in_stages(specialize(graph, sizes), subject, given, [{}])
                verdict.sizes.append(_by_name(sizes))
                if verdict.fault:
                    break
        if not verdict.fault:
            verdict.untried = untried_passes(subject.steps, self._runs)
            verdict.untried += untried_extensions(str(subject.backend), self._compiled)
        return verdict

    def _in_stages(self, graph: Graph, subject: Subject, given: list[Array] | None, tried: list[Sizes]) -> Fault | None:
        """What a lossy pass gives is the reference for those after it, so that its tolerance excuses no other."""
        verdict, firings = self._verdict, 0
        for stage in _stages(subject):
            try:
                optimized = stage.optimize(graph, log := Log())
            except PassError as error:
                return blame_error(stage, log, next(self._cases(graph, given, tried, EXACT))[2], error)
            self._runs += log.runs
            firings += log.count
            verdict.numerics, verdict.firings = max(verdict.numerics, log.numerics), firings
            verdict.tolerances |= {run.name: run.tolerance for run in log.runs if run.tolerance}
            if fault := self._whole(graph, stage, log, optimized, given, tried):
                return fault
            if given is None and (fault := self._by_pieces(stage, log, optimized)):
                verdict.sizes.clear()
                return fault
            graph = optimized
        self._compiled.append(graph)
        return None

    def _cases(
        self, graph: Graph, given: list[Array] | None, tried: list[Sizes], numerics: Numerics
    ) -> Iterator[tuple[Sizes, str, list[Array]]]:
        """Edge values are tried at the first sizes only."""
        for sizes in tried:
            named = trials(specialize(graph, sizes), numerics, self._seed) if given is None else [("given", given)]
            bears_edges = sizes is tried[0] and not has_unbounded_size(graph)
            yield from ((sizes, *trial) for trial in itertools.islice(named, None if bears_edges else 1))

    def _whole(
        self, graph: Graph, subject: Subject, log: Log, optimized: Graph, given: list[Array] | None, tried: list[Sizes]
    ) -> Fault | None:
        verdict, run = self._verdict, subject.runner(optimized)
        for sizes, name, arrays in self._cases(graph, given, tried, log.numerics):
            try:
                judge = subject.judge(graph, arrays, log, optimized)
            except GraphcError:
                if not verdict.trials:  # the graph rejects even ordinary values, so the user has to give some
                    raise
                continue
            if sizes and _by_name(sizes) not in verdict.sizes:
                verdict.sizes.append(_by_name(sizes))
            symptom = subject.judged(judge, optimized, arrays, run)
            warnings.simplefilter("ignore", ScheduleWarning)  # stored schedules are not meant for the graph's pieces
            verdict.trials.setdefault(name, judge.decided)
            if symptom and sizes and (fault := _fault_on(specialize(graph, sizes), subject, arrays)):
                return fault  # one that needs no open size is the simpler case
            if symptom:
                return _blamed(subject, log, optimized, arrays, judge, symptom)
            if judge.is_chaotic and not verdict.stretches:
                for short, values in chaos.steps(specialize(graph, sizes), arrays):
                    if fault := _fault_on(short, subject, values):
                        return fault
                    verdict.stretches += 1
        return None

    def _by_pieces(self, subject: Subject, log: Log, optimized: Graph) -> Fault | None:
        seed = self._seed
        for fault in itertools.chain(try_firings(subject, log, seed), try_kernels(subject, optimized, seed)):
            if fault:
                return fault
            self._verdict.pieces += 1
        for fault in try_variants(subject, log, seed):
            if fault:
                return fault
            self._verdict.variants += 1
        return None


def _stages(subject: Subject) -> Iterator[Subject]:
    """Each lossy pass by itself, and the runs of other passes between them. The last stage has the back end."""
    steps = subject.steps
    while (lossy := next((i for i, step in enumerate(steps) if states_tolerance(step)), None)) is not None:
        yield from (replace(subject, steps=part, backend=None) for part in (steps[:lossy], (steps[lossy],)) if part)
        steps = steps[lossy + 1 :]
    yield replace(subject, steps=steps)


def _fault_on(graph: Graph, subject: Subject, inputs: list[Array]) -> Fault | None:
    try:
        optimized = subject.optimize(graph, log := Log())
    except PassError as error:
        return blame_error(subject, log, inputs, error)
    judge = subject.judge(graph, inputs, log, optimized)
    symptom = subject.judged(judge, optimized, inputs)
    return _blamed(subject, log, optimized, inputs, judge, symptom) if symptom else None


def _blamed(subject: Subject, log: Log, optimized: Graph, inputs: list[Array], judge: Judge, symptom: str) -> Fault:
    interpreted = hurried(replace(subject, backend=None), symptom)
    if subject.backend is None or (log.runs and interpreted.judged(judge, optimized, inputs)):
        return blame_pass(subject, log, inputs, judge, symptom)
    return blame_backend(subject, optimized, inputs, symptom)


def _by_name(sizes: Sizes) -> dict[str, int]:
    return {name.name: value for name, value in sizes.items()}


def _bare_graph() -> Graph:
    """An option or an environment variable that is refused on a graph with no ops is the user's slip, not a fault."""
    return Graph([x := ops.input(type=TensorType(FLOAT32, ()))], [x])


def _refuse_bad_options(subject: Subject) -> None:
    for step in subject.steps:
        if step.options and step.options.get("samples") is None:  # those fit no other graph
            try:
                replace(subject, steps=(step,)).optimize(_bare_graph(), Log())
            except PassError as error:
                if not isinstance(error.__context__, Died):
                    raise


def _refuse_bad_backend(subject: Subject) -> None:
    run = subject.runner(_bare_graph())
    try:
        with warnings.catch_warnings(action="ignore", category=ScheduleWarning):
            guarded_here(lambda: run([np.zeros((), FLOAT32)]), min(subject.timeout, _BARE_SECONDS))
    except (Exception, SystemExit) as error:
        if type(error) is GraphcError:  # any other is the back end's own, for the trials to find and shrink
            raise


def _as_inputs(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    named = bind_inputs(graph.input_names, tuple(inputs), {})
    return [as_input(name, value, node.tensor_type) for (name, value), node in zip(named.items(), graph.inputs)]
