"""Times scripts/chat.rhai on real models, beside the rate at which the device reads its memory."""

import argparse
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHORT_QUESTION = "Write a long story about a lighthouse keeper."
LONG_QUESTION = "Summarise this. " + "The keeper climbed the stairs and lit the lamp at dusk. " * 40
ANSWER_TOKENS = 128

# The best time of a product of a vector and a float32 matrix of 512 MiB, which no cache holds.
BANDWIDTH = """
let data = variable(rand([1 << 15, 1 << 12]));
let total = sum(data @ (ones(1 << 12) * placeholder("float32", [], #{name: "one"})));
let best = inf;
for round in 0..200 {
    let clock = timestamp();
    run(total, #{one: 1});
    best = min(best, clock.elapsed);
}
print((1 << 29) / best);
"""


@dataclass(frozen=True)
class Run:
    first_token_seconds: float
    """From the start of the process."""
    prompt_rate: float
    decoding_rate: float
    peak_bytes: int


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def ask(tensorsh: list[str], model: str, question: str, tokens: int) -> Run:
    command = [*tensorsh, str(ROOT / "scripts/chat.rhai"), model, question, "--max-tokens", str(tokens)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout and process.stderr
        process.stdout.read(1)
        first_token_seconds = time.perf_counter() - start
        process.stdout.read()
        messages = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(messages)
    prompt_rate, decoding_rate = map(float, re.findall(r"([\d.]+) tokens/s", messages))
    return Run(first_token_seconds, prompt_rate, decoding_rate, usage.ru_maxrss * 1024)


def weight_bytes(tensorsh: list[str], model: str) -> int:
    """It also downloads a model of the hub."""
    if model.endswith(".gguf"):
        return Path(model).stat().st_size
    find = (
        'hub(ARGS[0], "model.safetensors", #{optional: true}) ?? hub(ARGS[0], "model.safetensors.index.json")'
    )
    folder = Path(output_of([*tensorsh, "-e", f"print({find})", "--", model]).strip()).parent
    return sum(file.stat().st_size for file in folder.glob("model*.safetensors"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["HuggingFaceTB/SmolLM2-135M-Instruct"])
    parser.add_argument("--gpu", action="store_true", help="run on /gpu:0 rather than on the CPU")
    parser.add_argument("--rounds", type=int, default=5, help="each figure is the best of this many")
    parser.add_argument("--binary", default=str(ROOT / "target/release/tensorsh"))
    options = parser.parse_args()
    tensorsh = [options.binary, "--device", "/gpu:0" if options.gpu else "/cpu:0"]

    bandwidth = float(output_of([*tensorsh, "-e", BANDWIDTH]))
    print(f"read bandwidth: {bandwidth / 1e9:.1f} GB/s\n")
    print(
        "| Model | MB | Decoding, tokens/s | Of the bandwidth | Prompt, tokens/s | First token, s | Peak MB |"
    )
    print("|---|---|---|---|---|---|---|")
    for model in options.models:
        size = weight_bytes(tensorsh, model)
        answers = [ask(tensorsh, model, SHORT_QUESTION, ANSWER_TOKENS) for _ in range(options.rounds)]
        prompts = [ask(tensorsh, model, LONG_QUESTION, 1) for _ in range(options.rounds)]
        decoding_rate = max(run.decoding_rate for run in answers)
        cells = [
            Path(model).name,
            f"{size / 1e6:.0f}",
            f"{decoding_rate:.1f}",
            f"{decoding_rate * size / bandwidth:.0%}",
            f"{max(run.prompt_rate for run in prompts):.0f}",
            f"{min(run.first_token_seconds for run in answers):.2f}",
            f"{min(run.peak_bytes for run in answers) / 1e6:.0f}",
        ]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
