"""The kernels of a program, for people to read."""

from functools import cache

from graphc.execution import KernelListing

from ..loops.printer import format_function
from ..memory.steps import Launch, launches
from .program import Program


def list_kernels(program: Program) -> list[KernelListing]:
    loops = cache(format_function)
    return [
        KernelListing(
            launch.node, str(launch.schedule or ""), loops(launch.function), launch.parallel, _purpose(launch)
        )
        for launch in launches(program.steps)
    ]


def _purpose(launch: Launch) -> str:
    if launch.check is not None and launch.check.op.index_operands:
        return "a check"
    if launch.schedule and launch.flops == 0:
        return "a copy" if launch.reads else "a fill"
    return ""
