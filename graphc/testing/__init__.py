"""For testing passes and back ends: random graphs and inputs, a comparison that knows rounding, and a shrinker."""

from .compare import Expected, assert_equivalent
from .generate import graphs, random_graph, sample_of
from .inputs import LAYOUTS, edge_values, laid_out, random_array, random_inputs
from .rules import assert_rewrites, fuzz_rule
from .shrink import shrink

__all__ = [
    "LAYOUTS",
    "Expected",
    "assert_equivalent",
    "assert_rewrites",
    "edge_values",
    "fuzz_rule",
    "graphs",
    "laid_out",
    "random_array",
    "random_graph",
    "random_inputs",
    "sample_of",
    "shrink",
]
