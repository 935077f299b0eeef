"""Fits the polynomials of the special functions, and prints graphc/ops/special/coefficients.py.

python tools/fit_special.py | ruff format - > graphc/ops/special/coefficients.py
"""

import sys
from typing import Any

import mpmath as mp

mp.mp.prec = 200


def scaled_erfc(t: Any) -> Any:
    x = 3.75 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def log_gamma_slope(r: Any) -> Any:
    return mp.loggamma(2 + r) / r if abs(r) > 1e-30 else mp.digamma(2)


def inverse_erf(w: Any) -> Any:
    """The y for which -log(1 - erf(y)**2) is w."""
    tail = mp.exp(-w) / (1 + mp.sqrt(-mp.expm1(-w)))
    return mp.findroot(lambda y: mp.log(mp.erfc(y) / tail), mp.sqrt(w) * 0.9)


FITS = {
    "ERFCX": ("(1 + 2x) erfcx(x), in (x - 3.75) / (x + 3.75)", scaled_erfc, [-1, 1 - mp.mpf(2) ** -60], 25),
    "LOG_GAMMA": ("lgamma(2 + r) / r, for r within 1/2 of 0", log_gamma_slope, [-0.5, 0.5], 18),
    "ERFINV_MIDDLE": (
        "erfinv(x) / x, in w - 6, where w = -log(1 - x**2) is at most 12",
        lambda t: inverse_erf(t + 6) / mp.sqrt(-mp.expm1(-t - 6)),
        [-6, 6],
        34,
    ),
    "ERFINV_TAIL": (
        "erfinv(x) / sqrt(w), in w**(-1/4) - 3/8, for w from 12 to 750",
        lambda t: inverse_erf(w := (t + 0.375) ** -4) / mp.sqrt(w),
        [750**-0.25 - 0.375, 12**-0.25 - 0.375],
        29,
    ),
}

if __name__ == "__main__":
    print('"""Polynomials, highest power first. tools/fit_special.py writes this file."""\n')
    for name, (meaning, curve, interval, count) in FITS.items():
        coefficients, error = mp.chebyfit(curve, interval, count, error=True)
        print(f"{name} = {tuple(map(float, coefficients))}\n" + f'"""{meaning}."""\n')
        print(name, mp.nstr(error, 2), file=sys.stderr)
