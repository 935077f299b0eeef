"""`-i` reads the files that the command writes."""

import json
import sys

import numpy as np
import pytest

import graphc
from graphc import lab, ops
from graphc.cli import main
from graphc.rewrite import EXACT, rule

GRAPH = """graph f(%x: bfloat16[2], %"a/b": float32[]) {
  %0 = add(%x, %x)
  %1 = neg(%"a/b")
  return y=%0, z=%1
}"""
X, B = np.array([1.5, -3], "f4"), np.float32(2)
RESULTS = [[3, -6], -2]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for suffix in ("gir", "onnx"):
        graphc.save(graphc.parse(GRAPH), f"m.{suffix}")

    def run(line, status=0):
        with pytest.raises(SystemExit, match=str(status)):
            main([*line.split(), "--json", "--backend", "interpreter"])
        out, error = capsys.readouterr()
        return [result["values"] for result in json.loads(out).values()] if line[:3] == "run" and out else out + error

    return run


@pytest.mark.parametrize("model", ["m.gir", "m.onnx"])
def test_inputs_from_archives(command, model):
    np.savez_compressed("named.npz", **{"a/b": B, "x": X.astype(">f4")})
    np.savez("ordered.npz", X, B)
    np.savez("one.npz", anything=X)
    assert command(f"run {model} -i named.npz -o out.npz") == RESULTS
    assert command(f"run {model} -i ordered.npz") == RESULTS
    assert command(f"run {model} -i x=one.npz -i a/b=named.npz:a/b") == RESULTS
    assert command(f"run {model} -i out.npz:y -i out.npz:z") == [[6, -12], 2]
    command(f"check {model} -i named.npz")


def test_a_function_takes_its_own_results(command, tmp_path):
    (tmp_path / "stepper.py").write_text("def step(a, b): return a + b, a\n")
    np.savez("state.npz", b=X, a=2 * X)
    for _ in range(3):
        results = command("run stepper.py:step -i state.npz -o state.npz")
    assert results == [(8 * X).tolist(), (5 * X).tolist()]


def test_the_inputs_of_a_fault(command):
    @rule(ops.add, numerics=EXACT)
    def drop_term(node):
        return node.operands[0]

    lab.check(graphc.load("m.gir"), passes=[drop_term], backend="interpreter").fault.save(".")
    assert command("run rule_drop_term.gir -i rule_drop_term.npz")


@pytest.mark.parametrize("model", ["m.gir", "m.onnx"])
@pytest.mark.parametrize(
    ("arrays", "given", "message"),
    [
        ({"x": X}, "in.npz", "no value was given for 'a/b'"),
        ({"x": X, "a/b": B, "w": B}, "in.npz", "in.npz holds: x, a/b, w"),
        ({"x": X, "a/b": B}, "in.npz -i x=in.npz:x", "'x' was given twice"),
        ({"x": X, "w": B}, "x=in.npz", "name one array"),
        ({"x": X}, "in.npz:w", "in.npz holds: x"),
        ({"x": X + np.float32(1e-4), "a/b": B}, "in.npz", "must be bfloat16[2], not float32[2]"),
        ({"x": np.array([None])}, "in.npz", "not a .npz file of numbers"),
        ({}, "absent.npz", "cannot read absent.npz"),
    ],
)
def test_archives_that_do_not_fit(command, model, arrays, given, message):
    np.savez("in.npz", **arrays)
    assert message in command(f"run {model} -i {given}", status=2)
