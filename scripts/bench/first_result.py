"""The wall time of a whole process that prints one tiny result, with nothing cached."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from method import TIMEOUT_SECONDS, Failure, Measurement
from settings import Settings

NAME = "first-result"
# A variable, so that the sum is not folded before it reaches the device.
RHAI = "sum(variable([1.0, 2.0, 3.0]) * 2).eval()"
PYTHON = {
    "numpy": "import numpy as np; print((np.array([1.0, 2.0, 3.0]) * 2).sum())",
    "torch": "import torch; print((torch.tensor([1.0, 2.0, 3.0], device='{device}') * 2).sum().item())",
    "jax": "import jax; jax.config.update('jax_platforms', '{device}'); "
    "print((jax.numpy.array([1.0, 2.0, 3.0]) * 2).sum())",
}


def run_once(command: list[str]) -> tuple[float, float]:
    """The seconds, and the number printed."""
    with tempfile.TemporaryDirectory() as empty:
        folders = {"XDG_CACHE_HOME": empty, "XDG_CONFIG_HOME": empty, "CUDA_CACHE_PATH": empty}
        environment = os.environ | folders | {"POCL_KERNEL_CACHE": "0"}
        start = time.perf_counter()
        try:
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise Failure("timed out") from None
        seconds = time.perf_counter() - start
    if done.returncode:
        raise Failure(f"exit status {done.returncode}: {done.stderr}")
    try:
        return seconds, float(done.stdout)
    except ValueError:
        raise Failure(f"unexpected output: {done.stdout}") from None


def measure(side: str, settings: Settings) -> Measurement:
    on_gpu = settings.target.on_gpu
    if side == "tensorsh":
        command, runs = [*settings.command, "-e", RHAI], 3 if on_gpu else 5
    else:
        code = PYTHON[side].format(device="cuda" if on_gpu else "cpu")
        command, runs = [sys.executable, "-c", code], 1 if on_gpu else 3
    seconds, values = zip(*(run_once(command) for _ in range(runs)), strict=True)
    return Measurement(statistics.median(seconds), [values[0]])
