"""The NumPy programs in examples/, each beside the version that a user of JAX or of Numba would write.

NumPy runs the example's own code untraced. Where that has no gradient, it runs the Numba version uncompiled.
"""

import importlib.util
import itertools
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Program:
    """`builders[engine]()` gives a call without arguments."""

    name: str
    builders: dict[str, Callable[[], Callable[[], Any]]]
    kind = "program"


def example(name):
    spec = importlib.util.spec_from_file_location(name, Path(__file__).parents[1] / "examples" / f"{name}.py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def jax_in_double():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax, jax.numpy


def kalman_inputs(kalman, convert=np.array):
    """Measurements without end, and with each a noise matrix that differs from the last."""
    noises = [convert(np.diag([1e-2, 1e-4]) * scale) for scale in (1, 4)]
    return itertools.cycle(zip(map(convert, kalman.lap()[1]), itertools.cycle(noises)))


def kalman_example(traced):
    kalman = example("kalman")
    tracker, inputs, turn_rate = kalman.Tracker(kalman.START), kalman_inputs(kalman), kalman.TURN_RATE
    step = kalman.Tracker.step if traced else kalman.Tracker.step.__wrapped__

    def call():
        z, tracker.R = next(inputs)
        return step(tracker, z, turn_rate)

    return call


def kalman_with_explicit_state(make_step, convert=np.array, finish=None):
    kalman = example("kalman")
    tracker, inputs, turn_rate = kalman.Tracker(kalman.START), kalman_inputs(kalman, convert), kalman.TURN_RATE
    step, x, P, Q = make_step(tracker.dt), convert(tracker.x), convert(tracker.P), convert(tracker.Q)

    def call():
        nonlocal x, P
        z, R = next(inputs)
        x, P = step(x, P, Q, R, z, turn_rate)
        return finish(x) if finish else x

    return call


def kalman_numba():
    import numba

    def make_step(dt):
        @numba.njit
        def step(x, P, Q, R, z, turn_rate):
            c, s, speed = math.cos(x[2]), math.sin(x[2]), x[3]
            F = np.eye(4)
            F[0, 2], F[0, 3], F[1, 2], F[1, 3] = -dt * speed * s, dt * c, dt * speed * c, dt * s
            x = np.array((x[0] + dt * speed * c, x[1] + dt * speed * s, x[2] + dt * turn_rate, speed))
            P = F @ P @ F.T + Q
            r = math.hypot(x[0], x[1])
            H = np.array(((x[0] / r, x[1] / r, 0.0, 0.0), (-x[1] / r**2, x[0] / r**2, 0.0, 0.0)))
            y = np.array((z[0] - r, (z[1] - math.atan2(x[1], x[0]) + np.pi) % (2 * np.pi) - np.pi))
            K = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
            return x + K @ y, (np.eye(4) - K @ H) @ P

        return step

    return kalman_with_explicit_state(make_step)


def kalman_jax():
    jax, jnp = jax_in_double()

    def step(dt, x, P, Q, R, z, turn_rate):
        c, s, speed = jnp.cos(x[2]), jnp.sin(x[2]), x[3]
        F = jnp.eye(4).at[:2, 2:].set(dt * jnp.array([[-speed * s, c], [speed * c, s]]))
        x = x + dt * jnp.array([speed * c, speed * s, turn_rate, 0.0])
        P = F @ P @ F.T + Q
        r = jnp.hypot(x[0], x[1])
        H = jnp.array([[x[0] / r, x[1] / r, 0, 0], [-x[1] / r**2, x[0] / r**2, 0, 0]])
        y = jnp.array([z[0] - r, (z[1] - jnp.arctan2(x[1], x[0]) + np.pi) % (2 * np.pi) - np.pi])
        K = P @ H.T @ jnp.linalg.inv(H @ P @ H.T + R)
        return x + K @ y, (jnp.eye(4) - K @ H) @ P

    return kalman_with_explicit_state(lambda dt: jax.jit(partial(step, dt)), jnp.array, lambda x: x.block_until_ready())


HEAT_RATE, HEAT_STEPS = 0.2, 10


def heat_in_place(diffuse):
    u = example("heat").plate()

    def call():
        diffuse(u, HEAT_RATE, HEAT_STEPS)
        return u

    return call


def heat_numba():
    import numba

    @numba.njit
    def diffuse(u, rate, steps):
        old, new = u, u.copy()
        for _ in range(steps):
            for i in range(1, u.shape[0] - 1):
                for j in range(1, u.shape[1] - 1):
                    around = old[i + 1, j] + old[i - 1, j] + old[i, j + 1] + old[i, j - 1]
                    new[i, j] = old[i, j] + rate * (around - 4 * old[i, j])
            old, new = new, old
        if steps % 2:
            u[:] = old

    return heat_in_place(diffuse)


def heat_jax():
    jax, jnp = jax_in_double()

    @partial(jax.jit, donate_argnums=0)
    def diffuse(u, rate):
        def step(_, u):
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
            return u.at[1:-1, 1:-1].add(rate * (around - 4 * u[1:-1, 1:-1]))

        return jax.lax.fori_loop(0, HEAT_STEPS, step, u)

    u = jnp.array(example("heat").plate())

    def call():
        nonlocal u
        u = diffuse(u, HEAT_RATE)
        return u.block_until_ready()

    return call


def ode_inputs():
    ode = example("fit_ode")
    return ode, ode.FIRST_GUESS, ode.simulate(ode.TRUE_RATES)


def ode_graphc():
    ode, *inputs = ode_inputs()
    return partial(ode.loss_and_gradient, *inputs)


def ode_by_hand(compiled):
    """Numba has no gradients, so its user writes the adjoint of each Runge-Kutta stage."""
    ode, *inputs = ode_inputs()
    dt, steps = ode.DT, ode.STEPS
    offsets, weights = (dt / 2, dt / 2, dt, 0.0), (dt / 6, dt / 3, dt / 3, dt / 6)

    def loss_and_gradient(rates, observed):
        a, b, c, d = rates[0], rates[1], rates[2], rates[3]
        stages, errors = np.empty((steps, 4, 2)), np.empty((steps, 2))
        x, y, loss = 4.0, 2.0, 0.0
        for n in range(steps):
            p, q, next_x, next_y = x, y, x, y
            for k in range(4):
                stages[n, k, 0], stages[n, k, 1] = p, q
                dp, dq = p * (a - b * q), q * (d * p - c)
                next_x, next_y = next_x + weights[k] * dp, next_y + weights[k] * dq
                p, q = x + offsets[k] * dp, y + offsets[k] * dq
            x, y = next_x, next_y
            errors[n, 0], errors[n, 1] = x - observed[n, 0], y - observed[n, 1]
            loss += errors[n, 0] ** 2 + errors[n, 1] ** 2
        gx = gy = ga = gb = gc = gd = 0.0
        for n in range(steps - 1, -1, -1):
            gx, gy = gx + errors[n, 0], gy + errors[n, 1]
            end_x, end_y, gp, gq = gx, gy, 0.0, 0.0
            for k in range(3, -1, -1):
                p, q = stages[n, k, 0], stages[n, k, 1]
                u, v = weights[k] * end_x + offsets[k] * gp, weights[k] * end_y + offsets[k] * gq
                ga, gb, gc, gd = ga + u * p, gb - u * p * q, gc - v * q, gd + v * p * q
                gp, gq = u * (a - b * q) + v * d * q, v * (d * p - c) - u * b * p
                gx, gy = gx + gp, gy + gq
        return loss / (2 * steps), np.array((ga, gb, gc, gd)) / steps

    if compiled:
        import numba

        return partial(numba.njit(loss_and_gradient), *inputs)
    return partial(loss_and_gradient, *inputs)


def ode_jax():
    jax, jnp = jax_in_double()
    ode, *inputs = ode_inputs()

    def loss(rates, observed):
        def slope(y):
            return jnp.array([y[0] * (rates[0] - rates[1] * y[1]), y[1] * (rates[3] * y[0] - rates[2])])

        def runge_kutta(y, _):
            k1 = slope(y)
            k2 = slope(y + ode.DT / 2 * k1)
            k3 = slope(y + ode.DT / 2 * k2)
            k4 = slope(y + ode.DT * k3)
            y = y + ode.DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return y, y

        return jnp.mean((jax.lax.scan(runge_kutta, jnp.array([4.0, 2.0]), length=ode.STEPS)[1] - observed) ** 2)

    function, inputs = jax.jit(jax.value_and_grad(loss)), jax.device_put(inputs)

    def call():
        result = function(*inputs)
        result[0].block_until_ready()
        return result

    return call


CASES = [
    Program(
        "kalman",
        {
            "numpy": partial(kalman_example, traced=False),
            "graphc": partial(kalman_example, traced=True),
            "numba": kalman_numba,
            "jax": kalman_jax,
        },
    ),
    Program(
        "heat",
        {
            "numpy": lambda: heat_in_place(example("heat").diffuse.__wrapped__),
            "graphc": lambda: heat_in_place(example("heat").diffuse),
            "numba": heat_numba,
            "jax": heat_jax,
        },
    ),
    Program(
        "fit-ode",
        {
            "numpy": partial(ode_by_hand, compiled=False),
            "graphc": ode_graphc,
            "numba": partial(ode_by_hand, compiled=True),
            "jax": ode_jax,
        },
    ),
]
