"""Adagrad, Adadelta and RMSprop, against PyTorch."""

import numpy as np
import pytest
import torch

import graphc
from graphc import checkpoint, optimizer
from graphc.errors import GraphcError

CASES = [
    ("Adagrad", {}),
    ("Adagrad", {"lr": 0.3, "lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 0.5, "eps": 0.01}),
    ("Adadelta", {}),
    ("Adadelta", {"lr": 0.5, "rho": 0.6, "eps": 0.01, "weight_decay": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.8}),
    ("RMSprop", {"lr": 0.1, "alpha": 0.7, "eps": 0.01, "weight_decay": 0.1, "momentum": 0.8, "centered": True}),
]
START, *GRADIENTS = np.random.default_rng(0).normal(size=(6, 2, 5))


def stepper(name, settings, dtype=np.float64):
    weights = [graphc.Parameter(row, dtype) for row in START]
    ours = getattr(optimizer, name)(weights, **settings)

    def step(gradients):
        for weight, gradient in zip(weights, gradients):
            weight.grad = gradient
        ours.step().clear_grad()

    return weights, ours, step


def check(name, settings, dtype, wrap=lambda step: step, change=()):
    weights, ours, step = stepper(name, settings, dtype)
    wanted = [torch.tensor(row.astype(dtype)) for row in START]
    theirs, step = getattr(torch.optim, name)(wanted, **settings), wrap(step)
    for number, gradients in enumerate(GRADIENTS):
        given = gradients.astype(dtype)[: 1 if number == 1 else 2]  # so that the two count their steps apart
        step(given)
        for weight, gradient in zip(wanted, given):
            weight.grad = torch.tensor(gradient)
        theirs.step()
        theirs.zero_grad()
        for each in ours, theirs:
            each.param_groups[0].update(change)
    for weight, expected in zip(weights, wanted):
        np.testing.assert_allclose(weight.numpy(), expected.numpy(), rtol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_steps_are_pytorchs(name, settings):
    check(name, settings, np.float64)


@pytest.mark.parametrize(("name", "settings"), dict(CASES).items())
def test_compiled_steps_are_pytorchs(name, settings):
    check(name, settings, np.float32, graphc.trace)


@pytest.mark.parametrize("change", [{"centered": False}, {"momentum": 0}])
def test_state_that_is_no_longer_needed_is_passed_over(change):
    check(*CASES[-1], np.float64, change=change)


@pytest.mark.parametrize(("name", "settings"), dict(CASES).items())
def test_a_resumed_run_continues_exactly(name, settings, tmp_path):
    (weights, first, step), (others, second, resumed) = stepper(name, settings), stepper(name, settings)
    step(GRADIENTS[0])
    checkpoint.save(tmp_path / "run.safetensors", optimizer=first, w=weights[0])
    checkpoint.load(tmp_path / "run.safetensors", optimizer=second, w=others[0])
    step(GRADIENTS[1])
    resumed(GRADIENTS[1])
    assert others[0].tolist() == weights[0].tolist()


@pytest.mark.parametrize(("name", "setting"), [("Adagrad", "lr_decay"), ("Adadelta", "rho"), ("RMSprop", "alpha")])
def test_a_bad_setting_is_named(name, setting):
    with pytest.raises(GraphcError, match=f"{setting} must be a number"):
        stepper(name, {setting: -1})
