"""Matrix products of mixed shapes. A title gives [batch x] rows x inner x columns."""

import math
from dataclasses import replace

from workloads import Shape, Target, Workload


def product(
    target: Target, name: str, m: int, k: int, n: int, dtype: str = "float32", batch: Shape = ()
) -> Workload:
    # NumPy has no bfloat16, and no BLAS for float16.
    numpy = ("numpy",) if dtype in ("float32", "float64") else ()
    return Workload(
        name,
        [(*batch, m, k), (*batch, k, n)],
        "a @ b",
        lambda xp, a, b: a @ b,
        dtype=dtype,
        size="x".join(map(str, (*batch, m, k, n))),
        peers=target.peers(gpu=("torch", "jax"), cpu=(*numpy, "torch", "jax")),
        flops=2 * math.prod((*batch, m, k, n)),
    )


def workloads(target: Target) -> list[Workload]:
    e = target.extent
    mid, side, tokens = e(2048, 768), e(8192, 4096), e(4096, 512)
    return [
        product(target, "odd", e(1000, 500), e(1001, 501), e(1003, 503)),
        product(target, "odd", e(4095), e(4097), e(4093)),
        replace(
            product(target, "at-b", mid, mid, mid),
            rhai="transpose(a) @ b",
            python=lambda xp, a, b: a.T @ b,
        ),
        replace(
            product(target, "a-bt", mid, mid, mid),
            rhai="a @ transpose(b)",
            python=lambda xp, a, b: a @ b.T,
        ),
        product(target, "batch", 512, 64, 512, batch=(e(64),)),
        product(target, "batch-tiny", 16, 16, 16, batch=(e(65536, 8192),)),
        replace(product(target, "matvec", side, side, 1), given=[(side, side), (side,)]),
        replace(product(target, "vecmat", 1, side, side), given=[(side,), (side, side)]),
        product(target, "few-rows", 8, e(4096, 2048), e(4096, 2048)),
        product(target, "tall", e(1000000), 32, 32),
        product(target, "tall", e(65536), 64, 256),
        product(target, "long-inner", 64, e(1000000, 125000), 64),
        product(target, "long-inner", 256, e(65536, 8192), 256),
        *(product(target, "square", n, n, n) for n in (e(512, 256), e(768, 512), mid)),
        product(target, "mlp-down", tokens, 3072, 768),
        product(target, "logits", e(512, 32), 768, e(50257)),
        replace(
            product(target, "bias-relu", tokens, 768, 3072),
            given=[(tokens, 768), (768, 3072), (3072,)],
            rhai="relu(a @ b + c)",
            python=lambda xp, a, b, c: xp.maximum(a @ b + c, 0),
            torch=lambda torch, a, b, c: torch.addmm(c, a, b).relu_(),
        ),
        product(target, "f16", e(4096, 256), e(4096, 256), e(4096, 256), "float16"),
        product(target, "odd-bf16", e(2047, 255), e(2049, 257), e(2045, 253), "bfloat16"),
        product(target, "f64", mid, mid, mid, "float64"),
    ]
