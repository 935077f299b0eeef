import contextlib
import io

import numpy as np
import pytest

import graphc
import graphc.functional as F
import graphc.module as M
from graphc import GraphcError, Parameter, amp, checkpoint, tensor
from graphc.autodiff import GradManager
from graphc.optimizer import SGD, Adam


def test_scenario_8_five_training_steps(mode):
    rng = np.random.default_rng(0)
    x, labels = tensor(rng.standard_normal((1, 3, 224, 224), np.float32)), tensor(rng.integers(0, 5, (1, 224, 224)))
    model = amp.convert_module_format(M.Sequential(M.Conv2d(3, 5, 3, padding=1), M.BatchNorm2d(5), M.ReLU()))
    manager, optimizer = GradManager().attach(model.parameters()), SGD(model.parameters(), lr=0.1, momentum=0.9)
    scaler = amp.GradScaler()

    @mode
    @amp.autocast()
    def step(x, labels):
        with manager:
            logits = model(x)
            loss = F.nn.cross_entropy(logits, labels)
            scaler.backward(manager, loss)
        optimizer.step().clear_grad()
        return logits, loss

    losses = []
    for _ in range(5):
        logits, loss = step(amp.convert_tensor_format(x), labels)
        assert (logits.format, logits.dtype) == ("nhwc", np.float16)
        losses.append(loss.item())
    assert (np.diff(losses) < 0).all()
    assert {(t.format, t.dtype.name) for t in model.tensors()} == {("nhwc", "float32")}


def test_an_overflow_skips_the_step_and_backs_off(mode):
    weight = Parameter(np.ones((2, 2), np.float32))
    manager, optimizer, scaler = GradManager().attach(weight), Adam([weight], 0.1), amp.GradScaler(growth_interval=2)

    @mode
    def step(x):
        with manager, amp.autocast():
            scaler.backward(manager, (x @ weight).sum())
        optimizer.step().clear_grad()

    for value, overflows, scale in [
        (1, 0, 16),
        (1, 0, 32),
        (1, 0, 32),
        (9e3, 1, 16),
        (np.nan, 1, 8),
        (1, 0, 8),
        (1, 0, 16),
    ]:
        before = [weight.numpy(), *optimizer.state_dict().values()]
        step(tensor(np.full((1, 2), value, np.float32)))
        after = [weight.numpy(), *optimizer.state_dict().values()]
        assert (all(map(np.array_equal, before, after)), scaler.scale_factor) == (overflows, scale)
    np.testing.assert_allclose(weight.numpy(), 0.5, 1e-5)


def test_the_skip_needs_no_second_trace_and_survives_level_3(backend):
    weight = Parameter(np.ones((2, 2), np.float32))
    manager, optimizer, scaler = GradManager().attach(weight), SGD([weight], 0.25), amp.GradScaler()

    @graphc.trace(backend=backend, opt_level=3)
    def step(x):
        print("tracing")
        with manager, amp.autocast():
            scaler.backward(manager, (x @ weight).sum())
        optimizer.step().clear_grad()

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for value in (1, np.inf, 1):
            step(tensor(np.full((1, 2), value, np.float32)))
    assert (weight.numpy() == 0.5).all() and scaler.scale_factor == 8
    assert printed.getvalue() == "tracing\n"


def test_scaling_rescues_a_small_gradient(mode):
    def gradient(scale):
        weight = Parameter(np.ones((1, 1), np.float32))
        manager, scaler = GradManager().attach(weight), amp.GradScaler(scale)

        @mode
        def backward(x):
            with manager, amp.autocast():
                scaler.backward(manager, (x @ weight).sum(), dy=2.0**-30)

        backward(F.ones((1, 1)))
        return weight.grad.item()

    assert (gradient(1), gradient(2**16)) == (0, 2.0**-30)


@pytest.mark.parametrize("unscales", [(True, True, True), (False, False, True), (True, False, False)])
def test_gradients_accumulate_at_any_scale(mode, unscales):
    weight = Parameter([1.0, 2.0])
    manager, scaler = GradManager().attach(weight), amp.GradScaler(growth_interval=1)

    @mode
    def backward(x, unscale):
        with manager:
            scaler.backward(manager, [weight * x, weight.sum()], [x, None], unscale_grad=unscale)

    for unscale in unscales:
        backward(tensor([2.0, 3.0]), unscale)
    if not unscales[-1]:
        assert weight.grad.tolist() == [15 * 32, 30 * 32]
        scaler.unscale([weight]).update()
    assert weight.grad.tolist() == [15, 30]


def test_a_failed_backward_leaves_gradients_as_they_were():
    weight = Parameter([1.0])
    weight.grad = tensor([3.0])
    with pytest.raises(GraphcError, match="needs a recording"):
        amp.GradScaler().backward(GradManager().attach(weight), weight)
    assert weight.grad.item() == 3


@pytest.mark.parametrize(("interval", "expected"), [(0, 16), (2000, 2.0**-14)])
def test_the_scale_never_reaches_zero(interval, expected):
    weight, scaler = Parameter([1.0]), amp.GradScaler(growth_interval=interval)
    for _ in range(25):
        weight.grad = tensor([np.nan])
        scaler.unscale([weight]).update()
    assert scaler.scale_factor == expected


def test_a_checkpoint_keeps_the_scale_and_the_count(tmp_path):
    saved, loaded, model = amp.GradScaler(64, growth_interval=2), amp.GradScaler(growth_interval=2), M.Linear(1, 1)
    saved.update()
    checkpoint.save(tmp_path / "c.safetensors", model, scaler=saved)
    checkpoint.load(tmp_path / "c.safetensors", model, scaler=loaded)
    loaded.update()
    assert loaded.scale_factor == 128
