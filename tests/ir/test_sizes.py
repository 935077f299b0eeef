"""Random expressions over sizes, each judged by the same arithmetic on Python's ints."""

import itertools
import operator
import pickle
from random import Random

import graphc
from graphc import ops
from graphc.ir import BOOL, Graph, TensorType
from graphc.ir.sizes import (
    Assumptions,
    Condition,
    assuming,
    exact_quotient,
    greatest,
    larger,
    least,
    proved,
    quotient,
    same,
    smaller,
    substitute,
    symbol,
    symbols_of,
    upper_bound,
)

SIZES = [symbol(name) for name in ("n", "m", "a name")]
NAMES = [min(symbols_of(size)) for size in SIZES]
RELATIONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}
POINTS = [*itertools.product([0, 1, 2, 3, 7], repeat=3), (16, 5, 33), (64, 63, 9), (11, 100, 4), (4, 4, 4), (5, 6, 12)]

# Each is a function of sizes, and what it means for ints.
OPERATIONS = [
    *[(function, function) for function in (operator.add, operator.sub) * 2],
    (operator.mul, operator.mul),
    (greatest, max),
    (least, min),
    (lambda a, b: quotient(greatest(a, 0), greatest(b, 1)), lambda a, b: max(a, 0) // max(b, 1)),
]


def expression(rng, depth=3):
    """A size, and its value at each of the POINTS."""
    if depth == 0 or rng.random() < 0.2:
        which, number = rng.choice([0, 0, 1, 1, 2, None, None]), rng.randint(-3, 8)
        return (number, [number] * len(POINTS)) if which is None else (SIZES[which], [at[which] for at in POINTS])
    size, values = expression(rng, depth - 1)
    if rng.random() < 0.4:
        function, number = rng.choice([operator.floordiv] * 2 + [operator.mod, operator.mul]), rng.choice([2, 3, 4, -2])
        return function(size, number), [function(value, number) for value in values]
    (other, others), (on_sizes, on_ints) = expression(rng, depth - 1), rng.choice(OPERATIONS)
    return on_sizes(size, other), list(map(on_ints, values, others))


def at(size, point):
    return substitute(size, dict(zip(NAMES, point)))


def some_points(rng, count=8):
    return rng.sample(list(enumerate(POINTS)), count)


def test_arithmetic_is_that_of_ints():
    rng = Random(0)
    for _ in range(200):
        size, values = expression(rng, 4)
        for number, point in some_points(rng):
            assert type(value := at(size, point)) is int and value == values[number], (size, point)
            assert at(substitute(size, {NAMES[1]: point[1]}), point) == value, (size, point)


def test_what_is_proved_holds_wherever_the_assumptions_do():
    rng, verdicts = Random(0), 0

    def comparison(depth):
        (a, left), (b, right), relation = expression(rng, depth), expression(rng, 1), rng.choice([*RELATIONS, "<="])
        return Condition.of(a, relation, b), list(map(RELATIONS[relation], left, right))

    for _ in range(100):
        given = [pair for pair in (comparison(2) for _ in range(rng.randint(0, 3))) if type(pair[0]) is Condition]
        admitted = [number for number in range(len(POINTS)) if all(truths[number] for _, truths in given)]
        if not admitted:
            continue
        with assuming(Assumptions(condition for condition, _ in given)):
            for condition, truths in (comparison(3) for _ in range(6)):
                for claim, truth in (
                    [(condition, True), (condition.negated(), False)] if type(condition) is Condition else []
                ):
                    if proved(claim):
                        verdicts += 1
                        assert all(truths[number] == truth for number in admitted), (claim, given)
            (a, left), (b, right) = expression(rng, 2), expression(rng, 2)
            for number in rng.choices(admitted, k=3):
                assert at(smaller(a, b), POINTS[number]) == min(left[number], right[number])
                assert at(larger(a, b), POINTS[number]) == max(left[number], right[number])
    assert verdicts > 50


def test_an_exact_quotient_is_found_and_is_exact():
    rng = Random(0)
    for _ in range(200):
        (a, _), (b, _) = expression(rng), expression(rng, 2)
        assert exact_quotient(a * b, b) is None if same(b, 0) else same(exact_quotient(a * b, b), a)
        assert (found := exact_quotient(a, b)) is None or same(found * b, a)


def test_no_value_within_the_bounds_exceeds_the_upper_bound():
    rng = Random(0)
    for _ in range(150):
        (size, values), limit = expression(rng), rng.choice([SIZES[1], SIZES[0], 2 * SIZES[2] + 1, 5])
        bound = upper_bound(size, {NAMES[0]: limit})
        for number, (n, *rest) in some_points(rng):
            point = rng.choice([n, n + 3]), *rest  # a symbol may be bounded by what it stands for afterwards
            assert n > at(limit, point) or values[number] <= at(bound, point), (size, bound, point)


def test_text_and_pickles_give_the_same_size_back():
    rng, x = Random(0), ops.input(type=TensorType(BOOL, tuple(SIZES)))
    sizes = [expression(rng, 4)[0] for _ in range(100)]
    sizes += [substitute(size, {NAMES[0]: SIZES[1] // 2}) for size in sizes]  # which proves nothing again
    parsed = graphc.parse(str(Graph([x], [ops.size(value=size) for size in sizes])))
    assert same([node.attrs.value for node in parsed.outputs], sizes)
    for copy, size in zip(pickle.loads(pickle.dumps(sizes)), sizes):
        assert same(copy, size) and at(copy, POINTS[-1]) == at(size, POINTS[-1])
