import copy
import inspect

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from graphc.torch.registry import _WITHOUT_EFFECT, CONVERTERS


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def losses_and_gradients(net, model, batches):
    torch.manual_seed(1)
    found = []
    for x, labels in batches:
        net.zero_grad()
        (loss := F.cross_entropy(model(x), labels)).backward()
        found.append([loss, *(p.grad.clone() for p in net.parameters())])
    return found, net.state_dict()


def assert_trains_alike(net, batches, **options):
    other = copy.deepcopy(net)
    compiled = torch.compile(other, backend="graphc", **options)
    expected = losses_and_gradients(net, net, batches)
    assert_close(losses_and_gradients(other, compiled, batches), expected, rtol=1e-3, atol=1e-4)


def test_a_cnn_trains_with_pytorchs_gradients():
    block = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(2)
    net = nn.Sequential(*block, nn.Flatten(), nn.Dropout(0.3), nn.Linear(32, 5))
    assert_trains_alike(net, [(torch.randn(4, 3, 10, 10), torch.randint(5, (4,))) for _ in range(2)])


def test_a_transformer_trains_on_sizes_that_vary():
    encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    net = nn.Sequential(nn.Embedding(9, 8), encoder, nn.Flatten(0, 1))
    batches = [(torch.randint(9, (2, n)), torch.randint(8, (2 * n,))) for n in (3, 5)]
    assert_trains_alike(net, batches, dynamic=True, options={"backend": "interpreter"})


def test_bags_distances_and_padding_with_a_float_that_varies():
    def f(table, indices, offsets, scale):
        options = {"mode": "mean", "padding_idx": 3, "include_last_offset": True}
        bags = F.embedding_bag(indices, table, offsets, **options)
        padded = F.pad(F.pad(bags, (1, 2), mode="replicate"), (1, 1), mode="circular")
        return (torch.cdist(padded, padded) * scale).sin().sum()

    compiled = torch.compile(f, backend="graphc", options={"backend": "interpreter"})
    table, bags = torch.randn(4, 3, requires_grad=True), (torch.tensor([0, 1, 3, 1, 2]), torch.tensor([0, 2, 2, 4, 5]))
    for scale in (0.5, 0.7):
        losses = [call(table, *bags, scale) for call in (compiled, f)]
        assert_close(*((loss, torch.autograd.grad(loss, table)) for loss in losses))


def test_an_op_that_graphc_lacks_is_named():
    with pytest.raises(Exception, match=r"graphc cannot compile PyTorch's aten\.special_airy_ai"):
        torch.compile(torch.special.airy_ai, backend="graphc")(torch.ones(2))


def test_each_converter_takes_the_arguments_of_its_schema():
    for op, converter in CONVERTERS.items():
        if hasattr(op, "_schema"):
            formals = [formal for formal in op._schema.arguments if formal.name not in _WITHOUT_EFFECT]
            inspect.signature(converter.function).bind(*formals, **dict.fromkeys(converter.extras))
