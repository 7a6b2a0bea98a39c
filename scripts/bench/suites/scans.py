"""Small differential equations in `scan`, with their gradients, beside `jax.lax.scan`."""

import importlib
from collections.abc import Callable
from typing import Any

from workloads import Formula, Input, Target, Workload

Step = Callable[[Any, Any, Any], tuple[Any, Any]]

# Rounding adds up over so many steps: each side's Lorenz gradient is up to 3e-4 from that in float64.
TOLERANCE = 1e-3


def oscillator(np: Any, p: Any, state: Any) -> tuple[Any, Any]:
    """A state of scalars, which XLA compiles into one loop."""
    x, v = state
    v = v - 1e-4 * (p[0] * x + p[1] * v)
    x = x + 1e-4 * v
    return (x, v), x


def pendulum(np: Any, p: Any, s: Any) -> tuple[Any, Any]:
    s = s + 1e-4 * np.stack([s[1], -p[0] * np.sin(s[0]) - p[1] * s[1]])
    return s, s


def neurons(np: Any, p: Any, s: Any) -> tuple[Any, Any]:
    s = s + 1e-4 * (p[0] * np.tanh(p[1] * s[::-1]) - p[2] * s)
    return s, s


def lorenz(np: Any, p: Any, s: Any) -> tuple[Any, Any]:
    """By the classical Runge-Kutta method."""

    def slope(s: Any) -> Any:
        return np.stack(
            [10 * p[0] * (s[1] - s[0]), s[0] * (28 * p[1] - s[2]) - s[1], s[0] * s[1] - 3 * p[2] * s[2]]
        )

    h = 2e-6
    k1 = slope(s)
    k2 = slope(s + h / 2 * k1)
    k3 = slope(s + h / 2 * k2)
    k4 = slope(s + h * k3)
    s = s + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return s, s


RHAI_OSCILLATOR = "let v = s[1] - 1e-4 * (p[0] * s[0] + p[1] * s[1]); let x = s[0] + 1e-4 * v; [[x, v], x]"
RHAI_PENDULUM = "s += 1e-4 * stack([s[1], -p[0] * sin(s[0]) - p[1] * s[1]]); [s, s]"
RHAI_NEURONS = "s += 1e-4 * (p[0] * tanh(p[1] * s[::-1]) - p[2] * s); [s, s]"
RHAI_LORENZ = """
    let slope = |s| stack([
        10 * p[0] * (s[1] - s[0]), s[0] * (28 * p[1] - s[2]) - s[1], s[0] * s[1] - 3 * p[2] * s[2]
    ]);
    let h = 2e-6;
    let k1 = slope.call(s);
    let k2 = slope.call(s + h / 2 * k1);
    let k3 = slope.call(s + h / 2 * k2);
    let k4 = slope.call(s + h * k3);
    s += h / 6 * (k1 + 2 * k2 + 2 * k3 + k4);
    [s, s]
"""


def in_jax(step: Step, start: Any, rounds: int) -> Formula:
    def loss_and_gradient(np: Any, a: Any) -> Any:
        jax = importlib.import_module("jax")

        def loss(a: Any) -> Any:
            p = 1 + a
            first = start if isinstance(start, tuple) else np.array(start)
            _, path = jax.lax.scan(lambda s, _: step(np, p, s), first, length=rounds)
            return np.mean(np.square(path))

        return jax.value_and_grad(loss)(a)

    return loss_and_gradient


def workloads(target: Target) -> list[Workload]:
    rounds = target.extent(100_000, 100_000)

    def ode(step: Step, start: Any, body: str) -> Workload:
        first = str(list(start)) if isinstance(start, tuple) else f"constant({start})"
        rhai = f"""let p = 1 + a;
            let loss = mean(square(scan(|s, i| {{ {body} }}, {first}, {rounds})[1]));
            [loss, gradients(loss, [a])[0]]"""
        inputs = [Input((3,), deviation=0.1)]
        python = in_jax(step, start, rounds)
        name = f"scan-{step.__name__}"
        size = f"{rounds} rounds"
        return Workload(name, inputs, rhai, python, size=size, peers=("jax",), tolerance=TOLERANCE)

    # So little work in each round is for the host alone.
    if target.on_gpu:
        return []
    return [
        ode(oscillator, (1.0, 0.0), RHAI_OSCILLATOR),
        ode(pendulum, [1.0, 0.0], RHAI_PENDULUM),
        ode(neurons, [at / 8 - 0.7 for at in range(16)], RHAI_NEURONS),
        ode(lorenz, [1.0, 0.0, 1.0], RHAI_LORENZ),
    ]
