"""Runs a function untraced and traced, and compares all that the caller can see."""

import copy
import dataclasses
import warnings

import numpy as np

import graphc

_TOLERANCES = {2: 4e-3, 4: 2e-5, 8: 1e-11}


def normal(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng((seed, *shape)).standard_normal(shape).astype(dtype)


def assert_same(got, expected, loosened=1):
    """The same structure, types, shapes and dtypes, and values that differ by rounding at most."""
    assert type(got) is type(expected), f"{type(got)} is not {type(expected)}"
    if dataclasses.is_dataclass(expected):
        assert_same(vars(got), vars(expected), loosened)
    elif isinstance(expected, dict):
        assert list(got) == list(expected)
        assert_same(list(got.values()), list(expected.values()), loosened)
    elif isinstance(expected, tuple | list):
        for ours, theirs in zip(got, expected, strict=True):
            assert_same(ours, theirs, loosened)
    elif isinstance(expected, np.ndarray | np.generic | float | complex | graphc.Tensor):
        got, expected = np.asarray(got), np.asarray(expected)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        if got.dtype.kind in "fc":
            tolerance = _TOLERANCES[got.real.itemsize] * loosened
            np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, expected)
    else:
        assert got == expected


def quietly(function, *args):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return function(*args)


def check(function, *args, backend, opt_level=2, loosened=1):
    """The second traced call is the one that passes the guards."""
    theirs = copy.deepcopy(args)
    expected = quietly(function, *theirs)
    traced = graphc.trace(function, opt_level, backend)
    for _ in range(2):
        ours = copy.deepcopy(args)
        assert_same(traced(*ours), expected, loosened)
        assert_same(ours, theirs, loosened)


def trace_count(traced):
    """How many traces the function has kept."""
    return len(traced._variants)
