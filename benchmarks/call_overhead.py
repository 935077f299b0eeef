#!/usr/bin/env python3
"""Times the call of a one-op function, guards included, in graphc, Numba and plain NumPy."""

import statistics
import timeit

import numba
import numpy as np

import graphc

ROUNDS, CALLS = 15, 100_000


def add(x, y):
    return x + y


def main() -> None:
    x, y = np.arange(4, dtype=np.float32), np.ones(4, np.float32)
    engines = {"numpy": add, "numba": numba.njit(add), "graphc": graphc.trace(add)}
    for function in engines.values():
        np.testing.assert_array_equal(function(x, y), x + y, strict=True)

    rounds = {name: [] for name in engines}
    for _ in range(ROUNDS):  # the engines take turns, so that drift hits all of them alike
        for name, function in engines.items():
            rounds[name].append(timeit.timeit("f(x, y)", number=CALLS, globals={"f": function, "x": x, "y": y}) / CALLS)
    seconds = {name: statistics.median(times) for name, times in rounds.items()}
    for name, value in seconds.items():
        print(f"{name:7}{value * 1e9:7.0f} ns a call")
    print(f"graphc's call costs {seconds['graphc'] / seconds['numba']:.2f} of Numba's")


if __name__ == "__main__":
    main()
