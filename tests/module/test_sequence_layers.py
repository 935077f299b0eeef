"""Recurrent layers and multi-head attention against PyTorch's, with its weights."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from pytorch_checks import assert_matches, eager, interpreted, load_twin, normal
from tracing_checks import trace_count

import graphc
import graphc.functional as F
import graphc.module as M
from graphc import GraphcError, ops
from graphc.autodiff import GradManager

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections", "ignore:Support for mismatched")

RECURRENT = {
    "rnn": (lambda nn: nn.RNN(3, 4, 2, "relu", False), [(5, 2, 3), (2, 2, 4)]),
    "rnn_unbatched": (lambda nn: nn.RNN(3, 4, batch_first=True, bidirectional=True), [(5, 3), (2, 4)]),
    "gru": (lambda nn: nn.GRU(3, 4, 2, batch_first=True, bidirectional=True), [(2, 5, 3), (4, 2, 4)]),
    "gru_no_bias": (lambda nn: nn.GRU(3, 4, 2, False, dropout=0.5).eval(), [(5, 2, 3)]),
    "lstm": (lambda nn: nn.LSTM(3, 4, bidirectional=True), [(5, 2, 3), (2, 2, 4), (2, 2, 4)]),
    "lstm_projected": (lambda nn: nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2), [(5, 2, 3)]),
    "lstm_all_dropped": (lambda nn: nn.LSTM(3, 4, 2, dropout=1.0), [(1, 2, 3)]),
    "rnn_cell": (lambda nn: nn.RNNCell(3, 4, nonlinearity="relu"), [(2, 3), (2, 4)]),
    "gru_cell": (lambda nn: nn.GRUCell(3, 4), [(3,), (4,)]),
    "lstm_cell": (lambda nn: nn.LSTMCell(3, 4), [(2, 3), (2, 4), (2, 4)]),
    "lstm_cell_from_zeros": (lambda nn: nn.LSTMCell(3, 4, bias=False), [(2, 3)]),
}


@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layers_match_pytorch(name, tmp_path):
    make, shapes = RECURRENT[name]
    ours, theirs = make(M), make(torch.nn)

    def call(layer):
        return lambda x, *state: layer(x, state if len(state) == 2 else state[0] if state else None)

    modes = {"lstm": [eager, graphc.trace], "gru": [interpreted]}.get(name, [eager])
    assert_matches(call(ours), call(theirs), normal(*shapes), load_twin(ours, theirs, tmp_path), modes)


def test_a_recurrent_layer_is_one_scan_with_one_product_in_it():
    graph = graphc.trace(M.LSTM(3, 4)).graph(F.ones((5, 2, 3)))
    (scan,) = (node for node in graph.nodes if node.op is ops.scan)
    assert [node.op for node in scan.attrs.body.nodes].count(ops.matmul) == 1


PADDING = np.array([[False] * 5, [False, False, True, False, True]])
ALL_PADDING = np.array([[False] * 5, [True] * 5])
FUTURE = np.triu(np.ones((3, 3), bool), 1)
CROSS = [(3, 2, 8), (5, 2, 8), (5, 2, 8)]
ATTENTION = {
    "causal": ({"batch_first": True}, [(2, 3, 8)], {"attn_mask": FUTURE, "is_causal": True, "need_weights": False}),
    "weights": ({}, CROSS, {"key_padding_mask": PADDING, "attn_mask": normal((4, 3, 5))[0]}),
    "sizes": ({"kdim": 3, "vdim": 4, "bias": False}, [(3, 8), (5, 3), (5, 4)], {"average_attn_weights": False}),
    "extra_keys": ({"add_bias_kv": True, "add_zero_attn": True}, CROSS, {"key_padding_mask": ALL_PADDING}),
    "extra_causal": ({"add_zero_attn": True}, [(3, 8)], {"attn_mask": FUTURE, "is_causal": True}),
    "all_padding": ({}, CROSS, {"key_padding_mask": ALL_PADDING, "need_weights": False}),
    "all_dropped": ({"dropout": 1.0}, CROSS, {"need_weights": False}),
}


def attend(layer, convert, options):
    options = {name: convert(v) if isinstance(v, np.ndarray) else v for name, v in options.items()}
    return lambda *xs: layer(*xs * (3 // len(xs)), **options)


@pytest.mark.parametrize("name", ATTENTION)
def test_multi_head_attention_matches_pytorch(name, tmp_path):
    settings, shapes, options = ATTENTION[name]
    ours, theirs = M.MultiHeadAttention(8, 2, **settings), torch.nn.MultiheadAttention(8, 2, **settings)
    calls = attend(ours, np.asarray, options), attend(theirs, torch.as_tensor, options)
    modes = [eager, interpreted] if name in ("all_padding", "extra_keys") else [eager]
    assert_matches(*calls, normal(*shapes), load_twin(ours, theirs, tmp_path), modes)


def test_the_weights_of_a_query_that_sees_nothing_are_nan_as_in_pytorch(tmp_path):
    ours, theirs = M.MultiheadAttention(8, 2), torch.nn.MultiheadAttention(8, 2)
    load_twin(ours, theirs, tmp_path)
    arrays = [*normal(*CROSS), ALL_PADDING]
    for found, wanted in zip(ours(*arrays), theirs(*map(torch.as_tensor, arrays))):
        assert wanted.isnan().any()
        assert_allclose(found.numpy(), wanted.detach().numpy(), atol=1e-5)


def test_a_step_with_changing_batch_and_length_is_traced_twice():
    lstm, attention, norm = M.LSTM(3, 4, bidirectional=True), M.MultiHeadAttention(8, 2), M.RMSNorm(8)
    manager = GradManager().attach(lstm.parameters(), grad_req="write")

    def step(x, padding):
        with manager:
            y = norm(lstm(x)[0])
            manager.backward(attention(y, y, y, padding, need_weights=False, is_causal=True)[0])
        return lstm.weight_hh_l0.grad

    traced = interpreted(step)
    for length, batch in (5, 2), (6, 3), (2, 7), (4, 4), (9, 2):
        x, padding = graphc.tensor(*normal((length, batch, 3))), np.eye(batch, length, dtype=bool)
        assert_allclose(traced(x, padding).numpy(), step(x, padding).numpy(), rtol=1e-4, atol=1e-5)
    assert trace_count(traced) == 2


X = np.ones((5, 2, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: M.LSTM(3, 4)(X), r"input of \(L, N, 3\)"),
        (lambda: M.LSTM(4, 4)(X, X[:1]), "a pair"),
        (lambda: M.GRU(4, 4, 2)(X, X[:1]), r"state of \[2, 2, 4\]"),
        (lambda: M.GRU(4, 4, proj_size=2), "only an LSTM"),
        (lambda: M.RNN(4, 4, nonlinearity="gelu"), "'tanh', 'relu'"),
        (lambda: M.MultiHeadAttention(4, 3), "3 heads"),
        (lambda: M.MultiHeadAttention(4, 2)(X, X[:, :1], X[:, :1]), "one batch size"),
        (lambda: M.MultiHeadAttention(4, 2)(X, X, X, np.ones((5, 2), bool)), r"key_padding_mask must be \[2, 5\]"),
        (lambda: M.MultiHeadAttention(4, 2)(X, X, X, attn_mask=np.ones((5, 5), int)), "bools or floats"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(GraphcError, match=message):
        call()
