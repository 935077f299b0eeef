"""Fits the polynomials of the vector math functions, and prints backends/loops/vector_math/coefficients.py.

python tools/fit_polynomials.py | ruff format - > backends/loops/vector_math/coefficients.py
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeAlias

import mpmath as mp
import numpy as np

Real: TypeAlias = Any
Curve: TypeAlias = Callable[[Real], Real]

mp.mp.prec = 200
_PRECISION = {"float32": 24, "float64": 53}
_GRID_POINTS = 400
_HALF_LN2 = 1.001 * mp.ln2 / 2
_LOG_RATIO = 2 * (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)
_SPARE = 1.012  # a quotient by pi that was rounded the wrong way leaves a remainder a little out of range


@dataclass(frozen=True)
class Fit:
    """`weight` turns an error in `curve` into the relative error of the function that is built on it."""

    name: str
    formula: str
    curve: Curve
    weight: Curve
    ranges: dict[str, tuple[Real, Real, int]]
    """The interval and the number of coefficients, by dtype."""


def _both(low: Real, high: Real, single: int, double: int) -> dict[str, tuple[Real, Real, int]]:
    return {"float32": (low, high, single), "float64": (low, high, double)}


def _of_square(curve: Curve) -> Curve:
    return lambda z: curve(mp.sqrt(z))


def _exp_tail(r: Real) -> Real:
    return (mp.expm1(r) - r) / r**2


def _log_tail(s: Real) -> Real:
    return (2 * mp.atanh(s / 2) - s) / s**3


FITS = [
    Fit(
        "EXP",
        "exp(r) = 1 + r P(r), for |r| <= ln 2",
        lambda r: mp.expm1(r) / r,
        lambda r: abs(r) / mp.exp(r),
        _both(-2 * _HALF_LN2, 2 * _HALF_LN2, 7, 13),
    ),
    Fit(
        "EXP2",
        "2**r = 1 + r P(r), for |r| <= 1/2",
        lambda r: (2**r - 1) / r,
        lambda r: abs(r) / 2**r,
        _both(-0.5, 0.5, 6, 11),
    ),
    Fit(
        "EXPM1",
        "exp(r) = 1 + r + r**2 P(r), for |r| <= ln(2) / 2",
        _exp_tail,
        lambda r: abs(r**2 / mp.expm1(r)),
        _both(-_HALF_LN2, _HALF_LN2, 5, 11),
    ),
    Fit(
        "LOG",
        "2 atanh(s) = 2 s + s**3 P(s**2), for |s| <= 3 - sqrt(8)",
        _of_square(lambda s: 8 * _log_tail(2 * s)),
        lambda z: z / 2,
        _both(0, _LOG_RATIO**2 / 4, 3, 7),
    ),
    Fit(
        "COTH",
        "r coth(r) = 1 + r**2 P(r**2), for |r| <= ln(2) / 4",
        _of_square(lambda r: (r * mp.coth(r) - 1) / r**2),
        lambda z: z,
        _both(0, _HALF_LN2**2 / 4, 2, 5),
    ),
    Fit(
        "ERF",
        "erfc(x) = exp(-x - x P(x)), until erf(x) rounds to 1",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        {"float64": (0, 6, 24)},
    ),
    Fit(
        "SIN",
        "sin(r) = r + r**3 P(r**2), for |r| <= pi / 2",
        _of_square(lambda r: (mp.sin(r) - r) / r**3),
        _of_square(lambda r: r**3 / mp.sin(r)),
        _both(0, (_SPARE * mp.pi / 2) ** 2, 4, 8),
    ),
    Fit(
        "COT",
        "r cot(r) = 1 + r**2 P(r**2), for |r| <= pi / 4",
        _of_square(lambda r: (r * mp.cot(r) - 1) / r**2),
        _of_square(lambda r: r * mp.tan(r)),
        _both(0, (_SPARE * mp.pi / 4) ** 2, 4, 9),
    ),
    Fit(
        "ARCTAN",
        "arctan(r) = r + r**3 P(r**2), for |r| <= 1",
        _of_square(lambda r: (mp.atan(r) - r) / r**3),
        _of_square(lambda r: r**3 / mp.atan(r)),
        _both(0, 1, 8, 20),
    ),
    Fit(
        "POW_LOG",
        "2 atanh(s / 2) = s + s**3 / 12 + s**5 P(s**2), for |s| <= 6 - sqrt(32), to 66 bits",
        _of_square(lambda s: (_log_tail(s) - mp.mpf(1) / 12) / s**2),
        lambda z: z**2,
        {"float64": (0, _LOG_RATIO**2, 7)},
    ),
    Fit(
        "SHORT_LOG2",
        "2 atanh(s) / ln 2 = s P(s**2), for |s| <= 3 - sqrt(8), to 37 bits",
        _of_square(lambda s: 2 * mp.atanh(s) / s / mp.ln2),
        lambda z: mp.ln2 / 2,
        {"float64": (0, _LOG_RATIO**2 / 4, 5)},
    ),
    Fit(
        "SHORT_EXP2",
        "2**r = 1 + r P(r), for |r| <= 1/2, to 28 bits",
        lambda r: (2**r - 1) / r,
        lambda r: abs(r) / 2**r,
        {"float64": (-0.5, 0.5, 6)},
    ),
]


def _errors(coefficients: list[Real], samples: list[tuple[Real, Real, Real]]) -> list[Real]:
    return [weight * (y - mp.polyval(coefficients[::-1], x)) for x, y, weight in samples]


def _remez(samples: list[tuple[Real, Real, Real]], count: int) -> list[Real]:
    """The polynomial with the least greatest weighted error over the samples, each (x, y, weight)."""
    reference = [(2 * i + 1) * len(samples) // (2 * count + 3) for i in range(count + 1)]
    for _ in range(30):
        points = [samples[i] for i in reference]
        rows = [[*(x**k for k in range(count)), (-1) ** i / weight] for i, (x, _, weight) in enumerate(points)]
        *coefficients, level = mp.lu_solve(mp.matrix(rows), mp.matrix([y for _, y, _ in points]))
        errors = _errors(coefficients, samples)
        if max(map(abs, errors)) < 1.02 * abs(level):
            break
        runs = groupby(enumerate(errors), key=lambda item: item[1] > 0)
        peaks = [max(run, key=lambda item: abs(item[1])) for _, run in runs]
        while len(peaks) > count + 1:
            peaks.pop(0 if abs(peaks[0][1]) < abs(peaks[-1][1]) else -1)
        reference = [index for index, _ in peaks]
    return coefficients


def fitted(fit: Fit, dtype: str) -> list[float]:
    """Rounds one coefficient at a time, and fits the later ones again to make up for it."""
    low, high, count = fit.ranges[dtype]
    grid = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / (2 * _GRID_POINTS)) ** 2 for i in range(_GRID_POINTS)]
    rest = samples = [(x, fit.curve(x), fit.weight(x)) for x in grid]
    coefficients: list[Real] = []
    tail = _remez(rest, count)
    while tail:
        coefficients.append(rounded := mp.fadd(tail.pop(0), 0, prec=_PRECISION[dtype]))
        rest = [(x, (y - rounded) / x, weight * abs(x)) for x, y, weight in rest]
        if tail:  # Remez may fail to converge where the weight vanishes inside the interval
            tail = min(tail, _remez(rest, len(tail)), key=lambda tail: max(map(abs, _errors(tail, rest))))
    bits = -mp.log(max(map(abs, _errors(coefficients, samples))), 2)
    print(f"{fit.name} {dtype}: {float(bits):.1f} bits", file=sys.stderr)
    return [float(coefficient) for coefficient in coefficients]


def fitted_erf_odds(guess: tuple[float, ...] = (0.128, -0.592, 0.2035), q_count: int = 8) -> list[list[float]]:
    """ERF_ODDS_P and _Q, by Levenberg-Marquardt steps. Lawson's reweighting then takes least squares to minimax.

    There are many local minima, so it starts from a `guess` at P.
    """
    counts = len(guess), q_count
    x = 4 * np.sin(np.pi * (np.arange(_GRID_POINTS) + 0.5) / (2 * _GRID_POINTS)) ** 2
    erf = np.vectorize(math.erf)(x)
    p_terms, q_terms = (x[:, None] ** np.arange(1, count + 1) for count in counts)

    def errors_and_slopes(both: Any) -> tuple[Any, Any]:
        p, q = x + p_terms @ both[: counts[0]], 1 + q_terms @ both[counts[0] :]
        slopes = np.hstack([p_terms * q[:, None], -2 * q_terms * p[:, None]]) * (q / (p + q * q) ** 2 / erf)[:, None]
        return p / (p + q * q) / erf - 1, slopes

    root = np.sqrt((x + p_terms @ guess) * (1 - erf) / erf)  # the q that goes with the guess
    weight = (1 - erf) / root
    both = np.concatenate([guess, np.linalg.lstsq(q_terms * weight[:, None], (root - 1) * weight)[0]])
    emphasis, damping = np.ones_like(x), 1e-6
    for step in range(6000):
        errors, slopes = errors_and_slopes(both)
        if step > 2000 and step % 40 == 0:
            emphasis *= (abs(errors) / abs(errors).max() + 0.01) ** 0.25
            emphasis, damping = emphasis / emphasis.max(), 1e-6
        slopes *= emphasis[:, None]
        system = np.vstack([slopes, damping * np.diag(np.linalg.norm(slopes, axis=0))])
        trial = both - np.linalg.lstsq(system, np.pad(errors * emphasis, (0, len(both))))[0]
        if np.linalg.norm(errors_and_slopes(trial)[0] * emphasis) < np.linalg.norm(errors * emphasis):
            both, damping = trial, damping / 2
        else:
            damping = min(damping * 2, 1)
    print(f"ERF_ODDS float32: {-np.log2(abs(errors).max()):.1f} bits", file=sys.stderr)
    return [part.tolist() for part in np.split(both.astype(np.float32), [counts[0]])]


def main() -> None:
    print('"""Minimax polynomials P by dtype, constant term first. Written by tools/fit_polynomials.py."""\n')
    print("from graphc.ir import FLOAT32, FLOAT64")
    for fit in FITS:
        entries = "".join(f"{dtype.upper()}: {tuple(fitted(fit, dtype))}, " for dtype in fit.ranges)
        print(f"\n# {fit.formula}\n{fit.name} = {{{entries}}}")
    print("\n# erf(x) / erfc(x) = (x + x P(x)) / (1 + x Q(x))**2, until erf(x) rounds to 1")
    for name, part in zip("PQ", fitted_erf_odds()):
        print(f"ERF_ODDS_{name} = {{FLOAT32: {tuple(part)}}}")


if __name__ == "__main__":
    main()
