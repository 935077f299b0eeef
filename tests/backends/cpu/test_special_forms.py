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


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
def test_integer_division_in_vectors(dtype):
    """Whole vectors have magnitudes of one size, on either side of where the way of dividing changes."""
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    centres = [0, 2**30, -(2**30), 2**31, -(2**31), 2**53, info.min, info.max]
    near = [[n for n in range(centre - 2, centre + 3) if info.min <= n <= info.max] for centre in centres]
    groups = [rng.choice(np.array(each, dtype), 64) for each in near if each]
    groups += [rng.integers(max(info.min, -most), min(info.max, most), 64, dtype) for most in (99, 2**30, 2**64)]
    a, b = np.concatenate([x for x in groups for _ in groups]), np.concatenate(groups * len(groups))

    def divide(a, b):
        return a // b, a % b, np.fmod(a, b), a // 7, a % (info.max - 1), a // max(info.min, -1)

    with np.errstate(all="ignore"):
        for got, expected in zip(graphc.trace(divide)(a, b), divide(a, b)):
            np.testing.assert_array_equal(got, expected, strict=True)


def test_positions_of_sparse_and_dense_masks():
    function, draws = graphc.trace(lambda x: (np.flatnonzero(x), x[x > 0])), np.random.default_rng(0).random(1003)
    for share in (0, 0.01, 0.5, 0.97, 1):
        x = draws * (draws < share)
        positions, chosen = function(x)
        np.testing.assert_array_equal(positions, np.flatnonzero(x), strict=True)
        np.testing.assert_array_equal(chosen, x[x > 0], strict=True)


@pytest.mark.parametrize("backend", ["llvm", "emulator"])
@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (lambda x: x.T.copy(), (37, 23), np.complex64),
        (lambda x: x[:, 1::2].T.copy(), (37, 46), np.float32),
        (lambda x: x[:, :19].T.copy(), (129, 512), np.float32),
        (lambda x: x.reshape((29, 37), order="F"), (37, 29), np.float32),
    ],
    ids=["complex", "every other", "colliding lines", "Fortran reshape"],
)
def test_transposing_copies(function, shape, dtype, backend):
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    x = x - 2j * x if dtype is np.complex64 else x
    np.testing.assert_array_equal(graphc.trace(function, backend=backend)(x), function(x), strict=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_concatenation_keeps_fortran_order(axis):
    a, b = (np.asfortranarray(x) for x in np.random.default_rng(0).random((2, 40, 30)))
    function = graphc.trace(lambda a, b: np.concatenate([a, b * 2], axis))
    for other in (b, b.copy("C")):
        np.testing.assert_array_equal(function(a, other), np.concatenate([a, other * 2], axis))
    assert function(a, b).flags.f_contiguous


def test_a_row_does_not_make_a_matrix_run_by_columns():
    x = np.random.default_rng(0).random((600, 512))
    graph = graphc.optimize(graphc.trace(lambda x: (x[:1] + 1, x[1:] + 1)).graph(x))
    assert [node.op for node in graph.nodes].count(graphc.ops.fused) == 2
