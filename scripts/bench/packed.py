"""Times a vector by a matrix of each block type, at the shapes of a 1B model, in GB/s of weights."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import random_gguf

HERE = Path(__file__).resolve().parent
TYPES = [name for name in random_gguf.TYPES if name != "f32"]
SHAPES = [(2048, 2048), (8192, 2048), (2048, 8192), (128256, 2048)]
# One run reads this much, in as many matrices as that takes, so that no cache holds them.
MIN_BYTES = 200 << 20


def write_matrices(path: Path, name: str, rows: int, columns: int) -> int:
    """Writes a GGUF file of random matrices, and gives the bytes of one."""
    size = random_gguf.byte_len(("", name, (rows, columns)))
    count = -(-MIN_BYTES // size)
    random_gguf.write(path, [(f"{at:04}", name, (rows, columns)) for at in range(count)], {})
    return size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=TYPES, help=f"of {', '.join(TYPES)} (default: all)")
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
