import os
import subprocess
import sys
from pathlib import Path

import needs
import numpy as np
import pytest

import graphc
from graphc import distributed as dist
from graphc.backends.cpu.runtime.cores import thread_count


@pytest.fixture
def job(monkeypatch, tmp_path):
    monkeypatch.delenv("GRAPHC_NUM_THREADS", raising=False)

    def run(ranks, *arguments):
        command = [needs.program("mpiexec"), "-n", str(ranks), sys.executable, *arguments]
        environment = os.environ | {"MPIEXEC_TIMEOUT": "300", "UCX_TLS": "self,sm"}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_agree_with_one_process(job, ranks):
    result = job(ranks, Path(__file__).with_name("ranks.py"), str(thread_count()))
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == [f"rank {rank} of {ranks} passed" for rank in range(ranks)]


FAILING_JOB = """
import os, sys, threading
import numpy as np
from graphc import distributed as dist

def fail():
    if os.environ["PMI_RANK"] == "1":
        raise ValueError("the data ran out")

{}
dist.all_reduce(np.ones(3))
"""
FAILURES = {
    "in a job that has begun": "dist.rank(); fail()",
    "before MPI has started": "fail()",
    "behind another library's hook": "dist.rank(); sys.excepthook = print; fail()",
    "in a thread": "dist.rank(); thread = threading.Thread(target=fail); thread.start(); thread.join()",
}


@pytest.mark.parametrize("failure", FAILURES)
def test_an_exception_on_one_rank_ends_the_job(job, failure):
    result = job(2, "-c", FAILING_JOB.format(FAILURES[failure]))
    assert result.returncode != 0 and "TIMED OUT" not in result.stdout + result.stderr
    assert "rank 1 failed, which ends the job: ValueError: the data ran out" in result.stderr


HARMLESS = {
    "a thread's failure with no use of MPI": "import graphc.module, threading; threading.Thread(target=abs).start()",
    "an error that a test runner has handled": """
import sys
from graphc import distributed as dist
dist.rank()
exec("try: 1 / 0\\nexcept Exception: sys.last_type, sys.last_value, sys.last_traceback = sys.exc_info()", {"sys": sys})
""",
}


@pytest.mark.parametrize("program", HARMLESS)
def test_other_errors_leave_the_job_alone(job, program):
    result = job(1, "-c", HARMLESS[program])
    assert result.returncode == 0, result.stderr


def test_a_rank_may_launch_a_job_of_its_own(job):
    mpiexec = needs.program("mpiexec")
    inner = "from graphc import distributed as dist; assert dist.all_reduce(dist.rank() + 1).item() == 3"
    launch = f"subprocess.run([{mpiexec!r}, '-n', '2', sys.executable, '-c', {inner!r}], check=True)"
    result = job(1, "-c", f"import subprocess, sys, graphc; graphc.distributed.rank(); {launch}")
    assert result.returncode == 0, result.stderr


def test_under_mpi4py_s_runner_an_exit_ends_the_job_too(job):
    result = job(2, "-m", "mpi4py", "-c", FAILING_JOB.format("dist.rank() and sys.exit(3)"))
    assert result.returncode != 0 and "TIMED OUT" not in result.stdout + result.stderr


def test_without_mpiexec_the_world_is_one_process(backend):
    x = np.arange(3.0)
    function = graphc.trace(lambda x: dist.all_reduce(dist.broadcast(x), "mean"), backend=backend)
    assert (dist.rank(), dist.world_size()) == (0, 1)
    np.testing.assert_array_equal(function(x), x, strict=True)
    assert not np.shares_memory(dist.all_reduce(x), x)
    assert "mpi4py" not in sys.modules


def test_the_launcher_of_another_mpi_is_refused():
    """It leaves its variables, which the library does not read. Each rank would train alone."""
    needs.program("mpiexec")
    environment = os.environ | {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "1", "UCX_TLS": "self,sm"}
    command = [sys.executable, "-c", "import graphc; print(graphc.distributed.world_size())"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode != 0 and not result.stdout
    assert "the launcher started 2 ranks, but the MPI library" in result.stderr


def test_a_job_without_mpi4py_is_refused(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(graphc.GraphcError, match="needs the package mpi4py"):
        dist.world_size()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dist.all_reduce(np.ones(2), "median"), "mode must be one of"),
        (lambda: dist.all_reduce(np.arange(2), "mean"), "mean of int64"),
        (lambda: dist.broadcast(np.ones(2), root=1), "root must be a rank from 0 to 0"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(graphc.GraphcError, match=message):
        call()
