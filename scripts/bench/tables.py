"""Times `load_table` beside pandas, on CSV files of about 100 MB."""

import argparse
import importlib
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

pandas: Any = importlib.import_module("pandas")
LOAD = "let clock = timestamp(); let table = load_table(ARGS[0]); clock.elapsed"


def tables() -> dict[str, tuple[Any, str | None]]:
    """Each with the format of its floats."""
    random, rows = np.random.default_rng(0), 2_600_000
    mixed = {
        "id": np.arange(rows),
        "x": random.normal(size=rows).round(6),
        "y": random.normal(size=rows).round(4),
        "count": random.integers(0, 1000, rows),
        "name": random.choice(["red", "dark green", "blue, pale"], rows),
    }
    return {
        "small integers": (random.integers(0, 256, (36_000, 784)), None),
        "numbers and text": (mixed, None),
        "6 decimals": (random.normal(size=(1_050_000, 10)), "%.6f"),
        "17 digits": (random.normal(size=(510_000, 10)), None),
        "19 digits and an exponent": (random.normal(size=(392_000, 10)), "%.18e"),
    }


def seconds(binary: str, path: Path) -> tuple[float, float]:
    ours = float(subprocess.check_output([binary, "-e", LOAD, str(path)]))
    start = time.perf_counter()
    pandas.read_csv(path)
    return ours, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default=str(Path(__file__).parents[2] / "target/release/tensorsh"))
    binary = parser.parse_args().binary
    print(f"| Cells | tensorsh s | pandas {pandas.__version__} s | Speed |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for name, (data, float_format) in tables().items():
            pandas.DataFrame(data).add_prefix("c").to_csv(path, index=False, float_format=float_format)
            pairs = [seconds(binary, path) for _ in range(9)]
            ours, theirs = (statistics.median(times) for times in zip(*pairs, strict=True))
            print(f"| {name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f} |")


if __name__ == "__main__":
    main()
