"""The heat equation on a plate, by slice assignment. The caller's array is updated in place."""

import numpy as np

import graphc


@graphc.trace
def diffuse(u, rate, steps=10):
    for _ in range(steps):
        u[1:-1, 1:-1] += rate * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])


def plate(size=128):
    """At 20 degrees, with one edge held at 100."""
    u = np.full((size, size), 20.0)
    u[0] = 100.0
    return u


def main():
    u = plate()
    for _ in range(100):
        diffuse(u, 0.2)
    print("temperature at depths 0, 8, ..., 56:", u[:64:8, 64].round(1))


if __name__ == "__main__":
    main()
