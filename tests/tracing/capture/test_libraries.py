"""State in installed packages, and tensors of other libraries."""

import gc
import importlib
import itertools
import sys
import textwrap
import warnings

import numpy as np
import pytest
from tracing_checks import assert_same, normal, trace_count

import graphc
from graphc.errors import TraceError, TraceWarning

_numbers = itertools.count()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Imports source text as a package in site-packages."""
    (site := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(site)

    def package(source):
        (site / f"{(name := f'installed{next(_numbers)}')}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        monkeypatch.setitem(sys.modules, name, importlib.import_module(name))
        return sys.modules[name]

    return package


SMOOTHER = """
    import math
    from collections import deque
    from copy import deepcopy
    import numpy as np

    DECAY = 0.5

    class Stats:
        __slots__ = ("total",)

    class Smoother:
        floor = 0.0

        def __init__(self):
            self.state = {"x": np.zeros(2), "gains": [np.ones(2), np.full(2, 0.25)]}
            self.stats, self.last, self.cached = Stats(), None, 1.5
            self.stats.total = np.zeros(())
            self.window = deque([np.zeros(2)], maxlen=1)

        def update(self, z):
            gains = self.state["gains"]
            gains[0] = gains[0] * DECAY + gains[1]
            self.state["x"] += gains[0] * (z - self.state["x"]) + self.window[0]
            self.window[0] = np.array([math.sin(z[0]), max(float(z[1]), self.floor)])
            self.stats.total += z.sum()
            self.last, self.cached = deepcopy(z), None
            return self.state["x"] + self.stats.total
"""


@pytest.mark.parametrize("way", ["closure", "argument", "subclass", "method"])
def test_an_object_of_a_package_is_live(install, backend, way):
    package = install(SMOOTHER)
    kind = type("Mine", (package.Smoother,), {"__module__": __name__}) if way == "subclass" else package.Smoother
    ours, theirs = kind(), kind()
    step = graphc.trace(ours.update if way == "method" else lambda z, own=ours: own.update(z), backend=backend)
    with warnings.catch_warnings(action="error"):
        for i in range(12):
            if i == 6:
                package.DECAY, package.Smoother.floor = 0.25, 0.5
            for each in (ours, theirs):
                each.state["gains"][1] *= 0.9
            z = normal(2, seed=i)
            assert_same(step(z, ours) if way == "argument" else step(z), theirs.update(z))
            assert_same([ours.state, ours.last, ours.cached], [theirs.state, theirs.last, theirs.cached])
    assert trace_count(step) == 3  # the first call, the later ones, and the new settings
    assert type(package.np) is type(np) and "float" not in vars(package)


def test_filterpys_kalman_filter():
    from filterpy.kalman import KalmanFilter

    def make():
        kalman = KalmanFilter(dim_x=2, dim_z=1)
        kalman.F, kalman.H = np.array([[1.0, 1], [0, 1]]), np.array([[1.0, 0]])
        kalman.P *= 10
        return kalman

    def step(kalman, z):
        kalman.predict()
        kalman.update(z)
        return kalman.x

    ours, theirs, traced = make(), make(), graphc.trace(step)
    for z in (np.arange(100) + normal(100)).tolist():
        assert_same([traced(ours, z), ours.P, ours.K], [step(theirs, z), theirs.P, theirs.K])
    assert_same(ours.log_likelihood, theirs.log_likelihood)
    assert trace_count(traced) <= 3


def test_a_packages_function_sees_its_settings_and_the_users_object_afresh(install):
    package = install(
        """
        import numpy as np
        SETTINGS, TABLE = {"scale": 2}, np.ones(2)
        def apply(holder, x):
            holder.total += x
            return x * SETTINGS["scale"] * holder.gain + TABLE * 2
        """
    )
    holder = type("Holder", (), {})()
    holder.gain, holder.total = 1, np.zeros(2)
    traced, x = graphc.trace(lambda x: package.apply(holder, x)), np.ones(2)
    found = [traced(x)[0]]
    for change in (lambda: package.SETTINGS.update(scale=3), lambda: package.TABLE.fill(2)):
        change()
        found.append(traced(x)[0])
    holder.gain = 2
    assert [*found, traced(x)[0], holder.total[0]] == [4, 5, 7, 10, 4]


def test_a_counter_in_a_package_goes_on_counting(install):
    counter = install("class Counter:\n    n = 0\n    def next(self):\n        self.n += 1\n        return self.n")
    ours = counter.Counter()
    traced = graphc.trace(lambda x: x * ours.next())
    with pytest.warns(TraceWarning, match=r"changed ours\.n"):
        assert [traced(1.0) for _ in range(4)] == [1, 2, 3, 4]


def test_a_loops_body_cannot_change_a_packages_object(install):
    log = install("class Log:\n    def __init__(self): self.rows = []\n    def add(self): self.rows.append(0)").Log()
    with pytest.raises(TraceError, match=r"changes log\.rows"):
        graphc.trace(lambda x: graphc.scan(lambda total, row: (total + row, log.add()), 0.0, x))(np.ones(3))


def test_a_loops_body_reads_a_packages_object(install):
    source = "class Scale:\n    def __init__(self, by): self.by = by\n    def of(self, x): return x * self.by"
    scale = install(source).Scale(np.array(2.0))
    traced = graphc.trace(lambda x: graphc.scan(lambda total, row: (total + scale.of(row), None), 0.0, x)[0])
    first, scale.by[...] = traced(np.ones(3)), 3
    assert (first, traced(np.ones(3)), trace_count(traced)) == (6, 9, 1)


def test_an_object_of_a_compiled_package_is_guarded_by_its_contents():
    from scipy.interpolate import CubicSpline

    spline = CubicSpline([0.0, 1, 2, 3], [0.0, 1, 4, 9])
    traced = graphc.trace(lambda x: x * spline(1.5))
    assert_same([traced(np.ones(1)), traced(np.ones(1))], [np.array([2.25])] * 2)
    assert trace_count(traced) == 1
    spline.c[...] *= 2
    assert_same(traced(np.ones(1)), np.array([4.5]))


def test_a_new_object_is_made_for_each_call(install):
    package = install("class Box:\n    def __init__(self): self.items = [1]")
    traced = graphc.trace(lambda x: package.Box())
    traced(1.0).items.append(2)
    assert traced(1.0).items == [1]


class TestPyTorch:
    @pytest.fixture
    def torch(self):
        return importlib.import_module("torch")

    def test_weights_are_followed(self, torch):
        layer = torch.nn.Linear(2, 1)
        traced = graphc.trace(lambda x: x * layer(torch.ones(2)).item())
        for _ in range(3):
            assert_same(traced(np.ones(1)), np.ones(1) * layer(torch.ones(2)).item())
            layer.weight.data.mul_(2)

    def test_a_gradient_is_followed(self, torch):
        weight = torch.ones(2, requires_grad=True)
        traced = graphc.trace(lambda x: x * weight.grad.sum().item())
        for count in (1, 2):
            weight.sum().backward()
            assert traced(1.0) == 2 * count

    def test_a_write_in_place_happens_at_every_call(self, torch):
        total = torch.zeros(())
        traced = graphc.trace(lambda x: x + total.add_(1).item())
        with pytest.warns(TraceWarning, match="changed total"):
            assert [traced(0.0) for _ in range(3)] == [1, 2, 3]

    def test_draws_are_not_frozen(self, torch):
        traced = graphc.trace(lambda x: x + torch.rand(1).item())
        with pytest.warns(TraceWarning, match="random generator"):
            assert traced(0.0) != traced(0.0)

    def test_results_and_traced_operands_are_refused(self, torch):
        state = {}
        for function, message in [
            (lambda x: {"y": torch.ones(2)}, "cannot give or keep a torch.Tensor"),
            (lambda x: state.update(y=[x + 1, torch.ones(2)]), "cannot give or keep a torch.Tensor"),
            (lambda x: torch.from_numpy(x), "library other than NumPy"),
        ]:
            with pytest.raises(TraceError, match=rf"(?s){message}.*test_libraries.py"):
                graphc.trace(function)(np.ones(2))


def test_a_finalizer_that_runs_during_a_trace_is_no_part_of_it(install):
    package = install("""
        import gc
        import numpy as np
        freed = np.zeros(1)

        class Tidy:
            def __call__(self, x):
                gc.collect()
                return x

        class Cycle:
            def __del__(self):
                freed[0] += 1
    """)
    gc.collect()
    gc.disable()
    try:
        garbage = package.Cycle()
        garbage.itself = garbage
        del garbage
        tidy = package.Tidy()
        function = graphc.trace(lambda x: tidy(x), backend="interpreter")
        assert [function(np.ones(1)).item() for _ in range(3)] == [1, 1, 1]
    finally:
        gc.enable()
    assert package.freed.tolist() == [1]


ODD = """
    import random, threading, time
    import numpy as np

    settings = threading.local()
    settings.gain = 2.0

    class Unit(float):
        def __new__(cls, value):
            return float.__new__(cls, value)

    class Base:
        gain = 2.0

    def with_table(cls):
        table = cls.table = {"gain": 2.0}
        cls.__call__ = lambda self: table["gain"]
        return cls

    @with_table
    class Odd(Base):
        def __init__(self):
            self.a, self.clock = np.arange(3.0), time.perf_counter

        def inherited(self): return self.gain
        def called(self): return self()
        def local(self): return settings.gain
        def timed(self): return float(self.clock() > 0)
        def unit(self): return Unit(2) * len(int.__repr__(12))
        def text(self): return len(f"{self.a!r} {self.a.max()}")
        def buffer(self): return memoryview(self.a)[1] * self.a.flags.c_contiguous
        def seeded(self): return random.Random(1).random() + np.random.default_rng(2).random()
        def unseeded(self): return np.random.default_rng().random()

    class Wrapped(Odd):
        def __array__(self, dtype=None, copy=None): return self.a
        def converted(self): return np.asarray(self)[1]
"""


@pytest.mark.parametrize(
    "method", ["inherited", "called", "local", "timed", "unit", "text", "buffer", "seeded", "converted"]
)
def test_what_a_package_does_with_its_own_objects(install, method):
    package = install(ODD)
    call = getattr(package.Wrapped() if method == "converted" else package.Odd(), method)
    function, x = graphc.trace(lambda x: x * call(), backend="interpreter"), np.ones(1)
    for _ in range(2):
        with warnings.catch_warnings(action="error"):
            assert [function(x) for _ in range(3)] == [x * call()] * 3
        package.Odd.gain = package.Odd.table["gain"] = package.settings.gain = 5.0
        call.__self__.a *= 100
    assert trace_count(function) <= 2


def test_a_packages_generator_is_traced_or_else_left_to_it(install):
    package = install("""
        import numpy as np

        class Noise:
            def __init__(self): self.rng = np.random.default_rng(0)
            def plain(self): return self.rng.normal()
            def odd(self): return self.rng.bytes(1)[0]
    """)
    own, twin = package.Noise(), package.Noise()
    plain = graphc.trace(lambda x: x * own.plain(), backend="interpreter")
    assert ([plain(1.0) for _ in range(3)], trace_count(plain)) == ([twin.plain() for _ in range(3)], 1)
    odd = graphc.trace(lambda x: x * own.odd(), backend="interpreter")
    with pytest.warns(TraceWarning, match="one call only"):
        assert [odd(1.0) for _ in range(3)] == [twin.odd() for _ in range(3)]


def test_a_packages_unseeded_draw_is_new_at_every_call(install):
    odd = install(ODD).Odd()
    function = graphc.trace(lambda x: x * odd.unseeded(), backend="interpreter")
    assert (len({function(1.0) for _ in range(3)}), trace_count(function)) == (3, 1)


def test_a_tensor_behind_a_method_or_an_array():
    torch = importlib.import_module("torch")
    tensor = torch.ones(3)
    total, array = tensor.sum, tensor.numpy()
    function = graphc.trace(lambda x: x * total().item(), backend="interpreter")
    assert [function(1.0), tensor.add_(1) is tensor and function(1.0)] == [3, 6]

    def write_then_read(x):
        array[:] = x
        return tensor.numpy() * 2

    with pytest.raises(TraceError, match="tensor would not see the write to array"):
        graphc.trace(write_then_read)(np.float32(7))
