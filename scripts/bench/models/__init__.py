"""Whole workloads at the sizes that people run, each in Rhai and in PyTorch, from the same weights.

Each side runs in a process of its own, with empty caches: main.rhai, or __main__.py.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import fresh_process
from method import Failure, Measurement
from settings import Settings
from workloads import TOLERANCES, Target

T = TypeVar("T")
HERE = Path(__file__).resolve().parent
RESNET_50 = (64, 3, 4, 6, 3)
"""The width of the stem, and the blocks in each stage."""
TRAINING = ("gpt", "resnet-train", "lstm", "lstm-scan")
CHECKED_TRAINING_STEPS = 3
NETWORKS = (*TRAINING, "resnet", "llama")
# Rounding errors add up over the layers, and what a loss falls by is a small difference of large numbers.
NETWORK_TOLERANCES = {"float32": 1e-2, "bfloat16": 1e-1}


@dataclass(frozen=True)
class Model:
    name: str
    model: str
    """Its name in main.rhai."""
    dtype: str
    sizes: tuple[int, ...]
    size: str
    """For the title."""
    repeats: int
    """The steps in each timed round."""

    @property
    def title(self) -> str:
        return f"{self.name} {self.size}"

    @property
    def tolerance(self) -> float:
        return (NETWORK_TOLERANCES if self.model in NETWORKS else TOLERANCES)[self.dtype]

    def run(self, side: str, settings: Settings, steps: int, repeats: int) -> Any:
        """The JSON that the side prints."""
        arguments = [self.model, self.dtype, *map(str, [steps, repeats, *self.sizes])]
        if side == "tensorsh":
            outcome = fresh_process.run([*settings.command, str(HERE / "main.rhai"), *arguments])
        else:
            command = [sys.executable, "-m", "models", settings.target.torch_device, *arguments]
            outcome = fresh_process.run(command, folder=HERE.parent)
        try:
            return json.loads(outcome.output)
        except ValueError:
            raise Failure(f"unexpected output: {outcome.output}") from None

    def measure(self, side: str, settings: Settings) -> Measurement:
        trains = self.model in TRAINING
        figures = self.run(side, settings, CHECKED_TRAINING_STEPS if trains else 1, self.repeats)
        samples = [figures["samples"][0]]
        if trains:
            samples.append(figures["samples"][0][0] - figures["samples"][-1][0])
        return Measurement(
            figures["seconds"],
            samples,
            peak_bytes=figures["peak_bytes"],
            launches=figures.get("launches"),
            first_seconds=figures["first_seconds"],
        )


def everything(target: Target) -> list[Model]:
    def pick(gpu: T, cpu: T) -> T:
        return gpu if target.on_gpu else cpu

    extent = target.extent
    low = pick("bfloat16", "float32")
    few, many = pick(5, 1), pick(30, 5)

    def gpt(name: str, dtype: str) -> Model:
        batch, length, layers = pick(8, 2), extent(1024, 256), pick(12, 2)
        sizes = (batch, length, layers, extent(50304, 8192), 12 * extent(64, 64), 12)
        return Model(name, "gpt", dtype, sizes, f"{layers} layers, {batch}x{length}", few)

    def resnet(name: str, model: str, batch: int, repeats: int) -> Model:
        side = extent(224, 224)
        return Model(name, model, low, (batch, side, *RESNET_50), f"{batch}x{side}x{side}", repeats)

    def of_shape(name: str, model: str, dtype: str, shape: tuple[int, ...], repeats: int) -> Model:
        return Model(name, model, dtype, shape, "x".join(map(str, shape)), repeats)

    heads = (pick(4, 1), pick(16, 4), extent(4096, 2048), 64)
    llama = pick((2048, 16, 32, 8), (576, 30, 9, 3)) + (extent(8192, 1536), extent(128256, 49152))
    sequences = (extent(200, 50), pick(64, 32), extent(512, 256))
    return [
        gpt("gpt-bf16", "bfloat16"),
        gpt("gpt-f32", "float32"),
        resnet("resnet-train", "resnet-train", pick(64, 4), few),
        resnet("resnet-batch", "resnet", pick(64, 8), few),
        resnet("resnet-one", "resnet", 1, many),
        of_shape("causal-attention", "attention", low, heads, few),
        of_shape("causal-attention-grad", "attention-grad", low, heads, few),
        Model("llama", "llama", "bfloat16", llama, f"{llama[1]} layers of {llama[0]}", many),
        of_shape("lstm", "lstm", "float32", sequences, few),
        of_shape("lstm-scan", "lstm-scan", "float32", sequences, few),
        of_shape("heat", "heat", "float32", (extent(4096), extent(4096)), many),
        of_shape("long-sort", "sort", "float32", (extent(2**24, 2**20),), few),
        of_shape("scatter", "scatter", "float32", (extent(2**24, 2**21), extent(100000, 100000)), few),
    ]
