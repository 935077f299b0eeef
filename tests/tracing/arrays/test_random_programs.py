"""Seeded random NumPy programs, views and in-place writes included, against NumPy."""

import copy
import random

import numpy as np
import pytest
from tracing_checks import assert_same, quietly

import graphc
from graphc.errors import TraceError

DTYPES = ["bool", "int8", "uint8", "int32", "int64", "float32", "float64"]
SHAPES = [(), (1,), (4,), (4,), (3, 4), (3, 4), (4, 4), (3, 1), (2, 3, 4), (0, 4), (17,)]

# Values are small multiples of 1/4 and these calls keep them exact, so that rounding cannot flip a later comparison.
EXACT = """
{a} + {b}; {a} - {scalar}; {scalar} * {a}; -{a}; abs({a}); {a} / 4; {a} // 2; {a} % 3; {a} > {b}; {a} == {b}; {a} & {b}
~{a}; np.maximum({a}, {b}); np.floor({a}); np.sign({a}); np.round({a}); np.clip({a}, 0, {scalar}); {a}.astype('{dtype}')
np.where({a} > 0, {b}, {scalar}); np.logical_or({a}, {b}); np.subtract.outer({a}, {b}); np.maximum.accumulate({a})
np.sum({a}, {axis}); {a}.max({axis}, keepdims=True); np.any({a}, {axis}); np.argmin({a}, {axis}); np.cumsum({a}, {axis})
np.diff({a}, axis={axis}); np.sort({a}, {axis}); np.argsort({a}, {axis}, stable=True); np.median({a}, {axis})
{a} @ {b}; np.dot({a}, {b}); np.outer({a}, {b}); np.einsum('...i,...i', {a}, {b}); np.trace({a}); np.tril({a})
np.concatenate([{a}, {b}], {axis}); np.stack([{a}, {b}]); np.tile({a}, 2); np.repeat({a}, 2, {axis}); np.diag({a})
np.roll({a}, 1, {axis}); np.pad({a}, 1, '{mode}'); np.convolve({a}, {b}); np.searchsorted(np.sort({a}), {b})
{a}[{index}]; {a}[{index}]; {a}[{index}, {index}]; {a}[..., {index}]; {a}.T; np.flip({a}); np.swapaxes({a}, 0, -1)
{a}.reshape(-1); {a}.reshape(2, -1); {a}.ravel(); {a}.flatten(); {a}.copy(); np.asarray({a}); np.squeeze({a})
np.zeros_like({a}); np.zeros({shape}); np.array([{a}, {b}]); np.broadcast_to({a}, {shape}); np.take({a}, [0, -1])
"""
# np.add.at would write even to a read-only view, which `[...] =` before it rules out.
# Before NumPy 2.3 it would also pass a bad index into an empty array, which `[0]` rules out.
WRITES = """
{a}[{index}] = {b}; {a}[{index}] = {scalar}; {a}[..., {index}] += {b}; {a}[{index}, {index}] = {scalar}; {a} += {b}
{a} -= {scalar}; {a}[{a} > 0] = {scalar}; {a}[{a} < 1] *= 2; {a}[{a}.sum(-1) > 0] += 1; np.negative({b}, out={a})
{a}[...] = {a};{a}[0];np.add.at({a}, [0, 0, -1], True)
"""
ROUNDED = """
np.sin({a}); np.tanh({a}); np.sqrt(abs({a})); {a} / {b}; np.hypot({a}, {b}); np.mean({a}, {axis}); np.std({a})
np.linalg.norm({a}); np.interp({a}, [0, 1, 3], [1, 0, 2]); np.logaddexp({a}, {b})
"""
INDICES = ["0", "-1", "1:", "::2", "::-1", ":0", "None", "[0, -1]", "i", "np.array([[i], [0]])"]


def random_program(seed):
    """Each line is tried on NumPy, and is kept if NumPy accepts it and its values stay small."""
    pick = random.Random(seed)
    numbers = np.random.default_rng(seed)
    arguments = {"s": 1.5, "i": np.int64(1)}
    for name in "xyz":
        values = np.asarray(numbers.integers(-12, 12, pick.choice(SHAPES)) / 4)
        arguments[name] = values.astype(np.int64 if pick.random() < 0.5 else float).astype(pick.choice(DTYPES))
    lines, names, results = [], list("xyz"), []

    def run(lines):
        scope = {"np": np, "__name__": "program"}
        body = "".join(f"    {line}\n" for line in [*lines, "return locals()"])
        exec(compile(f"def program({', '.join(arguments)}):\n{body}", "program.py", "exec"), scope)
        return scope["program"]

    def add(table, target=""):
        while True:
            choices = {"a": names[-4:], "b": names, "scalar": ["2", "0.5", "True", "s", "np.float32(2)"]}
            choices |= {"axis": [0, -1], "dtype": DTYPES, "shape": SHAPES, "mode": ["constant", "edge", "wrap"]}
            line = pick.choice(table.strip().replace("\n", "; ").split("; "))
            while "{index}" in line:
                line = line.replace("{index}", pick.choice(INDICES), 1)
            line = target + line.format(**{key: pick.choice(options) for key, options in choices.items()})
            try:
                values = quietly(run([*lines, line]), *copy.deepcopy(list(arguments.values()))).values()
            except (TypeError, ValueError, IndexError, OverflowError):
                continue
            if table is ROUNDED or all(np.size(v) < 500 and np.all(abs(np.asarray(v, float)) < 256) for v in values):
                return lines.append(line)

    for number in range(14):
        if pick.random() < 0.3:
            add(WRITES)
        else:
            add(EXACT, f"v{number} = ")
            names.append(f"v{number}")
    for number in range(2):
        add(ROUNDED, f"r{number} = ")
        results.append(f"r{number}")
    return run([*lines, f"return {', '.join(names + results)}"]), list(arguments.values()), "\n".join(lines)


def agrees(seed, backend):
    """False for a program that is refused because its answer depends on strides."""
    program, arguments, source = random_program(seed)
    ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    try:
        assert_same([graphc.trace(program, seed % 3, backend)(*ours), ours], [quietly(program, *theirs), theirs])
    except Exception as error:
        if isinstance(error, TraceError) and "depends on strides" in str(error):
            return False
        error.add_note(f"seed {seed}, on {[(np.shape(a), np.result_type(a).name) for a in arguments]}:\n{source}")
        raise
    return True


@pytest.mark.parametrize("batch", range(4))
def test_random_programs(backend, batch):
    count = 30 if backend == "interpreter" else 9
    assert sum(agrees(batch * 50 + n, backend) for n in range(count)) >= 0.8 * count
