"""Reads sizes and conditions, as in `2*batch`, `(height+1)//2` or `length <= 512`."""

import operator
from collections.abc import Callable

from .scanner import Scanner
from .sizes import Condition, Dim, greatest, is_open, least, quotient, same, symbol
from .sizes.polynomial import positive_part, terms_of

_MAX_DEPTH, _MAX_TERMS, _MAX_DEGREE, _MAX_CHARACTERS = 24, 64, 16, 2000
_EXTREMES: dict[str, Callable[[Dim, Dim], Dim]] = {
    "min": least,
    # A printed `max(x,0)` must come back as it was, even if it can be proved to be x.
    "max": lambda a, b: positive_part(a) if same(b, 0) else greatest(a, b),
}
_RELATIONS: dict[str, Callable[[Dim, Dim], object]] = {
    **{"==": operator.eq, "!=": operator.ne, "<=": operator.le},
    **{">=": operator.ge, "<": operator.lt, ">": operator.gt},
}


def read_condition(tokens: Scanner) -> Condition:
    start, left = tokens.next, read_size(tokens)
    relation = next((text for text in _RELATIONS if tokens.accept_characters(text)), None)
    if relation is None:
        raise tokens.unexpected(f"a comparison ({' '.join(_RELATIONS)})")
    condition = _RELATIONS[relation](left, read_size(tokens))
    if not isinstance(condition, Condition):
        raise tokens.error("this condition does not depend on an open size", start)
    return condition


def read_size(tokens: Scanner, depth: int = 0) -> Dim:
    total = _product(tokens, depth)
    while sign := tokens.accept_characters("+") or -tokens.accept_characters("-"):
        total = _limited(tokens, total + sign * _product(tokens, depth))
    return total


def _product(tokens: Scanner, depth: int) -> Dim:
    result = _factor(tokens, depth)
    while True:
        if tokens.accept("*"):
            result = _limited(tokens, result * _factor(tokens, depth))
        elif tokens.accept_division():
            start, divisor = tokens.next, _factor(tokens, depth)
            if not is_open(divisor) and divisor <= 0:
                raise tokens.error("a size is divided by a positive number", start)
            result = _limited(tokens, quotient(result, divisor) if is_open(divisor) else result // divisor)
        else:
            return result


def _factor(tokens: Scanner, depth: int) -> Dim:
    if depth == _MAX_DEPTH:
        raise tokens.error(f"a size nests {_MAX_DEPTH} deep at most", tokens.next)
    if tokens.accept("("):
        result = read_size(tokens, depth + 1)
    elif tokens.next.kind not in ("word", "string"):
        return tokens.whole_number("a size")
    elif (name := tokens.name("a size")) in _EXTREMES and tokens.accept("("):
        first = read_size(tokens, depth + 1)
        tokens.expect(",")
        result = _limited(tokens, _EXTREMES[name](first, read_size(tokens, depth + 1)))
    else:
        return symbol(name)
    tokens.expect(")")
    return result


def _limited(tokens: Scanner, size: Dim) -> Dim:
    terms = terms_of(size)
    is_large = len(terms) > _MAX_TERMS or any(len(m) > _MAX_DEGREE or abs(f) >= 2**63 for m, f in terms.items())
    if is_large or len(str(size)) > _MAX_CHARACTERS:
        raise tokens.error("this size is too large an expression", tokens.next)
    return size
