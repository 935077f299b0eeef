"""graphc.functional against PyTorch: values and gradients."""

import numpy as np
import pytest
import torch
import torch.nn.functional as T
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.functional as F
from graphc import ops
from graphc.autodiff import GradManager
from graphc.ir import Format
from graphc.tracing.tensor import on_tensors

IMAGE, MATRIX = (2, 4, 7, 6), (5, 6)
LABELS = np.array([0, 5, 2, 2, 1])
PIXELS = np.random.default_rng(0).integers(4, size=(2, 7, 6))
INDEX = np.array([[0, 5], [3, 1], [2, 4]])
t = torch.as_tensor


def same(name, *shapes, **options):
    theirs = getattr(T, name, None) if name not in ("tanh", "sigmoid") else None
    theirs = theirs or getattr(torch, name)
    return lambda *xs: getattr(F, name)(*xs, **options), lambda *xs: theirs(*xs, **options), shapes or [MATRIX]


CASES = {
    **{
        name: same(name)
        for name in [
            "relu",
            "sigmoid",
            "tanh",
            "softplus",
            "logsigmoid",
            "silu",
            "elu",
            "gelu",
            "leaky_relu",
            "exp",
            "square",
        ]
    },
    "gelu_tanh": same("gelu", approximate="tanh"),
    "relu6": (lambda x: F.relu6(x * 5), lambda x: T.relu6(x * 5), [MATRIX]),
    "hswish": (lambda x: F.hswish(x * 3) + F.hsigmoid(x), lambda x: T.hardswish(x * 3) + T.hardsigmoid(x), [MATRIX]),
    "prelu": same("prelu", IMAGE, (4,)),
    "softmax": (F.softmax, lambda x: T.softmax(x, 1), [IMAGE]),
    "log_softmax": (lambda x: F.log_softmax(x, -1), lambda x: T.log_softmax(x, -1), [IMAGE]),
    "logsumexp": (lambda x: F.logsumexp(x, (0, 2)), lambda x: x.logsumexp((0, 2)), [IMAGE]),
    "clip": (lambda x: F.clip(x, -0.5, 0.7), lambda x: x.clip(-0.5, 0.7), [MATRIX]),
    "where": (lambda x, y: F.where(x > 0, y, 2), lambda x, y: torch.where(x > 0, y, 2) + 0 * x, [MATRIX, (6,)]),
    "norm": (lambda x: F.norm(x, 3, 0) + F.norm(x), lambda x: x.norm(3, 0) + x.norm(), [MATRIX]),
    "normalize": (lambda x: F.normalize(x, axis=1), T.normalize, [MATRIX]),
    "std": (lambda x: F.std(x, 1, True), lambda x: x.std(1, keepdim=True, correction=0), [MATRIX]),
    "cumsum": (lambda x: F.cumsum(x, 1), lambda x: x.cumsum(1), [MATRIX]),
    "topk": (lambda x: F.topk(x, 2)[0], lambda x: x.topk(2)[0], [MATRIX]),
    "split": (
        lambda x: F.concat(F.split(x, 4, 1)[::-1], 1),
        lambda x: torch.cat(x.tensor_split(4, 1)[::-1], 1),
        [MATRIX],
    ),
    "stack": (lambda x: F.stack(F.split(x, [3], 1), -1), lambda x: torch.stack(x.split(3, 1), -1), [MATRIX]),
    "tile": (
        lambda x: F.tile(F.repeat(x, 2, 1), (2, 1, 3)),
        lambda x: x.repeat_interleave(2, 1).tile(2, 1, 3),
        [MATRIX],
    ),
    "flip": (lambda x: F.swapaxes(F.flip(x, (1, 3)), 0, -1), lambda x: x.flip(1, 3).swapaxes(0, -1), [IMAGE]),
    **{
        f"pad_{kind}": (
            lambda x, kind=kind: F.pad(x, ((0, 0), (0, 0), (1, 2), (3, 0)), kind),
            lambda x, kind=kind: T.pad(x, (3, 0, 1, 2), kind),
            [IMAGE],
        )
        for kind in ("constant", "reflect", "replicate", "circular")
    },
    "gather": (lambda x: F.gather(x, 1, INDEX), lambda x: x.gather(1, t(INDEX)), [MATRIX]),
    "scatter": (lambda x, s: F.scatter(x, 1, INDEX, s), lambda x, s: x.scatter(1, t(INDEX), s), [MATRIX, (3, 2)]),
    "embedding": (lambda w: F.embedding(LABELS, w, 1), lambda w: T.embedding(t(LABELS), w, 1), [(6, 3)]),
    "matmul": (lambda a, b: F.matmul(a, b, transpose_b=True), lambda a, b: a @ b.T, [IMAGE, MATRIX]),
    "linear": same("linear", IMAGE, MATRIX, (5,)),
    "linear_vector": same("linear", (6,), MATRIX, (5,)),
    "conv1d": same("conv1d", (2, 4, 9), (6, 2, 3), (6,), stride=2, padding=1, groups=2),
    "conv2d": same("conv2d", IMAGE, (3, 4, 3, 2), (3,), stride=(2, 1), padding=(1, 2), dilation=(1, 2)),
    "conv2d_same": same("conv2d", IMAGE, (4, 1, 3, 3), padding="same", dilation=2, groups=4),
    "conv2d_grouped": (
        lambda x, w: F.conv2d(x, w, groups=2),
        lambda x, w: T.conv2d(x, w.flatten(0, 1), groups=2),
        [IMAGE, (2, 3, 2, 3, 3)],
    ),
    "conv_transpose2d": same(
        "conv_transpose2d", IMAGE, (4, 3, 3, 2), (6,), stride=2, padding=1, output_padding=1, groups=2
    ),
    "max_pool1d": same("max_pool1d", (2, 3, 8), kernel_size=2),
    "max_pool2d": same("max_pool2d", IMAGE, kernel_size=3, stride=2, padding=1),
    "max_pool2d_ceil": same("max_pool2d", IMAGE, kernel_size=2, padding=1, ceil_mode=True),
    "avg_pool2d": (lambda x: F.avg_pool2d(x, 3, 2, 1), lambda x: T.avg_pool2d(x, 3, 2, 1, False, False), [IMAGE]),
    "avg_pool2d_ceil": (
        lambda x: F.avg_pool2d(x, 3, 2, 1, "average", True),
        lambda x: T.avg_pool2d(x, 3, 2, 1, True, True),
        [IMAGE],
    ),
    **{
        f"{name}_{size}": (
            lambda x, n=name, s=size: getattr(F, n)(x, s),
            lambda x, n=name, s=size: getattr(T, n)(x, s),
            [IMAGE],
        )
        for name in ("adaptive_avg_pool2d", "adaptive_max_pool2d")
        for size in (1, (7, 2), (3, 4))
    },
    "layer_norm": (
        lambda x, w, b: F.layer_norm(x, (7, 6), True, w, b),
        lambda x, w, b: T.layer_norm(x, (7, 6), w, b),
        [IMAGE, (7, 6), (7, 6)],
    ),
    "group_norm": (
        lambda x, w, b: F.group_norm(x, 2, True, w, b),
        lambda x, w, b: T.group_norm(x, 2, w, b),
        [IMAGE, (4,), (4,)],
    ),
    "batch_norm_global": (
        lambda x, w, b: F.batch_norm(x, F.ones(4), F.full(4, 2.0), w, b, training=True, use_global_stats=True),
        lambda x, w, b: T.batch_norm(x, torch.ones(4), torch.full([4], 2.0), w, b),
        [IMAGE, (4,), (4,)],
    ),
    "cross_entropy": (
        lambda x: F.nn.cross_entropy(x * 50, LABELS),
        lambda x: T.cross_entropy(x * 50, t(LABELS)),
        [MATRIX],
    ),
    "cross_entropy_pixels": (
        lambda x: F.cross_entropy(x, PIXELS, label_smooth=0.1, reduction="none"),
        lambda x: T.cross_entropy(x, t(PIXELS), label_smoothing=0.1, reduction="none"),
        [IMAGE],
    ),
    "cross_entropy_probabilities": (
        lambda x: F.cross_entropy(F.softmax(x).T, LABELS, 0, False, 0.2, "sum"),
        lambda x: T.cross_entropy(x, t(LABELS), label_smoothing=0.2, reduction="sum"),
        [MATRIX],
    ),
    "nll_loss": (lambda x: F.nll_loss(x, LABELS), lambda x: T.nll_loss(x, t(LABELS)), [MATRIX]),
    **{name: same(name, MATRIX, MATRIX) for name in ("mse_loss", "l1_loss", "smooth_l1_loss")},
    "bce_with_logits": same("binary_cross_entropy_with_logits", MATRIX, MATRIX),
    "bce": (
        lambda x, y: F.binary_cross_entropy(F.sigmoid(x), F.sigmoid(y)),
        lambda x, y: T.binary_cross_entropy(x.sigmoid(), y.sigmoid()),
        [MATRIX, MATRIX],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_match_pytorch(mode, name):
    ours, theirs, shapes = CASES[name]
    rng = np.random.default_rng(1)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = theirs(*leaves)
    dy = rng.standard_normal(expected.shape, np.float32)
    expected.backward(t(dy))

    @mode
    def run(*inputs):
        with GradManager().attach(inputs) as manager:
            y = ours(*inputs)
            manager.backward(y, dy)
        return [y, *(F.zeros_like(x) if x.grad is None else x.grad for x in inputs)]

    for result, wanted in zip(run(*map(graphc.tensor, arrays)), [expected.detach(), *(x.grad for x in leaves)]):
        assert_allclose(result.numpy(), wanted.numpy(), rtol=1e-4, atol=2e-5, strict=True)


def test_creation_and_dtypes():
    assert F.zeros(3).dtype == F.ones((2, 3)).dtype == F.arange(3).dtype == F.exp([1, 2]).dtype == np.float32
    assert F.add(np.ones(2, np.float16), 1.5).dtype == np.float16
    assert F.linear(np.ones((1, 2), np.float16), F.ones((3, 2))).dtype == np.float32
    assert F.mse_loss(F.ones(2), np.array([1, 3])).dtype == np.float32
    assert_array_equal(F.one_hot(np.array([2, 0]), 3).numpy(), np.array([[0, 0, 1], [1, 0, 0]], np.int32), strict=True)
    assert_array_equal(F.eye(2, 3).numpy(), np.eye(2, 3, dtype=np.float32), strict=True)
    assert F.argsort([1, 3, 3, 2], descending=True).tolist() == [1, 2, 3, 0]


def test_losses_and_norms_stay_finite_at_the_edges(mode):
    masked = graphc.tensor([[0.0, -np.inf, 0.0]])
    loss, gradient = mode(graphc.value_and_grad(lambda x: F.cross_entropy(x, np.array([0]))))(masked)
    assert loss.item() == pytest.approx(np.log(2))
    assert gradient.tolist() == [[-0.5, 0, 0.5]]
    assert mode(F.binary_cross_entropy)(graphc.tensor([0.0, 1.0]), graphc.tensor([1.0, 1.0])).item() == 50
    assert mode(graphc.grad(F.norm))(F.zeros(2)).tolist() == [0, 0]
    assert mode(F.norm)(np.full(4, 800, np.float16)).item() == 1600


def test_batch_norm_out_of_place_returns_statistics_in_their_shape(mode):
    x = np.random.default_rng(0).random((5, 3, 2, 2), np.float32)
    mean, var = F.zeros((1, 3, 1, 1)), F.ones((1, 3, 1, 1))
    options = {"training": True, "inplace": False, "output_mean_var": True, "unbiased_running_var": False}
    run = mode(lambda x, momentum: F.batch_norm(x, mean, var, momentum=momentum, **options))
    y, new_mean, new_var, batch_mean, invstd = run(x, 0.75)
    assert y.shape == x.shape and batch_mean.shape == invstd.shape == (3,)
    assert_allclose(new_mean.numpy(), 0.25 * x.mean((0, 2, 3), keepdims=True), rtol=1e-5, strict=True)
    assert_allclose(new_var.numpy(), 0.75 + 0.25 * x.var((0, 2, 3), keepdims=True), rtol=1e-5, strict=True)
    assert not mean.numpy().any()


def test_batch_norm_updates_arrays_and_keeps_half_precision(mode):
    mean, var = np.zeros(2, np.float32), np.ones(2, np.float32)
    y = mode(lambda x: F.batch_norm(x, mean, var, training=True))(np.array([[1000, 2], [3000, 2]], np.float16))
    assert_array_equal(y.numpy(), np.array([[-1, 0], [1, 0]], np.float16), strict=True)
    assert_allclose([mean, var], [[200, 0.2], [200000.9, 0.9]], rtol=1e-6)


def test_nhwc_survives_layers_gradients_and_updates(mode):
    nhwc = on_tensors(lambda x: ops.in_format(x, Format.NHWC))
    rng = np.random.default_rng(0)
    x, w = graphc.tensor(rng.random(IMAGE, np.float32)), graphc.tensor(rng.random((2, 2, 2, 3, 3), np.float32))

    def train(x, weight):
        manager, optimizer = GradManager().attach(weight), graphc.optimizer.SGD([weight], 0.1, momentum=0.9)

        @mode
        def step():
            with manager:
                y = F.relu(F.batch_norm(F.conv2d(x, weight, F.ones(4), padding=1, groups=2), training=True))
                y = F.concat([F.max_pool2d(y, 2), F.avg_pool2d(F.group_norm(y, 2), 2)], 1).astype("float64")
                manager.backward(y * y)
            optimizer.step()
            return y

        return step(), weight.grad, weight

    for converted, plain in zip(train(nhwc(x), nhwc(w)), train(x, w)):
        assert (converted.format, plain.format) == ("nhwc", "default")
        assert_allclose(converted.numpy(), plain.numpy(), rtol=1e-3, atol=1e-3)


X = np.ones(IMAGE, np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.linear(X, np.ones((3, 5))), r"\(out, in\)"),
        (lambda: F.conv2d(X[0], X), r"\(N, C, H, W\)"),
        (lambda: F.conv2d(X, X, np.ones(3)), "2 output channels"),
        (lambda: F.conv2d(X, X, stride=1.5), "stride must be an integer"),
        (lambda: F.max_pool2d(X, 2, padding=2), "padding=2"),
        (lambda: F.batch_norm(X), "running_mean"),
        (lambda: F.batch_norm(X, weight=np.ones(3), training=True), "each of 4 channels"),
        (lambda: F.layer_norm(X, 6, np.ones(6)), "affine"),
        (lambda: F.cross_entropy(np.ones(MATRIX), LABELS[:, None]), r"labels \[5\]"),
        (lambda: F.cross_entropy(np.ones(MATRIX), LABELS - 1), "index -1"),
        (lambda: F.cross_entropy(np.ones(MATRIX), LABELS * 1.0), "must be integers"),
        (lambda: F.mse_loss(np.ones((5, 1)), np.ones(5)), "does not fit"),
        (lambda: F.mse_loss(X, X, "average"), "'mean', 'sum', 'none'"),
        (lambda: F.embedding(LABELS, np.ones((5, 2))), "index 5"),
        (lambda: F.dropout(X, 1.5), "between 0 and 1"),
        (lambda: F.zeros(2, device="gpu"), "CPU"),
        (lambda: F.relu(None), "expected a Tensor"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(graphc.GraphcError, match=message):
        call()
