"""Index arithmetic as instructions."""

import functools

from graphc.ir.sizes import is_open
from graphc.ir.sizes.polynomial import constant_of

from .builder import Builder
from .index import Atom, Division, Index, Var
from .ir import Value


def index_value(builder: Builder, index: Index) -> Value:
    """The outermost terms are added first, so that their sum can leave the inner loops."""
    terms, constant = variable_terms(builder, index), constant_of(index.constant)
    if not terms:
        return builder.const(constant)
    total = functools.reduce(Value.__add__, terms)
    return total + constant if constant else total


def variable_terms(builder: Builder, index: Index) -> list[Value]:
    """All but the fixed number, outermost first."""
    values = [
        _atom_value(builder, atom) * factor if factor != 1 else _atom_value(builder, atom)
        for atom, factor in index.terms.items()
    ]
    if open_part := index.constant - constant_of(index.constant):
        values.append(builder.const(open_part))
    return sorted(values, key=lambda value: (value.lanes, value.block.depth))


def _atom_value(builder: Builder, atom: Atom) -> Value:
    if isinstance(atom, Division):
        dividend = index_value(builder, atom.dividend)
        if not atom.remainder:
            return builder.divided(dividend, atom.divisor)
        if is_open(atom.divisor):
            return dividend - builder.divided(dividend, atom.divisor) * atom.divisor
        return dividend.rem(atom.divisor)
    assert isinstance(atom, Var) and atom.value is not None, "an index refers to a loop that it is not in"
    return atom.value
