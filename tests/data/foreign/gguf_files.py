"""Writes blocks.gguf, with a tensor of each type, and in blocks.npz what the gguf package makes of them."""

from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

HERE = Path(__file__).parent
ROWS, COLUMNS = 3, 512
# Where each block has its float16 factors.
FACTORS = {
    Type.Q8_0: [0],
    Type.Q4_0: [0],
    Type.Q5_0: [0],
    Type.Q4_K: [0, 2],
    Type.Q5_K: [0, 2],
    Type.Q6_K: [208],
    Type.Q4_1: [0, 2],
    Type.Q5_1: [0, 2],
}

random = np.random.default_rng(0)
writer = gguf.GGUFWriter(HERE / "blocks.gguf", "sample")
writer.add_uint8("small", 200)
writer.add_int16("negative", -300)
writer.add_uint64("large", 1 << 40)
writer.add_float32("ratio", 0.375)
writer.add_float64("precise", 0.1)
writer.add_bool("flag", True)
writer.add_array("words", ["a", "", "日本"])
writer.add_array("nested", [[1, 2], [3]])

expected = {}
for kind, offsets in FACTORS.items():
    length, size = gguf.GGML_QUANT_SIZES[kind]
    # Random bytes reach every bit of a block. The factors have both signs, and one is subnormal.
    blocks = random.integers(0, 256, (ROWS * COLUMNS // length, size), np.uint8)
    for offset in offsets:
        factors = (random.normal(size=(len(blocks), 1)) / size).astype(np.float16)
        factors[1] = 3e-6
        blocks[:, offset : offset + 2] = factors.view(np.uint8)
    rows = blocks.reshape(ROWS, -1)
    writer.add_tensor(kind.name.lower(), rows, raw_dtype=kind)
    expected[kind.name.lower()] = gguf.dequantize(rows, kind)

counts = np.arange(30, dtype=np.float32).reshape(2, 3, 5)
writer.add_tensor("f32", counts)
writer.add_tensor("f16", counts.astype(np.float16))
writer.add_tensor("bf16", gguf.quantize(counts, Type.BF16), raw_dtype=Type.BF16)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()

# To quantise: noise, a block of zeros, one whose extremes tie, and one of values halfway between two quants.
source = random.normal(size=(8, 32)).astype(np.float32)
source[0] = 0
source[1, [3, 9]] = [-5, 5]
source[2] = np.arange(32) - 15.5
source[2, 0] = 127
expected["source"] = source
for kind in (Type.Q8_0, Type.Q4_0):
    expected[f"rounded_{kind.name.lower()}"] = gguf.dequantize(gguf.quantize(source, kind), kind)
np.savez_compressed(HERE / "blocks.npz", allow_pickle=False, **expected)
