"""Makes a function of one line of source, and gives it the values that the line names."""

import math
import re

import numpy as np
from tracing_checks import normal

RELEASE = tuple(map(int, np.__version__.split(".")[:2]))

VALUES = {
    "v": normal(6),
    "w": normal(3, dtype=np.float32),
    "m": normal(3, 4),
    "t": normal(2, 3, 4, dtype=np.float32),
    "q": normal(3, 3),
    "long": normal(50),
    "up": np.array([-1.0, -0.5, 0.0, 0.0, 0.7, 2.0]),
    "n": np.array([[1.5, np.nan, -2.0], [np.nan, np.nan, np.nan], [np.inf, 0.0, 3.0]]),
    "i": np.array([2, 0, -1, 2]),
    "k": np.arange(-5, 7, dtype=np.int8).reshape(3, 4),
    "b": normal(3, 4, seed=1) > 0,
    "s": 0.75,
    "z": np.float32(1.25),
    "j": np.int64(1),
}


def function_of(source):
    names = [name for name in VALUES if re.search(rf"\b{name}\b", source)]
    scope = {"np": np, "math": math, "__name__": "case"}
    exec(compile(f"def case({', '.join(names)}):\n    {source}", "case.py", "exec"), scope)
    return scope["case"], *(VALUES[name] for name in names)
