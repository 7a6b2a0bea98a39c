"""Times scripts/gpt2.rhai beside `transformers`: 64 greedy tokens after 8, in float32."""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
COUNT = 64


def write_random_model(transformers: Any, folder: Path) -> None:
    """GPT-2's shapes, with a token for each visible ASCII character."""
    transformers.GPT2LMHeadModel(transformers.GPT2Config()).save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({chr(code): code for code in range(33, 127)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")


def our_rate(command: list[str]) -> float:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stderr.split()[-2])


def their_rate(model: Any, ids: Any) -> float:
    """As the script does, it leaves out the time to read the prompt."""

    def seconds(count: int) -> float:
        start = time.perf_counter()
        model.generate(ids, min_new_tokens=count, max_new_tokens=count, do_sample=False).tolist()
        return time.perf_counter() - start

    return (COUNT - 2) / (seconds(COUNT) - seconds(2))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="the model's folder (default: random weights)")
    parser.add_argument("--gpu", action="store_true", help="run on /gpu:0 rather than on the CPU")
    parser.add_argument("--binary", default=str(ROOT / "target/release/tensorsh"))
    options = parser.parse_args()
    torch, transformers = (importlib.import_module(name) for name in ("torch", "transformers"))
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device, query = ("cuda", "/gpu:0") if options.gpu else ("cpu", "/cpu:0")

    with tempfile.TemporaryDirectory() as scratch:
        folder, saved = options.model or Path(scratch), Path(scratch) / "logits.npy"
        prompt = "Alan Turing theorized that computers would one" if options.model else "abcdefgh"
        if not options.model:
            write_random_model(transformers, folder)
        command = [
            options.binary,
            "--device",
            query,
            str(ROOT / "scripts/gpt2.rhai"),
            str(folder),
            prompt,
            str(COUNT),
        ]
        our_rate([*command, str(saved)])
        logits = np.load(saved)
        model = transformers.GPT2LMHeadModel.from_pretrained(folder).to(device)
        ids = transformers.GPT2Tokenizer.from_pretrained(folder).encode(prompt)
        with torch.no_grad():
            whole = torch.tensor([ids + logits.argmax(-1).tolist()[:-1]], device=device)
            error = np.abs(model.double()(whole).logits[0, -COUNT:].cpu().numpy() - logits).max()
        model.float()
        pairs = [(our_rate(command), their_rate(model, whole[:, : len(ids)])) for _ in range(5)]

    ours, theirs = (statistics.median(rates) for rates in zip(*pairs, strict=True))
    print(f"tokens/s: tensorsh {ours:.1f}, transformers {theirs:.1f}; speed {ours / theirs:.2f}")
    print(f"largest error of a logit, against float64: {error:.1e}")
    return 0 if error <= 1e-3 else 1


if __name__ == "__main__":
    sys.exit(main())
