"""Einstein summation, in terms of views, sums and matrix products."""

import math
import string
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from graphc.errors import ShapeError
from graphc.ir import Node
from graphc.ir.sizes import hint, is_open, larger, require, smaller

from . import reductions
from .chains import contraction_order
from .elementwise import broadcast_shapes
from .indexing import gather
from .slicing import slice_axis
from .sources import axes_in, iota
from .views import broadcast_to, reshape_to, transpose


def diagonal(a: Node, offset: int, axis1: int, axis2: int) -> Node:
    """A view with the diagonal of two axes as its last axis."""
    last = axes_in((axis1, axis2), a.ndim)
    x = transpose(a, axes=[*(axis for axis in range(a.ndim) if axis not in last), *last])
    *batch, rows, columns = x.shape
    count = larger(smaller(rows + min(offset, 0), columns - max(offset, 0)), 0)
    if is_open(columns):  # a step is fixed
        return gather(x, iota(size=count) - min(offset, 0), iota(size=count) + max(offset, 0), axis=len(batch))
    first = offset if offset >= 0 else -offset * columns
    elements = reshape_to(x, (*batch, rows * columns))
    return slice_axis(elements, -1, first, first + count * (columns + 1), columns + 1)


class _Term(NamedTuple):
    """An operand of einsum, with a letter for each axis."""

    node: Node
    letters: str

    def arranged(self, letters: str) -> Node:
        """With the axes in this order, and all others summed."""
        others = [axis for axis, letter in enumerate(self.letters) if letter not in letters]
        node = reductions.sum(self.node, axes=others) if others else self.node
        left = [letter for letter in self.letters if letter in letters]
        return node if left == list(letters) else transpose(node, axes=[left.index(letter) for letter in letters])


def einsum(subscripts: str, *nodes: Node) -> Node:
    """As NumPy's, on operands of one dtype. They are contracted in pairs, in an order that takes little work."""
    inputs, output = _parsed(subscripts, nodes)
    terms = [_without_repeats(_Term(*pair)) for pair in zip(nodes, inputs)]
    sizes = {letter: _common_size(letter, terms) for letter in dict.fromkeys("".join(inputs))}
    terms = [_Term(broadcast_to(t.node, [sizes[letter] for letter in t.letters]), t.letters) for t in terms]

    for i, j in contraction_order([term.letters for term in terms], output, {c: hint(n) for c, n in sizes.items()}):
        needed = output + "".join(term.letters for k, term in enumerate(terms) if k not in (i, j))
        terms[i] = _contracted(terms[i], terms[j], set(terms[i].letters + terms[j].letters) & set(needed), sizes)
        del terms[j]
    return terms[0].arranged(output)


def _common_size(letter: str, terms: Sequence[_Term]) -> int:
    return broadcast_shapes(
        "einsum", *((t.node.shape[t.letters.index(letter)],) for t in terms if letter in t.letters)
    )[0]


def _parsed(subscripts: str, nodes: Sequence[Node]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with letters of their own for the axes of an ellipsis."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs = left.split(",")
    hidden = [node.ndim - len(text.replace("...", "")) for text, node in zip(inputs, nodes)]
    if len(inputs) != len(nodes) or any(n < 0 or (n and "..." not in text) for n, text in zip(hidden, inputs)):
        raise ShapeError(f"the subscripts {subscripts!r} do not fit {', '.join(str(node.type) for node in nodes)}")
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)[: max(hidden)]
    if not arrow:
        output = "..." + "".join(sorted(c for c, count in Counter(left).items() if count == 1 and c.isalpha()))
    inputs = [text.replace("...", spare[len(spare) - n :]) for text, n in zip(inputs, hidden)]
    output, letters = output.replace("...", spare), set("".join(inputs))
    if len(set(output)) != len(output) or not set(spare) <= set(output) <= letters <= set(string.ascii_letters):
        raise ShapeError(f"the subscripts {subscripts!r} are not valid")
    return inputs, output


def _without_repeats(term: _Term) -> _Term:
    node, letters = term
    while letter := next((letter for letter in letters if letters.count(letter) > 1), ""):
        first, last = letters.index(letter), letters.rindex(letter)
        if not require(node.shape[first] == node.shape[last]):
            raise ShapeError(f"the axes of {node.type} that share the subscript {letter!r} differ in size")
        node = diagonal(node, 0, first, last)
        letters = letters[:first] + letters[first + 1 : last] + letters[last + 1 :] + letter
    return _Term(node, letters)


def _contracted(a: _Term, b: _Term, kept: set[str], sizes: dict[str, int]) -> _Term:
    def those(term: _Term, other: _Term, *, shared: bool, keep: bool) -> str:
        return "".join(c for c in term.letters if (c in other.letters, c in kept) == (shared, keep))

    def grouped(term: _Term, *groups: str) -> Node:
        shape = [*(sizes[c] for c in batch), *(math.prod(sizes[c] for c in group) for group in groups)]
        return reshape_to(term.arranged(batch + "".join(groups)), shape)

    batch, summed = those(a, b, shared=True, keep=True), those(a, b, shared=True, keep=False)
    rows, columns = those(a, b, shared=False, keep=True), those(b, a, shared=False, keep=True)
    left, right, letters = grouped(a, rows, summed), grouped(b, summed, columns), batch + rows + columns
    product = left @ right if summed else left * right
    return _Term(reshape_to(product, [sizes[letter] for letter in letters]), letters)
