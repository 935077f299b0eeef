"""The reference scenarios for training. Their tolerances are fixed."""

import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
import graphc.functional as F
import graphc.module as M
from graphc.autodiff import GradManager
from graphc.ops import GetVarShape, Reduce, TypeCvt


@functools.cache
def subgraph_batch_norm(channels, interpret, gopt_level):
    @graphc.subgraph_fn("BatchNormNd", "float32", "cpu", 4, gopt_level, interpret=interpret)
    def batch_norm(inputs, f, c):
        x, eps, weight, bias = inputs
        target = c((1, channels, 1, 1), dtype="int32")
        elements = f(Reduce(mode="product", axis=0), f(GetVarShape(), x))
        count = f(TypeCvt(dtype="float32"), f("//", elements, f(Reduce(mode="product", axis=0), target)))
        mean = f("/", f(Reduce(mode="sum"), x, target), count)
        var = f("-", f("/", f(Reduce(mode="sum_sqr"), x, target), count), f("*", mean, mean))
        scale = f("*", f("**", f("+", var, eps), c(-0.5)), weight)
        return (f("fma3", x, scale, f("fma3", f("-", mean), scale, bias)),), (True,)

    return batch_norm


TRACES = [None, *itertools.product(["interpreter", "llvm"], [False, True])]


@pytest.mark.parametrize("gopt_level", [None, 1, 2])
@pytest.mark.parametrize("tracing", TRACES, ids=str)
@pytest.mark.parametrize("batch", [1, 8])
def test_subgraph_against_primitives(batch, tracing, gopt_level):
    def forward_and_backward(interpret, x, eps, weight, bias, dy):
        x = x.detach()
        with GradManager().attach(x) as manager:
            (y,) = subgraph_batch_norm(3, interpret, gopt_level)(x, eps, weight, bias)
            manager.backward(y * 1e3 + 1e3, dy)
        return y, x.grad

    compiled = forward_and_backward
    if tracing:
        compiled = graphc.trace(forward_and_backward, backend=tracing[0], symbolic=tracing[1])
    rng = np.random.default_rng(batch)
    for image in (223, 223), (10, 20):
        x, dy = rng.random((2, batch, 3, *image), np.float32)
        weight, bias = rng.random((2, 1, 3, 1, 1), np.float32)
        inputs = [graphc.tensor(value) for value in (x * 1e3 + 1e3, 1e-5, weight, bias, dy)]
        expected = forward_and_backward(True, *inputs)
        # With symbolic=False, only the second call is compiled.
        for _ in range(2 if tracing and not tracing[1] else 1):
            for result, wanted in zip(compiled(False, *inputs), expected):
                assert_allclose(result.numpy(), wanted.numpy(), rtol=5e-6, atol=5e-6)


def closed_form(x, weight, bias, dy, axis):
    """y, the mean, the variance, invstd, and the gradients of x, weight and bias, in float64."""
    x, dy = np.moveaxis(x, axis, -1).astype(float), np.moveaxis(dy, axis, -1).astype(float)
    others = tuple(range(x.ndim - 1))
    mean, var = x.mean(others), x.var(others)
    invstd = (var + 1e-5) ** -0.5
    unit = (x - mean) * invstd
    of_x = weight * invstd * (dy - dy.mean(others) - unit * (dy * unit).mean(others))
    gradients = np.moveaxis(of_x, -1, axis), (dy * unit).sum(others), dy.sum(others)
    return np.moveaxis(unit * weight + bias, -1, axis), mean, var, invstd, gradients


def check_batch_norm(mode, shape, axis, fix_gamma=False, output_mean_var=False, requests=("write",) * 3):
    rng, channels = np.random.default_rng([axis, *shape]), shape[axis]
    close = functools.partial(assert_allclose, rtol=2e-3, atol=2e-3)
    gamma, beta = rng.random((2, channels), np.float32)
    x, weight, bias = graphc.tensor(np.zeros(shape, np.float32)), graphc.Parameter(gamma), graphc.Parameter(beta)
    running_mean, running_var = F.zeros(channels), F.ones(channels)
    manager = GradManager().attach([x, weight, bias], grad_req=requests)
    options = {"axis": axis, "fix_gamma": fix_gamma, "output_mean_var": output_mean_var}

    @mode
    def step(dy):
        with manager:
            results = F.batch_norm(x, running_mean, running_var, weight, bias, training=True, **options)
            manager.backward(results[0] if output_mean_var else results, dy)
        return results

    for tensor, request in zip((x, weight, bias), requests):
        tensor.grad = F.zeros_like(tensor) if request == "add" else None
    totals, wanted_mean, wanted_var, count = [0, 0, 0], 0, 1, x.size // channels
    for _ in range(10):
        x[...], dy = rng.random((2, *shape), np.float32)
        results = step(dy)
        y, mean, var, invstd, gradients = closed_form(x.numpy(), 1 if fix_gamma else gamma, beta, dy, axis)
        for result, wanted in zip(results, (y, mean, invstd), strict=True) if output_mean_var else [(results, y)]:
            assert result.shape == wanted.shape
            close(result.numpy(), wanted)
        wanted_mean, wanted_var = 0.9 * wanted_mean + 0.1 * mean, 0.9 * wanted_var + 0.1 * var * count / (count - 1)
        close(running_mean.numpy(), wanted_mean)
        close(running_var.numpy(), wanted_var)
        for i, (tensor, request) in enumerate(zip((x, weight, bias), requests)):
            totals[i] = totals[i] * (request == "add") + gradients[i] * (not (fix_gamma and tensor is weight))
            if request == "null":
                assert tensor.grad is None
            else:
                close(tensor.grad.numpy(), totals[i])
    assert np.array_equal(weight.numpy(), gamma)


SHAPES = (24, 2), (24, 3, 4), (24, 8, 4, 5), (24, 5, 6, 4, 5)


@pytest.mark.parametrize(("fix_gamma", "output_mean_var"), list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize(("shape", "axis"), [(s, axis) for s in SHAPES for axis in range(len(s))], ids=str)
def test_batch_norm_gradients(mode, shape, axis, fix_gamma, output_mean_var):
    check_batch_norm(mode, shape, axis, fix_gamma, output_mean_var)


@pytest.mark.parametrize("requests", list(itertools.product(["null", "write", "add"], repeat=3)), ids="-".join)
def test_batch_norm_with_every_mix_of_grad_req(mode, requests):
    check_batch_norm(mode, (24, 8, 4, 5), 1, requests=requests)


class Inner(M.Module):
    def __init__(self):
        super().__init__()
        self.bn = M.BatchNorm2d(4)

    def forward(self, x):
        return self.bn(x)


class Outer(M.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.bn = Inner(), M.BatchNorm2d(4)

    def forward(self, x):
        return self.bn(self.inner(x))


def test_hooks(mode):
    net, handles = Outer(), []
    pre_calls, post_calls = graphc.tensor(0), graphc.tensor(0)

    def before(module, inputs):
        pre_calls[...] += 1
        return tuple(x + 1 for x in inputs)

    def after(module, inputs, outputs):
        post_calls[...] += 1
        return outputs + 1

    net.apply(lambda module: handles.append(module.register_forward_pre_hook(before)))
    net.apply(lambda module: handles.append(module.register_forward_hook(after)))
    run = mode(net)
    y = run(F.zeros((1, 4, 1, 1)))
    assert (pre_calls.item(), post_calls.item(), len(handles)) == (4, 4, 8)
    for norm in net.inner.bn, net.bn:
        assert_allclose(norm.running_mean.numpy(), np.full((1, 4, 1, 1), 0.3), rtol=1e-6)
    assert np.array_equal(y.numpy(), np.full((1, 4, 1, 1), 2))

    for handle in handles:
        handle.remove()
    assert not run(F.zeros((1, 4, 1, 1))).numpy().any()
    assert (pre_calls.item(), post_calls.item()) == (4, 4)


def test_an_unused_branch(mode):
    conv, norm = M.Conv2d(3, 4, 3), M.BatchNorm2d(4)
    manager = GradManager().attach([*conv.parameters(), *norm.parameters()])

    @mode
    def step(x):
        with manager:
            y = conv(x)
            norm(y)
            manager.backward(y + 1)

    x = np.random.default_rng(0).random((2, 3, 8, 8), np.float32)
    step(x)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), (3, 3), (2, 3))
    assert_allclose(conv.weight.grad.numpy(), np.broadcast_to(windows.sum((0, 2, 3)), (4, 3, 3, 3)), rtol=1e-5)
    assert np.array_equal(conv.bias.grad.numpy(), np.full((1, 4, 1, 1), 2 * 6 * 6))
    assert norm.weight.grad is None and norm.bias.grad is None
    assert norm.running_mean.numpy().all()
