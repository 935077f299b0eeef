"""Index arithmetic with open sizes, judged at every value of the loop variables."""

import itertools
from random import Random

from graphc.backends.loops.index import Division, Index, Var, combine, indices
from graphc.ir.sizes import substitute, symbol, symbols_of

n, m = symbol("n"), symbol("m")
EXTENTS = 2, 3, 4, n, n, m, m, n + 1, 2 * m, (n + 1) // 2, n * m


def value(index, sizes, loops):
    def of(atom):
        if type(atom) is not Division:
            return loops[atom]
        dividend = value(atom.dividend, sizes, loops)
        assert dividend >= 0
        result = divmod(dividend, substitute(atom.divisor, sizes))[atom.remainder]
        assert result < substitute(atom.extent, sizes)
        return result

    return substitute(index.constant, sizes) + sum(of(a) * substitute(f, sizes) for a, f in index.terms.items())


def random_index(rng):
    """Much as a view makes it: axes in any order, some reversed, some with gaps."""
    loops, index, stride = [Var(rng.choice(EXTENTS)) for _ in range(rng.randint(1, 3))], Index(), 1
    for var, position in zip(loops, indices(loops)):
        step = rng.choice([1, 1, 1, 2])
        index += (position * -1 + (var.extent - 1) if rng.random() < 0.25 else position) * (stride * step)
        stride *= var.extent * step + rng.choice([0, 0, 0, 1])
    return loops, index + rng.choice([0, 0, 0, 1, -2, n, m - 1, -n])


def test_quotient_and_remainder_are_those_of_ints():
    rng = Random(0)
    for _ in range(40):
        loops, index = random_index(rng)
        first, second = (rng.choice([*EXTENTS, *(var.extent for var in loops)]) for _ in range(2))
        quotient, remainder = divmod(index, first)
        results = [quotient, remainder, *divmod(quotient, second), *divmod(remainder, second)]
        results.append(combine([quotient, remainder], [first, 1]))
        for point in rng.sample(list(itertools.product([1, 2, 3, 5], repeat=2)), 3):
            sizes = {min(symbols_of(size)): number for size, number in zip((n, m), point)}
            a, b, *extents = (substitute(size, sizes) for size in (first, second, *(var.extent for var in loops)))
            for _ in range(4):
                at = {var: rng.choice([0, extent - 1, rng.randrange(extent)]) for var, extent in zip(loops, extents)}
                whole = value(index, sizes, at)
                wanted = [*divmod(whole, a), *divmod(whole // a, b), *divmod(whole % a, b), whole]
                assert [value(result, sizes, at) for result in results] == wanted
                for result, number in zip(results, wanted):
                    assert substitute(result.low, sizes) <= number <= substitute(result.high, sizes)
