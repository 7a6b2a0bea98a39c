"""Times imported ONNX models beside ONNX Runtime on the CPU, or beside PyTorch's eager mode on a GPU.

The two sides take turns at short rounds, and each one's best round counts.
"""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from imported_models import NETWORKS, Inputs, torch

HERE = Path(__file__).resolve().parent
MINILM = "Xenova/all-MiniLM-L6-v2"
# A network, its batch, and its length or side.
CASES = [
    ("minilm", 1, 16),
    ("minilm", 1, 128),
    ("minilm", 8, 128),
    ("resnet-50", 1, 224),
    ("resnet-50", 8, 224),
    ("mobilenet-v2", 1, 224),
    ("mobilenet-v2", 8, 224),
    ("vit-small", 1, 224),
    ("vit-small", 8, 224),
    ("lstm", 1, 100),
    ("lstm", 16, 100),
]
ROUND_SECONDS = 0.02
WARM_UP_SECONDS = 0.3
# A device builds better kernels in the background.
GPU_WARM_UP_SECONDS = 3.0
# Lets the other side's threads stop spinning.
PAUSE_SECONDS = 0.05
MAX_ERROR = 1e-3

Timer = Callable[[int], float]
"""Makes that many runs, and gives the seconds for one."""


def model_file(name: str, options: argparse.Namespace) -> Path:
    if name == "minilm" and not options.gpu:
        return Path(importlib.import_module("huggingface_hub").hf_hub_download(MINILM, "onnx/model.onnx"))
    path: Path = options.folder / f"{name}{'-dynamo' if options.dynamo else ''}.onnx"
    if not path.exists():
        NETWORKS[name].export(path, options.dynamo)
    return path


def peer(name: str, path: Path, inputs: Inputs, options: argparse.Namespace) -> tuple[Any, Timer]:
    """Its result, and its timer."""
    if options.gpu:
        module = NETWORKS[name].module().cuda()
        on_device = [value.cuda() for value in inputs.values()]
        step: Callable[[], Any] = torch.inference_mode()(lambda: module(*on_device))
    else:
        onnxruntime = importlib.import_module("onnxruntime")
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = len(os.sched_getaffinity(0))
        session = onnxruntime.InferenceSession(path, settings)
        feed = {key: value.numpy() for key, value in inputs.items()}
        step = lambda: session.run(None, feed)[0]  # noqa: E731

    def timer(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            step()
        if options.gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / repeats

    return torch.as_tensor(step()).cpu().numpy(), timer


def best_seconds(timers: list[Timer], options: argparse.Namespace) -> list[float]:
    """Our timer is the first."""
    warm_ups = [GPU_WARM_UP_SECONDS if options.gpu else WARM_UP_SECONDS, WARM_UP_SECONDS]
    for timer, seconds in zip(timers, warm_ups, strict=True):
        start = time.perf_counter()
        while time.perf_counter() - start < seconds:
            timer(3)
    best = [timer(1) for timer in timers]
    for _ in range(options.rounds):
        for side, timer in enumerate(timers):
            time.sleep(PAUSE_SECONDS)
            timer(1)
            best[side] = min(best[side], timer(int(ROUND_SECONDS / best[side]) + 1))
    return best


def measure(name: str, batch: int, size: int, options: argparse.Namespace) -> tuple[float, float]:
    """Prints a row, and gives our speed and our largest error, as a share of the largest value."""
    path = model_file(name, options)
    inputs = NETWORKS[name].inputs(batch, size)
    given, saved = options.folder / "inputs.npz", options.folder / "result.npy"
    np.savez(given, **{key: value.numpy() for key, value in inputs.items()})
    expected, their_timer = peer(name, path, inputs, options)
    device = "/gpu:0" if options.gpu else "/cpu:0"
    command = [options.binary, "--device", device, HERE / "imported.rhai", path, given, saved]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def answer() -> float:
            assert process.stdout
            return float(process.stdout.readline() or sys.exit(f"tensorsh failed on {name}"))

        def our_timer(repeats: int) -> float:
            print(repeats, file=process.stdin, flush=True)
            return answer()

        first = answer()
        ours, theirs = best_seconds([our_timer, their_timer], options)
    error = float(np.abs(np.load(saved) - expected).max() / np.abs(expected).max())
    figures = f"{ours * 1e3:.3g} | {theirs * 1e3:.3g} | {theirs / ours:.2f} | {first:.2f} | {error:.0e}"
    print(f"| {name} | {batch} × {size} | {figures} |", flush=True)
    return theirs / ours, error


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(NETWORKS)}")
    parser.add_argument("--gpu", action="store_true", help="run on /gpu:0 rather than on the CPU")
    parser.add_argument(
        "--dynamo", action="store_true", help="export with torch.export, not with TorchScript"
    )
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--folder", type=Path, help="where to keep the exported models")
    parser.add_argument("--binary", default=str(HERE.parents[1] / "target/release/tensorsh"))
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False

    other = "PyTorch" if options.gpu else "ONNX Runtime"
    print(f"| Model | Input | tensorsh ms | {other} ms | Speed | First answer s | Error |\n{'|---' * 7}|")
    with tempfile.TemporaryDirectory() as scratch:
        options.folder = options.folder or Path(scratch)
        cases = [case for case in CASES if case[0] in (options.names or NETWORKS)]
        speeds, errors = zip(*(measure(*case, options) for case in cases), strict=True)
    print(f"geometric mean of the speeds: {statistics.geometric_mean(speeds):.2f}")
    return 0 if all(error <= MAX_ERROR for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
