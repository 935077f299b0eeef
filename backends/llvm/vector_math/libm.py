"""Calls into the C math library."""

from ...loops.builder import Variable
from ...loops.ir import Value


def lane_by_lane(name: str, *operands: Value) -> Value:
    builder = operands[0].builder
    result = Variable(operands[0])
    with builder.loop(0, operands[0].lanes) as lane:
        scalar = builder.call(name, *(builder.extract(x, lane) for x in operands), result=operands[0].dtype)
        result.set(builder.insert(result.get(), lane, scalar))
    return result.get()
