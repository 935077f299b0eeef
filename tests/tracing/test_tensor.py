import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import graphc
from graphc import Tensor, tensor


def test_arrays_keep_their_dtype_and_python_floats_become_float32():
    values = [1.5, [1.5, 2], np.ones(2), np.float64(1), [1, 2], True, np.ones(2, np.float16)]
    assert [tensor(v).dtype.name for v in values] == [
        "float32",
        "float32",
        "float64",
        "float64",
        "int64",
        "bool",
        "float16",
    ]


def test_python_scalars_are_weak_and_arrays_defer_to_tensors(mode):
    def mixed(x):
        ones = np.ones((2, 2), np.float16)
        return x * 2.5, 2**x, -x + 1, ones @ x, ones - x, np.float16(2) * x, ones > x, x + [0.5, 1.0]  # noqa: RUF005

    results = mode(mixed)(tensor([1, 2], "float16"))
    assert all(type(result) is Tensor for result in results)
    assert [result.dtype.name for result in results] == ["float16"] * 6 + ["bool", "float32"]
    assert [results[i].tolist() for i in (0, 1, 3)] == [[2.5, 5], [2, 4], [3, 3]]


def test_a_write_gives_the_same_object_a_new_value(mode):
    x = graphc.Parameter([1.0, 2.0])
    earlier, row = np.asarray(x), x[:1]

    @mode
    def bump(x):
        x += 1
        x[0] *= 10
        return x

    assert bump(x) is x
    assert (x.tolist(), earlier.tolist(), row.tolist()) == ([20, 3], [1, 2], [1])
    with pytest.raises(graphc.GraphcError, match="in place"):
        mode(bump)(tensor([True]))


def test_nothing_outside_can_change_a_tensor():
    source = np.ones(2)
    x = tensor(source)
    source[:], x.numpy()[:], torch.from_dlpack(x)[:] = 0, 0, 0
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x)[:] = 0
    assert_array_equal(np.from_dlpack(x), [1, 1])
    assert_array_equal(tensor(torch.ones(2, dtype=torch.float64)).numpy(), np.ones(2), strict=True)


@pytest.mark.parametrize("symbolic", [True, False])
def test_branching_on_a_traced_tensor(backend, symbolic):
    magnitude = graphc.trace(lambda x: x if x > 0 else -x, backend=backend, symbolic=symbolic)
    assert [magnitude(tensor(x)).item() for x in (1.0, -2.0, 3.0)] == [1, 2, 3]


@pytest.mark.parametrize("function", [np.sum, np.std, np.transpose, np.squeeze, lambda x: np.reshape(x, (3, 2))])
def test_numpy_functions_take_tensors(mode, function):
    x = np.arange(6.0).reshape(1, 2, 3)
    result = mode(lambda x: function(x))(tensor(x))
    np.testing.assert_allclose(result, function(x), strict=True)


def test_a_captured_numpy_integer_serves_as_a_size(mode):
    classes, axis = np.int64(3), np.int64(0)
    count = mode(lambda labels: graphc.functional.one_hot(labels, classes).sum(axis))
    assert count(np.array([2, 0, 2])).tolist() == [1, 0, 2]
    classes += 1
    assert count(np.array([2, 0, 3])).tolist() == [1, 0, 1, 1]
