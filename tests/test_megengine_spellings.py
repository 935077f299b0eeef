"""MegEngine's names and keywords: each does what it says, or is refused."""

import contextvars

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from tracing_checks import normal, trace_count

import graphc
import graphc.functional as F
import graphc.module as M
from graphc import amp, ops
from graphc.autodiff import GradManager
from graphc.errors import GraphcError
from graphc.jit import trace


def test_tensor_is_a_class_and_copies():
    source = np.ones(2)
    x = graphc.tensor(source, device="xpux", no_cache=True)
    source[0] = 5
    assert isinstance(x, graphc.tensor) and x.tolist() == [1, 1]


def test_with_logits():
    scores, targets = normal(5) * 30, np.linspace(0, 1, 5)
    wanted = torch.nn.functional.binary_cross_entropy_with_logits(torch.tensor(scores), torch.tensor(targets))
    assert_allclose(F.loss.binary_cross_entropy(scores, targets, with_logits=True).item(), wanted.item())
    assert_allclose(M.BCELoss(with_logits=True)(scores, targets).item(), wanted.item())


@pytest.mark.parametrize("mode", ["default", "FLOAT32"])
def test_every_compute_mode_sums_in_float32(mode):
    """A float16 total would stop at 2,048."""
    row = np.ones((1, 4096), np.float16)
    image = row.reshape(1, -1, 1, 1)
    results = [
        F.matmul(row, row, transpose_b=True, compute_mode=mode),
        F.linear(row, row, compute_mode=mode),
        F.conv2d(image, image, conv_mode="cross_correlation", compute_mode=mode),
        F.conv_transpose2d(image, image.reshape(-1, 1, 1, 1), compute_mode=mode),
    ]
    assert [(y.item(), y.dtype) for y in results] == [(4096, np.float16)] * 4


def test_sort_along_dim():
    values, indices = F.sort(x := normal(4, 3), dim=0)
    assert_array_equal(values.numpy(), np.sort(x, 0))
    assert_array_equal(indices.numpy(), np.argsort(x, 0))
    assert_array_equal(np.sort(F.topk(x, 2, no_sort=True)[0].numpy()), np.sort(x)[:, 1:])


@pytest.mark.parametrize("wrap", [lambda f: f, trace(backend="interpreter")], ids=["eager", "traced"])
def test_tensors_as_slice_bounds_and_counts(wrap):
    cut = wrap(lambda x, start, stop: F.repeat(x[:, start:stop], stop, axis=0))
    x = normal(2, 5)
    for start, stop in (1, 3), (0, 4):
        found = cut(*map(graphc.tensor, (x, start, stop)))
        assert_array_equal(found.numpy(), np.repeat(x[:, start:stop], stop, axis=0))


def test_a_batch_norm_that_stops_tracking():
    ours, theirs, x = M.BatchNorm1d(3), torch.nn.BatchNorm1d(3), normal(6, 3, dtype=np.float32)
    for tracks, training in (True, True), (False, True), (False, False), (True, True):
        ours.track_running_stats = theirs.track_running_stats = tracks
        wanted = theirs.train(training)(torch.tensor(x)).detach()
        assert_allclose(ours.train(training)(x).numpy(), wanted, atol=1e-6)
        assert_allclose(ours.running_var.numpy().ravel(), theirs.running_var, rtol=1e-6)
    bare = M.BatchNorm1d(3, track_running_stats=False)
    bare.track_running_stats = True
    with pytest.raises(GraphcError, match="made without running statistics"):
        bare(x)


def test_train_need_not_recurse():
    model = M.Sequential(M.Dropout()).train(False, recursive=False)
    assert (model.training, model[0].training) == (False, True)


def test_the_precisions_can_be_assigned():
    def assign():
        x = F.ones((2, 2))
        amp.low_prec_dtype, amp.high_prec_dtype = "bfloat16", "float32"
        assert (amp.enabled, amp.low_prec_dtype, (x @ x).dtype.name) == (False, "bfloat16", "float32")
        amp.enabled = True
        assert (x @ x).dtype.name == "bfloat16"
        amp.low_prec_dtype = "float16"
        assert (x @ x).dtype.name == "float16"
        with amp.autocast(low_prec_dtype="bfloat16", high_prec_dtype="float32"):
            assert (amp.low_prec_dtype, amp.high_prec_dtype) == ("bfloat16", "float32")

    contextvars.copy_context().run(assign)


def test_the_scale_can_be_updated_apart():
    scaler, x = amp.GradScaler(4.0, growth_interval=1), graphc.tensor(1.0)
    with GradManager().attach(x) as manager:
        scaler.backward(manager, x * 3, update_scale=False)
    assert (x.grad.item(), scaler.scale_factor) == (3, 4)
    scaler.update(new_scale=32)
    assert scaler.scale_factor == 32


def test_jit_fusion_compiles_the_subgraph():
    @graphc.subgraph_fn("square", "float32", "cpu0", 1, jit_fusion=True)
    def square(inputs, f, c):
        return [f("*", inputs[0], inputs[0])], [True]

    assert square(x := graphc.tensor([3.0]))[0].item() == 9
    assert [node.attrs.level for node in trace(square).graph(x).nodes if node.op is ops.call] == [2]


def test_the_keywords_of_trace():
    scale = graphc.tensor(2.0)
    scaled = trace(lambda x: x * scale, backend="interpreter", capture_as_const=True, symbolic_shape=False)
    for size in 2, 3, 4:
        scale[...] = size
        assert scaled(F.ones(size)).tolist() == [size] * size
    assert trace_count(scaled) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: M.Conv2d(1, 1, 1, conv_mode="convolution"), "conv_mode must be"),
        (lambda: M.ConvTranspose2d(1, 1, 1, compute_mode="float16"), "compute_mode must be"),
        (lambda: M.Linear(1, 1, compute_mode="fast"), "compute_mode must be"),
        (lambda: amp.autocast(high_prec_dtype="float64"), "must be float32"),
        (lambda: setattr(amp, "low_prec_dtype", "float32"), "float16 or bfloat16"),
        (lambda: trace(without_host=False), "without_host must be True"),
        (lambda: trace(symbolic_shape=False, dynamic=True), "fixes every size"),
        (lambda: graphc.tensor(1, device="gpu0"), "runs on the CPU"),
    ],
)
def test_what_would_change_a_result_is_refused(call, message):
    with pytest.raises(GraphcError, match=message):
        call()
