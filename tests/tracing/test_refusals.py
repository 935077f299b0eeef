"""What cannot be compiled gets an error with the user's line and the way round."""

import contextlib
import math
import random
import time

import numpy as np
import pytest
import scipy.special
from tracing_checks import normal

import graphc
from graphc import GraphcError

HISTORY = []


def swallows(x):
    with contextlib.suppress(Exception):
        return {1: 2}[x.argmax()]


def imports_inside(x):
    import numpy

    return x + numpy.random.rand()


def writes_through_a_doubtful_reshape(x):
    grid = np.outer(x, x).T + 1
    grid.reshape(-1)[0] = 0
    return grid


def writes_under_an_unsupported_view(x):
    table = np.zeros(3)
    rolled = np.rollaxis(table, 0)
    table[:] = x
    return rolled + 1


REFUSED = [
    (lambda x: list(x[x > 0]), "length of a loop that cannot be rolled"),
    (lambda x: x[x > 0] + x, "size that depends on values does not fit"),
    (lambda x: graphc.scan(lambda c, y: (c, x[x > y]), 0.0, x), "size depends on the values in it"),
    (lambda x: np.histogram(x, "auto"), "whose shape depends.*give their number"),
    (lambda x: np.bincount(x.argsort(), minlength=2), "less than minlength"),
    (lambda x: x.__setitem__(np.flatnonzero(x) + 1, 0), "out of bounds"),
    (lambda x: x.ravel("K"), "depends on strides"),
    (lambda x: setattr(x, "shape", (3, 1)), r"assigning to \.shape"),
    (lambda x: np.sort(x, order="age"), "argument `order` cannot be traced"),
    (lambda x: math.sqrt(x[0] - np.inf), "math domain"),
    (lambda x: {1: 2}[x.argmax()], "key of a dict"),
    (lambda x: np.sort(x * 1j), "sorting does not take complex128"),
    (lambda x: x.__setitem__(0, x[1] * 1j), "complex128 cannot be used as float64"),
    (lambda x: np.fft.rfft(x * 1j), "takes reals, not complex128"),
    (lambda x: scipy.special.j0(x), "j0, which graphc does not support"),
    (lambda x: scipy.special.polygamma(1, x), "library other than NumPy"),
    (lambda x: math.ulp(x[0]), "math.ulp"),
    (lambda x: np.asarray(x, np.float32, copy=False), "copy=False forbids"),
    (lambda x: x.strides, r"\.strides cannot be traced"),
    (lambda x: np.shares_memory(x, x), "looks at memory"),
    (lambda x: x + random.random(), "graphc.random"),
    (imports_inside, "imported inside the function"),
    (lambda x: x + time.time(), "pass the time in"),
    (lambda x: HISTORY.append(x + 1), "left in HISTORY"),
    (lambda x: f"{x[0]:.2f}", "into text"),
    (lambda x: (v for v in x), "iterator"),
    (lambda x: lambda: x, "closes over"),
    (lambda x: x @ x[1:], "cannot multiply"),
    (lambda x: x[3], "out of bounds"),
    (lambda x: x[x.argmax() + 9], "out of bounds"),
    (lambda x: x.argmax() ** (x.argmin() - 9), "negative integer powers"),
    (lambda x: int(x[0] * np.nan), "does not fit"),
    (lambda x: x.astype(np.int8) + int(x[0] * 0 + 300), "does not fit"),
    (lambda x: x[x > 99].max(), "no element"),
    (swallows, "key of a dict"),
    (writes_through_a_doubtful_reshape, "depends on strides"),
    (writes_under_an_unsupported_view, "depends on strides"),
]


@pytest.mark.parametrize(("function", "message"), REFUSED)
def test_refused(function, message, backend):
    with pytest.raises(GraphcError, match=rf"(?s){message}.*test_refusals.py:\d+"):
        graphc.trace(function, backend=backend)(normal(3))
    assert HISTORY == []
    assert np.__name__ == "numpy" and "int" not in globals()


@pytest.mark.parametrize("argument", [np.ones(2, np.clongdouble), np.ma.ones(2), np.ones(2, ">f8"), np.array([None])])
def test_refused_arguments(argument):
    with pytest.raises(GraphcError, match=r"(?s)^x is .*test_refusals.py:\d+"):
        graphc.trace(lambda x: x, backend="interpreter")(argument)
