"""The functions behind instructions that a CPU lacks."""

from .builder import Builder
from .dots import spelled_out
from .half import convert_half
from .ir import Function, Value
from .vector_math import FUNCTIONS, from_libm


def library_name(value: Value) -> str:
    return f"{value.detail or value.op}.{value.args[-1].dtype.name}.{value.dtype.name}.{value.lanes}"


def library_function(value: Value, has_fma: bool) -> Function:
    builder = Builder(library_name(value), value.dtype, inline=value.op != "libm")
    params = [builder.param(arg.dtype, arg.lanes) for arg in value.args]
    if value.op == "cast":
        return builder.finish(convert_half(params[0], value.dtype))
    if value.op == "dot":
        return builder.finish(spelled_out(value.detail, *params))
    if value.op == "libm":
        return builder.finish(from_libm(value.detail, *params))
    return builder.finish(FUNCTIONS[value.op](*params, fused=has_fma))
