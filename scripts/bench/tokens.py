"""Times a language model on the CPU beside llama.cpp: reading a prompt, and then decoding greedily.

Each figure is the best of several rounds, in which the two take turns. The peer is llama-cpp-python,
which pip builds for this CPU. It takes only GGUF files. chat.py times whole processes.
"""

import argparse
import importlib
import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
from chat import output_of

HERE = Path(__file__).resolve().parent
# As in tokens.rhai.
ROUNDS_PER_TURN = 3
FIRST_ID = 100

Figures = dict[str, float]


def ours(binary: str, model: Path, prompt_len: int, new_len: int) -> Figures:
    arguments = [HERE / "tokens.rhai", model, prompt_len, new_len]
    figures: Figures = json.loads(output_of([binary, "--device", "/cpu:0", *map(str, arguments)]))
    return figures


def theirs(llama_cpp: Any, peer: Any, prompt_len: int, new_len: int) -> Figures:
    def advance(ids: list[int]) -> int:
        peer.eval(ids)
        logits = llama_cpp.llama_get_logits_ith(peer.ctx, -1)
        return int(np.ctypeslib.as_array(logits, (peer.n_vocab(),)).argmax())

    peer.reset()
    start = time.perf_counter()
    token = advance(list(range(FIRST_ID, FIRST_ID + prompt_len)))
    middle = time.perf_counter()
    for _ in range(new_len):
        token = advance([token])
    return {"prompt": prompt_len / (middle - start), "decoding": new_len / (time.perf_counter() - middle)}


def best(rounds: list[Figures], name: str) -> float:
    return max(figures[name] for figures in rounds)


def compare(model: Path, options: argparse.Namespace) -> None:
    sizes = (options.prompt, options.new)
    peer = None
    if model.suffix == ".gguf":
        llama_cpp = importlib.import_module("llama_cpp")
        cores = os.cpu_count()
        settings = {"n_threads": cores, "n_threads_batch": cores, "flash_attn": options.flash_attention}
        peer = llama_cpp.Llama(str(model), n_ctx=max(512, sum(sizes)), verbose=False, **settings)
    our_rounds, their_rounds = [], []
    for _ in range(options.turns):
        our_rounds.append(ours(options.binary, model, *sizes))
        if peer:
            their_rounds += [theirs(llama_cpp, peer, *sizes) for _ in range(ROUNDS_PER_TURN)]

    print(model.name)
    for name in ("prompt", "decoding"):
        line = f"  {name}, tokens/s: tensorsh {best(our_rounds, name):.0f}"
        if peer:
            speed = best(our_rounds, name) / best(their_rounds, name)
            line += f", llama.cpp {best(their_rounds, name):.0f}; speed {speed:.2f}"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="GGUF files, or folders of safetensors")
    parser.add_argument("--prompt", type=int, default=256, help="its tokens (default: 256)")
    parser.add_argument("--new", type=int, default=64, help="the tokens to decode (default: 64)")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument(
        "--flash-attention", action=argparse.BooleanOptionalAction, default=True, help="for llama.cpp"
    )
    parser.add_argument("--binary", default=str(HERE.parents[1] / "target/release/tensorsh"))
    options = parser.parse_args()
    for model in options.models:
        compare(model, options)


if __name__ == "__main__":
    main()
