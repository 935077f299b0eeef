"""Arguments that are not dense are read, and written, where they lie."""

import sys
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from strided_arrays import scattered

import graphc
from graphc.errors import BoundsError

RNG = np.random.default_rng(0)
BASE = RNG.standard_normal((120, 100))


def programs(traced):
    return sum(len(variant.executable.strided_programs) for variant in traced._variants)


def python_calls(function, *args):
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return calls


def allocated(function, *args):
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def summary(a):
    return a.sum(axis=0) + a[0], np.pad(a, 1)[::7].max(axis=1), a.reshape(-1)[::50]


@pytest.mark.parametrize("dynamic", [False, True])
def test_each_layout_is_read_without_a_copy_and_without_python(dynamic):
    traced = graphc.trace(summary, dynamic=dynamic)
    arrays = [
        scattered(BASE, np.random.default_rng(1))[0],
        np.asfortranarray(BASE)[::-1],
        np.broadcast_to(BASE[0], BASE.shape),
        sliding_window_view(BASE.ravel()[:219], 100),
    ]
    for array in [*arrays, BASE, *arrays]:
        for got, expected in zip(traced(array), summary(array)):
            np.testing.assert_allclose(got, expected, atol=1e-12)
    for array in arrays:
        assert not python_calls(traced, array)
        assert allocated(traced, array) < BASE.nbytes / 4
    assert programs(traced) == len(arrays)


def test_strides_that_change_with_open_sizes_share_one_program():
    traced = graphc.trace(lambda a: a.sum(axis=1), dynamic=True)
    for rows, columns in [(40, 50), (33, 77), (1, 3000), (2000, 7), (64, 64)]:
        array = RNG.standard_normal((rows, columns))[::-1, 1:]
        np.testing.assert_allclose(traced(array), array.sum(axis=1), atol=1e-12)
    assert programs(traced) == 1


def test_arrays_are_copied_if_they_are_tiny_or_odd_or_their_strides_keep_changing():
    traced = graphc.trace(lambda a: a + 1, dynamic=False)
    packed = np.zeros(2000, [("flag", "u1"), ("value", "f8")])
    packed["value"] = np.arange(2000)
    for array in BASE[:5, :6].T, packed["value"]:
        np.testing.assert_array_equal(traced(array), array + 1)
        assert not python_calls(traced, array) and not programs(traced)
    for step in range(2, 12):
        np.testing.assert_array_equal(traced(array := BASE.ravel()[::step][:1024]), array + 1)
    assert programs(traced) == 4 and not python_calls(traced, array)


def test_captured_arrays_graphs_and_onnx_models_are_read_in_place_too(tmp_path):
    turned = BASE.T
    captured = graphc.trace(lambda: turned.max(axis=0))
    graph = graphc.trace(lambda a: a.max(axis=0)).graph(turned)
    graphc.onnx.save(graph, path := tmp_path / "model.onnx")
    for function, args in (captured, ()), (graphc.compile(graph), (turned,)), (graphc.compile(path), (turned,)):
        np.testing.assert_array_equal(function(*args), turned.max(axis=0))
        assert allocated(function, *args) < BASE.nbytes / 4


def test_an_elementwise_result_keeps_its_arguments_order_unless_c_order_is_asked_for():
    def results(a, b):
        return a * 2 + 1, a + b, (a * 2).copy(), np.ascontiguousarray(a), np.ascontiguousarray(a + 1) * 2

    traced, args = graphc.trace(results), (np.asfortranarray(BASE), BASE)
    for _ in range(2):
        for got, expected in zip(traced(*args), results(*args)):
            np.testing.assert_array_equal(got, expected)
            assert got.strides == expected.strides


def scale(a, i):
    a *= 3


def write_row(a, i):
    a[i] = a[0] + 1


def shift(a, i):
    a[1:] += a[:-1]


def centre(a, i):
    a -= a.max(axis=1, keepdims=True)


@pytest.mark.parametrize("write", [scale, write_row, shift, centre])
def test_a_write_touches_only_the_arrays_own_elements(write):
    traced = graphc.trace(write, dynamic=write is centre)
    for seed in (2, 3, 2):
        (ours, our_memory), (theirs, their_memory) = (scattered(BASE, np.random.default_rng(seed)) for _ in range(2))
        traced(ours, np.int64(5))
        write(theirs, np.int64(5))
        np.testing.assert_array_equal(our_memory, their_memory)
    for array in (ours, BASE.copy()) * (write is not shift):
        assert allocated(traced, array, np.int64(5)) < BASE.nbytes / 4


def test_a_failed_call_leaves_a_strided_array_as_it_was():
    @graphc.trace
    def update(a, i):
        a += 1
        a[i] = 0

    array = np.asfortranarray(BASE)
    for _ in range(2):
        with pytest.raises(BoundsError):
            update(array, np.int64(120))
        np.testing.assert_array_equal(array, BASE)


def test_elements_that_share_memory_are_each_updated_from_their_old_value():
    traced = graphc.trace(scale, dynamic=True)
    traced(BASE.copy()[:, :50], 0)
    memory = np.ones(2000)
    traced(as_strided(memory, (120, 50), (80, 8)), 0)
    assert set(memory) == {1, 3}
