"""Models from both of PyTorch's exporters: run at several batch sizes, and written back by `graphc opt`."""

import warnings

import onnx
import pytest
import torch
from onnx_checks import assert_results, normal, run_onnxruntime
from torch import nn
from torch.nn import functional

import graphc
from graphc.cli import main
from graphc.ir import TensorType


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(8), nn.ReLU6()),
        *(nn.MaxPool2d(3, 2, ceil_mode=True), nn.Conv2d(8, 8, 3, groups=8), nn.Hardswish(), nn.AvgPool2d(2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5), nn.Softmax(1)),
    )


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 8, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(16, 3)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


class Transformer(nn.Module):
    """PyTorch's own layer, and then a causal one with separate projections."""

    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)
        self.projections = nn.ModuleList(nn.Linear(16, 16) for _ in range(3))

    def forward(self, x):
        x = self.layer(x)
        heads = (project(x).view(x.shape[0], -1, 2, 8).transpose(1, 2) for project in self.projections)
        return functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.InstanceNorm2d(4, affine=True), nn.LeakyReLU())
        self.middle = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.SiLU())
        self.up = nn.Sequential(nn.ConvTranspose2d(8, 4, 2, 2), nn.BatchNorm2d(4), nn.Upsample(scale_factor=1.5))
        self.out = nn.Conv2d(8, 2, 1)

    def forward(self, x):
        skip = self.down(x)
        deep = functional.interpolate(self.up(self.middle(skip)), skip.shape[2:], mode="bilinear")
        return self.out(torch.cat([skip, deep], 1)).sigmoid()


MODELS = {
    "cnn": (convolutional, (3, 16, 16)),
    "lstm": (Recurrent, (5, 6)),
    "transformer": (Transformer, (7, 16)),
    "unet": (UNet, (3, 12, 16)),
}


@pytest.fixture(
    scope="module", params=[(name, exporter) for name in MODELS for exporter in ("dynamo", "script")], ids="-".join
)
def exported(request, tmp_path_factory):
    """The path of a model with an open batch size, and the shape of one sample."""
    (make, shape), path = MODELS[request.param[0]], tmp_path_factory.mktemp("export") / "model.onnx"
    torch.manual_seed(0)
    if request.param[1] == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": [{0: "batch"}], "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": {"x": {0: "batch"}}, "opset_version": 14}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(make().eval(), (torch.zeros(2, *shape),), path, input_names=["x"], **options)
    return path, shape


def test_it_matches_onnxruntime(exported, backend):
    path, shape = exported
    run = graphc.compile(path, backend=backend)
    for x in (normal(3, *shape), normal(1, *shape)):
        assert_results(run(x), run_onnxruntime(path, x))


def test_opt_writes_back_no_more_nodes(exported):
    path, shape = exported
    smaller, x = path.with_name("smaller.onnx"), normal(3, *shape)
    with pytest.raises(SystemExit) as exit:
        main(["opt", str(path), "-i", str(TensorType.of(x)), "-o", str(smaller)])
    assert exit.value.code == 0
    before, after = onnx.load(path), onnx.load(smaller)
    onnx.checker.check_model(after, full_check=True)
    assert len(after.graph.node) <= len(before.graph.node)
    assert [value.name for value in after.graph.output] == [value.name for value in before.graph.output]
    assert_results(run_onnxruntime(smaller, x), run_onnxruntime(path, x))
