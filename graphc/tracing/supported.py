"""The page that lists what can be traced. `python -m graphc.tracing.supported` prints it."""

import inspect
import textwrap
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from .arrays.complex_math import CMATH, CMATH_BY_OTHERS
from .arrays.dispatch import name_of
from .arrays.methods import METHODS
from .arrays.scalars import MATH, MATH_BY_OPERATORS
from .numpy import IMPLEMENTATIONS
from .numpy.registry import WITHOUT_EFFECT, Implementation
from .numpy.ufuncs import UFUNCS

_INTRODUCTION = """# Supported NumPy calls

`python -m graphc.tracing.supported > docs/numpy-calls.md` writes this page from the tracer's tables.

Each function takes NumPy's parameters, in NumPy's order, and is shown with those that can be traced. Any other must
keep its default, or is refused by name. Any other NumPy function can be called on constants and on captured state: see
[Tracing NumPy code](numpy.md)."""


def parameters(implementation: Implementation) -> list[str]:
    """The ones that can be traced, in NumPy's order."""
    own, theirs = implementation.parameters, [*implementation.positional, *implementation.defaults]
    return [name for name in dict.fromkeys([*theirs, *own]) if name in own or name in (*WITHOUT_EFFECT, "out")]


def page() -> str:
    families = defaultdict(list)
    for function, implementation in IMPLEMENTATIONS.items():
        if not isinstance(getattr(function, "__self__", function), np.ufunc) and name_of(function).startswith("np."):
            title = str(inspect.getdoc(inspect.getmodule(implementation.function))).split(".")[0]
            families[title].append(f"| `{name_of(function)}` | {', '.join(parameters(implementation))} |")
    at = _listed(ufunc.__name__ for ufunc in UFUNCS if ufunc.at in IMPLEMENTATIONS)
    sections = {
        "Ufuncs": f"{_listed(ufunc.__name__ for ufunc in UFUNCS)}\n\n"
        "They take all of NumPy's arguments. The elementwise ones with two operands and one result\n"
        f"have `reduce`, `accumulate` and `outer`. These have `at`: {at}.",
        **{t: "\n".join(["| Call | Parameters |", "|---|---|", *sorted(rows)]) for t, rows in sorted(families.items())},
        "Array methods": _listed(METHODS),
        "The math module": _listed([*MATH, *MATH_BY_OPERATORS, "dist"]),
        "The cmath module": _listed([*CMATH, *CMATH_BY_OTHERS]),
    }
    return "\n\n".join([_INTRODUCTION, *(f"## {title}\n\n{text}" for title, text in sections.items())])


def _listed(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), width=120)


if __name__ == "__main__":
    print(page())
