"""Writes a GGUF file of random weights with the shapes of Llama 3.2 1B, for timing."""

import argparse
import math
import struct
from pathlib import Path

import numpy as np

# GGUF's number for each type, and the elements and bytes of its blocks.
TYPES = {
    "f32": (0, 1, 4),
    "bf16": (30, 1, 2),
    "q8_0": (8, 32, 34),
    "q4_0": (2, 32, 18),
    "q4_1": (3, 32, 20),
    "q5_0": (6, 32, 22),
    "q5_1": (7, 32, 24),
    "q4_k": (12, 256, 144),
    "q5_k": (13, 256, 176),
    "q6_k": (14, 256, 210),
}
ALIGNMENT = 32
LAYERS, WIDTH, HEADS, KEY_HEADS, INNER_WIDTH, VOCABULARY = 16, 2048, 32, 8, 8192, 128256

Tensor = tuple[str, str, tuple[int, ...]]
"""Its name, type and shape."""
Value = int | str | list[str]


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value.encode())) + value.encode()


def tagged(value: Value) -> bytes:
    if isinstance(value, int):
        return struct.pack("<II", 4, value)
    if isinstance(value, str):
        return struct.pack("<I", 8) + text(value)
    return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(text, value))


def byte_len(tensor: Tensor) -> int:
    _, block_len, block_bytes = TYPES[tensor[1]]
    return math.prod(tensor[2]) // block_len * block_bytes


def write(path: Path, tensors: list[Tensor], metadata: dict[str, Value]) -> None:
    """Each tensor's bytes must be a multiple of the alignment. Those of type f32 are ones."""
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    header += b"".join(text(key) + tagged(value) for key, value in metadata.items())
    offset = 0
    for tensor in tensors:
        name, kind, shape = tensor
        header += text(name) + struct.pack(
            f"<I{len(shape)}QIQ", len(shape), *shape[::-1], TYPES[kind][0], offset
        )
        offset += byte_len(tensor)

    # Any two bytes make a small, normal number of either sign, so every scale is one.
    generator = np.random.default_rng(0)
    count = max(map(byte_len, tensors)) // 2
    pairs = (
        generator.integers(0x0400, 0x0C00, count, np.uint16)
        | generator.integers(0, 2, count, np.uint16) << 15
    )
    pool = memoryview(pairs).cast("B")
    with path.open("wb") as file:
        file.write(header + bytes(-len(header) % ALIGNMENT))
        for tensor in tensors:
            file.write(
                np.ones(tensor[2], np.float32).data if tensor[1] == "f32" else pool[: byte_len(tensor)]
            )


def model_tensors(usual: str, finer: str) -> list[Tensor]:
    """As in llama.cpp's mixes, the embeddings and half of the `v` and `down` matrices have the finer type."""
    key_width = WIDTH // HEADS * KEY_HEADS
    tensors: list[Tensor] = [("token_embd", finer, (VOCABULARY, WIDTH)), ("output_norm", "f32", (WIDTH,))]
    for layer in range(LAYERS):
        sensitive = finer if layer % 2 else usual
        parts: list[Tensor] = [
            ("attn_norm", "f32", (WIDTH,)),
            ("attn_q", usual, (WIDTH, WIDTH)),
            ("attn_k", usual, (key_width, WIDTH)),
            ("attn_v", sensitive, (key_width, WIDTH)),
            ("attn_output", usual, (WIDTH, WIDTH)),
            ("ffn_norm", "f32", (WIDTH,)),
            ("ffn_gate", usual, (INNER_WIDTH, WIDTH)),
            ("ffn_up", usual, (INNER_WIDTH, WIDTH)),
            ("ffn_down", sensitive, (WIDTH, INNER_WIDTH)),
        ]
        tensors += [(f"blk.{layer}.{name}", kind, shape) for name, kind, shape in parts]
    return [(f"{name}.weight", kind, shape) for name, kind, shape in tensors]


def model_metadata() -> dict[str, Value]:
    # In a byte-level vocabulary, the last of these stands for a space.
    characters = [*map(chr, range(33, 127)), "Ġ"]
    return {
        "general.architecture": "llama",
        "llama.block_count": LAYERS,
        "llama.embedding_length": WIDTH,
        "llama.attention.head_count": HEADS,
        "llama.attention.head_count_kv": KEY_HEADS,
        "llama.context_length": 8192,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": characters + [f"t{number}" for number in range(len(characters), VOCABULARY)],
        "tokenizer.ggml.merges": [],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("type", choices=[*list(TYPES)[1:], "q4_k_m"])
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    usual, finer = ("q4_k", "q6_k") if options.type == "q4_k_m" else (options.type, options.type)
    write(options.file, model_tensors(usual, finer), model_metadata())


if __name__ == "__main__":
    main()
