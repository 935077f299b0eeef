"""Ends the whole job when one rank fails, since the others would wait for it for ever."""

import atexit
import os
import signal
import sys
import threading
import time
from types import TracebackType

_SECONDS_TO_FORWARD_OUTPUT = 0.2


def end_job_when_the_script_fails(rank: str) -> None:
    report, process = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        report(kind, error, traceback)
        _end_job(rank, process, error)

    sys.excepthook = hook
    atexit.register(lambda: _end_job(rank, process, _uncaught_error()))  # a library may replace the hook


def end_job_when_a_thread_fails(rank: str) -> None:
    report, process = threading.excepthook, os.getpid()

    def hook(arguments: threading.ExceptHookArgs) -> None:
        report(arguments)
        _end_job(rank, process, arguments.exc_value)

    threading.excepthook = hook


def _uncaught_error() -> BaseException | None:
    """A test runner leaves its last failure in the same place, but that one did not rise to the script."""
    traceback = getattr(sys, "last_traceback", None)
    reached_the_top = traceback and traceback.tb_frame.f_globals.get("__name__") in ("__main__", "runpy")
    return sys.last_value if reached_the_top else None


def _end_job(rank: str, process: int, error: BaseException | None) -> None:
    if error is None or isinstance(error, SystemExit) or os.getpid() != process:
        return
    message = f"graphc: rank {rank} failed, which ends the job: {type(error).__name__}: {error}"
    try:
        print(message, file=sys.stderr, flush=True)
        sys.stdout.flush()
        time.sleep(_SECONDS_TO_FORWARD_OUTPUT)  # the launcher drops what it has not read by then
    finally:
        if (mpi := sys.modules.get("mpi4py.MPI")) and mpi.Is_initialized() and not mpi.Is_finalized():
            mpi.COMM_WORLD.Abort(1)
        os.kill(os.getpid(), signal.SIGKILL)  # before MPI has started, the launcher minds only a signal
