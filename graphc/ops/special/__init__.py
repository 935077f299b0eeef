"""Special functions, written in elementwise ops. So they fuse, run on vectors, and have gradients.

Each takes any float, and is computed in float64 where it has a polynomial. No branch that `where` discards is given an
operand at which it is infinite, since that would bring NaN into a gradient.
"""

from .gammas import digamma, gamma, log_gamma
from .gaussian import erfc, erfcinv, erfcx, erfinv, log_ndtr, ndtr, ndtri

__all__ = ["digamma", "erfc", "erfcinv", "erfcx", "erfinv", "gamma", "log_gamma", "log_ndtr", "ndtr", "ndtri"]
