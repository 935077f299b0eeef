"""graphc inside someone else's process: threads, fork, spawn, signals and memory."""

import gc
import os
import pickle
import subprocess
import sys
import textwrap
import weakref

import numpy as np
import pytest

import graphc
from graphc.backends.cpu.runtime import cores

PRELUDE = """
import ctypes, gc, multiprocessing, os, signal, sys, threading, time
import numpy as np
import graphc

@graphc.trace
def product(a):
    return np.tanh(a @ a)

def endless(x):
    return graphc.while_loop(lambda x: x >= 0, lambda x: x + 1, x)

A = np.full((200, 200), 0.01, np.float32)
EXPECTED = np.tanh(A @ A)

class Heap(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f used g h".split()]

def footprint():
    '''Bytes in use by malloc, which Python is told to use, and in executable mappings.'''
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Heap
    heap = mallinfo()
    spans = [line.split()[0].split("-") for line in open("/proc/self/maps") if "x" in line.split()[1]]
    return heap.used + heap.mapped + sum(int(stop, 16) - int(start, 16) for start, stop in spans)
"""


@pytest.fixture
def script(tmp_path):
    def run(body, **environment):
        path = tmp_path / "host.py"
        path.write_text(f"{PRELUDE}\nif __name__ == '__main__':\n{textwrap.indent(textwrap.dedent(body), '    ')}")
        environment = os.environ | {"GRAPHC_NUM_THREADS": "2"} | environment
        result = subprocess.run([sys.executable, path], env=environment, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@graphc.trace
def decorated(x):
    return np.sin(x) * 2


def plain(x):
    return np.sin(x) * 2


class Scaled:
    factor = 3

    @graphc.trace
    def apply(self, x):
        return x * self.factor


def test_pickling():
    x = np.arange(4.0)
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    traced = graphc.trace(plain, opt_level=1)
    for function in (traced, Scaled().apply, graphc.compile(traced.graph(x))):
        np.testing.assert_array_equal(function(x), pickle.loads(pickle.dumps(function))(x), strict=True)


def test_fork_and_spawn_after_a_parallel_call(script):
    script("""
        product(A)
        for method in ("fork", "spawn"):
            with multiprocessing.get_context(method).Pool(1) as workers:
                old, new = workers.map(product, [A, A[:150, :150]])
            np.testing.assert_allclose(old, EXPECTED, rtol=1e-5)
            np.testing.assert_allclose(new, np.tanh(0.015), rtol=1e-5)
        np.testing.assert_allclose(product(A), EXPECTED, rtol=1e-5)
    """)


def test_fork_while_other_threads_compile_and_call(script):
    script("""
        def keep(work):
            while not stop:
                work()

        stop = False
        product(A)
        graph = product.graph(A)
        jobs = lambda: product(A), lambda: graphc.trace(np.exp)(A), lambda: graphc.compile(graph)
        threads = [threading.Thread(target=keep, args=[job]) for job in jobs]
        for thread in threads:
            thread.start()
        statuses = []
        for _ in range(4):
            time.sleep(0.03)
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(not np.allclose(graphc.trace(lambda a: a + 1)(product(A)), EXPECTED + 1))
            statuses.append(os.waitpid(child, 0)[1])
            if any(statuses):
                break
        stop = True
        assert not any(statuses), statuses
    """)


def test_ctrl_c_stops_an_endless_loop_which_has_released_the_gil(script):
    script("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for backend in ("llvm", "interpreter"):
            function = graphc.trace(endless, backend=backend)
            for _ in range(2):
                assert function(np.float32(-1)) == -1
                threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
                try:
                    function(np.float32(0))
                    sys.exit("the loop ended")
                except KeyboardInterrupt:
                    pass
    """)


def test_ctrl_c_stops_pythons_own_loops(tmp_path):
    (tmp_path / "spin.py").write_text(
        textwrap.dedent("""
        import os, signal, threading
        import numpy as np
        import graphc

        def waits(x):
            while x[0] >= 0:
                x[1] += 1

        def counts(x):
            for _ in range(10**15):
                x[0] = x[0] * 0.5 + x[1]

        signal.signal(signal.SIGINT, signal.default_int_handler)
        for function in map(graphc.trace, (waits, counts)):
            threading.Timer(0.7, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                function(x := np.ones(40))
            except KeyboardInterrupt:
                print(x.tolist() == [1] * 40)
        """)
    )
    result = subprocess.run([sys.executable, tmp_path / "spin.py"], capture_output=True, text=True, timeout=60)
    assert result.stdout.split() == ["True", "True"], result.stderr


def test_ctrl_c_at_any_point_of_a_compile_leaves_the_function_usable(script):
    script("""
        def layers(x):
            for _ in range(3):
                x = np.tanh(x @ x)
            return x

        def interrupt(frame, event, argument):
            global calls
            if event == "call" and frame.f_code.co_name != "__del__" and (calls := calls + 1) == due:
                raise KeyboardInterrupt

        def attempt():
            function = graphc.trace(layers)
            try:
                sys.setprofile(interrupt)
                function(A)
            except KeyboardInterrupt:
                pass
            finally:
                sys.setprofile(None)
            assert np is sys.modules["numpy"]
            np.testing.assert_allclose(function(A), layers(A), rtol=1e-4)

        for _ in range(2):
            calls = due = 0
            attempt()
        for due in np.geomspace(20, calls * 0.95, 12).astype(int).tolist():
            calls = 0
            attempt()
    """)


def test_ctrl_c_during_a_guard_is_not_taken_for_a_miss():
    def interrupt(frame, event, argument):
        if event == "call":
            raise KeyboardInterrupt

    table, x = set(range(3)), np.ones(2)
    function = graphc.trace(lambda x: x * len(table))
    assert function(x)[0] == function(x)[0] == 3
    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(interrupt)
        function(x)
    assert function(x)[0] == 3


def test_a_million_calls_leave_memory_flat(script):
    script(
        """
        function = graphc.trace(lambda x, i, scale: (x[i] * scale, {"total": x.sum()}))
        x, index, outside = np.ones((4, 8)), np.array([1]), np.array([9])
        def calls(count):
            for i in range(count):
                function(x, index, i + 0.5)
            for _ in range(count // 200):
                function(x[:, ::-1], index, 0.5)
                try:
                    function(x, outside, 0.5)
                except IndexError:
                    pass
        calls(10_000)
        before = footprint()
        calls(1_000_000)
        assert (growth := footprint() - before) < 20_000, growth
        """,
        PYTHONMALLOC="malloc",
    )


def test_a_dropped_compile_keeps_under_10_kb(script):
    script(
        """
        def compile_and_drop(sizes):
            for size in sizes:
                weight = graphc.tensor(np.ones((size, 64), np.float32))
                graphc.trace(lambda x: graphc.functional.softmax(x @ weight))(np.ones((50, size), np.float32))
        compile_and_drop(range(35, 70))  # which fills the bounded caches
        before = footprint()
        compile_and_drop(range(70, 90))
        assert (kept := (footprint() - before) / 20) < 10_000, kept
        """,
        PYTHONMALLOC="malloc",
    )


def test_dropping_a_function_lets_go_of_its_weights():
    weight = np.ones((64, 64))
    references = sys.getrefcount(weight)
    function = graphc.trace(lambda x, weight=weight: x @ weight)
    assert function(np.ones(64))[0] == function(np.ones(64))[0] == 64
    dropped = weakref.ref(function)
    del function
    assert dropped() is None
    gc.collect()
    assert sys.getrefcount(weight) == references


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"own": "0::/slice/job\n", "slice/cpu.max": "300000 100000\n", "slice/job/cpu.max": "max 100000\n"}, 3),
        ({"own": "1:cpu,cpuacct:/job\n", "cpu/job/cpu.cfs_quota_us": "5\n", "cpu/job/cpu.cfs_period_us": "10\n"}, 1),
    ],
)
def test_the_pool_keeps_to_affinity_and_quota(files, threads, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.delenv("GRAPHC_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(8)), raising=False)
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_MEMBERSHIPS", tmp_path / "own")
    assert cores.thread_count() == threads
