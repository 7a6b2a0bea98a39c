//! Writes the parts of a `tokenizer.json`, for the models that store only a vocabulary.

use serde_json::{Value, json};

use crate::error::{Result, bail};

const LLAMA_3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN_2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const TEKKEN_WORDS: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// How SentencePiece spells a space.
const SPACE: &str = "▁";

/// With `splits`, it also cuts a text into words as GPT-2 does.
fn byte_level(splits: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": splits})
}

fn words_by(pattern: &str) -> [Value; 2] {
    let split =
        json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
    [split, byte_level(false)]
}

/// Takes the large parts by value, which `json!` would copy.
fn bpe(vocab: Value, merges: Value) -> Value {
    let model = json!({
        "type": "BPE", "dropout": null, "unk_token": null, "continuing_subword_prefix": null,
        "end_of_word_suffix": null, "fuse_unk": false, "byte_fallback": false, "ignore_merges": false,
    });
    let mut description =
        json!({"model": model, "added_tokens": [], "normalizer": null, "post_processor": null});
    description["model"]["vocab"] = vocab;
    description["model"]["merges"] = merges;
    description
}

pub fn is_like_llama_3(pre_tokenizer: &str) -> bool {
    matches!(pre_tokenizer, "llama-bpe" | "llama3" | "llama-v3" | "tekken")
}

/// BPE over bytes. `pre_tokenizer` is GGUF's name for the way that it cuts a text into words.
pub fn byte_level_bpe(vocab: Value, merges: Value, pre_tokenizer: &str) -> Result<Value> {
    let mut description = bpe(vocab, merges);
    let steps = match pre_tokenizer {
        "gpt-2" => json!([byte_level(true)]),
        "smollm" => json!([{"type": "Digits", "individual_digits": true}, byte_level(true)]),
        "qwen2" | "deepseek-r1-qwen" => {
            description["normalizer"] = json!({"type": "NFC"});
            json!(words_by(QWEN_2_WORDS))
        }
        _ if is_like_llama_3(pre_tokenizer) => {
            description["model"]["ignore_merges"] = json!(true);
            json!(words_by(if pre_tokenizer == "tekken" { TEKKEN_WORDS } else { LLAMA_3_WORDS }))
        }
        _ => bail!(
            "unknown pre-tokenizer {pre_tokenizer:?}; those known are gpt-2, llama-bpe, qwen2, smollm and tekken"
        ),
    };
    description["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": steps});
    description["decoder"] = byte_level(true);
    Ok(description)
}

/// BPE over characters, which spells an unknown one in bytes. With `adds_space`, each text between special
/// tokens gets a space before it.
pub fn sentence_piece(vocab: Value, merges: Value, unknown: Option<&str>, adds_space: bool) -> Value {
    let replace = |old, new| json!({"type": "Replace", "pattern": {"String": old}, "content": new});
    let mut normalizers = vec![replace(" ", SPACE)];
    let mut decoders = vec![replace(SPACE, " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
    if adds_space {
        normalizers.insert(0, json!({"type": "Prepend", "prepend": SPACE}));
        decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
    }
    let mut description = bpe(vocab, merges);
    description["model"]["unk_token"] = json!(unknown);
    description["model"]["fuse_unk"] = json!(true);
    description["model"]["byte_fallback"] = json!(true);
    description["normalizer"] = json!({"type": "Sequence", "normalizers": normalizers});
    description["decoder"] = json!({"type": "Sequence", "decoders": decoders});
    description
}

/// A token that is found in a text before the text is cut into words.
pub fn added_token(id: u64, content: &str, is_special: bool) -> Value {
    json!({
        "id": id, "content": content, "special": is_special,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    })
}

/// The post-processor that puts a token before each text, after it, or both.
pub fn surrounded_by(first: Option<u64>, last: Option<u64>) -> Value {
    let mut pieces = vec![json!({"Sequence": {"id": "A", "type_id": 0}})];
    let mut tokens = json!({});
    for (name, id, place) in [("last", last, 1), ("first", first, 0)] {
        if let Some(id) = id {
            pieces.insert(place, json!({"SpecialToken": {"id": name, "type_id": 0}}));
            tokens[name] = json!({"id": name, "ids": [id], "tokens": [name]});
        }
    }
    let pair = json!([{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}]);
    json!({"type": "TemplateProcessing", "single": pieces, "pair": pair, "special_tokens": tokens})
}
