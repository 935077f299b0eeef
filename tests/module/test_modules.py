"""Modules, initializers and checkpoints."""

import copy
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose, assert_equal

import graphc
import graphc.functional as F
import graphc.module as M
from graphc import GraphcError, checkpoint, ops
from graphc.autodiff import GradManager
from graphc.optimizer import SGD, Adam

IMAGE = (2, 4, 6, 6)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda nn: nn.Conv1d(4, 6, 3, 2, groups=2), (2, 4, 9)),
        (lambda nn: nn.Conv2d(4, 6, (3, 2), padding=(1, 0), groups=2), IMAGE),
        (lambda nn: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), IMAGE),
        (lambda nn: nn.BatchNorm1d(4), (5, 4)),
        (lambda nn: nn.BatchNorm2d(4, affine=False, track_running_stats=False).eval(), IMAGE),
        (lambda nn: nn.BatchNorm3d(4).eval(), (*IMAGE, 2)),
        (lambda nn: nn.Sequential(nn.LayerNorm(6), nn.GELU(), nn.GroupNorm(2, 4), nn.PReLU(4)), IMAGE),
        (lambda nn: nn.Sequential(nn.AvgPool2d(2), nn.AdaptiveMaxPool2d(2), nn.LeakyReLU(0.2), nn.Softmax(1)), IMAGE),
    ],
)
def test_modules_load_and_match_their_pytorch_twins(mode, make, shape, tmp_path):
    torch.manual_seed(0)
    ours, theirs = make(M), make(torch.nn)
    for value in theirs.state_dict().values():
        value.copy_(torch.rand(value.shape) + 0.5)
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "twin.safetensors")
    checkpoint.load(tmp_path / "twin.safetensors", ours)
    x = torch.randn(shape)
    assert_allclose(mode(ours)(x.numpy()).numpy(), theirs(x).detach().numpy(), rtol=1e-4, atol=1e-5)


class Tree(M.Module):
    def __init__(self):
        self.scale, self.count = graphc.Parameter(1.0), graphc.tensor(0)
        self.layers = [M.Linear(2, 2), {"norm": M.BatchNorm1d(2, affine=False)}]
        self.tied = self.layers[0]
        self.tied.parent = self

    def forward(self, x):
        return self.layers[1]["norm"](self.tied(x))


def test_members_are_found_once_through_containers_and_cycles():
    tree = Tree()
    assert list(dict(tree.named_parameters())) == ["scale", "layers.0.weight", "layers.0.bias"]
    assert list(dict(tree.named_buffers())) == ["count", "layers.1.norm.running_mean", "layers.1.norm.running_var"]
    assert list(dict(tree.named_modules())) == ["", "layers.0", "layers.1.norm"]
    assert list(tree.children()) == [tree.tied, tree.layers[1]["norm"]]
    assert len(list(tree.tensors(recursive=False))) == 2
    assert "tied.weight" in tree.state_dict()
    assert not any(module.training for module in tree.eval().modules())
    assert "(layers.1.norm): BatchNorm1d(eps=1e-05" in repr(tree)


def test_shapes_of_parameters():
    shapes = {name: value.shape for name, value in M.Conv2d(4, 6, 3, groups=2).state_dict().items()}
    assert shapes == {"weight": (2, 3, 2, 3, 3), "bias": (1, 6, 1, 1)}
    shapes = {name: value.shape for name, value in M.BatchNorm2d(3).state_dict().items()}
    assert shapes == dict.fromkeys(["weight", "bias", "running_mean", "running_var"], (1, 3, 1, 1))
    layer = M.ConvTranspose2d(4, 6, 3, groups=2)
    assert (layer.in_channels, layer.out_channels, layer.kernel_size) == (4, 6, (3, 3))


def test_nodes_know_their_module():
    graph = graphc.trace(M.Sequential(Tree()), backend="interpreter").graph(F.ones((3, 2)))
    names = {node.op: node.origin.name for node in graph.nodes if node.origin}
    assert (names[ops.matmul], names[ops.batch_norm_training]) == ("0.layers.0", "0.layers.1.norm")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_is_independent(duplicate):
    tree = Tree().eval()
    other = duplicate(tree)
    assert_equal(other.state_dict(), tree.state_dict())
    other.scale += 1
    assert (tree.scale.item(), type(other.scale), other.training) == (1, graphc.Parameter, False)


def test_a_frozen_batch_norm_learns_nothing(mode):
    norm, x = M.BatchNorm2d(4, freeze=True), F.ones(IMAGE)
    manager, before = GradManager().attach([x, *norm.parameters()]), norm.state_dict()

    @mode
    def step():
        with manager:
            manager.backward(norm(x))

    step()
    assert_equal(norm.state_dict(), before)
    assert norm.weight.grad is None and norm.bias.grad is None
    assert_allclose(x.grad.numpy(), (1 + 1e-5) ** -0.5, rtol=1e-6)


def test_only_batch_norm_with_running_statistics_folds():
    def remaining(norm):
        graph = graphc.trace(M.Sequential(M.Conv2d(4, 4, 3), norm).eval(), backend="interpreter").graph(F.ones(IMAGE))
        return {node.op for node in graphc.optimize(graph, passes="fold,fold_batch_norm").nodes}

    assert ops.batch_norm not in remaining(M.BatchNorm2d(4))
    assert ops.batch_norm_training in remaining(M.BatchNorm2d(4, track_running_stats=False))


@pytest.mark.parametrize(
    ("initialize", "std"),
    [
        (M.init.xavier_uniform_, (2 / (180 + 360)) ** 0.5),
        (M.init.xavier_normal_, (2 / (180 + 360)) ** 0.5),
        (M.init.msra_uniform_, (2 / 180) ** 0.5),
        (lambda weight: M.init.msra_normal_(weight, mode="fan_out", nonlinearity="relu"), (2 / 360) ** 0.5),
        (lambda weight: None, (1 / 180) ** 0.5),
    ],
)
def test_initializers_have_their_variance(initialize, std):
    weight = M.Conv2d(40, 80, 3, groups=2).weight
    initialize(weight)
    assert weight.std().item() == pytest.approx(std, rel=0.03)
    assert abs(weight.mean().item()) < 0.03 * std


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state.pop("1.bias"), "missing '1.bias'"),
        (lambda state: state.update(extra=np.ones(1)), "unexpected 'extra'"),
        (lambda state: state.update({"1.weight": np.ones((3, 4))}), r"'1.weight' must have the shape \[4, 3\]"),
        (lambda state: state.update({"1.bias": np.array(list("abcd"))}), "'1.bias' must be float32"),
    ],
)
def test_a_state_that_does_not_fit_is_named_and_changes_nothing(damage, message):
    model = M.Sequential(M.Linear(2, 3), M.Linear(3, 4))
    before = model.state_dict()
    damage(state := {name: value + 1 for name, value in before.items()})
    with pytest.raises(GraphcError, match=message):
        model.load_state_dict(state)
    assert_equal(model.state_dict(), before)


def test_loading_is_seen_by_a_traced_module(backend):
    layer = M.Linear(1, 1)
    run = graphc.trace(layer, backend=backend)
    for value in 1.0, 2.0, 3.0:
        layer.load_state_dict({"weight": [[value]], "other": 0}, strict=False)
        assert run(F.ones((1, 1))).item() == value


def test_a_checkpoint_restores_every_part_or_none(tmp_path):
    def parts(make):
        model = M.Linear(2, 3)
        model.extras = {"a/b": graphc.Parameter(graphc.random.normal(size=2, dtype="bfloat16"))}
        return model, {"optimizer": make(model.parameters()), "epoch": graphc.tensor(0), "rng": graphc.random.RNG()}

    path = tmp_path / "run.safetensors"
    model, rest = parts(lambda params: Adam(params, 0.125, betas=(0.5, 0.75)))
    model.weight.grad, rest["epoch"][...] = np.ones((3, 2)), 7
    rest["optimizer"].step()
    checkpoint.save(path, model, **rest)

    other, other_rest = parts(lambda params: Adam(params, 1))
    checkpoint.load(path, other, **other_rest)
    assert_equal(other.state_dict(), model.state_dict())
    assert_equal(other_rest["optimizer"].state_dict(), rest["optimizer"].state_dict())
    assert other_rest["optimizer"].param_groups[0]["betas"] == (0.5, 0.75)
    assert other_rest["epoch"].item() == 7
    assert other_rest["rng"].uniform().item() == rest["rng"].uniform().item()

    other, other_rest = parts(lambda params: SGD(params, 1))
    before = other.state_dict()
    with pytest.raises(GraphcError, match=r"missing '0\.momentum'"):
        checkpoint.load(path, other, **other_rest)
    assert_equal(other.state_dict(), before)
    with pytest.raises(GraphcError, match="no part 'scaler'"):
        checkpoint.load(path, scaler=graphc.tensor(0))


def test_bad_files_are_named_and_a_failed_save_keeps_the_old_one(tmp_path, monkeypatch):
    model, path = M.Linear(2, 3), tmp_path / "model.safetensors"
    with pytest.raises(GraphcError, match="cannot read"):
        checkpoint.load(path, model)
    checkpoint.save(path, model)
    whole = path.read_bytes()

    def disk_full(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(GraphcError, match="no space left"):
        checkpoint.save(path, M.Linear(5, 5))
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (whole, [path])
    for contents in b"", whole[:-3], pickle.dumps(model.state_dict()):
        path.write_bytes(contents)
        with pytest.raises(GraphcError, match="not a safetensors file"):
            checkpoint.load(path, model)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: M.Conv2d(3, 4, 3, groups=2), "2 groups"),
        (lambda: M.Linear(0, 4), "positive"),
        (lambda: M.MaxPool2d(), "kernel_size"),
        (lambda: M.Sequential([M.ReLU()]), "separate arguments"),
        (lambda: M.BatchNorm2d(4)(F.ones((2, 4))), "rank 4"),
        (lambda: M.Module()(1), "no forward"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(GraphcError, match=message):
        call()
