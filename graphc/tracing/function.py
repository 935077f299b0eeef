"""`graphc.trace`: a function that is traced and compiled for each new kind of call."""

import functools
import inspect
import operator
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

from graphc.errors import Origin, TraceError, TraceWarning
from graphc.execution import Action, Executable, Forwarder, Miss, build
from graphc.ir import Array, Graph
from graphc.ir.origins import user_origin
from graphc.rewrite import Pipeline, find_backend, resolve_pipeline

from .places import Place
from .planning import Planner, Recording
from .recorder import current_recorder
from .trace import Trace

_NATIVE_VARIANTS = 8
_MAX_VARIANTS = 256
_STORM = 8
_RESTLESS_CALLS = 4


class _Variant:
    """One trace, compiled."""

    def __init__(self, recording: Recording, compile: Callable[[Graph], Executable]) -> None:
        self.recording = recording
        self._compile = compile
        self._stable = recording.weights
        self._last_weights: list[Array] = []
        self.restless_calls = 0
        """How many calls in a row have each brought new weights."""

    @functools.cached_property
    def executable(self) -> Executable:
        return self._compile(self.recording.with_stable(self._stable))

    def run(self, *inputs: Array) -> list[Array]:
        weights = [inputs[position] for position in self._stable]
        same = list(map(operator.is_, weights, self._last_weights))
        self.restless_calls, self._last_weights = 0 if all(same) else self.restless_calls + 1, weights
        if self.restless_calls >= _RESTLESS_CALLS:
            # Work on a Tensor that changes at every call is not worth keeping, so it moves into the call.
            self._stable = tuple(position for position, kept in zip(self._stable, same) if kept)
            self.restless_calls, self._last_weights = 0, []
            vars(self).pop("executable", None)
        return self.executable(*inputs)


class TracedFunction(Forwarder):
    def __init__(
        self, function: Callable[..., Any], opt_level: int, backend: str, passes: Pipeline | None, symbolic: bool
    ) -> None:
        if not callable(function):
            raise TraceError(f"trace takes a function, not {function!r}; give options by name, as in opt_level=1")
        functools.update_wrapper(self, function, updated=())
        self._options = opt_level, backend, passes, symbolic
        self._variants: list[_Variant] = []
        self._runtime_floats: set[str] = set()
        self._retraces = 0
        self.forward_to(self._call)

    @property
    def _traced_function(self) -> Callable[..., Any]:
        return self.__wrapped__  # type: ignore[attr-defined]

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph as recorded for these arguments. Captures that it does not write become constants."""
        return self._trace(args, kwargs)[1].standalone_graph()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _BoundMethod(self, instance)

    def __repr__(self) -> str:
        return f"<traced {self._traced_function!r}>"

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        found = functools.reduce(
            lambda scope, part: getattr(scope, part, None), name.split("."), sys.modules.get(self.__module__)
        )
        return name if found is self else (TracedFunction, (self._traced_function, *self._options))

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Serves the calls that the native entry does not."""
        if current_recorder.get() is not None:
            # Inside another trace it becomes part of that one; under a gradient manager it is recorded op by op.
            return self._traced_function(*args, **kwargs)
        arguments, cause = (*args, *kwargs.values()), "the number or the names of its arguments"
        for variant in self._variants[::-1]:
            plan = variant.recording.plan
            if (plan.positional, plan.keywords) == (len(args), tuple(kwargs)):
                result = plan.follow(arguments, variant.run)
                if type(result) is not Miss:
                    self._prefer(variant)
                    return result
                cause = result.step.subject if variant is self._variants[-1] else cause
        return self._first_call(args, kwargs, cause)

    def _first_call(self, args: tuple[Any, ...], kwargs: dict[str, Any], cause: str) -> Any:
        opt_level, backend, passes, symbolic = self._options
        trace, planner = self._trace(args, kwargs)
        variant = _Variant(
            planner.recording, functools.partial(build, opt_level=opt_level, backend=backend, passes=passes)
        )
        run = variant.run if symbolic else build(planner.recording.graph, 0, "interpreter")
        result = planner.recording.plan.follow((), run, planner.fetched)

        changed = trace.changes.python
        floats = {place.name for place in changed if type(place.value) is float} - self._runtime_floats
        self._runtime_floats |= floats
        if names := [place.name for place in changed if place.name not in floats]:
            self._warn(f"changed {', '.join(names)}, which compiled code would not do again, so this trace serves "
                       "one call only; keep state that changes in an array or a Tensor")  # fmt: skip
        if not changed:
            self._retraces += bool(self._variants)
            if self._retraces == _STORM:
                self._warn(f"has been traced {_STORM + 1} times, this time because {cause} changed; "
                           "pass what changes often as an array or a float")  # fmt: skip
            self._prefer(variant)
        return result

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Trace, Planner]:
        function = self._traced_function
        named = zip([*_parameter_names(function, len(args)), *kwargs], [*args, *kwargs.values()])
        places = [Place(None, Action.ARGUMENT, i, value, name, argument=True) for i, (name, value) in enumerate(named)]
        trace = Trace(self._runtime_floats)
        try:
            trace.run(function, places, tuple(kwargs))
        except TraceError as error:
            error.origin = error.origin or _definition_of(function)
            raise
        return trace, Planner(trace, getattr(function, "__name__", "main").strip("<>"), len(args), tuple(kwargs))

    def _prefer(self, variant: _Variant) -> None:
        """Puts the latest variants, this one first, into the native entry."""
        self._variants = [*(other for other in self._variants if other is not variant), variant][-_MAX_VARIANTS:]
        target: Callable[..., Any] = self._call
        for recent in self._variants[-_NATIVE_VARIANTS:]:
            if "executable" in vars(recent) and not recent.restless_calls:
                target = recent.executable.entry(recent.recording.plan, target)
        self.forward_to(target)

    def _warn(self, message: str) -> None:
        origin = user_origin() or Origin()
        text = f"{getattr(self, '__name__', 'the traced function')} {message}"
        warnings.warn_explicit(
            text, TraceWarning, origin.file, origin.line, registry=vars(self).setdefault("_warned", {})
        )


class _BoundMethod(functools.partial[Any]):
    def __new__(cls, function: TracedFunction, instance: Any) -> Any:
        return super().__new__(cls, types.MethodType(function, instance))

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        method: Any = self.func
        return method.__func__.graph(method.__self__, *args, **kwargs)


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"input{i}" for i in range(count)]


def _definition_of(function: Any) -> Origin | None:
    code = getattr(function, "__code__", None)
    return code and Origin(code.co_filename, code.co_firstlineno, code.co_name)


def trace(
    function: Callable[..., Any] | None = None,
    opt_level: int = 2,
    backend: str = "llvm",
    *,
    passes: Pipeline | None = None,
    symbolic: bool = True,
) -> Any:
    """Compiles a function on NumPy arrays or Tensors. Use it as `trace(f)`, `@trace` or `@trace(opt_level=1)`.

    With `symbolic=False` the first call of each kind is answered op by op, and compiling waits for the second.
    """
    resolve_pipeline(opt_level, passes)
    find_backend(backend)
    if function is None:
        return functools.partial(trace, opt_level=opt_level, backend=backend, passes=passes, symbolic=symbolic)
    return TracedFunction(function, opt_level, backend, passes, symbolic)
