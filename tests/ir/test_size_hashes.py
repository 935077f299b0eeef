"""Sizes as keys."""

from graphc.ir.sizes import Assumptions, assuming, proved, symbol


def test_factors_that_python_hashes_alike_do_not_make_a_lookup_compare():
    n = symbol("n")
    with assuming(Assumptions(guards=True)) as assumptions:
        assert not any(proved(n >= least) for least in range(1, 6))
        assert len({-n, -2 * n, n + 3, n + 2**63 - 1}) == 4
    assert not assumptions.conditions
