"""Python's own numbers raise where NumPy's give infinity or NaN, traced or not."""

import math

import numpy as np
import pytest

import graphc


@pytest.mark.parametrize(
    ("function", "bad", "error"),
    [
        (lambda x, s: x * (1 / s), 0.0, ZeroDivisionError),
        (lambda x, s: x * (7 % s), -0.0, ZeroDivisionError),
        (lambda x, s: x * math.sqrt(s), -1.0, ValueError),
        (lambda x, s: x * math.log(s, 2), 0.0, ValueError),
        (lambda x, s: x * math.exp(s), 1e4, OverflowError),
    ],
)
def test_the_error_comes_from_the_call_with_the_bad_value(backend, function, bad, error):
    traced, x = graphc.trace(function, backend=backend), np.ones(2)
    for good in (2.0, math.inf):
        np.testing.assert_allclose(traced(x, good), function(x, good))
    for each in (function, traced):
        with pytest.raises(error):
            each(x, bad)
