"""The inputs, as .npy files that every side loads. They are cut from one pool of random numbers."""

import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from workloads import ITEM_BYTES, Input, Workload

# Each input of a workload starts this much further into the pool, so that no two are equal.
OFFSET = 100_003


def stored_dtype(spec: Input) -> str:
    return "float32" if spec.dtype == "bfloat16" else spec.dtype


def file_name(position: int, spec: Input) -> str:
    shape = "x".join(map(str, spec.shape))
    return f"{position}-{shape}-{stored_dtype(spec)}-{spec.deviation}-{spec.below}.npy"


def paths(folder: Path, workload: Workload) -> list[Path]:
    return [folder / file_name(*each) for each in enumerate(workload.inputs)]


def distinct(workloads: Iterable[Workload]) -> dict[str, tuple[int, Input]]:
    return {file_name(*each): each for workload in workloads for each in enumerate(workload.inputs)}


def memory_folder(workloads: Iterable[Workload]) -> str | None:
    """A folder in memory, if it has ample room for the files."""
    needed = sum(spec.size * ITEM_BYTES[stored_dtype(spec)] for _, spec in distinct(workloads).values())
    roomy = Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 2 * needed
    return "/dev/shm" if roomy else None


def write(folder: Path, workloads: Iterable[Workload], jobs: int) -> None:
    files = distinct(workloads)
    length = max((position * OFFSET + spec.size for position, spec in files.values()), default=0)
    pool = np.random.default_rng(0).standard_normal(length, dtype=np.float32)

    def values(position: int, spec: Input) -> Any:
        if spec.dtype == "int64":
            return np.random.default_rng(position).integers(spec.below, size=spec.shape)
        normal = pool[position * OFFSET :][: spec.size].reshape(spec.shape)
        if spec.dtype == "bool":
            return normal > 0
        scaled = normal if spec.deviation == 1 else normal * spec.deviation
        return scaled.astype(stored_dtype(spec), copy=False)

    with ThreadPoolExecutor(jobs) as threads:
        list(threads.map(lambda name: np.save(folder / name, values(*files[name])), files))
