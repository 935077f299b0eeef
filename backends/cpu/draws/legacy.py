"""The distributions that only `RandomState` has. NumPy has frozen their streams, but does not export them.

Each operation is in NumPy's order and uses the C library, so the bits are the same.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphc.ir import FLOAT64, INT64, DType

from ...kernels.registry import libm
from ...loops.builder import Builder, Variable
from ...loops.ir import Value
from .stream import Stream, either

_log, _log1p, _exp, _pow = map(libm, ("log", "log1p", "exp", "pow"))

_LARGEST_INVERTED_MEAN = 30.0


def _sqrt(x: Value) -> Value:
    return x.builder.op("sqrt", x)


def _floor(x: Value) -> Value:
    return x.builder.op("floor", x)


class _Trials:
    def __init__(self, builder: Builder, dtype: DType = FLOAT64) -> None:
        self._builder, self._result = builder, Variable(builder.const(0, dtype))

    @contextmanager
    def repeated(self) -> Iterator[None]:
        with self._builder.forever():
            yield

    def accept(self, value: Value, condition: Value) -> None:
        self._result.set(value)
        self._builder.leave_if(condition)

    @property
    def accepted(self) -> Value:
        return self._result.get()


def _gauss(stream: Stream) -> Value:
    """Marsaglia's polar method gives two, and the first is kept for the next draw."""

    def pair() -> Value:
        first, second = Variable(zero), Variable(zero)
        with (radius := _Trials(stream.builder)).repeated():
            x, y = (2.0 * stream.double() - 1.0 for _ in range(2))
            first.set(x)
            second.set(y)
            radius.accept(square := x * x + y * y, (square < 1.0) & square.differs(0.0))
        square = radius.accepted
        factor = _sqrt(-2.0 * _log(square) / square)
        stream.spare.set(factor * first.get())
        return factor * second.get()

    zero, has_spare, spare = stream.builder.const(0.0, FLOAT64), stream.has_spare.get(), stream.spare.get()
    stream.has_spare.set(~has_spare)
    stream.spare.set(zero)
    return either(has_spare, lambda: spare, pair)


def _exponential(stream: Stream) -> Value:
    return -_log(1.0 - stream.double())


def _gamma(stream: Stream, shape: Value) -> Value:
    def small() -> Value:
        with (trials := _Trials(builder)).repeated():
            u, v = stream.double(), _exponential(stream)
            with builder.when(u <= 1.0 - shape):
                trials.accept(x := _pow(u, 1.0 / shape), x <= v)
            with builder.otherwise():
                y = -_log((1.0 - u) / shape)
                trials.accept(x := _pow(1.0 - shape + shape * y, 1.0 / shape), x <= v + y)
        return trials.accepted

    def large() -> Value:
        """Marsaglia and Tsang's method. With a NaN it would never end."""
        mode = shape - 1.0 / 3.0
        with (trials := _Trials(builder)).repeated():
            x = _gauss(stream)
            root = 1.0 + 1.0 / _sqrt(9.0 * mode) * x
            with builder.when(~(root <= 0.0)):
                v, u = root * root * root, stream.double()
                trials.accept(mode * v, (u < 1.0 - 0.0331 * (x * x) * (x * x)) | v.differs(v))
                builder.leave_if(_log(u) < 0.5 * x * x + mode * (1.0 - v + _log(v)))
        return trials.accepted

    builder = stream.builder
    return either(
        shape < 1.0,
        lambda: either(shape.equals(0.0), lambda: abs(shape), small),
        lambda: either(shape.equals(1.0), lambda: _exponential(stream), large),
    )


def _beta(stream: Stream, a: Value, b: Value) -> Value:
    def by_powers() -> Value:
        """Jöhnk's method, in logarithms if both powers underflow."""
        with (trials := _Trials(builder)).repeated():
            u, v = stream.double(), stream.double()
            x, y = _pow(u, 1.0 / a), _pow(v, 1.0 / b)
            with builder.when(x + y > 0.0):
                trials.accept(x / (x + y), x + y <= 1.0)
            with builder.otherwise():
                most = builder.greatest(*(logs := (_log(u) / a, _log(v) / b)))
                x, y = (logarithm - most for logarithm in logs)
                trials.accept(_exp(x - _log(_exp(x) + _exp(y))), u.equals(u))
        return trials.accepted

    builder = stream.builder
    return either((a <= 1.0) & (b <= 1.0), by_powers, lambda: (x := _gamma(stream, a)) / (x + _gamma(stream, b)))


def _chisquare(stream: Stream, df: Value) -> Value:
    return 2.0 * _gamma(stream, df / 2.0)


def _noncentral_chisquare(stream: Stream, df: Value, nonc: Value) -> Value:
    builder, shifted = stream.builder, (df > 1.0) & nonc.differs(0.0)
    more = either(shifted, lambda: builder.const(-1), lambda: 2 * stream.numpy("poisson", nonc / 2.0, result=INT64))
    central = _chisquare(stream, df + more.to(FLOAT64))
    return either(
        shifted,
        lambda: central + (x := _gauss(stream) + _sqrt(nonc)) * x,
        lambda: builder.where(nonc.equals(nonc), central, nonc),
    )


def _wald(stream: Stream, mean: Value, scale: Value) -> Value:
    y = mean * (normal := _gauss(stream)) * normal
    x = mean + mean / (2.0 * scale) * (y - _sqrt(4.0 * scale * y + y * y))
    return stream.builder.where(stream.double() <= mean / (mean + x), x, mean * mean / x)


def _geometric(stream: Stream, p: Value) -> Value:
    def inverted() -> Value:
        return stream.builder.op("ceil", _log1p(-stream.double()) / _log(1.0 - p)).to(INT64)

    return either(p >= 1 / 3, lambda: stream.numpy("geometric_search", p, result=INT64), inverted)


def _binomial(stream: Stream, n: Value, p: Value) -> Value:
    rarer = stream.builder.where(p <= 0.5, p, 1.0 - p)
    is_small = rarer * n.to(FLOAT64) <= _LARGEST_INVERTED_MEAN
    count = either(is_small, lambda: _inverted_binomial(stream, n, rarer), lambda: _btpe(stream, n, rarer))
    return stream.builder.where(p <= 0.5, count, n - count)


def _inverted_binomial(stream: Stream, n: Value, p: Value) -> Value:
    builder, trials, q = stream.builder, n.to(FLOAT64), 1.0 - p
    none, mean = _exp(trials * _log(q)), trials * p
    bound = builder.least(trials, mean + 10.0 * _sqrt(mean * q + 1.0)).to(INT64)
    count, mass, left = Variable(builder.const(0)), Variable(none), Variable(stream.double())
    with builder.forever():
        builder.leave_if(~(left.get() > mass.get()))
        count.set(k := count.get() + 1)
        with builder.when(k > bound, unlikely=True):
            count.set(0)
            mass.set(none)
            left.set(stream.double())
        with builder.otherwise():
            left.set(left.get() - mass.get())
            mass.set((n - k + 1).to(FLOAT64) * p * mass.get() / (k.to(FLOAT64) * q))
    return count.get()


def _btpe(stream: Stream, count: Value, p: Value) -> Value:
    """Kachitvichyanukul and Schmeiser's method: a triangle, two parallelograms and two exponential tails."""
    builder, n, q = stream.builder, count.to(FLOAT64), 1.0 - p
    peak, variance = n * p + p, n * p * q
    mode, triangle = _floor(peak), _floor(2.195 * _sqrt(variance) - 4.6 * q) + 0.5
    middle, height = mode + 0.5, 0.134 + 20.5 / (15.3 + mode)
    left, right = middle - triangle, middle + triangle
    left_rate, right_rate = (
        a * (1.0 + a / 2.0) for a in ((peak - left) / (peak - left * p), (right - peak) / (right * q))
    )
    body = triangle * (1.0 + 2.0 * height)
    with_left = body + height / left_rate
    with (trials := _Trials(builder)).repeated():
        u, v = stream.double() * (with_left + height / right_rate), stream.double()
        trials.accept(_floor(middle - triangle * v + u), ~(u > triangle))
        with builder.when(u <= body):
            x = left + (u - triangle) / height
            y, level = Variable(_floor(x)), Variable(v * height + 1.0 - abs(mode - x + 0.5) / triangle)
            is_candidate = Variable(level.get() <= 1.0)
        with builder.otherwise():
            is_left = u <= with_left
            y.set(_floor(builder.where(is_left, left + _log(v) / left_rate, right - _log(v) / right_rate)))
            level.set(builder.where(is_left, v * (u - body) * left_rate, v * (u - with_left) * right_rate))
            is_candidate.set(builder.where(is_left, y.get() >= 0.0, y.get() <= n) & v.differs(0.0))
        with builder.when(is_candidate.get()):
            trials.accept(y.get(), _is_under_binomial(y.get(), level.get(), n, p, mode))
    return trials.accepted.to(INT64)


def _is_under_binomial(y: Value, level: Value, n: Value, p: Value, mode: Value) -> Value:
    """Whether the probability of y, relative to that of the mode, reaches the level."""

    def by_products() -> Value:
        ratio, odds = Variable(builder.const(1.0, FLOAT64)), p / q
        with builder.loop(builder.least(mode, y).to(INT64) + 1, builder.greatest(mode, y).to(INT64) + 1) as step:
            factor = odds * (n + 1.0) / step.to(FLOAT64) - odds
            ratio.set(builder.where(mode < y, ratio.get() * factor, ratio.get() / factor))
        return ~(level > ratio.get())

    def by_stirling() -> Value:
        """With the constants and the signs of the paper, which `Generator` has since corrected."""
        ends = mode + 1.0, n + 1.0 - mode, y + 1.0, n - y + 1.0
        bound = (mode + 0.5) * _log(ends[0] / ends[2]) + (n - mode + 0.5) * _log(ends[1] / ends[3])
        bound += (y - mode) * _log(ends[3] * p / (ends[2] * q))
        for x in ends:
            square = x * x
            bound += (13680.0 - (462.0 - (132.0 - (99.0 - 140.0 / square) / square) / square) / square) / x / 166320.0
        return ~(_log(level) > bound)

    def by_squeeze() -> Value:
        slack = k / variance * ((k * (k / 3.0 + 0.625) + 1 / 6) / variance + 0.5)
        normal = -k * k / (2.0 * variance)
        is_under = _log(level) < normal - slack
        return either(is_under | (_log(level) > normal + slack), lambda: is_under, by_stirling)

    builder, q, k = y.builder, 1.0 - p, abs(y - mode)
    variance = n * p * q
    return either((k > 20.0) & (k < variance / 2.0 - 1.0), by_squeeze, by_products)


SAMPLERS: dict[str, Callable[..., Value]] = {
    "beta": _beta,
    "binomial": _binomial,
    "chisquare": _chisquare,
    "exponential": lambda s, scale: scale * _exponential(s),
    "f": lambda s, above, below: _chisquare(s, above) * below / (_chisquare(s, below) * above),
    "gamma": lambda s, shape, scale: scale * _gamma(s, shape),
    "geometric": _geometric,
    "lognormal": lambda s, mean, sigma: _exp(mean + sigma * _gauss(s)),
    "negative_binomial": lambda s, n, p: s.numpy("poisson", (1.0 - p) / p * _gamma(s, n), result=INT64),
    "noncentral_chisquare": _noncentral_chisquare,
    "noncentral_f": lambda s, a, b, nonc: _noncentral_chisquare(s, a, nonc) * b / (_chisquare(s, b) * a),
    "normal": lambda s, loc, scale: loc + scale * _gauss(s),
    "pareto": lambda s, a: _exp(_exponential(s) / a) - 1.0,
    "power": lambda s, a: _pow(1.0 - _exp(-_exponential(s)), 1.0 / a),
    "rayleigh": lambda s, scale: scale * _sqrt(-2.0 * _log1p(-s.double())),
    "standard_cauchy": lambda s: _gauss(s) / _gauss(s),
    "standard_exponential": _exponential,
    "standard_gamma": _gamma,
    "standard_normal": _gauss,
    "standard_t": lambda s, df: _sqrt(df / 2.0) * _gauss(s) / _sqrt(_gamma(s, df / 2.0)),
    "wald": _wald,
    "weibull": lambda s, a: either(a.equals(0.0), lambda: abs(a), lambda: _pow(_exponential(s), 1.0 / a)),
}
