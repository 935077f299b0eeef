"""`graphc tune`: searches the schedules of the kernels that take the time."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from graphc.errors import GraphcError
from graphc.execution import Compiled
from graphc.execution.phases import progress_bar
from graphc.execution.schedules import Schedules, SchedulesLike, with_schedules
from graphc.ir import FLOAT32, Array, Graph, TensorType, is_float, kind_of
from graphc.rewrite import Pipeline

from .racing import BUILDS, Comparison, compare
from .sources import Source

_SHARE_OF_SEARCH = 0.93
"""The rest of the time is for the last race."""
_AS_CALLED = "with captured arrays as inputs, for graphc.trace and run:\n"
_AS_CONSTANTS = "with them as constants, for the other commands:\n"


@dataclass(frozen=True)
class Tuning:
    schedules: Schedules
    trials: int
    comparison: Comparison | None = None
    """The tuned call against the one that the search started from, if anything was changed."""
    is_interrupted: bool = False
    ran_out: bool = False
    """Whether the time was up before the first trial."""

    def __str__(self) -> str:
        kernels = self.schedules.kernels
        changed = [name for name, schedule in kernels.items() if schedule is not None]
        lines = [f"{len(changed)} of {len(kernels)} kernels have a schedule of their own, after {self.trials} trials"]
        if self.comparison and _wins(self.comparison):
            before, after = (f"{seconds * 1e6:,.2f} us" for seconds in self.comparison.seconds)
            lines.append(f"a call takes {after} in place of {before}: {1 / self.comparison.ratio:.2f} times as fast")
        elif self.ran_out:
            lines.append("compiling took all of the time; give the search more seconds")
        elif not self.is_interrupted:
            lines.append("nothing faster was found")
        return "\n".join([*lines, *(f"  {name}" for name in changed)]) + "\n"


def tune(
    graph: Graph,
    inputs: Sequence[Array],
    seconds: float = 60,
    *,
    opt_level: int = 2,
    passes: Pipeline | None = None,
    backend: str = "llvm",
    schedules: SchedulesLike = None,
) -> Tuning:
    """Searches for that long at most, starting from `schedules`. On Ctrl-C it returns the best so far."""
    if not 0 < seconds < math.inf:
        raise GraphcError(f"the time to search must be a positive number of seconds, not {seconds}")
    stop = time.monotonic() + seconds * _SHARE_OF_SEARCH
    plain = Compiled(graph, opt_level, with_schedules(backend, schedules), passes)
    is_right = partial(_agree, plain.executable(*inputs), _tolerance(plain.graph))
    with closing(plain.executable.tune(inputs, is_right)) as steps:
        start = next(steps)
        tuning = Tuning(start, 0, ran_out=time.monotonic() >= stop)
        try:
            with _progress(graph.name, seconds) as show:
                while time.monotonic() < stop and (best := next(steps, None)):
                    tuning = Tuning(best, tuning.trials + 1)
                    show(f"{tuning.trials} trials, {sum(map(bool, best.kernels.values()))} kernels improved")
                if tuning.schedules == start:
                    return tuning
                show("timing the result")
                builds = (_builds(plain.graph, inputs, backend, each) for each in (start, tuning.schedules))
                comparison = compare(*builds)
        except KeyboardInterrupt:
            return replace(tuning, is_interrupted=True)
    return Tuning(tuning.schedules if _wins(comparison) else start, tuning.trials, comparison)


def tune_source(
    source: Source, seconds: float, *, opt_level: int, passes: Pipeline | None, schedules: os.PathLike[str] | None
) -> Iterator[tuple[Schedules, str]]:
    """Searches each graph that the source is compiled as. After each it gives all schedules so far, and a report.

    An interrupted search is reported, and then Ctrl-C is raised again.
    """
    forms = {"": (graph := source.graph(), source.arrays(graph))}
    if called := source.as_called():
        forms = {_AS_CALLED: called, _AS_CONSTANTS: forms[""]}
    start, kernels = None if schedules is None else Schedules.load(schedules), dict[str, object]()
    for heading, form in forms.items():
        tuning = tune(*form, seconds / len(forms), opt_level=opt_level, passes=passes, schedules=start)
        kernels |= {name: own or kernels.get(name) for name, own in tuning.schedules.kernels.items()}
        earlier = start.kernels if start and start.cpu == tuning.schedules.cpu else {}
        yield replace(tuning.schedules, kernels={**earlier, **kernels}), heading + str(tuning)
        if tuning.is_interrupted:
            raise KeyboardInterrupt


def _wins(comparison: Comparison) -> bool:
    """In a near tie, the median of the ratios and the ratio of the medians may disagree."""
    return comparison.ratio < 1 and comparison.seconds[1] < comparison.seconds[0]


def _builds(graph: Graph, inputs: Sequence[Array], backend: str, schedules: Schedules) -> list[Callable[[], object]]:
    return [partial(Compiled(graph, 0, with_schedules(backend, schedules)), *inputs) for _ in range(BUILDS)]


def _tolerance(graph: Graph) -> float:
    """Another order of summing may cost half of the digits, beside a result's largest element."""
    import ml_dtypes

    dtypes = {node.dtype for node in graph.walk() if isinstance(node.type, TensorType) and is_float(node.dtype)}
    return math.sqrt(max(float(ml_dtypes.finfo(dtype).eps) for dtype in dtypes or [FLOAT32]))


def _agree(expected: Sequence[Array], tolerance: float, results: Sequence[Array]) -> bool:
    def is_close(wanted: Array, result: Array) -> bool:
        if kind_of(wanted.dtype) not in "fc" or wanted.shape != result.shape:
            return np.array_equal(wanted, result)
        wanted, result = (x.astype(complex if kind_of(x.dtype) == "c" else float) for x in (wanted, result))
        largest = np.abs(wanted).max(initial=0, where=np.isfinite(wanted))
        return np.allclose(result, wanted, rtol=0, atol=tolerance * largest, equal_nan=True)

    return all(map(is_close, expected, results))


@contextmanager
def _progress(name: str, seconds: float) -> Iterator[Callable[[str], None]]:
    """The bar is drawn only between trials, so that it disturbs no timing."""
    start = time.monotonic()
    with progress_bar(f"tuning {name}", seconds) as show:
        yield lambda note: show(note, time.monotonic() - start)
