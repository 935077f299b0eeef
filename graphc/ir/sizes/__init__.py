"""Sizes that are known only at run time.

Three questions about one are kept apart: `proved` for a rewrite, `require` for a guard, and `hint` for a cost model.
"""

from .assumptions import (
    Assumptions,
    assuming,
    current_assumptions,
    hint,
    is_unbounded,
    larger,
    proved,
    require,
    require_same,
    same,
    smaller,
    structurally,
)
from .polynomial import (
    Condition,
    Dim,
    Size,
    Symbol,
    as_dim,
    exact_quotient,
    is_open,
    quotient,
    simplest,
    substitute,
    symbol,
    symbols_of,
)
from .proofs import greatest, least, upper_bound

__all__ = [
    "Assumptions",
    "Condition",
    "Dim",
    "Size",
    "Symbol",
    "as_dim",
    "assuming",
    "current_assumptions",
    "exact_quotient",
    "greatest",
    "hint",
    "is_open",
    "is_unbounded",
    "larger",
    "least",
    "proved",
    "quotient",
    "require",
    "require_same",
    "same",
    "simplest",
    "smaller",
    "structurally",
    "substitute",
    "symbol",
    "symbols_of",
    "upper_bound",
]
