"""Calls that NumPy has a quick loop for, and that have a form of their own here."""

import numpy as np
import pytest

import graphc


def edges(dtype):
    info = np.finfo(dtype)
    values = np.array([0, info.smallest_subnormal, info.smallest_normal, 1, 3, info.max, np.inf, np.nan], dtype)
    return np.concatenate([values, -values])


def assert_same_signs(got, expected):
    np.testing.assert_array_equal(np.signbit(got) | np.isnan(got), np.signbit(expected) | np.isnan(expected))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arcsin_and_arccos(dtype):
    rng = np.random.default_rng(0)
    small = 2 ** rng.uniform(-50, 0, 5000)
    x = np.concatenate([edges(dtype), rng.uniform(-1, 1, 20_000), small, 1 - small, small - 1]).astype(dtype)
    for got, function in zip(graphc.trace(lambda x: (np.arcsin(x), np.arccos(x)))(x), (np.arcsin, np.arccos)):
        with np.errstate(invalid="ignore"):
            expected = function(x.astype(np.longdouble)).astype(dtype)
        np.testing.assert_array_max_ulp(np.nan_to_num(got, nan=9), np.nan_to_num(expected, nan=9), 4)
        assert_same_signs(got, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nextafter_and_hypot(dtype):
    x, y = edges(dtype)[:, None], edges(dtype)
    following, length = graphc.trace(lambda x, y: (np.nextafter(x, y), np.hypot(x, y)))(x, y)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(following, np.nextafter(x, y))
        assert_same_signs(following, np.nextafter(x, y))
        np.testing.assert_allclose(length, np.hypot(x, y), rtol=np.finfo(dtype).eps)


def test_large_matrices():
    def several(x, k):
        filled = x.copy()
        np.fill_diagonal(filled, 7)
        return filled, np.ascontiguousarray(x.T), np.einsum("ij,ij->j", x, x), np.any(x > 98, 1), np.gcd(k, k[::-1])

    x = np.random.default_rng(0).integers(-99, 100, (301, 203)).astype(np.float32)
    k = np.array([0, -(2**63), 7540113804746346429, -12, 18, 4660046610375530309, 6, 0])
    for got, expected in zip(graphc.trace(several)(x, k), several(x, k)):
        np.testing.assert_array_equal(got, expected, strict=True)
