"""`graphc.trace`: a function that is traced and compiled for each new kind of call."""

import contextlib
import dataclasses
import functools
import inspect
import operator
import re
import sys
import types
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from graphc.errors import GraphcError, Origin, TraceError, TraceWarning, UnsupportedError
from graphc.execution import Action, Executable, Miss, build
from graphc.execution.dispatch import Dispatcher, Variant
from graphc.execution.opening import Dynamic, Opening, OpeningPolicy, named_axes
from graphc.execution.per_shape import PerShape, takes_open_sizes
from graphc.execution.plan import Step
from graphc.execution.schedules import SchedulesLike, with_schedules
from graphc.ir import Array, Graph
from graphc.ir.limits import LimitError
from graphc.ir.origins import user_origin
from graphc.ir.signature import binding_axes
from graphc.ir.sizes import assuming, structurally
from graphc.locks import cached_property
from graphc.ops.failures import OTHER_PATH
from graphc.rewrite import Pipeline, find_backend, resolve_pipeline

from . import trace_lock
from .capture.places import Place
from .control.flow import Caution
from .planning import Planner, Recording
from .pytorch import front_end, holds_tensors, is_module
from .recorder import current_recorder
from .speculation import Misprediction, Speculation, caution_after
from .trace import Trace

T = TypeVar("T")

_STORM = 8
_MANY_PATHS, _MAX_PATHS = 8, 64
_VOLATILE_CALLS = 4
_LONG_GRAPH = 5000
_BUSY_LINE = 500
_NAMES_IN_A_WARNING, _NAME_LENGTH = 3, 100

_mispredictions: ContextVar[list[Misprediction]] = ContextVar("mispredictions")
"""Those of the call for which a trace is about to be made."""


class _CompiledTrace(Variant):
    def __init__(self, recording: Recording, compile: Callable[[Graph], Executable], speculation: Speculation) -> None:
        self.plan, self._recording, self._compile, self.speculation = recording.plan, recording, compile, speculation
        self._stable = recording.weights
        self._last_weights: list[Array] = []
        self._calls_with_new_weights = 0
        """In a row."""

    @cached_property
    def executable(self) -> Executable:
        graph = self._recording.with_stable(self._stable)
        try:
            return self._compile(graph)
        except GraphcError:
            if not binding_axes(graph):
                raise
            return PerShape(graph, self._compile)  # an open size is never to bring an error of its own

    def run(self, *inputs: Array) -> list[Array]:
        weights = [inputs[position] for position in self._stable]
        same = list(map(operator.is_, weights, self._last_weights))
        self._calls_with_new_weights, self._last_weights = 0 if all(same) else self._calls_with_new_weights + 1, weights
        if self._calls_with_new_weights >= _VOLATILE_CALLS:
            # Work on a Tensor that changes at every call is not worth keeping, so it moves into the call.
            self._stable = tuple(position for position, kept in zip(self._stable, same) if kept)
            self._calls_with_new_weights, self._last_weights = 0, []
            vars(self).pop("executable", None)
        return self.executable.run_for(self.plan, *inputs)

    def entry(self, otherwise: Callable[..., object]) -> Callable[..., object]:
        ready = "executable" in vars(self) and not self._calls_with_new_weights
        return self.speculation.entry(super().entry(otherwise), otherwise) if ready else otherwise


class TracedFunction(Dispatcher[_CompiledTrace]):
    def __init__(
        self,
        function: Callable[..., Any],
        opt_level: int,
        backend: str,
        passes: Pipeline | None,
        symbolic: bool,
        dynamic: Dynamic = None,
    ) -> None:
        if not callable(function):
            raise TraceError(f"trace takes a function, not {function!r}; give options by name, as in opt_level=1")
        super().__init__()
        functools.update_wrapper(self, function, updated=())
        self._options = opt_level, backend, passes, symbolic, dynamic
        self._policy = OpeningPolicy(dynamic, takes_open_sizes(opt_level, backend, passes))
        check_names(function, self._policy.named)
        self._runtime_floats: set[str] = set()
        self._counters: set[str] = set()
        self._retraces = self._single_uses = 0
        self._state_varies, self._exports = False, True
        self._caution = Caution(unrolls=not takes_open_sizes(opt_level, backend, passes))

    @property
    def _traced_function(self) -> Callable[..., Any]:
        return self.__wrapped__  # type: ignore[attr-defined]

    def graph(self, /, *args: object, **kwargs: object) -> Graph:
        """The graph as recorded for these arguments. Captures that it does not write become constants.

        Only the axes that `dynamic` asks for are open.
        """
        if self._takes_pytorch_tensors(args, kwargs):
            return self._on_pytorch_tensors.graph(*args, **kwargs)
        policy = OpeningPolicy(self._policy.dynamic, opens_ints=False)
        return self._traced(args, kwargs, policy, self._caution, lambda _, planner: planner.standalone_graph())

    def refresh(self) -> None:
        """For PyTorch code: has the next call read all weights again, after a write that cannot be seen."""
        if "_on_pytorch_tensors" in vars(self):
            self._on_pytorch_tensors.refresh()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _BoundMethod(self, instance)

    def __repr__(self) -> str:
        return f"<traced {self._traced_function!r}>"

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        found: Any = functools.reduce(
            lambda scope, part: getattr(scope, part, None), name.split("."), sys.modules.get(self.__module__)
        )
        return name if found is self else (TracedFunction, (self._traced_function, *self._options))

    def _call(self, /, *args: object, **kwargs: object) -> object:
        if current_recorder.get() is not None:
            # Inside another trace it becomes part of that one; under a gradient manager it is recorded op by op.
            return self._traced_function(*args, **kwargs)
        if not self._takes_pytorch_tensors(args, kwargs):
            return super()._call(*args, **kwargs)
        try:
            result = self._on_pytorch_tensors(*args, **kwargs)
        except (TraceError, UnsupportedError) as refusal:
            libraries = front_end().state.State(self._traced_function).libraries
            if libraries.isdisjoint(["numpy", "graphc"]):
                raise
            if "torch" in libraries:
                self._warn(f"is traced as NumPy code, in which PyTorch's work is not compiled, since {refusal}")
            self._exports = False  # to such code a tensor is an object like any other
            return super()._call(*args, **kwargs)
        if not self._variants:
            self.forward_to(self._on_pytorch_tensors)
        return result

    def _takes_pytorch_tensors(self, args: tuple[object, ...], kwargs: dict[str, object]) -> bool:
        return self._exports and holds_tensors((args, kwargs))

    @cached_property
    def _on_pytorch_tensors(self) -> Any:
        opt_level, backend, passes, _, dynamic = self._options
        return front_end().TracedModule(self._traced_function, opt_level, backend, passes, dynamic, self._slow_path)

    def _follow(self, variant: _CompiledTrace, arguments: Sequence[object]) -> object:
        result = variant.speculation.run(functools.partial(self._followed, variant, arguments))
        if type(result) is not Misprediction:
            return result
        _mispredictions.get([]).append(result)
        return Miss(Step(Action.RUN, (), None, f"the way that it takes at {result.error.origin}"))

    def _followed(self, variant: _CompiledTrace, arguments: Sequence[object]) -> object:
        """While another thread traces, what this function reads may have been swapped for stand-ins."""
        follow = functools.partial(variant.plan.follow, arguments, variant.run)
        if not variant.plan.writes_state:
            return follow(original=trace_lock.original)
        if type(result := follow()) is not Miss or not trace_lock.is_tracing():
            return result
        trace_lock.wait_for_other_traces()
        return follow()

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        with trace_lock.holding(self._lock):
            trace_lock.wait_for_other_traces()
            token = _mispredictions.set([])
            try:
                yield
            finally:
                _mispredictions.reset(token)

    def _first_call(self, args: tuple[object, ...], kwargs: dict[str, object], miss: Miss) -> object:
        self._state_varies |= miss.step.action is Action.TEST
        missed = _mispredictions.get()
        if len(missed) >= _MAX_PATHS:
            error = TraceError(
                f"calls have taken {_MAX_PATHS} different ways through branches that cannot be merged, such as this "
                "one; give its sides the same types, and let them change no list"
            )
            error.origin = Counter(each.error.origin for each in missed).most_common(1)[0][0]
            raise error
        caution = next((each.caution for each in missed if each.caution), self._caution)
        caution = dataclasses.replace(caution, avoids_paths=len(missed) >= _MANY_PATHS)
        result = self._traced_call(args, kwargs, miss, caution)
        while type(result) is Misprediction:
            if result.caution is None:
                raise result.error
            try:
                result = self._traced_call(args, kwargs, miss, result.caution)
            except LimitError:  # unrolled, it is too long
                raise result.error from None
        return result

    def _traced_call(self, args: tuple[object, ...], kwargs: dict[str, object], miss: Miss, caution: Caution) -> Any:
        opt_level, backend, passes, symbolic, _ = self._options
        # A trace that serves one call gains nothing from open sizes.
        policy = OpeningPolicy(False) if self._single_uses else self._policy
        planner, reusable, speculation, changes, has_rolled, unrolling = self._traced(
            *(args, kwargs, policy, caution),
            lambda trace, planner: (
                *(planner, self._note_changes(trace), Speculation(trace)),
                *(trace.changes, bool(trace.flow.loops_rolled), (trace.steps_by_line, trace.flow.unrolled_because)),
            ),
        )
        recording = planner.recording
        compile = functools.partial(build, opt_level=opt_level, backend=backend, passes=passes)
        variant = _CompiledTrace(recording, compile, speculation)
        if reusable:
            self._warn_if_unrolled(recording.graph, *unrolling)
            self._note_retrace(miss)
        is_native = (symbolic and reusable) or has_rolled
        first_call = functools.partial(recording.plan.follow, (), fetched=planner.guards.fetched)
        result: Any = Misprediction(TraceError(), None)
        try:
            run = variant.run if is_native else build(recording.graph, 0, "interpreter")
            result = speculation.run(functools.partial(first_call, run))
            if type(result) is Misprediction and result.error.failure == OTHER_PATH:
                self._warn("is so near a tie that rounding decides a branch; the interpreter has answered this call")
                reusable, result = False, speculation.run(lambda: first_call(build(recording.graph, 0, "interpreter")))
            reusable &= type(result) is not Misprediction
            return result
        finally:
            if type(result) is Misprediction:
                changes.undo()
            if reusable:
                self._prefer(variant)

    def _note_retrace(self, miss: Miss) -> None:
        self._retraces += bool(self._variants)
        if self._retraces == _STORM:
            self._warn(
                f"has been traced {_STORM + 1} times, this time because {miss.step.subject} changed; "
                "pass what changes often as an array or a float"
            )

    def _note_changes(self, trace: Trace) -> bool:
        """Whether the trace can serve later calls. A number that it changed is a run-time value from now on."""
        changes = trace.changes
        stored = {place.name for place, value in changes.stores if isinstance(value, float | complex)}
        floats = {p.name for p in changes.python if type(p.parent and p.current()) in (float, complex)}
        ints = {p.name for p in changes.python if type(p.value) is type(p.parent and p.current()) is int}
        counters, self._counters = ints - self._counters if self._policy.opens_ints else set(), self._counters | ints
        others = [place for place in changes.python if place.name not in floats | counters]
        self._single_uses = self._single_uses + 1 if others else 0
        # A library often fills a cache at its first call, and then settles.
        if names := list(dict.fromkeys(p.name for p in others if self._single_uses > 1 or not p.in_library)):
            more = len(names) - _NAMES_IN_A_WARNING
            listed = ", ".join(name[:_NAME_LENGTH] for name in names[:_NAMES_IN_A_WARNING])
            self._warn(
                f"changed {listed}{f' and {more} more' * (more > 0)}, which compiled code would not do again, so this "
                "trace serves one call only; keep state that changes in an array or a Tensor"
            )
        frozen = any(
            type(p.value) in (float, complex) and p.name in stored and p.input is None for p, _ in changes.stores
        )
        self._runtime_floats |= floats | stored
        return not (changes.python or frozen)

    def _warn_if_unrolled(self, graph: Graph, steps_by_line: Counter[Origin | None], reason: str) -> None:
        """One call that makes many ops, such as an optimizer's step, is no loop of the user's."""
        for origin, count in steps_by_line.most_common(1):
            if len(graph.nodes) >= _LONG_GRAPH // (2 if reason else 1) and count >= _BUSY_LINE:
                reason = reason or "a loop is rolled only if it is over a range or an array"
                self._warn(
                    f"unrolls a Python loop into {len(graph.nodes)} ops, which take long to compile; {reason}", origin
                )

    def _traced(
        self,
        args: tuple[object, ...],
        kwargs: dict[str, object],
        policy: OpeningPolicy,
        caution: Caution,
        use: Callable[[Trace, Planner], T],
    ) -> T:
        """Traces the function, again if that is safe and may help. `use` sees the trace before it is released."""
        function, traces = self._traced_function, list[Trace]()
        named = list(zip([*parameter_names(function, len(args)), *kwargs], [*args, *kwargs.values()]))

        def run(opening: Opening, pins_packages: bool = False) -> None:
            traces.append(Trace(self._runtime_floats, pins_packages, opening, caution))
            places = [Place(None, Action.ARGUMENT, i, x, name, name != "self") for i, (name, x) in enumerate(named)]
            traces[-1].state_varies = self._state_varies
            traces[-1].run(function, places, tuple(kwargs))

        def attempt(opening: Opening) -> Planner:
            nonlocal caution
            first = None
            while True:
                try:
                    return planned(opening)
                except Exception as error:
                    if first and isinstance(error, LimitError):  # unrolled, it is too long
                        raise first from first.__cause__
                    if not ((more := caution_after(traces[-1], error)) and traces[-1].undo()):
                        raise
                    first, caution, opening = first or error, more, opening.afresh()

        def planned(opening: Opening) -> Planner:
            try:
                run(opening)
            except (TraceError, UnsupportedError) as refusal:
                if not traces[-1].can_be_run_again(refusal):
                    raise
                # A package may do with its own arrays what no stand-in can. Then they stay real.
                try:
                    run(opening.afresh(), pins_packages=True)
                except Exception:
                    raise refusal from refusal.__cause__
            with assuming(traces[-1].assumptions), structurally():
                return Planner(traces[-1], getattr(function, "__name__", "main").strip("<>"), len(args), tuple(kwargs))

        try:
            planner = policy.first_success(attempt, lambda: traces[-1].undo())
            return use(traces[-1], planner)
        except Exception as error:
            if isinstance(error, GraphcError):
                error.origin = error.origin or _definition_of(function)
            for trace in traces[-1:]:
                trace.changes.undo()
            raise
        finally:
            for trace in traces:
                trace.release()

    def _warn(self, message: str, origin: Origin | None = None) -> None:
        origin = origin or user_origin() or Origin()
        text = f"{getattr(self, '__name__', 'the traced function')} {message}"
        warnings.warn_explicit(
            text, TraceWarning, origin.file, origin.line, registry=vars(self).setdefault("_warned", {})
        )


class _BoundMethod(functools.partial[Any]):
    def __new__(cls, function: TracedFunction, instance: object) -> Any:
        return super().__new__(cls, types.MethodType(function, instance))

    def __reduce__(self) -> Any:
        method: Any = self.func
        return _BoundMethod, (method.__func__, method.__self__)

    def graph(self, /, *args: object, **kwargs: object) -> Graph:
        method: Any = self.func
        return method.__func__.graph(method.__self__, *args, **kwargs)


def graph_as_called(function: TracedFunction, /, *args: object, **kwargs: object) -> tuple[Graph, dict[str, Array]]:
    """Like `function.graph`, but captured NumPy arrays are inputs, as they are in a call. It gives those too."""

    def use(trace: Trace, planner: Planner) -> tuple[Graph, dict[str, Array]]:
        return planner.standalone_graph(fed=(arrays := planner.captured_arrays())), arrays

    policy = OpeningPolicy(function._policy.dynamic, opens_ints=False)
    return function._traced(args, kwargs, policy, function._caution, use)


def parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"input{i}" for i in range(count)]


def check_names(function: Callable[..., Any], names: Iterable[str]) -> None:
    """A name in `dynamic` is that of a parameter, or of a part of one, as in "batch['image']"."""
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters
        is_variadic = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters.values())
        for name in names:
            if not is_variadic and re.split(r"\W", name)[0] not in parameters:
                raise TraceError(
                    f"dynamic names {name!r}, which is unknown; the parameters are: {', '.join(parameters)}"
                )


def _definition_of(function: object) -> Origin | None:
    code = getattr(function, "__code__", None)
    return code and Origin(code.co_filename, code.co_firstlineno, code.co_name)


def trace(
    function: Callable[..., Any] | None = None,
    opt_level: int = 2,
    backend: str = "llvm",
    *,
    passes: Pipeline | None = None,
    symbolic: bool = True,
    dynamic: Dynamic = None,
    schedules: SchedulesLike = None,
    symbolic_shape: bool = True,
    capture_as_const: bool = False,
    without_host: bool = True,
) -> Any:
    """Compiles a function on NumPy arrays, Tensors or PyTorch's tensors, or a PyTorch module.

    Use it as `trace(f)`, `@trace` or `@trace(opt_level=1)`.

    With `symbolic=False` the first call of each kind is answered op by op, and compiling waits for the second.
    `dynamic` says which sizes stay open, so that one compile serves them all: with None those that are seen to vary,
    with True all of the arguments', with False none, or those of a mapping such as {"x": {0: "batch"}}.
    `schedules` is a file that `graphc tune` wrote.

    The rest are MegEngine's. `symbolic_shape=False` is `dynamic=False`. `capture_as_const` promises that captured
    Tensors will not change, which no result here relies on.
    """
    if not without_host:
        raise UnsupportedError("a compiled call never runs the function's Python again, so without_host must be True")
    if not symbolic_shape:
        if dynamic:
            raise TraceError("symbolic_shape=False fixes every size, so dynamic cannot open any")
        dynamic = False
    resolve_pipeline(opt_level, passes)
    find_backend(backend := with_schedules(backend, schedules))
    named_axes(dynamic)
    if function is None:
        return functools.partial(
            trace, opt_level=opt_level, backend=backend, passes=passes, symbolic=symbolic, dynamic=dynamic
        )
    if is_module(function):
        return front_end().TracedModule(function, opt_level, backend, passes, dynamic)
    return TracedFunction(function, opt_level, backend, passes, symbolic, dynamic)
