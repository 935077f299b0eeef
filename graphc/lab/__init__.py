"""What the `graphc` command does, as functions."""

from .results import describe_results, results_as_json, save_results
from .sources import Source, open_source
from .stages import Stage, graph_after, listing, optimize_for

__all__ = [
    "Source",
    "Stage",
    "describe_results",
    "graph_after",
    "listing",
    "open_source",
    "optimize_for",
    "results_as_json",
    "save_results",
]
