"""Finds the first and the last steps of a loop that its body singles out, as in `if i > 0` and `if i + 1 < n`.

With those steps taken apart from the rest, such a test has one answer in each part, and `x[i - 1]` is sure to exist.
"""

from collections.abc import Iterable

from graphc.ir.sizes import Condition, Dim, Size, current_assumptions, is_open, proved, symbols_of

from .flow import UnmergeableError

_MOST_STEPS = 2


class EdgesError(UnmergeableError):
    def __init__(self, first: int, last: int) -> None:
        super().__init__("the first or the last steps of this loop differ from the rest")
        self.first, self.last = first, last


def check_no_edges(conditions: Iterable[Condition], counter: Size, count: Dim) -> None:
    (name,) = symbols_of(counter)
    own = [condition for condition in conditions if name in condition.symbols]

    def steps(condition: Condition, start: Dim, sign: int) -> int:
        shifted = (condition.substituted({name: start + sign * (counter + k)}) for k in range(1, _MOST_STEPS + 1))
        return next((k for k, each in enumerate(shifted, 1) if _is_decided(each)), 0)

    first, last = (max((steps(each, *end) for each in own), default=0) for end in ((0, 1), (count - 1, -1)))
    can_tell = not is_open(count) or current_assumptions().can_guess(count)
    if (first or last) and can_tell and count > first + last:
        raise EdgesError(first, last)


def _is_decided(condition: Condition | bool) -> bool:
    return isinstance(condition, bool) or proved(condition) or proved(condition.negated())
