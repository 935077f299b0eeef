"""Channels-last storage: converting Tensors and modules, and the layout pass."""

import tracemalloc

import numpy as np
import pytest

import graphc
import graphc.functional as F
import graphc.module as M
from graphc import Parameter, amp, ops, tensor
from graphc.autodiff import GradManager
from graphc.optimizer import SGD
from graphc.testing import assert_equivalent, random_inputs


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def nhwc(array):
    return amp.convert_tensor_format(tensor(array))


def reformats(graph):
    """Those that move elements. A (1, C, 1, 1) vector lies alike in both formats."""
    graph = graphc.optimize(graph, passes="O2,-fuse")
    return [node for node in graph.nodes if node.op is ops.reformat and node.size != node.shape[1]]


class Branches(M.Module):
    def __init__(self):
        self.stem, self.norm = M.Conv2d(3, 8, 3, padding=1), M.BatchNorm2d(8)
        self.residual, self.grouped = M.Conv2d(8, 8, 3, padding=1), M.Conv2d(16, 8, 3, groups=2)
        self.head = M.Conv2d(8, 5, 1)

    def forward(self, x):
        x = F.relu(self.norm(self.stem(x)))
        x = F.concat([x, F.relu(self.residual(x) + x)], 1)
        x = self.grouped(F.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_value=1))
        x = x * F.sigmoid(x.mean((2, 3), keepdims=True))
        return self.head(F.avg_pool2d(F.max_pool2d(F.max_pool2d(x, 2), 2, 1, 1), 2))


def training_step(model):
    manager, optimizer = GradManager().attach(model.parameters()), SGD(model.parameters(), 0.1, momentum=0.9)

    def step(x, labels):
        with manager:
            loss = F.cross_entropy(model(x), labels)
            manager.backward(loss)
        optimizer.step().clear_grad()
        return loss

    return step


IMAGES, LABELS = normal(2, 3, 12, 12), np.arange(18).reshape(2, 3, 3) % 5


@pytest.mark.parametrize(("shape", "order"), [((2, 3, 4, 5), (0, 2, 3, 1)), ((2, 3, 4, 5, 6), (0, 1, 3, 4, 2))])
@pytest.mark.parametrize("inplace", [False, True])
def test_a_converted_tensor_keeps_its_values(mode, shape, order, inplace):
    x = Parameter(normal(*shape))
    y = mode(lambda x: amp.convert_tensor_format(x, inplace))(x)
    assert (y.format, y is x, x.format) == ("nhwc", inplace, "nhwc" if inplace else "default")
    assert np.asarray(y).transpose(order).flags.c_contiguous
    np.testing.assert_array_equal(y.numpy(), normal(*shape), strict=True)


def test_other_ranks_stay_and_gradients_follow():
    x = tensor(normal(2, 3, 4, 5))
    x.grad = x * 2
    assert amp.convert_tensor_format(x).grad.format == "nhwc"
    assert nhwc(normal(2, 3)).format == "default"


@pytest.mark.parametrize("inplace", [False, True])
def test_scenario_7_module_conversion(mode, inplace):
    model = Branches().eval()
    state, expected = model.state_dict(), model(tensor(IMAGES)).numpy()
    converted = amp.convert_module_format(model, inplace)
    assert (converted is model) == inplace and converted.grouped.weight.ndim == 5
    assert {t.format for t in model.tensors()} == {"nhwc" if inplace else "default"}
    assert len(list(converted.parameters())) == len(list(model.parameters()))
    for name, value in converted.named_tensors():
        assert value.format == "nhwc"
        np.testing.assert_array_equal(value.numpy(), state[name], strict=True)
    np.testing.assert_allclose(mode(converted)(nhwc(IMAGES)).numpy(), expected, 1e-4, 1e-5)


@pytest.mark.parametrize("converted", [False, True])
def test_a_training_step_is_the_same_in_either_format(backend, converted):
    reference, model = Branches(), Branches()
    model.load_state_dict(reference.state_dict())
    if converted:
        amp.convert_module_format(model)
    training_step(reference)(tensor(IMAGES), LABELS)
    graphc.trace(training_step(model), backend=backend)(nhwc(IMAGES) if converted else tensor(IMAGES), LABELS)
    for ours, theirs in zip(model.tensors(), reference.tensors()):
        assert ours.format == ("nhwc" if converted else "default")
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), 1e-4, 1e-5)


def test_a_training_step_reformats_only_what_comes_from_outside():
    step = graphc.trace(training_step(Branches()))
    images, labels = ("float32", IMAGES.shape), ("bool", (2, 5, 3, 3))
    assert [(n.dtype.name, n.shape) for n in reformats(step.graph(tensor(IMAGES), LABELS))] == [images, labels]
    assert [(n.dtype.name, n.shape) for n in reformats(step.graph(nhwc(IMAGES), LABELS))] == [labels]


def test_inference_reformats_at_its_ends_or_not_at_all():
    model = Branches().eval()
    assert [n.shape for n in reformats(graphc.trace(model).graph(tensor(IMAGES)))] == [IMAGES.shape, (2, 5, 3, 3)]
    assert reformats(graphc.trace(amp.convert_module_format(model)).graph(nhwc(IMAGES))) == []


def test_a_residual_branch_and_a_constant_are_read_with_channels_last():
    weight, addend = tensor(normal(3, 3, 1, 1)), tensor(IMAGES)
    graph = graphc.trace(lambda x: F.conv2d(x, weight) + x + addend).graph(tensor(IMAGES))
    laid_out = graphc.optimize(graph, passes="layout")
    assert {x.format for node in laid_out.nodes if node.op is ops.add for x in node.operands} == {"nhwc"}
    assert sum(node.op is ops.reformat for node in laid_out.nodes) == 3
    assert_equivalent(graph, laid_out, random_inputs(graph))
    assert not any(node.op is ops.reformat for node in graphc.optimize(laid_out, passes="layout{format=nchw}").nodes)


def test_weights_in_nhwc_are_folded_like_any_other():
    graph = graphc.trace(amp.convert_module_format(Branches().eval())).graph(nhwc(IMAGES))
    convolutions = [node for node in graphc.optimize(graph, passes="O3,-fuse").nodes if node.op is ops.conv]
    assert [(node.operands[1].op, node.dtype) for node in convolutions] == [(ops.constant, np.float16)] * 4


def test_nhwc_tensors_enter_and_leave_without_a_copy():
    layer, x = M.Conv2d(16, 16, 1), nhwc(normal(1, 16, 128, 128))
    forward = graphc.trace(layer)
    forward(x), forward(x)
    tracemalloc.start()
    y = forward(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert y.format == "nhwc" and np.asarray(y).transpose(0, 2, 3, 1).flags.c_contiguous
    assert np.asarray(y).nbytes <= peak < 1.1 * np.asarray(y).nbytes
    assert graphc.compile(forward.graph(x)).executable.arena_bytes < np.asarray(x).nbytes / 4


def test_axes_are_logical_after_a_convolution(mode):
    weight = normal(7, 3, 1, 1)
    found = mode(lambda x: F.conv2d(x, weight).argmin(1))(tensor(IMAGES))
    np.testing.assert_array_equal(found.numpy(), np.einsum("nchw,oc->nohw", IMAGES, weight[..., 0, 0]).argmin(1))


def test_batch_norm_gradient_with_mixed_formats(mode):
    def gradient(x, dy):
        with GradManager().attach(x) as manager:
            manager.backward(F.batch_norm(x, training=True), dy)
        return x.grad

    dy = IMAGES[::-1] ** 2
    found = mode(gradient)(tensor(IMAGES), nhwc(dy))
    assert found.format == "default"
    np.testing.assert_allclose(found.numpy(), gradient(tensor(IMAGES), tensor(dy)).numpy(), 1e-5, 1e-5)
