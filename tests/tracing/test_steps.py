"""Whole training steps: against PyTorch, when they fail, when they are skipped, and over a long run."""

import gc
import importlib
import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal

import graphc
import graphc.functional as F
import graphc.module as M
from graphc import optimizer as optim
from graphc.autodiff import GradManager


def cnn(nn):
    return nn.Sequential(
        *(nn.Conv2d(2, 6, 3, padding=1, bias=False), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 8, 3, groups=2, bias=False), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32, 5)),
    )


def batch(seed):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((8, 2, 8, 8), np.float32), rng.integers(5, size=8)


def training_step(model, optimizer):
    manager = GradManager().attach(model.parameters())

    def step(x, y):
        with manager:
            loss = F.cross_entropy(model(x), y)
            manager.backward(loss)
        optimizer.step().clear_grad()
        return loss

    return step


@pytest.fixture
def traces(monkeypatch):
    """One entry for each trace that is made."""
    trace = importlib.import_module("graphc.tracing.trace").Trace
    made, run = [], trace.run
    monkeypatch.setattr(trace, "run", lambda *a: (made.append(1), run(*a))[1])
    return made


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"lr": 0.02, "momentum": 0.9}),
        ("SGD", {"lr": 0.02, "momentum": 0.8, "nesterov": True, "weight_decay": 0.05}),
        ("Adam", {"lr": 0.003}),
        ("Adam", {"lr": 0.003, "betas": (0.8, 0.9), "eps": 1e-4, "weight_decay": 0.1}),
        ("AdamW", {"lr": 0.003}),
    ],
)
def test_twenty_steps_follow_pytorch(mode, name, options):
    torch.manual_seed(0)
    twin, model = cnn(torch.nn), cnn(M)
    model.load_state_dict(twin.state_dict())
    twin_optimizer = getattr(torch.optim, name)(twin.parameters(), **options)
    step = mode(training_step(model, getattr(optim, name)(model.parameters(), **options)))
    for seed in range(20):
        x, y = batch(seed)
        loss = torch.nn.functional.cross_entropy(twin(torch.tensor(x)), torch.tensor(y))
        twin_optimizer.zero_grad()
        loss.backward()
        twin_optimizer.step()
        assert step(x, y).item() == pytest.approx(loss.item(), rel=1e-4)
    for key, value in model.state_dict().items():
        assert_allclose(value.ravel(), twin.state_dict()[key].numpy().ravel(), rtol=1e-4, atol=1e-5, err_msg=key)
    x, _ = batch(20)
    assert_allclose(mode(model.eval())(x).numpy(), twin.eval()(torch.tensor(x)).detach().numpy(), rtol=1e-4, atol=1e-4)


def test_adam_counts_steps_for_each_parameter_and_group(mode):
    ours = [graphc.Parameter([1.0, 2.0]) for _ in range(3)]
    theirs = [torch.tensor([1.0, 2.0], requires_grad=True) for _ in range(3)]
    optimizer, twin = (
        adam([{"params": params[:2]}, {"params": params[2:], "lr": 0.5}], lr=0.1)
        for adam, params in ((optim.Adam, ours), (torch.optim.Adam, theirs))
    )
    step = mode(optimizer.step)
    for turn in range(6):
        for index, (param, other) in enumerate(zip(ours, theirs)):
            gradient = [turn + 1.0, -1.0] if index != 1 or turn % 2 else None
            param.grad, other.grad = gradient, gradient and torch.tensor(gradient)
        assert step() is optimizer
        twin.step()
    assert_allclose([p.numpy() for p in ours], [p.detach().numpy() for p in theirs], rtol=1e-5)


@pytest.mark.parametrize("bad_label", [5, -1])
def test_a_failing_step_changes_no_state(backend, bad_label):
    model = M.Sequential(M.Dropout(0.1), cnn(M))
    optimizer = optim.Adam(model.parameters(), 0.01)
    with_loss = training_step(model, optimizer)

    @graphc.trace(backend=backend)
    def step(x, y):
        with_loss(x, y)

    def state():
        return [part.state_dict() for part in (model, optimizer, graphc.random.default_rng)]

    x, y = batch(0)
    for _ in range(3):  # the first call traces, and later ones take the compiled path
        before = state()
        with pytest.raises(IndexError, match=f"index {bad_label} "):
            step(x, np.where(np.arange(8) == 6, bad_label, y))
        assert_equal(state(), before)
        step(x, y)
        assert not np.array_equal(model.state_dict()["1.8.bias"], before[0]["1.8.bias"])


def test_a_changed_learning_rate_is_not_retraced(backend, traces):
    weight = graphc.Parameter([0.0])
    manager, optimizer = GradManager().attach(weight), optim.SGD([weight], lr=1)

    @graphc.trace(backend=backend)
    def step():
        with manager:
            manager.backward(weight * 1)
        optimizer.step().clear_grad()

    for lr in 1, 0.5, 0, np.float64(0.25), np.float32(2):
        optimizer.param_groups[0]["lr"] = lr
        step()
    assert (weight.item(), len(traces)) == (-3.75, 1)


def test_modes_and_hooks_retrace_once_each(backend, traces):
    model = M.Sequential(M.BatchNorm1d(2))
    run, x = graphc.trace(model, backend=backend), np.array([[0, 0], [2, 4]], np.float32)
    for _ in range(2):
        assert_allclose(run(x).numpy(), [[-1, -1], [1, 1]], atol=1e-4)
        handle = model[0].register_forward_hook(lambda module, inputs, y: y * 0)
        assert not run(x).numpy().any()
        handle.remove()
        assert_allclose(run.__wrapped__.eval()(x).numpy(), run(x).numpy(), rtol=1e-6)
        model.train()
    assert len(traces) == 4  # training, evaluation, and each of the two hooks


@pytest.mark.parametrize("together", [True, False])
def test_a_vetoed_step_changes_nothing(mode, together):
    weight = graphc.Parameter([1.0, 2.0])
    manager, optimizer = GradManager().attach(weight), optim.AdamW([weight], 0.1)

    def backward(x):
        with manager:
            manager.backward(weight * x)
        optim.skip_step_if(~F.all(F.isfinite(weight.grad)), [weight])

    def update():
        optim.clip_grad_value([weight], -1, 1)
        optimizer.step().clear_grad()

    first, second = mode(backward), mode(update)
    step = mode(lambda x: (backward(x), update())) if together else lambda x: (first(x), second())
    for value in 1, np.inf, 1, np.nan, 1:
        before = weight.numpy(), optimizer.state_dict()
        step(np.array([value, 1], np.float32))
        if np.isfinite(value):
            assert (weight.numpy() < before[0]).all()
        else:
            assert_equal((weight.numpy(), optimizer.state_dict()), before)
    assert optimizer.state_dict()["0.steps"] == 3


def test_clip_grad_norm(mode):
    a, b, unused = (graphc.Parameter([0.0]) for _ in range(3))
    a.grad, b.grad = [3.0], [4.0]
    assert mode(optim.clip_grad_norm)([a, b, unused], 1.0).item() == 5
    assert_allclose([a.grad.item(), b.grad.item()], [0.6, 0.8], rtol=1e-6)
    assert unused.grad is None


def memory_growth(step, count):
    x, y = batch(0)
    for _ in range(20):
        step(x, y)
    gc.collect()
    tracemalloc.start()
    try:
        for _ in range(count):
            step(x, y)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_memory_is_flat_over_ten_thousand_llvm_steps():
    model = cnn(M)
    step = graphc.trace(training_step(model, optim.Adam(model.parameters(), 1e-3)))
    assert memory_growth(step, 10_000) < 50_000  # one small object a step would be ten times this


def test_eager_steps_keep_nothing():
    model = M.Sequential(M.Flatten(), M.BatchNorm1d(128), M.Linear(128, 5))
    assert memory_growth(training_step(model, optim.SGD(model.parameters(), 1e-3)), 50) < 100_000


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: optim.SGD([], 0.1), "no parameters"),
        (lambda p: optim.SGD([p, p], 0.1), "twice"),
        (lambda p: optim.SGD([p.numpy()], 0.1), "graphc.Parameter"),
        (lambda p: optim.SGD([p], -1), "lr must be"),
        (lambda p: optim.SGD([p], 0.1, nesterov=True), "needs a momentum"),
        (lambda p: optim.Adam([p], 0.1, betas=(0.9, 1)), "betas"),
        (lambda p: optim.Adam([{"lr": 0.1}], 0.1), '"params"'),
    ],
)
def test_bad_optimizers_are_refused(make, message):
    with pytest.raises(graphc.GraphcError, match=message):
        make(graphc.Parameter([1.0]))
