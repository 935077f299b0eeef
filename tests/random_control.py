"""Seeded random Python programs with nested loops, branches, early exits and aliased writes, and a judge for them.

All their numbers stay small and whole, so no rounding can excuse a difference from the untraced run.
"""

import copy
import linecache
import random
import sys
import types
import warnings
from unittest import mock

import numpy as np

import graphc
from graphc.errors import TraceError
from graphc.tracing.control import loops

LENGTH, ROWS = 24, 6
VECTORS = {"a": LENGTH, "b": LENGTH, "own": LENGTH, "middle": 12, "row": LENGTH, "column": ROWS, "state.v": LENGTH}
FLOATS, INTS = ["x", "y", "z", "state.total"], ["u", "v", "state.count"]
CALLS = 3

PROLOGUE = """
def clamp(value, most):
    if value > most:
        return most
    if value < -most:
        return -most
    return value


def find(values, wanted):
    for position, value in enumerate(values):
        if value == wanted:
            return position
    return -1


def bump(values, position, amount):
    while amount > 0:
        values[position] = (values[position] + 1) % 7
        amount -= 2


def program(a, b, m, k, s, state):
    own, middle, row, column = b * 2, a[5:17], m[2], m[:, 3]
"""


class Writer:
    def __init__(self, seed):
        self.random, self.lines, self.depth = random.Random(seed), [], 1
        self.indices = []
        """The loop variables in scope, each with a bound above it."""
        self.items, self.loops, self.statements, self.trips = [], 0, 0, 1

    def source(self):
        self.line(f"x, y, z = {self.pick('0.0', 'a[0]', 's')}, {self.pick('1.0', 'b[1]')}, float(a[2])")
        self.line(f"u, v = {self.pick('0', 'k[0]')}, {self.pick('1', 'int(k[1])')}")
        self.loop()
        self.block(self.random.randint(0, 3))
        self.line("return x, y, z, u, v, own")
        return PROLOGUE + "\n".join(self.lines) + "\n"

    def pick(self, *choices):
        chosen = self.random.choice(choices)
        return chosen() if callable(chosen) else chosen

    def small(self, low=0, high=5):
        return self.random.randint(low, high)

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def index(self, length):
        fitting = [name for name, bound in self.indices if bound <= length]
        if fitting and self.random.random() < 0.6:
            name = self.pick(*fitting)
            return self.pick(name, name, f"{name} - 1", f"{length - 1} - {name}")
        return self.pick(lambda: str(self.small(-2)), lambda: f"{self.integer(1)} % {length}")

    def element(self):
        name = self.pick(*VECTORS, "m")
        return f"m[{self.index(ROWS)}, {self.index(LENGTH)}]" if name == "m" else f"{name}[{self.index(VECTORS[name])}]"

    def span(self, length):
        """Of a length that is an int, or a loop variable."""
        name = self.pick("a", "b", "own", "row", "state.v", lambda: f"m[{self.index(ROWS)}]")
        if isinstance(length, str):
            return self.pick(f"{name}[:{length}]", f"{name}[{LENGTH} - {length}:]", f"{name}[1:{length} + 1]")
        fitting = [index for index, bound in self.indices if bound + length <= LENGTH]
        start = self.pick(*fitting, self.small(0, LENGTH - length))
        return f"{name}[{start}:{start} + {length}]{self.pick('', '', '[::-1]')}"

    def span_length(self):
        return self.pick(*(name for name, bound in self.indices if bound < LENGTH), 3, 9, LENGTH)

    def integer(self, depth=2):
        leaves = [*INTS, *(name for name, _ in self.indices * 2), lambda: str(self.small())]
        if not depth:
            return self.pick(*leaves)
        return self.pick(
            *leaves,
            lambda: f"k[{self.index(LENGTH)}]",
            lambda: f"({self.integer(depth - 1)} {self.pick('+', '-', '*')} {self.integer(depth - 1)})",
            lambda: f"({self.integer(depth - 1)} // {self.small(1)})",
            lambda: f"{self.pick('min', 'max')}({self.integer(depth - 1)}, {self.integer(depth - 1)})",
            lambda: f"int({self.number(depth - 1)})",
        )

    def number(self, depth=2):
        leaves = [*FLOATS, *self.items, "s", self.element, self.element, lambda: f"{self.small()}.0"]
        if not depth:
            return self.pick(*leaves)

        def part():
            return self.number(depth - 1)

        return self.pick(
            lambda: self.pick(*leaves),
            lambda: self.pick(*leaves),
            lambda: f"({part()} {self.pick('+', '-', '*')} {part()})",
            lambda: f"({part()} + {self.integer(depth - 1)})",
            lambda: f"({part()} if {self.condition(0)} else {part()})",
            lambda: self.pick(f"clamp({part()}, 4.0)", f"abs({part()})", f"max({part()}, {part()})"),
            lambda: f"{self.span(self.span_length())}.sum()",
            lambda: f"({self.span(length := self.span_length())} @ {self.span(length)})",
        )

    def condition(self, depth=1):
        def comparison():
            operand = self.pick(lambda: self.number, lambda: self.integer)
            return f"{operand(depth)} {self.pick('<', '>', '==', '!=', '>=')} {operand(0)}"

        if not depth:
            return comparison()
        return self.pick(
            *(comparison, comparison, comparison),
            lambda: f"{self.condition(0)} {self.pick('and', 'or')} {self.pick('', 'not ')}{self.condition(0)}",
            lambda: f"1 < {self.number(0)} <= 5",
            lambda: f"{self.integer(1)} % {self.small(2)}",
        )

    def block(self, count):
        for _ in range(count):
            self.statement()

    def indented(self, header, write):
        self.line(header)
        self.depth += 1
        write()
        self.depth -= 1

    def statement(self):
        self.statements += 1
        is_roomy = self.depth < 5 and self.statements < 12
        nested = [self.branch, self.branch, self.exit, *[self.loop] * (2 if self.loops < 3 else 0)] * is_roomy
        self.pick(self.assignment, self.assignment, self.write, self.write, self.write, *nested)

    def assignment(self):
        self.line(
            self.pick(
                lambda: f"{self.pick(*FLOATS)} = {self.number()} % 11",
                lambda: f"{(name := self.pick(*FLOATS))} = ({name} + {self.number()}) % 11",
                lambda: f"{self.pick(*INTS)} = {self.integer()} % 13",
                lambda: f"{self.pick(*INTS)} += 1",
                lambda: self.pick("x, y = y, x", "u, v = v, (u + v) % 9", f"u = find(k, {self.integer(0)})"),
            )
        )

    def write(self):
        length = self.span_length()
        self.line(
            self.pick(
                lambda: f"{self.element()} = {self.number()} % 7",
                lambda: f"{self.element()} = {self.number()} % 7",
                lambda: f"{self.element()} += {self.number(1)} % 2",
                lambda: f"{self.element()} = {self.element()}",
                lambda: f"k[{self.index(LENGTH)}] = {self.integer()} % 9",
                lambda: f"{self.span(length)}[:] = {self.span(length)}",
                lambda: f"{self.span(length)}[:] = ({self.span(length)} * {self.number(0)} + {self.span(length)}) % 7",
                lambda: self.pick("own = (own + a) % 7", "m[:, 0] = column[::-1]", "middle %= 3", "own[:] = row"),
                lambda: f"bump({self.pick('a', 'own', 'row')}, {self.index(LENGTH)}, {self.integer(0)} % 5)",
            )
        )

    def branch(self):
        for header in [f"if {self.condition()}:", f"elif {self.condition()}:", "else:"][:: self.pick(1, 2, 2, 3, 3)]:
            self.indented(header, lambda: self.block(self.small(1, 2)))

    def exit(self):
        rare = f"{self.number(1)} == {self.small(5, 10)} and {self.condition(0)}"
        leaving = self.pick(*["break", "continue"] * 3 * bool(self.loops), "return", "raise", "assert")
        if leaving == "assert":
            self.line(f"assert not ({rare}), 'assertion {len(self.lines)}'")
            return
        texts = {"return": "return y, x, z, v, u, own", "raise": "raise ValueError(f'u is {u}')"}
        test = rare if leaving in texts else self.condition()
        self.indented(f"if {test}:", lambda: self.line(texts.get(leaving, leaving)))

    def loop(self):
        name, item, indices, items, trips = f"i{self.loops}", f"e{self.loops}", self.indices, self.items, self.trips
        count = self.pick(*(each for each in (2, ROWS, 12, 23, LENGTH, 100) if each * trips < 4000), 2)
        outer, bound = self.pick(*indices, (self.small(), 6))
        vector = self.pick(*VECTORS)
        header, bound = self.pick(
            *[(f"for {name} in range({count}):", count)] * 4,
            (f"for {name} in range({count - 1}, 0, -{self.small(1, 2)}):", count),
            (f"for {name} in range({outer}):", bound),
            (f"for {name} in range({outer} + 1, {count}):", count),
            (f"for {name} in range({self.integer(1)} % {count}):", count),
            (f"for {name}, {item} in enumerate({vector}):", VECTORS[vector]),
            (f"for {name}, {item} in zip(range({count}), reversed({vector})):", count),
            (f"while {name} < {count - 1} and ({self.pick(self.condition, 'True')}):", count),
        )
        is_while = header.startswith("while")

        def body():
            if is_while:
                self.line(f"{name} += 1")
            self.block(self.small(1, 3))

        if is_while:
            self.line(f"{name} = -1")
        self.indices, self.items = [*indices, (name, bound)], items + [item] * (item in header)
        self.loops, self.trips = self.loops + 1, trips * bound
        self.indented(header, body)
        self.indices, self.items, self.loops, self.trips = indices, items, self.loops - 1, trips
        if self.random.random() < 0.1:
            self.indented("else:", self.assignment)


class ArrayLoopWriter(Writer):
    """Short nests with regular subscripts and running totals, whose steps are often independent, or nearly so."""

    def index(self, length):
        fitting = [(name, bound) for name, bound in self.indices if bound <= length]
        if not fitting or self.random.random() < 0.15:
            return str(self.small())
        name, bound = self.pick(*fitting, fitting[-1])
        others = [f"{name} + {other}" for other, more in self.indices if bound + more <= length]
        shifted = [f"{name} + 1"] * (bound < length) + [f"2 * {name} + {self.small(0, 1)}"] * (2 * bound <= length)
        return self.pick(name, name, name, f"{length - 1} - {name}", *shifted, *others)

    def integer(self, depth=2):
        return self.pick(*(name for name, _ in self.indices), f"k[{self.index(LENGTH)}]", str(self.small()))

    def number(self, depth=2):
        def part():
            return self.number(depth - 1)

        if not depth:
            return self.pick(self.element, self.element, self.element, self.pick("s", "z", *self.items))
        return self.pick(
            part,
            lambda: f"({part()} {self.pick('+', '-', '*')} {self.pick(part, part, self.integer)})",
            lambda: f"({part()} if {self.condition(0)} else {part()})",
            lambda: f"{self.span(self.pick(3, 9))}.{self.pick('sum', 'max')}()",
        )

    def statement(self):
        self.statements += 1
        nested = [self.branch, *[self.loop] * (2 if self.loops < 3 else 0)] * (self.depth < 5 and self.statements < 5)
        self.pick(self.assignment, self.write, *nested)

    def assignment(self):
        name, term = self.pick("x", "y", "state.total"), f"{self.number()} % 4"
        self.line(
            self.pick(
                *(f"{name} {operator} {term}" for operator in ("+=", "-=", "=")),
                f"{name} = {self.pick('min', 'max')}({self.pick(f'{name}, {term}', f'{term}, {name}')})",
                f"{self.pick(*INTS)} += {self.integer()}",
                f"assert {self.number(1)} != 11, 'assertion {len(self.lines)}'",
            )
        )

    def write(self):
        target = self.pick(self.element, self.element, self.element, lambda: f"{self.span(self.pick(1, 3))}[:]")
        self.line(f"{target} {self.pick('=', '+=')} {self.number()} % 4")

    def loop(self):
        name, indices, count = f"i{self.loops}", self.indices, self.pick(5, ROWS, 12, 23, LENGTH)
        outer, bound = self.pick(*indices, (count, count))
        whole = f"range({count})", count
        steps, bound = self.pick(
            *(whole, whole, (f"range({count - 1}, 0, -{self.small(1, 2)})", count)),
            *((f"range({outer})", bound), (f"range({outer} + 1, {count})", count)),
        )
        self.indices, self.loops = [*indices, (name, bound)], self.loops + 1
        self.indented(f"for {name} in {steps}:", lambda: self.block(self.pick(1, 1, 2)))
        self.indices, self.loops = indices, self.loops - 1


def source_of(seed):
    return (ArrayLoopWriter if seed % 2 else Writer)(seed).source()


def function_of(source, name="program"):
    file = f"<random program {hash(source)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), scope := {"np": np, "__name__": "programs"})
    return scope[name]


def arguments(generator):
    a, b, v, *rows = generator.integers(0, 7, (3 + ROWS, LENGTH)).astype(float)
    state = types.SimpleNamespace(v=v.copy(), total=0.0, count=0)
    return a.copy(), b.copy(), np.array(rows), generator.integers(0, 9, LENGTH), float(generator.integers(5)), state


def contents(args):
    return [np.array(x).tolist() for x in (*args[:-1], *vars(args[-1]).values())]


def outcome(function, args):
    try:
        return [(np.asarray(x).dtype.kind, np.array(x).tolist()) for x in function(*args)], contents(args)
    except (AssertionError, ValueError, IndexError) as error:
        if isinstance(error, TraceError):
            raise
        return "IndexError" if isinstance(error, IndexError) else repr(error), contents(args)


def fault_of(seed, source=None):
    """None if the traced program does as the plain one. A TraceError passes through."""
    function, generator = function_of(source or source_of(seed)), np.random.default_rng(seed)
    traced, state = graphc.trace(function, opt_level=(2, 2, 1, 2, 0)[seed % 5]), arguments(generator)[-1]
    budget = (1, 30, 1, 1, 300, 1)[seed % 6]  # so that short loops are rolled too, and run in several blocks
    with (
        mock.patch.multiple(loops, _UNROLLED_STEPS=budget, _UNROLLED_INNER_STEPS=budget),
        mock.patch.object(sys.modules["graphc.passes.vectorize"], "_BLOCK", (2**22, 40)[seed % 7 < 2]),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        for call in range(CALLS):
            args = *arguments(generator)[:-1], state
            before, (result, after) = contents(args), outcome(function, copy.deepcopy(args))
            expected = result, before if isinstance(result, str) else after
            if (found := outcome(traced, args)) != expected:
                return f"call {call} gives {found}, not {expected}"
    return None
