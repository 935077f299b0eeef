"""Traces and calls beside the host program's own threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphc
from graphc.errors import TraceError, TraceWarning
from graphc.tracing import trace_lock

gain = np.float32(1)


def test_threads_trace_and_call_at_once(backend, monkeypatch):
    monkeypatch.setenv("GRAPHC_NUM_THREADS", "3")
    weight, start = np.random.default_rng(0).integers(-3, 4, (96, 96)).astype("float32"), threading.Barrier(6)

    def model(x):
        hidden = np.maximum(x @ weight, np.zeros(96, "float32"))
        return hidden @ weight - hidden.max(axis=0)

    shared = graphc.trace(model, backend=backend)

    def work(seed):
        rng, own = np.random.default_rng(seed), graphc.trace(model, backend=backend)
        start.wait()
        for call in range(24):
            x = rng.integers(-3, 4, (60 + seed % 2, 96)).astype("float32")
            np.testing.assert_array_equal((shared if call % 3 else own)(x), model(x), strict=True)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))


@pytest.fixture
def worker():
    with ThreadPoolExecutor(1) as threads:
        yield threads


def once_during_a_trace(worker, job):
    """A pause for a traced function to call. The first lets `job` run, in a thread that the trace cannot reach."""
    started, done = threading.Event(), threading.Event()
    worker.submit(lambda: (started.wait(30), job(), done.set()))
    return lambda: (started.set(), done.wait(30))


def test_another_thread_s_assignment_is_not_compiled_in(worker):
    def assign(value):
        global gain
        gain = np.float32(value)

    assign(1)
    pause = once_during_a_trace(worker, lambda: assign(2))
    function = graphc.trace(lambda x: (x * gain, pause())[0])
    with pytest.warns(TraceWarning, match="changed gain"):
        function(np.ones(1))
    for value in (5, 7):
        assign(value)
        assert function(np.ones(1)) == value == gain


def test_a_library_s_random_draws_are_seen_beside_other_threads(worker):
    from scipy import stats

    class Flat(stats.rv_continuous):
        def _ppf(self, q):
            return q

    worker.submit(int).result()
    noise = Flat(a=0, b=1)
    function = graphc.trace(lambda x: x + noise.rvs())
    with pytest.warns(TraceWarning, match="global random generator"):
        assert function(np.zeros(1)) != function(np.zeros(1))


def test_waiting_for_a_thread_that_must_trace_is_an_error_not_a_deadlock(worker, monkeypatch):
    monkeypatch.setattr(trace_lock, "_PATIENCE_SECONDS", 0.05)
    inner = graphc.trace(np.exp)
    outer = graphc.trace(lambda x: x + worker.submit(inner, np.float32(0)).result())
    with pytest.raises(TraceError, match="has stalled"):
        outer(np.ones(1))
    inner(np.float32(0))
    assert outer(np.ones(1)) == 2


@pytest.mark.parametrize("stage", ["trace", "compile"])
def test_known_calls_go_on_while_another_thread_makes_a_new_variant(worker, stage, backend):
    table, paused, resumed = np.arange(3.0), threading.Event(), threading.Event()

    def pause(when, size):
        if when == stage and size == 5:
            paused.set()
            assert resumed.wait(30)

    def slow_pass(graph):
        pause("compile", graph.inputs[0].size)
        return graph

    function = graphc.trace(
        lambda x: (np.sum(x) + table, pause("trace", x.size))[0], backend=backend, passes=[slow_pass]
    )
    for size in (1, 2):
        function(np.ones(size))
    new = worker.submit(function, np.ones(5))
    assert paused.wait(30)
    assert [function(np.ones(size)).tolist() for size in (1, 2, 1)] == [[1, 2, 3], [2, 3, 4], [1, 2, 3]]
    assert not new.done()
    resumed.set()
    assert new.result().tolist() == [5, 6, 7]


def test_an_older_thread_outwaits_a_stalled_trace(worker, monkeypatch):
    monkeypatch.setattr(trace_lock, "_PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(trace_lock.warnings, "warn", lambda *args, **kwargs: warned.set())
    started, warned = threading.Event(), threading.Event()
    waiting = worker.submit(lambda: started.wait(30) and graphc.trace(np.exp)(np.zeros(1)))
    graphc.trace(lambda x: (x, started.set(), warned.wait(30))[0])(np.ones(1))
    assert warned.is_set() and waiting.result() == 1
