"""The functions behind instructions that LLVM lacks, or would only run lane by lane."""

from ..llvm.target import Target
from .builder import Builder
from .half import convert_half
from .ir import Function, Value
from .vector_math import FUNCTIONS, from_libm


def library_name(value: Value) -> str:
    return f"{value.op}.{value.args[0].dtype.name}.{value.dtype.name}.{value.lanes}"


def library_function(value: Value, target: Target) -> Function:
    builder = Builder(library_name(value), value.dtype, inline=value.op == "cast" or value.op in FUNCTIONS)
    params = [builder.param(arg.dtype, arg.lanes) for arg in value.args]
    if value.op == "cast":
        return builder.finish(convert_half(params[0], value.dtype))
    if value.op in FUNCTIONS:
        return builder.finish(FUNCTIONS[value.op](*params, fused=target.has_fma))
    return builder.finish(from_libm(value.op.replace("arc", "a"), *params))
