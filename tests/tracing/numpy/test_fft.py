"""Fourier transforms against NumPy's. The table of calls has a case for each function."""

import dataclasses

import numpy as np
import pytest
import scipy.fft
from tracing_checks import assert_same, check, normal, trace_count

import graphc
from graphc.autodiff import GradManager
from graphc.target import current_target, targeting


def signal(*shape):
    return normal(*shape) + 1j * normal(*shape, seed=1)


def test_every_radix_and_lengths_without_one():
    lengths = 1, 2, 7, 23, 29 * 31, 90, 11 * 13, 1009, 2048

    def transforms(z):
        return [np.fft.fft(z, n) for n in lengths], [np.fft.irfft(np.fft.rfft(z.real, n), n) for n in (1, 2, 9, 58)]

    check(transforms, signal(1500), backend="llvm")


def test_single_precision_along_any_axis():
    def transforms(x):
        return np.fft.rfft2(x, norm="ortho"), np.fft.ifft(x, axis=0), np.fft.hfft(x, axis=1, norm="forward")

    check(transforms, normal(5, 9, 32, dtype="f4"), backend="llvm")


def test_errors_do_not_grow_with_the_length():
    z = signal(2, 3 * 2**14)
    expected = np.fft.fft(z)
    assert np.linalg.norm(graphc.trace(lambda z: np.fft.fft(z))(z) - expected) < 1e-15 * np.linalg.norm(expected)


@pytest.mark.parametrize("stack", [2**18, 64])
def test_no_pass_leaves_its_buffers(stack):
    target = current_target()
    with targeting(dataclasses.replace(target, caches=dataclasses.replace(target.caches, stack=stack))):
        check(lambda z: np.fft.ifft(z, axis=0), signal(60, 3), backend="emulator")


def test_the_batch_stays_open_and_the_length_is_fixed():
    def spectrum(x):
        return np.fft.rfft(x), np.fft.fft(x[0], 8)

    traced = graphc.trace(spectrum, dynamic={"x": {0: "batch"}})
    for rows in (3, 2, 17):
        assert_same(traced(normal(rows, 24)), spectrum(normal(rows, 24)))
    assert trace_count(traced) == 1
    for n, dynamic in ((None, True), (8, True)):
        traced = graphc.trace(lambda x, n=n: np.fft.fft(x, n), dynamic=dynamic, backend="interpreter")
        for length in (5, 8, 12):
            assert_same(traced(normal(length)), np.fft.fft(normal(length), n))


def test_scipys_names():
    def transforms(x, d):
        shifted = scipy.fft.ifftshift(scipy.fft.fftshift(x), 0)
        return (
            scipy.fft.rfft(x, workers=-1),
            scipy.fft.ifft2(x),
            scipy.fft.irfftn(x, 4),
            shifted,
            scipy.fft.fftfreq(3, d),
        )

    check(transforms, normal(3, 4, dtype="f2"), 0.5, backend="interpreter")


def test_the_gradient_of_a_tensor():
    """By Parseval's theorem the loss is the sum of the squares."""
    x = graphc.Tensor(normal(2, 6))
    with GradManager().attach([x]) as manager:
        manager.backward((abs(np.fft.fft(x, norm="ortho")) ** 2).sum())
    assert_same(x.grad.numpy(), 2 * x.numpy())


@pytest.mark.parametrize(
    ("options", "message"), [({"n": 0}, "data points"), ({"norm": "both"}, "Invalid norm"), ({"axis": 1}, "axis 1")]
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        graphc.trace(lambda x: np.fft.fft(x, **options), backend="interpreter")(normal(4))
