"""The vector math functions, against wider arithmetic."""

import ctypes
import math
from functools import cache

import mpmath
import numpy as np
import pytest

from graphc.backends.llvm.emit import emit_module
from graphc.backends.llvm.jit import Library, compile_assembly, compile_object
from graphc.backends.loops.builder import Builder
from graphc.backends.loops.ir import POINTER
from graphc.backends.loops.vector_math import FUNCTIONS
from graphc.ir import FLOAT32, FLOAT64, INT64
from graphc.target import host_target, named_target

BINARY = "pow", "arctan2", "fmod"
UNARY = [name for name in FUNCTIONS if name not in BINARY]
COUNT = 20_000
MAX_ULP = 4


def runnable_cpus():
    host = host_target()
    if not host.is_x86:
        return ["host"]
    return ["host", "x86-64", *["haswell"] * ("+avx2" in host.features and host.has_fma)]


every_cpu = pytest.mark.parametrize("cpu", runnable_cpus())
every_dtype = pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)


def module(name, dtype, lanes, target):
    builder = Builder("apply", exported=True)
    result, *operands = (builder.param(POINTER) for _ in range(3 if name in BINARY else 2))
    with builder.loop(0, builder.param(INT64)) as step:
        values = [builder.load(builder.offset(operand, step * lanes, dtype), dtype, lanes) for operand in operands]
        builder.store(builder.offset(result, step * lanes, dtype), builder.op(name, *values))
    return emit_module([builder.finish()], target)


@cache
def library(name, dtype, lanes, cpu):
    target = host_target() if cpu == "host" else named_target(cpu)
    return Library(compile_object(module(name, dtype, lanes, target), target), ["apply"])


def native(name, *operands, cpu="host", lanes=8):
    size, steps = len(operands[0]), -(-len(operands[0]) // lanes)
    arrays = [np.resize(array, steps * lanes) for array in (operands[0], *operands)]
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays), ctypes.c_int64)
    signature(library(name, operands[0].dtype, lanes, cpu)["apply"])(*(array.ctypes.data for array in arrays), steps)
    return arrays[0][:size]


def wide_erf(x):
    """NumPy has no erf. Outside the range that goes to mpmath, it is constant or linear."""
    if x.dtype == FLOAT64:
        return np.vectorize(math.erf)(x)
    result = np.where(abs(x) < 1, x * 2 / np.sqrt(4 * np.arctan(x.dtype.type(1))), np.sign(x))
    curved = (abs(x) > 1e-11) & (abs(x) < 7)
    with mpmath.workdps(25):
        result[curved] = [x.dtype.type(str(mpmath.erf(float(item)))) for item in x[curved]]
    return result


def reference(name, *operands):
    wider = FLOAT64 if operands[0].dtype == FLOAT32 else np.longdouble
    return (wide_erf if name == "erf" else getattr(np, name))(*(operand.astype(wider) for operand in operands))


def ulp_errors(actual, exact):
    """Infinite where NaN, an infinity or the sign is wrong."""
    rounded = exact.astype(actual.dtype)
    unit = np.spacing(np.minimum(abs(rounded), np.nextafter(np.finfo(actual.dtype).max, 0, dtype=actual.dtype)))
    errors = np.where(np.isinf(rounded) & (actual == rounded), 0, abs(actual - exact) / unit)
    errors[np.isnan(errors) | (np.signbit(actual) != np.signbit(exact)) | ((exact == 0) & (actual != 0))] = np.inf
    return np.where(np.isnan(actual) & np.isnan(exact), 0, errors)


def with_neighbours(values, dtype, reach=3):
    """The values, the floats around them, and their negatives."""
    bits = np.asarray(values, dtype).view(f"i{dtype.itemsize}")
    near = (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).ravel().view(dtype)
    return np.concatenate([near, -near])


def specials(dtype):
    info = np.finfo(dtype)
    last_odd = 2.0 ** (info.nmant + 1) - 1
    return with_neighbours([0, info.smallest_normal, 0.5, 1, 2, 3, 2.5, last_odd, info.max, np.inf, np.nan], dtype, 1)


def random_bits(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)


def unary_inputs(name, dtype, count):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = np.array(
        [info.maxexp, info.maxexp - 1, info.minexp, info.minexp - info.nmant, info.minexp - info.nmant - 1]
    )
    parts = [
        specials(dtype),
        random_bits(rng, dtype, count),
        rng.normal(0, 1, count),
        rng.normal(0, 1, count) * 2 ** rng.uniform(-30, 12, count),
        1 + rng.normal(0, 1, count // 4) * 2 ** rng.uniform(-info.nmant, 0, count // 4),
        info.smallest_normal * 2 ** rng.uniform(-info.nmant, 2, count // 4),
        with_neighbours([*edges, *(edges * math.log(2))], dtype, 20),
    ]
    if name in ("sin", "cos", "tan"):
        quarters = np.concatenate([np.arange(1, 2000), np.rint(2 ** rng.uniform(10, 45, count // 4))])
        parts += [with_neighbours(quarters * (np.pi / 2), dtype, 1), 2 ** rng.uniform(10, 45, count)]
    if name.startswith("exp"):
        parts.append(rng.uniform(-1.2, 1.2, count) * info.maxexp)
    return [np.concatenate([part.astype(dtype) for part in parts])]


def binary_inputs(dtype, count):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    near_one = 1 + rng.uniform(-0.5, 1, count) * 2 ** rng.uniform(-info.nmant, 0, count)
    bases = np.concatenate([near_one, rng.uniform(0.6, 1.5, count), abs(random_bits(rng, dtype, count))]).astype(dtype)
    pairs = [
        np.meshgrid(specials(dtype), specials(dtype)),
        (random_bits(rng, dtype, count), random_bits(rng, dtype, count)),
        (rng.normal(0, 3, count), rng.normal(0, 3, count)),
        (rng.normal(0, 3, count), rng.integers(-40, 40, count)),
        (bases, rng.uniform(-1.25, 1.05, len(bases)) * info.maxexp / np.log2(bases)),  # results of every size
    ]
    return [np.concatenate([part.ravel().astype(dtype) for part in parts]) for parts in zip(*pairs)]


@cache
def cases(name, dtype, count=COUNT):
    operands = binary_inputs(dtype, count) if name in BINARY else unary_inputs(name, dtype, count)
    return operands, reference(name, *operands)


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@every_cpu
@every_dtype
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_is_within_the_bound(name, dtype, cpu):
    operands, exact = cases(name, dtype)
    actual = native(name, *operands, cpu=cpu)
    errors = ulp_errors(actual, exact)
    worst = errors.argmax()
    assert errors[worst] <= MAX_ULP, f"{name}{[x[worst] for x in operands]} = {actual[worst]!r}, not {exact[worst]}"


@every_dtype
@pytest.mark.parametrize("name", FUNCTIONS)
def test_bits_do_not_depend_on_lanes_or_neighbours(name, dtype):
    operands, _ = cases(name, dtype)
    alone = native(name, *operands, lanes=1)
    order = np.random.default_rng(0).permutation(len(alone))
    for lanes in (2, 8, 64):
        mixed = native(name, *(x[order] for x in operands), lanes=lanes)
        np.testing.assert_array_equal(mixed, alone[order], strict=True)


@every_cpu
@every_dtype
def test_familiar_values_are_exact(dtype, cpu):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    decades = range(11 if dtype == FLOAT32 else 23)
    for name, x, expected in [
        ("exp", [0, -0.0, -np.inf, -1e4, -1e9, info.min, 1e4], [1, 1, 0, 0, 0, 0, np.inf]),
        ("exp2", exponents, np.ldexp(1.0, exponents)),
        ("expm1", [-50, -np.inf], [-1, -1]),
        ("log", [1], [0]),
        ("log2", np.ldexp(1.0, exponents), exponents),
        ("log10", [float(10**n) for n in decades], decades),
        ("tanh", [20, -20, 1e9, np.inf], [1, -1, 1, 1]),
        ("erf", [6, -6, 1e9, np.inf], [1, -1, 1, 1]),
        ("sin", [0, np.pi / 2, -np.pi / 2], [0, 1, -1]),
        ("cos", [0, np.pi, 2 * np.pi], [1, -1, 1]),
        ("arctan", [1, np.inf], [np.pi / 4, np.pi / 2]),
    ]:
        np.testing.assert_array_equal(native(name, np.array(x, dtype), cpu=cpu), np.array(expected, dtype), name)


@every_cpu
@every_dtype
def test_representable_powers_are_exact(dtype, cpu):
    info = np.finfo(dtype)
    triples = [(x, n, x**n) for x in range(-300, 301) for n in range(34) if abs(x**n) <= 2 ** (info.nmant + 1)]
    triples += [(2, n, math.ldexp(1, n)) for n in range(info.minexp - info.nmant, info.maxexp)]
    triples += [(x * x, 0.5, x) for x in range(2000)]
    triples += [(x, 1, x) for x in random_bits(np.random.default_rng(0), dtype, COUNT)]
    x, y, expected = np.array(triples, dtype).T
    np.testing.assert_array_equal(native("pow", x, y, cpu=cpu), expected)


@every_cpu
@every_dtype
def test_fmod_is_exact_where_the_quotient_is_nearly_whole(dtype, cpu):
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.normal(0, 3, 2000), rng.integers(1, 99, 200) * np.finfo(dtype).smallest_subnormal])
    x = with_neighbours(y.astype(dtype) * np.rint(2 ** rng.uniform(0, np.finfo(dtype).nmant + 3, len(y))), dtype, 1)
    y = np.tile(np.repeat(y.astype(dtype), 3), 2)
    assert native("fmod", x, y, cpu=cpu).tobytes() == np.fmod(x, y).tobytes()


@every_cpu
@every_dtype
@pytest.mark.parametrize(("name", "peak"), [("sin", np.pi / 2), ("cos", 0), ("cos", np.pi), ("tanh", 9), ("erf", 4)])
def test_bounded_functions_stay_within_one(name, peak, dtype, cpu):
    rng = np.random.default_rng(0)
    x = peak + rng.normal(0, 1, 10 * COUNT) * 2 ** rng.uniform(-30, 4, 10 * COUNT)
    assert abs(native(name, x.astype(dtype), cpu=cpu)).max() == 1


@every_dtype
@pytest.mark.parametrize(("cpu", "triple"), [("skylake-avx512", "x86_64"), ("generic", "aarch64")])
def test_common_functions_call_nothing(dtype, cpu, triple):
    target = named_target(cpu, f"{triple}-unknown-linux-gnu")
    for name in ("exp", "log", "tanh", "erf"):
        mnemonics = compile_assembly(module(name, dtype, 16, target), target).split()
        assert not {"callq", "bl", "blr"} & set(mnemonics), name
