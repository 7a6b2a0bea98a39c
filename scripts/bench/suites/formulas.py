"""Other formulas at odd and even sizes, which show whether the main suite's speed is general.

A reduction of everything keeps its axes, since a scalar result would make each run wait for the device.
"""

import importlib
from dataclasses import replace
from typing import Any

from workloads import Input, Target, Workload


def softmax(xp: Any, a: Any) -> Any:
    powers = xp.exp(a - xp.amax(a, -1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def logsumexp(xp: Any, a: Any) -> Any:
    top = a.max(-1)
    return xp.log(xp.exp(a - top[:, None]).sum(-1)) + top


def layer_norm(xp: Any, a: Any) -> Any:
    return (a - a.mean(-1, keepdims=True)) / xp.sqrt(a.var(-1, keepdims=True) + 1e-5)


def gelu(xp: Any, a: Any) -> Any:
    """By the tanh formula, since NumPy has no erf."""
    return 0.5 * a * (1 + xp.tanh(0.7978845608028654 * (a + 0.044715 * a * a * a)))


def top_k(xp: Any, a: Any, k: int) -> Any:
    if xp.__name__ == "numpy":
        return -xp.sort(xp.partition(-a, k)[:, :k])
    return importlib.import_module("jax").lax.top_k(a, k)[0]


def torch_pad(torch: Any, a: Any) -> Any:
    return torch.nn.functional.pad(a, (2, 2, 1, 1))


def torch_softmax(torch: Any, a: Any) -> Any:
    return a.softmax(-1)


def workloads(target: Target) -> list[Workload]:
    e = target.extent
    square, odd = (e(8192, 4096),) * 2, (e(8191, 4095), e(8194, 4098))
    wide, tall, vocabulary = (e(50021), 1001), (e(1000003), 24), (e(2048, 256), 50257)
    images, heads = (e(64), 128, 128, 64), (e(64, 8), 1024, 64)
    table = [
        Workload(
            "bias-gelu",
            [odd, odd[1:]],
            "gelu(a + b, #{approximate: true})",
            lambda xp, a, b: gelu(xp, a + b),
            lambda torch, a, b: torch.nn.functional.gelu(a + b, approximate="tanh"),
        ),
        Workload(
            "rms-norm",
            [square, square[1:]],
            "a * rsqrt(mean(a * a, -1, #{keepdims: true}) + 1e-6) * b",
            lambda xp, a, b: a / xp.sqrt((a * a).mean(-1, keepdims=True) + 1e-6) * b,
            lambda torch, a, b: torch.nn.functional.rms_norm(a, b.shape, b, 1e-6),
        ),
        Workload(
            "layernorm-affine",
            [wide, wide[1:], wide[1:]],
            "layer_norm(a, b, c)",
            lambda xp, a, b, c: layer_norm(xp, a) * b + c,
            lambda torch, a, b, c: torch.nn.functional.layer_norm(a, b.shape, b, c),
        ),
        Workload(
            "softmax-by-hand",
            [odd],
            "let p = exp(a - reduce_max(a, -1, #{keepdims: true})); p / sum(p, -1, #{keepdims: true})",
            softmax,
        ),
        Workload(
            "log-softmax",
            [wide],
            "log_softmax(a)",
            lambda xp, a: a - logsumexp(xp, a)[:, None],
            lambda torch, a: a.log_softmax(-1),
        ),
        Workload("logsumexp", [odd], "logsumexp(a, -1)", logsumexp, lambda torch, a: a.logsumexp(-1)),
        Workload("softmax-short", [(e(1048576), 64)], "softmax(a)", softmax, torch_softmax),
        Workload("softmax-vocab", [vocabulary], "softmax(a)", softmax, torch_softmax),
        Workload(
            "cross-entropy",
            [vocabulary, Input(vocabulary[:1], "int64", below=vocabulary[1])],
            "mean(sparse_softmax_cross_entropy(a, b), #{keepdims: true})",
            lambda xp, a, b: (logsumexp(xp, a) - a[xp.arange(len(b)), b]).mean(),
            lambda torch, a, b: torch.nn.functional.cross_entropy(a, b),
        ),
        Workload(
            "cosine",
            [wide, wide],
            "sum(a * b, -1) / (norm(a, -1) * norm(b, -1))",
            lambda xp, a, b: (a * b).sum(-1) / (xp.linalg.norm(a, axis=-1) * xp.linalg.norm(b, axis=-1)),
        ),
        Workload(
            "standardise",
            [tall],
            "(a - mean(a, 0)) / std(a, 0)",
            lambda xp, a: (a - a.mean(0)) / a.std(0),
            lambda torch, a: (a - a.mean(0)) / a.std(0, correction=0),
        ),
        Workload(
            "variance",
            [odd],
            "variance(a, #{keepdims: true})",
            lambda xp, a: a.var(),
            lambda torch, a: a.var(correction=0),
        ),
        Workload("argmax", [wide], "argmax(a, -1)", lambda xp, a: a.argmax(-1)),
        Workload("colmax", [odd], "reduce_max(a, 0)", lambda xp, a: xp.amax(a, 0)),
        Workload(
            "masked-mean",
            [odd, Input(odd, "bool")],
            "sum(where(b, a, 0.0), -1) / sum(b, -1)",
            lambda xp, a, b: xp.where(b, a, 0.0).sum(-1) / b.sum(-1),
        ),
        Workload("middle-sum", [(e(257), 511, 513)], "sum(a, 1)", lambda xp, a: a.sum(1)),
        Workload("symmetrise", [square], "a + transpose(a)", lambda xp, a: a + a.T),
        Workload(
            "transpose-odd",
            [odd],
            "transpose(a)",
            lambda xp, a: a.T.copy(),
            lambda torch, a: a.T.contiguous(),
        ),
        Workload(
            "to-nchw",
            [images],
            "transpose(a, [0, 3, 1, 2])",
            lambda xp, a: a.transpose(0, 3, 1, 2).copy(),
            lambda torch, a: a.permute(0, 3, 1, 2).contiguous(),
        ),
        Workload(
            "chain-bf16",
            [square] * 3,
            "tanh(a * b + c) * a + 0.5 * b",
            lambda xp, a, b, c: xp.tanh(a * b + c) * a + 0.5 * b,
            dtype="bfloat16",
        ),
        Workload("softmax-bf16", [square], "softmax(a)", softmax, torch_softmax, dtype="bfloat16"),
        Workload(
            "stencil",
            [odd],
            'a[":-2, 1:-1"] + a["2:, 1:-1"] + a["1:-1, :-2"] + a["1:-1, 2:"] - 4 * a["1:-1, 1:-1"]',
            lambda xp, a: a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] - 4 * a[1:-1, 1:-1],
        ),
        Workload(
            "concat", [wide, (wide[0], 255)], "concat([a, b], 1)", lambda xp, a, b: xp.concatenate([a, b], 1)
        ),
        Workload("cumsum", [square], "cumsum(a, 1)", lambda xp, a: a.cumsum(1)),
        Workload(
            "embedding",
            [wide, Input((e(65536),), "int64", below=wide[0])],
            "gather(a, b)",
            lambda xp, a, b: a[b],
            lambda torch, a, b: torch.nn.functional.embedding(b, a),
        ),
        Workload(
            "nearest-centroid",
            [(e(262147, 16387), 16), (64, 16)],
            'reduce_min(sum((a[":, None"] - b["None"]) ** 2, -1), 1)',
            lambda xp, a, b: xp.amin(((a[:, None] - b[None]) ** 2).sum(-1), 1),
        ),
        Workload(
            "density",
            [(e(8191, 2047), 2), (e(8194, 2050), 2)],
            'mean(exp(-2.0 * sum((a[":, None"] - b["None"]) ** 2, -1)), 1)',
            lambda xp, a, b: xp.exp(-2.0 * ((a[:, None] - b[None]) ** 2).sum(-1)).mean(1),
        ),
        Workload(
            "softmax-backward",
            [square, square],
            "a * (b - sum(a * b, -1, #{keepdims: true}))",
            lambda xp, a, b: a * (b - (a * b).sum(-1, keepdims=True)),
        ),
        Workload(
            "max-pool",
            [images],
            "max_pool(a, 2)",
            lambda xp, a: a.reshape(-1, 64, 2, 64, 2, 64).max((2, 4)),
            lambda torch, a: torch.nn.functional.max_pool2d(a.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1),
        ),
        Workload(
            "pad", [odd], "pad(a, [[1, 1], [2, 2]])", lambda xp, a: xp.pad(a, ((1, 1), (2, 2))), torch_pad
        ),
        Workload(
            "top-k",
            [vocabulary],
            "top_k(a, 5)[0]",
            lambda xp, a: top_k(xp, a, 5),
            lambda torch, a: a.topk(5).values,
        ),
        Workload(
            "sort", [(e(4096), 4096)], "sort(a)", lambda xp, a: xp.sort(a), lambda torch, a: a.sort().values
        ),
        Workload(
            "attention",
            [heads] * 3,
            "softmax(a @ transpose(b, [0, 2, 1]) * 0.125) @ c",
            lambda xp, a, b, c: softmax(xp, a @ b.swapaxes(1, 2) * 0.125) @ c,
            lambda torch, a, b, c: (a @ b.mT * 0.125).softmax(-1) @ c,
        ),
    ]

    def peers(workload: Workload) -> tuple[str, ...]:
        numpy = () if workload.dtype == "bfloat16" else ("numpy",)
        return target.peers(gpu=("torch.compile", "jax"), cpu=(*numpy, "torch", "jax"))

    return [replace(workload, peers=peers(workload)) for workload in table]
