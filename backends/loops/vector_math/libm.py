"""Calls into the C math library."""

from graphc.ir import FLOAT32

from ..ir import Value


def lane_by_lane(name: str, *operands: Value) -> Value:
    """The lanes wait on the stack. Put into a vector one by one, each would stall the load of the next."""
    builder, dtype, lanes = operands[0].builder, operands[0].dtype, operands[0].lanes
    if lanes == 1:
        return builder.call(name, *operands, result=dtype)
    arrays = [builder.scratch(lanes * dtype.itemsize) for _ in operands]
    for array, x in zip(arrays, operands):
        builder.store(array, x)
    with builder.loop(0, lanes) as lane:
        places = [builder.offset(array, lane, dtype) for array in arrays]
        builder.store(places[0], builder.call(name, *(builder.load(place, dtype) for place in places), result=dtype))
    return builder.load(arrays[0], dtype, lanes)


def from_libm(name: str, *operands: Value) -> Value:
    """Calls the double function `name`, or its float twin."""
    return lane_by_lane(name + "f" * (operands[0].dtype == FLOAT32), *operands)
