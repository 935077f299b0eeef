"""The op that calls a routine for each matrix of a stack.

Its operands and results are stored as LAPACK wants them. Their last axes are the columns, the rows, and the parts of a
number: two if it is complex, and else one. The last result is the routine's `info`.
"""

import ctypes
import inspect
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from graphc.errors import DTypeError, ShapeError, UnsupportedError
from graphc.ir import (
    FLOAT32,
    FLOAT64,
    INT32,
    Array,
    Node,
    Op,
    Precision,
    Shape,
    TensorType,
    TupleType,
    complex_dtype,
    is_complex,
    real_dtype,
)
from graphc.ir.sizes import require_same, same

from ..checks import require
from ..complex import as_pairs, from_pairs
from ..elementwise import broadcast_shapes
from ..logic import equal, not_equal
from ..nested import unpack
from ..products import matrix_transpose
from ..views import broadcast_to, expand_dims, squeeze
from .library import address_of
from .routines import ROUNDED_UP, ROUTINES, Call, LengthOf, Matrix, Workspace

NO_MEMORY = -1000
"""The `info` of a call that got no workspace, or whose sizes do not fit LAPACK's 32-bit integers."""

_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}


def _matrix_of(type: TensorType) -> Matrix:
    if type.dtype not in (FLOAT32, FLOAT64, INT32):
        raise DTypeError(f"LAPACK does not take {type.dtype.name}")
    if type.ndim < 3 or not (same(type.shape[-1], 1) or (same(type.shape[-1], 2) and type.dtype != INT32)):
        raise ShapeError(f"the last axes of an operand of lapack are columns, rows and parts, unlike those of {type}")
    columns, rows, parts = type.shape[-3:]
    return Matrix(type.dtype if parts == 1 else complex_dtype(type.dtype), rows, columns)


def _stored(matrix: Matrix, batch: Shape) -> TensorType:
    return TensorType(real_dtype(matrix.dtype), (*batch, matrix.columns, matrix.rows, 1 + is_complex(matrix.dtype)))


def call_of(types: Sequence[TensorType], *, routine: str, job: str, span: Shape) -> tuple[Call, list[Matrix]]:
    """The call, under its full name, and the matrix that stands for each operand in it."""
    if routine not in ROUTINES:
        raise ShapeError(f"lapack has no routine {routine!r}; it has: {', '.join(ROUTINES)}")
    (describe, jobs), operands = ROUTINES[routine], list(map(_matrix_of, types))
    options = {"span": span} if span else {}
    try:
        inspect.signature(describe).bind(job, *operands, **options)
    except TypeError as error:
        raise ShapeError(f"{routine} cannot be called so: {error}") from None
    if not re.fullmatch(jobs, job) or operands[0].dtype == INT32:
        raise ShapeError(f"{routine} has no job {job!r} for {operands[0].dtype.name}")
    call = describe(job, *operands, **options)
    return call._replace(name=_PREFIXES[operands[0].dtype.name] + call.name), operands


def _lapack_type(*operands: TensorType, routine: str, job: str = "", span: Shape = ()) -> TupleType:
    call, _ = call_of(operands, routine=routine, job=job, span=span)
    batch = operands[0].shape[:-3]
    if not all(require_same(x.shape[:-3], batch) for x in operands):
        raise ShapeError(f"{routine} needs stacks of one shape, not {' and '.join(map(str, operands))}")
    return TupleType((*(_stored(matrix, batch) for matrix in call.results), TensorType(INT32, batch)))


def _run(*operands: Array, routine: str, job: str, span: Shape) -> list[Array]:
    call, given = call_of(list(map(TensorType.of, operands)), routine=routine, job=job, span=span)
    batch = operands[0].shape[:-3]
    stacks = {matrix: np.zeros((type := _stored(matrix, batch)).shape, type.dtype) for matrix in call.results}
    stacks |= {matrix: np.array(x, order="C") for matrix, x in zip(given, operands)}
    if call.pivots:
        stacks[call.pivots] = stacks[call.pivots].clip(1, call.pivots.rows)
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (len(call.arguments) + 1))(address_of(call.name))
    info = np.zeros(batch, INT32)
    work = {each: np.zeros(each.length or 1, each.dtype) for each in call.workspaces}

    def invoke(place: tuple[Any, ...], asking: bool) -> None:
        def memory(argument: object) -> Array:
            if isinstance(argument, Matrix | Workspace):
                return stacks[argument][place] if isinstance(argument, Matrix) else work[argument]
            if isinstance(argument, LengthOf):
                argument = -1 if asking else len(work[argument.workspace])
            return np.array(argument, "S1" if isinstance(argument, str) else getattr(argument, "dtype", INT32))

        arrays = [*map(memory, call.arguments), info[..., None][place]]
        function(*(array.ctypes.data for array in arrays))

    if info.size and (asked := [each for each in work if each.length is None]):
        invoke((0,) * len(batch), asking=True)
        work |= {each: np.zeros(int(work[each].item().real * ROUNDED_UP) + 1, each.dtype) for each in asked}
    for place in np.ndindex(batch):
        invoke(place, asking=False)
    return [*(stacks[matrix] for matrix in call.results), info]


def _no_gradient(gradients: object, node: Node) -> NoReturn:
    raise UnsupportedError(f"LAPACK's {node.attrs.routine} has no gradient")


lapack: Op = Op(
    "lapack",
    _lapack_type,
    _run,
    vjp=_no_gradient,
    vmap=lambda *operands, **attrs: lapack(*operands, **attrs),
    precision=Precision.FLOAT32,
)
"""A call of one of LAPACK's routines."""


def call_lapack(routine: str, job: str, *matrices: Node, failure: str = "", span: Shape = ()) -> list[Node]:
    """On stacks of ordinary matrices, real or complex, which broadcast. A vector is a column.

    If there is a `failure`, a call raises it unless the routine succeeds. Otherwise the last result is `info`.
    """
    batch = broadcast_shapes(routine, *(x.shape[:-2] for x in matrices))
    flipped = (matrix_transpose(x) for x in matrices)
    parts = (as_pairs(x) if is_complex(x.dtype) else expand_dims(x, -1) for x in flipped)
    node = lapack(*(broadcast_to(x, (*batch, *x.shape[-3:])) for x in parts), routine=routine, job=job, span=span)
    *stored, info = unpack(node)
    found = [matrix_transpose(squeeze(x, -1) if x.shape[-1] == 1 else from_pairs(x)) for x in stored]
    checked = require(info, not_equal(info, NO_MEMORY), "lapack_memory")
    return [require(x, equal(checked, 0), failure) for x in found] if failure else [*found, checked]
