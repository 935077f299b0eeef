"""Ends the whole job when one rank fails, since the others would wait for it for ever."""

import atexit
import os
import signal
import sys
import threading
import time
from types import TracebackType

_SECONDS_TO_FORWARD_OUTPUT = 0.2


def end_job_on_uncaught_exceptions(rank: str) -> None:
    report, report_thread, process = sys.excepthook, threading.excepthook, os.getpid()

    def failed(error: BaseException | None) -> None:
        if error is not None and not isinstance(error, SystemExit) and os.getpid() == process:
            _end_job(f"graphc: rank {rank} failed, which ends the job: {type(error).__name__}: {error}")

    def in_main_thread(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        report(kind, error, traceback)
        failed(error)

    def in_other_thread(arguments: threading.ExceptHookArgs) -> None:
        report_thread(arguments)
        failed(arguments.exc_value)

    sys.excepthook, threading.excepthook = in_main_thread, in_other_thread
    atexit.register(lambda: failed(getattr(sys, "last_value", None)))  # a library may replace the hook


def _end_job(message: str) -> None:
    try:
        print(message, file=sys.stderr, flush=True)
        sys.stdout.flush()
        time.sleep(_SECONDS_TO_FORWARD_OUTPUT)  # the launcher drops what it has not read by then
    finally:
        if (mpi := sys.modules.get("mpi4py.MPI")) and mpi.Is_initialized() and not mpi.Is_finalized():
            mpi.COMM_WORLD.Abort(1)
        os.kill(os.getpid(), signal.SIGKILL)  # before MPI has started, the launcher minds only a signal
