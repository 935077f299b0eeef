"""Sorting networks on integers in vector registers."""

from collections.abc import Iterator, Sequence

from ....loops.ir import Value


def sorted_vectors(vectors: Sequence[Value]) -> list[Value]:
    """All their lanes in ascending order. There is a power of two of vectors, and of lanes.

    Until the end, the order runs down each column of lanes first, since most steps then need no shuffle.
    """
    rows, count = list(vectors), len(vectors)
    for i, j in _odd_even_merge_sort(count):
        rows[i], rows[j] = _ordered(rows[i], rows[j])
    for distance in _halvings(rows[0].lanes)[::-1]:  # Batcher's bitonic merge of neighbouring groups of columns
        for i in range(max(count // 2, 1)):
            rows[~i], rows[i] = _against_mirror_image(rows[i], rows[~i], distance)[::-1]
        for smaller in _halvings(distance):
            for i in range(max(count // 2, 1)):
                a, b = _ordered(*_exchanged(rows[i], rows[~i], smaller))
                rows[i], rows[~i] = _exchanged(a, b, smaller)
        for step in _halvings(count):
            for i in (i for i in range(count) if not i & step):
                rows[i], rows[i + step] = _ordered(rows[i], rows[i + step])
    return _transposed(rows)


def _halvings(number: int) -> list[int]:
    return [number >> shift for shift in range(1, number.bit_length())]


def _odd_even_merge_sort(count: int) -> Iterator[tuple[int, int]]:
    for run in _halvings(count)[::-1]:
        for step in _halvings(2 * run):
            for start in range(step % run, count - step, 2 * step):
                pairs = ((i, i + step) for i in range(start, min(start + step, count - step)))
                yield from ((i, j) for i, j in pairs if i // (2 * run) == j // (2 * run))


def _ordered(a: Value, b: Value) -> tuple[Value, Value]:
    in_order = a < b
    return a.builder.where(in_order, a, b), a.builder.where(in_order, b, a)


def _against_mirror_image(a: Value, b: Value, half: int) -> tuple[Value, Value]:
    """Orders each lane of `a` with the opposite one of `b`, in groups of twice `half` lanes."""
    shuffle, lanes = a.builder.shuffle, a.lanes
    opposite = [lane ^ (2 * half - 1) for lane in range(lanes)]
    low, high = _ordered(a, shuffle(b, b, opposite))
    return (
        shuffle(low, high, [lane + lanes * bool(lane & half) for lane in range(lanes)]),
        shuffle(low, high, [opposite[lane] + lanes * bool(lane & half) for lane in range(lanes)]),
    )


def _exchanged(a: Value, b: Value, bit: int) -> tuple[Value, Value]:
    """The lanes of both whose numbers lack `bit`, and those that have it. It is its own inverse."""
    shuffle, lanes = a.builder.shuffle, a.lanes
    return (
        shuffle(a, b, [lanes + (lane ^ bit) if lane & bit else lane for lane in range(lanes)]),
        shuffle(a, b, [lanes + lane if lane & bit else lane ^ bit for lane in range(lanes)]),
    )


def _transposed(rows: list[Value]) -> list[Value]:
    """The same elements column by column."""
    count, lanes = len(rows), rows[0].lanes
    if count >= lanes:
        for bit in _halvings(lanes):
            for i in (i for i in range(count) if not i & bit):
                rows[i], rows[i + bit] = _exchanged(rows[i], rows[i + bit], bit)
        return [rows[block + lane] for lane in range(lanes) for block in range(0, count, lanes)]
    zips = [[half + lane // 2 + lanes * (lane % 2) for lane in range(lanes)] for half in (0, lanes // 2)]
    for _ in _halvings(count):
        rows = [a.builder.shuffle(a, b, picks) for a, b in zip(rows, rows[count // 2 :]) for picks in zips]
    return rows
