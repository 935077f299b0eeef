"""A trace guards, and warns about, only what the call uses."""

import copy
import operator
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tracing_checks import trace_count

import graphc
from graphc.errors import TraceError, TraceWarning

REGISTRY = {f"name{i}": {"options": [i]} for i in range(100)}
GAIN = 2


class Machine:
    def __init__(self):
        self.a = self.b = np.ones(2)
        self.steps, self.gain, self.batches = 0, 2, iter(range(10))

    def __repr__(self):
        return f"{self.a is self.b} {len(REGISTRY)} {self.steps} {next(self.batches)}"

    def step(self, x, verbose=False):
        if verbose:
            print(self, self.a is self.b, REGISTRY, self.steps)
        return x.copy() * self.gain + self.a - self.b


def test_what_only_unrun_code_names_is_not_guarded(backend, monkeypatch):
    machine = Machine()
    traced = graphc.trace(machine.step, backend=backend)
    with warnings.catch_warnings(action="error"):
        for i in range(3):
            machine.steps += 1
            monkeypatch.setitem(REGISTRY, f"new{i}", {})
            assert traced(np.ones(2)).tolist() == [2, 2]
    assert trace_count(traced) == 1
    machine.gain = 3
    assert traced(np.ones(2)).tolist() == [3, 3]
    with pytest.raises(TraceError, match=r"(?s)one array.*self\.a is self\.b"):
        traced(np.ones(2), True)


def test_an_is_on_other_things_refuses_nothing():
    traced, x = graphc.trace(lambda a, b: a + b if a is not REGISTRY and any(n for n in a.shape) else a), np.ones(2)
    assert traced(x, x).tolist() == [2, 2]


def test_an_is_on_a_class_in_a_variable():
    def function(x):
        array, scalar = np.ndarray, None
        kind = np.float64
        scalar = type(x[0]) is kind
        kind = np.ndarray
        return x * (type(x) is kind) * scalar * (type(x) is array)

    assert graphc.trace(function)(np.ones(1)) == 1


def by_pattern(machine):
    match machine:
        case Machine(gain=gain):
            return gain


def in_a_worker(machine):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(gain_of, machine).result()


def gain_of(machine):
    return machine.gain


GET_GAIN = operator.attrgetter("gain")


@pytest.mark.filterwarnings("ignore::graphc.errors.TraceWarning")
@pytest.mark.parametrize(
    "read",
    [
        by_pattern,
        in_a_worker,
        lambda machine: GET_GAIN(machine),
        lambda machine: getattr(machine, "".join(["ga", "in"])),
        lambda machine: int("{0.gain}".format(machine)),  # noqa: UP030, UP032
        lambda machine: list(vars(machine).values())[3],
        lambda machine: copy.copy(machine).gain,
        lambda machine: eval("machine.gain"),
    ],
)
def test_an_attribute_that_is_read_unnamed_is_guarded(read):
    machine = Machine()
    machine.b, machine.batches = np.ones(2), None
    traced = graphc.trace(lambda x: x * read(machine), backend="interpreter")
    first, machine.gain = traced(1.0), 3
    assert (first, traced(1.0)) == (2, 3)


@pytest.mark.parametrize("takes_over", [False, True])
def test_guards_hold_under_a_debugger(monkeypatch, takes_over):
    def debugger(frame, event, argument):
        return None

    def function(x):
        sys.settrace(debugger)
        return x * helper()

    def helper():
        return GAIN

    traced, outer = graphc.trace(function, backend="interpreter"), sys.gettrace()
    try:
        sys.settrace(None if takes_over else debugger)
        first = traced(1.0)
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(outer)
    monkeypatch.setitem(globals(), "GAIN", 3)
    assert (first, traced(1.0)) == (2, 3)


def test_a_warning_about_many_changes_is_short():
    counts = {f"count number {i}": [0] for i in range(500)}

    def count(x):
        for cell in counts.values():
            cell[0] += 1
        return x

    with pytest.warns(TraceWarning, match="and 497 more") as caught:
        graphc.trace(count, dynamic=False)(1.0)
    assert len(str(caught[0].message)) < 400


def test_a_flag_is_stored_by_compiled_calls():
    state = {"on": False, "cache": 1.5}

    @graphc.trace
    def toggle(x):
        state["on"], state["cache"] = not state["on"], None
        return x * state["on"]

    with warnings.catch_warnings(action="error"):
        assert [toggle(1.0) for _ in range(6)] == [1, 0] * 3
    assert (state, trace_count(toggle)) == ({"on": False, "cache": None}, 3)


def test_an_attribute_of_a_container_is_guarded():
    class Rows(list):
        pass

    rows = Rows([1])
    rows.gain = 2
    traced = graphc.trace(lambda x: x * rows.gain)
    first, rows.gain = traced(1.0), 3
    assert (first, traced(1.0)) == (2, 3)


async def doubled(x):
    return x * 2


async def stream(x):
    yield x


@pytest.mark.parametrize("function", [doubled, stream, lambda x: [doubled(x)]])
def test_an_async_def_is_refused_as_such(function):
    with warnings.catch_warnings(action="error"), pytest.raises(TraceError, match="`async def` cannot be traced"):
        graphc.trace(function)(np.ones(2))


UNSEEN_READS = """
import collections, enum, functools, threading, types
import numpy as np

class Options(collections.UserDict): pass
class Kind(enum.Enum):
    ONE = 1
    def gain(self): return gain

gain, options, table = 2.0, Options(gain=2.0), {"gain": 2.0}
ours, usual, local = types.SimpleNamespace(gain=2.0), types.SimpleNamespace(gain=2.0), threading.local()
kind, get, scaled, local.gain = Kind.ONE, table.get, np.vectorize(lambda t: t * gain), 2.0
(cached := functools.cache(lambda: gain))()

class Defaults: pass

def change():
    global gain
    gain = options["gain"] = table["gain"] = ours.gain = local.gain = Defaults.gain = 5.0
    cached.cache_clear()
"""


@pytest.mark.parametrize(
    "read",
    [
        "cached()",
        "options['gain']",
        "2.0 if ours == usual else\n ours.gain",
        "kind.gain()",
        "get('gain')",
        "scaled(1.0)",
        "local.gain",
        "getattr(Defaults, 'gain', 2.0)",
    ],
)
def test_state_that_no_running_line_names(read):
    exec(f"{UNSEEN_READS}\ndef f(x): return x * ({read})", scope := {"__name__": "__main__"})
    function = graphc.trace(scope["f"], backend="interpreter")
    assert [function(1.0), function(1.0)] == [2, 2]
    scope["change"]()
    assert function(1.0) == 5
