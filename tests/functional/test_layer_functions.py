"""Attention, resampling, weighted losses and masks against PyTorch: values and gradients."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as T
from numpy.testing import assert_allclose, assert_array_equal
from pytorch_checks import assert_matches, eager, interpreted, load_twin, normal
from tracing_checks import trace_count

import graphc
import graphc.functional as F
import graphc.module as M

pytestmark = pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")

IMAGE, MATRIX, HEADS = (2, 4, 7, 6), (5, 6), [(2, 4, 3, 5), (2, 4, 6, 5), (2, 4, 6, 2)]
LABELS, CLASS_WEIGHTS = np.array([0, 5, 2, 2, 1]), np.linspace(0.5, 2, 6, dtype=np.float32)
PIXELS = np.random.default_rng(0).integers(-1, 4, size=(2, 7, 6))
BLIND_FIRST_ROW = np.tri(3, 6, -1, dtype=bool)
TARGETS, STEPS, LENGTHS = np.array([[1, 1, 2], [3, 2, 0], [0, 0, 0]]), np.array([6, 4, 2]), np.array([3, 2, 0])


def for_torch(value):
    return torch.as_tensor(value) if isinstance(value, np.ndarray) else value


def same(name, shapes, *args, **options):
    theirs = getattr(T, name, None) or getattr(torch, name)
    return (
        lambda *xs: getattr(F, name)(*xs, *args, **options),
        lambda *xs: theirs(*xs, *map(for_torch, args), **{key: for_torch(v) for key, v in options.items()}),
        shapes,
    )


def after_log_softmax(ours, theirs, shapes):
    return (
        lambda *xs: ours(*(F.log_softmax(x, -1) for x in xs)),
        lambda *xs: theirs(*(x.log_softmax(-1) for x in xs)),
        shapes,
    )


def attention(shapes=HEADS, **options):
    return same("scaled_dot_product_attention", shapes, **options)


def ctc(*args, shape=(6, 3, 4), **options):
    return after_log_softmax(*same("ctc_loss", [shape], *args, **options))


CASES = {
    "attention_causal": attention(is_causal=True, scale=0.3),
    "attention_bias": attention([*HEADS, (4, 1, 6)]),
    "attention_blind": attention(attn_mask=BLIND_FIRST_ROW),
    "attention_blind_floats": attention(attn_mask=np.where(BLIND_FIRST_ROW, 1, -np.inf).astype("f4")),
    "attention_grouped": attention([(2, 4, 3, 5), (2, 2, 6, 5), (2, 2, 6, 2)], enable_gqa=True, is_causal=True),
    "rms_norm": (
        lambda x, w: F.rms_norm(x * 1e-3, (7, 6), w),
        lambda x, w: T.rms_norm(x * 1e-3, (7, 6), w),
        [IMAGE, (7, 6)],
    ),
    "conv3d": same("conv3d", [(2, 4, 3, 5, 4), (6, 2, 2, 3, 2), (6,)], (1, 2, 1), 1, 1, 2),
    "einsum": (
        lambda *xs: F.einsum("b...ij,kj->bk...", *xs),
        lambda *xs: torch.einsum("b...ij,kj->bk...", *xs),
        [IMAGE, MATRIX],
    ),
    "tril": same("tril", [IMAGE], -1),
    "triu": same("triu", [MATRIX], 2),
    "masked_fill": same("masked_fill", [(2, 3, 6)], BLIND_FIRST_ROW, 2.5),
    "pixel_shuffle": same("pixel_shuffle", [(2, 8, 3, 2)], 2),
    "pixel_unshuffle": same("pixel_unshuffle", [(2, 6, 3)], 3),
    "nearest": same("interpolate", [IMAGE], (14, 4)),
    "nearest_exact": same("interpolate", [(2, 3, 7)], scale_factor=1.7, mode="nearest-exact"),
    "linear": same("interpolate", [(2, 3, 7)], scale_factor=1.7, mode="linear", recompute_scale_factor=True),
    "bilinear": same("interpolate", [IMAGE], scale_factor=(1.7, 0.6), mode="bilinear"),
    "trilinear": same("interpolate", [(1, 2, 3, 4, 5)], (5, 1, 3), mode="trilinear", align_corners=True),
    "bicubic": same("interpolate", [IMAGE], (9, 4), mode="bicubic"),
    "antialiased": same("interpolate", [IMAGE], (3, 8), mode="bicubic", antialias=True),
    "area": same("interpolate", [IMAGE], (3, 8), mode="area"),
    **{
        f"grid_{mode}_{padding}": same("grid_sample", [IMAGE, (2, 3, 5, 2)], mode, padding, bool(index % 2))
        for index, (mode, padding) in enumerate(
            itertools.product(["bilinear", "nearest", "bicubic"], ["zeros", "border", "reflection"])
        )
    },
    "grid_volume": same("grid_sample", [(*IMAGE, 3), (2, 3, 2, 2, 3)], align_corners=False),
    "ignored": same("cross_entropy", [IMAGE], PIXELS, ignore_index=-1),
    "all_ignored": same("cross_entropy", [MATRIX], np.full(5, -100), ignore_index=-100),
    "weighted": same("nll_loss", [MATRIX], LABELS, weight=CLASS_WEIGHTS, reduction="none"),
    "weighted_smoothed": (
        lambda x: F.cross_entropy(x, LABELS, label_smooth=0.2, weight=CLASS_WEIGHTS, ignore_index=2),
        lambda x: T.cross_entropy(x, *map(for_torch, (LABELS, CLASS_WEIGHTS)), ignore_index=2, label_smoothing=0.2),
        [MATRIX],
    ),
    "kl_div": same("kl_div", [MATRIX], np.eye(5, 6, dtype="f4") / 2, reduction="batchmean"),
    "kl_div_of_logs": after_log_softmax(*same("kl_div", [MATRIX, MATRIX], log_target=True)),
    "ctc": ctc(TARGETS, STEPS, LENGTHS),
    "ctc_end_to_end": ctc(np.array([1, 1, 2, 0, 2]), STEPS, LENGTHS, blank=3, reduction="none"),
    "ctc_impossible": ctc(TARGETS, np.array([3, 4, 2]), LENGTHS, reduction="sum", zero_infinity=True),
    "ctc_unbatched": ctc(TARGETS[0], np.array(5), np.array(3), shape=(6, 4), reduction="none"),
}
COMPILED = {"attention_blind", "bilinear", "ctc"}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_match_pytorch(name):
    ours, theirs, shapes = CASES[name]
    assert_matches(ours, theirs, normal(*shapes), modes=[eager, graphc.trace] if name in COMPILED else [eager])


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda nn: nn.Conv3d(4, 6, (1, 3, 2), padding=1, groups=2), (*IMAGE, 2)),
        (lambda nn: nn.Sequential(nn.RMSNorm(6), nn.PixelShuffle(2), nn.Upsample(5, mode="bilinear")), IMAGE),
        (lambda nn: nn.InstanceNorm1d(5), MATRIX),
        (lambda nn: nn.InstanceNorm2d(4, affine=True), IMAGE),
    ],
)
def test_modules_load_and_match_their_pytorch_twins(make, shape, tmp_path):
    ours, theirs = make(M), make(torch.nn)
    assert_matches(ours, theirs, normal(shape), load_twin(ours, theirs, tmp_path), [interpreted])


def test_instance_norm_tracks_statistics_as_pytorch_does(tmp_path):
    ours, theirs = (nn.InstanceNorm2d(4, momentum=0.3, affine=True, track_running_stats=True) for nn in (M, torch.nn))
    parameters = load_twin(ours, theirs, tmp_path)
    for training in True, True, False:
        assert_matches(ours.train(training), theirs.train(training), normal(IMAGE), parameters, [eager])


def test_resampling_and_losses_serve_any_size_with_two_traces():
    def run(x, labels):
        y = F.interpolate(F.interpolate(x, scale_factor=2), (x.shape[2] + 1, 5), mode="bilinear")
        logs = F.log_softmax(y[:, 0].transpose(1, 0, 2), -1)
        lengths = F.full(x.shape[0], 2, "int64")
        loss = F.ctc_loss(logs, labels, lengths + 1, lengths) + F.cross_entropy(logs[0], labels[:, 0], ignore_index=2)
        return F.tril(y) + loss + F.kl_div(logs, logs / 2, "batchmean", log_target=True)

    traced = interpreted(run)
    for batch, height in (2, 3), (3, 4), (5, 7), (4, 2):
        arguments = graphc.tensor(*normal((batch, 2, height, 3))), np.arange(2 * batch).reshape(batch, 2) % 3 + 1
        assert_allclose(traced(*arguments).numpy(), run(*arguments).numpy(), rtol=1e-5)
    assert trace_count(traced) == 2


def test_attention_drops_weights_and_keeps_their_mean():
    zeros = F.zeros((4000, 1))
    y = F.scaled_dot_product_attention(zeros, zeros[:2], F.ones((2, 1)), dropout_p=0.5).numpy()
    assert set(y.flat) == {0, 1, 2}
    assert y.mean() == pytest.approx(1, abs=0.05)


def test_multinomial_follows_its_weights_and_draws_the_same_when_traced():
    weights = np.array([0, 1, 0, 3, 6, 0], np.float32)

    def draw(rows):
        return F.multinomial(weights, 5000, replacement=True), F.multinomial(rows, 3)

    results = []
    for mode in eager, graphc.trace:
        graphc.random.seed(0)
        results.append([drawn.numpy() for drawn in mode(draw)(np.tile(weights, (5000, 1)))])
    np.testing.assert_equal(*results)
    repeated, distinct = results[0]
    assert_array_equal(np.sort(distinct), np.tile([1, 3, 4], (5000, 1)), strict=True)
    assert set(repeated) == {1, 3, 4}
    for drawn in repeated, distinct[:, 0]:
        assert_allclose(np.bincount(drawn, minlength=6) / 5000, weights / 10, atol=0.02)
    assert np.mean(distinct[distinct[:, 0] == 4, 1] == 3) == pytest.approx(0.75, abs=0.03)


X, LOGS = np.ones(IMAGE, np.float32), np.zeros((6, 3, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.scaled_dot_product_attention(X, X[:, :2], X[:, :2]), "enable_gqa=True"),
        (lambda: F.scaled_dot_product_attention(X, X, X, np.ones((7, 6), bool)), "does not broadcast"),
        (lambda: F.scaled_dot_product_attention(X, X, X, np.ones((7, 7), int)), "bools or floats"),
        (lambda: F.interpolate(X), "either size or scale_factor"),
        (lambda: F.interpolate(X, 3, mode="linear"), "1 more axes"),
        (lambda: F.interpolate(X, scale_factor=0.1), "cannot resize"),
        (lambda: F.grid_sample(X, X), "grid_sample needs"),
        (lambda: F.pixel_shuffle(X, 3), r"C \* 9"),
        (lambda: F.masked_fill(X[0], X > 0, 0), "must broadcast"),
        (lambda: F.instance_norm(X, True), "affine= by name"),
        (lambda: F.cross_entropy(np.ones(MATRIX), LABELS, weight=np.ones(5)), "6 classes"),
        (lambda: F.cross_entropy(np.ones(MATRIX), LABELS - 2, ignore_index=-2), "index -1"),
        (lambda: F.ctc_loss(LOGS, TARGETS, STEPS + 1, LENGTHS), "input_lengths is out of range"),
        (lambda: F.ctc_loss(LOGS, TARGETS[0], STEPS, LENGTHS), "add up to more"),
        (lambda: F.ctc_loss(LOGS, TARGETS + 1, STEPS, LENGTHS), "index 4"),
        (lambda: F.multinomial([1.0, -1.0], 1), "not negative"),
        (lambda: F.multinomial([1.0, 0.0], 2), "too few weights"),
        (lambda: F.multinomial([1.0, 1.0], 3), "without replacement"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(graphc.GraphcError, match=message):
        call()
