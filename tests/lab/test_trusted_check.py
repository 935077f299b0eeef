"""`check` on plug-ins that crash, hang, suit one model only, never run, or lose precision; and on chaos."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import graphc
from graphc import Graph, lab, ops
from graphc.backends.cpu import plugins
from graphc.backends.kernels import registry
from graphc.errors import PassError, ScheduleWarning
from graphc.execution.schedules import Schedules, with_schedules
from graphc.ir import FLOAT32, Node, TensorType, is_float
from graphc.rewrite import EXACT, PRECISION, ROUNDING, Pass, Refusal, find_backend, rebuild, rule, scalar_of
from graphc.rewrite import registry as passes


@pytest.fixture(autouse=True)
def without_the_plugins_of_other_tests(monkeypatch):
    def is_own(step):
        return all(part.function.__module__.startswith("graphc.") for part in (step, *step.rules))

    monkeypatch.setattr(passes, "_passes", {k: step for k, step in passes.registered_passes().items() if is_own(step)})
    monkeypatch.setattr(passes, "_backends", passes._backends | {k: find_backend(k) for k in ("llvm", "interpreter")})
    monkeypatch.setattr(plugins, "PLUGGED_IN", set())


def graph_of(function, *shapes):
    inputs = [ops.input(type=TensorType(FLOAT32, shape), name=f"x{i}") for i, shape in enumerate(shapes)]
    return Graph(inputs, [function(*inputs)])


def check(graph, *steps, inputs=None, **options):
    return lab.check(graph, inputs, passes=list(steps), **{"backend": "interpreter", **options})


def op_names(fault):
    return [node.op.name for node in fault.graph.walk() if node.operands]


def segfault():
    ctypes.string_at(0)


def hang_in_native_code():
    ctypes.PyDLL(None).sleep(1000)  # it keeps the interpreter's lock


SMALL = graph_of(lambda x: ops.abs(ops.sin(x)) + x, (2,))


@pytest.mark.parametrize(
    ("misdeed", "symptom"),
    [
        (segfault, "crashed the process with signal 11"),
        (os.abort, "crashed the process with signal 6"),
        (lambda: os._exit(0), "ended the process with status 0"),
        (hang_in_native_code, "did not end"),
    ],
)
def test_a_rule_that_kills_its_process_is_named_among_others(misdeed, symptom):
    innocent = rule(numerics=EXACT)(lambda node: None)

    @rule(ops.abs, numerics=EXACT)
    def guilty(node):
        misdeed()

    both = Pass.of_rules("both", "", [innocent, guilty])
    fault = check(SMALL, both, timeout=0.3 if misdeed is hang_in_native_code else 15).fault
    assert (fault.kind, fault.culprit, op_names(fault)) == ("rule", "guilty", ["abs"])
    assert symptom in fault.summary
    assert ("string_at(0)" in fault.summary) == (misdeed is segfault)


def test_a_pass_that_crashes_is_named():
    def fragile(graph):
        return segfault() if any(node.op is ops.sin for node in graph.nodes) else graph

    fault = check(SMALL, "cse", fragile).fault
    assert (fault.kind, fault.culprit, op_names(fault)) == ("pass", "fragile", ["sin"])


PLUGIN = """
import os, pathlib, time
from graphc import ops, rewrite

@rewrite.rule(ops.abs, numerics=rewrite.EXACT)
def aborts(node):
    os.abort()

@rewrite.rule(ops.abs, numerics=rewrite.EXACT)
def waits(node):
    if not os.path.exists("once"):
        pathlib.Path("once").touch()
        os.abort()  # so that the wait is in a child's child
    print(os.getpid(), os.getppid(), flush=True)
    time.sleep(1000)
"""


def test_the_saved_test_of_a_crash_only_fails(tmp_path):
    (tmp_path / "aborting.py").write_text(PLUGIN)
    test = check(SMALL, passes.load_plugin(tmp_path / "aborting.py").aborts).fault.save(tmp_path)
    exec(test.read_text(), names := {"__file__": str(test)})
    with pytest.raises(AssertionError, match="the rule aborts crashed"):
        names["test_rule_aborts"]()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ctrl_c_leaves_no_child(tmp_path):
    def runs(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
        except OSError:
            return False

    (tmp_path / "mine.py").write_text(PLUGIN)
    graphc.save(SMALL, tmp_path / "m.gir")
    main = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); from graphc.cli import main; main()"
    command = [
        sys.executable,
        "-c",
        main,
        *["check", "m.gir", "--plugin", "mine.py", "--passes", "waits", "--backend", "interpreter"],
    ]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        children = list(map(int, process.stderr.readline().split()))
        assert len(children) == 2 and process.pid not in children and all(map(runs, children))
        process.send_signal(signal.SIGINT)
        assert not process.stderr.read().strip()  # it ends only when every child has closed it
    assert process.returncode == 130
    while any(map(runs, children)):
        time.sleep(0.01)


def mean_by_last_size(guarded):
    @rule(ops.mean, numerics=ROUNDING)
    def as_sum(node):
        (x,) = node.operands
        if guarded and (x.ndim != 2 or x.shape[0] != x.shape[1] or x.dtype != FLOAT32):
            return None
        return ops.sum(x, **node.attrs) / x.shape[-1]

    return as_sum, graph_of(lambda x: ops.mean(x, axes=[0]), (64, 64))


def flipped_comparison(guarded):
    @rule(ops.less, numerics=EXACT)
    def by_negation(node):
        a, b = node.operands
        return None if a.op is ops.neg or a.dtype == bool or (guarded and not is_float(a.dtype)) else -b < -a

    return by_negation, graph_of(ops.less, (9,), (9,))


@pytest.mark.parametrize("planted", [mean_by_last_size, flipped_comparison])
def test_a_rule_is_tried_on_shapes_and_dtypes_that_the_model_lacks(planted):
    step, graph = planted(guarded=False)
    fault = check(graph, step).fault
    assert fault.culprit == step.name and "that the model does not have" in fault.summary
    assert fault.subject.mismatch(fault.graph, fault.inputs)
    verdict = check(graph, planted(guarded=True)[0])
    assert verdict.fault is None and verdict.variants and str(verdict).startswith("ok")


def test_what_never_ran_is_said():
    @rule(ops.abs, numerics=EXACT)
    def shy(node):
        return Refusal("not today")

    @passes.graph_pass(numerics=EXACT)
    def forgotten(graph):
        return graph

    def idle(graph):
        return graph

    assert str(check(SMALL, "O1", shy, idle)).splitlines()[:4] == [
        "not tried: the rule shy never fired; it refused: not today",
        "not tried: the pass idle changed nothing",
        "not tried: the pass forgotten is not in the pipeline; add it with --passes forgotten,O2",
        "no fault in the rest: 0 firings, held to the class EXACT",
    ]


def logistic(x):
    return x * 3.9 * (1 - x)


def lorenz(s):
    x, y, z = (ops.slice_axis(s, 0, i, i + 1) for i in range(3))
    return s + ops.concat(10 * (y - x), x * (28 - z) - y, x * y - z * (8 / 3), axis=0) * 0.02


def rolled(step, count, shape):
    body = graph_of(step, shape)
    return lambda x: ops.unpack(ops.scan(x, body=body, length=count, carries=1, sequences=0))[0]


def unrolled(step, count, shape):
    def run(x):
        for _ in range(count):
            x = step(x)
        return x

    return run


@rule(ops.mul, numerics=ROUNDING)
def reassociate(node):
    match node.operands:
        case (Node(ops.mul, (a, factor)), b) if scalar_of(factor) and scalar_of(b) is None:
            return (a * b) * factor


@pytest.mark.parametrize("form", [rolled, unrolled])
def test_chaos_raises_no_alarm_and_hides_no_wrong_step(form):
    inputs, run = [np.linspace(0.1, 0.9, 300, dtype=np.float32)], form(logistic, 36, (300,))
    graph = graph_of(lambda x: run(x) > 0.95, (300,))
    verdict = check(graph, reassociate, inputs=inputs)
    assert verdict.fault is None and verdict.firings and verdict.stretches and verdict.trials["given"] == 0

    @rule(ops.sub, numerics=ROUNDING)
    def slightly_off(node):
        one, x = node.operands
        return one * 0.999 + -x

    assert check(graph, slightly_off, inputs=inputs).fault.culprit == "slightly_off"


def test_a_computed_whole_exponent_leaves_the_results_judged():
    two = ops.const(2, FLOAT32)
    graph = graph_of(lambda x: x ** ops.where(x > 9, two, two - 1), (9,))
    assert check(graph, "O1").trials["random"] == 1


def test_the_lorenz_system_in_native_code():
    verdict = lab.check(graph_of(rolled(lorenz, 500, (3,)), (3,)), [np.float32([-8, 7, 27])])
    assert verdict.fault is None and verdict.stretches


@pytest.mark.parametrize("misdeed", [lambda x: x.fill(0), lambda x: segfault()])
def test_a_back_end_s_fault_is_its_own(misdeed):
    def compile(graph):
        def call(*inputs):
            if any(node.op is ops.sin for node in graph.walk()):
                misdeed(inputs[0])
            return find_backend("interpreter")(graph)(*inputs)

        return call

    passes.register_backend("careless", compile)
    fault = lab.check(SMALL, backend="careless").fault
    assert (fault.kind, fault.culprit, op_names(fault)) == ("kernel", "careless", ["sin"])


def pruning(tolerance):
    @rule(ops.constant, numerics=PRECISION, tolerance=tolerance)
    def prune(node):
        value = ops.value_of(node)
        small = (np.abs(value) < 0.3) & (value != 0)
        return ops.constant(value=np.where(small, 0, value)) if value.ndim == 2 and small.any() else None

    return prune


WEIGHTS = [ops.constant(value=w) for w in np.random.default_rng(0).standard_normal((3, 64, 64), np.float32)]
LAYERS = graph_of(lambda x: ops.tanh(ops.tanh(x @ WEIGHTS[0]) @ WEIGHTS[1]) @ WEIGHTS[2], (4, 64))


def test_a_lossy_rule_is_held_to_what_it_states():
    verdict = check(LAYERS, pruning(0.1))
    assert verdict.fault is None and verdict.tolerances == {"prune": 0.1}
    assert "the stated tolerance is 0.05" in check(LAYERS, pruning(0.05)).fault.summary


def test_a_stated_tolerance_excuses_no_other_pass():
    def nearly(graph):
        return rebuild(graph, lambda node, _: node * 1.01 if node.op is ops.tanh else node)

    assert check(LAYERS, pruning(0.1), nearly).fault.culprit == "nearly"


@pytest.mark.parametrize("mode", ["int8", "int4", "dynamic"])
def test_quantize_states_its_tolerance(mode):
    verdict = check(LAYERS, f"quantize{{mode={mode}}}")
    assert verdict.fault is None and verdict.firings == 3 and verdict.tolerances["quantize"]


def test_a_kernel_that_decodes_weights_may_round():
    assert check(graph_of(lambda x: x @ WEIGHTS[0], (1, 64)), "quantize{mode=int4},O2", backend="llvm").fault is None


@pytest.mark.parametrize(("numerics", "tolerance"), [(EXACT, 0.1), (PRECISION, -1), (PRECISION, "0.1")])
def test_a_senseless_tolerance_is_refused(numerics, tolerance):
    with pytest.raises(PassError, match="tolerance"):
        rule(numerics=numerics, tolerance=tolerance)


ABS = graph_of(ops.abs, (1,))


def test_a_wrong_lowering_is_named(monkeypatch):
    monkeypatch.setitem(registry.LOWERINGS, ops.abs, registry.Elementwise(lambda x: x))
    plugins.PLUGGED_IN.add(ops.abs)
    fault = check(SMALL, inputs=[np.float32([-1, 1])], backend="llvm").fault
    assert (fault.kind, fault.culprit, op_names(fault)) == ("lowering", "abs", ["abs"])


@pytest.mark.parametrize(("kind", "hooks"), [("scheduler", "SCHEDULERS"), ("loop pass", "LOOP_PASSES")])
def test_a_hook_below_the_graph_is_named_among_others(kind, hooks):
    def innocent(*arguments):
        return arguments[-1]

    def guilty(*arguments):
        return replace(arguments[-1], nonsense=1) if kind == "scheduler" else segfault()

    getattr(plugins, hooks).extend([innocent, guilty, lambda *arguments: arguments[-1]])
    try:
        fault = check(ABS, backend="llvm").fault
    finally:
        getattr(plugins, hooks).clear()
    assert (fault.kind, fault.culprit) == (kind, "guilty")


def test_stored_schedules_reach_the_back_end():
    with pytest.warns(ScheduleWarning):
        assert check(ABS, backend=with_schedules("llvm", Schedules("another", {}))).fault is None
