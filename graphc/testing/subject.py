"""What is on trial: some passes, and perhaps a back end after them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from graphc.errors import GraphcError, PassError
from graphc.execution.per_shape import as_plugins_take
from graphc.execution.schedules import options_of
from graphc.ir import Array, Graph, Node, evaluate_graph, same_bits
from graphc.rewrite import Log, Outcome, Pass, PassRun, Rule, RuleError, find_backend, optimize
from graphc.rewrite.rules import is_built_in

from .isolation import Died, guarded, guarded_here, leave_note
from .losses import StatedLoss
from .reference import Reference, narrowest_float
from .shrink import Case
from .surgery import work_of
from .trials import trials

Runner: TypeAlias = Callable[[Sequence[Array]], Sequence[Array]]
Judge: TypeAlias = Reference | StatedLoss

DEFAULT_TIMEOUT = 15.0

_NODES_PER_TIMEOUT, _WORK_PER_TIMEOUT = 1000, 20_000_000


@dataclass(frozen=True)
class Subject:
    steps: tuple[Pass, ...]
    backend: str | None = None
    """None evaluates the optimized graph op by op."""
    timeout: float = DEFAULT_TIMEOUT
    """The seconds that a pass, or a compile and a call, may take on a small graph."""

    def seconds_for(self, graph: Graph) -> float:
        nodes = sum(1 for _ in graph.walk())
        return self.timeout * (1 + nodes / _NODES_PER_TIMEOUT + work_of(graph) / _WORK_PER_TIMEOUT)

    def optimize(self, graph: Graph, log: Log) -> Graph:
        """Raises PassError for a pass that raises, breaks the graph, crashes or does not end."""
        seconds = self.seconds_for(graph) if self.steps else 0
        for step in self.steps:
            runs = len(log.runs)
            try:
                graph = guarded_here(functools.partial(optimize, graph, passes=[_noting(step)], log=log), seconds)
            except Died as death:
                log.runs[runs:] = [PassRun(step.name, graph)]
                raise _as_pass_error(step, death) from None
        return graph

    def runner(self, optimized: Graph) -> Runner:
        """A back end that cannot compile the graph fails at each call, and so is judged like one that is wrong."""
        if (backend := self.backend) is None:
            return functools.partial(evaluate_graph, optimized)
        # It gets its own graph and arrays: were it to change ours, the passes would seem wrong.
        own = as_plugins_take(optimized.with_conditions(optimized.conditions), backend)
        executable = functools.cache(lambda: find_backend(backend)(own, **options_of(backend)))

        def run(inputs: Sequence[Array]) -> Sequence[Array]:
            copies = [array.copy(order="K") for array in inputs]
            results = executable()(*copies)
            for name, array, copy in zip(optimized.input_names, inputs, copies):
                if not same_bits(array, copy):
                    raise GraphcError(f"the call wrote to its input {name!r}")
            return results

        return run

    def judged(self, judge: Judge, optimized: Graph, inputs: Sequence[Array], run: Runner | None = None) -> str | None:
        """What is wrong with a call, if anything is. `run` saves a compile."""
        run, seconds = run or self.runner(optimized), self.seconds_for(optimized) + judge.seconds
        try:
            results = guarded(lambda: run(inputs), seconds)
        except Died as death:
            return f"it {death}"
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            return f"it raises {type(error).__name__}: {error}"
        return judge.mismatch(results)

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
                judge = self.judge(graph, arrays, log, optimized)
            except GraphcError:  # the graph itself rejects these inputs
                continue
            if mismatch := self.judged(judge, optimized, arrays, run):
                return (graph, arrays), mismatch
        return None

    def judge(self, graph: Graph, inputs: Sequence[Array], log: Log, optimized: Graph) -> Judge:
        """`log` tells how the graph was optimized."""
        if log.tolerance:
            return StatedLoss(graph, inputs, log, self.optimize(graph, Log(limit=0)))
        return Reference(graph, inputs, log.numerics, narrowest_float(optimized))


def states_tolerance(step: Pass) -> bool:
    return bool(step.tolerance) or any(rule.tolerance for rule in step.rules)


def _noting(step: Pass) -> Pass:
    """A dead process cannot be asked which rule it was in, so a plug-in's rules say so beforehand."""

    def noting(rule: Rule) -> Rule:
        @functools.wraps(rule.function)
        def function(node: Node) -> Outcome:
            leave_note(rule.name)
            outcome = rule.function(node)
            leave_note("")
            return outcome

        return rule if is_built_in(rule.function) else replace(rule, function=function)

    if all(is_built_in(rule.function) for rule in step.rules):
        return step
    return Pass.of_rules(step.name, step.description, map(noting, step.rules))


def _as_pass_error(step: Pass, death: Died) -> PassError:
    rule, what = step.rules[0].name if len(step.rules) == 1 else death.note, death.args[0]
    error = RuleError.of(rule, what) if rule else PassError(f"the pass {step.name} {what}")
    error.origin = death.origin
    return error
