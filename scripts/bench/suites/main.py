"""The headline workloads."""

from dataclasses import replace
from typing import Any

from workloads import Target, Workload

from suites import networks
from suites.formulas import layer_norm, softmax
from suites.matmuls import product


def nbody(xp: Any, a: Any) -> Any:
    r = a[None] - a[:, None]
    return (r * ((r * r).sum(-1, keepdims=True) + 0.01) ** -1.5).sum(1)


def fused(target: Target) -> list[Workload]:
    side, points = target.extent(8192, 4096), target.extent(8192, 2048)
    square = [(side, side)]
    return [
        Workload(
            "chain",
            [(side * side,)] * 3,
            "tanh(a * b + c) * sigmoid(a) + 0.5 * a",
            lambda xp, a, b, c: xp.tanh(a * b + c) / (1 + xp.exp(-a)) + 0.5 * a,
            lambda torch, a, b, c: torch.tanh(a * b + c) * torch.sigmoid(a) + 0.5 * a,
        ),
        # With its axes kept, since a scalar result would make each run wait for the device.
        Workload("sum", square, "sum(a, #{keepdims: true})", lambda xp, a: a.sum()),
        Workload("colsum", square, "sum(a, 0)", lambda xp, a: a.sum(0)),
        Workload("softmax", square, "softmax(a)", softmax, lambda torch, a: a.softmax(-1)),
        Workload(
            "layernorm",
            square,
            "layer_norm(a)",
            layer_norm,
            lambda torch, a: torch.nn.functional.layer_norm(a, a.shape[-1:]),
        ),
        Workload(
            "transpose", square, "transpose(a)", lambda xp, a: a.T.copy(), lambda torch, a: a.T.contiguous()
        ),
        Workload(
            "nbody",
            [(points, 3)],
            'let r = a["None"] - a[":, None"];sum(r * (sum(r * r, -1, #{keepdims: true}) + 0.01) ** -1.5, 1)',
            nbody,
            # For each pair: 3 to subtract, 6 for the distance, 1 for the power, and 6 to scale and add.
            flops=16 * points**2,
        ),
    ]


def products(target: Target) -> list[Workload]:
    sides = [target.extent(side, side) for side in ([1024, 4096] if target.on_gpu else [1024])]
    plain = [replace(product(target, "matmul", n, n, n), size=str(n), against_float64=True) for n in sides]
    if not target.on_gpu:
        return plain
    portable = [replace(each, name="matmul-portable", flags=("--portable",)) for each in plain]
    n = sides[-1]
    return [*plain, *portable, replace(product(target, "matmul-bf16", n, n, n, "bfloat16"), size=str(n))]


def workloads(target: Target) -> list[Workload]:
    fusing = target.peers(gpu=("torch", "torch.compile", "jax"), cpu=("numpy", "torch", "jax"))
    training = target.peers(gpu=("torch", "torch graph"), cpu=("torch",))
    return [
        *(replace(workload, peers=fusing) for workload in fused(target)),
        *products(target),
        *(replace(workload, peers=training) for workload in (networks.mlp(), networks.cnn())),
    ]


def copy(target: Target) -> Workload:
    """The yardstick for bandwidth. It copies into memory that exists, so that page faults do not count."""
    side = target.extent(8192, 4096)
    return Workload(
        "copy",
        [(side * side,)] * 2,
        "",
        lambda xp, a, b: xp.copyto(b, a) or b,
        lambda torch, a, b: b.copy_(a),
        peers=target.peers(gpu=("torch",), cpu=("numpy", "torch")),
    )
