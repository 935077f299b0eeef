"""Compares a function or a module with PyTorch's: its values, and its gradients for random seeds."""

import numpy as np
import safetensors.torch
import torch
from numpy.testing import assert_allclose

import graphc
import graphc.functional as F
from graphc import checkpoint
from graphc.autodiff import GradManager


def eager(function):
    return function


def interpreted(function):
    return graphc.trace(function, backend="interpreter")


def normal(*shapes):
    rng = np.random.default_rng(1)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def flat(tree):
    if isinstance(tree, tuple | list):
        return [leaf for item in tree for leaf in flat(item)]
    return [] if tree is None else [tree]


def load_twin(ours, theirs, folder):
    """Gives PyTorch's module weights that are nowhere 0 or 1, and ours the same through a file."""
    torch.manual_seed(0)
    for value in theirs.parameters():
        value.data.uniform_(-0.7, 0.7)
    safetensors.torch.save_file(theirs.state_dict(), folder / "twin.safetensors")
    checkpoint.load(folder / "twin.safetensors", ours)
    return dict(ours.named_parameters()), dict(theirs.named_parameters())


def assert_matches(ours, theirs, arrays, parameters=({}, {}), modes=(eager, interpreted)):
    """`parameters` holds ours and theirs, by name."""
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    outputs = flat(theirs(*leaves))
    seeds = normal(*(y.shape for y in outputs))
    wrt = [*leaves, *(parameters[1][name] for name in parameters[0])]
    total = sum((y * torch.as_tensor(seed)).sum() for y, seed in zip(outputs, seeds))
    expected = [*outputs, *torch.autograd.grad(total, wrt, materialize_grads=True)]

    def run(*inputs):
        wrt = [*inputs, *parameters[0].values()]
        with GradManager().attach(wrt, grad_req="write") as manager:
            outputs = flat(ours(*inputs))
            manager.backward(sum((y * seed).sum() for y, seed in zip(outputs, seeds, strict=True)))
        return [*outputs, *(F.zeros_like(x) if x.grad is None else x.grad for x in wrt)]

    for mode in modes:
        results = mode(run)(*map(graphc.tensor, arrays))
        for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            found, wanted = result.numpy(), wanted.detach().numpy()
            found = found.reshape(wanted.shape) if index >= len(outputs) + len(leaves) else found
            assert_allclose(found, wanted, rtol=1e-4, atol=2e-5, strict=True, err_msg=f"result {index}")
