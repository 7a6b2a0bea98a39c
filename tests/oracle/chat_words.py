"""Tiny tokenizers of each family, for chat.py."""

import json

import gguf
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast
from transformers.tokenization_utils_base import generate_merges

TEXTS = [
    "It's the cat's hat, and THEY'LL say we've 1234567 of them in camelCase/snake_case.",
    "  two  spaces,\ta tab\n\nand lines \r\n ",
    "naïve café ½ x² ٣٤ e\u0301 नमस्ते 日本語のテキスト 🙂👩\u200d👩\u200d👧!\u00a0\u2003?",
    "<s>the cat<|end|> the end</s>\n<|end|><|end|>x <s",
    "",
]
UNSEEN = ["🦀 中文 한국어 \ufffd then"]
SPECIAL = ["<unk>", "<s>", "</s>", "<|end|>"]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CASED = rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
PATTERNS = {
    "llama-bpe": [CONTRACTIONS, r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*", SPACES],
    "qwen2": [CONTRACTIONS, r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*", SPACES],
    "tekken": [CASED, r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*", SPACES],
}

# It leans on trimmed blocks, Python's methods and `tojson`, as real templates do.
TEMPLATE = """{{ bos_token }}
{% set state = namespace(turns=0) %}
{% for message in messages %}
    {% if message.role not in ['system', 'user', 'assistant'] %}
        {{ raise_exception('unknown role ' ~ message.role) }}
    {% endif %}
    {% if message.role.startswith('sys') %}
{{ {'rules': message.content.split(' '), 'on': true, 'at': none} | tojson }}
{{ {'b': [], 'a': [1.5, 'é']} | tojson(indent=2, sort_keys=true, ensure_ascii=true) }}
        {% continue %}
    {% endif %}
    {% set state.turns = state.turns + 1 %}
    {% generation %}{{ message['role'].title() }}: {{ message.content.rstrip('!') }}<|end|>{% endgeneration %}
{% endfor %}
{% if add_generation_prompt and tools is none and state.turns % 2 == 1 %}Assistant: {% endif %}
"""


def byte_level(family):
    # Trained on whole texts, so that its merges cross the cuts of every pre-tokenizer.
    words = Tokenizer(models.BPE(ignore_merges=family in ["llama-bpe", "tekken"]))
    words.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=SPECIAL, initial_alphabet=alphabet)
    words.train_from_iterator([*TEXTS[:3], "1234567 2345 camelCase THEY'LL"], trainer)

    steps = [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=family not in PATTERNS)]
    if family in PATTERNS:
        steps.insert(0, pre_tokenizers.Split(Regex("|".join(PATTERNS[family])), "isolated"))
    if family == "smollm":
        steps.insert(0, pre_tokenizers.Digits(individual_digits=True))
    if family == "qwen2":
        words.normalizer = normalizers.NFC()
    words.pre_tokenizer = pre_tokenizers.Sequence(steps)
    words.decoder = decoders.ByteLevel()
    return words


def sentence_piece():
    spaces = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    trained = Tokenizer(models.BPE())
    trained.normalizer = spaces
    trained.train_from_iterator(TEXTS[:2], trainers.BpeTrainer(vocab_size=110))
    pieces = sorted(trained.get_vocab(), key=trained.token_to_id)
    tokens = SPECIAL + [f"<0x{byte:02X}>" for byte in range(256)] + pieces
    vocab = {token: at for at, token in enumerate(tokens)}
    merges = generate_merges(vocab, {token: -at for token, at in vocab.items()})

    words = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    words.add_special_tokens(SPECIAL)
    words.normalizer = spaces
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    words.decoder = decoders.Sequence(steps)
    return words


def make(family):
    words = sentence_piece() if family == "spm" else byte_level(family)
    if family in ["spm", "llama-bpe", "tekken"]:
        words.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A <s> $B", [("<s>", 1)])
    roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    return PreTrainedTokenizerFast(tokenizer_object=words, chat_template=TEMPLATE, **roles)


def add_to_gguf(out, words, family):
    tokens = words.convert_ids_to_tokens(range(len(words)))
    types = [gguf.TokenType.CONTROL if token in SPECIAL else gguf.TokenType.NORMAL for token in tokens]
    if family == "spm":
        out.add_tokenizer_model("llama")
        out.add_token_scores([-float(at) for at in range(len(tokens))])
        types[len(SPECIAL) : len(SPECIAL) + 256] = [gguf.TokenType.BYTE] * 256
    else:
        out.add_tokenizer_model("gpt2")
        out.add_tokenizer_pre(family)
        merges = json.loads(words.backend_tokenizer.to_str())["model"]["merges"]
        out.add_token_merges([" ".join(pair) for pair in merges])
    out.add_token_list(tokens)
    out.add_token_types(types)
    out.add_unk_token_id(0)
    out.add_bos_token_id(1)
    out.add_eos_token_id(2)
    out.add_chat_template(TEMPLATE)
