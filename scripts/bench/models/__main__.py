"""Does in PyTorch what main.rhai does: python -m models DEVICE MODEL DTYPE STEPS REPEATS SIZE..."""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
from method import peak_resident_bytes

from models import language, resnet
from models.inputs import Step, compiled, labels, noise, on_gpu, torch

SAMPLE_SIZE = 61


def heat(dtype: Any, *shape: int) -> Step:
    u = noise(shape, 0).to(dtype)

    @compiled
    def relax() -> None:
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) * 0.25

    def step() -> list[Any]:
        relax()
        return [u]

    return step


def sort(dtype: Any, count: int) -> Step:
    """On the CPU, NumPy's is the faster."""
    x = noise([count], 0).to(dtype)
    return lambda: [x.sort().values if on_gpu() else torch.from_numpy(np.sort(x.numpy()))]


def scatter(dtype: Any, count: int, bins: int) -> Step:
    indices = labels([count], bins, 0)
    x = noise([count], 1).to(dtype)
    return lambda: [torch.zeros(bins, dtype=dtype).scatter_add_(0, indices, x)]


MODELS: dict[str, Callable[..., Step]] = {
    "gpt": language.gpt,
    "resnet-train": resnet.training_step,
    "resnet": resnet.inference,
    "attention": language.attention,
    "attention-grad": language.attention_gradients,
    "llama": language.llama,
    "lstm": language.lstm,
    "lstm-scan": language.lstm,
    "heat": heat,
    "sort": sort,
    "scatter": scatter,
}


def synchronize() -> None:
    if on_gpu():
        torch.cuda.synchronize()


def sample(result: Any) -> Any:
    return result.flatten()[:: result.numel() // SAMPLE_SIZE + 1].float().tolist()


def seconds_for(step: Step, repeats: int) -> float:
    """The first round is a warm-up."""
    rounds = []
    for _ in range(4):
        start = time.perf_counter()
        for _ in range(repeats):
            step()
        synchronize()
        rounds.append((time.perf_counter() - start) / repeats)
    return statistics.median(rounds[1:])


def reset_peak() -> None:
    """Making the weights takes memory, and so does cuDNN's search for algorithms."""
    if on_gpu():
        torch.cuda.reset_peak_memory_stats()
    else:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


def measure(make: Callable[[], Step], steps: int, repeats: int) -> dict[str, Any]:
    resident_before = peak_resident_bytes(os.getpid()) or 0
    step = make()
    figures: dict[str, Any] = {"samples": []}
    for _ in range(steps):
        start = time.perf_counter()
        results = step()
        synchronize()
        figures.setdefault("first_seconds", time.perf_counter() - start)
        figures["samples"].append([value for result in results for value in sample(result)])
        del results
    if not repeats:
        return figures
    reset_peak()
    figures["seconds"] = seconds_for(step, repeats)
    if not on_gpu():
        return figures | {"peak_bytes": (peak_resident_bytes(os.getpid()) or 0) - resident_before}
    figures["peak_bytes"] = torch.cuda.max_memory_allocated()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        step()
    return figures | {"seconds": min(figures["seconds"], seconds_for(graph.replay, repeats))}


def main() -> None:
    device, name, dtype, *words = sys.argv[1:]
    steps, repeats, *sizes = map(int, words)
    torch.set_default_device(device)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    # A CUDA graph cannot be captured on the default stream.
    with torch.cuda.stream(torch.cuda.Stream()) if on_gpu() else nullcontext():
        print(json.dumps(measure(lambda: MODELS[name](getattr(torch, dtype), *sizes), steps, repeats)))


if __name__ == "__main__":
    main()
