"""Transposes in registers. Processors shuffle fastest within each 16 bytes of a vector, so it works on such squares."""

from collections.abc import Sequence

from ...loops.ir import Value


def transposed(rows: Sequence[Value]) -> list[Value]:
    """The columns of a matrix whose height is a multiple of its width. Both are powers of two.

    For 8 rows of 4, the vectors `r0 r4`, `r1 r5`, `r2 r6` and `r3 r7` are zipped twice, each half by itself.
    """
    side = rows[0].lanes
    vectors = [_concatenated(rows[first::side]) for first in range(side)]
    for _ in range(side.bit_length() - 1):
        pairs = zip(vectors[: side // 2], vectors[side // 2 :])
        vectors = [_zipped(a, b, side, start) for a, b in pairs for start in (0, side // 2)]
    return vectors


def _concatenated(parts: Sequence[Value]) -> Value:
    while len(parts) > 1:
        parts = [a.builder.shuffle(a, b, range(2 * a.lanes)) for a, b in zip(parts[::2], parts[1::2])]
    return parts[0]


def _zipped(a: Value, b: Value, side: int, start: int) -> Value:
    """Half of each `side` lanes of both, in turns."""
    lanes = (square + start + step for square in range(0, a.lanes, side) for step in range(side // 2))
    return a.builder.shuffle(a, b, [lane + other for lane in lanes for other in (0, a.lanes)])
