"""Each way of finding members agrees with NumPy, and so do the set operations."""

import numpy as np
import pytest

import graphc

_ISIN = graphc.trace(lambda x, tests: np.isin(x, tests))


@pytest.mark.parametrize("dtypes", [("i8", "i8"), ("u8", "i2"), ("f4", "f8")], ids=str)
def test_isin(dtypes):
    rng = np.random.default_rng(0)
    x, tests = (rng.integers(-200, 200, shape).astype(dtype) for shape, dtype in zip([(9, 20), 150], dtypes))
    extremes = [np.nan, -0.0] if x.dtype.kind == "f" else [np.iinfo(tests.dtype).min, np.iinfo(tests.dtype).max]
    x[0, :2] = np.array(extremes).astype(x.dtype)
    for _ in range(2):  # the range fits a table, and then it does not
        members = set(tests.tolist())
        assert _ISIN(x, tests).tolist() == [[each in members for each in row] for row in x.tolist()]
        tests[:2] = extremes


def test_set_operations():
    def operations(a, b):
        return np.union1d(a, b), *np.intersect1d(a, b, return_indices=True), np.setdiff1d(a, b), np.setxor1d(a, b)

    rng, function = np.random.default_rng(0), graphc.trace(operations)
    a, b = rng.integers(0, 50, 40).astype(float), rng.integers(0, 50, (3, 5)).astype(float)
    a[:2] = b[0, :2] = np.nan, 0
    for result, expected in zip(function(a, b), operations(a, b)):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_isin_with_sizes_that_depend_on_values():
    function = graphc.trace(lambda x, tests: np.isin(x, np.unique(tests[tests > 0]), invert=True))
    x, spread = np.arange(-5, 60) * 1000, np.arange(200)
    for tests in (spread * 0, spread % 3 * 1000, spread + 900, spread * 2000):
        assert np.array_equal(function(x, tests), np.isin(x, tests[tests > 0], invert=True))
