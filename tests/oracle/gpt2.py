"""Writes tests/data/gpt2: a tiny random GPT-2, and what `transformers` makes of some prompts with it."""

import json
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from tokenizers import ByteLevelBPETokenizer
from transformers import GPT2Config, GPT2LMHeadModel, GPT2Tokenizer

FOLDER = Path(__file__).resolve().parents[1] / "data/gpt2"
COUNT = 12
PROMPTS = [
    "It's the cat's hat, and they'll say we've 1024 of them.",
    "  two  spaces,\ta tab\n\nand lines \r\n ",
    "naïve café ½ x² Ⅳ ٣٤ e\u0301 नमस्ते 日本語 🙂!\u00a0\u2003?\u0085\x1c.",
    "DON'T ''s 'tis<|endoftext|> the end",
    "a",
]


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    trainer = ByteLevelBPETokenizer()
    trainer.train_from_iterator(PROMPTS, vocab_size=400, min_frequency=1, special_tokens=["<|endoftext|>"])
    trainer.save_model(str(FOLDER))
    sizes = {
        "vocab_size": trainer.get_vocab_size(),
        "n_positions": 96,
        "n_embd": 32,
        "n_layer": 2,
        "n_head": 2,
    }
    (FOLDER / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes}) + "\n")

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval()
    for parameter in model.parameters():
        # Large enough for attention to be sharp, and exact in the file's 16 bits.
        parameter.data = (parameter.data + 0.3 * torch.randn_like(parameter)).half().float()
    save_file(
        {name: each.half() for name, each in model.transformer.state_dict().items()},
        FOLDER / "model.safetensors",
    )

    tokenizer, cases = GPT2Tokenizer.from_pretrained(FOLDER), []
    for prompt in PROMPTS:
        ids = tokenizer.encode(prompt)
        made, logits = list(ids), []
        for _ in range(COUNT):
            logits.append(model.double()(torch.tensor([made])).logits[0, -1].detach().numpy())
            made.append(int(logits[-1].argmax()))
        cases.append({"prompt": prompt, "ids": ids, "text": tokenizer.decode(made[len(ids) :])})
        if len(cases) == 1:
            np.save(FOLDER / "logits.npy", np.array(logits, np.float32))
    (FOLDER / "expected.json").write_text(json.dumps(cases) + "\n")


if __name__ == "__main__":
    main()
