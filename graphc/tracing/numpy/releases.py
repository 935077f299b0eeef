"""Where the supported releases of NumPy disagree, the tracer does as the installed one does."""

import numpy as np

_integers = np.zeros(1, int)

ROUND_RETURNS_ITS_INTEGERS = np.round(_integers) is _integers
"""Before 2.4, an array that needs no rounding is not copied."""
OPTIMIZED_EINSUM_GIVES_ARRAYS = isinstance(np.einsum("i->", _integers, optimize=True), np.ndarray)
"""Before 2.4, it never gives a scalar."""
COUNT_IS_A_PYTHON_INT = not isinstance(np.count_nonzero(_integers), np.generic)
"""Before 2.3, where no axis is given or kept."""
INSERT_TAKES_A_MASK = np.lib.NumpyVersion(np.__version__) >= "2.2.0"
"""Before that it takes bools for the positions 0 and 1, and warns, so it cannot be asked."""
