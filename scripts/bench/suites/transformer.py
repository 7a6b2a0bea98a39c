"""An Adam step of the network in scripts/transformer."""

import json
from pathlib import Path
from typing import Any

from workloads import Input, Shape, Target, Workload

MODEL = Path(__file__).resolve().parents[2] / "transformer/model"
SYMBOLS, HEADS = 96, 4


def torch_logits(torch: Any, ids: Any, weights: list[Any], biases: list[Any]) -> Any:
    functional, (batch, length) = torch.nn.functional, ids.shape

    def dense(x: Any, at: int) -> Any:
        return torch.addmm(biases[at], x, weights[at])

    def normalised(x: Any) -> Any:
        return functional.layer_norm(x, x.shape[-1:])

    x = (functional.embedding(ids, weights[0]) + weights[1]).flatten(0, 1)
    for at in range(2, len(weights) - 1, 4):
        heads = dense(normalised(x), at).reshape(batch, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads.unbind(), is_causal=True)
        x = x + dense(mixed.transpose(1, 2).reshape(x.shape), at + 1)
        x = x + dense(functional.gelu(dense(normalised(x), at + 2)), at + 3)
    return dense(normalised(x), -1)


def step(target: Target, batch: int, context: int, width: int, layers: int) -> Workload:
    block: list[Shape] = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    shapes = [(SYMBOLS, width), (context, width), *block * layers, (width, SYMBOLS)]
    symbols = [Input(shape, "int64", below=SYMBOLS) for shape in [(batch, context), (batch * context,)]]
    products = width * (layers * (12 * width + 2 * context) + SYMBOLS)
    return Workload(
        "transformer",
        [*symbols, *(Input(shape, deviation=0.02) for shape in shapes)],
        f"import {json.dumps(str(MODEL))} as model; model::logits(model::new_network(inputs.extract(2)), a)",
        torch=torch_logits,
        size=f"{batch}x{context}x{width}",
        peers=target.peers(gpu=("torch", "torch.compile", "torch graph"), cpu=("torch",)),
        flops=6 * batch * context * products,
        trains=True,
    )


def workloads(target: Target) -> list[Workload]:
    return [step(target, 32, 64, 128, 4)]
