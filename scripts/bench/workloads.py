"""The benchmark's workloads: their inputs, and their formulas in NumPy's dialect."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Inputs = list[NDArray[Any]]


@dataclass(frozen=True)
class Workload:
    name: str
    size: int
    """The length, side or batch."""

    def inputs(self) -> Inputs:
        random = np.random.default_rng(0)

        def normal(*shape: int) -> NDArray[np.float32]:
            return random.standard_normal(shape, dtype=np.float32)

        match self.name:
            case "chain":
                return [normal(self.size) for _ in range(3)]
            case "matmul":
                return [normal(self.size, self.size) for _ in range(2)]
            case "nbody":
                return [normal(self.size, 3)]
            case "mlp":
                layers = pairwise([784, 200, 100, 60, 30, 10])
                weights = [normal(rows, columns) / rows**0.5 for rows, columns in layers]
                return [normal(self.size, 784), random.integers(10, size=self.size), *weights]
            case _:
                return [random.random((self.size, self.size), dtype=np.float32)]


def all_workloads(on_gpu: bool) -> list[Workload]:
    side = 8192 if on_gpu else 4096
    return [
        Workload("chain", side * side),
        *(Workload(name, side) for name in ["sum", "colsum", "softmax", "layernorm", "transpose"]),
        Workload("nbody", 8192 if on_gpu else 2048),
        *(Workload("matmul", size) for size in ([1024, 4096] if on_gpu else [1024])),
        Workload("mlp", 100),
    ]


def formulas(xp: Any) -> dict[str, Callable[..., Any]]:
    """Each formula, for NumPy or for a module that imitates it."""

    def softmax(a: Any) -> Any:
        powers = xp.exp(a - a.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def nbody(p: Any) -> Any:
        r = p[None] - p[:, None]
        return (r * ((r * r).sum(-1, keepdims=True) + 0.01) ** -1.5).sum(1)

    return {
        "chain": lambda a, b, c: xp.tanh(a * b + c) / (1 + xp.exp(-a)) + 0.5 * a,
        "sum": lambda a: a.sum(),
        "colsum": lambda a: a.sum(0),
        "softmax": softmax,
        "layernorm": lambda a: (a - a.mean(-1, keepdims=True)) / xp.sqrt(a.var(-1, keepdims=True) + 1e-5),
        "transpose": lambda a: a.T.copy(),
        "matmul": lambda a, b: a @ b,
        "nbody": nbody,
    }
