"""Calls into the C math library."""

from graphc.ir import FLOAT32

from ..builder import Variable
from ..ir import Value


def lane_by_lane(name: str, *operands: Value) -> Value:
    builder = operands[0].builder
    result = Variable(operands[0])
    with builder.loop(0, operands[0].lanes) as lane:
        scalar = builder.call(name, *(builder.extract(x, lane) for x in operands), result=operands[0].dtype)
        result.set(builder.insert(result.get(), lane, scalar))
    return result.get()


def from_libm(name: str, *operands: Value) -> Value:
    """Calls the double function `name`, or its float twin."""
    return lane_by_lane(name + "f" * (operands[0].dtype == FLOAT32), *operands)
