"""Writes tests/data/adapter: a random LoRA adapter for the tiny Llama, and what PEFT makes of it."""

import tempfile
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from chat import FOLDER as MODELS
from chat import prompt_ids

FOLDER = Path(__file__).resolve().parents[1] / "data/adapter"


def first_loss(model, words):
    """The mean loss of the two examples that tests/cli/chat.rs fine-tunes on."""
    prompt = prompt_ids(words, [{"role": "user", "content": "the hat?"}])
    answer = [*words.encode("the cat's", add_special_tokens=False), words.eos_token_id]
    plain = words.encode("and then\nmore")
    examples = [(prompt + answer, [-100] * len(prompt) + answer), (plain, plain)]
    return sum(model(torch.tensor([ids]), labels=torch.tensor([labels])).loss for ids, labels in examples) / 2


@torch.no_grad()
def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    torch.manual_seed(0)
    words = transformers.AutoTokenizer.from_pretrained(MODELS / "llama")
    model = transformers.AutoModelForCausalLM.from_pretrained(MODELS / "llama", dtype=torch.float32)
    (FOLDER / "loss.txt").write_text(f"{first_loss(model, words):.5f}\n")

    model.name_or_path = "llama"
    targets = ["q_proj", "k_proj", "down_proj"]
    config = peft.LoraConfig(r=2, lora_alpha=3, target_modules=targets, init_lora_weights=False)
    model = peft.get_peft_model(model, config)
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch, save_embedding_layers=False)
        for name in ["adapter_config.json", "adapter_model.safetensors"]:
            (FOLDER / name).write_bytes((Path(scratch) / name).read_bytes())
    prompt = prompt_ids(words, [{"role": "user", "content": "the cat's hat"}])
    np.save(FOLDER / "logits.npy", model(torch.tensor([prompt])).logits[:, -1].numpy())


if __name__ == "__main__":
    main()
