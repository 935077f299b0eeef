"""What is on trial: some passes, and perhaps a back end after them."""

import ctypes
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeAlias

from graphc.errors import GraphcError, PassError
from graphc.execution.per_shape import as_plugins_take
from graphc.ir import Array, Graph, evaluate_graph
from graphc.rewrite import Log, Pass, RuleError, find_backend, optimize
from graphc.rewrite.plugins import raised_at

from .reference import Reference, narrowest_float
from .shrink import Case
from .trials import trials

Runner: TypeAlias = Callable[[Sequence[Array]], Sequence[Array]]

DEFAULT_TIMEOUT = 60.0


@dataclass(frozen=True)
class Subject:
    steps: tuple[Pass, ...]
    backend: str | None = None
    """None evaluates the optimized graph op by op."""
    timeout: float = DEFAULT_TIMEOUT
    """The seconds that each pass may take."""

    def optimize(self, graph: Graph, log: Log) -> Graph:
        """Raises PassError for a pass that raises, breaks the graph or does not end."""
        for step in self.steps:
            try:
                with _time_limit(self.timeout):
                    graph = optimize(graph, passes=[step], log=log)
            except _OutOfTime as stopped:
                raise _endless(step, stopped, self.timeout) from None
        return graph

    def runner(self, optimized: Graph) -> Runner:
        """A back end that cannot compile the graph fails at each call, and so is judged like one that is wrong."""
        if self.backend is None:
            return partial(evaluate_graph, optimized)
        executable = cache(partial(find_backend(self.backend), as_plugins_take(optimized, self.backend)))
        return lambda inputs: executable()(*inputs)

    def mismatch(self, graph: Graph, inputs: Sequence[Array]) -> str | None:
        """What is wrong with the results for these inputs, if anything is."""
        failure = self.first_failure(graph, inputs)
        return failure and failure[1]

    def first_failure(
        self, graph: Graph, inputs: Sequence[Array] | None = None, seed: int = 0
    ) -> tuple[Case, str] | None:
        """The first of the trials, or else of the given inputs, that goes wrong, and how."""
        log = Log()
        optimized = self.optimize(graph, log)
        if self.backend is None and not any(run.changed for run in log.runs):
            return None
        run = self.runner(optimized)
        for _, arrays in trials(graph, log.numerics, seed) if inputs is None else [("given", list(inputs))]:
            try:
                reference = Reference(graph, arrays, log.numerics, narrowest_float(optimized))
            except GraphcError:  # the graph itself rejects these inputs
                continue
            if mismatch := judged(reference, run, arrays):
                return (graph, arrays), mismatch
        return None


def judged(reference: Reference, run: Runner, inputs: Sequence[Array]) -> str | None:
    try:
        results = run(inputs)
    except MemoryError:
        raise
    except Exception as error:
        return f"it raises {type(error).__name__}: {error}"
    return reference.mismatch(results)


class _OutOfTime(BaseException):
    """Not an Exception, so that the pass does not swallow it."""


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Interrupts Python code. An alarm signal would do so only on Unix, and only in the main thread."""
    thread = ctypes.c_ulong(threading.get_ident())
    timer = threading.Timer(seconds, ctypes.pythonapi.PyThreadState_SetAsyncExc, (thread, ctypes.py_object(_OutOfTime)))
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def _endless(step: Pass, stopped: BaseException, seconds: float) -> PassError:
    running = {frame.f_code for frame, _ in traceback.walk_tb(stopped.__traceback__)}
    rules = [rule.name for rule in step.rules if getattr(rule.function, "__code__", None) in running]
    what = f"did not end within {seconds:g} seconds"
    error = RuleError.of(rules[0], what) if rules else PassError(f"the pass {step.name} {what}")
    error.origin = raised_at(stopped)
    return error
