"""Runs code that may crash or never end in a forked child, which inherits every rule and back end as it is.

Forking for each suspect call would be slow. So `supervised` forks once, and its `guarded` calls only leave word of
what they are doing. If that child dies, the work starts over with each such call in a child of its own, where a death
is an exception like any other.
"""

import ctypes
import faulthandler
import math
import mmap
import os
import pickle
import re
import select
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, NoReturn, TypeVar

from graphc.errors import GraphcError, Origin
from graphc.ir.origins import is_library_file
from graphc.rewrite.plugins import raised_at

T = TypeVar("T")

ENDLESS = "did not end within"

_POLL_SECONDS = 0.05
_LAST_WORDS_SECONDS = 0.2
_PR_SET_PDEATHSIG = 1
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


class Died(GraphcError):
    """Code that ended its process, or ran out of time. The message has no subject, as in "crashed with SIGSEGV"."""

    note = ""
    """The last that was given to `leave_note`."""
    call = 0
    """The number of the guarded call that was running, or 0."""


class _Board(ctypes.Structure):
    """Memory that a child shares with its parent."""

    _fields_ = (
        ("deadline", ctypes.c_double),
        ("seconds", ctypes.c_double),
        ("call", ctypes.c_int64),
        ("note", ctypes.c_char * 512),
    )


@dataclass
class _Child:
    board: _Board
    is_wary: bool = False
    known: Died | None = None
    """A call that has already used up its time once."""
    calls: int = 0


_child: _Child | None = None
"""Set if this process is one."""


def supervised(work: Callable[[], T], shared: Iterable[object] = ()) -> tuple[T, Died | None]:
    """The result of `work`, and the death that made it start over, if any. Raises Died for one outside `guarded`.

    The result is pickled, but for the objects in `shared`. Where there is no `fork`, the work runs in this process.
    """
    if not hasattr(os, "fork"):
        return work(), None
    objects = {id(value): value for value in shared}
    try:
        return _forked(work, objects), None
    except Died as death:
        return _forked(work, objects, is_wary=True, known=death if ENDLESS in str(death) else None), death


def guarded(call: Callable[[], T], seconds: float) -> T:
    """Raises Died if the call crashes or takes longer. Outside `supervised`, only endless Python code is stopped."""
    if _child is None:
        with _time_limit(seconds):
            return call()
    _child.calls += 1
    if _child.known and _child.known.call == _child.calls:
        raise _child.known
    return _forked(lambda: _timed(call, seconds), {}) if _child.is_wary else _timed(call, seconds)


def guarded_here(call: Callable[[], T], seconds: float) -> T:
    """`guarded`, for a call whose effects are needed in this process. It may be rehearsed in another."""
    if not (_child and _child.is_wary):
        return guarded(call, seconds)

    def rehearse() -> None:
        with suppress(Exception):
            call()

    guarded(rehearse, seconds)
    return _timed(call, 2 * seconds)


def leave_note(text: str) -> None:
    """For the Died that the running guarded call may end in."""
    if _child:
        _child.board.note = text.encode()[: _Board.note.size]


def _timed(call: Callable[[], T], seconds: float) -> T:
    assert _child
    board = _child.board
    board.note, board.call, board.seconds, board.deadline = b"", _child.calls, seconds, time.monotonic() + seconds
    try:
        return call()
    finally:
        board.call, board.deadline = 0, math.inf


def _forked(work: Callable[[], T], shared: dict[int, object], is_wary: bool = False, known: Died | None = None) -> T:
    board, pid = _Board.from_buffer(mmap.mmap(-1, ctypes.sizeof(_Board))), None
    board.deadline = math.inf
    reading, writing = os.pipe()
    with open(reading, "rb") as end, open(writing, "wb") as held, tempfile.TemporaryFile() as answer:
        with tempfile.TemporaryFile() as stack:
            _flush()
            try:
                with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # see `graphc.locks`
                    pid = os.fork()
                if pid == 0:
                    _serve(work, _Child(board, is_wary, known), shared, answer, stack)
                held.close()
                is_late = not _ends_in_time(pid, end, board)
            finally:
                if pid == 0:
                    os._exit(1)
                status = 0 if pid is None else _reaped(pid)
            if board.call >= 0:
                raise _death(board, None if is_late else status, stack)
        answer.seek(0)
        result, error, warned = _Unpickler(answer, shared).load()
    for category, message in warned:
        warnings.warn(message, category, stacklevel=2)
    if error:
        raise error
    return result


def _serve(
    work: Callable[[], object], child: _Child, shared: dict[int, object], answer: IO[bytes], stack: IO[bytes]
) -> NoReturn:
    import resource  # not on Windows

    global _child
    if _child is None:
        os.setpgid(0, 0)  # Ctrl-C is for the parent, which then ends the whole group
    _child = child
    if sys.platform == "linux":  # for a parent that is killed
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(stack, all_threads=False)
    result, error = None, None
    with warnings.catch_warnings(record=True) as caught:
        try:
            result = work()
        except BaseException as raised:
            error = raised
    try:
        warned = list(dict.fromkeys((warning.category, str(warning.message)) for warning in caught))
        _Pickler(answer, shared).dump((result, error and _portable(error), warned))
    except Exception as failure:
        answer.seek(0)
        pickle.dump((None, GraphcError(f"a result cannot be handed back from a child process: {failure}"), []), answer)
    answer.flush()
    _flush()
    child.board.call = -1  # no exit status can tell an answer from a plug-in's `os._exit(0)`
    os._exit(0)


def _portable(error: BaseException) -> BaseException:
    """A traceback is not pickled, and not every exception can be."""
    if not isinstance(error, GraphcError):
        error.add_note("In a child process:\n" + "".join(traceback.format_tb(error.__traceback__)))
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()


def _ends_in_time(pid: int, end: IO[bytes], board: _Board) -> bool:
    """`end` is a pipe that closes when the child is gone."""
    watch = select.poll()
    watch.register(end)
    while not watch.poll(1000 * _POLL_SECONDS) and board.call >= 0:
        if time.monotonic() > board.deadline:
            os.kill(pid, signal.SIGABRT)  # so that it writes down its stack
            watch.poll(1000 * _LAST_WORDS_SECONDS)
            return False
    return True


def _reaped(pid: int) -> int:
    for kill in (os.killpg, os.kill):
        with suppress(ProcessLookupError, PermissionError):  # only the outermost child leads a group
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _death(board: _Board, status: int | None, stack: IO[bytes]) -> Died:
    if status is None:
        death = _late(board.seconds)
    elif status < 0:
        death = Died(f"crashed the process with signal {-status} ({signal.strsignal(-status)})")
    else:
        death = Died(f"ended the process with status {status}")
    stack.seek(0)
    frames = [Origin(file, int(line), name) for file, line, name in _FRAME.findall(stack.read().decode("latin-1"))]
    inside = frames[: next((depth for depth, frame in enumerate(frames) if frame.file == __file__), None)]
    death.origin = next((frame for frame in inside if not is_library_file(frame.file)), None)
    death.note, death.call = board.note.decode(errors="replace"), board.call
    return death


def _late(seconds: float) -> Died:
    return Died(f"{ENDLESS} {seconds:.2g} seconds" if seconds < 10 else f"{ENDLESS} {seconds:.0f} seconds")


class _Pickler(pickle.Pickler):
    """An object that is older than the fork has the same address on both sides."""

    def __init__(self, file: IO[bytes], shared: dict[int, object]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_id(self, value: object) -> int | None:
        return id(value) if id(value) in self._shared and type(value) is not int else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], shared: dict[int, object]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, address: Any) -> object:
        return self._shared[address]


class _OutOfTime(BaseException):
    """Not an Exception, so that the suspect does not swallow it."""


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Interrupts Python code. An alarm signal would do so only on Unix, and only in the main thread."""
    thread = ctypes.c_ulong(threading.get_ident())
    timer = threading.Timer(seconds, ctypes.pythonapi.PyThreadState_SetAsyncExc, (thread, ctypes.py_object(_OutOfTime)))
    timer.daemon = True
    timer.start()
    try:
        yield
    except _OutOfTime as stopped:
        death = _late(seconds)
        death.origin = raised_at(stopped)
        raise death from None
    finally:
        timer.cancel()
        timer.join()
