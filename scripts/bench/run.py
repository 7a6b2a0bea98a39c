"""Runs each workload in tensorsh and in every installed peer, checks that they agree, and prints ratios."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

# These hold OpenBLAS to slow kernels, and it reads them as NumPy loads.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import numpy as np
import peers
from workloads import Inputs, Workload, all_workloads

HERE = Path(__file__).resolve().parent
TOLERANCE = 1e-4


def seconds_for(entry: peers.Entry, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        last = entry.step()
    entry.wait(last)
    return (time.perf_counter() - start) / repeats


def median_seconds(entry: peers.Entry) -> float:
    """By the same method as workloads.rhai."""
    repeats = int(0.2 / seconds_for(entry, 20)) + 1
    return statistics.median(seconds_for(entry, repeats) for _ in range(5))


def run_tensorsh(command: list[str], workload: Workload, inputs: Inputs) -> tuple[dict[str, Any], Any]:
    with tempfile.TemporaryDirectory() as folder:
        for position, array in enumerate(inputs):
            np.save(f"{folder}/{position}.npy", array)
        script = [str(HERE / "workloads.rhai"), workload.name, folder, str(len(inputs))]
        output = subprocess.run(command + script, check=True, stdout=subprocess.PIPE, text=True).stdout
        return json.loads(output), np.load(f"{folder}/result.npy")


def relative_error(ours: Any, theirs: Any) -> float:
    reference = np.ravel(theirs).astype(np.float64)
    return float(np.linalg.norm(np.ravel(ours) - reference) / np.linalg.norm(reference))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="the names of those to run (default: all)")
    parser.add_argument("--gpu", action="store_true", help="run on /gpu:0 rather than on the CPU")
    parser.add_argument("--binary", default=str(HERE.parents[1] / "target/release/tensorsh"))
    parser.add_argument("--peers", nargs="*", choices=peers.PEERS, default=peers.installed())
    options = parser.parse_args()
    if unknown := set(options.workloads) - {workload.name for workload in all_workloads(options.gpu)}:
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")
    return options


def main() -> int:
    options = parse_options()
    command = [options.binary, "--device", "/gpu:0" if options.gpu else "/cpu:0"]
    all_agree = True
    print("| workload | tensorsh ms | launches | peer | peer ms | tensorsh's speed | difference |")
    print("|---|---|---|---|---|---|---|")
    for workload in all_workloads(options.gpu):
        if options.workloads and workload.name not in options.workloads:
            continue
        inputs = workload.inputs()
        figures, result = run_tensorsh(command, workload, inputs)
        ours = f"| {workload.name} {workload.size} | {figures['seconds'] * 1e3:.3f} | {figures['launches']}"
        rows = []
        for peer in options.peers:
            for entry in peers.PEERS[peer](workload.name, inputs, options.gpu):
                seconds, error = median_seconds(entry), relative_error(result, entry.result)
                all_agree &= error <= TOLERANCE
                speed = seconds / figures["seconds"]
                rows.append(f"{ours} | {entry.name} | {seconds * 1e3:.3f} | {speed:.2f}x | {error:.0e} |")
        print("\n".join(rows) or f"{ours} | | | | |", flush=True)
    if not all_agree:
        print(f"error: some results differ by more than {TOLERANCE}", file=sys.stderr)
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
