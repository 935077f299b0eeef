"""The registries of passes, levels and back ends. The built-in ones arrive the way a plug-in does: by import."""

import difflib
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from types import ModuleType
from typing import Any

from graphc._collector import made_to_last
from graphc.errors import GraphcError, PassError
from graphc.ir import Graph
from graphc.locks import fork_proof_lock

from .log import EXACT, Numerics
from .plugins import import_file, import_installed
from .rules import Rule, apply_rules, check_numerics, check_tolerance, is_built_in

_IMPORTING = fork_proof_lock()
_BUILT_IN_PASSES = "graphc.passes"
_BUILT_IN_BACKENDS = {"emulator": "cpu.emulator", "interpreter": "interpreter", "llvm": "llvm"}

_passes: dict[str, "Pass"] = {}
_levels: dict[int, Sequence[Any]] = {}
_backends: dict[str, Callable[[Graph], Any]] = {}
_open_backends: set[str] = set()


@dataclass(frozen=True)
class Pass:
    """A function from graph to graph. Its keyword-only parameters are its options."""

    name: str
    function: Callable[..., Graph]
    description: str = ""
    numerics: Numerics = EXACT
    rules: tuple[Rule, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    open_sizes: bool = False
    """Whether a plug-in's pass may meet a Size. If not, a graph is compiled for each set of shapes."""
    whole: bool = False
    """Whether it gets only the outermost graph, and sees to the bodies of loops and branches itself."""
    tolerance: float | Callable[..., float] = 0.0
    """As a rule's. A function is given the pass's options."""

    def __call__(self, graph: Graph) -> Graph:
        return self.function(graph, **self.options)

    @property
    def defaults(self) -> dict[str, Any]:
        parameters = inspect.signature(self.function).parameters.values()
        return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}

    @property
    def takes_open_sizes(self) -> bool:
        parts: Sequence[Pass | Rule] = self.rules or [self]
        return all(part.open_sizes or is_built_in(part.function) for part in parts)

    @property
    def stated_tolerance(self) -> float:
        """Its own, for its options. Its rules state theirs."""
        tolerance = self.tolerance(**{**self.defaults, **self.options}) if callable(self.tolerance) else self.tolerance
        check_tolerance(tolerance, self.numerics)
        return tolerance

    def __str__(self) -> str:
        """As a pipeline's text names it."""
        options = ",".join(f"{name}={value}" for name, value in self.options.items())
        return f"{self.name}{{{options}}}" if options else self.name

    def with_options(self, **options: Any) -> "Pass":
        for name in options.keys() - self.defaults.keys():
            raise PassError(
                f"the pass {self.name} has no option {name!r}; it has: {', '.join(self.defaults) or 'none'}"
            )
        return replace(self, options={**self.options, **options})

    @staticmethod
    def of_rules(name: str, description: str, rules: Iterable[Rule]) -> "Pass":
        rules = tuple(rules)
        numerics = max((rule.numerics for rule in rules), default=EXACT)
        return Pass(name, _Applying(rules), description, numerics, rules)

    @staticmethod
    def of_rule(rule: Rule) -> "Pass":
        return Pass.of_rules(rule.name, rule.description, [rule])

    @staticmethod
    def of_function(function: Callable[..., Graph], numerics: Numerics = EXACT) -> "Pass":
        description = (function.__doc__ or "").strip().partition("\n")[0]
        return Pass(getattr(function, "__name__", "pass"), function, description, numerics)


@dataclass(frozen=True)
class _Applying:
    """Unlike a closure, it can be pickled."""

    rules: tuple[Rule, ...]

    def __call__(self, graph: Graph) -> Graph:
        return apply_rules(graph, self.rules)


def graph_pass(
    *, numerics: Numerics, open_sizes: bool = False, whole: bool = False, tolerance: float | Callable[..., float] = 0.0
) -> Callable[[Callable[..., Graph]], Pass]:
    """Registers a function from graph to graph as a pass, under its own name."""
    check_numerics(numerics)
    if not callable(tolerance):
        check_tolerance(tolerance, numerics)
    return lambda function: _register(
        replace(Pass.of_function(function, numerics), open_sizes=open_sizes, whole=whole, tolerance=tolerance)
    )


def rule_pass(name: str, description: str, rules: Iterable[Rule]) -> Pass:
    """Registers a pass that applies `rules` until none fires."""
    return _register(Pass.of_rules(name, description, rules))


def load_plugin(path: str | os.PathLike[str]) -> ModuleType:
    """Imports a Python file of rules, passes, ops or back ends. A pipeline can then name any of its rules."""
    load_installed_plugins()
    module = import_file(path)
    _adopt_rules(module)
    return module


@cache
def load_installed_plugins() -> None:
    """Happens by itself when a pass is first looked up. Call it sooner to read a file that names a plug-in's op."""
    _import(_BUILT_IN_PASSES)
    for loaded in import_installed():
        _adopt_rules(loaded)


def _import(name: str) -> None:
    """A forked child would wait for ever for a module that another thread was importing."""
    with _IMPORTING, nullcontext() if name in sys.modules else made_to_last():
        importlib.import_module(name)


def _adopt_rules(plugin: object) -> None:
    """Makes a pass of each rule that the plug-in has put in none."""
    housed = {rule for known in _passes.values() for rule in known.rules}
    for value in list(vars(plugin).values()) if isinstance(plugin, ModuleType) else [plugin]:
        if isinstance(value, Rule) and value not in housed:
            _register(Pass.of_rule(value))


def _register(new: Pass) -> Pass:
    _passes[new.name] = new
    return new


def register_level(level: int, pipeline: Sequence[Any]) -> None:
    _levels[level] = pipeline


def register_backend(name: str, compile: Callable[[Graph], Any], *, open_sizes: bool = False) -> None:
    """`compile` takes an optimized graph and returns a `graphc.execution.Executable`.

    Unless it asks for `open_sizes`, it is given a static graph for each set of shapes.
    """
    _backends[name] = compile
    (_open_backends.add if open_sizes else _open_backends.discard)(name)


def backend_takes_open_sizes(name: str) -> bool:
    find_backend(name)
    return name in _open_backends


def registered_passes() -> Mapping[str, Pass]:
    load_installed_plugins()
    return _passes


def registered_levels() -> Mapping[int, Sequence[Any]]:
    load_installed_plugins()
    return _levels


def find_pass(name: str) -> Pass:
    """The pass of that name, or else a pass of the one rule of that name."""
    if name in registered_passes():
        return _passes[name]
    rules = {rule.name: rule for known in _passes.values() for rule in known.rules}
    if name not in rules:
        raise PassError(unknown_name("pass", name, _passes, rules))
    return Pass.of_rule(rules[name])


def find_backend(name: str) -> Callable[..., Any]:
    if name in _BUILT_IN_BACKENDS:
        _import(f"graphc.backends.{_BUILT_IN_BACKENDS[name]}")
    elif name not in _backends:
        load_installed_plugins()
    if name not in _backends:
        raise GraphcError(unknown_name("back end", name, _BUILT_IN_BACKENDS | _backends))
    return _backends[name]


def unknown_name(what: str, name: str, known: Iterable[str], also: Iterable[str] = ()) -> str:
    close = difflib.get_close_matches(str(name), [*known, *also], n=1)
    advice = f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(sorted(known))}"
    return f"unknown {what} {name!r}; {advice}"
