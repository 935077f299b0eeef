"""Forests of decision trees."""

from graphc.errors import DTypeError, ShapeError
from graphc.ir import FLOAT32, FLOAT64, INT32, INT64, Dim, Graph, Node, TensorType
from graphc.ir.sizes import require, require_same

from .arithmetic import add, maximum, minimum
from .composite import composite
from .control import scan
from .indexing import gather
from .logic import where
from .nested import unpack
from .sources import input
from .views import broadcast_to, expand_dims, full, positions, transpose

FEATURE, LIMIT, LOW, HIGH = range(4)
"""The columns of a table of splits."""
AGGREGATES = {"sum": (add, 0.0), "min": (minimum, float("inf")), "max": (maximum, float("-inf"))}
"""The combiner of each, and its identity."""


@composite()
def walk_forests(keys: Node, splits: Node, roots: Node, leaves: Node, *, depth: int, aggregate: str = "sum") -> Node:
    """For each row of `keys` and each forest: the aggregate of the leaves that it reaches, in the order of the trees.

    `keys` are integers [rows,features], `splits` [n,4], `roots` [forests,trees] and `leaves` [m,width]. The result is
    [rows,forests,width]. A root or a child is the number of a split, or the complement (~) of that of a leaf. A split
    leads to its low child if the key of its feature is at most its limit. A walk takes at most `depth` steps, and any
    number that is out of range stands for the last, so that no table is unsafe.
    """
    _check(keys, splits, roots, leaves, depth, aggregate)
    (forests, trees), rows = roots.shape, keys.shape[0]
    starts = broadcast_to(expand_dims(transpose(roots, axes=[1, 0]), 1), (trees, rows, forests))
    step = _step(*(input(type=x.type) for x in (starts, keys, splits)))
    (ends,) = unpack(scan(starts, keys, splits, body=step, length=depth, carries=1, sequences=0))
    values = gather(leaves, _within(~ends, leaves.shape[0]), axis=0)
    combiner, identity = AGGREGATES[aggregate]
    total, value = (input(type=TensorType(leaves.dtype, values.shape[1:])) for _ in range(2))
    body = Graph([total, value], [combiner(total, value)], name="aggregate")
    first = full(total.shape, identity, total.dtype)
    return unpack(scan(first, values, body=body, length=trees, carries=1, sequences=1))[0]


def _step(at: Node, keys: Node, splits: Node) -> Graph:
    def column(number: int) -> Node:
        return gather(splits, _within(at, splits.shape[0]), full((), number, at.dtype), axis=0)

    key = gather(keys, positions(at.shape, 1), _within(column(FEATURE), keys.shape[1]), axis=0)
    child = where(key <= column(LIMIT), column(LOW), column(HIGH))
    return Graph([at, keys, splits], [where(at < 0, at, child)], name="step")


def _within(number: Node, size: Dim) -> Node:
    return where((number >= 0) & (number < size), number, size - 1)


def _check(keys: Node, splits: Node, roots: Node, leaves: Node, depth: int, aggregate: str) -> None:
    types = f"{keys.type}, {splits.type}, {roots.type} and {leaves.type}"
    if {keys.dtype, splits.dtype, roots.dtype} not in ({INT32}, {INT64}) or leaves.dtype not in (FLOAT32, FLOAT64):
        raise DTypeError(f"a forest has keys, splits and roots in int32 or int64, and leaves of floats, not {types}")
    if any(x.ndim != 2 for x in (keys, splits, roots, leaves)) or not require_same(splits.shape[1:], (4,)):
        raise ShapeError(f"a forest takes four matrices, with four columns for the splits, not {types}")
    if not all(require(n > 0) and require(n < 2**31) for n in (keys.shape[1], splits.shape[0], leaves.shape[0])):
        raise ShapeError(f"a forest needs from 1 to 2^31 features, splits and leaves, unlike {types}")
    if depth < 0 or aggregate not in AGGREGATES:
        raise ShapeError(f"a forest cannot have {depth=} and {aggregate=}; the aggregates are {', '.join(AGGREGATES)}")
