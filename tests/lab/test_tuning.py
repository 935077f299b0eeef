import json
from dataclasses import replace

import numpy as np
import pytest

import graphc
from graphc import lab
from graphc.backends.cpu import register_loop_pass, register_scheduler, unregister
from graphc.backends.cpu.emulator import emulate
from graphc.backends.cpu.lowering import lower
from graphc.backends.cpu.schedules import TileSchedule
from graphc.backends.cpu.schedules.neighbours import neighbours
from graphc.backends.cpu.schedules.stored import StoredSchedules, as_data
from graphc.backends.llvm import tuning
from graphc.backends.loops import constant_of, rewrite
from graphc.errors import GraphcError, ParseError, PassError, ScheduleWarning, UnsupportedError, VerifyError
from graphc.execution.schedules import Schedules
from graphc.lab import racing
from graphc.target import current_target

RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((37, 50), np.float32), RNG.standard_normal((50, 21), np.float32)


def layer(a, b):
    y = a @ b
    return y / np.abs(y).sum(1, keepdims=True)


GRAPH = graphc.trace(layer).graph(A, B)


def kernels_of(graph):
    lower(graphc.optimize(graph), scheduler=(scheduler := StoredSchedules({}, current_target())))
    return scheduler.asked


def with_tile(**changes):
    def changed(schedule):
        return as_data(replace(schedule, **changes)) if isinstance(schedule, TileSchedule) else None

    return Schedules(current_target().cpu, {name: changed(own) for name, (_, own) in kernels_of(GRAPH).items()})


@pytest.fixture
def hooks():
    registered = []
    yield lambda register, hook: registered.append(register(hook))
    for hook in registered:
        unregister(hook)


def test_every_neighbour_survives_the_file_and_gives_the_same_values():
    a, b, target = A[:9, :5].copy(), B[:5, :11].copy(), current_target()
    graph, tried = graphc.trace(layer).graph(a, b), 0
    for name, (kernel, schedule) in kernels_of(graph).items():
        for other in list(neighbours(kernel, schedule, target))[::2]:
            file = Schedules(target.cpu, json.loads(json.dumps({name: as_data(other)})))
            (y,) = emulate(graphc.optimize(graph), scheduler=(stored := StoredSchedules.of(file, target)))(a, b)
            assert str(stored.asked[name][1]) == str(other)
            np.testing.assert_allclose(y, layer(a, b), atol=1e-6)
            tried += 1
    assert tried > 10


def test_the_search_climbs_out_of_a_bad_schedule(monkeypatch):
    """The clock is a model, in which a tile's time falls as it grows."""

    def burst(trial):
        tiles = {name: own for name, (_, own) in trial.scheduler.asked.items() if isinstance(own, TileSchedule)}
        times = dict.fromkeys(trial.scheduler.asked, 0) | {n: 1e6 / min(x.rows, 3) for n, x in tiles.items()}
        return times | {"": sum(times.values())}

    monkeypatch.setattr(tuning._Trial, "burst", burst)
    monkeypatch.setattr(tuning, "_RACE_SECONDS", 0)
    executable = graphc.compile(GRAPH, schedules=with_tile(rows=1, vectors=1)).executable
    for is_right, rows in ((True, range(3, 99)), (False, [1])):
        steps = executable.tune([A, B], lambda results, is_right=is_right: is_right)
        (tile,) = filter(None, [next(steps) for _ in range(3)][-1].kernels.values())
        assert tile["rows"] in rows
        steps.close()


def test_ctrl_c_leaves_the_best_so_far(monkeypatch):
    def steps(search):
        yield from (with_tile(), with_tile(rows=2))
        raise KeyboardInterrupt

    monkeypatch.setattr(tuning.Search, "steps", steps)
    result = lab.tune(GRAPH, [A, B], 60)
    assert result.is_interrupted and result.schedules == with_tile(rows=2)


def test_a_result_whose_call_takes_longer_is_dropped(monkeypatch):
    monkeypatch.setattr(tuning.Search, "steps", lambda search: (each for each in (with_tile(), with_tile(rows=2))))
    monkeypatch.setattr(lab.tuning, "_builds", lambda *arguments: [])
    monkeypatch.setattr(lab.tuning, "compare", lambda *builds: racing.Comparison(0.999, 0.9, 1.1, (9.8, 9.9)))
    result = lab.tune(GRAPH, [A, B], 60)
    assert result.schedules == with_tile() and "nothing faster" in str(result)


def test_a_file_is_obeyed_and_is_part_of_the_caches_key(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    codes = []
    for rows in (2, 3):
        with_tile(rows=rows).save(path := tmp_path / "schedules.json")
        executable = graphc.compile(GRAPH, schedules=path).executable
        assert f"tile {rows} rows" in executable.listing("loops")
        codes.append(executable._artifact.objects)
    assert codes[0] != codes[1]
    np.testing.assert_allclose(graphc.trace(layer, schedules=path)(A, B), layer(A, B), atol=1e-6)


def test_a_file_for_another_cpu_or_graph_is_said_not_to_apply():
    with pytest.warns(ScheduleWarning, match="tuned for i386"):
        graphc.compile(GRAPH, schedules=replace(with_tile(rows=2), cpu="i386"))
    with pytest.warns(ScheduleWarning, match="does not apply to layer"):
        graphc.trace(layer, schedules=with_tile(rows=2))(A[:5], B)
    with pytest.raises(UnsupportedError, match="takes no schedules"):
        graphc.compile(GRAPH, backend="interpreter", schedules=with_tile())


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ("\n}", "", ParseError, "damaged"),
        ('"version": 1', '"version": 2', ParseError, "version 2"),
        ('"rows": 2', '"rows": "2"', ParseError, "rows cannot be '2'"),
        ('"rows": 2,', "", ParseError, "has the fields"),
        ("TileSchedule", "Tiles", ParseError, "kind is one of"),
        ('"rows": 2', '"rows": 200', VerifyError, "product float32.*rows fit"),
    ],
)
def test_a_damaged_file_is_refused(old, new, error, message, tmp_path):
    with_tile(rows=2).save(path := tmp_path / "schedules.json")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(error, match=message):
        graphc.compile(GRAPH, schedules=path)


def test_the_cache_serves_no_code_of_another_plug_in(tmp_path, monkeypatch, hooks):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    graph, x = graphc.trace(lambda x: x + 3).graph(np.zeros(9)), np.zeros(9)
    assert graphc.compile(graph)(x)[0] == 3

    def doubled(value):
        return value * 2 if value.op == "add" and 3 in map(constant_of, value.args) else None

    hooks(register_loop_pass, loop_pass := lambda function: rewrite(function, doubled))
    assert graphc.compile(graph)(x).tolist() == [6] * 9
    unregister(loop_pass)
    assert graphc.compile(graph)(x)[0] == 3


def test_a_tiles_rows_given_to_a_loop_nest_are_refused(hooks):
    hooks(register_scheduler, lambda kernel, proposal: replace(proposal, rows=4))
    with pytest.raises(VerifyError, match=r"SweepSchedule is not legal: rows is of the type tuple\[Axis, ...\], not 4"):
        graphc.compile(GRAPH)


def test_a_faulty_hook_is_named(hooks):
    def narrowing(function):
        rewrite(function, lambda value: value.to("int8") if value.op == "abs" else None)

    def confused(kernel, proposal):
        return proposal.nothing

    hooks(register_loop_pass, narrowing)
    with pytest.raises(VerifyError, match="loop pass narrowing broke a kernel"):
        graphc.compile(GRAPH)
    hooks(register_scheduler, confused)
    with pytest.raises(PassError, match=r"(?s)scheduler confused raised AttributeError.*test_tuning"):
        graphc.compile(GRAPH)


@pytest.mark.parametrize(("ratios", "is_beyond"), [([1.2] * 3, True), ([1.01] * 3, False), ([1.2, 1.2, 0.99], False)])
def test_a_difference_is_told_from_noise(ratios, is_beyond, monkeypatch):
    monkeypatch.setattr(racing, "seconds_of", lambda call, budget: call * RNG.uniform(0.97, 1.03))
    assert racing.compare([1.0] * 3, ratios).is_beyond_noise == is_beyond


def test_bench_takes_a_second_pipeline(tmp_path, monkeypatch):
    monkeypatch.setattr(racing, "_ROUND_SECONDS", 0)
    graphc.save(GRAPH, tmp_path / "layer.gir")
    source = lab.open_source(str(tmp_path / "layer.gir"))
    assert "verdict  the second pipeline is" in str(lab.bench(source, backend="interpreter", against="O2,-fuse"))
    with pytest.raises(GraphcError, match="numpy, onnxruntime or a pipeline"):
        lab.bench(source, against="numpi")
