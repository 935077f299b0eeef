"""Running totals of reductions. The error of a sum does not grow with its length."""

import math

from graphc import ops
from graphc.ir import BOOL, FLOAT32, FLOAT64, INT32, DType, Op, as_dtype, is_float, working_dtype
from graphc.ir.sizes import is_open, proved

from ...kernels.arithmetic import apply, convert
from ...kernels.formulas import identity_of
from ...loops.builder import Builder, Variable
from ...loops.index import next_power_of_two
from ...loops.ir import Value

TERMS_BETWEEN_FLUSHES = 8
_COMPENSATED_TERMS = 16
_SETTLING_TERMS = 64
_BYTE = as_dtype("uint8")


class Accumulator:
    """A long sum is flushed now and then to a better total: a float64 one, or for float64 a compensated one."""

    def __init__(self, builder: Builder, combiner: Op, dtype: DType, lanes: int, terms: int, running: bool) -> None:
        """`terms` is the number that each lane receives."""
        self._builder, self._combiner = builder, combiner
        wide = is_float(dtype) and (running or combiner is ops.mul) and combiner in (ops.add, ops.mul)
        # LLVM would pack and unpack a vector of bools at each step of the loop.
        self._dtype = FLOAT64 if wide else _BYTE if dtype == BOOL else working_dtype(dtype)
        # Not a byte's own identity: a minimum would take its first True, which is less than 255, as settling it.
        identity = int(identity_of(combiner, BOOL)) if dtype == BOOL else identity_of(combiner, self._dtype)
        self._identity = builder.const(identity, self._dtype, lanes)
        self._partial = Variable(self._identity)
        longest = TERMS_BETWEEN_FLUSHES if self._dtype == FLOAT32 else _COMPENSATED_TERMS
        self.flushes = combiner is ops.add and is_float(dtype) and not running and not proved(terms <= longest)
        self.settles = dtype == BOOL and not running and not proved(terms <= _SETTLING_TERMS)
        """Whether one term can decide its result, as for `any` and `all`, and leave enough others to skip."""
        self._total, self._lost = (
            Variable(builder.const(0, FLOAT64, lanes)) if self.flushes else None for _ in range(2)
        )

    def add(self, term: Value, count: int) -> Value:
        """Takes in the first `count` lanes of `term`."""
        builder, lanes = self._builder, self._identity.lanes
        term = convert(term, self._dtype)
        if is_open(count):
            term = builder.where(builder.lane_numbers(lanes, INT32) < count, term, self._identity)
        elif count < lanes:
            width = max(next_power_of_two(count), 2)
            padding = builder.const(self._identity.detail, self._dtype, width)
            picks = [lane if lane < count else width for lane in range(lanes)]
            term = builder.shuffle(builder.splat(term, width), padding, picks)
        self._partial.set(result := self._combined(term, self._partial.get()))
        return result

    def add_product(self, a: Value, b: Value) -> None:
        """Of whole vectors."""
        self._partial.set(apply(ops.fma, self._dtype, a, b, self._partial.get()))

    def is_settled(self) -> Value:
        return self._builder.any(self._partial.get().differs(self._identity))

    def flush(self) -> None:
        if self._total is None or self._lost is None:
            return
        partial, before = self._partial.get().to(FLOAT64), self._total.get()
        self._total.set(total := before + partial)
        self._partial.set(self._identity)
        if self._dtype == FLOAT64:
            taken = total - before
            self._lost.set(self._lost.get() + ((before - (total - taken)) + (partial - taken)))

    def result(self, across_lanes: bool) -> Value:
        builder, value = self._builder, (self._total or self._partial).get()
        if self._lost is not None and self._dtype == FLOAT64:
            value = builder.where(abs(value) < math.inf, value + self._lost.get(), value)
        while across_lanes and value.lanes > 1:
            half = value.lanes // 2
            value = self._combined(*(builder.shuffle(value, value, range(start, start + half)) for start in (0, half)))
        return value

    def _combined(self, a: Value, b: Value) -> Value:
        return apply(self._combiner, b.dtype, a, b)
