"""Fits the four rates of a predator-prey model to a trajectory, by the gradient of a plain Runge-Kutta loop."""

import numpy as np

import graphc

DT, STEPS = 0.05, 200
TRUE_RATES = np.array([1.1, 0.4, 0.9, 0.3])
FIRST_GUESS = np.array([1.0, 0.5, 1.0, 0.35])


def slope(y, rates):
    prey, predators = y
    a, b, c, d = rates
    return np.array([prey * (a - b * predators), predators * (d * prey - c)])


def simulate(rates):
    y, path = np.array([4.0, 2.0]), np.empty((STEPS, 2))
    for step in range(STEPS):
        k1 = slope(y, rates)
        k2 = slope(y + DT / 2 * k1, rates)
        k3 = slope(y + DT / 2 * k2, rates)
        k4 = slope(y + DT * k3, rates)
        y = y + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path[step] = y
    return path


def loss(rates, observed):
    return np.mean((simulate(rates) - observed) ** 2)


loss_and_gradient = graphc.trace(graphc.value_and_grad(loss))


def main():
    observed = simulate(TRUE_RATES) + 0.02 * np.random.default_rng(0).standard_normal((STEPS, 2))
    rates, velocity = FIRST_GUESS, np.zeros(4)
    for _ in range(2000):
        value, gradient = loss_and_gradient(rates, observed)
        velocity = 0.95 * velocity - 1e-3 * gradient
        rates = rates + velocity
    print(f"loss {value:.5f}, rates {rates.round(2)}, true rates {TRUE_RATES}")


if __name__ == "__main__":
    main()
