"""Connectionist temporal classification (Graves et al., 2006): the likelihood of labels over all their alignments."""

import math

from graphc.ir import Node

from .indexing import gather
from .logic import equal, not_equal, where
from .recurrent import scan_rows
from .slicing import pad, span_of, stack
from .statistics import logsumexp
from .views import expand_dims, full, positions, reshape_to, zeros_like

_IMPOSSIBLE = -1e30
"""Stands for the logarithm of 0. Unlike -inf, it leaves no NaN in a gradient."""


def _floored(x: Node) -> Node:
    return where(x < _IMPOSSIBLE, _IMPOSSIBLE, x)


def _shifted(x: Node, count: int, fill: float) -> Node:
    return span_of(pad(x, padding=[(0, 0), (count, 0)], value=fill), 1, 0, x.shape[1])


def _step(alpha: Node, emitted: Node, running: Node, may_skip: Node) -> list[Node]:
    """A path stays at its symbol, moves to the next, or skips a blank between two labels that differ."""
    skipped = where(may_skip, _shifted(alpha, 2, _IMPOSSIBLE), _IMPOSSIBLE)
    reached = logsumexp(stack([alpha, _shifted(alpha, 1, _IMPOSSIBLE), skipped]), (0,))
    return [where(running, _floored(reached + emitted), alpha)]


def ctc_log_likelihood(log_probs: Node, labels: Node, steps: Node, lengths: Node, blank: int) -> Node:
    """For (T, N, C) and (N, S), of which sample n uses `steps[n]` and `lengths[n]`. It is -inf if no alignment fits."""
    batch, longest = labels.shape
    pairs = reshape_to(stack([labels, zeros_like(labels) + blank], -1), (batch, 2 * longest))
    symbols = pad(pairs, padding=[(0, 0), (1, 0)], value=blank)  # a blank on each side of each label
    place = positions(symbols.shape, 1)
    running = positions(log_probs.shape, 0) < expand_dims(steps, 1)
    emitted = _floored(where(running, gather(log_probs, positions(symbols.shape, 0), symbols, axis=1), 0))
    start = where(equal(place, 0), full(symbols.shape, 0, emitted.dtype), _IMPOSSIBLE)
    (alpha,) = scan_rows(_step, [start], [emitted, running], [not_equal(symbols, _shifted(symbols, 2, blank))])
    end = 2 * expand_dims(lengths, 1)
    total = logsumexp(where((place >= end - 1) & (place <= end), alpha, _IMPOSSIBLE), (1,))
    return where(total < _IMPOSSIBLE / 2, -math.inf, total)
