"""What the `graphc` command does, as functions."""

from .checking import Verdict, check
from .diffs import diff, diff_of_passes
from .faults import Fault
from .opening import parse_dynamic
from .quantizing import QuantizationReport, quantize_source
from .reference import describe_ops, op_reference, ops_page
from .reports import catalogue, describe_catalogue, describe_statistics, statistics, why
from .results import describe_results, results_as_json, save_results
from .sizes import describe_sizes
from .sources import Source, open_source
from .stages import Stage, graph_after, listing, optimize_for
from .timing import Benchmark, Peer, bench
from .tuning import Tuning, tune
from .viewer import View, view

__all__ = [
    "Benchmark",
    "Fault",
    "Peer",
    "QuantizationReport",
    "Source",
    "Stage",
    "Tuning",
    "Verdict",
    "View",
    "bench",
    "catalogue",
    "check",
    "describe_catalogue",
    "describe_ops",
    "describe_results",
    "describe_sizes",
    "describe_statistics",
    "diff",
    "diff_of_passes",
    "graph_after",
    "listing",
    "op_reference",
    "open_source",
    "ops_page",
    "optimize_for",
    "parse_dynamic",
    "quantize_source",
    "results_as_json",
    "save_results",
    "statistics",
    "tune",
    "view",
    "why",
]
