"""Random NumPy programs that read and write parts of their arrays, in loops and branches too.

Values are small whole numbers, so that every order of arithmetic gives the same bits.
"""

import random
import textwrap

import numpy as np

import graphc

ARRAYS = ["a", "b", "c"]
DEPTH = 2
SHAPES = [(20, 3), (18, 18), (40, 32), (300, 5)]


class Writer:
    def __init__(self, seed, differentiable):
        self.random = random.Random(seed)
        self.rows, self.columns = self.random.choice(SHAPES)
        self.differentiable = differentiable
        self.bodies = 0

    def pick(self, *choices):
        return self.random.choice(choices)

    def array(self):
        return self.pick(*ARRAYS, "a", "a")

    def index(self):
        fixed = str(self.random.randrange(-self.rows, self.rows))
        return self.pick(fixed, "i", "i", f"(i + 1) % {self.rows}", f"(i * 3) % {self.rows} - {self.rows}")

    def row(self, depth=2):
        if depth and self.random.random() < 0.5:
            operator = self.pick("+", "-", "*" if self.differentiable else "+")
            return self.bounded(f"{self.row(depth - 1)} {operator} {self.row(depth - 1)}")
        x, start = self.array(), self.random.randrange(self.rows)
        flat = f"{x}.reshape(-1)[{start}:{start + self.columns}]"
        return self.pick("r", "s", *[f"{x}[{self.index()}]"] * 4, f"{x}[{self.index()}, ::-1]", flat, f"{x}.max(0)")

    def bounded(self, value):
        return f"np.sin({value})" if self.differentiable else f"(({value}) % 101)"

    def statements(self, count, depth):
        return "\n".join(self.statement(depth) for _ in range(count))

    def statement(self, depth):
        if depth and self.random.random() < 0.3:
            return self.control(depth - 1)
        if depth == DEPTH and self.random.random() < 0.3:
            x, view = self.array(), self.pick(".reshape(-1)", ".reshape(-1)", ".T", "[::2]", "[2]", "")
            fresh = self.pick("", f"{x} = {self.bounded(f'{x} + {self.array()}')}\n")
            return f"{fresh}kept.append({x}{view}.copy())"
        x, y, row, start = self.array(), self.array(), self.row(), self.random.randrange(self.rows - 3)
        return self.pick(
            *[f"{x}[{self.index()}] = {row}"] * 5,
            f"{x}[{self.index()}] += {row}",
            f"{x}[{self.index()}, 1] = {row}[0]",
            f"{x}[{start}, 1:] = {x}[{start}, :-1]",
            f"{x}[{start}:{start + 2}] = {y}[{start + 1}:{start + 3}]",
            f"{x}[:, 0] = {y}[::-1, 1]",
            f"{x}[{start + 2}:{start}:-1, ::2] = {row}[::2]",
            f"{x}.reshape(-1)[{self.index()}] = {row}[1]",
            f"{x}.T[1, {self.index()}] = {row}[2]",
            f"{x}[(i + np.arange(3)) % {self.rows}] = {y}[:3] + {row}",
            f"np.add.at({x}, np.array([0, 1, 0]) * i, {row})",
            f"{x} = {y}.copy()",
            f"{x}, {y} = {y}, {x}",
            f"{x} = {self.bounded(f'{x} + {y}')}",
            *[f"{self.pick('r', 's')} = {row} + 0"] * 3,
        )

    def control(self, depth):
        self.bodies += 1
        name, state = f"body{self.bodies}", "a, b, c, r, s"
        carried = ", ".join([*self.random.sample(ARRAYS, self.pick(1, 2, 3)), "r", "s"])
        # What is not carried is read from outside, and a body may write only to a copy of that.
        outer = [x for x in ARRAYS if x not in carried]
        kept = "".join(f"{name}_{x} = {x}\n" for x in outer)
        copies = "".join(f"{x} = {name}_{x}.copy()\n" for x in outer)

        def define(suffix, parameters, opening, result):
            lines = f"{opening}\n{copies}{self.statements(self.pick(1, 2, 4), depth)}\nreturn {result}"
            return f"def {name}{suffix}({parameters}):\n{textwrap.indent(lines, '    ')}\n"

        kind = self.pick("scan", "scan", "cond", "scan" if self.differentiable else "while")
        if kind == "scan":
            body = define("", "carry, i", f"{carried} = carry", f"({carried}), {self.row()} + 0")
            call = f"graphc.scan({name}, ({carried}), np.arange({self.pick(1, 2, 3, 5)}), reverse={self.pick(0, 1)})"
            ending = f"({carried}), ys = {call}\nr = {self.bounded('r + ys.sum(0)')}"
        elif kind == "while":
            body = define("", "carry", f"i, {carried} = carry", f"i + 1, {carried}")
            ending = f"_, {carried} = graphc.while_loop(lambda carry: carry[0] < 4, {name}, (i % 6, {carried}))"
        else:
            body = define("_then", carried, "", carried) + define("_else", carried, "", carried)
            otherwise = self.pick(f"{name}_else", "lambda *same: same")
            ending = f"{carried} = graphc.cond(i % 2 == 0, {name}_then, {otherwise}, {carried})"
        return f"{kept}{body}{ending}\n{state} = (np.array(x) for x in ({state}))"


def random_program(seed, differentiable=False):
    """Its source, the function, and what makes its arguments from the index `i`."""
    writer = Writer(seed, differentiable)
    made = writer.pick("np.zeros_like(a)", "a + 1", "b.copy()", f"np.ones(({writer.rows}, {writer.columns}))")
    results = ", ".join(writer.random.sample([*ARRAYS, "r", "s"], writer.pick(1, 2, 3)))
    lines = (
        f"c, s, kept = {made}, r + 1, []\n{writer.statements(writer.pick(1, 3, 6, 12), DEPTH)}\nreturn {results}, *kept"
    )
    source, names = f"def program(a, b, r, i):\n{textwrap.indent(lines, '    ')}", {"np": np, "graphc": graphc}
    exec(source, names)

    def arguments(i):
        rng, shape = np.random.default_rng([seed, i]), (writer.rows, writer.columns)
        arrays = [rng.integers(0, 100, size).astype(float) for size in (shape, shape, shape[1:])]
        return [*(rng.normal(size=x.shape) if differentiable else x for x in arrays), np.int64(i)]

    return source, names["program"], arguments
