"""What each rank of a test job runs: `mpiexec -n N python ranks.py CORES`."""

import itertools
import multiprocessing
import sys

import numpy as np
import pytest

import graphc
import graphc.functional as F
import graphc.module as M
from graphc import distributed as dist
from graphc.autodiff import GradManager
from graphc.backends.cpu.runtime.cores import thread_count
from graphc.optimizer import SGD

RANK, WORLD = dist.rank(), dist.world_size()
MODES = {
    "eager": lambda function: function,
    "interpreter": graphc.trace(backend="interpreter"),
    "O0": graphc.trace(opt_level=0),
    "O2": graphc.trace,
}


def values():
    for wrap, dtype in itertools.product(MODES.values(), ["float32", "float16", "int8", "uint64"]):
        everyone = np.random.default_rng(0).integers(1, 4, (WORLD, 3, 5)).astype(dtype)

        def exchange(x):
            reduced = [dist.all_reduce(x.T, mode) for mode in ("sum", "prod", "max", "min")]
            return [*reduced, dist.broadcast(x, WORLD - 1), dist.all_reduce(x > 2, "max"), dist.all_reduce(x[:0])]

        expected = [f(everyone, axis=0).T.astype(dtype) for f in (np.sum, np.prod, np.max, np.min)]
        expected += [everyone[-1], (everyone > 2).any(axis=0), everyone[0, :0]]
        for found, wanted in zip(wrap(exchange)(everyone[RANK]), expected, strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


def extremes():
    for wrap, dtype in itertools.product(MODES.values(), ["float32", "float64", "uint8", "uint64", "int16"]):
        everyone = np.random.default_rng(0).choice(graphc.testing.edge_values(np.dtype(dtype)), (WORLD, 200))
        found = wrap(lambda x: [dist.all_reduce(x, mode) for mode in ("max", "min")])(everyone[RANK])
        np.testing.assert_array_equal(found, np.stack([everyone.max(axis=0), everyone.min(axis=0)]), strict=True)


def gradients_on_some_ranks():
    def step():
        with GradManager().attach(heads, dist.average_gradient) as manager:
            manager.backward(heads[RANK > 0] * (RANK + 1))

    heads = [graphc.Parameter([1.0]) for _ in range(3)]
    for traced in ("interpreter", "O2"):
        with pytest.raises(graphc.GraphcError, match="a gradient on some ranks only"):
            MODES[traced](step)()
    step()
    np.testing.assert_allclose([head.grad.item() for head in heads[:2]], [1 / WORLD, sum(range(2, WORLD + 1)) / WORLD])
    assert heads[2].grad is None


def branch_on_a_collective():
    signed = graphc.trace(lambda x: x if dist.all_reduce(np.array(len(x))) > 1 else -x)
    assert signed(np.ones(RANK + 1)).tolist() == [1] * (RANK + 1)
    with pytest.raises(graphc.GraphcError, match="cannot be merged"):
        graphc.trace(lambda x: x if dist.all_reduce(np.array(len(x))) > 1 else None)(np.ones(RANK + 1))


def children():
    with multiprocessing.get_context("spawn").Pool(1) as workers:
        assert workers.apply(dist.rank) == RANK
        with pytest.raises(graphc.GraphcError, match="only a rank itself"):
            workers.apply(dist.all_reduce, [np.ones(1)])


def order():
    """Each rank uses other results, so one collective dropped, merged, folded or moved would pair the wrong ones."""

    def exchange(x):
        results = [dist.all_reduce(x * (i // 2 if RANK else i)) for i in range(6)]
        results += [dist.all_reduce(x if RANK else x * 0 + 5), dist.all_reduce(x if RANK else F.ones(4))]
        return [results[i] + 1 for i in (7, 6, 5, 1)] if RANK else [results[2] * 2]

    others = WORLD - 1
    expected = [2 + others, 6 + others, 6 + 2 * others, 2] if RANK else [2 * (2 + others)]
    for wrap in MODES.values():
        function = wrap(exchange)
        for _ in range(2):
            assert [float(result[0]) for result in function(F.ones(4))] == expected
    graph = graphc.parse(str(graphc.trace(exchange).graph(F.ones(4))))
    assert sum(node.op.effect for node in graphc.optimize(graph).walk()) == 8
    with pytest.raises(graphc.GraphcError, match="all_reduce cannot be used in the body"):
        graphc.trace(lambda x: graphc.scan(lambda c, _: (dist.all_reduce(c), c), x, x))(np.ones(3))
    with pytest.raises(graphc.GraphcError, match="cannot hold all_reduce"):
        graphc.build(graph, "net")
    with pytest.raises(graphc.GraphcError, match="all_reduce"):
        graphc.save(graph, "net.onnx")


def gradients():
    def loss(x):
        return ((dist.all_reduce(x * x) + dist.broadcast(x, 1)) * (RANK + 1)).sum()

    for wrap in MODES.values():
        found = wrap(graphc.grad(loss))(graphc.tensor([RANK + 2.0]))
        assert found.item() == (2 * (RANK + 2) + (RANK == 1)) * WORLD * (WORLD + 1) / 2


def _trained(norm, wrap, x, target, callbacks, scale):
    rng = np.random.default_rng(1)
    model = M.Sequential(M.Conv2d(3, 4, 3), norm(4), M.ReLU(), M.Conv2d(4, 2, 1), norm(2))
    for parameter in model.parameters():
        parameter[...] = rng.standard_normal(parameter.shape).astype("float32")
    manager, optimizer = GradManager().attach(model.parameters(), callbacks), SGD(model.parameters(), 0.1, 0.9)

    def step(x, target):
        optimizer.clear_grad()
        with manager:
            y = model(x)
            manager.backward(((y - target) ** 2).sum() * scale)
        optimizer.step()
        return y

    step = wrap(step)
    outputs = [step(graphc.tensor(x), graphc.tensor(target)).numpy() for _ in range(3)]
    return outputs, [*(p.grad.numpy() for p in model.parameters()), *(t.numpy() for t in model.tensors())]


def training():
    rng = np.random.default_rng(0)
    x, target = (rng.standard_normal(shape).astype("float32") for shape in [(7, 3, 6, 6), (7, 2, 4, 4)])
    outputs, state = _trained(M.BatchNorm2d, MODES["eager"], x, target, None, 1 / target.size)
    for mode in ("eager", "interpreter", "O2"):
        own = slice(*{2: [0, 2, 7], 3: [0, 6, 6, 7]}[WORLD][RANK : RANK + 2])
        found = _trained(M.SyncBatchNorm, MODES[mode], x[own], target[own], dist.average_gradient, WORLD / target.size)
        for ours, theirs in zip([*found[0], *found[1]], [*(y[own] for y in outputs), *state], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5, err_msg=mode)


def far_from_zero():
    x = (np.random.default_rng(0).standard_normal((9, 3, 5)) + 30_000).astype("float32")
    for wrap in MODES.values():
        norm = M.SyncBatchNorm(3, momentum=0)
        wrap(norm)(graphc.tensor(np.split(x, [1, 4][: WORLD - 1])[RANK]))
        expected = x.astype("float64").var(axis=(0, 2), ddof=1)
        np.testing.assert_allclose(norm.running_var.numpy().ravel(), expected, rtol=1e-6)


def under_autocast():
    x = np.random.default_rng(0).standard_normal((6, 3)).astype("float32")
    own = slice(RANK, None, WORLD)
    with graphc.amp.autocast():
        expected = M.BatchNorm1d(3)(graphc.tensor(x)).numpy()[own]
        for mode in ("eager", "O2"):
            found = MODES[mode](M.SyncBatchNorm(3))(graphc.tensor(x[own]))
            np.testing.assert_allclose(found.numpy(), expected, atol=2e-3, strict=True)


def cores():
    assert thread_count() == max(int(sys.argv[1]) // WORLD, 1)


def everything():
    of_values = values, extremes, order, branch_on_a_collective
    of_training = gradients, gradients_on_some_ranks, training, far_from_zero, under_autocast
    for scenario in (cores, *of_values, *of_training, *[children] * (WORLD == 2)):
        scenario()
    print(f"rank {RANK} of {WORLD} passed\n", end="")


if __name__ == "__main__":
    everything()
