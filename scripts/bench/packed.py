"""Times a vector by a matrix of each block type, at the shapes of a 1B model, in GB/s of weights."""

import argparse
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
# GGUF's number for each type, and the elements and bytes of its blocks.
TYPES = {
    "bf16": (30, 1, 2),
    "q8_0": (8, 32, 34),
    "q4_0": (2, 32, 18),
    "q5_0": (6, 32, 22),
    "q4_k": (12, 256, 144),
    "q5_k": (13, 256, 176),
    "q6_k": (14, 256, 210),
}
SHAPES = [(2048, 2048), (8192, 2048), (2048, 8192), (128256, 2048)]
# One run reads this much, in as many matrices as that takes, so that no cache holds them.
MIN_BYTES = 200 << 20


def write_matrices(path: Path, name: str, rows: int, columns: int) -> int:
    """Writes a GGUF file of random matrices, and gives the bytes of one."""
    number, block_len, block_bytes = TYPES[name]
    size = rows * columns // block_len * block_bytes
    count = -(-MIN_BYTES // size)
    header = b"GGUF" + struct.pack("<IQQ", 3, count, 0)
    for at in range(count):
        header += struct.pack("<Q4sIQQIQ", 4, b"%04d" % at, 2, columns, rows, number, at * size)
    # Any two bytes make a small, normal number, so every scale is one.
    data = np.random.default_rng(0).integers(0x1400, 0x1C00, size // 2, np.uint16).tobytes()
    with path.open("wb") as file:
        file.write(header + bytes(-len(header) % 32))
        file.writelines([data] * count)
    return size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=list(TYPES), help=f"of {', '.join(TYPES)} (default: all)")
    parser.add_argument("--device", default="/cpu:0")
    parser.add_argument(
        "--tune", action="store_true", help="time each variant of the kernel, and use the best"
    )
    parser.add_argument("--binary", default=str(HERE.parents[1] / "target/release/tensorsh"))
    options = parser.parse_args()
    for name in options.types:
        for rows, columns in SHAPES:
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(scratch) / "matrices.gguf"
                size = write_matrices(path, name, rows, columns)
                flags = ["--device", options.device, "--kernels", "specialised"]
                flags += ["--tune", "normal" if options.tune else "off"]
                command = [options.binary, *flags, str(HERE / "packed.rhai"), str(path)]
                # The tuner starts from empty tables.
                environment = os.environ | {"XDG_CONFIG_HOME": scratch}
                done = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
                if done.returncode:
                    sys.exit(done.stderr)
                tables = Path(scratch).glob("**/variants.csv")
                table_rows = [row for table in tables for row in table.read_text().splitlines()]
                chosen = [row.split(";")[1] for row in table_rows if row.startswith("reduce")]
            seconds = float(done.stdout)
            figures = f"{seconds * 1e6:8.1f} µs {size / seconds / 1e9:7.1f} GB/s"
            print(f"{name} {rows:6} x {columns} {figures}", *chosen, flush=True)


if __name__ == "__main__":
    main()
