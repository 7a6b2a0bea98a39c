//! Reads a tokenizer from the metadata of a GGUF file.

use std::collections::BTreeMap;
use std::path::Path;

use rustc_hash::FxHashMap;
use serde_json::{Map, Value, json};

use super::{Parts, description};
use crate::error::{Error, Result, bail, invalid};
use crate::io::gguf_metadata;

/// The values of `tokenizer.ggml.token_type` that mark an added token.
const UNKNOWN: u64 = 2;
const CONTROL: u64 = 3;
const USER_DEFINED: u64 = 4;

/// Each role's name in `transformers`, and in GGUF.
const ROLES: [(&str, &str); 4] =
    [("bos_token", "bos"), ("eos_token", "eos"), ("unk_token", "unknown"), ("pad_token", "padding")];

/// SentencePiece's own limit. It bounds the search for merges, which is quadratic in a piece's length.
const MAX_PIECE_CHARS: usize = 512;

pub fn read(path: &Path) -> Result<Parts> {
    parts(gguf_metadata(path)?).map_err(|error| Error::file(path, error))
}

fn parts(mut metadata: Value) -> Result<Parts> {
    let merges = metadata.get_mut("tokenizer.ggml.merges").map(Value::take);
    let field = |name: &str| &metadata[format!("tokenizer.ggml.{name}")];
    let Some(model) = field("model").as_str() else { bail!("it holds no tokenizer") };
    let tokens: Option<Vec<&str>> =
        field("tokens").as_array().and_then(|all| all.iter().map(Value::as_str).collect());
    let tokens = tokens.ok_or_else(|| invalid!("`tokenizer.ggml.tokens` must be an array of strings"))?;
    let vocab: Map<String, Value> =
        tokens.iter().zip(0u64..).map(|(&token, id)| (token.into(), id.into())).collect();

    let role_id = |role: &str| field(&format!("{role}_token_id")).as_u64();
    let mut roles: BTreeMap<String, String> = BTreeMap::new();
    for (name, role) in ROLES {
        let Some(id) = role_id(role) else { continue };
        let Some(&token) = tokens.get(id as usize) else {
            bail!("its {role} token has the id {id}, but there are {} tokens", tokens.len());
        };
        roles.insert(name.into(), token.into());
    }

    // Where a file does not say, these defaults are llama.cpp's.
    let pre_tokenizer = field("pre").as_str().unwrap_or("gpt-2");
    let begins_texts = model == "llama" || description::is_like_llama_3(pre_tokenizer);
    let mut description = match model {
        "gpt2" => {
            let merges = merges.ok_or_else(|| invalid!("it lacks `tokenizer.ggml.merges`"))?;
            description::byte_level_bpe(vocab.into(), merges, pre_tokenizer)?
        }
        "llama" => {
            let merges = merges_by_score(&tokens, field("scores"))?;
            let unknown = roles.get("unk_token").map(String::as_str);
            let adds_space = field("add_space_prefix").as_bool().unwrap_or(true);
            description::sentence_piece(vocab.into(), merges, unknown, adds_space)
        }
        _ => bail!("unknown kind of tokenizer {model:?}; those known are gpt2 and llama"),
    };

    let first = role_id("bos").filter(|_| field("add_bos_token").as_bool().unwrap_or(begins_texts));
    let last = role_id("eos").filter(|_| *field("add_eos_token") == true);
    description["post_processor"] = description::surrounded_by(first, last);

    let types = field("token_type");
    let ends = [role_id("bos"), role_id("eos")];
    let added = tokens.iter().zip(0u64..).filter_map(|(token, id)| {
        let kind = if ends.contains(&Some(id)) { CONTROL } else { types[id as usize].as_u64()? };
        matches!(kind, UNKNOWN | CONTROL | USER_DEFINED)
            .then(|| description::added_token(id, token, kind != USER_DEFINED))
    });
    description["added_tokens"] = added.collect();
    let chat_template = metadata["tokenizer.chat_template"].as_str().map(String::from);
    Ok(Parts { description, roles, chat_template })
}

/// SentencePiece stores no merges: it joins the neighbours that make the piece with the highest score.
fn merges_by_score(tokens: &[&str], scores: &Value) -> Result<Value> {
    let Some(scores) = scores.as_array().filter(|scores| scores.len() == tokens.len()) else {
        bail!("`tokenizer.ggml.scores` must have a number for each of the {} tokens", tokens.len());
    };
    let ids: FxHashMap<&str, usize> = tokens.iter().copied().zip(0..).collect();
    let mut merges = Vec::new();
    for (token, score) in tokens.iter().zip(scores) {
        for (cut, _) in token.char_indices().take(MAX_PIECE_CHARS).skip(1) {
            let (left, right) = token.split_at(cut);
            if ids.contains_key(left) && ids.contains_key(right) {
                merges.push((score.as_f64().unwrap_or(f64::MIN), left, right));
            }
        }
    }
    // Of the merges that make one piece, the one with the longest left part goes first, as in `transformers`.
    merges.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.len().cmp(&a.1.len())));
    Ok(merges.into_iter().map(|(_, left, right)| json!([left, right])).collect())
}
