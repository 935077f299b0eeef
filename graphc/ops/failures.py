"""The ways in which a call can fail on its values, other than by an index. `check_index` names one."""

import numpy as np

from graphc.errors import GraphcError, ShapeError


class LinAlgError(GraphcError, np.linalg.LinAlgError):
    """A matrix that cannot be factored."""


class DomainError(GraphcError, ValueError, OverflowError):
    """A value that an operation is not defined for."""


class WorkspaceError(GraphcError, MemoryError):
    """A library's routine that did not get its memory."""


class BrokenConditionError(ShapeError):
    """A size that gets its value during a call, and does not meet a condition on it."""


class DivisionError(GraphcError, ZeroDivisionError):
    """One Python number divided by another that is zero. Arrays give infinity instead."""


OTHER_PATH, UNEXPECTED, INEXACT_INT = "other_path", "unexpected", "inexact_int"
"""A call that fails one of these checks is not what its trace assumed, and gets another."""

_FAILURES = {
    OTHER_PATH: (DomainError, "the call takes another side of a branch than the one that was traced"),
    UNEXPECTED: (DomainError, "the call takes the side of a branch that failed when it was traced"),
    INEXACT_INT: (DomainError, "a Python int that is computed from traced values has outgrown 64 bits"),
    "zero_division": (DivisionError, "division by zero"),
    "math": (DomainError, "math domain or range error"),
    "singular": (LinAlgError, "Singular matrix"),
    "indefinite": (LinAlgError, "Matrix is not positive definite"),
    "no_eigenvalues": (LinAlgError, "Eigenvalues did not converge"),
    "no_singular_values": (LinAlgError, "SVD did not converge"),
    "no_least_squares": (LinAlgError, "SVD did not converge in Linear Least Squares"),
    "no_pencil": (LinAlgError, "The matrix b is not positive definite, or the eigenvalues did not converge"),
    "no_residual": (LinAlgError, "lstsq has no residual, since the matrix lacks full rank; leave it unused"),
    "negative_tolerance": (DomainError, "atol and rtol values must be positive."),
    "lapack_memory": (WorkspaceError, "Unable to allocate LAPACK's workspace, or to address it with 32-bit integers"),
    "not_finite": (DomainError, "array must not contain infs or NaNs"),
    "negative_power": (DomainError, "Integers to negative integer powers are not allowed"),
    "overflow": (DomainError, "a number does not fit the integer type that it is converted to"),
    "empty": (DomainError, "there is no element to choose from"),
    "unknown_category": (DomainError, "a value is none of the categories that the encoder knows"),
    "zero_weights": (DomainError, "Weights sum to zero, can't be normalized"),
}


def failure_error(name: str) -> GraphcError:
    kind, message = _FAILURES.get(name, (DomainError, name))
    (error := kind(message)).failure = name
    return error


def is_barrier(failure: str) -> bool:
    """Whether a check stands for control flow, so that nothing which follows it may fail first."""
    return failure in (OTHER_PATH, UNEXPECTED) or bool(failure and failure not in _FAILURES)
