"""The order of many products that takes the fewest multiplications: for a chain of matrices, and for einsum."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TypeAlias, TypeVar

T = TypeVar("T")

_MAX_SEARCHED = 100
"""The search is cubic, so a longer chain is taken in parts."""
_MAX_SEARCHED_TERMS = 6
"""With more, the pair with the smallest result is taken until so few are left."""

_Terms: TypeAlias = tuple[frozenset[str], ...]
_Pair: TypeAlias = tuple[int, int]


def _cheapest_cuts(sizes: Sequence[int]) -> dict[tuple[int, int], int]:
    """Where the last product of each run of factors joins its two sides."""
    count = len(sizes) - 1
    costs, cuts = {(i, i + 1): 0 for i in range(count)}, {}
    for length in range(2, count + 1):
        for i, j in zip(range(count), range(length, count + 1)):
            options = ((costs[i, k] + costs[k, j] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j))
            costs[i, j], cuts[i, j] = min(options, key=lambda option: (option[0], -option[1]))
    return cuts


def multiplied(factors: Sequence[T], sizes: Sequence[int], multiply: Callable[[T, T], T]) -> T:
    """Factor i is `sizes[i]` by `sizes[i + 1]`. Where orders cost the same, it goes from left to right."""
    if len(factors) > _MAX_SEARCHED:
        cut = min(range(len(factors) // 4, 3 * len(factors) // 4), key=sizes.__getitem__)
        left, right = (factors[:cut], sizes[: cut + 1]), (factors[cut:], sizes[cut:])
        return multiply(multiplied(*left, multiply), multiplied(*right, multiply))
    cuts = _cheapest_cuts(sizes)

    def product(i: int, j: int) -> T:
        return factors[i] if j == i + 1 else multiply(product(i, cuts[i, j]), product(cuts[i, j], j))

    return product(0, len(factors))


def contraction_order(inputs: Sequence[str], output: str, sizes: Mapping[str, int]) -> list[_Pair]:
    """Pairs of positions. The product of each takes the place of its first, and its second is removed."""

    def size(letters: frozenset[str]) -> int:
        return math.prod(sizes[letter] for letter in letters)

    def read_by_others(terms: _Terms, *own: int) -> frozenset[str]:
        return frozenset(output).union(*(term for k, term in enumerate(terms) if k not in own))

    def product(terms: _Terms, i: int, j: int) -> frozenset[str]:
        return (terms[i] | terms[j]) & read_by_others(terms, i, j)

    def after(terms: _Terms, i: int, j: int) -> _Terms:
        return (*terms[:i], product(terms, i, j), *terms[i + 1 : j], *terms[j + 1 :])

    @cache
    def cheapest(terms: _Terms) -> tuple[int, list[_Pair]]:
        pairs = [(i, j) for j in range(len(terms)) for i in range(j)]
        if len(terms) > _MAX_SEARCHED_TERMS:
            pairs = [min(pairs, key=lambda pair: size(product(terms, *pair)))]
        options = []
        for i, j in pairs:
            work, rest = cheapest(after(terms, i, j))
            options.append((work + size(terms[i] | terms[j]) + size(product(terms, i, j)), [(i, j), *rest]))
        return min(options, key=lambda option: option[0], default=(0, []))

    terms = tuple(map(frozenset, inputs))
    # A letter that only one term has is summed before any product.
    return cheapest(tuple(term & read_by_others(terms, k) for k, term in enumerate(terms)))[1]
