"""Writes tests/data/chat: tiny random models, and what `transformers` makes of them."""

import json
import shutil
from pathlib import Path

import chat_words
import gguf
import numpy as np
import torch
import transformers

FOLDER = Path(__file__).resolve().parents[1] / "data/chat"
COUNT = 6
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "max_position_embeddings": 640}
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
MODELS = {
    "llama": dict(
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=8,
        tie_word_embeddings=True,
        rope_parameters={**LLAMA_3, "rope_theta": 500.0, "original_max_position_embeddings": 80},
    ),
    "qwen2": dict(
        num_attention_heads=2,
        num_key_value_heads=1,
        rope_parameters={"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 160},
    ),
    "mistral": dict(
        num_attention_heads=3,
        num_key_value_heads=3,
        head_dim=4,
        sliding_window=7,
        rope_parameters={"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0},
    ),
}
FAMILIES = {"llama": "llama-bpe", "qwen2": "qwen2", "mistral": "spm"}
MESSAGES = [
    {"role": "system", "content": 'be <brief> & "kind" 日本'},
    {"role": "user", "content": "Hi 🙂!"},
    {"role": "assistant", "content": "{{ 1 + 1 }}"},
    {"role": "user", "content": " more "},
]


def write_gguf(name, words, family, model=None):
    out = gguf.GGUFWriter(FOLDER / f"{name}.gguf", "qwen2" if name == "qwen2" else "llama")
    chat_words.add_to_gguf(out, words, family)
    if model:
        add_model(out, model)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def add_model(out, model):
    config, rope = model.config, model.config.rope_parameters
    depth = model.model.layers[0].self_attn.head_dim
    out.add_block_count(config.num_hidden_layers)
    out.add_context_length(config.max_position_embeddings)
    out.add_embedding_length(config.hidden_size)
    out.add_feed_forward_length(config.intermediate_size)
    out.add_head_count(config.num_attention_heads)
    out.add_head_count_kv(config.num_key_value_heads)
    out.add_key_length(depth)
    out.add_value_length(depth)
    out.add_layer_norm_rms_eps(config.rms_norm_eps)
    out.add_rope_freq_base(rope["rope_theta"])
    if config.model_type == "mistral":
        out.add_sliding_window(config.sliding_window)
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** (-np.arange(0, depth, 2) / depth)
        out.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq.numpy()).astype("f4"))
    else:
        out.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        out.add_rope_scaling_factor(rope["factor"])
        out.add_rope_scaling_orig_ctx_len(rope.get("original_max_position_embeddings", 320))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weights = parameter.detach().numpy()
        if out.arch == "llama" and name.split(".")[-2] in ["q_proj", "k_proj"]:
            weights = (
                weights.reshape(-1, 2, depth // 2, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
            )
        stored = weights.astype("f2" if weights.ndim == 2 else "f4")
        out.add_tensor(names.get_name(name, [".weight", ".bias"]), stored)


def make_model(name, words):
    sizes = {**SIZES, "vocab_size": len(words) + 3, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(name, **sizes, **MODELS[name])
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for parameter in model.parameters():
        # Large enough for attention to be sharp, and exact in both kinds of 16 bits.
        parameter.data = ((parameter.data + 0.5 * torch.randn_like(parameter)) * 64).round().clamp(
            -255, 255
        ) / 64
    dtype = torch.bfloat16 if name == "llama" else torch.float16
    stored = {key: each.to(dtype) for key, each in model.named_parameters()}
    model.save_pretrained(
        FOLDER / name, state_dict=stored, max_shard_size="16KB" if name == "qwen2" else "1GB"
    )
    return model


def prompt_ids(words, messages):
    text = words.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    return words.encode(text, add_special_tokens=False)


def converse(model, words, questions):
    """The answers, and each of their tokens' logits. It uses no cache."""
    messages, logits = [], []
    for question in questions:
        messages.append({"role": "user", "content": question})
        prompt, made = prompt_ids(words, messages), []
        while len(made) < COUNT and 2 not in made:
            logits.append(model(torch.tensor([prompt + made])).logits[0, -1].detach().numpy())
            made.append(int(logits[-1].argmax()))
        messages.append({"role": "assistant", "content": words.decode(made, skip_special_tokens=True)})
    return [message["content"] for message in messages[1::2]], np.array(logits)


def long_question(words):
    """Its prompt is read in two chunks, and the answer outgrows a cache of 512."""
    question = ""
    while len(prompt_ids(words, [{"role": "user", "content": question}])) < 509:
        question += chat_words.TEXTS[0][len(question) * 7 % 80]
    return question


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    torch.manual_seed(0)
    texts = chat_words.TEXTS + chat_words.UNSEEN
    expected = {"texts": texts, "messages": MESSAGES, "tokenizers": {}, "models": {}}
    for name in [*MODELS, "gpt-2", "smollm", "tekken"]:
        family = FAMILIES.get(name, name)
        words = chat_words.make(family)
        ids = [words.encode(text) for text in texts]
        expected["tokenizers"][name] = {"ids": ids, "decoded": [words.decode(each) for each in ids]}
        expected["prompt"] = words.apply_chat_template(MESSAGES, add_generation_prompt=True, tokenize=False)
        model = make_model(name, words) if name in MODELS else None
        write_gguf(name, words, family, model)
        if model:
            words.save_pretrained(FOLDER / name)
            (FOLDER / name / "tokenizer.json").write_text(words.backend_tokenizer.to_str())
            questions = ["the cat's hat", "and then?"] if name == "llama" else [long_question(words)]
            answers, logits = converse(model, words, questions)
            np.save(FOLDER / f"{name}.npy", logits)
            expected["models"][name] = {"questions": questions, "answers": answers}
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
