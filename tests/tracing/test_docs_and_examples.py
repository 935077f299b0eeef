import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from tracing_checks import assert_same

from graphc.tracing.supported import page

ROOT = Path(__file__).parents[2]


def test_the_table_of_calls_is_current():
    written, current = (ROOT / "docs/numpy-calls.md").read_text(), page() + "\n"
    if hasattr(np, "matvec"):
        assert written == current
    else:
        assert re.sub(r",\s`(matvec|vecmat)`", "", written).split() == current.split()


@pytest.mark.parametrize("name", ["kalman", "heat", "fit-ode"])
def test_an_example_agrees_with_numpy(name):
    (case,) = (case for case in runpy.run_path(str(ROOT / "benchmarks/programs.py"))["CASES"] if case.name == name)
    ours, theirs = case.builders["graphc"](), case.builders["numpy"]()
    for _ in range(5):
        got, expected = ours(), theirs()
        assert_same(got, (np.float64(expected[0]), expected[1]) if name == "fit-ode" else expected)
