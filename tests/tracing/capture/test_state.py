"""What a trace captures, guards and stores back."""

import argparse
import cProfile
import dataclasses
import functools
import gc
import importlib
import itertools
import pstats
import threading
import warnings
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats
from tracing_checks import assert_same, check, normal, trace_count

import graphc
from graphc.errors import TraceError, TraceWarning

Pair = namedtuple("Pair", "left right")


@pytest.fixture
def trace(backend):
    return functools.partial(graphc.trace, backend=backend)


@dataclasses.dataclass(frozen=True)
class Body:
    position: np.ndarray
    mass: float
    tags: list


def test_nested_arguments_and_results(backend):
    def run(body, table, pair):
        moved = dataclasses.replace(body, position=body.position + table["a"][0] / body.mass)
        return {"body": moved, "pair": Pair(pair.right, [pair.left * 2, None, "text"])}

    check(run, Body(normal(2), 2.0, ["x"]), {"a": [normal(2)], "b": 1}, Pair(np.float32(1), 3.0), backend=backend)


def test_keywords_and_defaults(trace):
    offset = np.ones(2)
    traced = trace(lambda x, scale=2.0, *, offset=offset: x * scale + offset)
    x = normal(2)
    assert_same(traced(x), x * 2 + 1)
    offset += 1
    assert_same([traced(x), traced(scale=3.0, x=x), traced(x, offset=x)], [x * 2 + 2, x * 3 + 2, x * 3])


def test_a_float_is_not_baked_in_and_earlier_traces_are_reused(trace):
    traced, x = trace(lambda x, scale, power: x**power * scale), normal(3, dtype=np.float32)
    for scale, power in [(0.5, 1), (2.0, 1), (-0.0, 2), (7.0, 1), (1.0, 2)]:
        assert_same(traced(x, scale, power), x**power * scale)
    assert trace_count(traced) == 2


def test_a_storm_of_retraces_names_its_cause(trace):
    traced = trace(lambda x, step: x + len(range(step)))
    with pytest.warns(TraceWarning, match="because step changed"):
        assert [traced(np.zeros(()), step) for step in range(10)] == list(range(10))


def test_results_are_fresh(trace):
    traced, x = trace(lambda x: (x, x + 1, np.zeros(2), {1})), np.zeros(2)
    first, second = traced(x), traced(x)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([x, *first[:3], *second[:3]], 2))
    assert first[3] is not second[3]


def test_strided_unaligned_and_read_only_inputs(trace):
    unaligned = np.zeros(33, np.uint8)[1:].view(np.float64)
    unaligned[:] = normal(4)
    traced = trace(lambda x: x * 2)
    for x in (normal(4), normal(8)[::-2], unaligned, np.broadcast_to(1.5, 4)):
        assert_same(traced(x), x * 2)
    writing = trace(lambda x: x.fill(1))
    writing(normal(4))
    with pytest.raises(ValueError, match="read-only"):
        writing(np.broadcast_to(1.5, 4))


def test_arguments_that_overlap(trace):
    @trace
    def bump(a, b):
        a += 1
        return a + b

    x, y = np.zeros(3), np.zeros(3)
    assert [bump(x, y)[0], bump(y, y)[0], bump(x, y)[0]] == [1, 2, 3]
    z = np.zeros(4)
    with pytest.raises(TraceError, match="overlaps"):
        bump(z[1:], z[:3])


def test_is_between_arrays(trace):
    traced, x = trace(lambda a, b: a if a is b else a + b), normal(2)
    assert_same(traced(x, x.copy()), x * 2)
    with pytest.raises(TraceError, match="one array"):
        traced(x, x)


def test_whether_a_reshape_is_a_view_follows_the_strides_of_each_call(trace):
    @trace
    def clear_first(x):
        x.reshape(-1)[0] = 0

    x = np.ones((2, 3))
    clear_first(x)
    assert x[0, 0] == 0
    with pytest.raises(TraceError, match="depends on strides"):
        clear_first(np.ones((3, 2)).T)


@pytest.mark.parametrize("start", [0, 0.0, np.float64(0), np.zeros(())])
def test_state_on_self(trace, start):
    class Smoother:
        def __init__(self):
            self.x = start * 1

        @trace
        def step(self):
            self.x += 0.5 * (1 - self.x)
            return self.x

    a, b = Smoother(), Smoother()
    with warnings.catch_warnings(action="error"):
        assert [a.step(), a.step(), b.step(), a.step(), a.step()] == [0.5, 0.75, 0.5, 0.875, 0.9375]
    assert trace_count(Smoother.step) == 1


def test_a_clock_kept_on_self_is_traced_once(trace):
    clock = argparse.Namespace(t=0.0)

    @trace
    def tick(dt):
        clock.t += dt

    for _ in range(20):
        tick(0.5)
    assert (clock.t, type(clock.t), trace_count(tick)) == (10, float, 1)


def test_a_reset_is_stored_even_if_it_changed_nothing_when_traced(trace):
    state = {"total": np.float64(0)}
    reset = trace(lambda: state.update(total=np.float64(0)))
    reset()
    state["total"] += 5
    reset()
    assert state["total"] == 0


def test_properties_slots_and_class_attributes(trace):
    class Base:
        __slots__ = ("_level", "last")
        gain = np.array([2.0])

        @property
        def level(self):
            return self._level * self.gain

        @level.setter
        def level(self, value):
            self._level = value

    class Meter(Base):
        __slots__ = ()

        def feed(self, x):
            self.level = self.level + x
            self.last = x[0]

    ours, theirs = Meter(), Meter()
    ours.level, theirs.level, feed = np.zeros(2), np.zeros(2), trace(ours.feed)
    for change in range(4):
        Base.gain = Base.gain + change
        feed(normal(2)), theirs.feed(normal(2))
        assert_same([ours.level, ours.last], [theirs.level, theirs.last])


def test_what_is_stored_keeps_its_aliasing(trace):
    state = {"table": np.zeros((3, 2))}

    @trace
    def choose(i):
        state["row"], state["column"] = state["table"][i], state["table"].T[0]

    for i in (0, 2):
        choose(np.int64(i))
        state["row"] += 1
    assert state["column"].tolist() == [1, 0, 1]


def test_helpers_in_other_modules(trace, tmp_path, monkeypatch, backend):
    name = f"helpers_for_{backend}"
    (tmp_path / f"{name}.py").write_text(
        "from math import cos\nfrom numpy import array\nTABLE = array([1.0, 2.0])\nGAIN = 2\n"
        "def pick(i, a):\n    return array([TABLE[i] * GAIN, cos(a)])\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    helpers = importlib.import_module(name)
    before, traced = dict(vars(helpers)), trace(lambda i, a: helpers.pick(i, a))
    assert traced(np.int64(1), 0.0).tolist() == [4, 1]
    assert vars(helpers).keys() == before.keys() and all(vars(helpers)[key] is before[key] for key in before)
    helpers.TABLE[1], helpers.GAIN = 5, 3
    assert traced(np.int64(1), 0.0).tolist() == [15, 1]


def scaled(table, x):
    return table * 2 * x


@pytest.mark.parametrize(
    "capture",
    [
        lambda table: functools.partial(scaled, table),
        lambda table: graphc.grad(functools.partial(lambda t, x: scaled(t, x * x / 2).sum(), table)),
        lambda table: lambda x, holder=argparse.Namespace(table=table): holder.table * 2 * x,  # noqa: B008
        lambda table: lambda x, holder=({"t": [table]},): holder[0]["t"][0] * 2 * x,
        lambda table: lambda x, masked=np.ma.array(table): np.asarray(masked * 2) * x,  # noqa: B008
        lambda table: lambda x: x * 2 * (table if table[0] > 0 else -table),
        lambda table: lambda x: np.unique(table) * 2 * x,
    ],
)
def test_a_captured_array_is_live(trace, capture):
    table = np.array([1.0, 2.0])
    traced = trace(capture(table))
    for _ in range(3):
        assert_same(traced(np.ones(2)), table * 2)
        table += 1


def test_a_setting_on_a_librarys_object_is_guarded(trace):
    options = argparse.Namespace(scale=2)
    traced = trace(lambda x: x * options.scale)
    first, options.scale = traced(np.ones(())), 3
    assert (first, traced(np.ones(()))) == (2, 3)


def test_a_table_cached_while_tracing_stays_usable(trace):
    @functools.cache
    def table(n):
        return np.arange(n) * 2.0

    traced = trace(lambda i: table(4)[i])
    assert traced(np.int64(1)) == 2
    assert traced(np.array([3])).tolist() == [6]
    assert_same(table(4) + 1, np.array([1.0, 3, 5, 7]))


def test_a_counter_and_an_iterator_go_on_changing(trace):
    calls, numbers = [0], itertools.count()

    def count(x):
        calls[0] -= 1
        return x * calls[0]

    for function, expected in [(count, [-1, -2, -3]), (lambda x: x * next(numbers), [0, 1, 2])]:
        traced = trace(function)
        with pytest.warns(TraceWarning, match="serves one call only"):
            assert [traced(np.ones(())) for _ in range(3)] == expected


def test_a_librarys_draw_is_not_frozen(trace):
    traced = trace(lambda x: x + scipy.stats.norm.rvs())
    with pytest.warns(TraceWarning, match="global random generator"):
        assert traced(0.0) != traced(0.0)


def test_a_member_added_to_a_subclass_is_seen(trace):
    class Base:
        gain = 2

    class Derived(Base):
        pass

    traced = trace(lambda holder, x: x * holder.gain)
    first, Derived.gain = traced(Derived(), 1.0), 3
    assert (first, traced(Derived(), 1.0)) == (2, 3)


def test_another_thread_runs_the_same_code_during_a_trace(trace):
    table, seen, main = np.arange(3.0), [], threading.get_ident()
    x = normal(3)

    def compute(x):
        return np.array([float(x[0]), max(x)]).sum() + np.zeros(3) + table[::-1] * table.sum()

    def meanwhile():
        if threading.get_ident() == main:
            with ThreadPoolExecutor(1) as pool:
                seen.append(pool.submit(compute, normal(3)).result())

    hook = weakref.ref(meanwhile)  # out of the walk's sight, so that `seen` is not state of the trace
    assert_same(trace(lambda x: (hook()(), compute(x))[1])(x), compute(x))
    assert_same(seen, [compute(x)])


def test_a_worker_thread_cannot_freeze_a_value(trace):
    table = np.ones(2)

    def in_worker(function):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function).result()

    traced = trace(lambda x: x + in_worker(lambda: float(table.sum())))
    first, table[0] = traced(np.zeros(())), 5
    assert (first, traced(np.zeros(()))) == (2, 6)
    with pytest.raises(TraceError, match="outlived its trace"):
        trace(lambda x: in_worker(lambda: x + 1))(table)


def test_threads_that_call_at_once_share_one_trace(trace):
    table = normal(3)
    traced = trace(lambda x: np.array([x[0], 1.0, 2.0]) + table)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda i: traced(np.full(1, float(i)))[0], range(16)))
    assert found == [table[0] + i for i in range(16)]
    assert trace_count(traced) == 1


def test_a_trace_holds_on_to_no_argument(trace):
    class Holder:
        @trace
        def step(self, x):
            self.x = self.x + x

    holder, x = Holder(), normal(3)
    holder.x = normal(3)
    references = [weakref.ref(value) for value in (holder, holder.x, x)]
    gc.disable()
    try:
        holder.step(x)
        del holder, x
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


def test_the_work_of_tracing_grows_in_step_with_the_loop():
    def run(x, steps):
        tail = x
        for i in range(steps):
            tail = tail[::-1]
            x[i % 4] += x.sum()
        return tail

    def python_calls(steps):
        gc.collect()  # the finalizers of what other tests left would count
        with cProfile.Profile() as profile:
            graphc.trace(run).graph(np.zeros(4), steps)
        return pstats.Stats(profile).total_calls

    assert python_calls(200) < 5 * python_calls(50)


def test_a_long_unrolled_loop_gets_a_warning():
    def run(x):
        for _ in iter(range(10_000)):
            x = x * 0.5 + x
        return x

    with pytest.warns(TraceWarning, match=r"[23]\d{4} ops.*rolled only if") as caught:
        assert graphc.trace(run, opt_level=0, backend="interpreter")(np.zeros(2)).tolist() == [0, 0]
    assert caught[0].lineno == run.__code__.co_firstlineno + 2


def test_a_dict_whose_keys_are_its_attributes():
    class Settings(dict):
        __getattr__ = dict.__getitem__

    settings = Settings(scale=np.full(2, 3.0))
    function = graphc.trace(lambda x: x * settings.scale)
    assert function(np.ones(2)).tolist() == [3, 3]
    settings["scale"] = np.full(2, 4.0)
    assert function(np.ones(2)).tolist() == [4, 4]
