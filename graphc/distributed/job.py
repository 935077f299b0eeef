"""The MPI job that this process is part of, if there is one. mpi4py is loaded only inside a job."""

import ctypes
import importlib
import os
from functools import cache
from types import ModuleType
from typing import NamedTuple

from graphc.errors import GraphcError

from .failure import end_job_when_a_thread_fails, end_job_when_the_script_fails

_JOB_VARIABLES = "PMI_SIZE", "PMIX_RANK", "OMPI_COMM_WORLD_SIZE"
_SIZE_VARIABLES = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"
_LOCAL_SIZE_VARIABLES = "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"
_RANK_VARIABLES = "PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"
_CONNECTION_VARIABLES = "PMI_FD", "PMIX_NAMESPACE"
_MEMBERSHIP = "GRAPHC_JOB"

DATATYPES = {
    "float32": "FLOAT",
    "float64": "DOUBLE",
    **{f"{sign}int{bits}": f"{sign.upper()}INT{bits}_T" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
REDUCTIONS = {"sum": "SUM", "prod": "PROD", "max": "MAX", "min": "MIN"}


def rank() -> int:
    """This process's number, from 0."""
    return _membership().rank if _was_launched() else 0


def world_size() -> int:
    """How many processes `mpiexec` started; 1 without it."""
    return _membership().size if _was_launched() else 1


def _was_launched() -> bool:
    return any(name in os.environ for name in _JOB_VARIABLES)


class _Membership(NamedTuple):
    process: int
    rank: int
    size: int


def _membership() -> _Membership:
    """It is kept in the environment for a rank's child processes, which inherit the launcher's variables too."""
    if (known := _inherited_membership()) is None:
        world = _started_mpi().COMM_WORLD
        known = _Membership(os.getpid(), world.Get_rank(), world.Get_size())
        _check_launcher(known.size)
        os.environ[_MEMBERSHIP] = f"{known.process} {known.rank} {known.size}/{_launch()}"
        end_job_when_a_thread_fails(str(known.rank))
    return known


def _check_launcher(size: int) -> None:
    """Under the launcher of another MPI, a library makes each process a world of its own, in silence."""
    started = [int(os.environ[name]) for name in _SIZE_VARIABLES if os.environ.get(name, "").isdecimal()]
    if size == 1 and min(started, default=1) > 1:
        raise GraphcError(
            f"the launcher started {started[0]} ranks, but the MPI library, {_started_mpi().get_vendor()[0]}, sees"
            " only this one; start the job with that library's own mpiexec"
        )


def _inherited_membership() -> _Membership | None:
    """None in the rank of a new job too, which a rank of another has launched."""
    numbers, _, launch = os.environ.get(_MEMBERSHIP, "").partition("/")
    return _Membership(*map(int, numbers.split())) if launch == _launch() else None


def _launch() -> str:
    return ",".join(os.environ.get(name, "") for name in (*_JOB_VARIABLES, *_RANK_VARIABLES, *_CONNECTION_VARIABLES))


def mpi() -> ModuleType:
    """`mpi4py.MPI`."""
    if not _was_launched():
        raise GraphcError("this graph holds collectives, so it has to be started by mpiexec")
    if _membership().process != os.getpid():
        raise GraphcError("only a rank itself can take part in a collective, not a process that it started")
    return _started_mpi()


def _started_mpi() -> ModuleType:
    try:
        return importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise GraphcError(
            "a job under mpiexec needs the package mpi4py, and an MPI library for it;"
            f" graphc's extra `mpich` installs both: {error}"
        ) from None


def share_of(cores: int) -> int:
    """How many of the `cores` that it may use fall to this rank."""
    ranks = next((int(os.environ[name]) for name in _LOCAL_SIZE_VARIABLES if os.environ.get(name, "").isdecimal()), 1)
    if ranks <= 1:
        return cores
    launcher_cores = len(os.sched_getaffinity(os.getppid())) if hasattr(os, "sched_getaffinity") else cores
    is_bound = hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) < launcher_cores
    return max(min(cores, (launcher_cores if is_bound else cores) // ranks), 1)


def symbol(name: str) -> str:
    """The name under which native code imports one of MPI's functions or handles."""
    return f"graphc_mpi_{name}"


def native_symbols() -> dict[str, int]:
    """A handle is imported as the address of a word that holds it, so the same object code fits every MPI library."""
    library = ctypes.CDLL(mpi().__file__)
    found = {name: ctypes.addressof(word) for name, word in _handles().items()}
    for name in ("Allreduce", "Bcast", "Abort"):
        found[name] = ctypes.cast(library[f"MPI_{name}"], ctypes.c_void_p).value or 0
    return {symbol(name): address for name, address in found.items()}


@cache
def _handles() -> dict[str, ctypes.c_int64]:
    names = "COMM_WORLD", *DATATYPES.values(), *REDUCTIONS.values()
    values = {"IN_PLACE": int(mpi().IN_PLACE), **{name: getattr(mpi(), name).handle for name in names}}
    return {name: ctypes.c_int64(value) for name, value in values.items()}


if _was_launched() and _inherited_membership() is None:  # now, since a rank may fail before its first collective
    end_job_when_the_script_fails(next(filter(None, map(os.environ.get, _RANK_VARIABLES)), "0"))
