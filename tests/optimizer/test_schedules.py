import threading

import numpy as np
import pytest
import torch

import graphc
from graphc import checkpoint, optimizer
from graphc.errors import GraphcError

pytestmark = pytest.mark.filterwarnings("ignore:.*lr_scheduler.step", "ignore:The epoch parameter")


def warm_then_cosine(S, o):
    return [S.SequentialLR(o, [S.LinearLR(o, 0.1, total_iters=3), S.CosineAnnealingLR(o, 6, 0.01)], [3])]


def three_parts(S, o):
    parts = [S.ExponentialLR(o, 0.5), S.LinearLR(o, 0.25, total_iters=2), S.StepLR(o, 2)]
    return [S.SequentialLR(o, parts, [2, 7])]


SCHEDULES = {
    "step": lambda S, o: [S.StepLR(o, 3, 0.5)],
    "multi-step": lambda S, o: [S.MultiStepLR(o, [5, 0, 2, 5])],
    "exponential": lambda S, o: [S.ExponentialLR(o, 0.9)],
    "cosine": lambda S, o: [S.CosineAnnealingLR(o, 4, eta_min=0.01)],
    "warm-up": lambda S, o: [S.LinearLR(o)],
    "decay to 0": lambda S, o: [S.LinearLR(o, 1.0, 0.0, 6)],
    "chained": lambda S, o: [S.LinearLR(o, 0.5, total_iters=4), S.ExponentialLR(o, 0.9)],
    "warm-up, then cosine": warm_then_cosine,
    "three parts": three_parts,
}


class Run:
    """Two weights, each in a group of its own, whose gradients are always 1."""

    def __init__(self, make, inside=False, **options):
        self.weights = [graphc.Parameter(np.zeros(())) for _ in range(2)]
        self.sgd = optimizer.SGD([{"params": self.weights[0]}, {"params": self.weights[1], "lr": 0.5}], lr=0.1)
        self.schedules, self.inside = make(optimizer, self.sgd), inside
        self.traced = graphc.trace(self.train, **options)

    def train(self):
        for weight in self.weights:
            weight.grad = 1.0
        self.sgd.step().clear_grad()
        for schedule in self.schedules * self.inside:
            schedule.step()

    def rates(self, steps):
        found = []
        for _ in range(steps):
            found.append([group["lr"] for group in self.sgd.param_groups])
            self.traced()
            for schedule in self.schedules * (not self.inside):
                schedule.step()
        return found


def pytorchs_rates(make, steps):
    sgd = torch.optim.SGD([{"params": [torch.zeros(())]}, {"params": [torch.zeros(())], "lr": 0.5}], lr=0.1)
    schedules, found = make(torch.optim.lr_scheduler, sgd), []
    for _ in range(steps):
        found.append([group["lr"] for group in sgd.param_groups])
        for schedule in schedules:
            schedule.step()
    return found


@pytest.fixture
def traces(monkeypatch):
    from graphc.tracing.trace import Trace

    made, run = [], Trace.run
    monkeypatch.setattr(Trace, "run", lambda *args: (made.append(1), run(*args))[1])
    return made


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_are_pytorchs_and_one_trace_serves_them(name, inside, traces):
    run = Run(SCHEDULES[name], inside, backend="llvm" if name == "warm-up, then cosine" else "interpreter")
    rates, wanted = run.rates(15), pytorchs_rates(SCHEDULES[name], 15)
    np.testing.assert_allclose(rates, wanted, rtol=1e-12, atol=1e-16)
    np.testing.assert_allclose([-weight.item() for weight in run.weights], np.sum(wanted, axis=0), rtol=1e-12)
    assert {type(rate) for row in rates for rate in row} == {float}
    assert run.schedules[0].last_epoch == 15
    assert len(traces) == 1


def test_a_schedule_made_later_causes_no_trace(traces):
    run = Run(lambda S, o: [], backend="interpreter")
    run.rates(1)
    schedule = optimizer.LinearLR(run.sgd, 0.5)
    run.rates(1)
    schedule.step()
    assert run.rates(1) == [pytest.approx([0.06, 0.3])]
    assert len(traces) == 1


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("name", ["chained", "warm-up, then cosine"])
def test_a_resumed_run_continues_exactly(name, inside, tmp_path, traces):
    def parts(run):
        return {"sgd": run.sgd, "w": run.weights[0], **{f"schedule{i}": s for i, s in enumerate(run.schedules)}}

    whole, resumed = (Run(SCHEDULES[name], inside, backend="interpreter") for _ in range(2))
    whole.rates(2)
    checkpoint.save(tmp_path / "run.safetensors", **parts(whole))
    resumed.rates(5)
    checkpoint.load(tmp_path / "run.safetensors", **parts(resumed))
    assert resumed.rates(12) == whole.rates(12)
    assert resumed.weights[0].item() == whole.weights[0].item()
    assert len(traces) == 2


def test_a_step_that_fails_leaves_the_schedule_alone():
    run = Run(SCHEDULES["exponential"], inside=True)

    @graphc.trace
    def step(table, index):
        run.train()
        return table[index]

    for _ in range(2):
        step(np.ones(3), np.array(1))
    before = run.schedules[0].get_last_lr()
    with pytest.raises(IndexError):
        step(np.ones(3), np.array(7))
    assert (run.schedules[0].last_epoch, run.schedules[0].get_last_lr()) == (2, before)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda S, o: S.StepLR(o, 0), "step_size must be a whole number"),
        (lambda S, o: S.StepLR([o], 1), "takes an optimizer, not list"),
        (lambda S, o: S.MultiStepLR(o, 3), "a list of steps"),
        (lambda S, o: S.MultiStepLR(o, [1.5]), "a milestone must be"),
        (lambda S, o: S.ExponentialLR(o, -1), "gamma must be"),
        (lambda S, o: S.LinearLR(o, 0), "above 0"),
        (lambda S, o: S.SequentialLR(o, [S.StepLR(o, 1)], [2]), "a milestone between each two"),
        (lambda S, o: S.SequentialLR(o, Run(SCHEDULES["step"]).schedules, []), "of the optimizer that it is given"),
        (lambda S, o: (s := S.StepLR(o, 1), o.add_param_group({"params": graphc.tensor(1.0)}), s.step()), "a group"),
        (lambda S, o: S.StepLR(o, 1).load_state_dict({}), "missing 'last_epoch'"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(GraphcError, match=message):
        Run(make)


def test_a_schedule_steps_inside_a_trace_while_another_thread_lives():
    (idle := threading.Thread(target=(done := threading.Event()).wait)).start()
    try:
        rates = Run(SCHEDULES["exponential"], inside=True, backend="interpreter").rates(4)
    finally:
        done.set()
        idle.join()
    np.testing.assert_allclose(rates, pytorchs_rates(SCHEDULES["exponential"], 4), rtol=1e-12)
