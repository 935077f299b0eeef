"""An extended Kalman filter that tracks a vehicle from range and bearing. Its state lives on `self`."""

import math

import numpy as np

import graphc


class Tracker:
    """The state is position, heading and speed."""

    def __init__(self, x, dt=0.1):
        self.x = np.array(x, dtype=float)
        self.P = np.eye(4)
        self.Q = np.diag([1e-3, 1e-3, 1e-3, 1e-2])
        self.R = np.diag([1e-2, 1e-4])
        self.dt = dt

    def predict(self, turn_rate):
        _, _, heading, speed = self.x
        c, s = math.cos(heading), math.sin(heading)
        F = np.eye(4)
        F[:2, 2:] = self.dt * np.array([[-speed * s, c], [speed * c, s]])
        self.x = self.x + self.dt * np.array([speed * c, speed * s, turn_rate, 0.0])
        self.P = F @ self.P @ F.T + self.Q

    def update(self, z):
        px, py = self.x[:2]
        r = math.hypot(px, py)
        H = np.array([[px / r, py / r, 0, 0], [-py / r**2, px / r**2, 0, 0]])
        y = z - np.array([r, math.atan2(py, px)])
        y[1] = (y[1] + np.pi) % (2 * np.pi) - np.pi
        K = self.P @ H.T @ np.linalg.inv(H @ self.P @ H.T + self.R)
        self.x = self.x + K @ y
        self.P = (np.eye(4) - K @ H) @ self.P

    @graphc.trace
    def step(self, z, turn_rate):
        self.predict(turn_rate)
        self.update(z)
        return self.x


LAP, RADIUS = 200, 10.0
TURN_RATE = 2 * np.pi / (LAP * 0.1)
START = [30 + RADIUS, 0.0, np.pi / 2, RADIUS * TURN_RATE]


def lap():
    """Positions on a circle, and what a noisy sensor at the origin reports of them."""
    angle = 2 * np.pi * np.arange(1, LAP + 1) / LAP
    x, y = 30 + RADIUS * np.cos(angle), RADIUS * np.sin(angle)
    noise = np.random.default_rng(0).standard_normal((LAP, 2)) * [0.1, 0.01]
    return np.column_stack([x, y]), np.column_stack([np.hypot(x, y), np.arctan2(y, x)]) + noise


def main():
    positions, measurements = lap()
    tracker, errors = Tracker(START), []
    for k, (position, z) in enumerate(zip(positions, measurements)):
        if k == LAP // 2:
            tracker.R *= 4  # the next call sees the new noise, and nothing is compiled again
        errors.append(np.linalg.norm(tracker.step(z, TURN_RATE)[:2] - position))
    print(f"mean position error over {LAP} steps: {np.mean(errors):.3f}")


if __name__ == "__main__":
    main()
