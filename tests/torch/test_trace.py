import collections
import dataclasses
import functools
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import graphc
from graphc.errors import BoundsError, TraceError, UnsupportedError


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def interpreted(function, **options):
    return graphc.trace(function, backend="interpreter", **options)


def mlp():
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3))


class NoOps(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        raise AssertionError(f"PyTorch ran {function}")


def test_a_warm_call_runs_neither_python_nor_an_op():
    net, x, frames = mlp(), torch.randn(2, 6), []
    traced = graphc.trace(net)
    traced(x)
    with NoOps():
        sys.setprofile(lambda frame, event, _: frames.append(frame.f_code.co_name) if event == "call" else None)
        y = traced(x)
        sys.setprofile(None)
    assert not frames and not y.requires_grad
    assert_close(y, net(x))
    for other in (torch.randn(6, 2).T, torch.randn(2, 12)[:, ::2], torch._neg_view(x), x.numpy()):
        assert_close(traced(other), net(torch.as_tensor(other)))


def test_every_way_of_changing_the_weights_is_seen():
    net, x = mlp(), torch.randn(2, 6)
    traced = graphc.trace(net)

    def step(**options):
        net(x).sum().backward()
        torch.optim.Adam(net.parameters(), 0.1, **options).step()

    def unseen():
        net[0].weight.data.mul_(2)
        traced.refresh()

    changes = [
        lambda: None,
        lambda: step(fused=True),
        unseen,
        lambda: setattr(net[2].bias, "data", torch.randn(3)),
        lambda: net.load_state_dict(mlp().state_dict()),
        lambda: net.load_state_dict(mlp().state_dict(), assign=True),
        *[step] * 5,
    ]
    for change in changes:
        change()
        for _ in range(2):
            assert_close(traced(x), net(x))
    assert traced._exports == 1


SHIFT = 1.0


class Configurable(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.scale, self.terms, self.table = nn.BatchNorm1d(3), 2.0, [1], torch.ones(3)

    def forward(self, x):
        return self.norm(x) * self.scale + sum(self.terms) * self.table + SHIFT


def test_attributes_hooks_and_globals_are_guarded(monkeypatch):
    net, x = Configurable().eval(), torch.randn(4, 3)
    traced = interpreted(net)
    changes = [
        lambda: None,
        lambda: setattr(net, "scale", 3.0),
        lambda: net.terms.append(4),
        lambda: net.table.add_(1),
        lambda: monkeypatch.setitem(globals(), "SHIFT", 5.0),
        lambda: net.norm.register_forward_hook(lambda module, inputs, y: -y),
    ]
    for change in changes:
        change()
        assert_close(traced(x), net(x))


def test_training_mode_updates_the_statistics_and_draws_pytorchs_numbers():
    nets = [nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(0.4)) for _ in range(2)]
    x, results = torch.randn(8, 3) + 2, []
    for net, call in zip(nets, (nets[0], graphc.trace(nets[1]))):
        torch.manual_seed(1)
        results.append([call(x), call(2 * x), net.eval() and call(x), net.train() and call(x), net.state_dict()])
    assert_close(*results)


@dataclasses.dataclass
class Cache:
    keys: torch.Tensor


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = torch.zeros(2)

    def forward(self, x, cache, *, options):
        cache.keys, self.last = torch.cat([cache.keys, x[None]]), self.last + x
        x.mul_(options["factor"])
        return {"sum": cache.keys.sum(0) + self.last, "cache": cache, "new": Cache(x + 1), "rows": len(cache.keys)}


def test_what_a_call_stores_is_stored_again():
    outcomes = []
    for call in (Stateful(), interpreted(Stateful())):
        cache, x = Cache(torch.zeros(2, 2)), torch.ones(2)
        results = [call(x, cache, options={"factor": 2}) for _ in range(3)]
        assert all(result["cache"] is cache for result in results)
        outcomes.append([[(each["sum"], each["new"].keys, each["rows"]) for each in results], x, cache.keys])
    assert_close(*outcomes)


@dataclasses.dataclass(slots=True)
class Settings:
    scale: float


def test_slots_deques_and_pytorchs_own_settings_are_guarded(request):
    settings, frames, net, x = Settings(2), collections.deque(maxlen=1), nn.Tanh(), torch.randn(3)

    def f(x):
        return net(x.data) * settings.scale + sum(frames) + torch.ones(1)

    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    traced = graphc.trace(f)
    changes = [
        lambda: frames.append(x + 1),
        lambda: frames.append(x + 2),
        lambda: setattr(settings, "scale", 3),
        lambda: request.addfinalizer(nn.modules.module.register_module_forward_hook(lambda *call: -call[2]).remove),
        lambda: torch.set_default_dtype(torch.float64),
    ]
    for change in changes:
        change()
        assert_close(traced(x), f(x))


def test_a_write_reaches_an_argument_just_when_pytorchs_would():
    def f(x):
        return x.contiguous().add_(1) * x[0].mul_(2)

    traced = graphc.trace(f)
    for view in (lambda x: x, torch.t, lambda x: x, lambda x: x[:, :2]):
        ours, theirs = torch.arange(9.0).view(3, 3), torch.arange(9.0).view(3, 3)
        assert_close([traced(view(ours)), ours], [f(view(theirs)), theirs])


def test_no_stand_in_outlives_the_export():
    table, seen, x = functools.cache(torch.arange), collections.deque(), torch.randn(3)

    def policy(x):
        seen.append(x + table(3))
        return torch.distributions.Normal(seen[-1], x.exp())

    assert_close(interpreted(policy)(x).entropy(), torch.distributions.Normal(x, x.exp()).entropy())
    assert_close([table(3), *seen], [torch.arange(3), x + torch.arange(3)])
    with pytest.raises(TraceError, match="cannot make a function"):
        interpreted(lambda x: lambda: torch.exp(x))(x)


def test_a_call_waits_for_another_threads_export():
    net, x, results = mlp(), torch.randn(2, 6), []
    traced, expected = interpreted(net), net(x)
    other = threading.Thread(target=lambda: results.append(traced(x)))

    def meanwhile(x):
        other.start()
        other.join(0.1)
        return net(x)

    interpreted(meanwhile)(x)
    other.join()
    assert_close(results, [expected])


def test_sizes_open_under_pytorchs_guards():
    def f(x):
        return x.sum(0) / x.shape[0] if x.shape[0] < 10 else x.amax(0)

    traced = interpreted(f)
    for rows in (3, 4, 7, 12, 30, 1, 9):
        assert_close(traced(x := torch.randn(rows, 2)), f(x))
    assert traced._on_pytorch_tensors._exports == 4


def test_a_function_sees_the_modules_and_tensors_that_it_closes_over():
    net, offset, x = mlp(), torch.zeros(3), torch.randn(2, 6)
    traced = interpreted(lambda x: torch.softmax(net(x) + offset, -1))
    traced(x)
    with torch.no_grad():
        offset[0], net[0].bias[:] = 3, 1
    assert_close(traced(x), torch.softmax(net(x) + offset, -1))


def test_numpy_code_still_takes_a_tensor_as_an_object():
    traced = interpreted(lambda x: np.asarray(x) * 2)
    assert traced(torch.ones(2)).tolist() == [2, 2]


def layers():
    encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, activation="gelu")
    convolutions = nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.Hardswish(), nn.MaxPool2d(3, 2, 1, ceil_mode=True)
    upwards = nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), nn.GroupNorm(2, 6), nn.Upsample(None, 1.5, "bilinear")
    pools = nn.ReflectionPad2d(1), nn.AvgPool2d(2, padding=1), nn.AdaptiveAvgPool2d((2, 3))
    return {
        "convolutions": (nn.Sequential(*convolutions, *upwards, *pools), (2, 3, 13, 11)),
        "encoder": (encoder, (2, 5, 8)),
        "gru": (nn.GRU(3, 4, 2, bidirectional=True, batch_first=True), (2, 5, 3)),
        "lstm": (nn.LSTM(3, 4, proj_size=2), (5, 3)),
    }


@pytest.mark.parametrize("name", layers())
def test_layers(name):
    net, shape = layers()[name]
    x = torch.randn(shape)
    assert_close(interpreted(net.eval())(x), net(x), rtol=1e-4, atol=1e-5)


def test_convolutions_norms_and_attention_stay_whole():
    net = nn.Sequential(nn.Conv1d(2, 4, 1), nn.BatchNorm1d(4), nn.TransformerEncoderLayer(6, 2, 8)).eval()
    graph = interpreted(net).graph(x := torch.randn(1, 2, 6))
    assert {"conv", "batch_norm", "layer_norm", "attention"} <= {node.op.name for node in graph.nodes}
    assert_close(torch.from_numpy(graphc.compile(graph, backend="interpreter")(x)), net(x), rtol=1e-4, atol=1e-5)


def test_many_ops():
    def f(x, i):
        y, mask = x.clone(), torch.tensor([[True, False, True], [False] * 3, [True] * 3])
        y[1:, ::2], y[i[0]] = 7, x[:, 0, None]
        return [
            *(y, x.t() * 2, x[x > 0], x.topk(2).indices, x.cumsum(1), x.var(0), x.half() * 0.1, x.bfloat16().sum()),
            *(i // -2, i % -2, i.div(-2, rounding_mode="trunc"), i**2, i / 2, i > 0.5, (x > 0).any(1), x.max(1)),
            *(x.gather(1, i), torch.zeros(3, 4).scatter_add(1, i, x), x.unfold(1, 2, 2), F.pad(x, (-1, 2), value=3)),
            F.scaled_dot_product_attention(x[None], x[None], x[None], mask),
            F.adaptive_max_pool2d(x[None], (2, 3), return_indices=True),
            torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
            x[: i.max().item()] * x.min().item(),
        ]

    x, i = torch.randn(3, 4), torch.tensor([[0, 2, 1], [1, 1, 0], [2, 0, 2]])
    results, expected = interpreted(f)(x, i), f(x, i)
    assert_close(results, expected)
    assert results[1].stride() == expected[1].stride()


def test_refusals_name_their_cause():
    x = torch.randn(3)
    with pytest.raises(TraceError, match=r"input requires a gradient.*torch\.compile"):
        interpreted(nn.ReLU())(x.clone().requires_grad_())
    with pytest.raises(UnsupportedError, match="special_airy_ai"):
        interpreted(lambda x: torch.special.airy_ai(x))(x)
    with pytest.raises(TraceError, match=r"(?s)depends on the values.*test_trace\.py"):
        interpreted(lambda x: x if x.sum() > 0 else -x)(x)
    with pytest.raises(UnsupportedError, match="device meta"):
        interpreted(nn.ReLU())(x.to("meta"))
    with pytest.raises(BoundsError):
        interpreted(nn.Embedding(3, 2))(torch.tensor([-1]))
    with pytest.raises(TraceError, match="share no memory"):
        interpreted(lambda a, b: a.add_(1) + b)(x[:2], x[1:])


def test_a_traced_module_pickles():
    net, x = mlp(), torch.randn(2, 6)
    assert_close(pickle.loads(pickle.dumps(interpreted(net)))(x), net(x))


def test_importing_graphc_does_not_import_pytorch():
    code = "import graphc, sys; graphc.trace(lambda x: x, backend='interpreter')(1.0); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_commands_take_a_module(tmp_path):
    (tmp_path / "policy_net.py").write_text("from torch import nn\nnet = nn.Sequential(nn.Linear(6, 2), nn.ReLU())\n")
    source = graphc.lab.open_source(f"{tmp_path}/policy_net.py:net", ["float32[batch,6]"])
    assert "float32[batch,6]" in str(source.graph())
    assert source.run(backend="interpreter")["output0"].shape == (64, 2)


def test_projections_are_merged_once_and_not_in_each_call():
    class Projections(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Linear(8, 8), nn.Linear(8, 8)

        def forward(self, x):
            return self.a(x) * self.b(x)

    traced, x = graphc.trace(net := Projections()), torch.randn(3, 8)
    assert_close(traced(x), net(x))
    (variant,) = traced._variants
    assert variant.executable.listing("loops").count("# schedule") == 2
