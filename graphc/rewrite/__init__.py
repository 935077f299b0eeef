"""For people who write passes: rules and their driver, the log, and the registries."""

from typing import TYPE_CHECKING

from graphc._moved import reexport

from .log import EXACT, FINITE, PRECISION, ROUNDING, Firing, Log, Numerics, PassRun, Refused, explain, fire
from .pipeline import Pipeline, optimize, resolve_pipeline
from .rebuild import expand_composites, rebuild, within_control_flow
from .registry import (
    Pass,
    find_backend,
    find_pass,
    graph_pass,
    load_installed_plugins,
    load_plugin,
    register_backend,
    register_level,
    registered_levels,
    registered_passes,
    rule_pass,
)
from .rules import Outcome, Refusal, Rule, RuleError, apply_rules, is_weight, rule, scalar_of, uses

if TYPE_CHECKING:
    from graphc.analysis import Nest, Stage, Sweep, find_nests, prologue_nodes

__getattr__ = reexport(
    __name__, dict.fromkeys(["Nest", "Stage", "Sweep", "find_nests", "prologue_nodes"], "graphc.analysis")
)

__all__ = [
    "EXACT",
    "FINITE",
    "PRECISION",
    "ROUNDING",
    "Firing",
    "Log",
    "Nest",
    "Numerics",
    "Outcome",
    "Pass",
    "PassRun",
    "Pipeline",
    "Refusal",
    "Refused",
    "Rule",
    "RuleError",
    "Stage",
    "Sweep",
    "apply_rules",
    "expand_composites",
    "explain",
    "find_backend",
    "find_nests",
    "find_pass",
    "fire",
    "graph_pass",
    "is_weight",
    "load_installed_plugins",
    "load_plugin",
    "optimize",
    "prologue_nodes",
    "rebuild",
    "register_backend",
    "register_level",
    "registered_levels",
    "registered_passes",
    "resolve_pipeline",
    "rule",
    "rule_pass",
    "scalar_of",
    "uses",
    "within_control_flow",
]
